//! JSON as its sender wrote it.

mod name;
mod object;
mod tokens;

use std::{fmt, ops::Range, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize, Serializer, de::DeserializeOwned, ser};
use serde_json::{Value, value::RawValue};

pub use self::object::Object;
pub(crate) use self::{name::escaped, object::Members, tokens::with_null_for_nan};
use crate::Error;

/// One JSON value, kept as the text that it came in. A [`Value`] rounds large numbers and refuses
/// deep nesting, but this keeps every digit and every member. It is a cheap clone.
///
/// `{}` shows it as it is, and `{:#}` indents it. It can be serialized by `serde_json` only.
///
/// ```
/// let exact: meshling_mcp_relay::Json = r#"{"n": 18446744073709551617.50}"#.parse()?;
/// assert_eq!(format!("{exact:#}"), "{\n  \"n\": 18446744073709551617.50\n}");
/// # Ok::<_, serde_json::Error>(())
/// ```
#[derive(Clone)]
pub struct Json {
    /// The whole message that it is a part of.
    source: Arc<String>,
    range: Range<usize>,
}

impl Json {
    /// The JSON of any value. A `Json` inside it is copied as it is.
    pub fn new(value: &(impl Serialize + ?Sized)) -> serde_json::Result<Self> {
        serde_json::to_string(value).map(Self::from_valid)
    }

    /// `arguments` as the JSON object that a tool takes. `()` gives an empty one.
    pub fn arguments(arguments: impl Serialize) -> Result<Self, Error> {
        match Self::new(&arguments).map_err(|error| Error::Arguments(error.to_string()))? {
            none if none.is_null() => Ok(Object::new().into()),
            object if object.is_object() => Ok(object),
            _ => Err(Error::Arguments("pass a struct or a map".into())),
        }
    }

    /// The JSON text.
    pub fn as_str(&self) -> &str {
        &self.source[self.range.clone()]
    }

    /// Reads it as a `T`. Half of a surrogate pair becomes U+FFFD, and a number that no `f64` can
    /// hold becomes the largest that one can.
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        parse_leniently(self.as_str())
    }

    /// Its members, if it is an object.
    pub fn to_object(&self) -> Option<Object> {
        Some(self.object_of(serde_json::from_str(self.as_str()).ok()?))
    }

    /// Its items, if it is an array.
    pub fn to_items(&self) -> Option<Vec<Self>> {
        let items: Vec<&RawValue> = serde_json::from_str(self.as_str()).ok()?;
        Some(items.into_iter().map(|item| self.part(item)).collect())
    }

    /// This with U+FFFD for each half of a surrogate pair, which some parsers refuse.
    #[must_use]
    pub fn with_whole_characters(self) -> Self {
        let text = self.as_str();
        let may_have_halves = text.contains(r"\ud") || text.contains(r"\uD");
        if may_have_halves { Self::from_valid(tokens::without_lone_surrogates(text)) } else { self }
    }

    /// Whether it is `null`.
    pub fn is_null(&self) -> bool {
        self.as_str() == "null"
    }

    /// Whether it is an object.
    pub fn is_object(&self) -> bool {
        self.as_str().starts_with('{')
    }

    /// The caller must see to it that `text` is JSON, or that only its valid parts are used.
    pub(crate) fn from_valid(text: String) -> Self {
        Self { range: 0..text.len(), source: text.into() }
    }

    /// `part` must have been read from this very text.
    pub(crate) fn part(&self, part: &RawValue) -> Self {
        let start = part.get().as_ptr().addr() - self.source.as_ptr().addr();
        Self { source: self.source.clone(), range: start..start + part.get().len() }
    }
}

pub(crate) fn parse_leniently<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text).or_else(|error| match error.is_syntax() {
        true => serde_json::from_str(&tokens::representable(text)),
        false => Err(error),
    })
}

impl FromStr for Json {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str::<&RawValue>(text).map(|valid| Self::from_valid(valid.get().into()))
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self::from_valid(value.to_string())
    }
}

impl FromIterator<Self> for Json {
    /// An array of the items.
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        let items: Vec<_> = items.into_iter().collect();
        let texts: Vec<_> = items.iter().map(Self::as_str).collect();
        Self::from_valid(format!("[{}]", texts.join(",")))
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut text = serde_json::Deserializer::from_str(self.as_str());
        <&RawValue>::deserialize(&mut text).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

/// Two are equal if their texts are.
impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() { tokens::indent(self.as_str(), f) } else { f.write_str(self.as_str()) }
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
