use std::{sync::Arc, time::Duration};

use futures::{future::BoxFuture, stream::BoxStream};

use super::{Request, RpcError, Service};
use crate::{About, Client, Handlers, Json, List, Object, message::TASK_RESULT};

/// One server as a [`Service`], under its own names and with its own errors.
#[derive(Clone, Debug)]
pub struct Proxy(Client);

impl Proxy {
    /// Passes everything on to the server of `client`.
    pub fn new(client: Client) -> Self {
        Self(client)
    }
}

impl Request {
    /// Sends it on to the server of `client`, with `params` for its own, and passes back its progress.
    pub async fn pass_to(
        &self,
        client: &Client,
        mut params: Object,
    ) -> Result<Object, crate::Error> {
        // There they answer a task's questions, and are no round of this request.
        if let Some(answers) =
            self.params().get("inputResponses").filter(|_| self.method() == "tasks/update")
        {
            params.set("inputResponses", answers.clone());
        }
        let mut request = client.request(self.method(), params).on_behalf_of(self.origin());
        // A task is for work that outlasts the limit for a call, so only its client limits this wait.
        if self.method() == TASK_RESULT {
            request = request.timeout(Duration::MAX);
        }
        self.invoke(|invocation| match invocation.wants_progress() {
            true => request.on_progress(move |progress| invocation.report(progress)).into_future(),
            false => request.into_future(),
        })
        .await
    }
}

impl Service for Proxy {
    fn for_client(&self, handlers: Handlers) -> Arc<dyn Service> {
        Arc::new(Self(self.0.with_handlers(handlers)))
    }

    fn about(&self) -> BoxFuture<'_, Result<About, RpcError>> {
        Box::pin(async { Ok(self.0.about().await?) })
    }

    fn answer(&self, request: Request) -> BoxFuture<'_, Result<Object, RpcError>> {
        Box::pin(async move { Ok(request.pass_to(&self.0, request.portable_params()).await?) })
    }

    fn tool<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Option<Json>> {
        Box::pin(async { Some(self.0.definition(name).await.ok()??.json().clone()) })
    }

    fn changes(&self, list: List) -> BoxFuture<'_, Result<BoxStream<'static, ()>, RpcError>> {
        Box::pin(async move { Ok(self.0.changes(list).await?) })
    }

    fn subscribe<'a>(
        &'a self,
        uri: &'a str,
    ) -> BoxFuture<'a, Result<BoxStream<'static, String>, RpcError>> {
        Box::pin(async { Ok(self.0.subscribe(uri).await?) })
    }
}
