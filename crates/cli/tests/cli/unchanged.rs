//! Arbitrary JSON passes through every command digit for digit. Only texts are compared, so no
//! parser of ours has a say.
#![cfg(unix)]

use std::{fs, path::Path};

use axum::http::Request;
use meshling_carrier::{Body, Http};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::{Dev, Running, meshling, run};

const SEEDS: u64 = 5;
/// It lists and answers with the contents of files, and writes down each call.
const SERVER: &str = r#"
cd "$(dirname "$0")"
while read -r line; do
  id=$(printf '%s' "$line" | sed -n 's/^{"jsonrpc":"2.0","id":\([0-9]*\).*/\1/p')
  case "$line" in
    *'"method":"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}}}' ;;
    *'"method":"tools/list"'*) result=$(cat tools) ;;
    *'"method":"tools/call"'*) printf '%s' "$line" >call; result=$(cat result) ;;
    *) continue ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$result"
done
"#;

fn digits(random: &mut StdRng, most: usize) -> String {
    (0..random.random_range(1..=most)).map(|_| random.random_range('1'..='9')).collect()
}

fn string(random: &mut StdRng) -> String {
    const PIECES: [&str; 14] = [
        "a", " ", "é", "😀", "\u{2028}", r"\n", r#"\""#, r"\\", r"\/", r"\u0000", r"\u00E9",
        r"\ud83d", "NaN", "{[,:",
    ];
    let pieces = (0..random.random_range(0..6)).map(|_| *PIECES.choose(random).unwrap());
    format!("\"{}\"", pieces.collect::<String>())
}

fn value(random: &mut StdRng, depth: usize) -> String {
    let several = |random: &mut StdRng, one: &dyn Fn(&mut StdRng) -> String| {
        let items: Vec<_> = (0..random.random_range(0..5)).map(|_| one(random)).collect();
        items.join([",", ", "].choose(random).unwrap())
    };
    match random.random_range(0..if depth == 0 { 6 } else { 10 }) {
        0 => ["null", "true", "false", "-0", "0.0", "1.10", "1E+2"]
            .choose(random)
            .unwrap()
            .to_string(),
        1 => format!("-{}", digits(random, 40)),
        2 => format!("{}.{}e-{}", digits(random, 20), digits(random, 20), digits(random, 3)),
        3 => format!("{:?}", random.random::<f64>()),
        4 => format!("{}e{}", digits(random, 1), digits(random, 3)),
        5 => string(random),
        6 | 7 => format!("[{}]", several(random, &|random| value(random, depth - 1))),
        _ => {
            let member =
                |random: &mut StdRng| format!("{}:{}", string(random), value(random, depth - 1));
            format!("{{{}}}", several(random, &member))
        }
    }
}

struct Case {
    arguments: String,
    schema: String,
    /// The members of the result.
    result: [String; 3],
}

impl Case {
    /// Makes the server in `folder` list and answer with this case.
    fn set_up(folder: &Path, seed: u64) -> Self {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut any = || format!("[{}]", [(); 20].map(|()| value(random, 3)).join(","));
        let deep = format!("{}{}{}", "[".repeat(200), any(), "]".repeat(200));
        let mut case = Self {
            arguments: format!(r#"{{"a":{},"b":{deep}}}"#, any()),
            schema: format!(
                r#"{{"type":"object","properties":{{"a":{{"default":{}}}}},"x":{}}}"#,
                any(),
                any()
            ),
            result: [
                format!(r#""content":[{{"type":"new","x":{}}}]"#, any()),
                format!(r#""structuredContent":{{"a":{},"b":{deep}}}"#, any()),
                format!(r#""new":{}"#, any()),
            ],
        };
        // In a list of tools, half of a character would cost the Python client every tool.
        case.schema = case.schema.replace(r"\ud83d", "");
        let tools = format!(r#"{{"tools":[{{"name":"t","inputSchema":{}}}]}}"#, case.schema);
        fs::write(folder.join("tools"), tools).unwrap();
        fs::write(folder.join("result"), format!("{{{}}}", case.result.join(","))).unwrap();
        case
    }

    #[track_caller]
    fn check(&self, folder: &Path, listed: &str, answered: &str) {
        let call = fs::read_to_string(folder.join("call")).unwrap();
        fs::remove_file(folder.join("call")).unwrap();
        assert!(call.contains(&self.arguments), "sent {}\ngot {call}", self.arguments);
        assert!(listed.contains(&self.schema), "listed {}\ngot {listed}", self.schema);
        for member in &self.result {
            assert!(answered.contains(member), "answered {member}\ngot {answered}");
        }
    }
}

/// What `meshling mcp` answers to a listing and to a call.
async fn as_a_harness(
    mut command: tokio::process::Command,
    name: &str,
    arguments: &str,
) -> [String; 2] {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut ask = async |method: &str, params: &str| {
        let request =
            format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#);
        stdin.write_all((request + "\n").as_bytes()).await.unwrap();
        lines.next_line().await.unwrap().unwrap()
    };
    ask("initialize", r#"{"protocolVersion":"2025-11-25"}"#).await;
    let call = format!(r#"{{"name":"{name}","arguments":{arguments}}}"#);
    [ask("tools/list", "{}").await, ask("tools/call", &call).await]
}

#[tokio::test]
async fn through_call_mcp_serve_and_expose() {
    let dev = Dev::start("--routers 1").await;
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let script = folder.join("server");
    fs::write(&script, SERVER).unwrap();
    let workspace = json!({"apiVersion": "swarmkit/v1", "kind": "Workspace", "metadata": {"id": "w", "name": "W"},
        "mcp_servers": [{"id": "s", "transport": "stdio", "command": ["/bin/sh", script]}]});
    fs::write(folder.join("workspace.yaml"), workspace.to_string()).unwrap();
    let direct =
        |arguments: &str| meshling(&format!("{arguments} --workspace {}", folder.display()));
    let on_the_mesh = |arguments: &str| dev.member(arguments);

    let page = Running::start(&mut direct("serve --json --listen 127.0.0.1:0")).await;
    let api = async |request: Request<Body>| {
        let body = Http::default().send(request).await.unwrap().into_body().bytes(1 << 20).await;
        String::from_utf8(body.unwrap().into()).unwrap()
    };
    let url = |route| format!("{}/api/mcp/s/{route}", page.ready["url"].as_str().unwrap());
    let mut expose =
        dev.member(&format!("expose mcp://s --announce --json -- /bin/sh {}", script.display()));
    let _exposed = Running::start(expose.env("AGENTMESH_STATE_DIR", folder.join("state"))).await;

    for seed in 0..SEEDS {
        let case = Case::set_up(folder, seed);
        for (command, name) in
            [(&direct as &dyn Fn(&str) -> _, "s__t"), (&on_the_mesh, "mesh_s__t")]
        {
            let listed = run(&mut command("tools --json"), "").await.1;
            let answered =
                run(&mut command(&format!("call --json {name} -")), &case.arguments).await.1;
            case.check(folder, &listed, &answered);
            let [listed, answered] = as_a_harness(command("mcp"), name, &case.arguments).await;
            case.check(folder, &listed, &answered);
        }
        let listed = api(Request::get(url("tools")).body(Body::default()).unwrap()).await;
        let call = format!(r#"{{"tool":"t","arguments":{}}}"#, case.arguments);
        case.check(
            folder,
            &listed,
            &api(Request::post(url("invoke")).body(call.into()).unwrap()).await,
        );
    }
}
