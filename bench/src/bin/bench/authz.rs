//! Authorizing one request, in the form that `meshling authz check` takes.

use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use meshling_authz::{Action, Authorizer, Policy, Request, Token};
use meshling_identity::PublicKey;
use serde_json::Value;

/// The median over `case`'s callers, in microseconds. One that is listed again has been seen before.
pub(crate) fn time(case: &Value) -> Result<f64> {
    let texts =
        |member: &str| case[member].as_array().into_iter().flatten().filter_map(Value::as_str);
    let text = |member: &str| case[member].as_str().with_context(|| format!("{member} is missing"));
    let keys = [PublicKey::from_raw(&hex::decode(text("key")?)?)?];
    let authorizer =
        Authorizer::new(&keys, &Token::from_base64(text("own")?)?, Policy::parse(texts("rules"))?);
    let peer = text("peer_id")?.parse()?;

    let mut times = Vec::new();
    for token in texts("callers") {
        let (token, since) = (Token::from_base64(token)?, Instant::now());
        let request = Request::new(&token, peer, Action::http("a2a://agent", "POST", "/"));
        authorizer.authorize(&request, SystemTime::now())?;
        times.push(since.elapsed());
    }
    times.sort();
    Ok(times.get(times.len() / 2).context("there are no callers")?.as_secs_f64() * 1e6)
}
