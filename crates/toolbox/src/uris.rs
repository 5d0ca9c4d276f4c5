//! Which server a resource's URI belongs to. A URI stays as it is for the first server that shows it,
//! for as long as the toolbox lives. For any other, it is put under `meshling://<server>/`.

use std::{collections::BTreeMap, sync::Arc};

use meshling_mcp_relay::List;
use parking_lot::Mutex;

use crate::Group;

const SCHEME: &str = "meshling://";
/// Past either, a URI is put under its server's, which takes no memory.
const MAX_CLAIMS: usize = 20_000;
const LONGEST_CLAIM: usize = 2048;

#[derive(Debug, Default)]
pub(crate) struct Uris(Mutex<Claims>);

/// Each value is a group's key.
#[derive(Debug, Default)]
struct Claims {
    exact: BTreeMap<String, Arc<str>>,
    /// What stands before a template's first variable. A server owns all that begins with it.
    prefixes: BTreeMap<String, Arc<str>>,
}

/// Where a URI leads.
pub(crate) enum Owner {
    Key(Arc<str>),
    Host(String),
}

impl Owner {
    pub(crate) fn is(&self, group: &Group) -> bool {
        match self {
            Self::Key(key) => group.key == *key,
            Self::Host(host) => group.uri_host() == *host,
        }
    }
}

impl Uris {
    /// What a server's URI, or its template, is called in the toolbox.
    pub(crate) fn claim(&self, group: &Group, list: List, own: &str) -> String {
        let is_unchanged = !own.starts_with(SCHEME)
            && match own.split_once('{').filter(|_| list == List::Templates) {
                Some((prefix, _)) => self.0.lock().claim_prefix(prefix, &group.key),
                None => self.0.lock().claim_exact(own, &group.key),
            };
        if is_unchanged { own.into() } else { format!("{SCHEME}{}/{own}", group.uri_host()) }
    }

    /// The server of a URI or a template, and what that server calls it.
    pub(crate) fn owner_of<'a>(&self, uri: &'a str) -> Option<(Owner, &'a str)> {
        if let Some((host, own)) = uri.strip_prefix(SCHEME).and_then(|rest| rest.split_once('/')) {
            return Some((Owner::Host(host.into()), own));
        }
        Some((Owner::Key(self.0.lock().owner_of(uri)?.clone()), uri))
    }
}

impl Claims {
    fn owner_of(&self, uri: &str) -> Option<&Arc<str>> {
        let by_prefix = || self.prefixes.iter().find(|(prefix, _)| uri.starts_with(*prefix));
        self.exact.get(uri).or_else(|| Some(by_prefix()?.1))
    }

    fn claim_exact(&mut self, uri: &str, key: &Arc<str>) -> bool {
        match self.owner_of(uri) {
            Some(owner) => owner == key,
            None => self.has_room_for(uri) && self.exact.insert(uri.into(), key.clone()).is_none(),
        }
    }

    fn claim_prefix(&mut self, prefix: &str, key: &Arc<str>) -> bool {
        if let Some((_, owner)) = self.prefixes.iter().find(|(known, _)| prefix.starts_with(*known))
        {
            return owner == key;
        }
        let covers_another = [&self.exact, &self.prefixes].into_iter().any(|claims| {
            let mut covered =
                claims.range(prefix.to_owned()..).take_while(|(uri, _)| uri.starts_with(prefix));
            covered.any(|(_, owner)| owner != key)
        });
        // A template such as `{uri}` would take every other server's URIs.
        let is_free = !covers_another && prefix.contains(':') && self.has_room_for(prefix);
        is_free && self.prefixes.insert(prefix.into(), key.clone()).is_none()
    }

    fn has_room_for(&self, uri: &str) -> bool {
        uri.len() <= LONGEST_CLAIM && self.exact.len() + self.prefixes.len() < MAX_CLAIMS
    }
}
