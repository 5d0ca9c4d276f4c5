//! Two agents on one store.

use std::{sync::Arc, time::Duration};

use meshling_a2a_http::{
    Agent, AgentCard, Answer, BoxError, Client, Event, Events, Job, TaskState, store::SharedStore,
};
use tokio::sync::Notify;

fn replica(store: impl SharedStore, gate: &Arc<Notify>) -> (Agent, Client) {
    let gate = gate.clone();
    let handler = async move |job: Job| -> Result<Answer, BoxError> {
        match (job.text().as_str(), job.last_checkpoint()) {
            ("ask", _) => return Ok(Answer::question("which one?")),
            (_, Some(step)) => return Ok(format!("resumed at {step}").into()),
            (text, None) => job.write(format!("{text}\0, "))?,
        }
        job.checkpoint(7).await?;
        job.progress("at the gate");
        gate.notified().await;
        Ok("done".into())
    };
    let agent = Agent::new(AgentCard::new("Replica", ""), handler.clone())
        .with_resume(handler)
        .with_shared_store(store)
        .with_limits(|limits| limits.drain = Duration::ZERO);
    (agent.clone(), Client::new(agent, "http://agent.test"))
}

/// Starts a task, and returns its ID once it is at the gate.
async fn begin(client: &Client, message: impl Into<meshling_a2a_http::Message>) -> String {
    let mut events = client.stream(message).await.unwrap();
    loop {
        if let Event::StatusUpdate(update) = events.next().await.unwrap().unwrap() {
            return update.task_id;
        }
    }
}

async fn text_and_state(mut events: Events) -> (String, TaskState) {
    let mut reply = None;
    while let Some(event) = events.next().await {
        reply = Some(event.unwrap().folded_into(reply));
    }
    reply.map(|reply| (reply.text(), reply.state())).unwrap()
}

pub(crate) async fn any_replica_reads_streams_continues_and_cancels(stores: [impl SharedStore; 2]) {
    let gate = Arc::default();
    let [(one, first), (other, second)] = stores.map(|store| replica(store, &gate));

    let question = second.send("ask").await.unwrap();
    let id = begin(&first, question.follow_up("blue")).await;
    assert_eq!((one.running(), other.running()), (1, 0));
    let task = second.get(&id).await.unwrap();
    assert_eq!(
        (task.status.state, task.artifacts[0].text()),
        (TaskState::Working, "blue\0, ".into())
    );
    assert!(!second.send(question.follow_up("red")).await.unwrap_err().may_have_run());
    let followed = second.subscribe(&id).await.unwrap();
    gate.notify_one();
    assert_eq!(text_and_state(followed).await, ("blue\0, done".into(), TaskState::Completed));

    let id = begin(&first, "endless").await;
    assert_eq!(second.cancel(&id).await.unwrap().status.state, TaskState::Canceled);
    assert_eq!(first.get(&id).await.unwrap().status.state, TaskState::Canceled);
}

pub(crate) async fn a_task_that_is_handed_over_goes_on_from_its_checkpoint(
    stores: [impl SharedStore; 2],
) {
    let [(closing, first), (_, second)] = stores.map(|store| replica(store, &Arc::default()));
    let id = begin(&first, "long").await;
    let followed = second.subscribe(&id).await.unwrap();
    closing.drain().await;
    assert_eq!(
        text_and_state(followed).await,
        ("long\0, resumed at 7".into(), TaskState::Completed)
    );
}
