//! Callers from outside the mesh, through the development router's door.

use std::time::Duration;

use axum::{Extension, Json, Router, http::HeaderMap};
use http::Request;
use meshling_a2a_http::{Body, CARD_PATH, Client};
use meshling_carrier::{Direct, Http};
use meshling_dev::{Calc, Claims, DevMesh, echo_agent};
use meshling_session::{Caller, Ingress, Mesh, Task, TaskRule, Token};
use meshling_wire::names::{INGRESS_PROTOCOL, ROUTER_ROLE};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::ServiceExt;

use crate::support::{RawPeer, bare_mesh, text, two_members, until};

fn mirror() -> Router {
    Router::new().fallback(async |caller: Option<Extension<Caller>>, headers: HeaderMap| {
        let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap().to_owned());
        Json(json!({
            "caller": caller.map(|caller| caller.principal().map_or_else(|| caller.peer_id().to_string(), Into::into)),
            "authorization": header("authorization"),
            "mode": header("x-mesh-ingress"),
            "task": header("x-mesh-task"),
            "forged": header("x-mesh-forged").or(header("x-mesh-ingress-caller-biscuit")),
        }))
    })
}

fn task_token(mesh: &Mesh, service: &str) -> Token {
    mesh.attenuate(
        &Task::new("visit").allow(TaskRule::services([service])).lasting(Duration::from_mins(5)),
    )
    .unwrap()
    .token()
}

async fn visit(url: &str, token: Option<&Token>) -> (u16, Value) {
    let mut request = Request::post(url).header("x-mesh-forged", "yes");
    if let Some(token) = token {
        request = request.header("authorization", format!("Bearer {}", token.to_bearer()));
    }
    let response = Http::default().send(request.body(Body::default()).unwrap()).await.unwrap();
    (response.status().as_u16(), text(response).await.parse().unwrap_or_default())
}

#[tokio::test]
async fn an_edge_agent_shows_its_card_to_all_and_answers_only_task_tokens() {
    let dev = bare_mesh().await;
    let (member, host) = two_members(&dev).await;
    let url = host
        .accept_a2a("helper", echo_agent())
        .public(Ingress::edge())
        .await
        .unwrap()
        .public_url()
        .unwrap();

    let stranger = Client::direct(&url).unwrap();
    let card = stranger.card().await.unwrap();
    assert_eq!(
        (&card.interfaces()[0].url, json!(card)["securitySchemes"]["bearer"].is_object()),
        (&url, true)
    );
    assert!(stranger.send("hi").await.unwrap_err().to_string().contains("401"));

    let bearer = format!("Bearer {}", task_token(&member, "a2a://helper").to_bearer());
    let carrier = Direct::default().map_request(move |mut request: Request<Body>| {
        request.headers_mut().insert("authorization", bearer.parse().unwrap());
        request
    });
    assert_eq!(Client::new(carrier, &url).send("hi").await.unwrap().text(), "echo: hi");
    for unfit in [member.token(), task_token(&member, "a2a://other")] {
        assert_eq!(visit(&url, Some(&unfit)).await.0, 403);
    }
}

#[tokio::test]
async fn each_mode_tells_the_backend_only_what_was_verified() {
    let dev = bare_mesh().await;
    let (member, host) = two_members(&dev).await;
    let serve = async |name, ingress| {
        host.serve_inference(name, mirror()).public(ingress).await.unwrap().public_url().unwrap()
    };
    let (edge, open) =
        (serve("edge", Ingress::edge()).await, serve("open", Ingress::passthrough()).await);
    let staff = serve("staff", Ingress::edge_for(["user:ann*"]).unwrap()).await;
    let private = host.serve_inference("private", mirror()).announce().await.unwrap();
    let token = task_token(&member, "inference://*");

    let seen = json!({"caller": member.peer_id(), "authorization": null, "mode": "edge", "task": "visit", "forged": null});
    assert_eq!(visit(&edge, Some(&token)).await, (200, seen));
    let seen = json!({"caller": null, "authorization": format!("Bearer {}", token.to_bearer()), "mode": "passthrough", "task": null, "forged": null});
    assert_eq!(visit(&open, Some(&token)).await, (200, seen));

    let for_user = |name| dev.delegate(member.peer_id(), &Claims::user(name)).unwrap();
    assert_eq!(visit(&staff, Some(&for_user("annika"))).await.1["caller"], "annika");
    for other in [for_user("bo"), token.clone()] {
        assert_eq!(visit(&staff, Some(&other)).await.0, 403);
    }
    assert_eq!(
        (private.public_url(), visit(&edge.replace("/edge", "/private"), Some(&token)).await.0),
        (None, 404)
    );
    dev.ban(member.peer_id()).await;
    assert_eq!(visit(&edge, Some(&token)).await.0, 403);

    assert!(
        host.serve_mcp("calc", Calc)
            .public(Ingress::passthrough())
            .await
            .unwrap_err()
            .to_string()
            .contains("MCP tools cannot")
    );
    for unfit in [vec![], vec!["user:*"], vec!["node:x"], vec!["team:a"], vec!["user:a"; 65]] {
        assert!(Ingress::edge_for(unfit).is_err());
    }
}

