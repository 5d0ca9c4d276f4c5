//! A scripted server of either revision, for which each new session is a new script.

use std::sync::Arc;

use futures::future::BoxFuture;
use meshling_mcp_relay::{
    Carrier, Client, Error, Handlers, HandlersId, Pool, PoolLimits, Seat, Session,
};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::framed::Script;

pub(crate) const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Revision {
    Legacy,
    Modern,
}

pub(crate) struct Opened {
    pub(crate) server: Script,
    /// What the client has declared.
    pub(crate) capabilities: Value,
}

#[derive(Debug)]
struct Scripted {
    revision: Revision,
    capabilities: Value,
    sessions: Arc<Pool<HandlersId, ()>>,
    opened: mpsc::UnboundedSender<Opened>,
}

/// A client of a server with these capabilities, and the server's end of each session once it is open.
pub(crate) fn server(
    revision: Revision,
    capabilities: Value,
) -> (Client, mpsc::UnboundedReceiver<Opened>) {
    let (opened, sessions) = mpsc::unbounded_channel();
    let pool = Pool::new(PoolLimits::of(0)).into();
    (Client::new(Scripted { revision, capabilities, sessions: pool, opened }), sessions)
}

/// The same, with its first session open.
pub(crate) async fn opened(
    revision: Revision,
    capabilities: Value,
    handlers: Handlers,
) -> (Client, Opened) {
    let (client, mut sessions) = server(revision, capabilities);
    let client = client.with_handlers(handlers);
    client.about().await.unwrap();
    (client, sessions.recv().await.unwrap())
}

impl Scripted {
    async fn greet(&self, mut server: Script) {
        let opening = server.hear().await;
        let result = json!({"capabilities": self.capabilities, "instructions": "Be kind."});
        let mut result = result.as_object().unwrap().clone();
        if self.revision == Revision::Modern {
            server
                .say(json!({"id": opening["id"], "error": {"code": -32601, "message": "no"}}))
                .await;
            result.insert("supportedVersions".into(), json!(["2026-07-28"]));
            server.reply(result.into()).await;
        } else {
            result.insert("protocolVersion".into(), json!("2025-11-25"));
            server.say(json!({"id": opening["id"], "result": result})).await;
            assert_eq!(server.hear().await["method"], "notifications/initialized");
        }
        self.opened
            .send(Opened { server, capabilities: opening["params"]["capabilities"].clone() })
            .ok();
    }
}

impl Carrier for Scripted {
    fn session(&self) -> BoxFuture<'_, Result<Session, Error>> {
        self.session_for(Handlers::none())
    }

    fn session_for<'a>(&'a self, handlers: &'a Handlers) -> BoxFuture<'a, Result<Session, Error>> {
        let open = async || {
            let (transport, server) = Script::pair();
            let opening = Session::builder().handlers(handlers).over_frames(transport);
            Ok((tokio::join!(opening, self.greet(server)).0?, ()))
        };
        Box::pin(self.sessions.get(handlers.id(), Seat::Shared, |()| true, open))
    }
}

pub(crate) fn text(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

pub(crate) fn asking(method: &str, params: &Value) -> Value {
    json!({"resultType": "input_required", "inputRequests": {"q": {"method": method, "params": params}}, "requestState": "s"})
}
