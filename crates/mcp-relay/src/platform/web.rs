//! WebAssembly has no child processes, and no tokio runtime for rmcp's loop. So functions are served
//! on our own endpoint, which answers as that loop would.

use std::{process::Command, sync::Arc, time::Duration};

use futures::future::{BoxFuture, ready};
use rmcp::ErrorData;
use serde_json::json;

use crate::{
    Error, FramedTransport, Functions, Gate, Invocation, Json, Object, Origin, Progress, Step,
    endpoint::{Endpoint, Handler, Request},
    gate::{only_name, unclear_call},
    message::{Answer, CALL, INITIALIZE, LIST_TOOLS, Message, PING, PROGRESS, RpcError},
    revision,
};

/// For the calls in progress when the caller has said its last.
const LAST_ANSWERS: Duration = Duration::from_secs(5);

pub(crate) fn start_child(_: Command, _: usize) -> Result<FramedTransport, Error> {
    Err(Error::Initialize("a browser cannot run a command".into()))
}

/// Answers one session with `functions` until the caller ends it. Every request passes `gate` first.
pub async fn serve(functions: Functions, mut transport: FramedTransport, gate: impl Gate) {
    let endpoint = Endpoint::new(transport.sender.clone(), Arc::new(Gated { functions, gate }));
    let _cancelling = CancelOnDrop(&endpoint);
    endpoint.end(endpoint.read(&mut transport.incoming).await);
    endpoint.drain(LAST_ANSWERS).await;
    endpoint.sender.outgoing.close().await;
}

struct CancelOnDrop<'a>(&'a Endpoint);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.cancel_all();
    }
}

struct Gated<G> {
    functions: Functions,
    gate: G,
}

impl<G: Gate> Handler for Gated<G> {
    fn answer(self: Arc<Self>, request: Request) -> BoxFuture<'static, Answer> {
        Box::pin(async move {
            let method = &*request.method;
            let tool =
                (method == CALL).then(|| only_name(&request.params).ok_or_else(unclear_call));
            let tool = tool.transpose()?;
            let mut invocation = Invocation::default();
            let step = Step::of_request(method, tool.as_deref());
            let admitted = self.gate.admit(step, &mut invocation.extensions).await;
            let _pass = admitted.map_err(ErrorData::from)?;
            match (method, &tool) {
                (_, Some(tool)) => call(&self.functions, tool, &request, invocation).await,
                (INITIALIZE, _) => Ok(Object::new()
                    .with("protocolVersion", json!(revision::agreed_for(&request.params)))
                    .with("capabilities", json!({"tools": {}}))
                    .with("serverInfo", revision::implementation())),
                (LIST_TOOLS, _) => Ok(Object::new().with("tools", json!(self.functions.tools()))),
                (PING, _) => Ok(Object::new()),
                _ => Err(RpcError::method_not_found(method)),
            }
        })
    }

    fn notified<'a>(&'a self, _: &'a Message, _: Option<Origin>) -> BoxFuture<'a, ()> {
        Box::pin(ready(()))
    }

    fn answers_garbage(&self) -> bool {
        true
    }
}

async fn call(
    functions: &Functions,
    tool: &str,
    request: &Request,
    invocation: Invocation,
) -> Answer {
    let given = |json: &&Json| !json.is_null();
    let arguments =
        request.params.get("arguments").filter(given).map(Json::parse::<serde_json::Map<_, _>>);
    let arguments = arguments.transpose().map_err(|_| unclear_call())?.unwrap_or_default();
    let meta = request.params.object("_meta").unwrap_or_default();
    let notify = meta.get("progressToken").filter(given).map(|token| {
        move |progress: Progress| async move {
            let notice = Message::notification(PROGRESS, progress.to_params(token.clone()));
            request.route.send(&notice).await.ok();
        }
    });
    let work = |invocation| functions.call(tool, arguments.into(), invocation);
    match request.turn(&meta).scope(invocation.run(work, notify)).await {
        Some(result) => Ok(result.members().clone()),
        None => Err(RpcError::invalid_params(format!("there is no tool {tool:?}"))),
    }
}
