use std::{fs, sync::Arc};

use http::Request;
use meshling_carrier::{Body, Http};
use meshling_connections::{Connections, credentials::Credentials};
use meshling_mcp_relay::{Client, Functions, Invocation, Progress, Session};
use meshling_toolbox::Toolbox;
use tokio::sync::{Notify, mpsc};

const TOKEN: &str = "a-token-of-some-length";

#[tokio::test]
async fn only_a_local_caller_with_the_token_is_served() {
    let toolbox = Toolbox::builder().build();
    assert!(toolbox.serve_http("0.0.0.0:0", TOKEN).await.is_err());
    assert!(toolbox.serve_http("127.0.0.1:0", "").await.is_err());
    let server = toolbox.serve_http("127.0.0.1:0", TOKEN).await.unwrap();
    for (path, token, header, status) in [
        ("/v1/models", TOKEN, ("origin", "http://localhost:3000"), 200),
        ("/v1/models", TOKEN, ("host", "[::1]:80"), 200),
        ("/v1/models", "wrong", ("accept", "*/*"), 401),
        ("/mcp", "", ("accept", "*/*"), 401),
        ("/v1/models", TOKEN, ("host", "localhost.example.com"), 403),
        ("/mcp", TOKEN, ("origin", "https://example.com"), 403),
        ("/", TOKEN, ("origin", "null"), 403),
    ] {
        let request = Request::get(format!("{}{path}", server.url()))
            .header("authorization", format!("Bearer {token}"));
        let request = request.header(header.0, header.1).body(Body::default()).unwrap();
        assert_eq!(
            Http::default().send(request).await.unwrap().status(),
            status,
            "{path} {header:?}"
        );
    }
}

#[tokio::test]
async fn progress_and_cancellation_pass_through_two_toolboxes() {
    struct Dropped(Arc<Notify>);
    impl Drop for Dropped {
        fn drop(&mut self) {
            self.0.notify_one();
        }
    }
    let dropped = Arc::new(Notify::new());
    let signal = dropped.clone();
    let endless = Functions::new().tool("wait", "", async move |(), call: Invocation| {
        let _dropped = Dropped(signal);
        call.report(Progress::new(1).of(2).saying("half"));
        std::future::pending::<()>().await;
        Ok(())
    });
    let far =
        Toolbox::builder().source(endless).build().serve_http("127.0.0.1:0", TOKEN).await.unwrap();

    let folder = tempfile::tempdir().unwrap();
    let workspace = format!(
        "apiVersion: swarmkit/v1\nkind: Workspace\nmetadata: {{id: test, name: Test}}\n\
         credentials: {{key: {{source: env, config: {{env: KEY}}}}}}\n\
         mcp_servers: [{{id: far, transport: http, endpoint: '{}/mcp', credentials_ref: key}}]",
        far.url()
    );
    fs::write(folder.path().join("workspace.yaml"), workspace).unwrap();
    let credentials =
        Credentials::builder(folder.path()).variables([("KEY", TOKEN)]).open().await.unwrap();
    let near = Toolbox::builder().source(Connections::new(credentials)).build();

    let (progress, mut reports) = mpsc::unbounded_channel();
    tokio::select! {
        answer = near.call("far__wait", ()).on_progress(move |step| drop(progress.send(step))).into_future() => panic!("{answer:?}"),
        step = reports.recv() => assert_eq!(step.unwrap(), Progress::new(1).of(2).saying("half")),
    }
    dropped.notified().await;
}

#[tokio::test]
async fn a_large_catalogue_is_served_in_pages_that_fit_the_limit() {
    let tools = (0..200).fold(Functions::new(), |tools, number| {
        tools.tool(&format!("tool_{number}"), "Does one of many things.", async |(), _| Ok(()))
    });
    let toolbox = Toolbox::builder().source(tools).message_limit(2000).build();
    let server = toolbox.serve_http("127.0.0.1:0", TOKEN).await.unwrap();
    let service = tower::service_fn(async |mut request: Request<Body>| {
        request.headers_mut().insert("authorization", format!("Bearer {TOKEN}").parse().unwrap());
        Http::default().send(request).await
    });
    let session =
        Session::builder().message_limit(2000).url(service, server.url().parse().unwrap());
    assert_eq!(Client::new(session.await.unwrap()).tools().await.unwrap().len(), 200);
}
