//! Callers open with `initialize`, which a server that knows only the modern revision refuses. The
//! bridge answers for such a server, and gives each request the `_meta` that it needs.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::AtomicBool},
};

use futures::{StreamExt, TryStreamExt, future::BoxFuture};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    Error, FramedTransport, Object,
    gate::STOPPED,
    message::{Answer, DISCOVER, INITIALIZE, INITIALIZED, Id, Message, PING, Received, RpcError},
    revision::{self, LEGACY, META_SERVER},
    transport::{Outgoing, Sender},
};

/// With any other server, it changes nothing.
pub(super) fn to_any_revision(server: FramedTransport) -> FramedTransport {
    let limit = server.sender.limit;
    let bridge = Arc::new(Bridge { server: server.sender, state: Mutex::new(State::Legacy) });
    let sender = Sender::new(bridge.clone(), limit);
    let incoming = server.incoming.try_filter_map(move |received| {
        let bridge = bridge.clone();
        async move { Ok(bridge.for_the_caller(received).await) }
    });
    FramedTransport::from_halves(sender, incoming.boxed())
}

struct Bridge {
    server: Sender,
    state: Mutex<State>,
}

enum State {
    Legacy,
    Initializing {
        id: Id,
        version: String,
    },
    /// `server/discover` has been sent under the ID of the refused `initialize`.
    Discovering {
        id: Id,
        version: String,
        refusal: RpcError,
    },
    /// It has no `ping`, so each is sent as `server/discover`.
    Modern {
        pings: HashSet<Id>,
    },
}

impl Bridge {
    fn for_the_server(&self, message: &Message) -> Option<Message> {
        let mut state = self.state.lock();
        match (&mut *state, message) {
            (State::Modern { pings }, Message::Request { id, method, .. }) if method == PING => {
                pings.insert(id.clone());
                Some(modern_request(id, DISCOVER, None))
            }
            (State::Modern { .. }, Message::Request { id, method, params }) => {
                Some(modern_request(id, method, params.clone()))
            }
            (State::Modern { .. }, _) if message.method() == Some(INITIALIZED) => None,
            (_, Message::Request { id, method, params }) if method == INITIALIZE => {
                let wanted = params.as_ref().and_then(|params| params.read("protocolVersion"));
                let known = wanted.filter(|version: &String| LEGACY.contains(&&**version));
                let version = known.unwrap_or_else(|| LEGACY[0].into());
                *state = State::Initializing { id: id.clone(), version };
                Some(message.clone())
            }
            _ => Some(message.clone()),
        }
    }

    async fn for_the_caller(&self, received: Received) -> Option<Received> {
        let Ok(Message::Response { id: Some(id), answer }) = received else {
            return Some(received);
        };
        if let Some(answer) = self.translate(&id, answer) {
            return Some(Ok(Message::response(id, answer)));
        }
        self.server.send(&modern_request(&id, DISCOVER, None)).await.ok();
        None
    }

    /// `None` if the server has refused `initialize`, and is now to be asked what it knows.
    fn translate(&self, answered: &Id, answer: Answer) -> Option<Answer> {
        let mut state = self.state.lock();
        let (next, answer) = match (std::mem::replace(&mut *state, State::Legacy), answer) {
            (State::Initializing { id, version }, Err(refusal))
                if id == *answered && refusal.code().0 != STOPPED =>
            {
                (State::Discovering { id, version, refusal }, None)
            }
            (State::Initializing { id, .. }, answer) if id == *answered => {
                (State::Legacy, Some(answer))
            }
            (State::Discovering { id, version, refusal }, answer) if id == *answered => {
                match answer.ok().filter(revision::offers_modern) {
                    Some(found) => (
                        State::Modern { pings: HashSet::new() },
                        Some(Ok(initialized(&found, &version))),
                    ),
                    None => (State::Legacy, Some(Err(refusal))),
                }
            }
            (State::Modern { mut pings }, answer) => {
                let answer =
                    if pings.remove(answered) { answer.map(|_| Object::new()) } else { answer };
                (State::Modern { pings }, Some(answer))
            }
            (unchanged, answer) => (unchanged, Some(answer)),
        };
        *state = next;
        answer
    }
}

impl Outgoing for Arc<Bridge> {
    fn send<'a>(
        &'a self,
        message: &'a Message,
        has_left: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            match self.for_the_server(message) {
                Some(message) => self.server.send_tracked(&message, has_left).await,
                None => Ok(()),
            }
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.server.outgoing.close()
    }
}

/// It declares no capabilities, since an older caller could not read the server's questions.
fn modern_request(id: &Id, method: &str, params: Option<Object>) -> Message {
    Message::request(
        id.clone(),
        method,
        revision::as_modern(params.unwrap_or_default(), &json!({})),
    )
}

/// The result of `initialize` that says what `server/discover` did.
fn initialized(found: &Object, version: &str) -> Object {
    let in_meta = found.object("_meta").and_then(|mut meta| meta.remove(META_SERVER));
    let server = in_meta.or_else(|| found.get("serverInfo").cloned());
    let mut result = Object::new()
        .with("protocolVersion", json!(version))
        .with("capabilities", found.object("capabilities").unwrap_or_default())
        .with("serverInfo", server.unwrap_or_else(|| revision::implementation().into()));
    if let Some(instructions) = found.get("instructions") {
        result.set("instructions", instructions.clone());
    }
    result
}
