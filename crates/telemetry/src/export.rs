//! Batches as OTLP/JSON. The stock exporter cannot use a bearer that is renewed, nor write span
//! kinds as the names that Swarmd asks for.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use http::{Request, header};
use meshling_carrier::{BoxError, Http};
use opentelemetry_proto::{
    tonic::collector::{logs::v1::ExportLogsServiceRequest, trace::v1::ExportTraceServiceRequest},
    transform::{
        common::tonic::ResourceAttributesWithSchema, logs::tonic::group_logs_by_resource_and_scope,
        trace::tonic::group_spans_by_resource_and_scope,
    },
};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    logs::{LogBatch, LogExporter},
    trace::{SpanData, SpanExporter},
};
use serde_json::{Value, json};
use tokio::runtime::Handle;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER: usize = 64 * 1024;

/// Where batches go.
#[derive(Debug)]
pub(crate) struct Sink {
    http: Http,
    /// Batches are made on a thread that has no runtime.
    runtime: Handle,
    /// Has the last word on each span, as JSON.
    pub(crate) edit_span: fn(&mut Value),
    pub(crate) dropped: AtomicU64,
}

#[derive(Debug)]
pub(crate) struct Exporter {
    sink: Arc<Sink>,
    resource: ResourceAttributesWithSchema,
}

impl Sink {
    pub(crate) fn new(http: Http) -> Self {
        Self { http, runtime: Handle::current(), edit_span: |_| {}, dropped: AtomicU64::new(0) }
    }

    async fn deliver(&self, path: &str, batch: Value, count: usize) -> OTelSdkResult {
        let request = Request::post(path).header(header::CONTENT_TYPE, "application/json");
        let (request, http) = (request.body(batch.to_string().into()), self.http.clone());
        let posting = self.runtime.spawn(async move {
            let status = http.fetch(TIMEOUT, MAX_ANSWER, request?).await?.status();
            if status.is_success() {
                Ok(())
            } else {
                Err(BoxError::from(format!("the answer was {status}")))
            }
        });
        if let Err(error) = posting.await.unwrap_or_else(|stopped| Err(stopped.into())) {
            tracing::warn!(%error, count, "dropped a batch of telemetry");
            self.dropped.fetch_add(count as u64, Ordering::Relaxed);
        }
        Ok(())
    }
}

impl Exporter {
    pub(crate) fn new(sink: &Arc<Sink>) -> Self {
        Self { sink: sink.clone(), resource: ResourceAttributesWithSchema::default() }
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        let count = spans.len();
        let resource_spans = group_spans_by_resource_and_scope(spans, &self.resource);
        let mut batch = json!(ExportTraceServiceRequest { resource_spans });
        items(&mut batch, "resourceSpans")
            .flat_map(|resource| items(resource, "scopeSpans"))
            .flat_map(|scope| items(scope, "spans"))
            .for_each(self.sink.edit_span);
        self.sink.deliver("/v1/traces", batch, count).await
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.resource = resource.into();
    }
}

impl LogExporter for Exporter {
    async fn export(&self, records: LogBatch<'_>) -> OTelSdkResult {
        let count = records.iter().count();
        let resource_logs = group_logs_by_resource_and_scope(&records, &self.resource);
        self.sink
            .deliver("/v1/logs", json!(ExportLogsServiceRequest { resource_logs }), count)
            .await
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.resource = resource.into();
    }
}

fn items<'a>(json: &'a mut Value, member: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    json.get_mut(member).and_then(Value::as_array_mut).into_iter().flatten()
}
