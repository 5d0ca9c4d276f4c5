//! Resources, prompts and completion in rmcp's types. [`Client::list`] and [`Client::request`] give
//! the same exactly as the server wrote it.

use rmcp::model::{
    CompletionInfo, GetPromptResult, Prompt, ReadResourceResult, Reference, Resource,
    ResourceTemplate,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::Client;
use crate::{
    Error, Json, List, Object,
    message::{COMPLETE, GET_PROMPT, READ},
};

impl Client {
    /// Every resource, from every page.
    pub async fn resources(&self) -> Result<Vec<Resource>, Error> {
        self.typed_list(List::Resources).await
    }

    /// Every resource template, from every page.
    pub async fn templates(&self) -> Result<Vec<ResourceTemplate>, Error> {
        self.typed_list(List::Templates).await
    }

    /// Every prompt, from every page.
    pub async fn prompts(&self) -> Result<Vec<Prompt>, Error> {
        self.typed_list(List::Prompts).await
    }

    /// The contents of a resource.
    pub async fn read(&self, uri: &str) -> Result<ReadResourceResult, Error> {
        parse(&self.request(READ, Object::new().with("uri", json!(uri))).await?.into())
    }

    /// The messages of a prompt. `arguments` must serialize to an object of strings, or be `()`.
    pub async fn prompt(
        &self,
        name: &str,
        arguments: impl Serialize,
    ) -> Result<GetPromptResult, Error> {
        let params =
            Object::new().with("name", json!(name)).with("arguments", Json::arguments(arguments)?);
        parse(&self.request(GET_PROMPT, params).await?.into())
    }

    /// Suggestions for an argument of a prompt or a template, of which `typed` has been typed so far.
    /// `others` has the arguments that have been chosen already, or is `()`.
    pub async fn complete(
        &self,
        of: Reference,
        argument: &str,
        typed: &str,
        others: impl Serialize,
    ) -> Result<CompletionInfo, Error> {
        let params = Object::new()
            .with("ref", json!(of))
            .with("argument", json!({"name": argument, "value": typed}))
            .with("context", Object::new().with("arguments", Json::arguments(others)?));
        let mut result = self.request(COMPLETE, params).await?;
        parse(&result.remove("completion").unwrap_or_else(|| json!(null).into()))
    }

    async fn typed_list<T: DeserializeOwned>(&self, list: List) -> Result<Vec<T>, Error> {
        let warn = |error: &Error| tracing::warn!(%error, "left out one of the {}", list.member());
        let items = self.list(list).await?;
        Ok(items.iter().filter_map(|item| parse(item).inspect_err(warn).ok()).collect())
    }
}

fn parse<T: DeserializeOwned>(json: &Json) -> Result<T, Error> {
    json.parse().map_err(|error| Error::BadAnswer(error.to_string()))
}
