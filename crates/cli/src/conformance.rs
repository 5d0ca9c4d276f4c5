//! `meshling conformance`: the runners that every Agent Mesh SDK ships, so that one script can
//! drive them all. They use only the API that programs get.

mod commands;
mod mcp_client;

use std::{str::FromStr, time::Duration};

use anyhow::{Context, Result, bail};
use base64::{Engine, engine::general_purpose::STANDARD};
use clap::Subcommand;
use meshling::{
    Mesh, Peer, json,
    mesh::{Builder, Credential, Enrollment, Labels},
};
use meshling_variables::Settings;
use meshling_wire::{pb::AuthFrame, time::unix_seconds};
use prost::Message;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{output, shutdown};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Be the client of the official MCP conformance suite
    McpClient { url: String },
    /// Enroll, reload, refresh, and print what is held
    Enroll,
    /// Join, then answer each line of JSON on stdin with one on stdout
    Join,
}

pub(crate) async fn run(command: Command) -> Result<()> {
    match command {
        Command::Enroll => enroll().await,
        Command::Join => join().await,
        Command::McpClient { url } => mcp_client::run(&url).await,
    }
}

async fn enroll() -> Result<()> {
    let settings = &Settings::process();
    let member = with_token(settings, saved_member(settings)?)?.enroll().await?;
    let (enrolled, reloaded) = (member.credential(), saved_member(settings)?.enroll().await?);
    reloaded.refresh().await?;
    let refreshed = reloaded.credential();
    let frame = AuthFrame {
        biscuit: refreshed.token().as_bytes().into(),
        target_service: "mcp://echo".into(),
    };
    Ok(output::line(json!({
        "sdk": "rust",
        "peer_id": member.peer_id(),
        "public_key": member.identity().public_key().to_string(),
        "biscuit": enrolled.token().to_base64(),
        "expiration": unix_seconds(enrolled.expires_at()),
        "control_plane_keys": hex_keys(&enrolled),
        "router_addresses": enrolled.router_addresses(),
        "reloaded_peer_id": reloaded.peer_id(),
        "refreshed_biscuit": refreshed.token().to_base64(),
        "refreshed_expiration": unix_seconds(refreshed.expires_at()),
        "auth_frame": STANDARD.encode(frame.encode_to_vec()),
    }))?)
}

async fn join() -> Result<()> {
    let mesh = builder(&Settings::process())?.join().await?;
    let stop = shutdown::requested()?;
    let status = mesh.status();
    let routers = status.routers.iter().map(
        |router| json!({"peer_id": router.peer_id, "addr": router.address, "roles": router.roles}),
    );
    output::line(json!({
        "sdk": "rust",
        "peer_id": mesh.peer_id(),
        "routers": routers.collect::<Vec<_>>(),
        "relay_addresses": status.relay_addresses().collect::<Vec<_>>(),
        "direct_addresses": mesh.direct_addresses(),
        "biscuit": mesh.token().to_base64(),
        "trusted_keys": hex_keys(&mesh.credential()),
    }))?;
    let result = tokio::select! {
        result = answer_lines(&mesh) => result,
        () = stop => Ok(()),
    };
    mesh.close().await;
    result
}

async fn answer_lines(mesh: &Mesh) -> Result<()> {
    let mut lines = BufReader::new(tokio::io::stdin()).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        match serde_json::from_slice::<Value>(&line) {
            _ if line.trim_ascii().is_empty() => {}
            Ok(request) if request["cmd"] == "quit" => {
                return Ok(output::line(json!({"cmd": "quit", "ok": true}))?);
            }
            Ok(request) => output::line(commands::answer(mesh, &request).await)?,
            Err(error) => {
                output::line(json!({"ok": false, "error": format!("not JSON: {error}")}))?
            }
        }
    }
    Ok(())
}

fn builder(settings: &Settings) -> Result<Builder> {
    let labels = |name| parsed::<Labels>(settings, name).map(Option::unwrap_or_default);
    let mut builder = Builder::from(with_token(settings, saved_member(settings)?)?)
        .labels(labels("AGENTMESH_SDK_LABELS")?)
        .egress_floor(labels("AGENTMESH_SDK_EGRESS_REQUIRE_LABELS")?)
        .router_selector(labels("AGENTMESH_SDK_ROUTER_SELECTOR")?)
        .router_preference(labels("AGENTMESH_SDK_ROUTER_PREFER")?)
        .pin_routers(list::<Peer>(settings, "AGENTMESH_SDK_ROUTERS")?);
    if let Some(count) = parsed(settings, "AGENTMESH_SDK_ROUTER_COUNT")? {
        builder = builder.router_count(count);
    }
    builder = list::<String>(settings, "AGENTMESH_SDK_LISTEN_ADDRS")?
        .into_iter()
        .fold(builder, Builder::listen);

    let waits = list(settings, "AGENTMESH_SDK_REDIAL_BACKOFF_SECONDS")?
        .into_iter()
        .map(Duration::try_from_secs_f64);
    let waits: Vec<_> = waits.collect::<Result<_, _>>()?;
    let upkeep = parsed(settings, "AGENTMESH_SDK_RELAY_CHECK_SECONDS")?
        .map(Duration::try_from_secs_f64)
        .transpose()?;
    Ok(builder.tune(|tuning| {
        // The script drives every pull itself, and only events bring one forward.
        (tuning.pull_period, tuning.pull_jitter) = (None, Duration::ZERO);
        tuning.upkeep_period = upkeep.unwrap_or(tuning.upkeep_period);
        if !waits.is_empty() {
            tuning.redial_waits = waits;
        }
    }))
}

fn saved_member(settings: &Settings) -> Result<Enrollment> {
    let required =
        |name| parsed::<String>(settings, name)?.with_context(|| format!("{name} is required"));
    Ok(Enrollment::new(required("AGENTMESH_CONTROL_PLANE_URL")?)
        .state_dir(required("AGENTMESH_SDK_STATE_DIR")?)
        .allow_insecure(settings.get("AGENTMESH_INSECURE_CONTROL_PLANE") == Some("1"))
        .poll_interval(Duration::from_millis(200)))
}

fn with_token(settings: &Settings, enrollment: Enrollment) -> Result<Enrollment> {
    match (settings.path("AGENTMESH_BOOTSTRAP_TOKEN_PATH"), settings.path("AGENTMESH_JWT_PATH")) {
        (Some(path), None) => Ok(enrollment.token_file(path)),
        (None, Some(path)) => Ok(enrollment.jwt_file(path)),
        _ => bail!(
            "exactly one of AGENTMESH_BOOTSTRAP_TOKEN_PATH and AGENTMESH_JWT_PATH is required"
        ),
    }
}

fn parsed<T: FromStr<Err: std::error::Error + Send + Sync + 'static>>(
    settings: &Settings,
    name: &'static str,
) -> Result<Option<T>> {
    settings.get(name).map(|value| value.parse().context(name)).transpose()
}

fn list<T: FromStr<Err: std::error::Error + Send + Sync + 'static>>(
    settings: &Settings,
    name: &'static str,
) -> Result<Vec<T>> {
    settings
        .get(name)
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .map(|item| item.parse().context(name))
        .collect()
}

fn hex_keys(credential: &Credential) -> Vec<String> {
    credential.trusted_keys().iter().map(ToString::to_string).collect()
}
