//! Telling a client of changes: an older one unasked, and a modern one on a request that stays open.

use std::{collections::HashMap, sync::Arc};

use futures::{
    StreamExt,
    future::join_all,
    stream::{self, BoxStream},
};
use meshling_runtime::{AbortOnDropHandle, spawn};
use parking_lot::Mutex;
use serde_json::json;

use super::{RpcError, Service, client::LegacyClient};
use crate::{
    List, Object, endpoint,
    message::{ACKNOWLEDGED, Answer, Message, RESOURCE_FILTER, RESOURCE_UPDATED},
    revision::META_SUBSCRIPTION,
};

const MAX_SUBSCRIPTIONS: usize = 1024;

/// A notification's method and parameters.
type Notices = BoxStream<'static, (&'static str, Object)>;

/// The notices of every list, for an older client.
pub(super) fn to_every_list(service: Arc<dyn Service>) -> BoxStream<'static, Message> {
    let notices = List::ANNOUNCED.map(|list| {
        let service = service.clone();
        let following = async move { stream::iter(of_list(&*service, list).await).flatten() };
        stream::once(following).flatten().boxed()
    });
    stream::select_all(notices)
        .map(|(method, params)| Message::notification(method, params))
        .boxed()
}

/// Answers a modern client's `subscriptions/listen`. It returns only an error.
pub(super) async fn answer(service: &dyn Service, request: &endpoint::Request) -> RpcError {
    let filter = request.params.object("notifications").unwrap_or_default();
    let uris: Vec<String> = filter.read(RESOURCE_FILTER).unwrap_or_default();
    if uris.len() > MAX_SUBSCRIPTIONS {
        return over_the_limit();
    }
    let mut accepted = Object::new();
    let mut notices = Vec::new();
    for list in List::ANNOUNCED {
        if filter.read(&list.filter()) == Some(true)
            && let Ok(changes) = of_list(service, list).await
        {
            accepted.set(&list.filter(), json!(true));
            notices.push(changes);
        }
    }
    let subscriptions = join_all(uris.iter().map(|uri| of_resource(service, uri))).await;
    let (uris, updates): (Vec<_>, Vec<_>) = uris
        .iter()
        .zip(subscriptions)
        .filter_map(|(uri, updates)| Some((uri, updates.ok()?)))
        .unzip();
    if !uris.is_empty() {
        accepted.set(RESOURCE_FILTER, json!(uris));
    }
    let acknowledgement = (ACKNOWLEDGED, Object::new().with("notifications", accepted));
    let mut all = stream::iter([acknowledgement])
        .chain(stream::select_all(notices.into_iter().chain(updates)));
    while let Some((method, params)) = all.next().await {
        request.route.send(&Message::notification(method, marked(params, request))).await.ok();
    }
    std::future::pending().await
}

/// Says which subscription a message belongs to.
pub(super) fn marked(params: Object, request: &endpoint::Request) -> Object {
    params.with("_meta", Object::new().with(META_SUBSCRIPTION, request.id.to_json()))
}

async fn of_list(service: &dyn Service, list: List) -> Result<Notices, RpcError> {
    Ok(service.changes(list).await?.map(move |()| (list.notice(), Object::new())).boxed())
}

async fn of_resource(service: &dyn Service, uri: &str) -> Result<Notices, RpcError> {
    let notice = |uri: String| (RESOURCE_UPDATED, Object::new().with("uri", json!(uri)));
    Ok(service.subscribe(uri).await?.map(notice).boxed())
}

fn over_the_limit() -> RpcError {
    RpcError::invalid_params(format!("over the limit of {MAX_SUBSCRIPTIONS} subscriptions"))
}

/// An older client's subscriptions, by URI.
#[derive(Default)]
pub(super) struct Subscriptions(Mutex<HashMap<String, AbortOnDropHandle<()>>>);

impl Subscriptions {
    pub(super) async fn add(
        &self,
        service: &dyn Service,
        client: Arc<LegacyClient>,
        params: &Object,
    ) -> Answer {
        let uri = uri_in(params)?;
        let mut updates = of_resource(service, &uri).await?;
        let mut subscriptions = self.0.lock();
        if subscriptions.len() >= MAX_SUBSCRIPTIONS {
            return Err(over_the_limit());
        }
        let telling = spawn(async move {
            while let Some((method, params)) = updates.next().await {
                client.notify(&Message::notification(method, params), None).await;
            }
        });
        subscriptions.insert(uri, AbortOnDropHandle::new(telling));
        Ok(Object::new())
    }

    pub(super) fn remove(&self, params: &Object) -> Answer {
        self.0.lock().remove(&uri_in(params)?);
        Ok(Object::new())
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}

fn uri_in(params: &Object) -> Result<String, RpcError> {
    params.read("uri").ok_or_else(|| RpcError::invalid_params("it needs a uri"))
}
