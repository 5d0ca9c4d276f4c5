//! Handing a request to the service, with what it needs to answer in the client's revision.

use std::sync::Arc;

use futures::FutureExt;

use super::{Conversation, unknown_level};
use crate::{
    LogLevel, Object, Origin, endpoint,
    http::mirrors,
    message::{Answer, CALL, RpcError, takes_input},
    origin::{Inner, Modern, Reply, Round},
    revision::{META_CAPABILITIES, META_LOG_LEVEL},
    server::{
        LazyPeer, Request, Service,
        client::{Revision, ServedClient},
        rounds::{self, Call},
    },
};

impl Conversation {
    pub(super) async fn pass_to_service(
        &self,
        service: Arc<dyn Service>,
        client: &Arc<ServedClient>,
        inbound: endpoint::Request,
        meta: Object,
        is_modern: bool,
    ) -> Answer {
        let endpoint::Request { method, params, route, .. } = &inbound;
        let log_level = meta.get(META_LOG_LEVEL).map(|level| level.parse::<LogLevel>());
        let log_level = log_level.transpose().map_err(|_| unknown_level())?;
        let progress_token = meta.get("progressToken").filter(|token| !token.is_null()).cloned();
        let reply = Reply { route: route.clone(), progress_token, log_level };
        if is_modern && let Some(token) = rounds::token_in(params) {
            return self.parking.resume(&token, method, params, reply).await;
        }
        if is_modern {
            check_headers(&*service, &inbound).await?;
        }
        let modern = is_modern.then(|| Modern {
            capabilities: self.server.allowed(meta.object(META_CAPABILITIES).unwrap_or_default()),
            continuation: if takes_input(method) {
                rounds::servers_round(params)
            } else {
                Object::new()
            },
        });
        let origin = Origin(Arc::new(Inner {
            handlers: client.handlers.clone(),
            modern,
            task: params.get("task").filter(|task| task.is_object() && !is_modern).cloned(),
            round: Round::Open(reply).into(),
        }));
        let peer = LazyPeer::new(client, route.limit);
        let request = Request { inbound, meta, origin: origin.clone(), peer };
        let (Revision::Modern(modern), true) = (&client.revision, is_modern) else {
            return service.answer(request).await;
        };
        if let Some(level) = log_level {
            modern.add_log_reader(&origin);
            // An older server has one level for all requests, so it gets the lowest.
            let lowest = client.side.log_level.borrow().map_or(level, |known| known.min(level));
            client.handlers.set_log_level(lowest);
        }
        if !takes_input(request.method()) {
            return service.answer(request).await;
        }
        let subject = rounds::subject_of(request.method(), request.params());
        let work = async move { service.answer(request).await };
        self.parking.run(Call::new(work.boxed(), origin, modern.clone(), subject)).await
    }
}

/// A modern call over HTTP repeats in headers the arguments that its tool names.
async fn check_headers(service: &dyn Service, request: &endpoint::Request) -> Result<(), RpcError> {
    if let Some(head) = request.head.as_ref().filter(|_| request.method == CALL)
        && let Some(name) = request.params.read::<String>("name")
        && let Some(tool) = service.tool(&name).await
        && let Some(header) = mirrors::mismatch_in_call(&head.headers, &tool, &request.params)
    {
        return Err(RpcError::header_mismatch(&header));
    }
    Ok(())
}
