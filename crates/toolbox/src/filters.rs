//! What `allow` and `deny` let through.

use meshling_mcp_relay::names::cleaned;
use wildmatch::WildMatch;

use crate::{Group, compose::Rules};

impl Rules {
    pub(crate) fn has_filters(&self) -> bool {
        !self.allowed.is_empty() || !self.denied.is_empty()
    }

    /// Any of a tool's names can deny it, but no name that its server could forge allows it.
    pub(crate) fn admits(&self, group: &Group, own: &str, plain: &str, name: &str) -> bool {
        let is_allowed = |pattern: &WildMatch| {
            pattern.matches(name) || (group.is_clear() && pattern.matches(plain))
        };
        let is_denied = |pattern: &WildMatch| {
            [own, plain, &cleaned(plain, usize::MAX), &group.distinct_name(own)]
                .iter()
                .any(|name| pattern.matches(name))
        };
        (self.allowed.is_empty() || self.allowed.iter().any(is_allowed))
            && !self.denied.iter().any(is_denied)
    }

    /// A server may decode a URI, and take the rest of it for a path, so each such spelling must be
    /// admitted. Where `..` leads depends on the server, so no filter lets that through.
    pub(crate) fn admits_uri(&self, group: &Group, own: &str) -> bool {
        if !self.has_filters() {
            return true;
        }
        let decoded =
            percent_encoding::percent_decode_str(own).decode_utf8_lossy().replace('\\', "/");
        if decoded.split(['/', ':', '?', '#']).any(|segment| segment == "..") {
            return false;
        }
        let tidied = tidied(&decoded);
        let is_allowed = |uri: &str| {
            let plain = group.plain_name(uri);
            self.allowed.is_empty()
                || (group.is_clear() && self.allowed.iter().any(|pattern| pattern.matches(&plain)))
        };
        let is_denied = |uri: &&str| {
            self.denied
                .iter()
                .any(|pattern| pattern.matches(uri) || pattern.matches(&group.plain_name(uri)))
        };
        (is_allowed(own) || is_allowed(&decoded)) && ![own, &decoded, &tidied].iter().any(is_denied)
    }

    /// Whether the filters may leave anything of a server.
    pub(crate) fn may_admit(&self, group: &Group) -> bool {
        let prefix = group.plain_name("");
        let may_allow = |pattern: &WildMatch| {
            let pattern = pattern.pattern();
            let start = pattern.split(['*', '?']).next().unwrap_or_default();
            prefix.starts_with(start) || group.may_list(start)
        };
        let denies_all =
            |pattern: &WildMatch| pattern.pattern().ends_with('*') && pattern.matches(&prefix);
        (self.allowed.is_empty() || self.allowed.iter().any(may_allow))
            && !self.denied.iter().any(denies_all)
    }

    /// They go with whatever else of the server is admitted.
    pub(crate) fn admits_instructions(&self, group: &Group, own: &str) -> bool {
        let plain = group.plain_name(own);
        self.may_admit(group)
            && !self.denied.iter().any(|pattern| pattern.matches(own) || pattern.matches(&plain))
    }
}

/// With its host as a URL parser has it, and its path as a file system has it.
fn tidied(uri: &str) -> String {
    let parsed = url::Url::parse(uri).map_or(uri.into(), String::from);
    let parsed = percent_encoding::percent_decode_str(&parsed).decode_utf8_lossy();
    let (scheme, rest) = parsed.split_at(parsed.find("://").map_or(0, |at| at + "://".len()));
    // The first segment is the host, which may be empty.
    let segments = rest
        .split('/')
        .enumerate()
        .filter(|&(index, segment)| index == 0 || !matches!(segment, "" | "."));
    scheme.to_owned() + &segments.map(|(_, segment)| segment).collect::<Vec<_>>().join("/")
}
