//! A toolbox of one whole server, which is then served with nothing in between.

use std::sync::Arc;

use futures::{future::BoxFuture, stream::BoxStream};
use meshling_mcp_relay::{
    About, Handlers, Json, List, Object,
    server::{Proxy, Request, RpcError, Service},
};

use crate::Toolbox;

pub(super) struct Sole(Toolbox);

impl Sole {
    pub(super) fn new(toolbox: Toolbox) -> Self {
        Self(toolbox)
    }

    /// For each request, since the server's settings may change.
    async fn proxy(&self) -> Result<Proxy, RpcError> {
        Ok(Proxy::new(self.0.only_server().await?.client(self.0.user()).await?))
    }
}

impl Service for Sole {
    fn for_client(&self, handlers: Handlers) -> Arc<dyn Service> {
        Arc::new(Self(self.0.with_handlers(handlers)))
    }

    fn about(&self) -> BoxFuture<'_, Result<About, RpcError>> {
        Box::pin(async { self.proxy().await?.about().await })
    }

    fn answer(&self, request: Request) -> BoxFuture<'_, Result<Object, RpcError>> {
        Box::pin(async { self.proxy().await?.answer(request).await })
    }

    fn tool<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Option<Json>> {
        Box::pin(async { self.proxy().await.ok()?.tool(name).await })
    }

    fn changes(&self, list: List) -> BoxFuture<'_, Result<BoxStream<'static, ()>, RpcError>> {
        Box::pin(async move { self.proxy().await?.changes(list).await })
    }

    fn subscribe<'a>(
        &'a self,
        uri: &'a str,
    ) -> BoxFuture<'a, Result<BoxStream<'static, String>, RpcError>> {
        Box::pin(async { self.proxy().await?.subscribe(uri).await })
    }
}
