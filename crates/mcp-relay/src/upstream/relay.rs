//! One caller's session with an upstream server.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use http::HeaderMap;
use meshling_carrier::CarrierError;
use parking_lot::Mutex;
use rmcp::{
    ErrorData,
    model::{DiscoverRequestMethod, Extensions, RequestId},
};
use serde_json::json;
use tokio::{
    sync::{OwnedSemaphorePermit, watch},
    time::{sleep, timeout},
};

use super::{Place, Seats, Upstream};
use crate::{
    FramedTransport, Gate, Refusal,
    envelope::Envelope,
    framed::Outgoing,
    gate::{STOPPED, not_ours},
};

/// A server that does not take a message in this time is stuck.
const WRITE_PATIENCE: Duration = Duration::from_mins(1);
/// A session that has been quiet this long is between tasks, not between two steps of one.
const RESTING: Duration = Duration::from_secs(2);
const IDLE_LIMIT: Duration = Duration::from_mins(15);
const GOODBYE: Duration = Duration::from_secs(5);

type Frames = BoxStream<'static, Result<Bytes, CarrierError>>;

struct Relay<'a, G: Gate> {
    upstream: &'a Upstream,
    own_seats: Arc<Seats>,
    gate: G,
    has_spoken: AtomicBool,
    to_caller: Outgoing,
    unanswered: Mutex<HashMap<RequestId, G::Pass>>,
    /// Changes with each of the caller's messages, and each answer.
    stirred: watch::Sender<()>,
}

pub(super) async fn run(
    upstream: &Upstream,
    caller: FramedTransport,
    gate: impl Gate,
    described: &HeaderMap,
) {
    let (to_caller, mut from_caller) = caller.into_halves();
    let (unanswered, stirred, has_spoken) = Default::default();
    let own_seats = upstream.seats_of(described);
    let relay = Relay { upstream, own_seats, gate, to_caller, unanswered, stirred, has_spoken };
    match relay.open(described).await {
        Ok((_seats, server)) => {
            let (to_server, from_server) = server.into_halves();
            let has_failed = tokio::select! {
                _ = relay.pass_requests(&mut from_caller, &to_server) => !relay.unanswered.lock().is_empty(),
                _ = relay.pass_answers(from_server) => true,
                () = relay.outstayed() => false,
            };
            if has_failed && !relay.has_spoken.load(Ordering::Relaxed) {
                upstream.has_worked.store(false, Ordering::Relaxed);
            }
            timeout(GOODBYE, futures::future::join(to_server(None), (relay.to_caller)(None)))
                .await
                .ok();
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

    async fn turn_away(&self, from_caller: &mut Frames, refusal: Refusal) -> Option<()> {
        while let Some(frame) = from_caller.next().await {
            self.refuse(Envelope::read(&frame.ok()?)?.id, refusal.clone().into()).await?;
        }
        Some(())
    }

    /// In order, so that a cancellation cannot overtake its request.
    async fn pass_requests(&self, from_caller: &mut Frames, to_server: &Outgoing) -> Option<()> {
        loop {
            let frame = from_caller.next().await?.ok()?;
            let message = Envelope::read(&frame)?;
            match self.admit(&message).await {
                Ok(()) => {
                    self.stirred.send_replace(());
                    timeout(WRITE_PATIENCE, to_server(Some(message.to_frame())))
                        .await
                        .ok()?
                        .ok()?;
                }
                Err(error) => self.refuse(message.method.and(message.id), error).await?,
            }
        }
    }

    async fn admit(&self, message: &Envelope<'_>) -> Result<(), ErrorData> {
        match (message.method.as_deref(), &message.id) {
            (Some("server/discover"), _) => {
                return Err(ErrorData::method_not_found::<DiscoverRequestMethod>());
            }
            (Some(method), None) if !method.starts_with("notifications/") => {
                return Err(ErrorData::invalid_request("a request needs an id", None));
            }
            (Some(_), Some(id)) if self.unanswered.lock().contains_key(id) => {
                return Err(ErrorData::invalid_request("that id is in use", None));
            }
            _ => {}
        }
        // Stopping one's own call needs no grant.
        if message.cancelled().is_some_and(|id| self.unanswered.lock().remove(&id).is_some()) {
            return Ok(());
        }
        let tool = message.tool()?;
        let pass = self.gate.admit(message.step(tool.as_deref()), &mut Extensions::new()).await?;
        if let (Some(_), Some(id)) = (&message.method, &message.id) {
            self.unanswered.lock().insert(id.clone(), pass);
        }
        Ok(())
    }

    async fn pass_answers(&self, mut from_server: Frames) -> Option<()> {
        while let Some(Ok(frame)) = from_server.next().await {
            self.has_spoken.store(true, Ordering::Relaxed);
            let answer = Envelope::read(&frame).filter(|message| message.method.is_none());
            let (answered, code) =
                answer.map_or((None, None), |answer| (answer.id.clone(), answer.error_code()));
            // Before the caller can know that the id is free again.
            let _pass =
                answered.as_ref().and_then(|id| self.unanswered.lock().remove(id)).inspect(|_| {
                    self.stirred.send_replace(());
                });
            if code == Some(STOPPED) && matches!(self.upstream.place, Place::Command(_)) {
                self.refuse(answered, not_ours(Refusal::Stopped.into())).await?;
            } else {
                (self.to_caller)(Some(frame)).await.ok()?;
            }
        }
        tracing::warn!("the MCP server ended a session");
        None
    }

    /// A message with no id gets no answer.
    async fn refuse(&self, id: Option<RequestId>, error: ErrorData) -> Option<()> {
        let Some(id) = id else { return Some(()) };
        let answer = json!({"jsonrpc": "2.0", "id": id, "error": error});
        (self.to_caller)(Some(answer.to_string().into())).await.ok()
    }

    /// Returns once the session has been idle for too long, or its seat is wanted.
    async fn outstayed(&self) {
        let mut stirred = self.stirred.subscribe();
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
                _ = stirred.changed() => {}
                () = idling, if is_idle => return,
            }
        }
    }
}
