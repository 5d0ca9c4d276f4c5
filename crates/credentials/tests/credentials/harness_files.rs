//! The `mcp.json` of each harness, as people save it.

use std::{fs, path::PathBuf};

use meshling_credentials::{Credentials, Error, Permission};
use serde_json::json;
use tempfile::TempDir;

const CLAUDE_CODE: &str = r#"{
  "mcpServers": {
    "My_Server": {"command": "npx", "args": ["-y", "notes"], "env": {"KEY": "${MY_KEY}", "PORT": 80}},
    "remote": {"type": "http", "url": "${BASE:-https://a.test}/mcp", "headers": {"X-Key": "${MY_KEY}"}}
  }
}"#;
const CURSOR: &str = r#"{"mcpServers": {
  "my server": {"command": "npx -y notes", "env": {"KEY": "${env:MY_KEY}", "PORT": "80"}},
  "off": {"command": "x", "disabled": true},
  "Remote": {"url": "https://a.test/mcp", "headers": {"X-Key": "${env:MY_KEY}"}},
  "self": {"command": "cmd", "args": ["/c", "C:\\bin\\Meshling.exe", "--json", "mcp"]}
}}"#;
const VS_CODE: &str = r#"// Servers for this project
{
  "inputs": [{"id": "my-key", "type": "promptString"}],
  "servers": {
    "my.server": {"type": "stdio", "command": "npx", "args": ["-y", "notes",], "cwd": "${workspaceFolder}",
      "env": {"KEY": "${input:my-key}", "PORT": 80, "GONE": null}}, /* https://b.test */
    "remote": {"type": "sse", "url": "https://a.test/mcp", "headers": {"X-Key": "${input:my-key}"},},
  },
}"#;

fn saved(name: &str, bytes: impl AsRef<[u8]>) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(name);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, bytes).unwrap();
    (folder, file)
}

async fn open(folder: &TempDir, files: &[&PathBuf]) -> Result<Credentials, Error> {
    let builder = Credentials::builder(folder.path()).variables([("MY_KEY", "SECRET")]);
    files.iter().fold(builder, |builder, file| builder.harness_file(file)).open().await
}

