//! What is kept of one server's questions to its client.

use std::num::NonZeroUsize;

use lru::LruCache;
use meshling_runtime::time::Instant;
use parking_lot::Mutex;

use crate::{
    Json, Object,
    handlers::ClientSide,
    message::{Answer, ELICIT, RpcError, SAMPLE, TASK_RESULT},
    result::task_id,
};

const KEPT_TASKS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub(crate) struct Questions {
    waiting: Mutex<Waiting>,
    /// The tasks that the client has made of them. It may have others, with other servers' answers.
    tasks: Mutex<LruCache<String, ()>>,
}

/// For a person or a model.
#[derive(Default)]
struct Waiting {
    open: usize,
    last_answered: Option<Instant>,
}

impl Default for Questions {
    fn default() -> Self {
        Self { waiting: Mutex::default(), tasks: LruCache::sparse(KEPT_TASKS).into() }
    }
}

impl Questions {
    pub(super) async fn answer(&self, side: &ClientSide, method: &str, params: Object) -> Answer {
        if method.starts_with("tasks/") && method != "tasks/list" && !self.is_own_task(&params) {
            return Err(RpcError::invalid_params("there is no task with this taskId"));
        }
        let keeps_waiting = match method {
            ELICIT => side.declares("elicitation"),
            SAMPLE => side.declares("sampling"),
            _ => method == TASK_RESULT,
        };
        let _open = keeps_waiting.then(|| Open::new(&self.waiting));
        let mut answer = side.answer(method, params).await?;
        if let Some(id) = task_id(&answer) {
            self.tasks.lock().put(id, ());
        }
        if let Some(tasks) = answer.get("tasks").and_then(Json::to_items) {
            let is_own = |task: &Json| task.to_object().is_some_and(|task| self.is_own_task(&task));
            answer.set("tasks", tasks.into_iter().filter(is_own).collect::<Json>());
        }
        Ok(answer)
    }

    /// The last moment at which the server was waiting for a person or a model.
    pub(crate) fn last_asked(&self) -> Option<Instant> {
        let waiting = self.waiting.lock();
        if waiting.open > 0 { Some(Instant::now()) } else { waiting.last_answered }
    }

    fn is_own_task(&self, task: &Object) -> bool {
        task.read::<String>("taskId").is_some_and(|id| self.tasks.lock().contains(&id))
    }
}

struct Open<'a>(&'a Mutex<Waiting>);

impl<'a> Open<'a> {
    fn new(waiting: &'a Mutex<Waiting>) -> Self {
        waiting.lock().open += 1;
        Self(waiting)
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        let mut waiting = self.0.lock();
        waiting.open -= 1;
        waiting.last_answered = Some(Instant::now());
    }
}
