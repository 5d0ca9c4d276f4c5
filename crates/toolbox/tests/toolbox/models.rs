use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    routing::{get, post},
};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use http::{HeaderMap, Request, Response};
use meshling_carrier::{Body, CarrierError, Outcome};
use meshling_dev::{DevMesh, DevSwarmd};
use meshling_toolbox::{Error, Group, ModelServer, Models, Source, Toolbox};
use parking_lot::Mutex;
use serde_json::{Value, json};

const CHAT: &str = "/v1/chat/completions";

/// Servers of the model `m`, each of which ends every completion in its own way.
#[derive(Clone)]
struct Scripted {
    endings: Vec<Result<u16, Outcome>>,
    reached: Arc<Mutex<Vec<usize>>>,
}

impl Source for Scripted {
    fn name(&self) -> String {
        "scripted".into()
    }

    fn groups(&self) -> BoxStream<'_, Result<Group, Error>> {
        stream::empty().boxed()
    }

    fn model_servers(&self) -> BoxStream<'_, Result<ModelServer, Error>> {
        let server = |(number, ending): (usize, Result<u16, Outcome>)| {
            let reached = self.reached.clone();
            let service = tower::service_fn(move |request: Request<Body>| {
                let ending = if request.uri() == "/models" {
                    Ok(200)
                } else {
                    (reached.lock().push(number), ending).1
                };
                let list = json!({"data": [{"id": "m"}]}).to_string();
                let response = ending
                    .map(|status| Response::builder().status(status).body(list.into()).unwrap());
                std::future::ready(
                    response.map_err(|outcome| CarrierError::new(outcome, "scripted")),
                )
            });
            Ok(ModelServer::new(number.to_string(), "test", service))
        };
        stream::iter(self.endings.clone().into_iter().enumerate().map(server)).boxed()
    }
}

fn scripted(endings: &[Result<u16, Outcome>]) -> (Models, Arc<Mutex<Vec<usize>>>) {
    let source = Scripted { endings: endings.into(), reached: Arc::default() };
    (Toolbox::builder().source(source.clone()).build().models(), source.reached)
}

fn completion(model: &str) -> Request<String> {
    let body = json!({"model": model, "messages": [{"role": "user", "content": "hi"}]});
    let request = Request::post(CHAT)
        .header("authorization", "Bearer mine")
        .header("content-type", "application/json");
    request.body(body.to_string()).unwrap()
}

async fn json_of(response: Response<Body>) -> (u16, Value) {
    (
        response.status().as_u16(),
        serde_json::from_slice(&response.into_body().bytes(1 << 20).await.unwrap()).unwrap(),
    )
}

#[tokio::test(start_paused = true)]
async fn a_completion_moves_on_only_if_it_was_never_sent_or_was_refused() {
    for (first, status, reached) in [
        (Ok(429), 200, &[0, 1][..]),
        (Ok(503), 200, &[0, 1]),
        (Err(Outcome::NeverSent), 200, &[0, 1]),
        (Ok(500), 500, &[0]),
        (Ok(502), 502, &[0]),
        (Ok(504), 504, &[0]),
        (Err(Outcome::MayHaveRun), 502, &[0]),
    ] {
        let (models, seen) = scripted(&[first, Ok(200)]);
        let response = models.send(completion("m")).await;
        assert_eq!((response.status().as_u16(), &seen.lock()[..]), (status, reached), "{first:?}");
        assert_eq!(response.headers().contains_key("x-should-retry"), status != 200);
    }
    let (models, seen) = scripted(&[Err(Outcome::NeverSent); 5]);
    let (status, body) = json_of(models.send(completion("m")).await).await;
    assert_eq!(
        (status, &body["error"]["code"], seen.lock().len()),
        (503, &json!("no_available_provider"), 3)
    );
}

#[tokio::test(start_paused = true)]
async fn servers_take_turns_and_one_that_refused_rests() {
    let (models, seen) = scripted(&[Ok(200), Ok(200), Ok(429)]);
    for pause in [0, 0, 0, 0, 0, 0, 0, 0, 16] {
        tokio::time::advance(Duration::from_secs(pause)).await;
        assert_eq!(models.send(completion("m")).await.status(), 200);
    }
    assert_eq!(*seen.lock(), [0, 1, 2, 0, 0, 1, 0, 0, 1, 2, 0]);
}

