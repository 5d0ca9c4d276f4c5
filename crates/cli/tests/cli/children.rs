//! The command's child servers.
#![cfg(unix)]

use std::{fs, path::Path, process::Stdio};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use crate::{Dev, Running, meshling, run};

/// It notes its start and a SIGTERM in the file of its name, and outlasts its stdin if told to.
const SERVER: &str = r#"
echo start >>"$2"; trap 'echo term >>"$2"; exit' TERM
while read -r line; do
  id=${line#*'"id":'}
  case "$line" in *'"id":'*) printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "${id%%,*}" \
    '{"protocolVersion":"2025-06-18","tools":[{"name":"t"}],"content":[{"type":"text","text":"hi"}]}' ;;
  esac
done
[ -z "$1" ] || { sleep 600 & wait; }
"#;

fn workspace(folder: &Path, servers: usize, lingers: &str) -> String {
    let server = |number| {
        let id = format!("s{number}");
        json!({"id": id, "transport": "stdio", "command": ["/bin/sh", "server", lingers, id]})
    };
    let workspace = json!({"apiVersion": "swarmkit/v1", "kind": "Workspace", "metadata": {"id": "w", "name": "W"},
        "mcp_servers": (0..servers).map(server).collect::<Value>()});
    fs::write(folder.join("server"), SERVER).unwrap();
    fs::write(folder.join("workspace.yaml"), workspace.to_string()).unwrap();
    format!("--workspace {}", folder.display())
}

#[tokio::test]
async fn a_call_starts_only_its_own_server() {
    let folder = tempfile::tempdir().unwrap();
    let call = format!("call s1__t {}", workspace(folder.path(), 2, ""));
    assert_eq!(run(&mut meshling(&call), "").await.1, "hi\n");
    assert!(!folder.path().join("s0").exists());
}

#[tokio::test]
async fn more_servers_start_than_the_soft_limit_on_descriptors_allows() {
    let folder = tempfile::tempdir().unwrap();
    let script =
        format!(r#"ulimit -Sn 40; exec "$0" tools --json {}"#, workspace(folder.path(), 20, ""));
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_meshling")]).env_clear().stdin(Stdio::null());
    let listed: Value = serde_json::from_slice(&command.output().await.unwrap().stdout).unwrap();
    assert_eq!((listed["tools"].as_array().unwrap().len(), &listed["failures"]), (20, &json!([])));
}

#[tokio::test]
async fn a_signal_to_the_command_stops_its_children_politely() {
    // Under `nohup`, this test and all that it starts ignore SIGHUP.
    let is_hangup_ignored =
        Command::new("/bin/sh").args(["-c", "kill -HUP $$"]).status().await.unwrap().success();
    let signal = if is_hangup_ignored || !cfg!(target_os = "linux") { "TERM" } else { "HUP" };
    let folder = tempfile::tempdir().unwrap();
    let mut gateway =
        meshling(&format!("mcp {}", workspace(folder.path(), 1, "lingers"))).spawn().unwrap();
    let mut stdin = gateway.stdin.take().unwrap();
    stdin.write_all(b"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/list\"}\n").await.unwrap();
    BufReader::new(gateway.stdout.take().unwrap()).lines().next_line().await.unwrap();

    let kill = format!("kill -{signal} {}", gateway.id().unwrap());
    Command::new("/bin/sh").args(["-c", &kill]).status().await.unwrap();
    assert!(gateway.wait().await.unwrap().success());
    assert_eq!(fs::read_to_string(folder.path().join("s0")).unwrap(), "start\nterm\n");
}

#[tokio::test]
async fn the_limit_for_a_start_holds_on_a_mesh_too() {
    let dev = Dev::start("--routers 1").await;
    let script = dev.dir.path().join("server");
    // Only its first start, for the probe, ever ends.
    fs::write(
        &script,
        format!(r#"[ ! -e "$0.started" ] || exec sleep 600; set -- "" "$0.started"{SERVER}"#),
    )
    .unwrap();
    let expose = format!("expose mcp://s --announce --json -- /bin/sh {}", script.display());
    let mut provider = dev.member(&expose);
    let _exposed =
        Running::start(provider.env("AGENTMESH_STATE_DIR", dev.dir.path().join("provider"))).await;

    for (arguments, seconds) in [
        ("call mcp://s/t --timeout 10m", "1"),
        ("call mcp://s/t --deadline 6s", "7"),
        (&expose, "1"),
    ] {
        let (code, _, stderr) =
            run(dev.member(arguments).env("MESHLING_START_TIMEOUT", seconds), "").await;
        let complaint = format!("no answer within {seconds}s; MESHLING_START_TIMEOUT raises it");
        assert!(code == 1 && stderr.contains(&complaint), "{arguments}: {code} {stderr}");
    }
}

#[tokio::test]
async fn a_late_result_is_not_blamed_on_the_limit_for_a_start() {
    let folder = tempfile::tempdir().unwrap();
    let call = format!("call s0__t --timeout 3s {}", workspace(folder.path(), 1, ""));
    let ignores_calls = SERVER.replace(r#"case "$line" in"#, r#"case "$line" in *tools/call*) ;;"#);
    fs::write(folder.path().join("server"), ignores_calls).unwrap();
    let (code, _, stderr) = run(meshling(&call).env("MESHLING_START_TIMEOUT", "3"), "").await;
    assert!(code == 3 && stderr.contains("within 3s") && !stderr.contains("MESHLING"), "{stderr}");
}
