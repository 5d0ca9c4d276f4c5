use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

const MAX_LABELS: usize = 64;

/// Key-value pairs that a control plane attests of a member, or that a caller requires of one.
/// As text they are `region=eu,tier=gold`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Labels(BTreeMap<String, String>);

impl Labels {
    /// The value of one label.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// The pairs, by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The pairs of `required` that these labels do not have.
    pub fn lacking(&self, required: &Self) -> Self {
        required.iter().filter(|&(key, value)| self.get(key) != Some(value)).collect()
    }

    /// Checks the form that a control plane demands of the labels that it attests.
    pub fn validate(&self) -> Result<(), LabelError> {
        if self.0.len() > MAX_LABELS {
            return Err(LabelError::TooMany(self.0.len()));
        }
        for (key, value) in self.iter() {
            let in_key = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
            if !(1..=63).contains(&key.len()) || !key.chars().all(in_key) {
                return Err(LabelError::Key(key.into()));
            }
            let forbidden = |c: char| c.is_control() || ",=\"\\".contains(c);
            if !(1..=255).contains(&value.len()) || value.contains(forbidden) {
                return Err(LabelError::Value(key.into()));
            }
        }
        Ok(())
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

impl<K: Into<String>, V: Into<String>, const N: usize> From<[(K, V); N]> for Labels {
    fn from(pairs: [(K, V); N]) -> Self {
        pairs.into_iter().collect()
    }
}

impl FromStr for Labels {
    type Err = LabelError;

    /// A typo is an error, never an empty list, which would switch a requirement off.
    fn from_str(text: &str) -> Result<Self, LabelError> {
        let mut labels = Self::default();
        for pair in text.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
            let (key, value) =
                pair.split_once('=').ok_or_else(|| LabelError::NotAPair(pair.into()))?;
            if labels.0.insert(key.trim().into(), value.trim().into()).is_some() {
                return Err(LabelError::Repeated(key.trim().into()));
            }
        }
        if labels.is_empty() && !text.trim().is_empty() {
            return Err(LabelError::NotAPair(text.into()));
        }
        labels.validate()?;
        Ok(labels)
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.iter().map(|(key, value)| format!("{key}={value}")).collect();
        f.write_str(&pairs.join(","))
    }
}

/// Why some labels are not well formed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LabelError {
    /// An entry has no `=`.
    #[error("{0:?} is not a label: write key=value")]
    NotAPair(String),
    /// A key is given twice.
    #[error("the label {0:?} is given twice")]
    Repeated(String),
    /// A key is empty, too long, or has other characters.
    #[error("the label key {0:?} must be 1 to 63 letters, digits, _, . or -")]
    Key(String),
    /// The value of this key is empty, too long, or has other characters.
    #[error(
        "the value of the label {0:?} must be 1 to 255 bytes without , = \" \\ or control characters"
    )]
    Value(String),
    /// There are more than a credential may carry.
    #[error("{0} labels are over the limit of {MAX_LABELS}")]
    TooMany(usize),
}
