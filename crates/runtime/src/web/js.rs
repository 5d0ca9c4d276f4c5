//! JavaScript's values, for code that is written for threads. There is only one thread here.

use js_sys::{Promise, Reflect};
pub use send_wrapper::SendWrapper;
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::JsFuture;

/// What `promise` gives, or the [`message`] of what it throws.
pub fn settled(promise: Promise) -> impl Future<Output = Result<JsValue, String>> + Send {
    SendWrapper::new(async { JsFuture::from(promise).await.map_err(|thrown| message(&thrown)) })
}

/// The text of a thrown value, with that of its cause.
pub fn message(thrown: &JsValue) -> String {
    let text = |value: &JsValue| member(value, "message").as_string().or_else(|| value.as_string());
    let own = text(thrown).unwrap_or_else(|| format!("{thrown:?}"));
    match text(&member(thrown, "cause")) {
        Some(cause) => format!("{own}: {cause}"),
        None => own,
    }
}

/// `value[name]`, or `undefined` if `value` is not an object.
pub fn member(value: &JsValue, name: &str) -> JsValue {
    Reflect::get(value, &name.into()).unwrap_or_default()
}
