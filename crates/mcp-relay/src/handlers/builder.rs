//! Handlers that are a program's own functions.

use std::{fmt, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use meshling_carrier::BoxError;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;

use super::{ClientSide, Handlers, LogLevel, LogMessage, Responder};
use crate::{
    Elicitor, Json, Object, Origin, UrlQuestion,
    elicitation::{self, declined},
    message::{Answer, ELICIT, LIST_ROOTS, Message, RpcError, SAMPLE},
};

type AsyncFunction<A, R> = Box<dyn Fn(A) -> BoxFuture<'static, R> + Send + Sync>;
type OnLog = Box<dyn Fn(LogMessage) + Send + Sync>;

/// What [`Handlers`] are made of. Servers are told which kinds of question they answer.
#[derive(Default)]
#[must_use]
pub struct HandlersBuilder {
    sample: Option<AsyncFunction<Json, Result<Json, BoxError>>>,
    fill_form: Option<Elicitor>,
    open_url: Option<AsyncFunction<UrlQuestion, bool>>,
    roots: Mutex<Option<Vec<Root>>>,
    log: Option<(LogLevel, OnLog)>,
}

/// A folder that servers may work in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Root {
    /// A `file://` URI.
    pub uri: String,
    /// For people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl Root {
    /// The folder at a `file://` URI.
    pub fn new(uri: impl Into<String>) -> Self {
        Self { uri: uri.into(), name: None }
    }

    /// Gives it a name for people.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }
}

impl HandlersBuilder {
    /// Lets servers use your model. The server is told the errors that `sample` returns.
    #[allow(deprecated, reason = "servers still ask for it")]
    pub fn sampling<F>(
        self,
        sample: impl Fn(rmcp::model::CreateMessageRequestParams) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<rmcp::model::CreateMessageResult, BoxError>> + Send + 'static,
    {
        let on_json = move |params: Json| {
            let sampling = params.parse().map(&sample);
            async move { Ok(Json::new(&sampling?.await?)?) }.boxed()
        };
        Self { sample: Some(Box::new(on_json)), ..self }
    }

    /// Lets servers ask the person to fill in a form.
    pub fn forms(self, elicitor: Elicitor) -> Self {
        Self { fill_form: Some(elicitor), ..self }
    }

    /// Lets servers send the person to a web page. `open` returns whether they agree to go. Show
    /// them the whole URL first.
    pub fn urls<F>(self, open: impl Fn(UrlQuestion) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        Self { open_url: Some(Box::new(move |question| open(question).boxed())), ..self }
    }

    /// Tells servers which folders to work in.
    pub fn roots(self, roots: impl IntoIterator<Item = Root>) -> Self {
        Self { roots: Mutex::new(Some(roots.into_iter().collect())), ..self }
    }

    /// Asks servers for their log messages from `level` up. `log` must not block.
    pub fn log(self, level: LogLevel, log: impl Fn(LogMessage) + Send + Sync + 'static) -> Self {
        Self { log: Some((level, Box::new(log))), ..self }
    }

    /// Makes the handlers.
    pub fn build(self) -> Handlers {
        Handlers::new(self.into_side())
    }

    pub(crate) fn into_side(self) -> Arc<ClientSide> {
        let modes = declared([
            ("form", self.fill_form.as_ref().map(|_| Object::new())),
            ("url", self.open_url.as_ref().map(|_| Object::new())),
        ]);
        let changing = || Object::new().with("listChanged", json!(true));
        let capabilities = declared([
            ("elicitation", Some(modes).filter(|modes| !modes.is_empty())),
            ("roots", self.roots.lock().as_ref().map(|_| changing())),
            ("sampling", self.sample.as_ref().map(|_| Object::new())),
        ]);
        let level = self.log.as_ref().map(|&(level, _)| level);
        let side = ClientSide::new(Arc::new(self), capabilities, None);
        side.log_level.send_replace(level);
        side
    }

    async fn elicit(&self, params: &Object) -> Object {
        match (UrlQuestion::read(params), &self.open_url, &self.fill_form) {
            (Some(question), Some(open), _) => {
                let action = if open(question).await { "accept" } else { "decline" };
                Object::new().with("action", json!(action))
            }
            (None, _, Some(elicitor)) => elicitation::answer(elicitor, params).await,
            _ => declined(),
        }
    }
}

fn declared<const N: usize>(capabilities: [(&str, Option<Object>); N]) -> Object {
    let mut declared = Object::new();
    for (name, settings) in capabilities {
        if let Some(settings) = settings {
            declared.set(name, settings);
        }
    }
    declared
}

impl Responder for HandlersBuilder {
    fn ask<'a>(&'a self, method: &'a str, params: Object) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            match (method, &self.sample) {
                (ELICIT, _) => Ok(self.elicit(&params).await),
                (LIST_ROOTS, _) => Ok(Object::new().with("roots", json!(*self.roots.lock()))),
                (SAMPLE, Some(sample)) => {
                    let message = sample(params.into()).await.map_err(RpcError::internal)?;
                    Ok(message.to_object().unwrap_or_default())
                }
                _ => Err(RpcError::method_not_found(method)),
            }
        })
    }

    fn tell<'a>(&'a self, notification: &'a Message, _: Option<&'a Origin>) -> BoxFuture<'a, ()> {
        if let Some(((_, log), message)) = self.log.as_ref().zip(LogMessage::read(notification)) {
            log(message);
        }
        Box::pin(std::future::ready(()))
    }

    fn set_roots(&self, roots: Vec<Root>) {
        *self.roots.lock() = Some(roots);
    }
}

impl fmt::Debug for HandlersBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HandlersBuilder").field("roots", &self.roots).finish_non_exhaustive()
    }
}
