use std::time::Duration;

use http::{Request, Response};
use meshling_swarmd::{AgentDirectory, Credentials, Environment, Error, Swarmd};
use serde_json::json;

use crate::fake::*;

const WHO: [(&str, &str); 2] = [("SWARMD_AGENT_ID", "me"), ("SWARMD_CLIENT_SECRET", "hunter2\n")];

/// Only ever built, never called: the default URLs are real hosts.
fn built(variables: &[(&str, &str)]) -> Result<Swarmd, String> {
    let (builder, _) = Fake::builder(|_| None);
    builder
        .environment(variables.iter().copied().collect())
        .build()
        .map_err(|error| error.to_string())
}

#[test]
fn the_environment_gives_settings_or_an_error_that_names_the_variable() {
    assert_eq!(built(&WHO).unwrap().base_url().unwrap(), "https://api.dev.swarmd.ai");
    assert_eq!(built(&[("SWARMD_AGENT_ID", " ")]).unwrap().agent_id(), None);
    assert_eq!(built(&WHO[..1]).unwrap_err(), "set SWARMD_CLIENT_SECRET");
    for wrong in [
        ("SWARMD_BASE_URL", BASE),
        ("SWARMD_TOKEN_URL", BASE),
        ("SWARMD_MAX_RETRIES", "0"),
        ("SWARMD_TIMEOUT", "1.5"),
    ] {
        assert!(built(&[WHO[0], WHO[1], wrong]).unwrap_err().contains(wrong.0));
    }
    let waiting = built(&[("SWARMD_BASE_URL", BASE), ("SWARMD_TOKEN_URL", BASE)]).unwrap();
    waiting.configure(Credentials::new("me", "s")).unwrap();
    assert_eq!(waiting.base_url().unwrap(), BASE);
    let renamed = Environment::from_iter([("ACME_AGENT_ID", "other"), ("ACME_CLIENT_SECRET", "s")])
        .with_prefix("ACME");
    assert_eq!(
        Swarmd::builder().environment(renamed).build().unwrap().agent_id().unwrap(),
        "other"
    );
}

