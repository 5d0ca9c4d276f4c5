//! One caller's session with an upstream server.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, future::join};
use http::HeaderMap;
use meshling_carrier::{self as carrier, Turn};
use meshling_runtime::time::{Instant, sleep, sleep_until, timeout};
use parking_lot::Mutex;
use rmcp::{
    ErrorData,
    model::{ErrorCode, Extensions},
};
use tokio::sync::{Notify, OwnedSemaphorePermit, watch};
use tracing::Span;

use super::{Seats, Upstream};
use crate::{
    Error, FramedTransport, Gate, Refusal, Step,
    message::{DISCOVER, Id, Message, RpcError},
    transport::{Incoming, Sender},
};

/// A server that does not take a message in this time is stuck.
const WRITE_PATIENCE: Duration = Duration::from_mins(1);
/// A session that has been quiet this long is between tasks, not between two steps of one.
const RESTING: Duration = Duration::from_secs(2);
const IDLE_LIMIT: Duration = Duration::from_mins(15);
const GOODBYE: Duration = Duration::from_secs(5);
/// A server may go on with a cancelled request, and need not say when it stops. The request counts
/// toward its caller's limits until it is answered, or for this long.
const CANCELLED_WORK: Duration = Duration::from_secs(30);

/// What is held until a request has been answered.
type InFlight<G> = (<G as Gate>::Pass, Option<Span>);

struct Relay<'a, G: Gate> {
    upstream: &'a Upstream,
    own_seats: Arc<Seats>,
    gate: G,
    has_spoken: AtomicBool,
    to_caller: Sender,
    unanswered: Mutex<HashMap<Id, InFlight<G>>>,
    /// Oldest first, each with the time when it stops counting.
    cancelled: Mutex<VecDeque<(Id, InFlight<G>, Instant)>>,
    on_cancel: Notify,
    /// Changes with each of the caller's messages, and each answer.
    activity: watch::Sender<()>,
}

pub(super) async fn run(
    upstream: &Upstream,
    caller: FramedTransport,
    gate: impl Gate,
    described: &HeaderMap,
) {
    let mut from_caller = caller.incoming;
    let relay = Relay {
        upstream,
        own_seats: upstream.seats_of(described),
        gate,
        has_spoken: AtomicBool::new(false),
        to_caller: caller.sender,
        unanswered: Mutex::default(),
        cancelled: Mutex::default(),
        on_cancel: Notify::new(),
        activity: watch::Sender::default(),
    };
    match relay.open(described).await {
        Ok((_seats, mut server)) => {
            let has_failed = tokio::select! {
                _ = relay.pass_requests(&mut from_caller, &server.sender) => !relay.unanswered.lock().is_empty(),
                _ = relay.pass_answers(&mut server.incoming, &server.sender) => true,
                () = relay.outstayed() => false,
                never = relay.expire_cancelled() => match never {},
            };
            if has_failed && !relay.has_spoken.load(Ordering::Relaxed) {
                upstream.has_worked.store(false, Ordering::Relaxed);
            }
            let closing = join(server.sender.outgoing.close(), relay.to_caller.outgoing.close());
            timeout(GOODBYE, closing).await.ok();
        }
        Err(refusal) => drop(timeout(GOODBYE, relay.turn_away(&mut from_caller, refusal)).await),
    }
    // Going at once can make a caller lose the last answer.
    timeout(GOODBYE, from_caller.count()).await.ok();
}

