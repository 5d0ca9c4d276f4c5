//! One account of every call, whichever way it went: two metrics, and a line in the log.

use std::{
    fmt,
    sync::{Arc, Once},
    time::Duration,
};

use http::Response;
use meshling_outcome::{Outcome, text::excerpt};
use meshling_runtime::time::Instant;
use metrics::{Label, counter, describe_counter, describe_histogram, histogram};
use tracing::{Level, level_filters::LevelFilter};

/// The `tracing` target of the line for each call, which has the level `DEBUG`.
pub const CALL_LOG: &str = "meshling::calls";

static DESCRIBED: Once = Once::new();

/// A call in progress. Ending it counts it in `meshling_calls_total` and `meshling_call_duration_seconds`,
/// and logs it to [`CALL_LOG`]. One that is dropped instead is reported as `cancelled`, and one with no
/// service is not reported.
#[derive(Debug)]
#[must_use]
pub struct CallReport {
    direction: &'static str,
    service: Option<Arc<str>>,
    member: Option<Arc<str>>,
    outcome: &'static str,
    since: Instant,
    /// The name of its first phase, and how long that took.
    first_phase: Option<(&'static str, Duration)>,
    /// These two are kept only if the line may be wanted.
    operation: Option<String>,
    party: Option<String>,
}

impl CallReport {
    /// A call that this program is making. `operation` is a tool's name or an HTTP method, and no secret.
    pub fn outbound(operation: impl fmt::Display) -> Self {
        Self::new("out", operation)
    }

    /// A call that this program is answering.
    pub fn inbound(operation: impl fmt::Display) -> Self {
        Self::new("in", operation)
    }

    /// One run of an agent's handler on a task.
    pub fn task(id: &str) -> Self {
        Self::new("task", id)
    }

    /// Names what is called, such as `mcp://calc` or `workspace:notes`.
    pub fn to(mut self, service: impl Into<Arc<str>>) -> Self {
        self.service = Some(service.into());
        self
    }

    /// What is called, if that has been named.
    pub fn service(&self) -> Option<&str> {
        self.service.as_deref()
    }

    /// Labels its metrics with this program's own peer ID.
    pub fn by_member(mut self, peer_id: Arc<str>) -> Self {
        self.member = Some(peer_id);
        self
    }

    /// Says who is at the other end, for the log alone.
    pub fn set_party(&mut self, party: impl fmt::Display) {
        self.party = self.operation.is_some().then(|| party.to_string());
    }

    /// Says that a first phase, such as `connect`, lasted until `at`.
    pub fn end_phase(&mut self, name: &'static str, at: Instant) {
        self.first_phase = Some((name, at.saturating_duration_since(self.since)));
    }

    /// Says that a phase of this length, such as `authorize`, came just before the report was begun.
    pub fn after_phase(mut self, name: &'static str, took: Duration) -> Self {
        self.since = self.since.checked_sub(took).unwrap_or(self.since);
        self.first_phase = Some((name, took));
        self
    }

    /// Ends it with an outcome from a fixed set of words, such as `served`.
    pub fn end_as(mut self, outcome: &'static str) {
        self.outcome = outcome;
    }

    /// Ends it as `answered`, or else as far as it got.
    pub fn end(self, failure: Option<Outcome>) {
        self.end_as(outcome_name(failure));
    }

    /// Ends an HTTP request when the head of its response has come, or cannot.
    pub fn end_with_response<B>(self, answer: Result<&Response<B>, Outcome>) {
        self.end(match answer {
            Ok(response) => matches!(response.status().as_u16(), 401 | 403 | 404 | 429 | 503)
                .then_some(Outcome::Refused),
            Err(outcome) => Some(outcome),
        });
    }

    fn new(direction: &'static str, operation: impl fmt::Display) -> Self {
        // Not `enabled!`, after which a layer with a filter of its own misses the next span.
        let is_logged = Level::DEBUG <= LevelFilter::current();
        Self {
            direction,
            service: None,
            member: None,
            outcome: "cancelled",
            since: Instant::now(),
            first_phase: None,
            // A caller chooses it, and must not be able to forge a line.
            operation: is_logged
                .then(|| excerpt(operation.to_string()).replace(char::is_control, " ")),
            party: None,
        }
    }

    fn log(&self, service: &str, operation: &str, took: Duration) {
        let ms = |time: Duration| time.as_secs_f64() * 1000.0;
        let link = if self.direction == "out" { "at" } else { "from" };
        let party = self.party.as_ref().map(|party| format!(" {link} {party}")).unwrap_or_default();
        let phases = self.first_phase.map(|(name, first)| {
            format!(" ({name} {:.1}, answer {:.1})", ms(first), ms(took.saturating_sub(first)))
        });
        tracing::debug!(
            target: CALL_LOG,
            "{} {service} {operation}{party}: {} in {:.1} ms{}",
            self.direction,
            self.outcome,
            ms(took),
            phases.unwrap_or_default()
        );
    }
}

pub(crate) fn outcome_name(failure: Option<Outcome>) -> &'static str {
    match failure {
        None => "answered",
        Some(Outcome::NeverSent) => "never_sent",
        Some(Outcome::Refused) => "refused",
        Some(_) => "may_have_run",
    }
}

impl Drop for CallReport {
    fn drop(&mut self) {
        let Some(service) = self.service.take() else { return };
        let took = self.since.elapsed();
        if let Some(operation) = &self.operation {
            self.log(&service, operation, took);
        }
        DESCRIBED.call_once(|| {
            describe_counter!("meshling_calls_total", "Calls made and served, and tasks run");
            describe_histogram!("meshling_call_duration_seconds", "How long each of those took");
        });
        let mut labels = Vec::with_capacity(4);
        labels.extend(self.member.take().map(|member| Label::new("peer_id", member)));
        labels.extend([
            Label::new("direction", self.direction),
            Label::new("service", service),
            Label::new("outcome", self.outcome),
        ]);
        counter!("meshling_calls_total", labels.clone()).increment(1);
        histogram!("meshling_call_duration_seconds", labels).record(took);
    }
}
