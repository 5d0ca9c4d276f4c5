use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Dialect, Error};

/// Where an agent's card is, below the agent's own URL.
pub const CARD_PATH: &str = "/.well-known/agent-card.json";
/// The largest card, in bytes.
pub const MAX_CARD: usize = 1024 * 1024;

/// Where agents older than A2A 0.3 have it.
pub const OLD_CARD_PATH: &str = "/.well-known/agent.json";
/// The members that only 0.3 knows.
pub(crate) const OLD_MEMBERS: [&str; 5] = [
    "url",
    "preferredTransport",
    "additionalInterfaces",
    "protocolVersion",
    "supportsAuthenticatedExtendedCard",
];

pub(crate) const JSON_RPC: &str = "JSONRPC";
pub(crate) const HTTP_JSON: &str = "HTTP+JSON";

/// What an agent says about itself, in either version's form. It keeps every member that it was
/// given, known or not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AgentCard(pub(crate) Map<String, Value>);

impl AgentCard {
    /// The card of an [`Agent`](crate::Agent) that takes and gives text, at version 0.1.0. The
    /// agent adds where it is reached.
    pub fn new(name: &str, description: &str) -> Self {
        Self(Map::new())
            .with("name", name)
            .with("description", description)
            .with("version", "0.1.0")
            .with("capabilities", json!({"streaming": true, "pushNotifications": false}))
            .with("defaultInputModes", ["text/plain"])
            .with("defaultOutputModes", ["text/plain"])
            .with("skills", json!([]))
    }

    /// Adds something that the agent is good at.
    #[must_use]
    pub fn with_skill(self, id: &str, description: &str) -> Self {
        let skill = json!({"id": id, "name": id, "description": description, "tags": [id]});
        let skills: Vec<_> = self.list("skills").cloned().chain([skill]).collect();
        self.with("skills", skills)
    }

    /// Declares an extension. The agent refuses a message that does not ask for a required one.
    #[must_use]
    pub fn with_extension(self, uri: &str, description: &str, is_required: bool) -> Self {
        let extension = json!({"uri": uri, "description": description, "required": is_required});
        let extensions: Vec<_> = self.extension_list().cloned().chain([extension]).collect();
        self.with_capability("extensions", extensions)
    }

    /// Sets any member, such as `version`.
    #[must_use]
    pub fn with(mut self, member: &str, value: impl Into<Value>) -> Self {
        self.0.insert(member.into(), value.into());
        self
    }

    /// Reads a card's JSON.
    pub fn from_json(json: &[u8]) -> Result<Self, Error> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        serde_json::from_slice(json).map_err(|error| {
            Error::bad_answer(format!("the agent card is not a JSON object: {error}"))
        })
    }

    /// The agent's name.
    pub fn name(&self) -> &str {
        text(self.0.get("name"))
    }

    /// What the agent does.
    pub fn description(&self) -> &str {
        text(self.0.get("description"))
    }

    /// What the agent is good at.
    pub fn skills(&self) -> Vec<Skill> {
        self.list("skills").filter_map(|skill| Skill::deserialize(skill).ok()).collect()
    }

    /// Whether the agent streams its answers.
    pub fn streams(&self) -> bool {
        self.capability("streaming") == true
    }

    /// Whether the agent sends push notifications.
    pub fn pushes(&self) -> bool {
        self.capability("pushNotifications") == true
    }

    /// The extensions that the agent declares.
    pub fn extensions(&self) -> Vec<Extension> {
        self.extension_list().filter_map(|entry| Extension::deserialize(entry).ok()).collect()
    }

    /// Every way to reach the agent, in the card's order: those of 1.0's list, then those of 0.3.
    pub fn interfaces(&self) -> Vec<Interface> {
        let listed = self.list("supportedInterfaces").map(|entry| Interface {
            url: text(entry.get("url")).into(),
            binding: text(entry.get("protocolBinding")).to_ascii_uppercase(),
            dialect: if text(entry.get("protocolVersion")).starts_with("0.") {
                Dialect::V0_3
            } else {
                Dialect::V1
            },
            tenant: entry["tenant"].as_str().filter(|tenant| !tenant.is_empty()).map(Into::into),
        });
        listed.chain(self.old_interfaces()).collect()
    }

    /// The whole card, as text.
    pub fn to_json(&self) -> String {
        Value::from(self.0.clone()).to_string()
    }

    /// The whole card.
    pub fn as_json(&self) -> &Map<String, Value> {
        &self.0
    }

    /// Those that 0.3's own members describe.
    pub(crate) fn old_interfaces(&self) -> impl Iterator<Item = Interface> {
        let dialect = if text(self.0.get("protocolVersion")).starts_with("1.") {
            Dialect::V1
        } else {
            Dialect::V0_3
        };
        let main = self.0.get("url").map(|url| (url, self.0.get("preferredTransport")));
        let others =
            self.list("additionalInterfaces").map(|entry| (&entry["url"], entry.get("transport")));
        main.into_iter().chain(others).filter_map(move |(url, transport)| {
            let binding =
                transport.and_then(Value::as_str).unwrap_or(JSON_RPC).to_ascii_uppercase();
            Some(Interface { url: url.as_str()?.into(), binding, dialect, tenant: None })
        })
    }

    pub(crate) fn with_capability(mut self, name: &str, value: impl Into<Value>) -> Self {
        match self.0.get_mut("capabilities") {
            Some(Value::Object(all)) => drop(all.insert(name.into(), value.into())),
            _ => return self.with("capabilities", json!({name: value.into()})),
        }
        self
    }

    pub(crate) fn capability(&self, name: &str) -> &Value {
        self.0.get("capabilities").map_or(&Value::Null, |all| &all[name])
    }

    fn extension_list(&self) -> impl Iterator<Item = &Value> {
        self.capability("extensions").as_array().into_iter().flatten()
    }

    pub(crate) fn list(&self, member: &str) -> impl Iterator<Item = &Value> {
        self.0.get(member).and_then(Value::as_array).into_iter().flatten()
    }
}

/// One way to reach an agent.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    /// Where requests go.
    pub url: String,
    /// `JSONRPC`, `HTTP+JSON`, `GRPC` or another, in upper case.
    pub binding: String,
    /// The version of A2A that the card claims for it.
    pub dialect: Dialect,
    /// Which of a server's agents is meant.
    pub tenant: Option<String>,
}

impl Interface {
    /// JSON-RPC at `url`, which may be relative to the agent's own.
    pub fn json_rpc(url: impl Into<String>, dialect: Dialect) -> Self {
        Self { url: url.into(), binding: JSON_RPC.into(), dialect, tenant: None }
    }
}

/// One thing that an agent is good at.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Skill {
    /// Unique within the card.
    pub id: String,
    /// A name for people.
    pub name: String,
    /// What it is.
    pub description: String,
}

/// An addition to A2A that an agent supports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Extension {
    /// What names it.
    pub uri: String,
    /// How the agent uses it.
    pub description: String,
    /// Whether a client must ask for it.
    pub required: bool,
    /// Its settings, or null.
    pub params: Value,
}

pub(crate) fn text(value: Option<&Value>) -> &str {
    value.and_then(Value::as_str).unwrap_or_default()
}
