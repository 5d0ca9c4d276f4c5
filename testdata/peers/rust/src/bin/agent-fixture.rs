//! Both ends of A2A, for the official SDK and the official kit to meet.
//!
//! `serve [1.0]` prints its URL and its public keys. `call URL KEYS` prints what it has heard.

use anyhow::{Context, Result, bail};
use axum::{Extension, Router, body::Bytes, http::HeaderMap, routing::post};
use meshling::{
    a2a::{
        Agent, AgentCard, Answer, Client, Content, Job, Part, PushConfig, Requester, SigningKey,
        TaskQuery, TrustedKeys,
    },
    http::{Body, BoxError, Direct, Listening},
    json,
};
use tokio::{net::TcpListener, sync::mpsc};
use tower::ServiceExt;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve"] => serve(|agent| agent).await,
        ["serve", "1.0"] => serve(Agent::without_v0_3).await,
        ["call", url, keys @ ..] => call(url, keys.first().copied()).await,
        _ => bail!("say serve or call"),
    }
}

async fn serve(change: fn(Agent) -> Agent) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let key = SigningKey::from_pem("fixture", rcgen::KeyPair::generate()?.serialize_pem())?;
    let ready = json!({"url": url, "keys": key.public_keys()});

    // The kit names webhooks on the internet too.
    let direct = Direct::default();
    let loopback_only = tower::service_fn(move |request: axum::http::Request<Body>| {
        let direct = direct.clone();
        async move {
            match request.uri().host() {
                Some("127.0.0.1" | "localhost") => Ok(direct.oneshot(request).await?),
                _ => Err(BoxError::from("only loopback is dialed")),
            }
        }
    });
    let card = AgentCard::new("Fixture", "Does as its message's ID says. Ünïcode is signed too.")
        .with_extension("urn:fixture:spare", "Changes nothing.", false);
    let agent = Agent::new(card.clone(), act)
        .with_push_through(loopback_only)
        .with_extended_card(card.with_skill("secret", "For callers with a name."))
        .with_signed_card(&url, key)?;
    let named =
        Router::new().fallback_service(change(agent)).layer(Extension(Requester("tester".into())));
    let server = Listening::with(listener, named)?;
    println!("{ready}");
    server.closed().await;
    Ok(())
}

/// The kit says what it wants by the start of a message's ID.
async fn act(job: Job) -> Result<Answer, BoxError> {
    let file = |content: Content| {
        let mut file = Part::from(content);
        file.filename = Some("output.txt".into());
        file.media_type = Some("text/plain".into());
        Answer::from(file)
    };
    let wants = |prefix| job.message().message_id.starts_with(prefix);
    Ok(match () {
        () if wants("tck-input-required") || job.text() == "ask" => Answer::question("which one?"),
        () if wants("tck-message-response") || job.text() == "hello" => {
            Answer::message(["Direct message response"])
        }
        () if wants("tck-reject-task") => Answer::rejected("rejected"),
        () if wants("tck-artifact-text") => "Generated text content".into(),
        () if wants("tck-artifact-data") => json!({"key": "value", "count": 42}).into(),
        () if wants("tck-artifact-file-url") => {
            file(Content::Url("https://example.com/output.txt".into()))
        }
        () if wants("tck-artifact-file") || wants("tck-stream-artifact-file") => {
            file(Content::Raw("tck".into()))
        }
        () if wants("tck-stream-artifact-text") => "Streamed text content".into(),
        () if wants("tck-stream-artifact-chunked") => {
            job.write("chunk-1 ")?;
            "chunk-2".into()
        }
        () if wants("test-resubscribe-message-id") => {
            tokio::time::sleep(std::time::Duration::from_secs(4)).await;
            ().into()
        }
        () if job.text() == "forever" => std::future::pending().await,
        () => {
            job.text().split(' ').try_for_each(|word| job.write(format!("<{word}>")))?;
            ().into()
        }
    })
}

async fn call(url: &str, keys: Option<&str>) -> Result<()> {
    let (posts, mut posted) = mpsc::unbounded_channel();
    let receive = async move |headers: HeaderMap, body: Bytes| drop(posts.send((headers, body)));
    let receiver =
        Listening::on("127.0.0.1:0", Router::new().route("/hook", post(receive))).await?;
    let webhook = PushConfig::new(format!("{}/hook", receiver.url())).with_token("sesame");

    let mut agent = Client::direct(url)?;
    if let Some(keys) = keys {
        agent = agent.trusting(TrustedKeys::from_json(keys)?);
    }
    let question = agent.send("ask").await?;
    let id = &question.task().context("there is no task")?.id;
    let set = agent.set_push_config(id, &webhook).await?;
    let webhooks =
        [agent.push_configs(id).await?, vec![agent.push_config(id, &set.id).await?]].concat();
    agent.delete_push_config(id, &set.id).await?;
    let left = agent.push_configs(id).await?.len();

    agent.clone().with_push_config(webhook.clone()).start("one two").await?;
    let mut pushed = None;
    while !pushed.as_ref().is_some_and(|reply: &meshling::a2a::Reply| reply.state().is_terminal()) {
        let (headers, body) = posted.recv().await.context("the receiver has closed")?;
        pushed = Some(webhook.read(&headers, &body)?.folded_into(pushed));
    }

    let (mut query, mut listed) =
        (Some(TaskQuery::default().with_page_size(1).with_artifacts()), Vec::new());
    while let Some(asked) = query {
        let Ok(page) = agent.list(&asked).await else { break };
        listed.extend(page.tasks.iter().map(|task| task.text()));
        query = asked.after(&page);
    }
    let are_ours = webhooks.iter().map(|config| config.url == webhook.url).collect::<Vec<_>>();
    let pushed = pushed.map(|reply| reply.text());
    println!("{}", json!({"webhooks": are_ours, "left": left, "pushed": pushed, "listed": listed}));
    Ok(())
}
