//! The workspace and the stores in `testdata/released`, as the first release left them.

use std::{
    env, fs,
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, UNIX_EPOCH},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{Request, Response};
use meshling_carrier::{Body, BodyError};
use meshling_connections::credentials::{
    AuditRecord, Callback, ClientType, Credentials, Effect, Identity, Permission, Source,
};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::{office::psql, remote::Fields};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/released");
/// When they were written.
const THEN: u64 = 1_800_000_000;

/// A copy of the released workspace, whose provider grants whatever it is asked.
struct Upgraded {
    folder: TempDir,
    postgres: Option<String>,
    credentials: Credentials,
    now: Arc<AtomicU64>,
    /// The URL and the form of the provider's last request.
    asked: Arc<Mutex<(String, Fields)>>,
}

impl Upgraded {
    async fn open() -> Self {
        let folder = tempfile::tempdir().unwrap();
        copy(&Path::new(RELEASED).join("workspace"), folder.path());
        let postgres = env::var("MESHLING_TEST_POSTGRES").ok().map(|server| restore(&server));
        let now = Arc::new(AtomicU64::new(THEN));
        let asked = Arc::<Mutex<_>>::default();
        let (clock, log) = (now.clone(), asked.clone());
        let credentials = Credentials::builder(folder.path())
            .variables([("MESHLING_STORE_URL", postgres.as_deref().unwrap_or_default())])
            .carrier(tower::service_fn(move |request| provide(request, log.clone())))
            .allow_private_addresses(true)
            .clock(move || UNIX_EPOCH + Duration::from_secs(clock.load(Ordering::Relaxed)));
        Self { credentials: credentials.open().await.unwrap(), folder, postgres, now, asked }
    }

    async fn token(&self, credential: &str, caller: Option<&str>) -> String {
        self.credentials.resolve(credential, caller).await.unwrap().expose().into()
    }

