//! Deciding each message before the server acts on it.

use futures::future::BoxFuture;
use http::{Request, Response, StatusCode, request::Parts};
use meshling_carrier::Body;
use rmcp::model::Extensions;

use super::{HttpServer, Refusal};
use crate::{
    Gate, Step,
    message::{Message, Received},
};

/// A POST's message, and the tool that it calls.
type Posted = (Option<Received>, Option<String>);

impl HttpServer {
    /// Answers as [`answer_named`](Self::answer_named) does, if `gate` lets the request's message
    /// through. The pass is held until the response's body is dropped.
    pub async fn answer_gated<G: Gate<Pass: 'static>>(
        &self,
        name: &str,
        request: Request<Body>,
        gate: &G,
    ) -> Result<Response<Body>, crate::Refusal> {
        let (head, body) = request.into_parts();
        let (posted, tool) = match self.read_with_tool(&head, body).await {
            Ok(read) => read,
            Err(refusal) => return Ok(refusal.into()),
        };
        let step = match &posted {
            Some(Ok(message)) => Step::of(message, tool.as_deref()),
            _ => Step::Aside,
        };
        let pass = gate.admit(step, &mut Extensions::new()).await?;
        Ok(self.respond_boxed(name, head, posted).await.map(|body| body.holding(pass)))
    }

    /// Boxed, as the next is, so that it is compiled once and not for each gate.
    fn read_with_tool<'a>(
        &'a self,
        head: &'a Parts,
        body: Body,
    ) -> BoxFuture<'a, Result<Posted, Refusal>> {
        Box::pin(async move {
            let posted = self.read(head, body).await?;
            let tool = match &posted {
                Some(Ok(message @ Message::Request { id, .. })) => Step::tool_of(message)
                    .map_err(|error| Refusal(StatusCode::OK, Some(id.clone()), error))?,
                _ => None,
            };
            Ok((posted, tool))
        })
    }

    fn respond_boxed<'a>(
        &'a self,
        name: &'a str,
        head: Parts,
        posted: Option<Received>,
    ) -> BoxFuture<'a, Response<Body>> {
        Box::pin(self.respond(Some(name), head, posted))
    }
}
