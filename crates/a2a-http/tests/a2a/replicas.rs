//! Owners that die, stores that fail, and callers that take too much. Time is paused.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use meshling_a2a_http::{
    Agent, AgentCard, BoxError, Client, Error, Job, MemoryStore, StoredTask, TaskQuery, TaskState,
    TaskStore,
};
use tokio::time::{Instant, sleep};

use crate::support::{Condition, Link, SECOND, act, agent, client_named, client_of, started};

struct Replica {
    agent: Agent,
    client: Client,
    link: Link,
    steps: Arc<AtomicUsize>,
}

fn replicas<const N: usize>(resumes: bool) -> [Replica; N] {
    let store = MemoryStore::default();
    std::array::from_fn(|_| {
        let (link, steps) = (Link::to(&store), Arc::<AtomicUsize>::default());
        let counted = steps.clone();
        let handler = move |job| act(job, counted);
        let mut agent = Agent::new(AgentCard::new("Replica", ""), handler.clone())
            .with_shared_store(link.clone());
        if resumes {
            agent = agent.with_resume(handler);
        }
        agent.start();
        Replica { client: client_of(&agent), agent, link, steps }
    })
}

fn counted_to(count: u32) -> String {
    (1..=count).map(|step| format!("{step},")).collect::<String>() + "end"
}

