//! A provider that can say what it is still doing for its callers.

use std::{
    collections::HashMap, convert::Infallible, future::pending, path::Path, process::Command,
    time::Duration,
};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::{DefaultBodyLimit, Path as Segment},
    routing::post,
};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::Request;
use meshling::{
    Mesh,
    http::{Body, HeadTimeout},
    mcp::{Functions, Upstream},
};
use tempfile::NamedTempFile;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

/// The limit on silence, and the time that a child is given to end.
const CLEAN_UP: Duration = Duration::from_secs(55);

pub(super) struct Provider {
    pub(super) mesh: Mesh,
    calls: watch::Sender<usize>,
    /// Each child of `mcp://calc` writes its process ID here.
    children: NamedTempFile,
}

/// Counts as a call in progress until it is dropped.
struct InProgress(watch::Sender<usize>);

impl Provider {
    /// Serves `mcp://work` and `inference://model` itself, and `mcp://calc` from child processes.
    pub(super) async fn start(mesh: Mesh) -> Result<Self> {
        let calls = watch::Sender::new(0);
        let counted = calls.clone();
        let wait = move || InProgress::new(&counted).last_for_ever();

        let waiting = wait.clone();
        let text = async |asked: HashMap<String, usize>, _| Ok("x".repeat(asked["length"]));
        let tools = Functions::new()
            .tool("text", "", text)
            .tool("wait", "", async move |(), _| waiting().await.map_err(Into::into));
        mesh.serve_mcp("work", tools).announce().await?;

        let waiting = wait.clone();
        let endless = async move || {
            axum::body::Body::from_stream(
                stream::iter([Ok("begun".to_owned())]).chain(stream::once(waiting())),
            )
        };
        let routes = Router::new()
            .route("/wait", post(wait))
            .route("/endless", post(endless))
            .route(
                "/bytes/{length}",
                post(async |Segment(length): Segment<usize>, _: Bytes| vec![0_u8; length]),
            )
            .layer(DefaultBodyLimit::disable());
        mesh.serve_inference("model", routes).announce().await?;

        let children = NamedTempFile::new()?;
        let (list, server) =
            (children.path().to_owned(), std::env::current_exe()?.with_file_name("bench"));
        let command = move || {
            let mut command = Command::new("sh");
            command
                .args(["-c", r#"echo $$ >> "$0" && exec "$1" upstream"#])
                .arg(&list)
                .arg(&server);
            command
        };
        mesh.forward_mcp("calc", Upstream::command(command)).announce().await?;
        Ok(Self { mesh, calls, children })
    }

    pub(super) async fn wait_for_calls(&self, count: usize) -> Result<()> {
        Ok(self.calls.subscribe().wait_for(|&calls| calls == count).await.map(drop)?)
    }

    /// Waits until it has no call in progress, and each child that it has started so far has ended.
    pub(super) async fn wait_until_nothing_is_left(&self) -> Result<()> {
        let children = std::fs::read_to_string(&self.children)?;
        let is_running = |id| Path::new("/proc").join(id).exists();
        let ending = async {
            while children.lines().any(is_running) {
                sleep(Duration::from_millis(100)).await;
            }
        };
        timeout(CLEAN_UP, ending).await.context("a child process is left behind")?;
        timeout(CLEAN_UP, self.wait_for_calls(0)).await.context("a call is left behind")?
    }
}

impl InProgress {
    fn new(calls: &watch::Sender<usize>) -> Self {
        calls.send_modify(|count| *count += 1);
        Self(calls.clone())
    }

    async fn last_for_ever(self) -> Result<String, Infallible> {
        pending().await
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

/// A request to whoever provides `inference://model`, with a body of `length` bytes.
pub(super) fn request(path: &str, length: usize) -> Result<Request<Body>> {
    let request = Request::post(format!("http://mesh/inference/model{path}"));
    Ok(request.extension(HeadTimeout(Duration::from_mins(5))).body(vec![0; length].into())?)
}
