//! A workspace with a shared login and a personal one, on a clock that tests move.

use std::{
    env, fs,
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use http::{HeaderMap, Request};
use meshling_a2a_http::Listening;
use meshling_carrier::Http;
use meshling_connections::{
    Connections, Error,
    credentials::{self, Callback, Credentials},
};
use secrecy::ExposeSecret;
use serde_json::Value;
use tempfile::TempDir;

use crate::remote::{Remote, consent};

pub(crate) const KEYS: &str = "
server:
  auth:
    provider: api_key
    config:
      keys:
        - {key_ref: 'env:ADMIN_KEY', client_id: admin, tier: admin}
        - {key_ref: SECRET-ann, client_id: ann, client_name: Ann, tier: run}
        - {key_ref: SECRET-reader, client_id: reader, tier: read}
        - {key_ref: SECRET-kiosk, client_id: kiosk, scopes: ['serve:run', 'mcp:invoke:any-owner']}
        - {key_ref: '${UNSET}', client_id: nobody, tier: admin}
";

pub(crate) struct Office {
    pub(crate) folder: TempDir,
    pub(crate) remote: Remote,
    pub(crate) postgres: Option<String>,
    ahead: Arc<AtomicU64>,
}

impl Office {
    /// `rest` follows the list of servers, in which `URL` stands for the remote's.
    pub(crate) async fn new(rest: &str) -> Self {
        let (folder, remote) = (tempfile::tempdir().unwrap(), Remote::start().await);
        let text = format!(
            "apiVersion: swarmkit/v1
kind: Workspace
metadata: {{id: office, name: Office}}
credentials:
  shared: {{source: oauth, config: {{endpoint: URL/mcp}}}}
  diary: {{source: oauth, identity: per-user, config: {{endpoint: URL/mcp}}}}
  key: {{source: env, config: {{env: KEY, note: SECRET-note}}}}
mcp_servers:
  - {{id: shared, transport: http, endpoint: URL/mcp, credentials_ref: shared}}
  - {{id: diary, transport: http, endpoint: URL/mcp, credentials_ref: diary}}
{rest}"
        );
        fs::write(folder.path().join("workspace.yaml"), text.replace("URL", &remote.url)).unwrap();
        let postgres = env::var("MESHLING_TEST_POSTGRES").ok().map(|url| {
            let schema = format!(
                "t{}",
                folder.path().file_name().unwrap().to_str().unwrap()[4..].to_lowercase()
            );
            psql(&url, &format!("CREATE SCHEMA {schema}"));
            format!("{url}?options=-csearch_path%3D{schema}")
        });
        Self { folder, remote, postgres, ahead: Arc::default() }
    }

    /// Each call is as another process would be: it shares only the files and the store.
    pub(crate) async fn open(&self, variables: &[(&str, &str)]) -> Connections {
        let ahead = self.ahead.clone();
        let usual = [
            ("KEY", "SECRET-key"),
            ("ADMIN_KEY", "SECRET-admin"),
            ("MESHLING_STORE_URL", self.postgres.as_deref().unwrap_or_default()),
        ];
        let builder = Credentials::builder(self.folder.path())
            .variables(usual.iter().chain(variables).copied());
        Connections::new(
            builder
                .clock(move || {
                    SystemTime::now() + Duration::from_secs(ahead.load(Ordering::Relaxed))
                })
                .open()
                .await
                .unwrap(),
        )
    }

    pub(crate) fn pass(&self, seconds: u64) {
        self.ahead.fetch_add(seconds, Ordering::Relaxed);
    }

    /// Each row as `client_id method path action status detail`.
    pub(crate) async fn audit(&self, connections: &Connections) -> Vec<String> {
        connections.credentials().close().await;
        audit_rows(self.folder.path(), self.postgres.as_deref())
    }

    /// Runs SQL on the database that has the tokens.
    pub(crate) fn change_tokens(&self, sql: &str) {
        if let Some(url) = &self.postgres {
            psql(url, sql);
            return;
        }
        let file = self.folder.path().join(".swarmkit/state/oauth.db");
        rusqlite::Connection::open(file).unwrap().execute_batch(sql).unwrap();
    }

    /// Every byte of the store.
    pub(crate) fn stored(&self) -> String {
        if let Some(url) = &self.postgres {
            return ["oauth_tokens", "oauth_clients", "meshling_notes", "serve_access"]
                .map(|table| psql(url, &format!("TABLE {table}")))
                .concat();
        }
        let files = [".swarmkit", ".swarmkit/state"]
            .into_iter()
            .flat_map(|dir| fs::read_dir(self.folder.path().join(dir)).unwrap());
        let files = files
            .map(|file| file.unwrap().path())
            .filter(|path| path.is_file() && !path.to_string_lossy().ends_with("-shm"));
        // Closing a database file here would drop SQLite's locks on it, so another process reads it.
        String::from_utf8_lossy(&Command::new("cat").args(files).output().unwrap().stdout).into()
    }
}

pub(crate) fn audit_rows(folder: &Path, postgres: Option<&str>) -> Vec<String> {
    let sql = "SELECT client_id || ' ' || method || ' ' || path || ' ' || action || ' ' || status || ' ' || coalesce(detail, '') FROM serve_access ORDER BY id";
    if let Some(url) = postgres {
        return psql(url, sql).lines().map(Into::into).collect();
    }
    let database = rusqlite::Connection::open(folder.join(".swarmkit/store.sqlite")).unwrap();
    database
        .prepare(sql)
        .unwrap()
        .query_map([], |row| row.get(0))
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

pub(crate) fn psql(url: &str, sql: &str) -> String {
    let output = Command::new("psql").args([url, "-Atc", sql]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Logs `owner` in to their own account, and returns the URL that they were sent to.
pub(crate) async fn log_in(
    connections: &Connections,
    name: &str,
    owner: &str,
    scopes: &[String],
) -> Result<String, credentials::Error> {
    let request = connections.credentials().login(name, owner).scopes(scopes.into());
    let login = request.in_browser(&"http://localhost/back".parse().unwrap()).await?;
    connections
        .credentials()
        .finish_login(
            &Callback::from_query(&consent(login.url.as_str(), owner)),
            login.binding.expose_secret(),
        )
        .await?;
    Ok(login.url.into())
}

pub(crate) async fn call(
    connections: &Connections,
    server: &str,
    tool: &str,
) -> Result<String, Error> {
    Ok(connections.mcp(server).await?.call(tool, ()).await?.text())
}

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
    pub(crate) json: Value,
}

/// `line` is a method and a path. A `who` other than `""` sends their key.
pub(crate) async fn ask(
    server: &Listening,
    who: &str,
    line: &str,
    headers: &[(&str, &str)],
    body: Value,
) -> Reply {
    let (method, path) = line.split_once(' ').unwrap();
    let key = format!("bearer SECRET-{who}");
    let headers =
        headers.iter().copied().chain((!who.is_empty()).then_some(("authorization", &*key)));
    let request = headers.fold(
        Request::builder().method(method).uri(server.url() + path),
        |request, (name, value)| request.header(name, value),
    );
    let response = Http::default()
        .fetch(Duration::from_mins(1), 1 << 20, request.body(body.to_string().into()).unwrap())
        .await
        .unwrap();
    let text = String::from_utf8(response.body().to_vec()).unwrap();
    Reply {
        status: response.status().as_u16(),
        headers: response.headers().clone(),
        json: text.parse().unwrap_or_default(),
        text,
    }
}