#[tokio::test]
async fn every_harnesss_file_gives_the_same_servers_however_it_is_saved() {
    let (folder, file) = saved(".mcp.json", CLAUDE_CODE);
    let expected = open(&folder, &[&file]).await.unwrap().workspace().config();
    let [child, remote] = expected.servers() else { panic!("{expected:?}") };
    assert_eq!(
        (&*child.id, child.command.join(" "), json!(child.env)),
        ("my-server", "npx -y notes".into(), json!({"KEY": "SECRET", "PORT": "80"}))
    );
    assert_eq!(
        (remote.endpoint.as_deref(), &*remote.headers["X-Key"]),
        (Some("https://a.test/mcp"), "SECRET")
    );

    let settings = format!("{{\"editor.tabSize\": 2, \"mcp\": {VS_CODE}}}");
    for (name, text) in [
        (".mcp.json", CLAUDE_CODE),
        (".cursor/mcp.json", CURSOR),
        (".vscode/mcp.json", VS_CODE),
        (".vscode/settings.json", &settings),
    ] {
        for text in [
            text.into(),
            format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n")),
            text.replace("  ", "\t"),
        ] {
            let (folder, file) = saved(name, &text);
            let in_place = open(&folder, &[&file]).await.unwrap().workspace().config();
            assert_eq!(
                (in_place.servers(), in_place.harness_problems()),
                (expected.servers(), &[][..]),
                "{text}"
            );

            let workspace = open(&folder, &[]).await.unwrap().workspace().clone();
            assert_eq!(workspace.import(&file).await.unwrap().added, ["my-server", "remote"]);
            assert_eq!(workspace.config().servers(), expected.servers());
            let written = fs::read_to_string(folder.path().join("workspace.yaml")).unwrap();
            assert!(written.contains("${MY_KEY}") && !written.contains("SECRET"), "{written}");
            let again = workspace.import(&file).await.unwrap();
            assert!(again.added.is_empty() && again.problems.is_empty(), "{again:?}");
        }
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_read_names_the_cause() {
    let utf16: Vec<u8> =
        format!("\u{feff}{CURSOR}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, cause) in [
        (utf16, "save it as UTF-8"),
        (CURSOR.replace("\"off\"", "\u{201c}off\u{201d}").into(), "curly quotes"),
        (CURSOR[..40].into(), "line 2"),
        ("".into(), "it is empty"),
        ("[".repeat(100_000).into(), "depth"),
        ("{}".into(), "neither `mcpServers` nor `servers`"),
        (format!("```json\n{CURSOR}\n```").into(), "take out the ``` lines"),
        (r#"{"servers": {"a": {"command": "C:\Users"}}}"#.into(), r"as \\"),
        (r#"{"mcpServers": []}"#.into(), "must be an object"),
    ] {
        let (folder, file) = saved("mcp.json", bytes);
        let error = open(&folder, &[&file]).await.unwrap_err().to_string();
        assert!(error.contains("mcp.json") && error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_bad_entry_costs_only_itself_and_says_why() {
    for (entry, cause, is_kept) in [
        (json!({"args": []}), "neither a `command` nor a `url`", false),
        (json!({"command": "x", "args": "-y"}), "`args` is not a list", false),
        (json!({"command": "C:\tools\node.exe"}), r"write each \ of a path as \\", false),
        (json!({"command": "x", "disabled": 1}), "neither true nor false", false),
        (json!({"url": "a.test/mcp"}), "does not begin with http", false),
        (json!({"command": "x", "arg": ["-y"]}), "`arg` is not used", true),
        (json!({"type": "ws", "url": "ws://a.test"}), "not supported", false),
        (json!({"command": "${command:pick}"}), "only its editor", false),
        (json!({"command": "x", "envFile": "absent.env"}), "absent.env", false),
        (json!({"command": "x", "env": {"A": "${UNSET}"}}), "UNSET, which is not set", true),
    ] {
        let (folder, file) = saved(
            "mcp.json",
            json!({"mcpServers": {"bad": entry, "good": {"command": "y"}}}).to_string(),
        );
        let config = open(&folder, &[&file]).await.unwrap().workspace().config();
        assert!(
            config.server("good").is_ok() && config.server("bad").is_ok() == is_kept,
            "{entry}"
        );
        let [problem] = config.harness_problems() else { panic!("{entry}") };
        assert!(problem.contains(r#""bad""#) && problem.contains(cause), "{problem}");
    }
}

#[tokio::test]
async fn an_import_says_when_it_may_have_copied_a_secret() {
    for (arguments, is_noted) in [
        ("--api-key abc", true),
        ("--token=abc", true),
        ("postgres://u:p@host", true),
        ("--api-key ${MY_KEY}", false),
        ("keynote", false),
    ] {
        let server = json!({"command": "x", "args": arguments.split(' ').collect::<Vec<_>>()});
        let (folder, file) = saved(".mcp.json", json!({"servers": {"a": server}}).to_string());
        let imported = open(&folder, &[]).await.unwrap().workspace().import(&file).await.unwrap();
        assert_eq!(imported.notes.len(), usize::from(is_noted), "{arguments}");
    }
}

#[tokio::test]
async fn a_server_that_a_slip_has_hidden_is_named() {
    let server = r#"{"command": "x"}"#;
    let text = format!(
        r#"{{"servers": {{}}, "servers": {{"a": {server}, "a": {server}}}, "b": {server}}}"#
    );
    let (folder, file) = saved("mcp.json", text);
    let problems =
        open(&folder, &[&file]).await.unwrap().workspace().config().harness_problems().join("\n");
    for slip in [r#""servers" is there twice"#, r#""a" is there twice"#, r#""b" is left out"#] {
        assert!(problems.contains(slip), "{problems}");
    }
}

#[tokio::test]
async fn names_stay_apart_and_nothing_is_replaced_or_written_unasked() {
    let servers = json!({
        "A_b": {"command": "one", "envFile": ".env", "disabledTools": ["drop"]},
        "a-b": {"command": "two"},
        "2 文件": {"url": "https://a.test/mcp"},
    });
    let (folder, file) = saved(".mcp.json", json!({"mcpServers": servers}).to_string());
    fs::write(folder.path().join(".env"), "TOKEN=from-file\r\n").unwrap();
    let workspace = open(&folder, &[&file]).await.unwrap().workspace().clone();
    let config = workspace.config();
    assert_eq!(
        config.servers().iter().map(|server| &*server.id).collect::<Vec<_>>(),
        ["a-b", "a-b-2", "server-2"]
    );
    assert_eq!(
        (&*config.servers()[0].env["TOKEN"], config.servers()[0].permission_overrides["drop"]),
        ("from-file", Permission::Strict)
    );

    workspace.add_login("server-2").await.unwrap();
    assert_eq!(
        workspace.config().server("server-2").unwrap().credentials_ref.as_deref(),
        Some("server-2")
    );
    let written = || fs::read_to_string(folder.path().join("workspace.yaml")).unwrap();
    assert!(!written().contains("mcp_servers"), "{}", written());

    workspace
        .add_server("a-b-2", json!({"transport": "stdio", "command": ["mine"]}))
        .await
        .unwrap();
    assert!(
        workspace
            .add_server("a-b-2", json!({"transport": "stdio", "command": ["other"]}))
            .await
            .is_err()
    );
    assert!(workspace.config().harness_problems()[0].contains("another server of that ID"));
    assert_eq!(workspace.import(&file).await.unwrap().added, ["a-b", "server-2"]);
    assert_eq!(workspace.config().server("a-b-2").unwrap().command, ["mine"]);
    assert!(
        written().contains("credentials_ref: server-2") && !written().contains("from-file"),
        "{}",
        written()
    );
}
