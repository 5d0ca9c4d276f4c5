//! `meshling enroll`.

use std::{sync::OnceLock, time::Instant};

use anyhow::{Result, bail};
use meshling::{
    PeerId, json,
    mesh::{Enrollment, Labels},
};
use meshling_authz::Rfc3339;
use meshling_wire::names::NODE_ROLE;

use crate::{output::Output, shutdown};

pub(crate) const ENVIRONMENT_HELP: &str = "\
Environment:
  AGENTMESH_CONTROL_PLANE_URL       the mesh to join
  AGENTMESH_BOOTSTRAP_TOKEN_PATH    a file with a bootstrap token, needed the first time
  AGENTMESH_JWT_PATH                or a file with a JWT
  AGENTMESH_STATE_DIR               where the credential is kept [default: ~/.config/agentmesh/mcp]
  AGENTMESH_INSECURE_CONTROL_PLANE  `true` allows http:// beyond loopback
  MESHLING_MESSAGE_LIMIT            the largest MCP message, in bytes [default: 8388608]
  MESHLING_START_TIMEOUT            seconds for an MCP server to start [default: 60]
  RUST_LOG                          what to log, such as `meshling=debug`";

#[derive(clap::Args)]
#[command(after_help = ENVIRONMENT_HELP)]
pub(crate) struct Args {
    /// The role to ask for
    #[arg(long, default_value = NODE_ROLE)]
    role: String,
    /// Labels for the control plane to attest
    #[arg(long, value_name = "KEY=VALUE,…")]
    labels: Option<Labels>,
}

pub(crate) fn report_waiting() -> impl Fn(PeerId) + Send + Sync {
    let asked_at = OnceLock::new();
    move |peer| {
        let waited = asked_at.get_or_init(Instant::now).elapsed().as_secs();
        eprintln!("waiting for an operator to approve {peer} ({waited} s)");
    }
}

pub(crate) async fn run(args: Args, output: Output) -> Result<()> {
    let (stop, labels) = (shutdown::requested()?, args.labels.unwrap_or_default());
    let enrollment = Enrollment::from_env()?
        .role(&args.role)
        .labels(labels.clone())
        .on_pending(report_waiting());
    let member = tokio::select! {
        member = enrollment.enroll() => member?,
        () = stop => bail!("interrupted; run this again to ask as the same peer"),
    };

    let credential = member.credential();
    let attested = credential.token().verify(
        member.peer_id(),
        credential.trusted_keys(),
        member.clock().now(),
    )?;
    if !attested.labels().lacking(&labels).is_empty()
        || (args.role != NODE_ROLE && attested.require_role(&args.role).is_err())
    {
        eprintln!(
            "warning: a saved credential keeps its role and labels; to change them, enroll in another AGENTMESH_STATE_DIR"
        );
    }
    let (peer, url, expiry) =
        (member.peer_id(), credential.control_plane_url(), Rfc3339(credential.expires_at()));
    let result = json!({
        "peer_id": peer,
        "control_plane_url": url,
        "expires_at": expiry.to_string(),
        "roles": attested.roles(),
        "labels": attested.labels(),
    });
    Ok(output.result(&result, format!("Enrolled as {peer} with {url}, until {expiry}"))?)
}
