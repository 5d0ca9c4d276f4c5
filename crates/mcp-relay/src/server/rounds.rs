//! An older server asks its questions in the middle of a call, and a modern client takes them only as
//! that call's result. So the call is parked, and taken up when the client sends it again.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::BoxFuture;
use meshling_runtime::{AbortOnDropHandle, spawn, time::sleep};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::client::{Asked, ModernClient};
use crate::{
    Json, Object, Origin,
    message::{Answer, LIST_ROOTS, RpcError},
    origin::Reply,
};

const MAX_PARKED: usize = 256;
const PARKED_FOR: Duration = Duration::from_mins(10);
/// What a `requestState` of our own begins with.
const OURS: &str = "meshling:";
/// Put before a server's state that looks like ours, as that of another gateway does.
const ESCAPED: &str = "meshling:server:";

#[derive(Default)]
pub(super) struct Parking(Mutex<HashMap<String, (Call, AbortOnDropHandle<()>)>>);

/// A request that is being answered for a modern client.
pub(super) struct Call {
    work: BoxFuture<'static, Answer>,
    stage: Stage,
    origin: Origin,
    client: Arc<ModernClient>,
    subject: Subject,
    /// By their keys in `inputRequests`.
    asked: Vec<(String, Asked)>,
    questions_so_far: usize,
}

#[derive(PartialEq)]
enum Stage {
    NotStarted,
    Started,
    InItsOwnTask,
}

/// The method, and the name or URI, which every round must repeat.
pub(super) type Subject = (String, Option<Value>);

pub(super) fn subject_of(method: &str, params: &Object) -> Subject {
    (method.into(), params.read("name").or_else(|| params.read("uri")))
}

/// Our own token, if the request continues a call that was parked.
pub(super) fn token_in(params: &Object) -> Option<String> {
    params
        .read("requestState")
        .filter(|state: &String| state.starts_with(OURS) && !state.starts_with(ESCAPED))
}

/// The members with which a request continues a server's own round.
pub(super) fn servers_round(params: &Object) -> Object {
    let mut round = params.clone();
    round.retain(|name, _| matches!(name, "inputResponses" | "requestState"));
    if let Some(state) = round
        .read::<String>("requestState")
        .as_deref()
        .and_then(|state| state.strip_prefix(ESCAPED))
    {
        round.set("requestState", json!(state));
    }
    round
}

fn with_escaped_state(result: Object) -> Object {
    match result.read::<String>("requestState").filter(|state| state.starts_with(OURS)) {
        Some(state) => result.with("requestState", json!(format!("{ESCAPED}{state}"))),
        None => result,
    }
}

impl Call {
    pub(super) fn new(
        work: BoxFuture<'static, Answer>,
        origin: Origin,
        client: Arc<ModernClient>,
        subject: Subject,
    ) -> Self {
        Self {
            work,
            stage: Stage::NotStarted,
            origin,
            client,
            subject,
            asked: Vec::new(),
            questions_so_far: 0,
        }
    }

    /// A question that gets no answer is asked again, unless its server has stopped waiting.
    fn take_answers(&mut self, answers: &Object) {
        for (key, asked) in std::mem::take(&mut self.asked) {
            match answers.object(&key) {
                Some(answer) => {
                    if asked.method == LIST_ROOTS {
                        self.client.expect_roots_to_settle();
                    }
                    asked.answer.send(answer).ok();
                }
                None if asked.answer.is_closed() => {}
                None => self.asked.push((key, asked)),
            }
        }
    }

    fn input_requests(&self) -> Json {
        let request = |asked: &Asked| {
            Object::new().with("method", json!(asked.method)).with("params", asked.params.clone())
        };
        self.asked
            .iter()
            .fold(Object::new(), |all, (key, asked)| all.with(key, request(asked)))
            .into()
    }
}

impl Parking {
    /// Works on a call until it has its answer, or there are questions for its client.
    pub(super) async fn run(self: &Arc<Self>, mut call: Call) -> Answer {
        if call.asked.is_empty() {
            let none = Object::new();
            let capabilities = call.origin.modern().map_or(&none, |modern| &modern.capabilities);
            let working = async {
                if call.stage == Stage::NotStarted {
                    call.client.settle_roots(&call.origin.0.handlers).await;
                    call.stage = Stage::Started;
                }
                (&mut call.work).await
            };
            let questions = tokio::select! {
                // A question that is waiting already goes before the call starts.
                biased;
                questions = call.client.questions_for(capabilities) => questions,
                answer = working => return answer.map(with_escaped_state),
            };
            for asked in questions {
                call.questions_so_far += 1;
                call.asked.push((format!("question-{}", call.questions_so_far), asked));
            }
        }
        self.park(call)
    }

    /// Goes on with the call that was parked under `token`.
    pub(super) async fn resume(
        self: &Arc<Self>,
        token: &str,
        method: &str,
        params: &Object,
        reply: Reply,
    ) -> Answer {
        let subject = subject_of(method, params);
        let parked = self
            .0
            .lock()
            .extract_if(|known, (call, _)| known == token && call.subject == subject)
            .next();
        let Some((_, (mut call, _))) = parked else {
            return Err(RpcError::invalid_params(
                "this requestState is unknown, used or expired; the call that it belonged to may have run",
            ));
        };
        call.origin.begin_round(reply).await;
        call.take_answers(&params.object("inputResponses").unwrap_or_default());
        self.run(call).await
    }

    /// Cancels every parked call.
    pub(super) fn clear(&self) {
        let parked = std::mem::take(&mut *self.0.lock());
        drop(parked);
    }

    fn park(self: &Arc<Self>, mut call: Call) -> Answer {
        let mut parked = self.0.lock();
        if parked.len() >= MAX_PARKED {
            return Err(RpcError::internal(format!(
                "over the limit of {MAX_PARKED} calls that wait for answers; this one may have run"
            )));
        }
        call.origin.end_round();
        // It may hold a lock, or be reading a stream, that other calls wait for.
        if call.stage == Stage::Started {
            let task = AbortOnDropHandle::new(spawn(call.work));
            call.work = Box::pin(async {
                task.await.map_err(|_| RpcError::internal("the handler panicked"))?
            });
            call.stage = Stage::InItsOwnTask;
        }
        let token = format!("{OURS}{:032x}", rand::random::<u128>());
        let result = Object::new()
            .with("resultType", json!("input_required"))
            .with("inputRequests", call.input_requests())
            .with("requestState", json!(token));
        let expiry = spawn(expire(Arc::downgrade(self), token.clone()));
        parked.insert(token, (call, AbortOnDropHandle::new(expiry)));
        Ok(result)
    }
}

async fn expire(parking: Weak<Parking>, token: String) {
    sleep(PARKED_FOR).await;
    let expired = parking.upgrade().and_then(|parking| parking.0.lock().remove(&token));
    drop(expired);
}