#[tokio::test(start_paused = true)]
async fn a_task_that_outlasts_many_leases_stays_with_its_owner_and_never_reads_as_failed() {
    let [owner, other] = replicas(true);
    let id = started(&owner.client, "100").await;
    assert_eq!(other.client.wait(&id).await.unwrap().text(), counted_to(100));
    assert_eq!(other.steps.load(Ordering::Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn a_dead_owners_task_fails_with_its_chunks_kept_and_stays_failed_when_the_owner_is_back() {
    let [owner, other] = replicas(false);
    let id = started(&owner.client, "100").await;
    sleep(SECOND * 5 / 2).await;
    owner.link.set(Condition::Down);
    let task = other.client.wait(&id).await.unwrap();
    assert_eq!((task.status.state, task.artifacts[0].text()), (TaskState::Failed, "1,2,".into()));
    assert!(task.text().contains("stopped") && !owner.agent.is_ready());
    assert!(!owner.client.start("0").await.unwrap_err().may_have_run());

    owner.link.set(Condition::Up);
    sleep(SECOND * 200).await;
    assert_eq!(owner.client.get(&id).await.unwrap(), task);
    assert_eq!((owner.agent.running(), owner.agent.is_ready()), (0, true));
}

#[tokio::test(start_paused = true)]
async fn exactly_one_replica_resumes_from_the_checkpoint_and_the_first_stream_hears_the_end() {
    let [owner, second, third] = replicas(true);
    let client = owner.client.clone();
    let sending = tokio::spawn(async move { client.send("30").await });
    sleep(SECOND * 5 / 2).await;
    owner.link.set(Condition::Down);
    sleep(SECOND * 25).await;
    assert_eq!(second.agent.running() + third.agent.running(), 1);

    owner.link.set(Condition::Up);
    assert_eq!(sending.await.unwrap().unwrap().text(), counted_to(30));
    let steps = [&owner, &second, &third].map(|replica| replica.steps.load(Ordering::Relaxed));
    // The third step was taken, but never stored.
    assert_eq!((steps[0], steps[1] + steps[2], steps[1] * steps[2]), (3, 28, 0));
}

#[tokio::test(start_paused = true)]
async fn a_handler_stands_still_before_its_lease_lapses_and_goes_on_if_nobody_has_taken_over() {
    let (store, steps) = (MemoryStore::default(), Arc::new(AtomicUsize::new(0)));
    let [(owner, link), (other, other_link)] = [(); 2].map(|()| {
        let (link, steps) = (Link::to(&store), steps.clone());
        let ticking = async move |_: Job| {
            for _ in 0..60 {
                sleep(SECOND).await;
                steps.fetch_add(1, Ordering::Relaxed);
            }
            Ok("end")
        };
        let agent = Agent::new(AgentCard::new("", ""), ticking).with_shared_store(link.clone());
        agent.start();
        (client_of(&agent), link)
    });
    let id = started(&owner, "go").await;
    link.set(Condition::Down);
    other_link.set(Condition::Down);
    sleep(SECOND * 100).await;
    assert_eq!(steps.load(Ordering::Relaxed), 13);

    // The other replica finds the store first, and a lease that lapsed long ago.
    other_link.set(Condition::Up);
    sleep(SECOND).await;
    link.set(Condition::Up);
    assert_eq!(other.wait(&id).await.unwrap().text(), "end");
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_answer_is_lost_repeats_no_chunk() {
    let [owner] = replicas(false);
    let client = owner.client.clone();
    let sending = tokio::spawn(async move { client.send("3").await });
    for _ in 0..3 {
        sleep(SECOND * 3 / 4).await;
        owner.link.set(Condition::LosingAnAnswer);
    }
    let reply = sending.await.unwrap().unwrap();
    assert_eq!(reply.text(), counted_to(3));
    assert_eq!(owner.client.get(&reply.task().unwrap().id).await.unwrap().text(), counted_to(3));
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_dead_owners_task_ends_it_instead_of_resuming_it() {
    let [owner, other] = replicas(true);
    let id = started(&owner.client, "forever").await;
    owner.link.set(Condition::Down);
    assert_eq!(other.client.cancel(&id).await.unwrap().status.state, TaskState::Canceled);
    assert_eq!(other.agent.running(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_kills_each_of_its_owners_is_given_up() {
    let all: [_; 6] = replicas(true);
    let id = started(&all[0].client, "forever").await;
    for _ in 0..5 {
        all.iter()
            .filter(|replica| replica.agent.running() > 0)
            .for_each(|owner| owner.link.set(Condition::Down));
        sleep(SECOND * 20).await;
    }
    let survivors: Vec<_> = all.iter().filter(|replica| replica.agent.is_ready()).collect();
    assert_eq!(survivors.len(), 2);
    assert_eq!(survivors[0].client.get(&id).await.unwrap().status.state, TaskState::Failed);
}

#[tokio::test(start_paused = true)]
async fn of_two_answers_to_one_question_only_one_runs() {
    let [one, other] = replicas(false);
    let question = one.client.send("ask").await.unwrap();
    let answers = tokio::join!(
        one.client.send(question.follow_up("1")),
        other.client.send(question.follow_up("1"))
    );
    assert_ne!(answers.0.is_ok(), answers.1.is_ok());
    assert_eq!(one.steps.load(Ordering::Relaxed) + other.steps.load(Ordering::Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn an_ended_task_expires_and_a_waiting_one_does_not() {
    let client =
        client_of(&agent().with_limits(|limits| limits.retention = Duration::from_mins(5)));
    let [ended, waiting] = [started(&client, "0").await, started(&client, "ask").await];
    sleep(Duration::from_mins(4)).await;
    assert!(client.get(&ended).await.is_ok());
    sleep(Duration::from_mins(3)).await;
    assert!(matches!(client.get(&ended).await, Err(Error::Rpc { code: -32001, .. })));
    assert!(client.get(&waiting).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn one_caller_takes_neither_every_slot_nor_the_room_of_anothers_tasks() {
    let agent = agent().with_store(MemoryStore::new(20, 1 << 20)).with_limits(|limits| {
        limits.running = 5;
        limits.running_per_caller = 2;
    });
    let [ann, bob, anyone] =
        [client_named("ann", &agent), client_named("bob", &agent), client_of(&agent)];
    let question = ann.send("ask").await.unwrap();
    for _ in 0..50 {
        bob.send("0").await.unwrap();
    }
    for (greedy, quota) in [(&anyone, 3), (&bob, 2)] {
        let mut ids = Vec::new();
        for _ in 0..quota {
            ids.push(started(greedy, "forever").await);
        }
        assert!(matches!(greedy.send("0").await, Err(Error::Rpc { code: 1429, .. })));
        assert_eq!(ann.send("0").await.unwrap().text(), "end");
        for id in ids {
            greedy.cancel(&id).await.unwrap();
        }
    }
    assert_eq!(ann.send(question.follow_up("0")).await.unwrap().text(), "end");
}

#[tokio::test(start_paused = true)]
async fn an_answer_arrives_the_moment_that_it_is_ready() {
    let since = Instant::now();
    assert_eq!(client_of(&agent()).send("7").await.unwrap().text(), counted_to(7));
    assert_eq!(since.elapsed(), SECOND * 7);
}

/// A store of the released kind. It keeps only the two members that were released, if told to.
#[derive(Clone, Default)]
struct TwoMethods {
    json: Arc<Mutex<HashMap<String, serde_json::Value>>>,
    is_narrow: bool,
}

impl TaskStore for TwoMethods {
    async fn save(&self, task: StoredTask) -> Result<(), BoxError> {
        tokio::task::yield_now().await;
        if task.task.text().contains("9,") {
            return Err("the row is too long".into());
        }
        let narrow = serde_json::json!({"task": task.task, "owner": task.owner});
        let json = if self.is_narrow { narrow } else { serde_json::to_value(&task)? };
        self.json.lock().unwrap().insert(task.task.id, json);
        Ok(())
    }

    async fn load(&self, id: &str) -> Result<Option<StoredTask>, BoxError> {
        tokio::task::yield_now().await;
        Ok(self.json.lock().unwrap().get(id).cloned().map(serde_json::from_value).transpose()?)
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_of_two_methods_still_carries_tasks_across_a_restart() {
    for (is_narrow, after_restart) in
        [(true, (TaskState::Failed, "1,2,".into())), (false, (TaskState::Completed, counted_to(5)))]
    {
        let store = TwoMethods { is_narrow, ..TwoMethods::default() };
        let before = client_named("ann", &agent().with_store(store.clone()));
        let (question, cut) = (before.send("ask").await.unwrap(), started(&before, "5").await);
        sleep(SECOND * 5 / 2).await;
        assert!(matches!(
            before.list(&TaskQuery::default()).await,
            Err(Error::Rpc { code: -32004, .. })
        ));

        let copy =
            TwoMethods { json: Arc::new(store.json.lock().unwrap().clone().into()), is_narrow };
        let agent =
            if is_narrow { agent() } else { agent().with_resume(|job| act(job, Arc::default())) };
        let after = client_named("ann", &agent.with_store(copy));
        let answers =
            tokio::join!(after.send(question.follow_up("0")), after.send(question.follow_up("0")));
        assert_ne!(answers.0.is_ok(), answers.1.is_ok());
        let task = after.wait(&cut).await.unwrap();
        assert_eq!((task.status.state, task.artifacts[0].text()), after_restart);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_a_store_of_two_methods_refuses_still_reaches_its_caller() {
    let agent = Agent::new(AgentCard::new("", ""), async |_: Job| Ok("9,"))
        .with_store(TwoMethods::default());
    let reply = client_of(&agent).send("go").await.unwrap();
    assert_eq!(client_of(&agent).get(&reply.task().unwrap().id).await.unwrap().text(), "9,");
    assert_eq!(agent.running(), 0);
}

#[tokio::test(start_paused = true)]
async fn running_tasks_push_no_other_out_of_memory() {
    let agent = agent().with_store(MemoryStore::new(2, 4096));
    let question = client_named("ann", &agent).send("ask").await.unwrap();
    for _ in 0..50 {
        started(&client_named("bob", &agent), "forever").await;
    }
    assert!(client_named("ann", &agent).send(question.follow_up("0")).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn the_last_chunk_is_never_stored_without_the_end_since_a_resumed_run_would_repeat_it() {
    let mut link = Link::to(&MemoryStore::default());
    link.read_time = SECOND;
    let failing = link.clone();
    let ending_during_a_read = async move |job: Job| {
        failing.set(Condition::LosingAnAnswer);
        job.progress("busy");
        sleep(SECOND / 2).await;
        Ok("last chunk")
    };
    let agent =
        Agent::new(AgentCard::new("", ""), ending_during_a_read).with_shared_store(link.clone());
    assert_eq!(client_of(&agent).send("go").await.unwrap().text(), "last chunk");
    let sent = link.sent.lock().unwrap();
    assert!(
        sent.iter().all(|json| json.contains("last chunk") == json.contains("COMPLETED")),
        "{sent:?}"
    );
}
