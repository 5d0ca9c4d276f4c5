use std::{sync::Arc, time::Duration};

use futures::{future::BoxFuture, stream::BoxStream};

use rmcp::ErrorData;

use super::{Request, RpcError, Service};
use crate::{About, Client, Error, Handlers, Json, List, Object, Refusal, message::TASK_RESULT};

/// One server as a [`Service`], under its own names and with its own errors.
#[derive(Clone, Debug)]
pub struct Proxy {
    client: Client,
    tells_of_stop: bool,
}

impl Proxy {
    /// Passes everything on to the server of `client`.
    pub fn new(client: Client) -> Self {
        Self { client, tells_of_stop: false }
    }

    /// A request that the server never got is refused as one that may be sent to another. This is
    /// only for a transport on which the server cannot use that refusal's code itself.
    pub(crate) fn telling_of_stop(self) -> Self {
        Self { tells_of_stop: true, ..self }
    }
}

impl Request {
    /// Sends it on to the server of `client`, with `params` for its own, and passes back its progress.
    pub async fn pass_to(&self, client: &Client, mut params: Object) -> Result<Object, Error> {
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
        Arc::new(Self { client: self.client.with_handlers(handlers), ..*self })
    }

    fn about(&self) -> BoxFuture<'_, Result<About, RpcError>> {
        Box::pin(async { Ok(self.client.about().await?) })
    }

    fn answer(&self, request: Request) -> BoxFuture<'_, Result<Object, RpcError>> {
        Box::pin(async move {
            request.pass_to(&self.client, request.portable_params()).await.map_err(|error| {
                match self.tells_of_stop && (matches!(error, Error::Closed) || error.is_stopped()) {
                    true => ErrorData::from(Refusal::Stopped).into(),
                    false => error.into(),
                }
            })
        })
    }

    fn tool<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Option<Json>> {
        Box::pin(async { Some(self.client.definition(name).await.ok()??.json().clone()) })
    }

    fn changes(&self, list: List) -> BoxFuture<'_, Result<BoxStream<'static, ()>, RpcError>> {
        Box::pin(async move { Ok(self.client.changes(list).await?) })
    }

    fn subscribe<'a>(
        &'a self,
        uri: &'a str,
    ) -> BoxFuture<'a, Result<BoxStream<'static, String>, RpcError>> {
        Box::pin(async { Ok(self.client.subscribe(uri).await?) })
    }
}
