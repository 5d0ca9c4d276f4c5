//! What every contender shares: the mesh with its router, and Swarmd's stand-in.

use anyhow::{Result, bail};
use meshling::json;
use meshling_bench::obey;
use meshling_dev::{DevMesh, DevSwarmd};

use crate::{far, upstream};

pub(crate) async fn run() -> Result<()> {
    let (mesh, swarmd) = (DevMesh::start().await?, DevSwarmd::start().await?);
    swarmd.add_mcp_server("calc", upstream::on_http())?;
    swarmd.grant("calc").await?;
    let token = tempfile::NamedTempFile::new()?;
    std::fs::write(&token, mesh.bootstrap_token())?;
    let environment = json!({
        "AGENTMESH_CONTROL_PLANE_URL": mesh.url(),
        "AGENTMESH_BOOTSTRAP_TOKEN_PATH": token.path(),
        "SWARMD_BASE_URL": swarmd.base_url(),
        "SWARMD_TOKEN_URL": swarmd.token_url(),
        "SWARMD_AGENT_ID": swarmd.agent_id(),
        "SWARMD_CLIENT_SECRET": swarmd.client_secret(),
    });
    let provider = mesh.provider().map(|provider| provider.peer_id().to_string());
    let (_links, far) = far::Paths::lay(&mesh).await?;
    let ready = json!({"environment": environment, "provider": provider, "far": far});
    obey(ready, async |_| bail!("it takes no commands")).await
}
