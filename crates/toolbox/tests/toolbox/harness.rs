//! The other ways of serving a toolbox, as its own client sees them.

use std::{fs, sync::atomic::Ordering};

use http::Request;
use meshling_a2a_http::Listening;
use meshling_carrier::{Body, Http};
use meshling_connections::{Connections, credentials::Credentials};
use meshling_dev::DevSwarmd;
use meshling_mcp_relay::{Client, Error, Functions, Handlers, Session};
use meshling_toolbox::{Builder, Toolbox};
use serde_json::{Value, json};

use crate::library::Library;

const TOKEN: &str = "a-token-of-some-length";

async fn serve(builder: Builder) -> Listening {
    builder.build().serve_http("127.0.0.1:0", TOKEN).await.unwrap()
}

async fn connect(server: &Listening, path: &str) -> Result<Client, Error> {
    let service = tower::service_fn(async |mut request: Request<Body>| {
        request.headers_mut().insert("authorization", format!("Bearer {TOKEN}").parse().unwrap());
        Http::default().send(request).await
    });
    let url = format!("{}{path}", server.url()).parse().unwrap();
    Ok(Client::new(Session::builder().url(service, url).await?))
}

async fn tool_names(client: &Client) -> Vec<String> {
    client.tools().await.unwrap().into_iter().map(|tool| tool.name.into()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_server_is_started_ahead_of_use_unless_its_sessions_would_be_anothers() {
    let [alone, for_handlers] = [(); 2].map(|()| Library::new("a"));
    let _warming = Toolbox::builder().source(alone.group()).build();
    let original = Toolbox::builder().source(for_handlers.group()).build();
    let own = original.with_handlers(Handlers::builder().build());
    own.catalog().await;
    tokio::time::sleep(std::time::Duration::from_mins(5)).await;
    assert_eq!([&alone, &for_handlers].map(|server| server.starts.load(Ordering::Relaxed)), [1, 1]);
}

#[tokio::test]
async fn a_server_that_is_filtered_out_is_not_given_the_handlers() {
    let servers = ["allowed", "other", "denied", "allowed__more"].map(Library::new);
    let builder =
        servers.iter().fold(Toolbox::builder(), |builder, server| builder.source(server.group()));
    let shared = builder.allow("allowed__m*").allow("oth").allow("den*").deny("denied__*").build();
    shared.catalog().await;
    shared.with_handlers(Handlers::builder().roots([]).build()).catalog().await;
    assert_eq!(servers.map(|server| server.starts.load(Ordering::Relaxed)), [2, 1, 1, 1]);
}

#[tokio::test]
async fn a_member_in_another_case_does_not_slip_past_a_filter() {
    let server = serve(Toolbox::builder().source(Library::new("a").group()).deny("*secret")).await;
    let client = connect(&server, "/mcp").await.unwrap();
    let read =
        client.raw("resources/read", json!({"uri": "a://own", "URI": "a://secret"})).await.unwrap();
    assert_eq!(read["contents"][0]["text"], "a a://own");
}

#[tokio::test]
async fn a_named_harness_has_sessions_of_its_own() {
    let library = Library::new("a");
    let server = serve(Toolbox::builder().source(library.group())).await;
    for (path, starts) in
        [("/mcp/ann", 1), ("/mcp/ann", 1), ("/mcp/bob", 2), ("/mcp", 3), ("/mcp", 3)]
    {
        let client = connect(&server, path).await.unwrap();
        assert!(client.about().await.unwrap().instructions.unwrap().ends_with("a__\n\nGood."));
        assert_eq!(library.starts.load(Ordering::Relaxed), starts, "{path}");
    }
}

#[tokio::test]
async fn one_server_alone_keeps_its_names_and_its_errors_and_starts_no_other() {
    let other = Library::new("a");
    let both = || Toolbox::builder().source(other.group()).source(Library::new("b").group());
    let server = serve(both().only("b")).await;
    let client = connect(&server, "/mcp").await.unwrap();
    assert_eq!(client.about().await.unwrap().instructions.unwrap(), "Good.");
    assert_eq!(client.call("make", ()).await.unwrap().text(), "b make");
    assert!(matches!(
        client.call("make", json!({"fails": true})).await,
        Err(Error::Rpc { code: -32601, .. })
    ));

    let server = serve(both().only("b").deny("make")).await;
    let client = connect(&server, "/mcp").await.unwrap();
    assert!(client.tools().await.unwrap().is_empty() && client.call("make", ()).await.is_err());
    assert_eq!(client.prompts().await.unwrap()[0].name, "greet");
    assert_eq!(other.starts.load(Ordering::Relaxed), 0);
}

#[tokio::test]
async fn three_tools_search_swarmd_and_any_other_source_within_the_filters() {
    let platform = DevSwarmd::start().await.unwrap();
    let builder = Toolbox::builder()
        .source(Functions::new().tool("local", "", async |(), _| Ok(1)))
        .source(Library::new("a").group())
        .source(platform.join().unwrap());
    let server = serve(builder.deny("echo").progressive()).await;
    let client = connect(&server, "/mcp").await.unwrap();
    assert_eq!(tool_names(&client).await, ["local", "find_tools", "describe_tool", "call_tool"]);
    let ask = async |tool, arguments| client.call(tool, arguments).await.unwrap();

    let all: Value = ask("find_tools", json!({"limit": 1, "offset": 1})).await.parse().unwrap();
    let add = &all["tools"][0]["name"];
    assert!(all["total"] == 2 && add.as_str().unwrap().ends_with("_add"), "{all}");
    assert_eq!(
        ask("call_tool", json!({"name": add, "arguments": {"a": 2, "b": 3}})).await.text(),
        "5"
    );
    let found: Value = ask("find_tools", json!({"query": "BOOK"})).await.parse().unwrap();
    assert_eq!(found["tools"], json!([{"name": "a__make", "description": "Binds a book."}]));
    let described: Value = ask("describe_tool", json!({"name": "a__make"})).await.parse().unwrap();
    assert_eq!(
        (&described["inputSchema"]["type"], &described["serverInstructions"]),
        (&json!("object"), &json!("Good."))
    );
    for tool in ["describe_tool", "call_tool"] {
        assert!(ask(tool, json!({"name": "echo", "arguments": {"prompt": "hi"}})).await.is_error());
    }
    assert_eq!(ask("a__make", json!({})).await.text(), "a make");
}

#[tokio::test]
async fn a_workspaces_permissions_and_personal_logins_cover_resources_and_prompts() {
    let far = serve(Toolbox::builder().source(Library::new("a").group()).only("a")).await;
    let server =
        |id, rest| format!("{{id: {id}, transport: http, endpoint: '{}/mcp', {rest}}}", far.url());
    let folder = tempfile::tempdir().unwrap();
    let workspace = format!(
        "apiVersion: swarmkit/v1\nkind: Workspace\nmetadata: {{id: test, name: Test}}\n\
         credentials: {{key: {{source: env, config: {{env: KEY}}}}, own: {{source: oauth, identity: per-user, config: {{}}}}}}\n\
         mcp_servers: [{}, {}, {}]",
        server("reading", "credentials_ref: key, permission: readonly"),
        server("strict", "credentials_ref: key, permission: strict"),
        server("personal", "credentials_ref: own"),
    );
    fs::write(folder.path().join("workspace.yaml"), workspace).unwrap();
    let credentials =
        Credentials::builder(folder.path()).variables([("KEY", TOKEN)]).open().await.unwrap();
    let toolbox = Toolbox::builder().source(Connections::new(credentials)).build();

    let resources = toolbox.resources().await;
    assert_eq!(resources.items.len(), 4);
    for resource in &resources.items {
        let is_allowed = resource.source() == "workspace:reading";
        assert_eq!(toolbox.read(resource.name()).await.is_ok(), is_allowed, "{resource:?}");
    }
    assert!(toolbox.prompt("reading__greet", ()).await.is_ok());
    for (toolbox, name, reason) in [
        (toolbox.clone(), "strict__greet", "its permission is strict"),
        (toolbox.clone(), "personal__greet", "name the user"),
        (toolbox.as_user("ann"), "personal__greet", r#"no token for "ann""#),
    ] {
        let error = toolbox.prompt(name, ()).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
