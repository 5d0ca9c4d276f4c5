use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{Json, name::Name};

/// A JSON object whose members can be read and replaced one at a time. The rest stay as their
/// sender wrote them, in their order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object(Vec<(Name, Json)>);

impl Object {
    /// An object with no members.
    pub fn new() -> Self {
        Self::default()
    }

    /// The member called `name`. Of two it gives the last, as JavaScript and Python do.
    pub fn get(&self, name: &str) -> Option<&Json> {
        self.0.iter().rev().find(|(known, _)| known.is(name)).map(|(_, value)| value)
    }

    /// The member called `name`, if there is one and it is a `T`.
    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    /// The member called `name`, if it is an object.
    pub fn object(&self, name: &str) -> Option<Self> {
        self.get(name)?.to_object()
    }

    /// Every member, with its name.
    pub fn members(&self) -> impl Iterator<Item = (Cow<'_, str>, &Json)> {
        self.0.iter().map(|(name, value)| (name.unescaped(), value))
    }

    /// Adds a member, or replaces each of that name where it stands.
    pub fn set(&mut self, name: &str, value: impl Into<Json>) {
        let value = value.into();
        let mut is_new = true;
        for (_, known) in self.0.iter_mut().filter(|(known, _)| known.is(name)) {
            *known = value.clone();
            is_new = false;
        }
        if is_new {
            self.0.push((Name::new(name), value));
        }
    }

    /// This object after [`set`](Self::set).
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Json>) -> Self {
        self.set(name, value);
        self
    }

    /// Takes out the member called `name`.
    pub fn remove(&mut self, name: &str) -> Option<Json> {
        let removed = self.0.extract_if(.., |(known, _)| known.is(name));
        removed.last().map(|(_, value)| value)
    }

    /// Keeps the members for which `keep` returns `true`. It may change their values.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &mut Json) -> bool) {
        self.0.retain_mut(|(name, value)| keep(&name.unescaped(), value));
    }

    /// Whether it has no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The length of its JSON, in bytes.
    pub(crate) fn size(&self) -> usize {
        let members =
            self.0.iter().map(|(name, value)| name.written().len() + value.as_str().len());
        members.sum::<usize>() + (self.0.len() * r#""":,"#.len() + 1).max("{}".len())
    }

    pub(crate) fn write(&self, text: &mut String) {
        text.push('{');
        for (index, (name, value)) in self.0.iter().enumerate() {
            let opening = if index == 0 { "\"" } else { ",\"" };
            text.extend([opening, name.written(), "\":", value.as_str()]);
        }
        text.push('}');
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        let mut text = String::with_capacity(object.size());
        object.write(&mut text);
        Self::from_valid(text)
    }
}

impl Json {
    /// `members` must have been read from this very text.
    pub(crate) fn object_of(&self, members: Members<'_>) -> Object {
        let owned = |(name, value): (&RawValue, _)| (Name::from_json(name.get()), self.part(value));
        Object(members.0.into_iter().map(owned).collect())
    }
}

/// An object's members, borrowed from the text that is being read.
pub(crate) struct Members<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
