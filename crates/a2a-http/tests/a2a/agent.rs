use std::sync::Arc;

use futures::TryStreamExt;
use http::Request;
use meshling_a2a_http::{
    Agent, AgentCard, Answer, Body, BoxError, Client, Dialect, Error, Event, Interface, Job,
    Listening, MemoryStore, Requester, TaskState,
};
use meshling_carrier::Turn;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};
use tower::ServiceExt;

async fn act(job: Job) -> Result<Answer, BoxError> {
    match job.text().as_str() {
        "ask" => Ok(Answer::question("which one?")),
        "blue" => Ok(format!("{} messages", job.task().history.len()).into()),
        "forever" => std::future::pending().await,
        "fail" => Err("the password is hunter2".into()),
        "panic" => panic!("on purpose"),
        "flood" => loop {
            job.write("x".repeat(1 << 20))?;
        },
        "turn" => {
            let turn = Turn::spawn(async { Turn::current() }).await?;
            Ok(json!([
                turn.correlation_id(),
                turn.task_id() == Some(&job.task().id),
                turn.context_id().is_some()
            ])
            .into())
        }
        count => {
            job.progress("counting");
            (0..count.parse()?).try_for_each(|n: u32| job.write(format!("{n},")))?;
            Ok("end".into())
        }
    }
}

fn agent() -> Agent {
    Agent::new(AgentCard::new("Actor", "Does as it is told."), act)
}

fn client_of(agent: Agent) -> Client {
    Client::new(agent, "http://agent.test")
}

async fn post(agent: &Agent, media_type: &str, body: String) -> (u16, Value) {
    let request =
        Request::post("/").header("content-type", media_type).header("x-correlation-id", "c-1");
    let response = agent.clone().oneshot(request.body(Body::from(body)).unwrap()).await.unwrap();
    let status = response.status().as_u16();
    (
        status,
        serde_json::from_slice(&response.into_body().bytes(usize::MAX).await.unwrap())
            .unwrap_or_default(),
    )
}

#[tokio::test(start_paused = true)]
async fn a_task_is_named_early_asks_its_question_and_goes_on_with_the_reply_in_both_versions() {
    let old_version = |_: &_| Some(Interface::json_rpc("http://agent.test", Dialect::V0_3));
    for client in
        [client_of(agent()), client_of(agent()).with_interface(old_version).without_streaming()]
    {
        assert_eq!(client.start("forever").await.unwrap().state(), TaskState::Working);
        let started = client.start("ask").await.unwrap();
        let (id, context) =
            started.task().map(|task| (task.id.clone(), task.context_id.clone())).unwrap();
        assert_eq!(started.state(), TaskState::InputRequired, "a quick answer needs no poll");
        let asked = client.wait(&id).await.unwrap();
        assert_eq!(
            (asked.status.state, asked.text()),
            (TaskState::InputRequired, "which one?".into())
        );

        let reply = started.follow_up("blue");
        let done = client.send(reply.clone()).await.unwrap();
        let task = done.task().unwrap();
        assert_eq!((&task.id, &task.context_id, done.text()), (&id, &context, "3 messages".into()));
        assert!(matches!(client.send(reply).await, Err(Error::Rpc { code: -32004, .. })));
    }
}

#[tokio::test]
async fn a_stream_has_every_chunk_once_even_when_its_reader_falls_behind() {
    let server = Listening::on("127.0.0.1:0", agent()).await.unwrap();
    for (count, pieces) in [(3, 3..=4), (1000, 1..=100)] {
        let stream =
            Client::direct(&server.url()).unwrap().stream(count.to_string()).await.unwrap();
        let events: Vec<_> = stream.try_collect().await.unwrap();
        let text = |event: &Event| {
            if let Event::ArtifactUpdate(update) = event {
                Some(update.artifact.text())
            } else {
                None
            }
        };
        let chunks: Vec<_> = events.iter().filter_map(text).collect();
        assert_eq!(
            chunks.concat(),
            (0..count).map(|n| format!("{n},")).collect::<String>() + "end"
        );
        assert!(
            pieces.contains(&chunks.len())
                && events.last().unwrap().state() == Some(TaskState::Completed)
        );
    }
    server.close().await;
    assert!(!Client::direct(&server.url()).unwrap().send("1").await.unwrap_err().may_have_run());
}

