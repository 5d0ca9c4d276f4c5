//! `expose` and `token`.

use std::fs;

use meshling::{http::Listening, mesh::Token};
use serde_json::Value;

use crate::{Dev, Running, run};

#[tokio::test]
async fn an_exposed_agent_is_public_to_a_token_that_is_written_while_it_runs() {
    let dev = Dev::start("--routers 1").await;
    let backend = Listening::on("127.0.0.1:0", meshling_dev::echo_agent()).await.unwrap();
    let expose = format!("expose a2a://helper --forward {} --public edge --json", backend.url());
    let exposed = Running::start(&mut dev.member(&expose)).await;

    let path = dev.dir.path().join("visit.token");
    let arguments = format!("token --service a2a://helper --ttl 5m --json -o {}", path.display());
    let (code, stdout, stderr) = run(&mut dev.member(&arguments), "").await;
    assert_eq!(
        (code, &stdout.parse::<Value>().unwrap()["peer_id"]),
        (0, &exposed.ready["peer_id"]),
        "{stderr}"
    );
    let token = fs::read_to_string(&path).unwrap();
    assert!(!stdout.contains(token.trim()));
    assert_eq!(format!("\u{feff}{}\r\n", token.trim()).parse::<Token>(), token.parse());
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(&path).unwrap()) & 0o077, 0);

    let request = axum::http::Request::post(exposed.ready["public_url"].as_str().unwrap())
        .header("authorization", format!("Bearer {}", token.trim()))
        .header("content-type", "application/json")
        .body(r#"{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":{"messageId":"1","role":"ROLE_USER","parts":[{"text":"hi"}]}}}"#.into());
    let response = meshling_carrier::Http::default().send(request.unwrap()).await.unwrap();
    assert!(
        String::from_utf8_lossy(&response.into_body().bytes(1 << 20).await.unwrap())
            .contains("echo: hi")
    );
}

#[tokio::test]
async fn mistakes_are_named() {
    let dev = Dev::start("--routers 1").await;
    for (arguments, expected, complaint) in [
        ("expose mcp://x", 2, "--forward"),
        ("expose calc -- cat", 2, "<type>://<name>"),
        ("expose a2a://x -- cat", 2, "only be mcp://"),
        ("expose mcp://x -- no-such-server", 1, "could not run no-such-server"),
        ("expose a2a://x --forward localhost:1", 2, "write http(s)://"),
        (
            "expose a2a://x --forward http://127.0.0.1:1 --public edge --allow ann",
            2,
            "names no caller",
        ),
        ("token --service calc --ttl 1m", 2, "calc"),
        ("token --service a2a://x --tool add --ttl 1m", 2, "starts with mcp://"),
        ("token --service mcp://x --ttl 60", 2, "such as 90s"),
    ] {
        let (code, _, stderr) = run(&mut dev.member(arguments), "").await;
        assert!(code == expected && stderr.contains(complaint), "{arguments}: {code} {stderr}");
    }
}
