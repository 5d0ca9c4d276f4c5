//! The sessions that stand behind one HTTP caller's, with a handler of this member.

use std::{
    collections::HashSet,
    fmt,
    sync::{Arc, Weak},
};

use futures::future::BoxFuture;
use meshling_identity::PeerId;
use meshling_mcp_relay::{
    Carrier, CarrierError, Error, FramedTransport, Handlers, HandlersId, Outcome, Pool, PoolLimits,
    Seat, Session,
};
use parking_lot::Mutex;
use tokio::io::{DuplexStream, duplex, split};

use crate::serve::{Caller, Handler, Inbound, Served, http::describe, mcp::SessionGate};

const PIPE: usize = 64 * 1024;

pub(super) struct LocalSessions {
    inbound: Arc<Inbound>,
    /// It holds these sessions in turn.
    served: Weak<Served>,
    peer: PeerId,
    caller: Caller,
    open: Pool<HandlersId, ()>,
    /// The clients that have had a session, and must be told if it is replaced.
    known: Mutex<HashSet<HandlersId>>,
}

impl LocalSessions {
    pub(super) fn new(
        inbound: Arc<Inbound>,
        served: &Arc<Served>,
        peer: PeerId,
        caller: Caller,
    ) -> Self {
        // The server in front bounds its clients, and each one's session ends with it.
        let open = Pool::new(PoolLimits::of(0));
        Self {
            inbound,
            served: Arc::downgrade(served),
            peer,
            caller,
            open,
            known: Mutex::default(),
        }
    }

    async fn start(&self, handlers: &Handlers) -> Result<(Session, ()), Error> {
        let served = self.served.upgrade().ok_or(Error::Closed)?;
        let Handler::Mcp(serve) = &served.handler else { return Err(Error::Closed) };
        // It counts toward its caller's limit for as long as it lasts, as an MCP stream does.
        let permit = self.inbound.limiter.admit_request(self.caller.peer_id());
        let permit = permit.map_err(|limit| CarrierError::new(Outcome::NeverSent, limit))?;
        let (near, far) = duplex(PIPE);
        let gate = SessionGate::Authorized(self.caller.clone());
        let serving = serve(self.transport(far), gate, describe(self.peer, Some(&self.caller)));
        self.inbound.host.spawn(served.workload.sessions.track_future(async move {
            serving.await;
            drop(permit);
        }));
        let builder =
            Session::builder().handlers(handlers).start_limit(self.inbound.tuning.start_limit);
        let session = builder.over_frames(self.transport(near)).await?;
        if !self.known.lock().insert(handlers.id()) {
            session.mark_as_replacement();
        }
        Ok((session, ()))
    }

    fn transport(&self, pipe: DuplexStream) -> FramedTransport {
        let (input, output) = split(pipe);
        FramedTransport::on_lines(input, output, self.inbound.tuning.message_limit)
    }
}

impl Carrier for LocalSessions {
    fn session(&self) -> BoxFuture<'_, Result<Session, Error>> {
        self.session_for(Handlers::none())
    }

    fn session_for<'a>(&'a self, handlers: &'a Handlers) -> BoxFuture<'a, Result<Session, Error>> {
        Box::pin(self.open.get(handlers.id(), Seat::Personal, |()| true, || self.start(handlers)))
    }
}

impl fmt::Debug for LocalSessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalSessions").field("peer", &self.peer).finish_non_exhaustive()
    }
}
