use std::{collections::BTreeMap, fmt, future::ready, sync::Arc, time::Duration};

use meshling_mcp_relay::{Definition, Json, Object, Tool};
use serde::Serialize;
use serde_json::json;

use crate::{
    Call, Error, digest::Digest, group::Live, mend, model_tools::without_underscore, uris::Uris,
};

const SIMILAR: f64 = 0.6;

/// Every tool at one moment. It is a cheap clone and never changes, so a turn can keep the one
/// that it began with.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub(crate) contents: Arc<Contents>,
    pub(crate) user: Option<Arc<str>>,
}

#[derive(Debug, Default)]
pub(crate) struct Contents {
    pub(crate) entries: BTreeMap<String, Entry>,
    pub(crate) held: Vec<Entry>,
    pub(crate) failures: Vec<Failure>,
    pub(crate) has_answers: bool,
}

impl Contents {
    pub(crate) fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name).or_else(|| self.entries.get(without_underscore(name)))
    }
}

/// One tool of a [`Catalog`].
#[derive(Clone)]
pub struct Entry(pub(crate) Arc<Named>);

pub(crate) struct Named {
    pub(crate) tool: Tool,
    pub(crate) definition: Definition,
    pub(crate) digest: Digest,
    pub(crate) is_pinned: bool,
    pub(crate) live: Arc<Live>,
    pub(crate) uris: Arc<Uris>,
}

/// A source, server or agent that is failing. It keeps its last tools, unless it denies access.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// Which, as [`Entry::source`] would name it.
    pub source: String,
    /// Why.
    pub error: Error,
}

impl Catalog {
    /// Every tool, in order of name.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.contents.entries.values()
    }

    /// The tool with this name. The error suggests the nearest.
    pub fn get(&self, name: &str) -> Result<&Entry, Error> {
        self.contents.get(name).ok_or_else(|| {
            if self.held().iter().any(|entry| entry.name() == name) {
                return Error::Held(name.into());
            }
            Error::Unknown { name: name.into(), nearest: self.nearest(name).map(Into::into) }
        })
    }

    /// Prepares a call, which is made when it is awaited. `arguments` must serialize to a JSON
    /// object, or be `()` for none.
    ///
    /// An agent takes one string, `prompt`. Its result has its text, and its whole reply as
    /// structured content; any state but `completed` makes that an error result.
    pub fn call(&self, name: &str, arguments: impl Serialize) -> Call {
        Call::new(
            Box::pin(ready(self.get(name).cloned())),
            Duration::ZERO,
            self.user.clone(),
            Json::arguments(arguments),
        )
    }

    /// What was failing at that moment.
    pub fn failures(&self) -> &[Failure] {
        &self.contents.failures
    }

    /// Whether there are failures, and nothing else.
    pub fn has_only_failures(&self) -> bool {
        !self.contents.has_answers && !self.failures().is_empty()
    }

    /// The tools that have changed since they were pinned, as they are now.
    pub fn held(&self) -> &[Entry] {
        &self.contents.held
    }

    pub(crate) fn has_same_tools(&self, other: &Self) -> bool {
        fn identity(entry: &Entry) -> (&str, &Digest) {
            (entry.name(), &entry.0.digest)
        }
        Arc::ptr_eq(&self.contents, &other.contents)
            || self.entries().map(identity).eq(other.entries().map(identity))
    }

    fn nearest(&self, name: &str) -> Option<&str> {
        let name: String = name.chars().take(meshling_mcp_relay::names::LONGEST).collect();
        let likeness = |entry: &Entry| {
            let [whole, own] = [entry.name(), entry.own_name()]
                .map(|known| strsim::normalized_damerau_levenshtein(&name, known));
            whole.max(own)
        };
        let similar = self
            .entries()
            .map(|entry| (likeness(entry), entry))
            .filter(|(likeness, _)| *likeness >= SIMILAR);
        similar.min_by(|(one, _), (other, _)| other.total_cmp(one)).map(|(_, entry)| entry.name())
    }
}

impl Entry {
    /// Its name in the catalogue: up to 64 of `A-Z a-z 0-9 _ -`.
    pub fn name(&self) -> &str {
        &self.0.tool.name
    }

    /// Its name at its server.
    pub fn own_name(&self) -> &str {
        &self.0.definition.tool().name
    }

    /// What its server says of it, which may be nothing.
    pub fn description(&self) -> &str {
        self.0.tool.description.as_deref().unwrap_or_default()
    }

    /// Its definition in rmcp's type, under its name in the catalogue.
    pub fn tool(&self) -> &Tool {
        &self.0.tool
    }

    /// Its whole definition as an MCP client is given it: as its server wrote it, but under its name
    /// in the catalogue, and with what the official clients would refuse mended. With pins, it has only the
    /// members that rmcp knows, and `execution`.
    pub fn json(&self) -> Json {
        let given = self.0.definition.json().clone().with_whole_characters();
        let given = given.to_object().unwrap_or_default();
        let members = if self.0.is_pinned { self.pinned_members(&given) } else { given };
        mend::tool(self.name(), members).into()
    }

    /// A server could change any other member unnoticed.
    fn pinned_members(&self, given: &Object) -> Object {
        let members = Json::from(json!(self.tool())).to_object().unwrap_or_default();
        let Some(mut execution) = given.object("execution") else { return members };
        execution.retain(|name, _| name == "taskSupport");
        members.with("execution", execution)
    }

    /// The SHA-256 of its definition in hex, which is what a pin holds.
    pub fn digest(&self) -> String {
        hex::encode(self.0.digest)
    }

    /// Where it is from, such as `mesh:mcp://calc`, `swarmd:Tickets`, `workspace:diary` or `local`.
    pub fn source(&self) -> &str {
        &self.0.live.group.label
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("name", &self.name()).field("source", &self.source()).finish()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.source, self.error)
    }
}
