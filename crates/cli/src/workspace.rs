//! `meshling serve`, `login` and `logout`.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use axum::{Router, extract::RawQuery, routing::get};
use meshling::{
    Connections,
    connections::credentials::{Callback, Credentials, LoginRequest, StoredToken},
    http::Listening,
    json,
};
use secrecy::ExposeSecret;
use tokio::sync::mpsc;

use crate::{output::Output, shutdown};

const LOGIN_PATIENCE: Duration = Duration::from_mins(10);

#[derive(Clone, clap::Args)]
pub(crate) struct Workspace {
    /// The folder with workspace.yaml [default: the current one]
    #[arg(long = "workspace", global = true, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Let a URL that a caller or a server supplies name a private address
    #[arg(long, global = true)]
    allow_private_addresses: bool,
}

#[derive(clap::Args)]
pub(crate) struct ServeArgs {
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

#[derive(clap::Args)]
pub(crate) struct Whose {
    /// The credential's name in workspace.yaml
    credential: String,
    /// Whose login it is [default: its config.owner, or the identity of a server with no authentication]
    #[arg(long, value_name = "ID")]
    owner: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct LoginArgs {
    #[command(flatten)]
    whose: Whose,
    /// Type a code on another device, for a host with no browser
    #[arg(long)]
    device: bool,
    /// A scope to ask for, instead of those that the server names; repeat it for more
    #[arg(long)]
    scope: Vec<String>,
    /// The loopback port that the browser comes back to, for a client that was registered with one
    #[arg(long, default_value_t = 0)]
    port: u16,
}

impl Workspace {
    /// Whether one was named, or the current folder is one.
    pub(crate) fn is_present(&self) -> bool {
        self.dir.is_some() || has_file(".".as_ref())
    }

    /// For a command that has no use for an empty one.
    pub(crate) async fn open_existing(&self) -> Result<Connections> {
        let dir = self.dir.clone().unwrap_or_else(|| ".".into());
        anyhow::ensure!(
            has_file(&dir),
            "there is no workspace.yaml in {}; --workspace takes its folder",
            dir.display()
        );
        self.open().await
    }

    pub(crate) async fn open(&self) -> Result<Connections> {
        let builder = Credentials::builder(self.dir.clone().unwrap_or_else(|| ".".into()));
        Ok(Connections::new(
            builder.allow_private_addresses(self.allow_private_addresses).open().await?,
        ))
    }
}

fn has_file(dir: &std::path::Path) -> bool {
    ["workspace.yaml", "workspace.yml"].iter().any(|name| dir.join(name).exists())
}

impl Whose {
    /// The same that the page would record, so that a login here replaces one made there.
    async fn owner(&self, credentials: &Credentials) -> String {
        let config = credentials.workspace().config();
        let named = config
            .credential(&self.credential)
            .ok()
            .and_then(|credential| credential.setting("owner"));
        let sole = credentials
            .login_of(&self.credential, None)
            .await
            .ok()
            .flatten()
            .map(|login| login.owner);
        let everyone =
            config.section("server")["auth"]["config"]["identity"].as_str().unwrap_or("anonymous");
        self.owner.as_deref().or(named).or(sole.as_deref()).unwrap_or(everyone).into()
    }
}

pub(crate) async fn serve(workspace: &Workspace, args: ServeArgs, output: Output) -> Result<()> {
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

pub(crate) async fn login(workspace: &Workspace, args: LoginArgs, output: Output) -> Result<()> {
    let (stop, connections) = (shutdown::requested()?, workspace.open().await?);
    let (credentials, name) = (connections.credentials(), &args.whose.credential);
    let request = credentials.login(name, &args.whose.owner(credentials).await).scopes(args.scope);
    let logging_in = async {
        if !args.device {
            return in_browser(credentials, request, args.port).await;
        }
        let login = request.on_device().await?;
        eprintln!("On any device, open {} and type the code {}", login.url(), login.user_code());
        Ok(login.finish().await?)
    };
    let token = tokio::select! {
        token = logging_in => token,
        () = stop => bail!("interrupted"),
    };
    connections.close().await;
    let token = token?;
    Ok(output.result(&json!(token), format!("Connected {name} for {}.", token.owner))?)
}

async fn in_browser(
    credentials: &Credentials,
    request: LoginRequest,
    port: u16,
) -> Result<StoredToken> {
    let (arrived, mut arrivals) = mpsc::channel(8);
    let arrived = Arc::new(arrived);
    let receive = async move |RawQuery(query): RawQuery| {
        arrived.try_send(Callback::from_query(&query.unwrap_or_default())).ok();
        "You can close this window. The terminal shows how the login went."
    };
    let listening =
        Listening::on(("127.0.0.1", port), Router::new().route("/auth/mcp/callback", get(receive)))
            .await?;
    let login =
        request.in_browser(&format!("{}/auth/mcp/callback", listening.url()).parse()?).await?;
    eprintln!("Open this in a browser on this machine, or run again with --device:\n{}", login.url);

    let own = async {
        while let Some(callback) = arrivals.recv().await {
            if callback.state == login.state {
                return Some(callback);
            }
        }
        None
    };
    let callback = tokio::time::timeout(LOGIN_PATIENCE, own)
        .await
        .ok()
        .flatten()
        .context("no browser came back in 10 minutes")?;
    listening.close().await;
    Ok(credentials.finish_login(&callback, login.binding.expose_secret()).await?)
}

pub(crate) async fn logout(workspace: &Workspace, whose: Whose, output: Output) -> Result<()> {
    let connections = workspace.open().await?;
    let (name, owner) = (&whose.credential, whose.owner(connections.credentials()).await);
    let logout = connections.logout(name, &owner).await?;
    connections.close().await;
    let logout = logout
        .with_context(|| format!("{owner} has no login to {name}; name another with --owner"))?;
    let result = json!({"deleted": true, "revoked_upstream": logout.revoked_upstream, "detail": logout.detail});
    Ok(output.result(&result, format!("Disconnected {name} for {owner}: {}.", logout.detail))?)
}
