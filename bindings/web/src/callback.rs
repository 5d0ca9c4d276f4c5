//! JavaScript's functions, for handlers that are written for threads.

use std::sync::Arc;

use js_sys::{Array, Function, Promise};
use meshling_runtime::js::{self, SendWrapper};
use wasm_bindgen::prelude::*;
use web_sys::AbortController;

#[derive(Clone)]
pub(crate) struct Callback(Arc<SendWrapper<Function>>);

impl From<Function> for Callback {
    fn from(function: Function) -> Self {
        Self(Arc::new(SendWrapper::new(function)))
    }
}

impl Callback {
    /// What it returns or throws is ignored.
    pub(crate) fn tell(&self, argument: impl Into<JsValue>) {
        self.0.call1(&JsValue::UNDEFINED, &argument.into()).ok();
    }

    /// Calls it with `arguments`, and then an `AbortSignal` that fires if this future is dropped.
    pub(crate) fn ask(
        &self,
        arguments: &[JsValue],
    ) -> impl Future<Output = Result<JsValue, String>> + Send + use<> {
        let function = self.0.clone();
        let arguments: Array = arguments.iter().collect();
        SendWrapper::new(async move {
            let controller = AbortController::new().map_err(|thrown| js::message(&thrown))?;
            arguments.push(&controller.signal());
            let mut unanswered = AbortOnDrop(Some(controller));
            let returned = function.apply(&JsValue::UNDEFINED, &arguments);
            let returned = returned.map_err(|thrown| js::message(&thrown))?;
            let answer = js::settled(Promise::resolve(&returned)).await;
            unanswered.0 = None;
            answer
        })
    }

    pub(crate) fn ask_for_text(
        &self,
        arguments: &[JsValue],
    ) -> impl Future<Output = Result<String, String>> + Send + use<> {
        let answer = self.ask(arguments);
        async { answer.await?.as_string().ok_or_else(|| "it did not give a string".into()) }
    }
}

struct AbortOnDrop(Option<AbortController>);

impl Drop for AbortOnDrop {
    /// In a task of its own, since the signal's listeners may call us, and a lock may be held here.
    fn drop(&mut self) {
        if let Some(controller) = self.0.take() {
            wasm_bindgen_futures::spawn_local(async move { controller.abort() });
        }
    }
}
