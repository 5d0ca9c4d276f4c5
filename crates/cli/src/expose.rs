//! `meshling expose`: answering on the mesh for a server on this machine.

use std::{env, ffi::OsString, process::Command};

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, ValueEnum};
use meshling::{
    Mesh, json,
    mcp::Upstream,
    mesh::{Ingress, Offer, Service, ServiceType},
};

use crate::{enroll, output::Output, shutdown, usage};

/// A server that shows its environment to callers must not find our own secrets there.
const OUR_VARIABLES: [&str; 3] = ["AGENTMESH_", "SWARMD_", "SWARMKIT_"];

#[derive(clap::Args)]
#[command(group(ArgGroup::new("server").required(true)), after_help = enroll::ENVIRONMENT_HELP)]
pub(crate) struct Args {
    /// What to answer as: mcp://NAME, a2a://NAME or inference://NAME
    #[arg(value_name = "TYPE://NAME")]
    service: Service,
    /// The HTTP server to pass requests to. For a model, leave out /v1
    #[arg(long, value_name = "URL", group = "server")]
    forward: Option<String>,
    /// Let others find it by name, while it is up
    #[arg(long)]
    announce: bool,
    /// What the catalog says of it
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    description: String,
    /// Also announce it to callers outside the mesh, through a router
    #[arg(long, value_enum, value_name = "MODE")]
    public: Option<Public>,
    /// With `--public edge`, let in only these, such as email:*@example.com
    #[arg(long, value_name = "CALLER", requires = "public")]
    allow: Vec<String>,
    /// An MCP server on stdio, started once for each caller's session
    #[arg(last = true, group = "server")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Public {
    /// Each request needs a task token
    Edge,
    /// The server must check its callers itself
    Passthrough,
}

pub(crate) async fn run(args: Args, output: Output) -> Result<()> {
    let mut stop = std::pin::pin!(shutdown::requested()?);
    let starting = async {
        let (ingress, offer) = (args.ingress()?, args.offer().await?);
        let mesh = Mesh::from_env()?.on_pending(enroll::report_waiting()).join().await?;
        let offer = offer(&mesh).description(&args.description);
        let offer = if args.announce { offer.announce() } else { offer };
        match if let Some(ingress) = ingress { offer.public(ingress) } else { offer }.await {
            Ok(serving) => Ok((mesh, serving)),
            Err(error) => {
                mesh.close().await;
                bail!(error)
            }
        }
    };
    let (mesh, serving) = tokio::select! {
        started = starting => started?,
        () = &mut stop => return Ok(()),
    };

    let (peer, service, public_url) = (mesh.peer_id(), &args.service, serving.public_url());
    if args.public.is_some() && public_url.is_none() {
        eprintln!(
            "warning: there is no public URL yet: no router has a door, or the server is down"
        );
    }
    let how = if args.announce || args.public.is_some() {
        "announced by name"
    } else {
        "reached by peer ID only; add --announce to be found"
    };
    let outside = public_url
        .as_ref()
        .map(|url| format!("\nFrom outside the mesh: {url}"))
        .unwrap_or_default();
    let told = output.result(
        &json!({"peer_id": peer, "service": service.to_string(), "public_url": public_url}),
        format!("Answering for {service} as {peer}, {how}.{outside}"),
    );
    if told.is_ok() {
        stop.await;
    }
    mesh.close().await;
    Ok(told?)
}

impl Args {
    fn ingress(&self) -> Result<Option<Ingress>> {
        Ok(Some(match (self.public, self.allow.is_empty()) {
            (None, _) => return Ok(None),
            (Some(Public::Edge), true) => Ingress::edge(),
            (Some(Public::Edge), false) => Ingress::edge_for(&self.allow).map_err(usage)?,
            (Some(Public::Passthrough), true) => Ingress::passthrough(),
            (Some(Public::Passthrough), false) => {
                return Err(usage("passthrough checks nobody, so it takes no --allow"));
            }
        }))
    }

    /// Checks what it can before the mesh is joined.
    async fn offer(&self) -> Result<Box<dyn FnOnce(&Mesh) -> Offer + '_>> {
        let name = self.service.name();
        let upstream = match (self.service.kind(), &self.forward) {
            (ServiceType::A2a, Some(url)) => {
                return Ok(Box::new(move |mesh| mesh.accept_a2a(name, url)));
            }
            (ServiceType::Inference, Some(url)) => {
                let root = url.trim_end_matches('/').trim_end_matches("/v1");
                return Ok(Box::new(move |mesh| mesh.serve_inference(name, root)));
            }
            (ServiceType::Mcp, Some(url)) => Upstream::url(url).map_err(usage)?,
            (ServiceType::Mcp, None) => {
                let words = self.command.clone();
                let upstream = Upstream::command(move || command(&words));
                upstream.probe().await.context("the command is not a working MCP server (RUST_LOG=meshling=debug shows its stderr)")?;
                upstream
            }
            (ServiceType::A2a | ServiceType::Inference, None) => {
                return Err(usage(
                    "a command can only be mcp://; give this server's URL with --forward",
                ));
            }
            (other, _) => {
                return Err(usage(format!(
                    "{other}:// cannot be exposed: use mcp, a2a or inference"
                )));
            }
        };
        Ok(Box::new(move |mesh| mesh.forward_mcp(name, upstream)))
    }
}

fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    for (name, _) in env::vars_os() {
        if OUR_VARIABLES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}