#[tokio::test]
async fn a_bad_request_is_refused_in_openais_form() {
    let (models, seen) = scripted(&[Ok(200)]);
    let post = |body: String| Request::post(CHAT).body(body).unwrap();
    for (request, status, code) in [
        (post("{}".into()), 400, "invalid_request"),
        (completion("absent"), 404, "model_not_found"),
        (Request::get(CHAT).body(String::new()).unwrap(), 405, "method_not_allowed"),
        (post(" ".repeat(16 * 1024 * 1024 + 1)), 413, "request_too_large"),
    ] {
        let (got, body) = json_of(models.send(request).await).await;
        assert_eq!(
            (got, &body["error"]["code"], &body["error"]["type"]),
            (status, &json!(code), &json!("invalid_request_error"))
        );
    }
    assert!(seen.lock().is_empty());
}

#[tokio::test]
async fn it_spans_a_mesh_and_swarmd_and_passes_on_no_key() {
    let (dev, platform) = (DevMesh::start().await.unwrap(), DevSwarmd::start().await.unwrap());
    let llm = Router::new()
        .route("/v1/models", get(async || Json(json!({"data": [{"id": "local"}]}))))
        .route(
            CHAT,
            post(async |headers: HeaderMap| {
                Json(json!({"saw_key": headers.contains_key("authorization")}))
            }),
        );
    let (provider, mesh) = (dev.join().await.unwrap(), dev.join().await.unwrap());
    let first = provider.serve_inference("a", llm.clone()).announce().await.unwrap();
    let _second = provider.serve_inference("b", llm).announce().await.unwrap();
    let models = Toolbox::builder().source(mesh).source(platform.join().unwrap()).build().models();

    let (_, list) = json_of(models.send(Request::get("/v1/models").body("").unwrap()).await).await;
    let owners: Vec<_> = list["data"]
        .as_array()
        .unwrap()
        .iter()
        .map(|model| json!([model["id"], model["owned_by"]]))
        .collect();
    assert_eq!(
        owners,
        [json!(["echo", "swarmd"]), json!(["local", provider.peer_id().to_string()])]
    );
    assert_eq!(models.send(completion("echo")).await.status(), 200);

    first.close().await;
    for _ in 0..2 {
        assert_eq!(
            json_of(models.send(completion("local")).await).await,
            (200, json!({"saw_key": false}))
        );
    }
    for model in ["local", "echo"] {
        let mut choosy = completion(model);
        choosy.headers_mut().insert("x-mesh-required-labels", "region=eu".parse().unwrap());
        assert_eq!(
            json_of(models.send(choosy).await).await.1["error"]["code"],
            "no_eligible_provider"
        );
    }
}

/// Finding a server and asking it both take turns at one lock, as a mesh's checks of tokens do.
struct Crowded;

impl Source for Crowded {
    fn name(&self) -> String {
        "crowded".into()
    }

    fn groups(&self) -> BoxStream<'_, Result<Group, Error>> {
        stream::empty().boxed()
    }

    fn model_servers(&self) -> BoxStream<'_, Result<ModelServer, Error>> {
        let lock = Arc::new(tokio::sync::Mutex::new(()));
        let find = move |number: u32| {
            let lock = lock.clone();
            async move {
                let turn = lock.clone().lock_owned().await;
                tokio::task::yield_now().await;
                drop(turn);
                let list = tower::service_fn(move |_: Request<Body>| {
                    let lock = lock.clone();
                    async move {
                        drop(lock.lock().await);
                        let models = json!({"data": [{"id": number.to_string()}]}).to_string();
                        Ok::<_, std::convert::Infallible>(Response::new(Body::from(models)))
                    }
                });
                Ok(ModelServer::new(number.to_string(), "test", list))
            }
        };
        stream::iter(0..100).map(find).buffer_unordered(64).boxed()
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_is_still_finding_servers_is_not_left_holding_what_their_lists_need() {
    let models = Toolbox::builder().source(Crowded).build().models();
    let listed = models.send(Request::get("/models").body(Body::default()).unwrap()).await;
    let listed = listed.into_body().bytes(usize::MAX).await.unwrap();
    let listed: Value = serde_json::from_slice(&listed).unwrap();
    assert_eq!(listed["data"].as_array().unwrap().len(), 100);
}
