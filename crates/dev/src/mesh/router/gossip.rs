//! Bringing the control plane's events to the members that subscribe.

use std::sync::Arc;

use futures::StreamExt;
use meshling_host::{Connection, Stream, floodsub};
use meshling_wire::{frame, libp2p::Rpc, names::EVENTS_TOPIC};

use super::Router;

impl Router {
    /// Only the control plane has events, so what a member publishes goes nowhere.
    pub(super) async fn serve_subscriber(
        self: Arc<Self>,
        connection: Connection,
        stream: Stream,
    ) -> Option<()> {
        let (mut events, mut rpcs) = (self.events.subscribe(), floodsub::read(stream));
        self.admitted.wait_for(connection.peer()).await?;
        let mut outgoing = floodsub::subscribe(&connection, EVENTS_TOPIC).await.ok()?;
        let mut is_subscribed = false;
        loop {
            tokio::select! {
                biased;
                rpc = rpcs.next() => {
                    let change = rpc?.subscriptions.into_iter().rfind(|subscription| subscription.topic() == EVENTS_TOPIC);
                    is_subscribed = change.map_or(is_subscribed, |change| change.subscribe());
                }
                Ok(envelope) = events.recv() => {
                    if is_subscribed {
                        frame::write(&mut outgoing, &Rpc { subscriptions: Vec::new(), publish: vec![envelope] }).await.ok()?;
                    }
                }
            }
        }
    }
}
