//! Sessions that are lent to one request at a time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{
    StreamExt,
    future::{BoxFuture, try_join_all},
};
use meshling_mcp_relay::{
    Carrier, Client, Error, FramedTransport, List, MAX_MESSAGE, SerialPool, Session,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream},
    sync::Semaphore,
    time::sleep,
};

const IDLE: Duration = Duration::from_secs(3);

/// One loan at a time, from a server that gives its session's number in each answer.
#[derive(Clone, Debug)]
struct Lender {
    pool: SerialPool,
    permits: Arc<Semaphore>,
    opened: Arc<AtomicUsize>,
    /// Each session that is open holds a clone.
    open: Arc<()>,
}

impl Lender {
    fn new() -> Self {
        let (opened, open) = Default::default();
        Self { pool: SerialPool::new(IDLE), permits: Semaphore::new(1).into(), opened, open }
    }

    async fn open_after(&self, wait: Duration) -> usize {
        sleep(wait).await;
        Arc::weak_count(&self.open)
    }
}

impl Carrier for Lender {
    fn session(&self) -> BoxFuture<'_, Result<Session, Error>> {
        let open = async {
            let (near, far) = tokio::io::duplex(4096);
            let number = self.opened.fetch_add(1, Ordering::SeqCst) + 1;
            let open = Arc::downgrade(&self.open);
            tokio::spawn(async move { (answer_in_turn(far, number).await, drop(open)) });
            let (input, output) = tokio::io::split(near);
            Session::over_frames(FramedTransport::on_lines(input, output, MAX_MESSAGE)).await
        };
        Box::pin(async { self.pool.lend(self.permits.clone().acquire_owned().await, open).await })
    }
}

async fn answer_in_turn(pipe: DuplexStream, number: usize) {
    let (input, mut output) = tokio::io::split(pipe);
    let mut lines = BufReader::new(input).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let request: Value = line.parse().unwrap();
        let params = &request["params"];
        let tool = |name, support| json!({"name": name, "inputSchema": {}, "execution": {"taskSupport": support}});
        let result = match request["method"].as_str().unwrap() {
            _ if request["id"].is_null() || params["name"] == "hang" => continue,
            "initialize" => {
                json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}, "tasks": {}}})
            }
            "tools/list" if params["cursor"].is_null() => {
                json!({"tools": [tool("plain", "forbidden")], "nextCursor": "2"})
            }
            "tools/list" => json!({"tools": [tool("long", "optional")]}),
            "tools/call" if params["name"] == "long" => {
                json!({"task": {"taskId": format!("of {number}"), "status": "working"}})
            }
            _ => crate::scripted::text(&number.to_string()),
        };
        let answer = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        output.write_all(format!("{answer}\n").as_bytes()).await.ok();
    }
}

async fn session_of_a_call(client: &Client) -> String {
    client.call("plain", ()).await.unwrap().text()
}

#[tokio::test(start_paused = true)]
async fn a_session_is_lent_again_unless_it_was_idle_or_its_call_was_given_up() {
    let lender = Lender::new();
    let client = Client::new(lender.clone());
    assert_eq!(client.tools().await.unwrap().len(), 2);
    assert_eq!(session_of_a_call(&client).await, "1");
    assert_eq!([lender.open_after(IDLE / 2).await, lender.open_after(IDLE).await], [1, 0]);

    assert_eq!(session_of_a_call(&client).await, "2");
    client.call("hang", ()).timeout(IDLE).await.unwrap_err();
    assert_eq!(session_of_a_call(&client).await, "3");
}

#[tokio::test(start_paused = true)]
async fn a_task_keeps_its_own_session_and_holds_up_no_other_call() {
    let lender = Lender::new();
    let client = Client::new(lender.clone());
    let tasks = try_join_all((0..3).map(|_| client.call("long", ()).start())).await.unwrap();
    assert_eq!(session_of_a_call(&client).await, "4");
    assert_eq!(lender.open_after(IDLE * 2).await, 3);

    let by_id = client.raw("tasks/result", json!({"taskId": "of 2"})).await.unwrap();
    assert_eq!(by_id, crate::scripted::text("2"));
    for (task, number) in tasks.into_iter().zip(["1", "2", "3"]) {
        assert_eq!(task.result().await.unwrap().text(), number);
    }
    assert_eq!(lender.open_after(IDLE * 2).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_keeps_a_session_open_and_a_watcher_hears_of_a_reset() {
    let lender = Lender::new();
    let client = Client::new(lender.clone());
    let mut changes = client.changes(List::Tools).await.unwrap();
    let updates = client.subscribe("x:y").await.unwrap();
    assert_eq!(lender.open_after(IDLE * 5).await, 1);
    drop(updates);
    assert_eq!(lender.open_after(IDLE * 2).await, 0);

    assert!(futures::poll!(changes.next()).is_pending());
    lender.pool.reset();
    changes.next().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn sibling_pools_share_no_session_and_keep_few_between_them() {
    let lender = Lender::new();
    let sibling = || Client::new(Lender { pool: lender.pool.sibling(), ..lender.clone() });
    let clients: Vec<_> = std::iter::repeat_with(sibling).take(10).collect();
    for (client, number) in clients.iter().zip(1..) {
        assert_eq!(session_of_a_call(client).await, number.to_string());
    }
    assert_eq!(lender.open_after(IDLE / 3).await, 4);
    drop(clients);
    assert_eq!(lender.open_after(IDLE / 3).await, 0);
}
