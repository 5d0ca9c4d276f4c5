//! The core's log, and its panics.

use std::fmt::{self, Write};

use js_sys::Function;
use serde_json::json;
use tracing::{
    Event, Level, Metadata, Subscriber,
    field::Field,
    span::{Attributes, Id, Record},
};
use wasm_bindgen::prelude::*;

use crate::callback::Callback;

/// `log` gets each of our lines, as JSON. `crashed` gets the text of a panic, after which nothing here works.
#[wasm_bindgen]
pub fn start(log: Function, crashed: Function) {
    tracing::subscriber::set_global_default(Log(log.into())).ok();
    let crashed = Callback::from(crashed);
    std::panic::set_hook(Box::new(move |panic| crashed.tell(panic.to_string())));
}

struct Log(Callback);

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // Not the line for each call, which would cost more than the call.
        let is_ours = metadata.target().starts_with("meshling_");
        metadata.is_event() && is_ours && *metadata.level() <= Level::INFO
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            match field.name() {
                "message" => write!(line, "{value:?}"),
                name => write!(line, " {name}={value:?}"),
            }
            .ok();
        });
        let level = event.metadata().level().as_str().to_lowercase();
        self.0.tell(json!([level, line]).to_string());
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
