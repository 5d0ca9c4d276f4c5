//! Servers in child processes, played by a shell script.
#![cfg(unix)]

use std::{fs, os::unix::fs::PermissionsExt};

use meshling_connections::Connections;

use crate::office::{Office, call, log_in};

/// Answers each call with its environment's secrets, its folder's name and its arguments.
const SERVER: &str = r#"#!/bin/sh
[ "$1" = info ] && exit 0
echo "a banner"; echo "starting with $TOKEN" >&2
while read -r line; do
  id=$(printf '%s' "$line" | sed -n 's/^{"jsonrpc":"2.0","id":\([0-9]*\).*/\1/p')
  case "$line" in
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"s","version":"1"}}' ;;
    *'"crash"'*) echo "$HTTPS_PROXY $SSL_CERT_FILE $*" >&2; exit 1 ;;
    *'"pid"'*) answer="\"result\":{\"content\":[{\"type\":\"text\",\"text\":\"$$\"}]}" ;;
    *) answer="\"result\":{\"content\":[{\"type\":\"text\",\"text\":\"$TOKEN|$KEY|${PWD##*/}|$*\"}]}" ;;
  esac
  [ -n "$id" ] && printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$answer"
done
"#;

#[tokio::test]
async fn a_child_gets_its_own_secrets_only_and_a_sandboxed_one_never_runs_bare() {
    let office = Office::new(
        "  - {id: local, transport: stdio, command: [sh, server, '${ARG}'], cwd: bin, env: {TOKEN: '{credential.diary}'}}
  - {id: boxed, transport: stdio, command: [tool, x], sandboxed: true, env: {TOKEN: '{credential.key}'}}",
    )
    .await;
    let bin = office.folder.path().join("bin");
    fs::create_dir(&bin).unwrap();
    fs::write(bin.join("server"), SERVER).unwrap();
    let connections = office.open(&[("PATH", "/bin:/usr/bin"), ("ARG", "a b")]).await;
    for (user, token) in [("ann", 1), ("bob", 2)] {
        log_in(&connections, "diary", user, &[]).await.unwrap();
        let connections = connections.as_user(user);
        assert!(call(&connections, "local", "crash").await.unwrap_err().may_have_run());
        assert_eq!(
            call(&connections, "local", "t").await.unwrap(),
            format!("SECRET-access-{token}||bin|a b")
        );
    }

    let without = office.open(&[("PATH", bin.to_str().unwrap())]).await;
    assert!(
        call(&without, "boxed", "t")
            .await
            .unwrap_err()
            .to_string()
            .contains("boxed cannot be reached: it is sandboxed")
    );
    // Copied by another process: a file that this one has had open for writing may be too busy to run.
    std::process::Command::new("cp").current_dir(&bin).args(["server", "docker"]).status().unwrap();
    fs::set_permissions(bin.join("docker"), PermissionsExt::from_mode(0o700)).unwrap();
    let said = call(
        &office.open(&[("PATH", &format!("{}:/bin:/usr/bin", bin.display()))]).await,
        "boxed",
        "t",
    )
    .await
    .unwrap();
    assert!(
        said.starts_with("SECRET-key||")
            && said.contains("--network=none")
            && said.ends_with(":/workspace:ro --tmpfs=/workspace/.swarmkit --env=TOKEN -- swarmkit-mcp-sandbox tool x"),
        "{said}"
    );
}

async fn with_a_child(variables: &[(&str, &str)]) -> (Office, Connections) {
    let office = Office::new(
        "  - {id: local, transport: stdio, command: [sh, server, 'db://u:${PASSWORD}@h'], env: {TOKEN: '{credential.diary}'}}",
    )
    .await;
    fs::write(office.folder.path().join("server"), SERVER).unwrap();
    let connections = office.open(&[&[("PATH", "/bin:/usr/bin")], variables].concat()).await;
    log_in(&connections, "diary", "ann", &[]).await.unwrap();
    (office, connections.as_user("ann"))
}

#[tokio::test]
async fn a_child_gets_the_proxy_and_its_last_words_show_no_password() {
    let variables = [
        ("HTTPS_PROXY", "http://me:SECRET-1@proxy.test"),
        ("SSL_CERT_FILE", "ca.pem"),
        ("PASSWORD", "SECRET-2"),
    ];
    let (_office, connections) = with_a_child(&variables).await;
    let error = call(&connections, "local", "crash").await.unwrap_err().to_string();
    assert!(
        error.ends_with("starting with ***\n  http://me:***@proxy.test ca.pem db://u:***@h"),
        "{error}"
    );
}

#[tokio::test]
async fn a_limit_that_is_set_wrongly_is_named() {
    for name in ["MESHLING_MESSAGE_LIMIT", "MESHLING_START_TIMEOUT"] {
        let (_office, connections) = with_a_child(&[(name, "lots")]).await;
        assert!(call(&connections, "local", "pid").await.unwrap_err().to_string().contains(name));
    }
}

#[tokio::test]
async fn a_child_outlasts_an_outage_of_the_store() {
    let (office, connections) = with_a_child(&[]).await;
    let pid = call(&connections, "local", "pid").await.unwrap();
    office.change_tokens("ALTER TABLE oauth_tokens RENAME TO away");
    call(&connections, "local", "pid").await.unwrap_err();
    office.change_tokens("ALTER TABLE away RENAME TO oauth_tokens");
    assert_eq!(call(&connections, "local", "pid").await.unwrap(), pid);
}
