//! A server's questions to the person behind a call.

use std::{fmt, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use serde_json::{Map, Value, json};

use crate::Object;

type Form = Map<String, Value>;

/// What a server asks in the middle of a call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Question {
    /// For the person.
    pub message: String,
    /// The JSON Schema of the answer: an object with plain fields.
    pub schema: Value,
}

/// A web page that a server wants the person to visit, such as one to log in or to pay on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UrlQuestion {
    /// Why, for the person.
    pub message: String,
    /// The page.
    pub url: String,
}

impl UrlQuestion {
    /// `None` for the parameters of a form.
    pub(crate) fn read(params: &Object) -> Option<Self> {
        let url = params.read("url").filter(|_| params.read("mode") == Some(json!("url")))?;
        Some(Self { message: params.read("message").unwrap_or_default(), url })
    }
}

/// Answers servers' [`Question`]s. Without one, each is declined.
#[derive(Clone)]
pub struct Elicitor(Arc<dyn Fn(Question) -> BoxFuture<'static, Option<Form>> + Send + Sync>);

impl Elicitor {
    /// `answer` gives the fields, or `None` to decline. A field that it leaves out gets its default.
    pub fn new<F>(answer: impl Fn(Question) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<Map<String, Value>>> + Send + 'static,
    {
        Self(Arc::new(move |question| answer(question).boxed()))
    }
}

impl fmt::Debug for Elicitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Elicitor").finish_non_exhaustive()
    }
}

/// The result for a question that cannot be put to anyone.
pub(crate) fn declined() -> Object {
    tracing::warn!("a server's question was declined, since nobody here can answer it");
    Object::new().with("action", json!("decline"))
}

/// The result for an `elicitation/create` with a form.
pub(crate) async fn answer(Elicitor(ask): &Elicitor, params: &Object) -> Object {
    let Some(schema) = params.read("requestedSchema").filter(Value::is_object) else {
        return declined();
    };
    let message = params.read("message").unwrap_or_default();
    let form = ask(Question { message, schema: schema.clone() }).await;
    let Some(mut form) = form else { return Object::new().with("action", json!("decline")) };
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        if let Some(default) = field.get("default") {
            form.entry(name).or_insert_with(|| default.clone());
        }
    }
    Object::new().with("action", json!("accept")).with("content", Value::Object(form))
}
