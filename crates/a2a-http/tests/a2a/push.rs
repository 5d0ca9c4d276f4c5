//! Push notifications, with a carrier that dials nothing.

use std::time::Duration;

use http::{HeaderMap, Request, Response};
use meshling_a2a_http::{
    Agent, Body, BoxError, Dialect, Error, Interface, MemoryStore, PushConfig, TaskState,
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};

use crate::support::{Condition, Link, SECOND, agent, client_named, client_of, started};

struct Posted {
    headers: HeaderMap,
    body: bytes::Bytes,
    status: oneshot::Sender<u16>,
}

fn pushing(agent: Agent) -> (Agent, mpsc::UnboundedReceiver<Posted>) {
    let (posts, posted) = mpsc::unbounded_channel();
    let carrier = tower::service_fn(move |request: Request<Body>| {
        let posts = posts.clone();
        async move {
            let ((head, body), (status, answer)) = (request.into_parts(), oneshot::channel());
            posts
                .send(Posted { headers: head.headers, body: body.bytes(usize::MAX).await?, status })
                .ok();
            Ok::<_, BoxError>(Response::builder().status(answer.await?).body(Body::default())?)
        }
    });
    (agent.with_push_through(carrier), posted)
}

fn webhook() -> PushConfig {
    PushConfig::new("http://hook.test/a").with_token("sesame").with_authorization("Bearer", "key")
}

/// Answers the next notification with `status`, and gives the state that it told of.
async fn receive(posted: &mut mpsc::UnboundedReceiver<Posted>, status: u16) -> Option<TaskState> {
    let post = timeout(Duration::from_hours(2), posted.recv()).await.ok()??;
    assert_eq!(post.headers["authorization"], "Bearer key");
    let stranger = webhook().with_token("other").read(&post.headers, &post.body);
    assert!(matches!(stranger, Err(Error::WrongToken)));
    post.status.send(status).unwrap();
    webhook().read(&post.headers, &post.body).unwrap().state()
}

#[tokio::test(start_paused = true)]
async fn a_webhook_hears_of_each_question_and_of_the_end_on_every_interface() {
    let interfaces: [fn(&_) -> _; 3] = [
        |_| None,
        |_| Some(Interface::json_rpc("http://agent.test", Dialect::V0_3)),
        |card: &meshling_a2a_http::AgentCard| {
            card.interfaces().into_iter().find(|it| it.binding == "HTTP+JSON")
        },
    ];
    for interface in interfaces {
        let (agent, mut posted) = pushing(agent());
        let client =
            client_named("ann", &agent).with_interface(interface).with_push_config(webhook());
        assert!(client.card().await.unwrap().pushes());
        let question = client.send("ask").await.unwrap();
        let id = &question.task().unwrap().id;
        assert_eq!(receive(&mut posted, 200).await, Some(TaskState::InputRequired));

        client.start(question.follow_up("3")).await.unwrap();
        let unwanted =
            client.set_push_config(id, &PushConfig::new("http://hook.test/b")).await.unwrap();
        assert_eq!(client.push_config(id, &unwanted.id).await.unwrap(), unwanted);
        assert_eq!(client.push_configs(id).await.unwrap().len(), 2);
        assert!(client_named("bob", &agent).push_configs(id).await.is_err());
        for _ in 0..2 {
            client.delete_push_config(id, &unwanted.id).await.unwrap();
        }
        assert_eq!(receive(&mut posted, 204).await, Some(TaskState::Completed));
        assert_eq!(receive(&mut posted, 200).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_retried_ever_more_slowly_and_a_refusal_is_not() {
    let (agent, mut posted) = pushing(agent());
    let client = client_of(&agent).with_push_config(webhook());
    client.send("0").await.unwrap();
    let (since, mut attempts) = (Instant::now(), 0);
    while receive(&mut posted, 503).await.is_some() {
        attempts += 1;
    }
    assert_eq!(attempts, 12);
    assert!(since.elapsed() > Duration::from_hours(5));

    client.send("0").await.unwrap();
    assert!(receive(&mut posted, 403).await.is_some() && receive(&mut posted, 200).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_notification_that_a_dead_replica_was_sending_is_sent_by_the_next() {
    let store = MemoryStore::default();
    let link = Link::to(&store);
    let (dying, mut unanswered) = pushing(agent().with_shared_store(link.clone()));
    client_of(&dying).with_push_config(webhook()).send("0").await.unwrap();
    let _in_flight = unanswered.recv().await.unwrap();
    link.set(Condition::Down);

    let (restarted, mut posted) = pushing(agent().with_shared_store(store));
    restarted.start();
    assert_eq!(receive(&mut posted, 200).await, Some(TaskState::Completed));
    assert_eq!(receive(&mut posted, 200).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_webhook_that_is_set_a_moment_too_late_still_hears_of_the_end_or_the_question() {
    for (text, state) in [("0", TaskState::Completed), ("ask", TaskState::InputRequired)] {
        let (agent, mut posted) = pushing(agent());
        let client = client_of(&agent);
        client.set_push_config(&started(&client, text).await, &webhook()).await.unwrap();
        assert_eq!(timeout(SECOND, receive(&mut posted, 200)).await.unwrap(), Some(state));
    }
}

#[tokio::test(start_paused = true)]
async fn a_webhook_that_cannot_be_used_is_refused_before_any_work() {
    let unsupported = client_of(&agent()).with_push_config(webhook()).send("0").await;
    assert!(matches!(unsupported, Err(Error::Rpc { code: -32003, .. })));

    // No task here ever ends, so nothing is dialed even if a check is missing.
    let guarded = agent().with_push();
    for config in [
        PushConfig::new("http://127.0.0.1:9/"),
        PushConfig::new("http://[::1]:9/"),
        PushConfig::new("file:///etc/passwd"),
        webhook().with_token("two\r\nlines"),
        webhook().with_token("x".repeat(20_000)),
    ] {
        let refusal = client_of(&guarded).with_push_config(config.clone()).start("forever").await;
        assert!(matches!(refusal, Err(Error::Rpc { code: -32602, .. })), "{config:?}");
    }
    assert_eq!(guarded.running(), 0);

    let (agent, _posted) = pushing(agent());
    let client = client_of(&agent);
    let id = started(&client, "forever").await;
    for number in 0..11 {
        let set = client
            .set_push_config(&id, &PushConfig::new(format!("http://hook.test/{number}")))
            .await;
        assert_eq!(set.is_ok(), number < 10);
    }
    assert!(!format!("{:?}", webhook()).contains("sesame"));
}

#[tokio::test(start_paused = true)]
async fn one_callers_silent_webhook_holds_up_nobody_elses() {
    let (agent, mut posted) = pushing(agent());
    let greedy =
        client_named("bob", &agent).with_push_config(PushConfig::new("http://silent.test"));
    for _ in 0..600 {
        greedy.send("0").await.unwrap();
    }
    client_named("ann", &agent).with_push_config(webhook()).send("0").await.unwrap();
    let (since, mut unanswered) = (Instant::now(), Vec::new());
    while unanswered.last().is_none_or(|post: &Posted| !post.headers.contains_key("authorization"))
    {
        unanswered.push(posted.recv().await.unwrap());
    }
    assert_eq!((unanswered.len(), since.elapsed()), (65, Duration::ZERO));
}
