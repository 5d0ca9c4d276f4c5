//! Reading the control plane's events from the routers that bring them.

use std::sync::Arc;

use futures::StreamExt;
use meshling_host::{Connection, Stream, floodsub};
use meshling_runtime::time::timeout;
use meshling_wire::names::EVENTS_TOPIC;

use super::Routers;
use crate::{handshake::HANDSHAKE_TIMEOUT, sync::Events};

impl Routers {
    pub(super) fn serve_events(self: &Arc<Self>) {
        let routers = self.clone();
        let events = Events::new(self.follower.clone());
        self.host.handle(floodsub::PROTOCOL, move |connection, stream| {
            routers.clone().listen(events.clone(), connection, stream)
        });
    }

    async fn listen(self: Arc<Self>, events: Arc<Events>, connection: Connection, stream: Stream) {
        // Other members open this stream too, and a frame that they begin must take no memory.
        if connection.is_relayed() || !self.turns_out_to_be_a_router(&connection).await {
            return floodsub::ignore(stream).await;
        }
        let mut rpcs = floodsub::read(stream);
        while let Some(rpc) = rpcs.next().await {
            for envelope in &rpc.publish {
                if let Some(data) = floodsub::open(envelope, EVENTS_TOPIC) {
                    events.receive(data);
                }
                tokio::task::yield_now().await;
            }
        }
    }

    /// A router's stream may come before its credential has been verified.
    async fn turns_out_to_be_a_router(&self, connection: &Connection) -> bool {
        let admitted = self.wait_for(|state| state.admitted.contains_key(&connection.peer()));
        timeout(HANDSHAKE_TIMEOUT * 3, admitted).await.is_ok()
    }
}
