//! The turn's IDs, on each span and log record.

use std::{collections::HashMap, time::Duration};

use meshling_carrier::Turn;
use opentelemetry::{
    Context, InstrumentationScope, KeyValue,
    logs::LogRecord,
    trace::{Span as _, SpanId, TraceContextExt},
};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    logs::{LogProcessor, SdkLogRecord},
    trace::{Span, SpanData, SpanProcessor},
};
use parking_lot::Mutex;

const NAMES: [&str; 3] = ["swarmd.correlation_id", "swarmd.context_id", "swarmd.task_id"];

type Ids = [Option<String>; 3];

/// It keeps the IDs of each open span, for its children outside the turn.
#[derive(Debug, Default)]
pub(crate) struct Marks(Mutex<HashMap<SpanId, Ids>>);

fn of_this_turn() -> Ids {
    let turn = Turn::current();
    [turn.correlation_id(), turn.context_id(), turn.task_id()].map(|id| id.map(Into::into))
}

fn named(ids: Ids) -> impl Iterator<Item = (&'static str, String)> {
    NAMES.into_iter().zip(ids).filter_map(|(name, id)| Some((name, id?)))
}

impl SpanProcessor for Marks {
    fn on_start(&self, span: &mut Span, parent: &Context) {
        let (mut ids, mut open) = (of_this_turn(), self.0.lock());
        let inherited =
            open.get(&parent.span().span_context().span_id()).cloned().unwrap_or_default();
        ids.iter_mut().zip(inherited).for_each(|(own, inherited)| *own = own.take().or(inherited));
        open.insert(span.span_context().span_id(), ids.clone());
        span.set_attributes(named(ids).map(|(name, id)| KeyValue::new(name, id)));
    }

    fn on_end(&self, span: SpanData) {
        self.0.lock().remove(&span.span_context.span_id());
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

impl LogProcessor for Marks {
    fn emit(&self, record: &mut SdkLogRecord, _: &InstrumentationScope) {
        record.add_attributes(named(of_this_turn()));
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }
}
