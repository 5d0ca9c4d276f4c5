//! What each vector says. The browser's tests compile this file too.

use std::time::SystemTime;

use meshling_authz::{Action, Authorizer, Policy, Request, Token};
use meshling_identity::PublicKey;
use meshling_wire::time::{from_unix_seconds, unix_seconds};
use serde_json::{Value, json};

pub(crate) fn now() -> SystemTime {
    from_unix_seconds(1_800_000_000)
}

pub(crate) fn check_credential(vector: &Value) {
    let text = |member: &str| vector[member].as_str().unwrap();
    match Token::from_base64(text("biscuit")).unwrap().verify(
        text("peer_id").parse().unwrap(),
        &keys_of(vector),
        now(),
    ) {
        Ok(verified) => assert_eq!(
            json!([true, unix_seconds(verified.expires_at()), verified.roles()]),
            json!([vector["valid"], vector["expiration"], vector["roles"]]),
            "{}",
            text("name")
        ),
        Err(denial) => assert!(
            vector["valid"] == false && denial.to_string().contains(text("reason")),
            "{}: {denial}",
            text("name")
        ),
    }
}

pub(crate) fn check_request(case: &Value) {
    let text = |member: &str| case[member].as_str().unwrap();
    let mut action = Action::new(text("protocol"), text("target_service"));
    if let Some(method) = case["method"].as_str() {
        action = action.with_request_line(method, text("path"));
    }
    if !text("mcp_tool").is_empty() {
        action = action.with_tool(text("mcp_tool"));
    }
    let request = Request::new(
        &Token::from_base64(text("biscuit")).unwrap(),
        text("peer_id").parse().unwrap(),
        action,
    );
    let now = text("now").parse::<jiff::Timestamp>().unwrap().try_into().unwrap();
    let rules = case["policy_rules"].as_array().unwrap().iter().map(|rule| rule.as_str().unwrap());
    let allowed = Policy::parse(rules).is_ok_and(|policy| {
        Authorizer::new(&keys_of(case), &Token::from_base64(text("own_biscuit")).unwrap(), policy)
            .authorize(&request, now)
            .is_ok()
    });
    assert_eq!(allowed, case["allowed"], "{case}");
}

fn keys_of(vector: &Value) -> Vec<PublicKey> {
    let hex_keys = vector["trusted_keys"].as_array().unwrap().iter();
    hex_keys
        .map(|key| PublicKey::from_raw(&hex::decode(key.as_str().unwrap()).unwrap()).unwrap())
        .collect()
}
