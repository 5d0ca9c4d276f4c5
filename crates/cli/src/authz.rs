//! `meshling authz check`: one decision, offline.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, Read},
    process::ExitCode,
    time::SystemTime,
};

use anyhow::{Context, Result, anyhow, bail};
use base64::{Engine, engine::general_purpose::STANDARD};
use clap::Subcommand;
use meshling::json;
use meshling_authz::{Action, Authorizer, Denial, Policy, Request, Rfc3339, Token};
use meshling_identity::{PeerId, PublicKey};
use meshling_wire::names::{HTTP_PROTOCOL, MCP_PROTOCOL};
use serde::{Deserialize, de::IgnoredAny};

use crate::output::Output;

const MAX_REQUEST: u64 = 4 * 1024 * 1024;

const INPUT_HELP: &str = "\
The request is a JSON object on stdin:
  biscuit, own_biscuit  the caller's token and the provider's, in standard base64
  peer_id               the caller
  trusted_keys          a list of the control plane's keys, in hex or base64
  policy_rules          a list of the mesh's Datalog rules [default: none]
  target_service        such as mcp://calc, or empty for the catalog
  protocol              [default: /libp2p-http with a method, else /mesh/mcp/1.0.0]
  method, path          for HTTP; the path is the one after /<type>/<name>
  mcp_tool              for a tool call
  now                   in RFC 3339 [default: the present]

Members from `method` on may be left out. A member's credential.json has its token and the keys.
The exit code is 0 if it is allowed, and 1 if not.";

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Decide one request offline, and explain the decision
    #[command(after_help = INPUT_HELP)]
    Check {
        /// Answer each request, one to a line, with a line of JSON, and exit 0
        #[arg(long)]
        jsonl: bool,
    },
}

#[derive(Deserialize)]
struct Case {
    biscuit: String,
    own_biscuit: Option<String>,
    peer_id: PeerId,
    trusted_keys: Vec<String>,
    policy_rules: Option<Vec<String>>,
    target_service: String,
    protocol: Option<String>,
    method: Option<String>,
    path: Option<String>,
    mcp_tool: Option<String>,
    now: Option<jiff::Timestamp>,
    /// No error, so that a file of cases may carry its expected answers.
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
}

pub(crate) fn run(Command::Check { jsonl }: Command, output: Output) -> Result<ExitCode> {
    let (mut stdin, mut request) = (io::stdin().lock(), Vec::new());
    if !jsonl {
        stdin.take(MAX_REQUEST + 1).read_to_end(&mut request)?;
        return Ok(if answer(&request, output)? { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    while (&mut stdin).take(MAX_REQUEST + 1).read_until(b'\n', &mut request)? > 0 {
        if !request.ends_with(b"\n") {
            stdin.skip_until(b'\n')?;
        }
        if !request.trim_ascii().is_empty() {
            answer(&request, Output { json: true })?;
        }
        request.clear();
    }
    Ok(ExitCode::SUCCESS)
}

fn answer(request: &[u8], output: Output) -> io::Result<bool> {
    let (allowed, reason) =
        decide(request).map_or_else(|error| (false, format!("{error:#}")), |reason| (true, reason));
    let verdict = if allowed { "allowed" } else { "denied" };
    output
        .result(&json!({"allowed": allowed, "reason": reason}), format!("{verdict}: {reason}"))
        .map(|()| allowed)
}

/// Why the request is allowed, or why it is not.
fn decide(request: &[u8]) -> Result<String> {
    if request.len() as u64 > MAX_REQUEST {
        bail!("the request is over the limit of {MAX_REQUEST} bytes");
    }
    let text = str::from_utf8(request)
        .context("the request is not UTF-8 text")?
        .trim_start_matches('\u{feff}');
    let case: Case = serde_json::from_str(text)
        .context("the request is not valid; see `meshling authz check --help`")?;
    let stray_path = (case.method.is_none()
        && case.path.as_ref().is_some_and(|path| !path.is_empty()))
    .then_some("path, which needs a method");
    let ignored: Vec<_> = case
        .unknown
        .keys()
        .map(String::as_str)
        .filter(|&name| name != "allowed")
        .chain(stray_path)
        .collect();
    if !ignored.is_empty() {
        eprintln!("warning: ignored in the request: {}", ignored.join(", "));
    }
    let key = |text: &String| {
        let raw = hex::decode(text.trim()).or_else(|_| STANDARD.decode(text.trim()));
        anyhow::Ok(PublicKey::from_raw(&raw.ok().context("a key is neither hex nor base64")?)?)
    };
    let has_own_token = case.own_biscuit.as_ref().is_some_and(|token| !token.trim().is_empty());
    let keys: Vec<_> =
        case.trusted_keys.iter().map(key).collect::<Result<_>>().context("trusted_keys")?;
    let own_token =
        Token::from_base64(case.own_biscuit.unwrap_or_default().trim()).context("own_biscuit")?;
    let now = case.now.map_or(Ok(SystemTime::now()), SystemTime::try_from).context("now")?;

    let usual_protocol = if case.method.is_some() { HTTP_PROTOCOL } else { MCP_PROTOCOL };
    let mut action =
        Action::new(case.protocol.as_deref().unwrap_or(usual_protocol), &case.target_service);
    if let Some(method) = &case.method {
        action = action.with_request_line(method, &case.path.unwrap_or_default());
    }
    if let Some(tool) = case.mcp_tool.filter(|tool| !tool.is_empty()) {
        action = action.with_tool(&tool);
    }

    let authorizer =
        Authorizer::new(&keys, &own_token, Policy::parse(case.policy_rules.unwrap_or_default())?);
    let caller = authorizer
        .authorize(
            &Request::new(&Token::from_base64(case.biscuit.trim())?, case.peer_id, action.clone()),
            now,
        )
        .map_err(|denial| match denial {
            Denial::NoTargetGrant(_) if !has_own_token => {
                anyhow!("own_biscuit is missing, so no grant of a target can match")
            }
            denial => denial.into(),
        })?;
    Ok(format!(
        "{} may use {action}, with the roles {:?}, until {}",
        caller.peer_id(),
        caller.roles(),
        Rfc3339(caller.expires_at())
    ))
}
