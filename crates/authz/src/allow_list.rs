use std::sync::Arc;

use meshling_identity::PeerId;

const EVERYONE: &str = "mesh:system:authenticated";
const KINDS: [&str; 4] = ["user", "email", "group", "idp_role"];
const MAX_ENTRIES: usize = 64;

/// Some callers, by what their credentials attest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AllowList(Arc<[String]>);

impl AllowList {
    /// Each entry is `node:<peer ID>`, `mesh:system:authenticated`, or `user:`, `email:`, `group:`
    /// or `idp_role:` with a value that may start or end with `*`.
    pub fn parse(
        entries: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, AllowListError> {
        let entries: Result<Arc<[_]>, _> =
            entries.into_iter().map(|entry| canonical(entry.as_ref().trim())).collect();
        match entries? {
            entries if entries.len() > MAX_ENTRIES => Err(AllowListError::TooLong(entries.len())),
            entries => Ok(Self(entries)),
        }
    }

    /// The entries, as they travel.
    pub fn entries(&self) -> &[String] {
        &self.0
    }

    /// Whether it has no entry.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether an entry covers one of these pairs of kind and value.
    pub fn names_any<'a>(&self, identity: impl IntoIterator<Item = (&'a str, &'a str)>) -> bool {
        identity
            .into_iter()
            .any(|(kind, value)| self.0.iter().any(|entry| covers(entry, kind, value)))
    }
}

/// Why some text is not an [`AllowList`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AllowListError {
    /// It names nobody, or everybody by accident.
    #[error(
        "{0:?} names no caller: write node:<peer ID>, {EVERYONE}, or user:, email:, group: or \
         idp_role: with a value, which may have a * at one end"
    )]
    Entry(String),
    /// It has too many entries.
    #[error("the allow list has {0} entries, over the limit of {MAX_ENTRIES}")]
    TooLong(usize),
}

fn canonical(entry: &str) -> Result<String, AllowListError> {
    let is_pattern = |value: &str| {
        let fixed = value.strip_prefix('*').or(value.strip_suffix('*')).unwrap_or(value);
        !fixed.is_empty() && !fixed.contains('*')
    };
    match entry.split_once(':') {
        Some(("node", peer)) => peer.parse::<PeerId>().ok().map(|peer| format!("node:{peer}")),
        Some((kind, value))
            if entry == EVERYONE || (KINDS.contains(&kind) && is_pattern(value)) =>
        {
            Some(entry.into())
        }
        _ => None,
    }
    .ok_or_else(|| AllowListError::Entry(entry.into()))
}

fn covers(entry: &str, kind: &str, value: &str) -> bool {
    let pattern = entry.strip_prefix(kind).and_then(|rest| rest.strip_prefix(':'));
    entry == EVERYONE || pattern.is_some_and(|pattern| crate::task::fits(pattern, value))
}
