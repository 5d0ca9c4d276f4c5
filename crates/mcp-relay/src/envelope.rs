//! A message read only as far as a gate needs, and so that no other parser can read it otherwise.

use std::{borrow::Cow, fmt};

use bytes::Bytes;
use rmcp::{ErrorData, model::RequestId};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::Step;

pub(crate) const CALL: &str = "tools/call";

/// A repeated member is an error, and an unknown one is not written again.
#[derive(Deserialize, Serialize)]
pub(crate) struct Envelope<'a> {
    jsonrpc: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<RequestId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) method: Option<Cow<'a, str>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    params: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    result: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    error: Option<&'a RawValue>,
}

impl<'a> Envelope<'a> {
    pub(crate) fn read(frame: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(frame).ok()
    }

    /// On one line. In JSON, a line break can only be spacing.
    pub(crate) fn to_frame(&self) -> Bytes {
        let mut json = serde_json::to_vec(self).unwrap_or_default();
        json.retain(|byte| !b"\r\n".contains(byte));
        json.into()
    }

    /// The tool that a `tools/call` names, or `None` for any other method.
    pub(crate) fn tool(&self) -> Result<Option<String>, ErrorData> {
        if self.method.as_deref() != Some(CALL) {
            return Ok(None);
        }
        self.params::<OnlyName>().map(|name| Some(name.0)).ok_or_else(unclear_call)
    }

    pub(crate) fn step<'t>(&self, tool: Option<&'t str>) -> Step<'t> {
        match (self.method.as_deref(), tool) {
            (None, _) => Step::Aside,
            _ if self.id.is_none() => Step::Aside,
            (_, Some(tool)) => Step::Tool(tool),
            (Some("initialize" | "ping" | "tools/list"), _) => Step::SetUp,
            _ => Step::Other,
        }
    }

    /// The request that a notification cancels.
    pub(crate) fn cancelled(&self) -> Option<RequestId> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Cancellation {
            request_id: RequestId,
        }
        self.method.as_deref().filter(|&method| method == "notifications/cancelled")?;
        Some(self.params::<Cancellation>()?.request_id)
    }

    pub(crate) fn error_code(&self) -> Option<i32> {
        serde_json::from_str::<ErrorData>(self.error?.get()).ok().map(|error| error.code.0)
    }

    fn params<T: Deserialize<'a>>(&self) -> Option<T> {
        serde_json::from_str(self.params?.get()).ok()
    }
}

pub(crate) fn unclear_call() -> ErrorData {
    ErrorData::invalid_params("tools/call needs one name, and arguments that are an object", None)
}

/// Some parsers take the last of two names, and Go's takes `Name` for `name`.
struct OnlyName(String);

impl<'de> Deserialize<'de> for OnlyName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(String::new()))
    }
}

impl<'de> Visitor<'de> for OnlyName {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with one name")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let mut name: Option<String> = None;
        while let Some(key) = members.next_key::<String>()? {
            if key == "name" && name.is_none() {
                name = Some(members.next_value()?);
            } else if key.eq_ignore_ascii_case("name") {
                return Err(de::Error::duplicate_field("name"));
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        name.filter(|name| !name.is_empty()).map(Self).ok_or(de::Error::missing_field("name"))
    }
}
