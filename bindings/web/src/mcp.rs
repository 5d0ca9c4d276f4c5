//! The MCP client.

use js_sys::{Function, Promise};
use meshling::mcp::{self, Json, Object, Progress};
use serde_json::json;
use wasm_bindgen::prelude::*;

use crate::{
    callback::Callback,
    error::{Result, failed, invalid},
    operation::{Cancel, run},
    values::{duration, parsed},
};

#[wasm_bindgen]
pub struct McpClient(mcp::Client);

impl From<mcp::Client> for McpClient {
    fn from(client: mcp::Client) -> Self {
        Self(client)
    }
}

#[wasm_bindgen]
impl McpClient {
    pub fn tools(&self, cancel: Cancel) -> Promise {
        let client = self.0.clone();
        run(cancel, async move {
            let tools = client.definitions().await.map_err(failed)?;
            Ok(tools.iter().map(|tool| tool.json().clone()).collect::<Json>().to_string())
        })
    }

    /// The result, with the members `text` and `isError` always set.
    pub fn call(
        &self,
        tool: &str,
        arguments: &str,
        timeout: Option<f64>,
        on_progress: Option<Function>,
        cancel: Cancel,
    ) -> Result<Promise> {
        let mut call = self.0.call(tool, Json::from(object_in(arguments)?));
        if let Some(limit) = duration(timeout)? {
            call = call.timeout(limit);
        }
        if let Some(observer) = on_progress.map(Callback::from) {
            call = call.on_progress(move |Progress { done, total, message, .. }| {
                observer
                    .tell(json!({"done": done, "total": total, "message": message}).to_string());
            });
        }
        Ok(run(cancel, async {
            let result = call.await.map_err(failed)?;
            let members = result.members().clone().with("isError", json!(result.is_error()));
            Ok(Json::from(members.with("text", json!(result.text()))).to_string())
        }))
    }

    pub fn request(
        &self,
        method: &str,
        params: &str,
        timeout: Option<f64>,
        cancel: Cancel,
    ) -> Result<Promise> {
        let mut request = self.0.request(method, object_in(params)?);
        if let Some(limit) = duration(timeout)? {
            request = request.timeout(limit);
        }
        Ok(run(cancel, async { Ok(Json::from(request.await.map_err(failed)?).to_string()) }))
    }
}

fn object_in(json: &str) -> Result<Object> {
    parsed::<Json>(json)?
        .to_object()
        .ok_or_else(|| invalid("arguments and params must be an object"))
}