#[test]
fn an_env_file_reads_the_same_however_it_was_saved_and_its_errors_quote_no_secret() {
    let read = |text: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let environment = Environment::from_iter([WHO[1]]).with_file(&file)?;
        Swarmd::builder().environment(environment).build().map(|swarmd| swarmd.agent_id().unwrap())
    };
    for text in [
        "SWARMD_AGENT_ID=me",
        "\u{feff}SWARMD_AGENT_ID=me\r\n",
        "# who\r\n\r\nexport SWARMD_AGENT_ID = \"me\" # us\r\n",
    ] {
        assert_eq!(read(text).unwrap(), "me");
    }
    for (text, id) in [
        ("A=My App\rKEY='1\r2'\rSWARMD_AGENT_ID=a$b#c\\d # e", "a$b#c\\d"),
        ("SWARMD_AGENT_ID='${a} '", "${a}"),
    ] {
        assert_eq!(read(text).unwrap(), id);
    }
    for line in [
        "SWARMD_CLIENT_SECRET: hunter2",
        "SWARMD_CLIENT_SECRET='hunter2",
        "SWARMD_CLIENT_SECRET=${hunter2}",
    ] {
        let error = read(&format!("A=1\r\n\r\n{line}")).unwrap_err().to_string();
        assert!(error.contains("line 3") && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn handles_follow_a_reconfiguration_and_the_limits_carry_over() {
    let (builder, fake) = Fake::builder(|seen| match seen.name() {
        "subscriptions" => ok(json!([agent_row(1, &seen.url)])),
        "refresh-card" => after(3600, status(200)),
        _ => None,
    });
    let limits = Environment::from_iter([("SWARMD_TIMEOUT", "7"), ("SWARMD_MAX_RETRIES", "2")]);
    let swarmd = builder.environment(limits).build().unwrap();
    let (tools, directory) = (swarmd.mcp_at(id(1)), AgentDirectory::new(&swarmd));
    directory.start().await;
    assert!(matches!(tools.tools().await.map_err(Error::from), Err(Error::NotConfigured)));
    assert!(
        swarmd.configure(Credentials::new("me", "s")).unwrap_err().to_string().contains("base_url")
    );

    swarmd.configure(credentials()).unwrap();
    tools.tools().await.unwrap();
    swarmd.configure(Credentials::new("me", "rotated")).unwrap();
    tools.tools().await.unwrap();
    assert!(fake.seen("token")[1].body.contains("=rotated&") && fake.count("initialize") == 1);

    swarmd
        .configure(
            Credentials::new("a/b", "s").urls("https://new.test/v", "https://new.test/token"),
        )
        .unwrap();
    tools.tools().await.unwrap();
    assert_eq!(
        fake.seen("tools/list")[2].url,
        format!("https://new.test/v/relay/v1/mcp-servers/{}/mcp", id(1))
    );
    pass(61).await;
    assert_eq!(
        directory.agents()[0].name,
        "https://new.test/v/registry/v1/agents/a%2Fb/subscriptions?page=0&size=100"
    );

    assert!(swarmd.refresh_card().await.unwrap_err().to_string().contains("within 7s"));
    assert_eq!(fake.count("refresh-card"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_secret_is_replaced_while_it_asks_for_a_token_goes_on_with_the_new_one() {
    let (swarmd, _) =
        Fake::start(|seen| after(2, status(401)).filter(|_| seen.body.contains("hunter2")));
    let rotate = async {
        pass(1).await;
        swarmd.configure(Credentials::new("me", "rotated"))
    };
    tokio::try_join!(swarmd.subscriptions(), rotate).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_call_under_way_finishes_as_the_agent_that_began_it() {
    let (swarmd, fake) = Fake::start(|seen| {
        after(2, status(503)).filter(|_| seen.name() == "subscriptions" && seen.nth == 0)
    });
    let replace = async {
        pass(1).await;
        swarmd.configure(
            Credentials::new("other", "s").urls("https://new.test", "https://new.test/token"),
        )
    };
    tokio::try_join!(swarmd.subscriptions(), replace).unwrap();
    assert_eq!(fake.headers("subscriptions", "authorization"), ["Bearer api-0"; 2]);
}

#[tokio::test(start_paused = true)]
async fn nothing_that_can_be_printed_shows_a_secret() {
    let echo = |seen: &Seen| {
        Some(Ok(Response::builder()
            .status(400)
            .body(json!({"error": seen.body}).to_string().into())
            .unwrap()))
    };
    let (builder, _) = Fake::builder(move |seen| echo(seen).filter(|_| seen.nth > 0));
    let builder = builder
        .credentials(credentials())
        .environment([WHO[1], ("OPENAI_API_KEY", "sk-key")].into_iter().collect());
    let before = format!("{builder:?}");
    let swarmd = builder.timeout(Duration::from_secs(1)).build().unwrap();
    let (token, error) =
        (swarmd.platform().token().await.unwrap(), swarmd.relay().token().await.unwrap_err());
    let shown = format!(
        "{before} {swarmd:?} {token:?} {error} {error:?} {:?} {:?}",
        swarmd.mcp_at(id(1)),
        swarmd.models().unwrap()
    );
    assert!(
        ["hunter2", "whsec", "sk-key", token.expose()].iter().all(|secret| !shown.contains(secret)),
        "{shown}"
    );
}

#[tokio::test(start_paused = true)]
async fn with_a_gateway_no_model_call_goes_direct_or_leaves_the_gateway() {
    let chat =
        |path| Request::post(path).header("authorization", "Bearer theirs").body("{}").unwrap();
    let direct = [
        ("OPENAI_API_KEY", "sk-key"),
        ("OPENAI_TEMPERATURE", "0.5"),
        ("SWARMD_LLM_GATEWAY_ID", "g1"),
    ];
    let (builder, fake) = Fake::builder(|_| None);
    let swarmd = builder.environment(direct.into_iter().collect()).build().unwrap();
    let models = swarmd.models().unwrap();
    assert_eq!((models.model(), models.temperature()), ("gpt-4o", Some(0.5)));
    assert!(matches!(models.send(chat("/chat/completions")).await, Err(Error::NotConfigured)));

    swarmd.configure(credentials()).unwrap();
    assert!(matches!(models.send(chat("/%2e%2e/../registry")).await, Err(Error::Config(_))));
    assert!(fake.all().is_empty());
    models.send(chat("https://elsewhere.test/chat/completions")).await.unwrap();
    let sent = &fake.seen("completions")[0];
    assert_eq!(
        (&*sent.url, sent.header("authorization")),
        ("https://api.test/llm/v1/g1/chat/completions", "Bearer api-0")
    );

    let (builder, fake) = Fake::builder(|_| None);
    let swarmd = builder.environment(direct[..1].iter().copied().collect()).build().unwrap();
    swarmd.models().unwrap().send(chat("/chat/completions")).await.unwrap();
    assert_eq!(fake.headers("completions", "authorization"), ["Bearer sk-key"]);
    assert!(
        built(&WHO).unwrap().models().unwrap_err().to_string().contains("SWARMD_LLM_GATEWAY_ID")
    );
}
