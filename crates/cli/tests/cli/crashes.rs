//! Real processes that refresh one state directory, and are killed while they do.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Router, extract::Request};
use futures::future::join_all;
use meshling_a2a_http::{Body, IntoBackend};
use meshling_dev::DevMesh;
use meshling_enroll::SavedState;
use tempfile::TempDir;
use tokio::{
    net::TcpListener,
    process::Command,
    sync::{Mutex, mpsc, oneshot},
};

use crate::{meshling, run};

/// The control plane, behind a proxy that can hold a refresh just before and just after it.
struct Setting {
    _dev: DevMesh,
    url: String,
    dir: TempDir,
    pauses: Arc<Mutex<Option<mpsc::Sender<oneshot::Sender<()>>>>>,
}

impl Setting {
    async fn new() -> Self {
        let (dev, dir) = (
            DevMesh::builder().without_provider().start().await.unwrap(),
            tempfile::tempdir().unwrap(),
        );
        fs::write(dir.path().join("good"), dev.bootstrap_token()).unwrap();
        fs::write(dir.path().join("useless"), "mesh-bt-0").unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (backend, url) = (
            dev.url().into_backend().unwrap(),
            format!("http://{}", listener.local_addr().unwrap()),
        );
        let setting = Self { _dev: dev, url, dir, pauses: Arc::default() };

        let pauses = setting.pauses.clone();
        let forward = async move |request: Request| {
            let uri = request.uri().clone();
            let watcher = if uri == "/refresh" { pauses.lock().await.take() } else { None };
            let pause = async || {
                let Some(watcher) = &watcher else { return Some(()) };
                let (resume, resumed) = oneshot::channel();
                watcher.send(resume).await.ok()?;
                resumed.await.ok()
            };
            pause().await.ok_or(())?;
            let response =
                backend.answer(None, request.map(Body::new), uri.path(), uri.query()).await;
            pause().await.ok_or(()).map(|()| response)
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(forward)).into_future());
        setting
    }

    fn state(&self) -> PathBuf {
        self.dir.path().join("state")
    }

    /// Resumes or enrolls with `token`, then refreshes with no token at all.
    fn refresher(&self, token: &str) -> Command {
        let mut command = meshling("conformance enroll");
        command
            .env("AGENTMESH_CONTROL_PLANE_URL", &self.url)
            .env("AGENTMESH_SDK_STATE_DIR", self.state());
        command.env("AGENTMESH_BOOTSTRAP_TOKEN_PATH", self.dir.path().join(token));
        command
    }
}

/// Spins, because the steps of a save are microseconds apart.
fn spin_until(mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < Duration::from_mins(1));
    }
}

fn saved(state: &Path) -> Vec<u8> {
    fs::read(state.join("credential.json")).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_at_any_step_of_a_refresh_leaves_a_readable_directory_and_a_way_back() {
    const STEPS: [&str; 5] =
        ["asking", "answer lost", "file created", "file written", "file renamed"];
    let setting = Setting::new().await;
    assert_eq!(run(&mut setting.refresher("good"), "").await.0, 0);
    let (state, mut spent) = (setting.state(), [0; STEPS.len()]);
    let (peer, temporary) = (
        SavedState::read(&state).await.unwrap().identity.unwrap().peer_id(),
        state.join("credential.json.tmp"),
    );

    for step in (0..STEPS.len()).cycle().take(200) {
        let (before, (watcher, mut paused)) = (saved(&state), mpsc::channel(1));
        *setting.pauses.lock().await = Some(watcher);
        let mut child = setting.refresher("useless").spawn().unwrap();
        let mut held = Some(paused.recv().await.unwrap());
        if step >= 1 {
            held.take().unwrap().send(()).unwrap();
            held = paused.recv().await;
        }
        if step >= 2 {
            held.take().unwrap().send(()).unwrap();
            let is_reached = |file: fs::Metadata| step == 2 || (step == 3 && file.len() > 0);
            spin_until(|| {
                fs::metadata(&temporary).is_ok_and(is_reached) || saved(&state) != before
            });
        }
        child.kill().await.unwrap();
        drop(held);

        let left = SavedState::read(&state).await.unwrap();
        assert!(left.identity.unwrap().peer_id() == peer && left.credential.is_some());
        // Either the directory holds the credential last issued, or a token brings the same peer back.
        let member = meshling_enroll::Enrollment::new(&setting.url).state_dir(&state);
        if let Err(error) = member.clone().enroll().await.unwrap().refresh().await {
            assert!(matches!(error, meshling_enroll::Error::CredentialRetired(_)), "{error}");
            member
                .token_file(setting.dir.path().join("good"))
                .enroll()
                .await
                .unwrap()
                .refresh()
                .await
                .unwrap();
            spent[step] += 1;
        }
    }
    println!("of 40 kills at each of {STEPS:?}, these needed a token afterwards: {spent:?}");
    assert_eq!((spent[0], spent[1], spent[4]), (0, 40, 0));
    assert_eq!(fs::read_dir(&state).unwrap().count(), 4);
}

#[tokio::test]
async fn processes_on_one_directory_never_spend_each_others_credential() {
    let setting = Setting::new().await;
    assert_eq!(run(&mut setting.refresher("good"), "").await.0, 0);
    let refresh_often = async |_| {
        for _ in 0..10 {
            let (code, _, error) = run(&mut setting.refresher("useless"), "").await;
            assert_eq!(code, 0, "{error}");
        }
    };
    join_all((0..4).map(refresh_often)).await;
}
