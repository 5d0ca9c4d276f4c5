//! A server's questions to the person behind a call.

use std::{fmt, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use serde_json::{Map, Value, json};

use crate::Object;

pub(crate) const ELICIT: &str = "elicitation/create";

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

/// The result for an `elicitation/create` with these parameters.
pub(crate) async fn answer(elicitor: Option<&Elicitor>, params: &Object) -> Object {
    let schema: Value = params.read("requestedSchema").unwrap_or_default();
    let message = params.read("message").unwrap_or_default();
    let form = match elicitor {
        Some(Elicitor(ask)) if schema.is_object() => {
            ask(Question { message, schema: schema.clone() }).await
        }
        _ => {
            tracing::warn!("a server's question was declined, since nobody here can answer it");
            None
        }
    };
    let Some(mut form) = form else { return Object::new().with("action", json!("decline")) };
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        if let Some(default) = field.get("default") {
            form.entry(name).or_insert_with(|| default.clone());
        }
    }
    Object::new().with("action", json!("accept")).with("content", Value::Object(form))
}
