//! What `allow` and `deny` let through.

use meshling_mcp_relay::names::cleaned;
use percent_encoding::percent_decode_str;
use url::Url;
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

    /// A URI is allowed as it is sent, and denied under any spelling that a server may make of it.
    /// Where `..` leads depends on the server, so no filter lets that through.
    pub(crate) fn admits_uri(&self, group: &Group, own: &str) -> bool {
        if !self.has_filters() {
            return true;
        }
        let decoded = percent_decode_str(own).decode_utf8_lossy().replace('\\', "/");
        // A URL parser drops tabs and line breaks, which could hide a `..`.
        if decoded.contains(char::is_control)
            || decoded.split(['/', ':', '?', '#']).any(|segment| segment.trim() == "..")
        {
            return false;
        }
        let plain = group.plain_name(own);
        let is_allowed = |pattern: &WildMatch| group.is_clear() && pattern.matches(&plain);
        let encoded = tidied(&Url::parse(&decoded).map_or(decoded.clone(), String::from));
        let spellings =
            [own, &decoded, &encoded, &percent_decode_str(&encoded).decode_utf8_lossy()];
        let is_denied = |pattern: &WildMatch| {
            spellings
                .iter()
                .any(|uri| pattern.matches(uri) || pattern.matches(&group.plain_name(uri)))
        };
        (self.allowed.is_empty() || self.allowed.iter().any(is_allowed))
            && !self.denied.iter().any(is_denied)
    }

    /// Whether the filters may leave anything of a server.
    pub(crate) fn may_admit(&self, group: &Group) -> bool {
        let prefix = group.plain_name("");
        let may_allow = |pattern: &WildMatch| {
            let pattern = pattern.pattern();
            let Some((start, _)) = pattern.split_once(['*', '?']) else {
                return group.may_list(&pattern);
            };
            start.is_empty()
                || (group.is_clear() && prefix.starts_with(start))
                || group.may_list(start)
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

/// With its path as a file system has it.
fn tidied(uri: &str) -> String {
    let (scheme, rest) = uri.split_at(uri.find("://").map_or(0, |at| at + "://".len()));
    // The first segment is the host, which may be empty.
    let segments = rest
        .split('/')
        .enumerate()
        .filter(|&(index, segment)| index == 0 || !matches!(segment, "" | "."));
    scheme.to_owned() + &segments.map(|(_, segment)| segment).collect::<Vec<_>>().join("/")
}
