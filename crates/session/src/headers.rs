//! What callers and providers agree on in HTTP's headers.

use http::HeaderMap;
use meshling_carrier::headers::remove_hop_by_hop;
use meshling_wire::names;

/// RFC 9209's header, which tells a backend's failure from a request that never reached it.
pub(crate) const PROXY_STATUS: &str = "proxy-status";
pub(crate) const BACKEND_UNREACHED: &str = "meshling; error=destination_unavailable";

/// Removes what could pass for the mesh's own word about a caller, and what belongs to one hop.
pub(crate) fn remove_untrusted_headers(headers: &mut HeaderMap) {
    remove_hop_by_hop(headers);
    // Some backends read `_` as `-`.
    let is_untrusted = |name: String| {
        name.starts_with(names::MESH_HEADER_PREFIX)
            || name == names::PEER_ID_HEADER
            || name == "cookie"
    };
    let untrusted: Vec<_> = headers
        .keys()
        .filter(|name| is_untrusted(name.as_str().replace('_', "-")))
        .cloned()
        .collect();
    for name in untrusted {
        headers.remove(name);
    }
}
