//! One agent on several members.

use std::{collections::HashSet, sync::Arc};

use meshling_a2a_http::{Agent, AgentCard, Answer, Job, MemoryStore, TaskState};
use meshling_dev::DevMesh;
use meshling_session::{Mesh, Serving};
use tokio::sync::Semaphore;

use crate::support::{bare_mesh, soon};

/// It answers with its name, after a question or the gate if it is told to.
fn replica(name: usize, gate: &Arc<Semaphore>) -> Agent {
    let gate = gate.clone();
    Agent::new(AgentCard::new("Replica", ""), async move |job: Job| {
        match job.text().as_str() {
            "ask" => return Ok(Answer::question(name.to_string())),
            "gate" => drop(gate.acquire().await?),
            _ => {}
        }
        Ok(name.to_string().into())
    })
}

async fn announce(dev: &DevMesh, agent: Agent) -> (Mesh, Serving) {
    let mesh = dev.join().await.unwrap();
    let serving = mesh.accept_a2a("helper", agent).announce().await.unwrap();
    (mesh, serving)
}

#[tokio::test]
async fn conversations_spread_and_each_goes_on_where_it_began_even_from_another_client() {
    let (dev, gate) = (bare_mesh().await, Arc::new(Semaphore::new(0)));
    let mut replicas = Vec::new();
    for name in 0..3 {
        replicas.push(announce(&dev, replica(name, &gate)).await);
    }
    let folder = tempfile::tempdir().unwrap();
    let join = || dev.member().state_dir(folder.path()).join();
    let caller = join().await.unwrap();
    let mut questions = Vec::new();
    for _ in 0..12 {
        questions.push(caller.agent("helper").send("ask").await.unwrap());
    }
    let began_at: HashSet<_> = questions.iter().map(|question| question.text()).collect();
    assert_eq!(began_at.len(), 3);

    for question in &questions[..6] {
        let done = caller.agent("helper").send(question.follow_up("go on")).await.unwrap();
        let next = caller.agent("helper").send(done.follow_up("and now")).await.unwrap();
        assert_eq!([done.text(), next.text()], [question.text(), question.text()]);
    }

    // A new process knows of no task's replica, and must search.
    caller.close().await;
    let agent = join().await.unwrap().agent("helper");
    for question in &questions[6..] {
        assert_eq!(agent.send(question.follow_up("go on")).await.unwrap().text(), question.text());
    }
    assert!(agent.get("absent").await.unwrap_err().to_string().contains("no such task"));
}

#[tokio::test]
async fn a_closing_replica_finishes_its_task_and_leaves_new_ones_and_answers_to_the_other() {
    let (dev, gate, store) =
        (bare_mesh().await, Arc::new(Semaphore::new(0)), MemoryStore::default());
    let (leaving, serving) =
        announce(&dev, replica(0, &gate).with_shared_store(store.clone())).await;
    let agent = dev.join().await.unwrap().agent("helper");
    let questions = [agent.send("ask").await.unwrap(), agent.send("ask").await.unwrap()];
    let slow = agent.start("gate").await.unwrap();
    let _staying = announce(&dev, replica(1, &gate).with_shared_store(store)).await;

    let meanwhile = async {
        assert_eq!(agent.send("new").await.unwrap().text(), "1");
        assert_eq!(agent.send(questions[0].follow_up("go on")).await.unwrap().text(), "1");
        let mut events = agent.subscribe(&slow.task().unwrap().id).await.unwrap();
        gate.add_permits(1);
        while events.next().await.unwrap().unwrap().state() != Some(TaskState::Completed) {}
    };
    soon(async { tokio::join!(biased; serving.close(), meanwhile) }).await;
    leaving.close().await;
    assert_eq!(agent.get(&slow.task().unwrap().id).await.unwrap().text(), "0");
    assert_eq!(agent.send(questions[1].follow_up("go on")).await.unwrap().text(), "1");
}

#[tokio::test]
async fn a_task_whose_replica_is_away_is_not_reported_absent_on_anothers_word() {
    let (dev, gate, store) =
        (bare_mesh().await, Arc::new(Semaphore::new(0)), MemoryStore::default());
    let (restarting, serving) = announce(&dev, replica(0, &gate).with_store(store.clone())).await;
    let agent = dev.join().await.unwrap().agent("helper");
    let id = agent.send("ask").await.unwrap().task().unwrap().id.clone();
    let _other = announce(&dev, replica(1, &gate)).await;
    serving.close().await;
    assert!(agent.get(&id).await.unwrap_err().to_string().contains("cannot be reached"));

    let back = async { restarting.accept_a2a("helper", replica(0, &gate).with_store(store)).await };
    let (task, _serving) = soon(async { tokio::join!(biased; agent.wait(&id), back) }).await;
    assert_eq!(task.unwrap().status.state, TaskState::InputRequired);
}
