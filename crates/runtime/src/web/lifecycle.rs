use std::sync::Once;

use tokio::sync::Notify;
use wasm_bindgen::prelude::*;

const EVENTS: [&str; 4] = ["online", "pageshow", "resume", "visibilitychange"];

static RESUMED: Notify = Notify::const_new();

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_name = addEventListener, catch)]
    fn add_event_listener(event: &str, listener: &JsValue, captures: bool) -> Result<(), JsValue>;
}

/// Waits until a page is online, visible or running again. On Node it never returns.
pub async fn resumed() {
    static LISTENING: Once = Once::new();
    LISTENING.call_once(|| {
        let listener = Closure::<dyn Fn()>::new(|| RESUMED.notify_waiters()).into_js_value();
        for event in EVENTS {
            // Capturing also hears the document's events. Node has no such function.
            add_event_listener(event, &listener, true).ok();
        }
    });
    RESUMED.notified().await;
}