#[tokio::test]
async fn cancelling_a_task_or_dropping_the_agent_drops_the_handler() {
    let (alive, mut handlers) = mpsc::channel::<()>(1);
    let (begun, weak) = (Arc::new(Notify::new()), alive.downgrade());
    let beginning = begun.clone();
    let client = client_of(Agent::new(AgentCard::new("", ""), async move |job: Job| {
        let _alive = weak.upgrade();
        beginning.notify_one();
        act(job).await
    }));
    for text in ["forever", "ask"] {
        let id = client.start(text).await.unwrap().task().unwrap().id.clone();
        begun.notified().await;
        assert_eq!(client.cancel(&id).await.unwrap().status.state, TaskState::Canceled);
        assert_eq!(
            (client.get(&id).await.unwrap().status.state, alive.strong_count()),
            (TaskState::Canceled, 1)
        );
        assert!(matches!(client.cancel(&id).await, Err(Error::Rpc { code: -32002, .. })));
    }
    client.start("forever").await.unwrap();
    begun.notified().await;
    drop((client, alive));
    assert_eq!(handlers.recv().await, None);
}

#[tokio::test]
async fn a_failure_a_panic_and_a_task_past_its_limit_fail_without_telling_why() {
    for text in ["fail", "panic", "flood"] {
        let reply = client_of(agent()).send(text).await.unwrap();
        assert_eq!((reply.state(), reply.text()), (TaskState::Failed, "The agent failed.".into()));
    }
}

#[tokio::test]
async fn a_task_is_its_requesters_alone_and_the_oldest_makes_room() {
    let agent = agent().with_store(MemoryStore::new(2, 1 << 20));
    let [ann, bob] = ["ann", "bob"].map(|name| {
        let naming = agent.clone().map_request(move |mut request: Request<Body>| {
            request.extensions_mut().insert(Requester(name.into()));
            request
        });
        Client::new(naming, "http://agent.test")
    });
    let is_absent =
        |result: Result<_, Error>| matches!(result, Err(Error::Rpc { code: -32001, .. }));
    let question = ann.send("ask").await.unwrap();
    let running = ann.start("forever").await.unwrap();
    for id in [&question.task().unwrap().id, &running.task().unwrap().id] {
        assert!(
            is_absent(bob.get(id).await.map(drop)) && is_absent(bob.cancel(id).await.map(drop))
        );
        assert!(ann.get(id).await.is_ok());
    }
    assert!(is_absent(bob.send(question.follow_up("blue")).await.map(drop)));

    for _ in 0..2 {
        ann.send("0").await.unwrap();
    }
    assert!(is_absent(ann.get(&question.task().unwrap().id).await.map(drop)));
    assert!(ann.get(&running.task().unwrap().id).await.is_ok());
}

#[tokio::test]
async fn a_task_that_was_left_working_in_the_store_has_failed() {
    let store = MemoryStore::default();
    let task = json!({"task": {"id": "t", "status": {"state": "working"}}});
    meshling_a2a_http::TaskStore::save(&store, serde_json::from_value(task).unwrap())
        .await
        .unwrap();
    assert_eq!(
        client_of(agent().with_store(store)).wait("t").await.unwrap().status.state,
        TaskState::Failed
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_that_never_arrives_in_full_is_given_up() {
    let stalled = Body::from_stream(futures::stream::pending::<std::io::Result<_>>());
    let request = Request::post("/").header("content-type", "application/json").body(stalled);
    assert_eq!(agent().oneshot(request.unwrap()).await.unwrap().status(), 408);
}

#[tokio::test]
async fn a_handler_and_what_it_spawns_run_in_the_requests_turn() {
    let message = json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "turn"}]});
    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}});
    let (_, answer) = post(&agent(), "application/json", call.to_string()).await;
    assert_eq!(
        answer["result"]["task"]["artifacts"][0]["parts"][0]["data"],
        json!(["c-1", true, true])
    );
}

#[tokio::test]
async fn requests_that_are_not_a2a_get_the_error_that_names_their_fault() {
    let call = |method: &str, params: Value| {
        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string()
    };
    for (body, code) in [
        ("{".into(), -32700),
        ("[1,".into(), -32700),
        ("[]".into(), -32600),
        ("7".into(), -32600),
        (call("message/shout", json!({})), -32601),
        (call("message/send", json!({"message": {"parts": []}})), -32602),
        (call("GetTask", Value::Null), -32602),
        (call("tasks/resubscribe", json!({"id": "none"})), -32001),
        (call("tasks/pushNotificationConfig/set", json!({})), -32003),
    ] {
        assert_eq!(
            post(&agent(), "application/json; charset=utf-8", body.clone()).await.1["error"]["code"],
            code,
            "{body}"
        );
    }
    assert_eq!(post(&agent(), "text/plain; json", "{}".into()).await.0, 415);
    assert_eq!(post(&agent(), "application/json", " ".repeat((8 << 20) + 1)).await.0, 413);
}
