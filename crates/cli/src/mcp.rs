//! `meshling mcp`: the toolbox, for an MCP harness.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use meshling::{Toolbox, json, toolbox::MeshSource};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    output::{Output, usage},
    shutdown,
    sources::{Filters, Options, has_mesh},
    token,
    workspace::Workspace,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Offer six tools that search the mesh and call what they find, in place of its tools. They can
    /// reach any of those, so filters and pins cannot go with this
    #[arg(long, conflicts_with_all = ["allow", "deny", "pins"])]
    progressive: bool,
    /// Answer on this loopback address instead of stdio: MCP at /mcp, and an OpenAI API at /v1
    #[arg(long, value_name = "ADDR", value_parser = loopback)]
    listen: Option<SocketAddr>,
    /// The bearer token that callers must send, made if it is missing [default: a temporary one]
    #[arg(long, value_name = "FILE", requires = "listen")]
    token_file: Option<PathBuf>,
    /// How often to ask each source for new servers and agents
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = token::lifetime)]
    poll: Duration,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    sources: Options,
}

impl Args {
    pub(crate) fn is_on_stdio(&self) -> bool {
        self.listen.is_none()
    }
}

pub(crate) async fn run(args: Args, workspace: &Workspace, output: Output) -> Result<()> {
    if args.progressive && !has_mesh() {
        return Err(usage("--progressive searches a mesh: set AGENTMESH_CONTROL_PLANE_URL"));
    }
    let mut sources = args.sources.open(workspace).await;
    if args.progressive {
        sources.mesh = sources.mesh.map(|mesh| mesh.map(MeshSource::progressive));
    }
    let toolbox = sources.toolbox(&args.filters, Toolbox::builder().poll_interval(args.poll))?;
    let serving = async {
        match args.listen {
            Some(address) => listen(&toolbox, address, args.token_file.as_deref(), output).await,
            None => serve_stdio(toolbox.clone()).await,
        }
    };
    let ended = shutdown::unless_requested(serving).await;
    toolbox.close().await;
    ended?.unwrap_or(Ok(()))
}

/// In a task, since waking the future that the runtime blocks on takes a system call.
async fn serve_stdio(toolbox: Toolbox) -> Result<()> {
    let serving = tokio::spawn(async move { toolbox.serve_stdio().await });
    Ok(AbortOnDropHandle::new(serving).await??)
}

async fn listen(
    toolbox: &Toolbox,
    address: SocketAddr,
    token_file: Option<&Path>,
    output: Output,
) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("meshling-").tempdir()?;
    let path = token_file.map_or_else(|| Ok(folder.path().join("token")), std::path::absolute)?;
    let token = bearer(&path)
        .with_context(|| format!("could not use the token file {}", path.display()))?;
    let listening = toolbox.serve_http(&address.to_string(), &token).await?;
    let (url, models_url) = (format!("{}/mcp", listening.url()), format!("{}/v1", listening.url()));
    output.result(
        &json!({"url": url, "models_url": models_url, "token_path": path}),
        format!(
            "MCP     {url}\nOpenAI  {models_url}\nSend the token in {} as the bearer.",
            path.display()
        ),
    )?;
    listening.closed().await;
    Ok(())
}

/// The token in the file, which is made, for this user's eyes only, if there is none.
fn bearer(path: &Path) -> Result<String> {
    if !path.try_exists()? {
        let token = hex::encode(rand::random::<[u8; 32]>()) + "\n";
        meshling_atomic_file::create(path, token.as_bytes())?;
    }
    token::read_line(path)
}

fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.to_socket_addrs().ok().and_then(|mut all| all.next());
    address
        .filter(|address| address.ip().is_loopback())
        .ok_or("write a loopback address, such as 127.0.0.1:8080")
}
