//! Callers open with `initialize`, which a server that knows only the modern revision refuses. The
//! caller of such a server is handed to a [`Proxy`], which translates between the two revisions.

use std::{
    fmt,
    sync::{Arc, OnceLock, atomic::AtomicBool},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use meshling_carrier::{CarrierError, Outcome};
use meshling_runtime::{AbortOnDropHandle, spawn, time::sleep};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, mpsc};
use tokio_util::sync::CancellationToken;

use crate::{
    Carrier, Client, Error, FramedTransport, Handlers, Session,
    gate::STOPPED,
    message::{INITIALIZE, Message, Received},
    server::{Proxy, Server},
    transport::{Incoming, Outgoing, Sender},
};

const LAST_ANSWERS: Duration = Duration::from_millis(250);

/// With any other server, it changes nothing.
pub(super) fn to_any_revision(server: FramedTransport, is_http: bool) -> FramedTransport {
    let limit = server.sender.limit;
    let bridge = Arc::new(Bridge {
        server: server.sender,
        opening: Mutex::default(),
        proxy: OnceLock::new(),
        is_http,
    });
    let sender = Sender::new(bridge.clone(), limit);
    let incoming = stream::unfold((bridge, server.incoming), async |(bridge, mut incoming)| {
        let mut next = incoming.next().await?;
        if let Some(opening) =
            next.as_ref().ok().and_then(|received| bridge.refused_opening(received))
        {
            incoming = bridge.hand_over(incoming, opening);
            next = incoming.next().await?;
        }
        Some((next, (bridge, incoming)))
    });
    FramedTransport::from_halves(sender, incoming.boxed())
}

struct Bridge {
    server: Sender,
    /// The caller's `initialize`, until it has been answered.
    opening: Mutex<Option<Message>>,
    proxy: OnceLock<Sender>,
    is_http: bool,
}

impl Bridge {
    /// The caller's `initialize`, if this is the server's refusal of it.
    fn refused_opening(&self, received: &Received) -> Option<Message> {
        let Ok(Message::Response { id: Some(answered), answer }) = received else { return None };
        let is_answered = |opening: &mut Message| matches!(opening, Message::Request { id, .. } if id == answered);
        let opening = self.opening.lock().take_if(is_answered)?;
        answer.as_ref().is_err_and(|refusal| refusal.code().0 != STOPPED).then_some(opening)
    }

    /// Returns what the proxy says to the caller, which ends when the server does.
    fn hand_over(&self, from_server: Incoming, opening: Message) -> Incoming {
        let limit = self.server.limit;
        let server_ended = CancellationToken::new();
        let from_server = holding(from_server, server_ended.clone().drop_guard());
        let server = FramedTransport::from_halves(self.server.clone(), from_server);
        let carrier = OneSession {
            server: Some(server).into(),
            is_http: self.is_http,
            session: OnceCell::new(),
        };

        let (to_proxy, from_caller) = pipe(limit);
        let (to_caller, from_proxy) = pipe(limit);
        self.proxy.set(to_proxy).ok();
        let caller = FramedTransport::from_halves(
            to_caller,
            stream::iter([Ok(Ok(opening))]).chain(from_caller).boxed(),
        );
        let proxy = Server::new(Proxy::new(Client::new(carrier)).telling_of_stop())
            .with_message_limit(limit);
        let serving = AbortOnDropHandle::new(spawn(async move { proxy.serve(caller).await }));
        // The errors of the calls that were in flight come first.
        let ended = server_ended.cancelled_owned().then(|()| sleep(LAST_ANSWERS));
        holding(from_proxy.take_until(ended).boxed(), serving)
    }
}

fn pipe(limit: usize) -> (Sender, Incoming) {
    let (sender, mut receiver) = mpsc::channel(1);
    let messages = stream::poll_fn(move |context| receiver.poll_recv(context));
    (Sender::new(sender, limit), messages.map(|message| Ok(Ok(message))).boxed())
}

/// `guard` is dropped with the stream.
fn holding(incoming: Incoming, guard: impl Send + 'static) -> Incoming {
    incoming.inspect(move |_| _ = &guard).boxed()
}

impl Outgoing for Arc<Bridge> {
    fn send<'a>(
        &'a self,
        message: &'a Message,
        has_left: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<(), Error>> {
        if message.method() == Some(INITIALIZE) && self.proxy.get().is_none() {
            *self.opening.lock() = Some(message.clone());
        }
        self.proxy.get().unwrap_or(&self.server).outgoing.send(message, has_left)
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.server.outgoing.close()
    }
}

/// The one session that a transport is good for.
struct OneSession {
    server: Mutex<Option<FramedTransport>>,
    is_http: bool,
    session: OnceCell<Session>,
}

impl OneSession {
    async fn open(&self, handlers: &Handlers) -> Result<Session, Error> {
        let open = async || {
            let gone = || CarrierError::new(Outcome::NeverSent, "the server could not be opened");
            let server = self.server.lock().take().ok_or_else(gone)?;
            Session::builder().handlers(handlers).over_transport(server, self.is_http).await
        };
        self.session.get_or_try_init(open).await.cloned()
    }
}

impl Carrier for OneSession {
    fn session(&self) -> BoxFuture<'_, Result<Session, Error>> {
        Box::pin(async { self.open(&Handlers::default()).await })
    }

    fn session_for<'a>(&'a self, handlers: &'a Handlers) -> BoxFuture<'a, Result<Session, Error>> {
        Box::pin(self.open(handlers))
    }
}

impl fmt::Debug for OneSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OneSession").finish_non_exhaustive()
    }
}
