//! `meshling serve`.

use anyhow::Result;
use meshling::json;

use crate::{output::Output, shutdown, workspace::Workspace};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8000")]
    listen: String,
    /// The origin at which browsers reach it, such as https://tools.example.com
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// Another origin whose pages may call the API; repeat it for more
    #[arg(long, value_name = "ORIGIN")]
    cors_origin: Vec<String>,
    /// Listen beyond loopback even with no authentication
    #[arg(long)]
    insecure: bool,
    /// Refuse to start with settings that are unsafe in production
    #[arg(long, value_parser = ["production"])]
    profile: Option<String>,
}

pub(crate) async fn run(workspace: &Workspace, args: Args, output: Output) -> Result<()> {
    let (stop, connections) = (shutdown::requested()?, workspace.open().await?);
    if let Err(error) = connections.credentials().check_key().await {
        eprintln!("warning: {error}");
    }
    let server = connections
        .serve()
        .at(args.listen)
        .insecure(args.insecure)
        .production(args.profile.is_some());
    let server =
        args.cors_origin.into_iter().fold(server, |server, origin| server.cors_origin(origin));
    let listening =
        args.public_url.into_iter().fold(server, |server, url| server.public_url(url)).await?;

    let url = listening.url();
    output.result(
        &json!({"url": url}),
        format!("The Connections page is at {url}/connections. Ctrl-C stops it."),
    )?;
    stop.await;
    listening.close().await;
    connections.close().await;
    Ok(())
}
