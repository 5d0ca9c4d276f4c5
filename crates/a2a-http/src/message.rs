use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

/// One turn of a conversation. It is written as A2A 1.0, and read from either version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Message {
    /// Chosen by the sender.
    #[serde(default, alias = "message_id")]
    pub message_id: String,
    /// Who speaks.
    #[serde(default)]
    pub role: Role,
    /// What is said.
    #[serde(default, deserialize_with = "or_default")]
    pub parts: Vec<Part>,
    /// The conversation that it belongs to.
    #[serde(alias = "context_id", skip_serializing_if = "Option::is_none")]
    pub context_id: Option<String>,
    /// The task that it continues.
    #[serde(alias = "task_id", skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    /// Anything else that the two sides agree on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
    /// The URIs of the extensions that it uses.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<String>,
    /// Earlier tasks that it refers to.
    #[serde(alias = "reference_task_ids")]
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub reference_task_ids: Vec<String>,
}

impl Message {
    /// A message with a new ID.
    pub fn new(role: Role, parts: impl IntoIterator<Item = impl Into<Part>>) -> Self {
        let parts = parts.into_iter().map(Into::into).collect();
        Self {
            message_id: crate::new_id(),
            role,
            parts,
            context_id: None,
            task_id: None,
            metadata: None,
            extensions: Vec::new(),
            reference_task_ids: Vec::new(),
        }
    }

    /// Its text parts, joined by newlines.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::text).collect::<Vec<_>>().join("\n")
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::new(Role::User, [text])
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::new(Role::User, [text])
    }
}

/// Which side a message is from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Role {
    /// The side that asks.
    #[serde(rename = "ROLE_USER", alias = "user")]
    User,
    /// The side that answers.
    #[default]
    #[serde(rename = "ROLE_AGENT", alias = "agent")]
    Agent,
}

/// One piece of a message or an artifact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "WirePart", into = "WirePart")]
#[non_exhaustive]
pub struct Part {
    /// The piece itself.
    pub content: Content,
    /// Its media type, such as `image/png`.
    pub media_type: Option<String>,
    /// Its name, if it is a file.
    pub filename: Option<String>,
    /// Anything else that the two sides agree on.
    pub metadata: Option<Map<String, Value>>,
}

impl Part {
    /// The text, if this is a text part.
    pub fn text(&self) -> Option<&str> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }
}

/// What a [`Part`] holds.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Content {
    /// Text.
    Text(String),
    /// JSON.
    Data(Value),
    /// A file's bytes.
    Raw(Bytes),
    /// Where a file can be fetched.
    Url(String),
}

impl From<Content> for Part {
    fn from(content: Content) -> Self {
        Self { content, media_type: None, filename: None, metadata: None }
    }
}

impl From<&str> for Part {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<String> for Part {
    fn from(text: String) -> Self {
        Content::Text(text).into()
    }
}

/// Go's encoder writes an empty list as `null`.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// The members of a part in both versions.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WirePart {
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(default, deserialize_with = "even_null", skip_serializing_if = "Option::is_none")]
    data: Option<Value>,
    #[serde(alias = "bytes", skip_serializing_if = "Option::is_none")]
    raw: Option<String>,
    #[serde(alias = "uri", skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(alias = "mimeType", alias = "media_type", skip_serializing_if = "Option::is_none")]
    media_type: Option<String>,
    #[serde(alias = "name", skip_serializing_if = "Option::is_none")]
    filename: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<Map<String, Value>>,
    /// 0.3 keeps a file's members one level down, under the aliases above.
    #[serde(skip_serializing)]
    file: Option<Box<Self>>,
}

fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl TryFrom<WirePart> for Part {
    type Error = &'static str;

    fn try_from(mut wire: WirePart) -> Result<Self, Self::Error> {
        if let Some(file) = wire.file {
            wire = WirePart { metadata: wire.metadata, ..*file };
        }
        let content = match (wire.text, wire.raw, wire.url, wire.data) {
            (Some(text), ..) => Content::Text(text),
            (_, Some(raw), ..) => {
                let unpadded = raw.trim_end_matches('=').replace('+', "-").replace('/', "_");
                Content::Raw(
                    URL_SAFE_NO_PAD
                        .decode(unpadded)
                        .map_err(|_| "a part's bytes are not base64")?
                        .into(),
                )
            }
            (.., Some(url), _) => Content::Url(url),
            (.., Some(data)) => Content::Data(data),
            _ => return Err("a part has no text, data or file"),
        };
        Ok(Self {
            content,
            media_type: wire.media_type,
            filename: wire.filename,
            metadata: wire.metadata,
        })
    }
}

impl From<Part> for WirePart {
    fn from(part: Part) -> Self {
        let wire = Self {
            media_type: part.media_type,
            filename: part.filename,
            metadata: part.metadata,
            ..Self::default()
        };
        match part.content {
            Content::Text(text) => Self { text: Some(text), ..wire },
            Content::Data(data) => Self { data: Some(data), ..wire },
            Content::Raw(bytes) => Self { raw: Some(STANDARD.encode(bytes)), ..wire },
            Content::Url(url) => Self { url: Some(url), ..wire },
        }
    }
}