impl<G: Gate> Relay<'_, G> {
    async fn open(
        &self,
        described: &HeaderMap,
    ) -> Result<([OwnedSemaphorePermit; 2], FramedTransport), Refusal> {
        let seats =
            [self.own_seats.take(" of one caller").await?, self.upstream.seats.take("").await?];
        let server = self.upstream.open(described).map_err(|error| {
            tracing::warn!(%error, "could not reach the MCP server");
            self.upstream.has_worked.store(false, Ordering::Relaxed);
            Refusal::Stopped
        })?;
        Ok((seats, server))
    }

    async fn turn_away(&self, from_caller: &mut Incoming, refusal: Refusal) -> Option<()> {
        while let Some(received) = from_caller.next().await {
            if let Ok(message) = received.ok()? {
                self.refuse(&message, ErrorData::from(refusal.clone()).into()).await?;
            }
        }
        Some(())
    }

    /// In order, so that a cancellation cannot overtake its request.
    async fn pass_requests(&self, from_caller: &mut Incoming, to_server: &Sender) -> Option<()> {
        loop {
            let message = match from_caller.next().await?.ok()? {
                Ok(message) => message,
                Err(malformed) => match malformed.substitute() {
                    Some(error) => error,
                    None => {
                        self.to_caller.send(&malformed.refusal()).await.ok()?;
                        continue;
                    }
                },
            };
            if let Err(error) = self.admit(&message).await {
                self.refuse(&message, error).await?;
                continue;
            }
            self.activity.send_replace(());
            let Err(error) = timeout(WRITE_PATIENCE, to_server.send(&message)).await.ok()? else {
                continue;
            };
            if let Message::Request { id, .. } = &message {
                self.unanswered.lock().remove(id);
            }
            match error {
                Error::TooLarge(_) | Error::OverLimit { .. } => {
                    self.refuse(&message, RpcError::new(ErrorCode::INVALID_REQUEST, error)).await?;
                }
                // The server has gone without reading it, so it is safe to send elsewhere.
                Error::Closed => {
                    self.refuse(&message, ErrorData::from(Refusal::Stopped).into()).await?;
                }
                _ => return None,
            }
        }
    }

    async fn admit(&self, message: &Message) -> Result<(), RpcError> {
        let invalid = |text| Err(RpcError::new(ErrorCode::INVALID_REQUEST, text));
        match message {
            _ if message.method() == Some(DISCOVER) => {
                return Err(RpcError::method_not_found(DISCOVER));
            }
            Message::Notification { method, .. } if !method.starts_with("notifications/") => {
                return invalid("a request needs an id");
            }
            Message::Request { id, .. } if self.unanswered.lock().contains_key(id) => {
                return invalid("that id is in use");
            }
            _ => {}
        }
        // Stopping one's own call needs no grant.
        let stopped = message.cancelled().and_then(|id| self.unanswered.lock().remove_entry(&id));
        if let Some((id, pass)) = stopped {
            self.cancelled.lock().push_back((id, pass, Instant::now() + CANCELLED_WORK));
            self.on_cancel.notify_one();
            return Ok(());
        }
        let tool = Step::tool_of(message)?;
        let admitted =
            self.gate.admit(Step::of(message, tool.as_deref()), &mut Extensions::new()).await;
        let pass = admitted.map_err(ErrorData::from)?;
        if let Message::Request { id, .. } = message {
            let span = tool.map(|tool| carrier::Step::Invocation(&tool).begin(|| turn_of(message)));
            self.unanswered.lock().insert(id.clone(), (pass, span));
        }
        Ok(())
    }

    async fn pass_answers(&self, from_server: &mut Incoming, to_server: &Sender) -> Option<()> {
        loop {
            let received = match from_server.next().await {
                Some(Ok(received)) => received,
                Some(Err(cause)) => break tracing::warn!(%cause, "the MCP server ended a session"),
                None => break tracing::warn!("the MCP server ended a session"),
            };
            self.has_spoken.store(true, Ordering::Relaxed);
            let message = match received {
                Ok(message) => message,
                Err(malformed) if malformed.request.is_some() => {
                    to_server.send(&malformed.refusal()).await.ok();
                    continue;
                }
                Err(malformed) => match malformed.substitute() {
                    Some(error) => error,
                    None => continue,
                },
            };
            let Message::Response { id: Some(id), answer } = message else {
                if let Err(Error::Interrupted(_) | Error::Closed) =
                    self.to_caller.send(&message).await
                {
                    return None;
                }
                continue;
            };
            // Before the caller can know that the id is free again.
            let (id, _pass) = self.settle(id);
            self.to_caller.send(&Message::response(id, answer)).await.ok()?;
        }
        None
    }

    /// Takes an answered request out of the tables. Returns its ID as the caller wrote it, and its pass.
    fn settle(&self, id: Id) -> (Id, Option<InFlight<G>>) {
        let mut unanswered = self.unanswered.lock();
        let request = unanswered.remove_entry(&id);
        let request = request.or_else(|| unanswered.remove_entry(&id.number()?.into()));
        self.activity.send_replace(());
        match request {
            Some((id, pass)) => (id, Some(pass)),
            None => {
                self.cancelled.lock().retain(|(cancelled, ..)| *cancelled != id);
                (id, None)
            }
        }
    }

    async fn expire_cancelled(&self) -> Infallible {
        loop {
            let oldest = self.cancelled.lock().front().map(|&(_, _, until)| until);
            match oldest {
                Some(until) => sleep_until(until).await,
                None => self.on_cancel.notified().await,
            }
            self.cancelled.lock().retain(|&(_, _, until)| Instant::now() < until);
        }
    }

    /// Only a request gets an answer.
    async fn refuse(&self, message: &Message, error: RpcError) -> Option<()> {
        let Message::Request { id, .. } = message else { return Some(()) };
        self.to_caller.send(&Message::response(id.clone(), Err(error))).await.ok()
    }

    /// Returns once the session has been idle for too long, or its seat is wanted.
    async fn outstayed(&self) {
        let mut activity = self.activity.subscribe();
        loop {
            let is_idle = self.unanswered.lock().is_empty();
            let idling = async {
                sleep(RESTING).await;
                tokio::select! {
                    () = self.own_seats.wanted() => {}
                    () = self.upstream.seats.wanted() => {}
                    () = sleep(IDLE_LIMIT) => {}
                }
            };
            tokio::select! {
                biased;
                _ = activity.changed() => {}
                () = idling, if is_idle => return,
            }
        }
    }
}

fn turn_of(request: &Message) -> Turn {
    let meta = request.params().and_then(|params| params.object("_meta")).unwrap_or_default();
    let [parent, state] = ["traceparent", "tracestate"].map(|name| meta.read::<String>(name));
    Turn::default()
        .with_trace(|name| if name == "traceparent" { parent.as_deref() } else { state.as_deref() })
}
