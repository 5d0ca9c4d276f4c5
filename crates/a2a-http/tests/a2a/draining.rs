//! Closing an agent, and the servers in front of it.

use std::sync::Arc;

use http::Request;
use meshling_a2a_http::{Agent, AgentCard, Body, Client, Error, Job, Listening, TaskState};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};
use tower::ServiceExt;

use crate::support::{SECOND, agent, client_of, started};

#[tokio::test(start_paused = true)]
async fn draining_refuses_new_tasks_answers_about_the_others_and_waits_for_them() {
    let agent = agent();
    let client = client_of(&agent);
    let question = client.send("ask").await.unwrap();
    let [finishing, unwanted] = [started(&client, "5").await, started(&client, "forever").await];
    assert_eq!((agent.is_ready(), agent.running()), (true, 2));

    let since = Instant::now();
    let meanwhile = async {
        sleep(SECOND).await;
        assert!(!agent.is_ready());
        let refusal = client.start("0").await.unwrap_err();
        assert!(matches!(refusal, Error::Rpc { code: 1429, .. }) && !refusal.may_have_run());
        assert_eq!(client.cancel(&unwanted).await.unwrap().status.state, TaskState::Canceled);
        // Its tasks are in this process's memory, so no other could take the answer.
        assert_eq!(client.send(question.follow_up("0")).await.unwrap().text(), "end");
        let mut events = client.subscribe(&finishing).await.unwrap();
        let mut last = None;
        while let Some(event) = events.next().await {
            last = event.unwrap().state();
        }
        assert_eq!(last, Some(TaskState::Completed));
    };
    tokio::join!(agent.drain(), meanwhile);
    assert_eq!((since.elapsed().as_secs(), agent.running()), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_is_late_fails_truthfully_and_one_that_is_polled_for_can_still_be_fetched() {
    let late = agent().with_limits(|limits| limits.drain = SECOND * 3);
    let client = client_of(&late);
    let closing = async {
        sleep(SECOND).await;
        late.drain().await;
    };
    let since = Instant::now();
    let (reply, ()) = tokio::join!(client.send("forever"), closing);
    let reply = reply.unwrap();
    assert_eq!((reply.state(), since.elapsed()), (TaskState::Failed, SECOND * 4));
    assert!(reply.text().contains("stopped"));

    let polled = agent();
    let client = client_of(&polled);
    let id = started(&client, "9").await;
    tokio::select! {
        () = polled.drain() => panic!("it closed before its caller's next poll"),
        task = client.wait(&id) => assert_eq!(task.unwrap().status.state, TaskState::Completed),
    }
}

#[tokio::test]
async fn closing_a_port_waits_for_its_own_tasks_even_behind_a_layer_and_leaves_another_port_open() {
    let gate = Arc::new(Semaphore::new(0));
    let waited_for = gate.clone();
    let agent = Agent::new(AgentCard::new("", ""), async move |job: Job| {
        match job.text().as_str() {
            "gate" => drop(waited_for.acquire().await?),
            "forever" => std::future::pending().await,
            _ => {}
        }
        Ok("end")
    });
    let layered = agent.clone().map_request(|request: Request<Body>| request);
    let closing = Listening::on("127.0.0.1:0", layered).await.unwrap();
    let open = Listening::on("127.0.0.1:0", agent.clone()).await.unwrap();
    let [leaving, staying] = [&closing, &open].map(|port| Client::direct(&port.url()).unwrap());
    let endless = started(&staying, "forever").await;
    let mut events = leaving.stream("gate").await.unwrap();

    let meanwhile = async {
        assert!(!leaving.start("new").await.unwrap_err().may_have_run());
        assert!(agent.is_ready() && staying.send("new").await.is_ok());
        gate.add_permits(1);
        while events.next().await.unwrap().unwrap().state() != Some(TaskState::Completed) {}
    };
    tokio::join!(biased; closing.close(), meanwhile);
    assert_eq!(staying.cancel(&endless).await.unwrap().status.state, TaskState::Canceled);
    open.close().await;
    assert!(!agent.is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_send_outlasts_a_load_balancer_that_has_yet_to_notice_a_closing_replica() {
    let (closing, open, since) = (agent(), agent(), Instant::now());
    closing.drain().await;
    let balancer = tower::service_fn(move |request: Request<Body>| {
        if since.elapsed() < SECOND * 4 { &closing } else { &open }.clone().oneshot(request)
    });
    assert_eq!(Client::new(balancer, "http://agent.test").send("0").await.unwrap().text(), "end");
}
