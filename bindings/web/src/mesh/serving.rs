//! Answering other members.

use js_sys::{Function, Promise};
use meshling::mesh::{self, Offer};
use serde::Deserialize;
use wasm_bindgen::prelude::*;

use super::Mesh;
use crate::{
    error::{Result, failed},
    handlers, http,
    operation::{Cancel, run},
    values::from_json,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    announce: bool,
    description: String,
}

#[wasm_bindgen]
impl Mesh {
    #[wasm_bindgen(js_name = acceptAgent)]
    pub fn accept_agent(&self, name: &str, options: &str, handler: Function) -> Result<Unserved> {
        Ok(Unserved(self.0.accept_a2a(name, handlers::agent(name, options, handler)?)))
    }

    #[wasm_bindgen(js_name = acceptRequests)]
    pub fn accept_requests(&self, name: &str, handler: Function) -> Unserved {
        Unserved(self.0.accept_a2a(name, http::backend(handler)))
    }

    #[wasm_bindgen(js_name = serveInference)]
    pub fn serve_inference(&self, name: &str, handler: Function) -> Unserved {
        Unserved(self.0.serve_inference(name, http::backend(handler)))
    }

    #[wasm_bindgen(js_name = serveMcp)]
    pub fn serve_mcp(&self, name: &str, definitions: &str, handler: Function) -> Result<Unserved> {
        Ok(Unserved(self.0.serve_mcp(name, handlers::tools(definitions, handler)?)))
    }
}

#[wasm_bindgen]
pub struct Unserved(Offer);

#[wasm_bindgen]
impl Unserved {
    pub fn start(self, options: &str, cancel: Cancel) -> Result<Promise> {
        let options: Options = from_json(options)?;
        let offer = self.0.description(options.description);
        let offer = if options.announce { offer.announce() } else { offer };
        Ok(run(cancel, async { offer.await.map(Serving).map_err(failed) }))
    }
}

#[wasm_bindgen]
pub struct Serving(mesh::Serving);

#[wasm_bindgen]
impl Serving {
    pub fn service(&self) -> String {
        self.0.service().to_string()
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    pub fn close(&self) -> Promise {
        let serving = self.0.clone();
        run(None, async move {
            serving.close().await;
            Ok(JsValue::UNDEFINED)
        })
    }
}
