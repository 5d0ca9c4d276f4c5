//! `tools`, `call` and `ask`.

use meshling::{
    a2a::{Agent, AgentCard, Answer, Job},
    mcp::Functions,
};
use meshling_dev::{DevMesh, DevSwarmd};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::{meshling, run};

struct World {
    mesh: DevMesh,
    platform: DevSwarmd,
    folder: TempDir,
}

impl World {
    async fn start() -> Self {
        Self {
            mesh: DevMesh::start().await.unwrap(),
            platform: DevSwarmd::start().await.unwrap(),
            folder: tempdir().unwrap(),
        }
    }

    async fn run(&self, arguments: &str, input: &str) -> (i32, String, String) {
        let token = self.folder.path().join("bootstrap");
        std::fs::write(&token, self.mesh.bootstrap_token()).unwrap();
        let mut command = meshling(arguments);
        command.current_dir(self.folder.path()).env("AGENTMESH_BOOTSTRAP_TOKEN_PATH", token).envs(
            [
                ("AGENTMESH_CONTROL_PLANE_URL", self.mesh.url()),
                ("AGENTMESH_STATE_DIR", "state"),
                ("SWARMD_BASE_URL", self.platform.base_url()),
                ("SWARMD_TOKEN_URL", &self.platform.token_url()),
                ("SWARMD_AGENT_ID", &self.platform.agent_id()),
                ("SWARMD_CLIENT_SECRET", &self.platform.client_secret()),
            ],
        );
        run(&mut command, input).await
    }
}

#[tokio::test]
async fn tools_lists_what_answers_and_names_what_does_not() {
    let world = World::start().await;
    std::fs::write(world.folder.path().join("workspace.yaml"), "mcp_servers: [").unwrap();
    let (code, listed, _) =
        world.run("tools --json --allow mesh_calc__add,echo --deny *__echo,mcp_*", "").await;
    let listed: Value = listed.parse().unwrap();
    let rows: Vec<_> = listed["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| json!([tool["name"], tool["source"]]))
        .collect();
    assert_eq!(
        rows,
        [json!(["echo", "swarmd:echo"]), json!(["mesh_calc__add", "mesh:mcp://calc"])]
    );
    assert_eq!((code, &listed["failures"][0]["source"]), (0, &json!("workspace")));

    let (code, table, _) = run(meshling("tools").current_dir(world.folder.path()), "").await;
    assert!(code == 1 && table.contains("failed: workspace:"), "{table}");
    assert!(run(&mut meshling("tools"), "").await.2.contains("nothing is set up"));
    assert!(run(&mut meshling("completions bash"), "").await.1.contains("--progressive"));
}

#[tokio::test]
async fn the_exit_code_of_a_call_tells_how_far_it_got() {
    let world = World::start().await;
    let provider = world.mesh.join().await.unwrap();
    let endless = Functions::new()
        .tool("wait", "", async |(), _| std::future::pending::<Result<(), _>>().await);
    let _slow = provider.serve_mcp("slow", endless).announce().await.unwrap();
    assert_eq!(world.run("token --service mcp://calc --tool add --ttl 5m -o task", "").await.0, 0);

    for (arguments, input, code, said) in [
        (r#"call mesh_calc__add {"a":2,"b":3}"#, "", 0, "5\n"),
        (
            "call mesh_calc__add - --json",
            "\u{feff}{\"a\": 2,\r\n\"b\": 3}\r\n",
            0,
            r#""structuredContent":{"sum":5}"#,
        ),
        (r#"call echo {"prompt":"hi"}"#, "", 0, "echo: hi"),
        (r#"call mcp://calc/add {"a":2,"b":3} --task-token task"#, "", 0, "5\n"),
        ("call mcp://calc/echo --task-token task", "", 1, "error 1001"),
        ("call mesh_calc__add", "", 1, "add needs"),
        ("call mesh_calc__ad", "", 1, "did you mean mesh_calc__add?"),
        ("call mesh_calc__add [1]", "", 2, "JSON object"),
        ("call mesh_calc__add -", &" ".repeat(16 * 1024 * 1024 + 1), 2, "limit of 16777216"),
        ("call mesh_slow__wait --timeout 200ms", "", 3, "may have run"),
    ] {
        let (got, result, log) = world.run(arguments, input).await;
        assert!(
            got == code && format!("{result}{log}").contains(said),
            "{arguments}: {got} {result} {log}"
        );
    }
}

#[tokio::test]
async fn ask_finds_an_agent_by_any_of_its_addresses_and_can_answer_its_question() {
    let world = World::start().await;
    let curious =
        Agent::new(AgentCard::new("Curious", ""), async |job: Job| match job.text().as_str() {
            "book" => Ok(Answer::question("when?")),
            text => Ok(format!("heard {text}").into()),
        });
    let provider = world.mesh.join().await.unwrap();
    let _agent = provider.accept_a2a("agent", curious.clone()).announce().await.unwrap();
    let direct = meshling::http::Listening::on("127.0.0.1:0", curious).await.unwrap();
    for agent in
        ["agent", "mesh_agent__ask", "a2a://agent", &provider.peer_id().to_string(), &direct.url()]
    {
        let (code, answer, log) = world.run(&format!("ask {agent} hi"), "").await;
        assert_eq!((code, answer.as_str()), (0, "heard hi\n"), "{agent}: {log}");
    }
    assert_eq!(world.run("ask echo hi", "").await.1, "echo: hi\n");
    assert!(world.run("ask ecoh hi", "").await.2.contains(r#"the nearest is "echo""#));

    let workspace = "{apiVersion: swarmkit/v1, kind: Workspace, metadata: {id: own, name: Own}}";
    std::fs::write(world.folder.path().join("workspace.yaml"), workspace).unwrap();
    std::fs::create_dir(world.folder.path().join("skills")).unwrap();
    std::fs::write(world.folder.path().join("skills/broken.yaml"), "kind: [").unwrap();
    assert!(world.run("ask broken hi", "").await.2.contains("broken.yaml"));

    let (code, question, log) = world.run("ask agent book", "").await;
    assert_eq!((code, question.as_str()), (1, "when?\n"));
    let task = log.trim().rsplit(' ').next().unwrap();
    assert_eq!(world.run(&format!("ask agent today --task {task}"), "").await.1, "heard today\n");
}

#[tokio::test]
async fn ask_prints_each_chunk_before_the_next_is_written_with_nothing_between_them() {
    use tokio::io::AsyncReadExt;

    let gate = std::sync::Arc::new(tokio::sync::Notify::new());
    let waited_for = gate.clone();
    let slow = Agent::new(AgentCard::new("Slow", ""), async move |job: Job| {
        job.write("Hel")?;
        waited_for.notified().await;
        job.write("lo")?;
        Ok(serde_json::json!({"total": 731}))
    });
    let server = meshling::http::Listening::on("127.0.0.1:0", slow).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let mut child =
        meshling(&format!("ask {} go", server.url())).current_dir(&folder).spawn().unwrap();
    let (mut stdout, mut first, mut rest) = (child.stdout.take().unwrap(), [0; 3], String::new());
    stdout.read_exact(&mut first).await.unwrap();
    gate.notify_one();
    stdout.read_to_string(&mut rest).await.unwrap();
    assert_eq!((&first, rest.as_str()), (b"Hel", "lo\n{\"total\":731}\n"));
    assert!(child.wait().await.unwrap().success());
}
