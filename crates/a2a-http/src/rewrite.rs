//! Cards for an agent that is reached through something else, such as a proxy. The provider makes
//! the card's URLs relative to the agent, and the caller resolves them under the URL that it
//! reaches the agent by. A card can then never lead a caller anywhere else.

use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use crate::{
    AgentCard, Body, Dialect, Error,
    card::{HTTP_JSON, JSON_RPC, text},
};

/// What Go's URL package escapes in a path. Every SDK must give the same URL.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b'/')
    .remove(b':')
    .remove(b';')
    .remove(b'=')
    .remove(b'@');

/// The provider's half: URLs whose path is under one of `roots` become relative to it. A 0.3 card
/// also gains 1.0's list of interfaces, without which other SDKs cannot use it.
pub fn relative(mut card: AgentCard, roots: &[&str]) -> AgentCard {
    let original = card.clone();
    if card.0.get("supportedInterfaces").and_then(Value::as_array).is_none_or(Vec::is_empty) {
        let listed = card.old_interfaces().map(|old| {
            json!({"url": old.url, "protocolBinding": old.binding, "protocolVersion": old.dialect.as_str()})
        });
        let listed: Vec<_> = listed.collect();
        if !listed.is_empty() {
            card.0.insert("supportedInterfaces".into(), listed.into());
        }
    }
    for entry in
        card.0.get_mut("supportedInterfaces").and_then(Value::as_array_mut).into_iter().flatten()
    {
        let url = Url::parse(text(entry.get("url")))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        if let Some(reference) = url.and_then(|url| roots.iter().find_map(|root| below(root, &url)))
        {
            entry["url"] = reference.into();
        }
    }
    if card != original {
        card.0.shift_remove("signatures");
    }
    card
}

/// The caller's half: every HTTP interface is put under `base`, and the others go, as do the
/// signatures, which no longer match. It fails if no interface is left.
pub fn rebased(mut card: AgentCard, base: &str) -> Result<AgentCard, Error> {
    let is_http =
        |binding: &str| [JSON_RPC, HTTP_JSON].iter().any(|http| http.eq_ignore_ascii_case(binding));
    card.0.shift_remove("signatures");
    for member in ["skills", "defaultInputModes", "defaultOutputModes"] {
        card.0.entry(member).and_modify(|list| {
            if list.is_null() {
                *list = json!([]);
            }
        });
    }

    if let Some(Value::Array(entries)) = card.0.get_mut("supportedInterfaces") {
        entries.retain(|entry| is_http(text(entry.get("protocolBinding"))));
        for entry in entries {
            entry["url"] = resolve(base, text(entry.get("url"))).into();
        }
    }

    // 0.3's own members are absolute. Where the list has the same interface, it knows the sub-path.
    let mut old: Vec<_> = card.old_interfaces().filter(|old| is_http(&old.binding)).collect();
    let had_others = card.0.shift_remove("additionalInterfaces").is_some();
    card.0.shift_remove("url");
    let listed = card.interfaces();
    for old in &mut old {
        let twin =
            listed.iter().find(|new| new.binding == old.binding && new.dialect == Dialect::V0_3);
        old.url = twin.map_or_else(|| resolve(base, &old.url), |twin| twin.url.clone());
    }
    match old.split_first() {
        Some((main, others)) => {
            card.0.insert("url".into(), main.url.clone().into());
            card.0.insert("preferredTransport".into(), main.binding.clone().into());
            if had_others {
                let others =
                    others.iter().map(|old| json!({"url": old.url, "transport": old.binding}));
                card.0.insert("additionalInterfaces".into(), others.collect());
            }
        }
        None if listed.is_empty() => return Err(Error::NoInterface),
        None => {}
    }
    Ok(card)
}

/// Serves a rewritten card to a request with the headers `asked`. It keeps the lifetime in the
/// `original` headers, and gets a tag of its own.
pub fn respond(card: &AgentCard, original: &HeaderMap, asked: &HeaderMap) -> Response<Body> {
    let json = card.to_json();
    let tag = format!("\"{}\"", digest(&json));
    let known = asked
        .get_all(header::IF_NONE_MATCH)
        .iter()
        .flat_map(|tags| tags.to_str().unwrap_or_default().split(','));
    let is_known = known
        .map(|known| known.trim().trim_start_matches("W/"))
        .any(|known| known == tag || known == "*");

    let mut response = Response::new(if is_known { Body::default() } else { json.into() });
    *response.status_mut() = if is_known { StatusCode::NOT_MODIFIED } else { StatusCode::OK };
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.extend(tag.try_into().map(|tag| (header::ETAG, tag)));
    for name in [header::CACHE_CONTROL, header::LAST_MODIFIED, header::VARY] {
        headers.extend(original.get(&name).map(|value| (name, value.clone())));
    }
    response
}

/// A short name for `text`, which no other text has.
pub(crate) fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

/// Gives an extended card the interfaces of the `public` one, which has been [`rebased`].
pub fn like_public(extended: &mut serde_json::Map<String, Value>, public: &AgentCard) {
    extended.shift_remove("signatures");
    for member in ["supportedInterfaces", "url", "preferredTransport", "additionalInterfaces"] {
        match public.0.get(member) {
            Some(value) => extended.insert(member.into(), value.clone()),
            None => extended.shift_remove(member),
        };
    }
}

/// `reference` under `base`, or `base` itself if the reference could lead out from under it.
pub fn resolve(base: &str, reference: &str) -> String {
    format!("{base}{}", suffix(reference).unwrap_or_default())
}

fn suffix(reference: &str) -> Option<String> {
    let (reference, fragment) = reference.split_once('#').unwrap_or((reference, ""));
    let (path, query) = reference.split_once('?').unwrap_or((reference, ""));
    let path = if path == "//" { "" } else { path };
    let decoded: Vec<u8> = percent_decode_str(path).collect();
    let has_scheme = path.split('/').next().is_some_and(|first| first.contains(':'));
    let climbs =
        decoded.split(|&byte| byte == b'/').any(|segment| segment == b"." || segment == b"..");
    let is_well_formed = has_whole_escapes(path)
        && has_whole_escapes(fragment)
        && !reference.contains(|c: char| c.is_ascii_control());
    if has_scheme || climbs || decoded.starts_with(b"/") || !is_well_formed {
        return None;
    }

    let needs_no_escape = |byte: u8| {
        b"!'()*[]%".contains(&byte) || percent_encode(&[byte], ESCAPED).to_string().len() == 1
    };
    let path = match path {
        "" => String::new(),
        _ if path.bytes().all(needs_no_escape) => format!("/{path}"),
        _ => format!("/{}", percent_encode(&decoded, ESCAPED)),
    };
    Some(if query.is_empty() { path } else { format!("{path}?{query}") })
}

fn has_whole_escapes(text: &str) -> bool {
    text.split('%').skip(1).all(|rest| {
        rest.as_bytes().get(..2).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit))
    })
}

fn below(root: &str, url: &Url) -> Option<String> {
    let rest = url.path().strip_prefix(root.trim_end_matches('/'))?;
    let path = if rest.is_empty() { rest } else { rest.strip_prefix('/')? };
    Some(url.query().map_or_else(|| path.into(), |query| format!("{path}?{query}")))
}