    /// The URL of the provider's last request, and then these fields of its form.
    fn asked(&self, fields: &[&str]) -> String {
        let (url, form) = &*self.asked.lock();
        fields.iter().fold(url.clone(), |line, &field| format!("{line} {}", form[field]))
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

/// Returns the URL of a new database that holds the released dump.
fn restore(server: &str) -> String {
    let name = format!("released_{}", rand::random::<u64>());
    psql(server, &format!("CREATE DATABASE {name}"));
    let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
    let dump = format!("{RELEASED}/postgres.sql");
    let output =
        Command::new("psql").args([&url, "-vON_ERROR_STOP=1", "-f", &dump]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    url
}

async fn provide(
    request: Request<Body>,
    log: Arc<Mutex<(String, Fields)>>,
) -> Result<Response<Body>, BodyError> {
    let (head, body) = request.into_parts();
    let form = url::form_urlencoded::parse(&body.bytes(4096).await?).into_owned().collect();
    *log.lock() = (head.uri.to_string(), form);
    let url = format!("https://{}", head.uri.host().unwrap());
    let answer = json!({
        "access_token": "access-new", "expires_in": 3600,
        "resource": format!("{url}/mcp"), "authorization_servers": [url], "issuer": url,
        "authorization_endpoint": format!("{url}/authorize"), "token_endpoint": format!("{url}/token"),
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["client_secret_post"],
    });
    Ok(Response::new(answer.to_string().into()))
}

#[tokio::test]
async fn the_released_workspace_and_skill_files_read_whole() {
    let config = Upgraded::open().await.credentials.workspace().config();
    let credentials = config.credentials().iter();
    let credentials: Vec<_> =
        credentials.map(|(name, one)| (&**name, one.source, one.identity)).collect();
    assert_eq!(
        credentials,
        [
            ("diary", Source::Oauth, Identity::PerUser),
            ("key", Source::Env, Identity::Global),
            ("team", Source::Oauth, Identity::Global),
            ("wiki", Source::Oauth, Identity::Global),
        ]
    );
    let diary = config.server("diary").unwrap();
    assert_eq!(diary.endpoint.as_deref(), Some("https://diary.example/mcp"));
    assert_eq!(diary.credentials_ref.as_deref(), Some("diary"));
    assert_eq!(diary.headers["X-Team"], "blue");
    assert_eq!((diary.permission, diary.effects["today"]), (Permission::Readonly, Effect::Read));
    let files = config.server("files").unwrap();
    assert_eq!(files.command, ["files-server", "--root", "."]);
    assert_eq!(config.needs_of(files), ["key"]);
    let planner = config.agent("planner").unwrap();
    assert_eq!(planner.card_url, "https://planner.example/.well-known/agent-card.json");
    assert_eq!((planner.credentials_ref.as_deref(), planner.timeout_s.get()), (Some("key"), 90));
}

#[tokio::test]
async fn released_logins_serve_their_owners_and_refresh_with_their_client() {
    let upgraded = Upgraded::open().await;
    let logins = upgraded.credentials.logins().await.unwrap();
    assert_eq!(logins.len(), 3);
    for login in logins {
        assert_eq!(
            (&*login.provider, &*login.endpoint),
            ("https://diary.example", "https://diary.example/mcp")
        );
        assert_eq!(login.scopes, ["read", "write"]);
        assert_eq!(login.expires_at, Some((THEN + 3600) as f64));
    }
    assert_eq!(upgraded.token("team", None).await, "access-admin");
    assert_eq!(upgraded.token("diary", Some("user-1")).await, "access-user-1");
    assert_eq!(upgraded.token("diary", Some("user-2")).await, "access-user-2");

    upgraded.now.store(THEN + 3600, Ordering::Relaxed);
    assert_eq!(upgraded.token("diary", Some("user-2")).await, "access-new");
    assert_eq!(
        upgraded.asked(&["refresh_token", "client_id", "client_secret", "resource"]),
        "https://diary.example/token refresh-user-2 registered-client registered-secret https://diary.example/mcp"
    );
    upgraded.credentials.logout("team", "admin").await.unwrap();
    assert_eq!(upgraded.asked(&[]), "https://diary.example/revoke");
}

#[tokio::test]
async fn released_clients_are_used_without_registering_again() {
    let upgraded = Upgraded::open().await;
    let clients = upgraded.credentials.clients().await.unwrap();
    let wiki = clients.iter().find(|client| client.issuer == "https://wiki.example").unwrap();
    assert_eq!((&*wiki.display_name, wiki.scopes.join(" ")), ("Wiki", "read".into()));
    assert_eq!(clients.iter().filter(|client| client.client_type == ClientType::Dcr).count(), 1);

    let back = "http://localhost/back".parse().unwrap();
    for (credential, expected) in [
        ("wiki", "https://wiki.example/token wiki-client wiki-secret"),
        ("diary", "https://diary.example/token registered-client registered-secret"),
    ] {
        let login =
            upgraded.credentials.login(credential, "user-4").in_browser(&back).await.unwrap();
        let callback = Callback::from_query(&format!("state={}&code=c", login.state));
        upgraded.credentials.finish_login(&callback, login.binding.expose_secret()).await.unwrap();
        assert_eq!(upgraded.asked(&["client_id", "client_secret"]), expected);
    }
}

#[tokio::test]
async fn a_login_that_the_release_began_can_be_finished() {
    let upgraded = Upgraded::open().await;
    let pending = fs::read_to_string(format!("{RELEASED}/pending-login.json")).unwrap();
    let pending: Value = pending.parse().unwrap();
    let store = if upgraded.postgres.is_some() { "postgres" } else { "sqlite" };
    let given = |name: &str| pending[store][name].as_str().unwrap();

    let callback = Callback::from_query(&format!("state={}&code=c", given("state")));
    upgraded.credentials.finish_login(&callback, given("binding")).await.unwrap();
    let verifier = upgraded.asked.lock().1["code_verifier"].clone();
    assert_eq!(URL_SAFE_NO_PAD.encode(Sha256::digest(verifier)), given("code_challenge"));
    assert_eq!(upgraded.token("diary", Some("user-3")).await, "access-new");
}

#[tokio::test]
async fn the_released_audit_trail_is_kept_and_continued() {
    let upgraded = Upgraded::open().await;
    upgraded.credentials.audit(AuditRecord { action: "new".into(), ..Default::default() }).await;
    upgraded.credentials.close().await;
    let rows = crate::office::audit_rows(upgraded.folder.path(), upgraded.postgres.as_deref());
    let [.., last_released, new] = &rows[..] else { panic!("{rows:?}") };
    assert_eq!(
        last_released,
        r#"user-1 POST /api/mcp/diary/invoke serve:run 200 {"tool":"today"}"#
    );
    assert_eq!((rows.len(), new.contains("new")), (5, true));
}
