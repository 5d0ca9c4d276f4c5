use serde_json::{Value, json};

use crate::{Json, Object};

/// How far a running tool has got.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The work done so far, in the server's own unit.
    pub done: f64,
    /// All of the work, if the server knows.
    pub total: Option<f64>,
    /// What the tool is doing.
    pub message: Option<String>,
}

impl Progress {
    /// This much is done, of an unknown total.
    pub fn new(done: impl Into<f64>) -> Self {
        Self { done: done.into(), total: None, message: None }
    }

    /// Says how much work there is in all.
    #[must_use]
    pub fn of(self, total: impl Into<f64>) -> Self {
        Self { total: Some(total.into()), ..self }
    }

    /// Says what the tool is doing.
    #[must_use]
    pub fn saying(self, message: impl Into<String>) -> Self {
        Self { message: Some(message.into()), ..self }
    }

    pub(crate) fn from_params(params: &Object) -> Option<Self> {
        let done = params.read("progress")?;
        Some(Self { done, total: params.read("total"), message: params.read("message") })
    }

    pub(crate) fn to_params(&self, token: Json) -> Object {
        let mut params =
            Object::new().with("progressToken", token).with("progress", number(self.done));
        if let Some(total) = self.total {
            params.set("total", number(total));
        }
        if let Some(message) = &self.message {
            params.set("message", json!(message));
        }
        params
    }
}

/// A count stays 3, and does not become 3.0.
fn number(amount: f64) -> Value {
    let whole = amount as i64;
    if whole as f64 == amount { whole.into() } else { amount.into() }
}
