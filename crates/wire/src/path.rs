//! HTTP paths on the mesh. One that a backend could resolve to somewhere else is refused outright.

use meshling_identity::PeerId;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use crate::{Service, ServiceType};

/// What the path of a mesh URL starts with. The peer ID follows: it cannot be the host, because
/// URL parsers lowercase hosts.
const URL_PREFIX: &str = "/mesh/";

/// The URL under which an HTTP client reaches one peer's service.
pub fn service_url(peer: PeerId, service: &Service) -> String {
    format!("http://mesh{}", service_path(peer, service))
}

/// The URL under which it reaches whichever peer has announced a service.
pub fn named_url(service: &Service) -> String {
    format!("http://mesh/{}/{}", service.kind(), service.name())
}

/// The path of a [`service_url`].
pub fn service_path(peer: PeerId, service: &Service) -> String {
    format!("{URL_PREFIX}{peer}/{}/{}", service.kind(), service.name())
}

/// Splits the path of a mesh URL into its peer and the path that the peer is sent.
pub fn split_url_path(path: &str) -> Option<(PeerId, &str)> {
    let after_prefix = path.strip_prefix(URL_PREFIX)?;
    let (peer, rest) = after_prefix.split_at(after_prefix.find('/')?);
    Some((peer.parse().ok()?, rest))
}

/// Whether `path` starts with `/` and has no query, fragment, backslash, quote, control
/// character or dot segment, and no escaped dot, slash, backslash or NUL.
pub fn is_safe(path: &str) -> bool {
    let lowered = path.to_ascii_lowercase();
    path.starts_with('/')
        && !path.contains(|c: char| c.is_ascii_control() || "?#\\\"".contains(c))
        && !["%2e", "%2f", "%5c", "%00"].iter().any(|escape| lowered.contains(escape))
        && !path.split('/').any(|segment| segment == "." || segment == "..")
}

/// A request's path, `/<type>/<name>[/<rest>]`, taken apart.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The type of the service.
    pub kind: ServiceType,
    /// Its name, as sent.
    pub name: String,
    /// What follows the name, with its leading slash. Empty if nothing does.
    pub rest: String,
}

impl Route {
    /// Reads a path without its query. Escaped dots become dots, and other escapes stay.
    pub fn parse(raw_path: &str) -> Result<Self, PathError> {
        let path = raw_path.replace("%2e", ".").replace("%2E", ".");
        if !is_safe(&path.replace("%2f", "/").replace("%2F", "/")) {
            return Err(PathError::Unsafe(raw_path.into()));
        }
        let (kind, after_kind) = path.trim_start_matches('/').split_once('/').unwrap_or_default();
        let (name, rest) = after_kind.split_at(after_kind.find('/').unwrap_or(after_kind.len()));
        if name.is_empty() {
            return Err(PathError::NoService(raw_path.into()));
        }
        let kind = kind.parse().map_err(|_| PathError::UnknownType(kind.into()))?;
        Ok(Self { kind, name: name.into(), rest: rest.into() })
    }

    /// The path that the backend is sent.
    pub fn backend_path(&self) -> &str {
        if self.rest.is_empty() { "/" } else { &self.rest }
    }

    /// How a backend may read the path, with its escapes decoded. A path with a `%2f` has a second
    /// reading, in which that separates no segments. Policy must allow both.
    pub fn readings(&self) -> (String, Option<String>) {
        let path = self.backend_path();
        let within_segment = path.replace("%2f", "%252f").replace("%2F", "%252F");
        let other = (within_segment != path).then(|| decoded(&within_segment));
        (decoded(path), other)
    }
}

/// `path` without its escapes, but for those of characters that would make it unsafe.
fn decoded(path: &str) -> String {
    const KEPT: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'#').add(b'"');
    if !path.contains('%') {
        return path.into();
    }
    let mut decoded = String::new();
    for character in percent_decode_str(path).decode_utf8_lossy().chars() {
        match u8::try_from(character).ok().filter(u8::is_ascii) {
            Some(byte) => decoded.extend(percent_encode(&[byte], KEPT)),
            None => decoded.push(character),
        }
    }
    decoded
}

/// Why a path cannot be routed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PathError {
    /// It could be resolved to somewhere else.
    #[error(
        "the path {0:?} is unsafe: it must start with / and have no . or .. segment, \
         no #, \\, \" or control character, and no %5c or %00"
    )]
    Unsafe(String),
    /// It does not start with a type and a name.
    #[error("the path {0:?} does not start with /<type>/<name>")]
    NoService(String),
    /// The mesh has no such type of service.
    #[error("{0:?} is not a service type: use mcp, a2a, inference or egress")]
    UnknownType(String),
}
