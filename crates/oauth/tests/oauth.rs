//! Discovery and the device grant, against documents in memory.
#![allow(clippy::unwrap_used)]

use std::sync::{Arc, Mutex};

use http::{Request, Response};
use meshling_carrier::{Body, Http};
use meshling_oauth::{Error, Web};
use serde_json::{Value, json};
use tokio::time::Instant;

const ISSUER: &str = "https://auth.test/realms/x";

/// Answers each URL with the first unused document for it, a text being a redirect.
fn web(challenge: &'static str, documents: Vec<(String, Value)>) -> (Web, Arc<Mutex<Vec<String>>>) {
    let (documents, asked) = (Arc::new(Mutex::new(documents)), Arc::new(Mutex::new(Vec::new())));
    let log = asked.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let (url, mut documents) = (request.uri().to_string(), documents.lock().unwrap());
        let found =
            documents.iter().position(|(at, _)| *at == url).map(|index| documents.remove(index).1);
        let response = match found {
            Some(Value::String(target)) => {
                Response::builder().status(302).header("location", target).body(Body::default())
            }
            Some(json) => Response::builder().body(json.to_string().into()),
            None if url.ends_with("/a/mcp") && !url.contains("well-known") => Response::builder()
                .status(401)
                .header("www-authenticate", challenge)
                .body(Body::default()),
            None => Response::builder().status(404).body(Body::default()),
        };
        log.lock().unwrap().push(url);
        std::future::ready(response)
    });
    (Web::through(Http::new(service)), asked)
}

fn resource(path: &str, scope: &str) -> (String, Value) {
    (
        format!("https://mcp.test{path}"),
        json!({"resource": "https://mcp.test", "authorization_servers": [ISSUER], "scopes_supported": [scope]}),
    )
}

fn issuer(path: &str) -> (String, Value) {
    let endpoints = ["token", "authorization", "device_authorization"].map(|name| {
        (format!("{name}_endpoint"), json!(format!("https://auth.test/{name}?tenant=1")))
    });
    let rest = [
        ("issuer".into(), json!(ISSUER)),
        ("code_challenge_methods_supported".into(), json!(["S256"])),
    ];
    (format!("https://auth.test{path}"), endpoints.into_iter().chain(rest).collect())
}

async fn login_url(web: &Web) -> Result<String, Error> {
    let provider = web.discover(&"https://mcp.test/a/mcp".parse().unwrap()).await?;
    Ok(provider
        .login(provider.client("c".into(), None), &"http://localhost/back".parse().unwrap())?
        .url
        .into())
}

const BY_PATH: &str = "/.well-known/oauth-protected-resource/a/mcp";
const USUAL: &str = "/.well-known/oauth-authorization-server/realms/x";

#[tokio::test]
async fn metadata_is_found_by_challenge_then_path_then_root_and_no_endpoint_is_guessed() {
    let resources = [
        resource("/named", "named"),
        resource(BY_PATH, "path"),
        resource("/.well-known/oauth-protected-resource", "root"),
    ];
    let issuers = [
        USUAL,
        "/.well-known/openid-configuration/realms/x",
        "/realms/x/.well-known/openid-configuration",
    ];
    let challenge = r#"Basic realm="scope=x", Bearer resource_metadata="https://mcp.test/named""#;
    for (index, scope) in ["named", "path", "root"].into_iter().enumerate() {
        let url =
            login_url(&web(challenge, [&resources[index..], &[issuer(issuers[index])]].concat()).0)
                .await
                .unwrap();
        assert!(
            url.starts_with("https://auth.test/authorization?tenant=1&")
                && url.ends_with(&format!("&scope={scope}&resource=https%3A%2F%2Fmcp.test")),
            "{url}"
        );
    }
    let (web, asked) = web("Bearer", vec![resources[1].clone()]);
    assert!(matches!(login_url(&web).await, Err(Error::NoMetadata(_))));
    assert!(asked.lock().unwrap()[1..].iter().all(|url| url.contains("/.well-known/")));
}

#[tokio::test]
async fn metadata_that_would_make_a_login_unsafe_stops_it() {
    for (document, member, value) in [
        (0, "resource", json!("https://mcp.test/a/m")),
        (1, "issuer", json!(format!("{ISSUER}/"))),
        (1, "code_challenge_methods_supported", Value::Null),
        (1, "token_endpoint", json!("http://auth.test/token")),
        (1, "authorization_endpoint", json!("javascript:alert(1)")),
    ] {
        let mut documents = vec![resource(BY_PATH, "s"), issuer(USUAL)];
        documents[document].1[member] = value;
        assert!(
            matches!(login_url(&web("Bearer", documents).0).await, Err(Error::Unsafe(_))),
            "{member}"
        );
    }
    let circle = vec![(format!("https://mcp.test{BY_PATH}"), json!(BY_PATH)); 9];
    assert!(
        login_url(&web("Bearer", circle).0).await.unwrap_err().to_string().contains("limit of 3")
    );
}

#[tokio::test(start_paused = true)]
async fn a_device_login_polls_at_the_providers_pace() {
    let started = json!({"device_code": "d", "user_code": "AB-CD", "verification_uri": "https://auth.test/go", "interval": 2});
    let mut documents = vec![
        resource(BY_PATH, "s"),
        issuer(USUAL),
        ("https://auth.test/device_authorization?tenant=1".into(), started),
    ];
    let answers = [
        json!({"error": "authorization_pending"}),
        json!({"error": "slow_down"}),
        json!({"access_token": "a", "expires_in": "60"}),
    ];
    documents.extend(answers.map(|answer| ("https://auth.test/token?tenant=1".into(), answer)));

    let provider = web("Bearer", documents)
        .0
        .discover(&"https://mcp.test/a/mcp".parse().unwrap())
        .await
        .unwrap();
    let (login, start) =
        (provider.device_login(provider.client("c".into(), None)).await.unwrap(), Instant::now());
    let tokens = login.finish().await.unwrap();
    assert_eq!(
        (start.elapsed().as_secs(), tokens.expires_in.unwrap().as_secs(), tokens.scopes.unwrap()),
        (2 + 2 + 7, 60, vec!["s".into()])
    );
}