#[tokio::test]
async fn a_member_checks_the_router_and_its_caller_again_on_a_stream_that_is_reused() {
    let dev = bare_mesh().await;
    let host =
        dev.member().tune(|tuning| tuning.limits.ingress_per_second = 5).join().await.unwrap();
    host.accept_a2a("edge", mirror())
        .public(Ingress::edge_for([format!("node:{}", host.peer_id())]).unwrap())
        .await
        .unwrap();
    host.accept_a2a("private", mirror()).announce().await.unwrap();
    host.accept_a2a("wide", mirror()).public(Ingress::edge()).await.unwrap();
    let banned = dev.join().await.unwrap();
    dev.ban(banned.peer_id()).await;
    host.sync().await;
    let (member, router) = (RawPeer::join(&dev).await, RawPeer::join_as(&dev, ROUTER_ROLE).await);

    let statuses = async |raw: &RawPeer, heads: &[String]| {
        let connection = raw.connect(&host).await;
        raw.handshake(&connection).await.unwrap();
        let (mut stream, mut answers) =
            (connection.open(INGRESS_PROTOCOL).await.unwrap(), String::new());
        let requests: Vec<_> = heads.iter().map(|head| format!("{head}\r\nhost: x\r\n")).collect();
        let requests = (requests.join("\r\n") + "connection: close\r\n\r\n")
            .replace("$TOKEN", &raw.member.credential().token().to_base64());
        stream.write_all(requests.as_bytes()).await.ok();
        stream.read_to_string(&mut answers).await.ok();
        answers
            .split("HTTP/1.1 ")
            .skip(1)
            .map(|answer| answer[..3].parse().unwrap())
            .collect::<Vec<u16>>()
    };
    let head = |path: &str, more: &str| {
        format!("GET /a2a/{path} HTTP/1.1\r\nx-mesh-biscuit: $TOKEN{more}")
    };
    let from = |token: Token| {
        head("edge/x", &format!("\r\nx-mesh-ingress-caller-biscuit: {}", token.to_base64()))
    };
    let heads = [
        from(task_token(&host, "a2a://edge")),
        from(task_token(&dev.join().await.unwrap(), "a2a://edge")),
        from(host.token()),
        from(task_token(&banned, "a2a://wide")).replacen("edge", "wide", 1),
        head("edge/x", ""),
        head(&format!("edge{CARD_PATH}"), ""),
        head("edge/x", "\r\nx-mesh-ingress: passthrough"),
        head("private/x", ""),
        head("edge/x", "").replace("$TOKEN", &host.token().to_base64()),
    ];
    assert_eq!(statuses(&router, &heads).await, [200, 403, 403, 403, 401, 200, 403, 404, 403]);
    assert!(statuses(&router, &vec![head("private/x", ""); 100]).await.contains(&429));
    assert_eq!(statuses(&member, &heads).await, [0; 0]);
}

#[tokio::test]
async fn going_public_needs_a_grant_and_losing_it_leaves_the_service_on_the_mesh() {
    let policy = |ingress: &str| {
        format!(
            "roles: [{{name: 'mesh:role:node', allowed_publish: ['*'], allowed_ingress: [{ingress}]}}]"
        )
    };
    let dev = DevMesh::builder()
        .without_provider()
        .policy(policy("{services: ['a2a://*']}").parse().unwrap())
        .start()
        .await
        .unwrap();
    let (caller, host) = two_members(&dev).await;
    let error =
        host.accept_a2a("helper", mirror()).public(Ingress::passthrough()).await.unwrap_err();
    assert!(error.to_string().contains("allowed_ingress"), "{error}");
    let serving = host.accept_a2a("helper", mirror()).public(Ingress::edge()).await.unwrap();
    let url = serving.public_url().unwrap();

    dev.set_policy(policy("").parse().unwrap()).await;
    host.accept_a2a("second", mirror()).announce().await.unwrap();
    until(&host, |status| status.announced.len() == 2).await;
    assert_eq!((serving.public_url(), visit(&url, None).await.0), (None, 404));
    assert_eq!(caller.discover("a2a://helper").await.unwrap().len(), 1);
}
