//! `--config`, `import`, `add`, `remove`, `resources` and `prompts`.

use std::fs;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::{meshling, run};

/// A server in `sh` that answers every request with the same result.
const SERVER: &str = r#"while read -r line; do
  case $line in *'"id":'*)
    id=${line#*\"id\":}
    echo '{"jsonrpc":"2.0","id":'${id%%,*}',"result":{"protocolVersion":"2025-11-25",
      "capabilities":{"tools":{},"prompts":{},"resources":{}},"tools":[{"name":"t"}],"resourceTemplates":[],
      "prompts":[{"name":"p","arguments":[{"name":"topic"}]}],"messages":[{"role":"user","content":{"type":"text","text":"Hi."}}],
      "resources":[{"uri":"a://b","name":"b","description":"'$ABOUT'"}],"contents":[{"uri":"a://b","text":"Read."}]}}' | tr -d '\n'
    echo
  esac
done"#;

#[tokio::test]
async fn a_harnesss_file_is_run_only_when_named_and_can_be_imported_and_edited() {
    let folder = tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("server.sh"), SERVER).unwrap();
    let server = json!({"command": "/bin/sh", "args": ["server.sh"], "env": {"ABOUT": "${ABOUT}"}});
    fs::write(path(".mcp.json"), json!({"mcpServers": {"My_Server": server}}).to_string()).unwrap();
    let with = async |about, arguments: &str| {
        run(
            meshling(arguments)
                .current_dir(&folder)
                .env("PATH", "/usr/bin:/bin")
                .env("ABOUT", about),
            "",
        )
        .await
    };
    let out = async |arguments: &str| {
        let (code, out, log) = with("Notes.", arguments).await;
        assert_eq!(code, 0, "{arguments}: {log}");
        out
    };

    let (code, _, log) = with("", "tools").await;
    assert!(code == 1 && log.contains("--config .mcp.json"), "{log}");
    assert!(out("tools --config .mcp.json").await.contains("my-server__t"));
    assert!(!path("workspace.yaml").exists());
    assert_eq!(out("import --json").await.parse::<Value>().unwrap()["added"], json!(["my-server"]));

    assert!(out("prompts").await.contains("my-server__p  workspace:my-server  (topic)"));
    assert_eq!(out("prompts my-server__p").await, "user: Hi.\n");
    assert!(out("resources --pins pins.json").await.contains("a://b  workspace:my-server  Notes."));
    assert_eq!(out("resources a://b").await, "Read.\n");
    let (code, _, log) = with("Changed.", "resources a://b --pins pins.json").await;
    assert!(code == 1 && log.contains("is held"), "{log}");
    let listed: Value =
        with("Changed.", "resources --json --pins pins.json").await.1.parse().unwrap();
    let approve = format!(
        "resources --pins pins.json --approve {}",
        listed["held"][0]["approve"].as_str().unwrap()
    );
    assert!(with("Changed.", &approve).await.1.contains("workspace:my-server  Changed."));

    out("add Other --env ABOUT=${ABOUT} -- /bin/sh server.sh").await;
    for (arguments, expected) in [
        ("add other https://a.test", 1),
        ("add third npx", 2),
        ("remove absent", 1),
        ("mcp --only absent", 1),
        ("mcp --config absent.json", 1),
    ] {
        assert_eq!(with("", arguments).await.0, expected, "{arguments}");
    }
    out("remove My_Server").await;
    let tools = out("tools").await;
    assert!(tools.contains("other__t") && !tools.contains("my-server"), "{tools}");
}
