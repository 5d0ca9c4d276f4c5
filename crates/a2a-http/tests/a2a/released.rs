//! One task at three stages, in `testdata/released`, as the first release stored it.

use http::Request;
use meshling_a2a_http::{
    Agent, AgentCard, Body, Client, Content, Error, Job, MemoryStore, Reply, Requester, TaskState,
    TaskStore,
};
use serde_json::{Value, json};
use tower::ServiceExt;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/released/tasks");
const ID: &str = "c84858be-b14a-46cb-befa-0377d0b4b160";
const OWNER: &str = "12D3KooWM6RRvfYsZFkBk5VkAiG7VtRdE2aicNAuC1qxifszMUtS";

fn stored(stage: &str) -> Value {
    std::fs::read_to_string(format!("{FOLDER}/{stage}.json")).unwrap().parse().unwrap()
}

/// A client of an agent that has started on a store with the task at `stage`.
async fn after_upgrade(stage: &str, requester: &'static str) -> Client {
    let store = MemoryStore::default();
    store.save(serde_json::from_value(stored(stage)).unwrap()).await.unwrap();
    let first_request = async |job: Job| Ok(job.task().history[0].text());
    let agent = Agent::new(AgentCard::new("Librarian", ""), first_request).with_store(store);
    let naming = agent.map_request(move |mut request: Request<Body>| {
        request.extensions_mut().insert(Requester(requester.into()));
        request
    });
    Client::new(naming, "http://agent.test")
}

#[tokio::test]
async fn a_released_task_that_has_ended_reads_whole_and_is_still_its_owners_alone() {
    let task = after_upgrade("completed", OWNER).await.get(ID).await.unwrap();
    assert_eq!(json!(task), stored("completed")["task"]);
    assert_eq!(task.text(), "Here it is: March");
    assert_eq!(task.artifacts[0].parts[0].content, Content::Raw(vec![0, 255, 254].into()));

    let stranger = after_upgrade("completed", "someone else").await;
    assert!(matches!(stranger.get(ID).await, Err(Error::Rpc { code: -32001, .. })));
}

#[tokio::test]
async fn a_released_task_that_was_waiting_goes_on_and_one_that_was_working_has_failed() {
    let client = after_upgrade("input-required", OWNER).await;
    let question = Reply::Task(client.get(ID).await.unwrap());
    assert_eq!(question.text(), "Which report?");
    assert_eq!(client.send(question.follow_up("March")).await.unwrap().text(), "Find a report");

    let cut_short = after_upgrade("working", OWNER).await.get(ID).await.unwrap();
    assert_eq!(cut_short.status.state, TaskState::Failed);
}
