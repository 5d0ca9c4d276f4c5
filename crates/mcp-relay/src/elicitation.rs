//! A server's questions to the person behind a call.

use std::{fmt, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use rmcp::{
    ClientHandler, ErrorData, RoleClient,
    model::{
        ClientConfig, ElicitRequestParams, ElicitResult, Implementation, InputResponses,
        ProtocolVersion,
    },
    service::RequestContext,
};
use serde_json::{Map, Value, json};

use crate::Error;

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

pub(crate) struct Handler(pub(crate) Option<Elicitor>);

impl Handler {
    /// The answers to a result's `inputRequests`, if it has any.
    pub(crate) async fn answer_all(
        &self,
        requests: &Value,
    ) -> Result<Option<InputResponses>, Error> {
        let mut answers = InputResponses::new();
        for (key, request) in requests.as_object().into_iter().flatten() {
            if request["method"] != "elicitation/create" {
                return Err(Error::BadAnswer(format!(
                    "it asks for {}, which we do not offer",
                    request["method"]
                )));
            }
            answers.insert(key.clone(), self.answer(&request["params"]).await);
        }
        Ok(Some(answers).filter(|answers| !answers.is_empty()))
    }

    async fn answer(&self, params: &Value) -> Value {
        let schema = &params["requestedSchema"];
        let question = Question {
            message: params["message"].as_str().unwrap_or_default().into(),
            schema: schema.clone(),
        };
        let form = match &self.0 {
            Some(Elicitor(answer)) if schema.is_object() => answer(question).await,
            _ => None,
        };
        let Some(mut form) = form else { return json!({"action": "decline"}) };
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            if let Some(default) = field.get("default") {
                form.entry(name).or_insert_with(|| default.clone());
            }
        }
        json!({"action": "accept", "content": form})
    }
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let capabilities =
            if self.0.is_some() { json!({"elicitation": {"form": {}}}) } else { json!({}) };
        let name = Implementation::new("meshling", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(serde_json::from_value(capabilities).unwrap_or_default(), name)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        serde_json::from_value(self.answer(&json!(request)).await)
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }
}
