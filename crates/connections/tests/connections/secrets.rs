use std::{fs, sync::Arc};

use serde_json::{Value, json};

use crate::{
    office::{KEYS, Office, ask},
    routes::{skill, start_login},
};

/// Every secret here has `SECRET` in it, and the remote's complaints quote all that it was sent.
#[tokio::test]
async fn no_secret_reaches_a_response_a_log_an_audit_row_or_the_store() {
    let log = tempfile::NamedTempFile::new().unwrap();
    // Ours at every level. Below `info`, libraries print whole messages, tools' results included.
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter("info,meshling=trace")
        .with_writer(Arc::new(log.reopen().unwrap()));
    subscriber.init();

    let servers = "  - {id: broken, transport: http, endpoint: URL/broken, credentials_ref: key, headers: {X-Literal: SECRET-literal, X-Var: 'v ${KEY}'}}
  - {id: refusing, transport: http, endpoint: URL/mcp, credentials_ref: key}
  - {id: child, transport: stdio, command: [/bin/sh, -c, 'echo starting $T >&2'], env: {T: '{credential.key}'}}";
    let office = Office::new(&format!("{servers}{KEYS}")).await;
    let connections = office.open(&[]).await;
    let (server, mut said) = (connections.serve().at("127.0.0.1:0").await.unwrap(), String::new());
    let mut hear = async |who: &str, line: &str, cookie: &str, body: Value| {
        let reply = ask(&server, who, line, &[("cookie", cookie)], body).await;
        said += &format!("{line}: {:?} {}\n", reply.headers, reply.text).replace("code=SECRET", "");
    };
    for (name, overlay) in
        [("shared", json!({"status": 400})), ("shared", Value::Null), ("diary", Value::Null)]
    {
        office.remote.records.lock().overlay = overlay;
        let (callback, cookie) = start_login(&server, "admin", name).await;
        hear("", &callback, &cookie, Value::Null).await;
    }
    start_login(&server, "ann", "diary").await;
    hear(
        "admin",
        "POST /api/oauth/clients",
        "",
        json!({"issuer": "i", "client_id": "c", "client_secret": "SECRET-given"}),
    )
    .await;

    let reads = "/whoami /auth-info /connections /api/connections /api/workspace/config /api/oauth/credentials /api/oauth/my-credentials /api/oauth/clients \
                 /api/a2a/agents /api/a2a/probe?card_url=http://u:SECRET@127.0.0.1:1 /auth/mcp/probe?endpoint=ftp://u:SECRET@x /auth/mcp/callback?code=SECRET";
    for (wait, overlay) in [
        (0, Value::Null),
        (3600, Value::Null),
        (3600, json!({"status": 503})),
        (0, json!({"status": 400})),
    ] {
        office.pass(wait);
        office.remote.records.lock().overlay = overlay;
        hear("admin", "POST /api/mcp/shared/invoke", "", json!({"tool": "complain"})).await;
        for id in ["shared", "diary", "broken", "refusing", "child"] {
            hear(
                "admin",
                &format!("POST /api/mcp/{id}/invoke"),
                "",
                json!({"tool": "write", "arguments": {"a": 1}}),
            )
            .await;
            hear("admin", &format!("GET /api/mcp/{id}/tools"), "", Value::Null).await;
        }
        for (who, path) in reads.split(' ').flat_map(|path| [("admin", path), ("stranger", path)]) {
            hear(who, &format!("GET {path}"), "", Value::Null).await;
        }
    }
    let misshapen = json!({"source": "SECRET", "transport": "SECRET", "client_type": "SECRET", "scopes": "SECRET", "arguments": "SECRET", "yaml": "a: [SECRET\nb: 1"});
    for line in [
        "PUT /api/workspace/config/credentials/x",
        "PUT /api/workspace/config/mcp_servers/x",
        "POST /api/oauth/clients",
        "POST /api/oauth/login",
        "POST /api/mcp/diary/invoke",
        "PUT /api/skills/x",
    ] {
        hear("admin", line, "", misshapen.clone()).await;
    }
    hear(
        "admin",
        "PUT /api/skills/x",
        "",
        skill("x", json!({"type": "agent", "timeout_s": "SECRET"})),
    )
    .await;
    for path in [
        "oauth/credentials/shared",
        "oauth/clients?issuer=absent",
        "workspace/config/credentials/key",
    ] {
        hear("admin", &format!("DELETE /api/{path}"), "", Value::Null).await;
    }

    let (audit, logged) =
        (office.audit(&connections).await.join("\n"), fs::read_to_string(&log).unwrap());
    assert!(
        said.contains("bad token ***")
            && said.contains("status 502")
            && audit.contains("refresh 502"),
        "{said}"
    );
    assert!(logged.contains("starting ***"), "the log was not captured");
    let said = said.replace("u:SECRET@127.0.0.1:1:", "").replace("u:SECRET@x:", "");
    let debugged = format!(
        "{connections:?} {:?} {:?}",
        connections.credentials().workspace(),
        connections.mcp("broken").await
    );
    for (place, text) in [
        ("responses", said),
        ("log", logged),
        ("audit", audit),
        ("store", office.stored()),
        ("Debug", debugged),
    ] {
        assert_eq!(text.lines().find(|line| line.contains("SECRET")), None, "{place}");
    }
}
