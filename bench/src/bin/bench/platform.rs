//! What every contender shares: the mesh with its router, Swarmd's stand-in, and one fast MCP server.

use std::sync::Arc;

use anyhow::{Result, bail};
use meshling::{http::Listening, json};
use meshling_dev::{Calc, DevMesh, DevSwarmd};
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};

pub(crate) async fn run() -> Result<()> {
    let (mesh, swarmd) = (DevMesh::start().await?, DevSwarmd::start().await?);
    let plain = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let calc =
        StreamableHttpService::new(|| Ok(Calc), Arc::<NeverSessionManager>::default(), plain);
    let upstream = Listening::on("127.0.0.1:0", calc).await?;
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
    let ready =
        json!({"environment": environment, "provider": provider, "upstream": upstream.url()});
    crate::obey(ready, async |_| bail!("it takes no commands")).await
}
