//! `meshling login` and `logout`.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use axum::{Router, extract::RawQuery, routing::get};
use meshling::{
    connections::credentials::{Callback, Credentials, LoginRequest, StoredToken, server_id},
    http::Listening,
    json,
};
use secrecy::ExposeSecret;
use tokio::sync::mpsc;

use crate::{output::Output, shutdown, workspace::Workspace};

const LOGIN_PATIENCE: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub(crate) struct Whose {
    /// The credential's name in workspace.yaml, or a server's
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

impl Whose {
    /// A server's name stands for its credential. With `may_add`, a server that has none is given one.
    async fn resolve(&mut self, credentials: &Credentials, may_add: bool) -> Result<()> {
        let config = credentials.workspace().config();
        let id = server_id(&self.credential);
        let (Err(_), Ok(server)) = (config.credential(&self.credential), config.server(&id)) else {
            return Ok(());
        };
        if server.credentials_ref.is_none() && may_add {
            let has_header =
                server.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
            ensure!(!has_header, "{id} is sent an Authorization header already; remove that first");
            // First, so that a server that takes no OAuth is left as it is.
            if let Some(endpoint) = &server.endpoint {
                credentials.discover(endpoint).await?;
            }
            credentials.workspace().add_login(&id).await?;
        }
        self.credential = server.credentials_ref.clone().unwrap_or(id);
        Ok(())
    }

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

pub(crate) async fn login(
    workspace: &Workspace,
    mut args: LoginArgs,
    output: Output,
) -> Result<()> {
    let (stop, connections) = (shutdown::requested()?, workspace.open().await?);
    args.whose.resolve(connections.credentials(), true).await?;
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

pub(crate) async fn logout(workspace: &Workspace, mut whose: Whose, output: Output) -> Result<()> {
    let connections = workspace.open().await?;
    whose.resolve(connections.credentials(), false).await?;
    let (name, owner) = (&whose.credential, whose.owner(connections.credentials()).await);
    let logout = connections.logout(name, &owner).await?;
    connections.close().await;
    let logout = logout
        .with_context(|| format!("{owner} has no login to {name}; name another with --owner"))?;
    let result = json!({"deleted": true, "revoked_upstream": logout.revoked_upstream, "detail": logout.detail});
    Ok(output.result(&result, format!("Disconnected {name} for {owner}: {}.", logout.detail))?)
}
