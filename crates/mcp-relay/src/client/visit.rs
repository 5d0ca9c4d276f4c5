//! An older server may refuse a request until the person has been to a web page.

use std::time::Duration;

use meshling_runtime::time::timeout;
use serde_json::{Value, json};
use tokio::sync::broadcast;

use crate::{
    Error, Json, Object, Session,
    message::{ELICIT, URL_NEEDED},
    session::MAX_INPUT_REQUESTS,
};

/// A server need not say when the person has finished.
const VISIT_LIMIT: Duration = Duration::from_secs(90);

pub(super) enum Visit {
    NotAsked,
    /// The person has agreed to go to the pages with these IDs.
    Agreed {
        unfinished: Vec<Value>,
        finished: broadcast::Receiver<Value>,
    },
    Over,
}

impl Visit {
    /// Whether to send the request again after this refusal. That is done twice at most: once the
    /// person has agreed to go, and once they have finished.
    pub(super) async fn may_help(&mut self, session: &Session, refusal: &Error) -> bool {
        let pages = match refusal {
            Error::Rpc { code, data: Some(data), .. } if *code == URL_NEEDED.0 => {
                data["elicitations"].as_array()
            }
            _ => None,
        };
        let Some(pages) = pages.filter(|pages| (1..=MAX_INPUT_REQUESTS).contains(&pages.len()))
        else {
            return false;
        };
        match std::mem::replace(self, Self::Over) {
            Self::NotAsked if session.side().opens_urls() => {
                *self = Self::Agreed {
                    unfinished: pages.iter().map(|page| page["elicitationId"].clone()).collect(),
                    finished: session.finished_visits(),
                };
                let mut requests = Object::new();
                for (index, params) in pages.iter().enumerate() {
                    requests.set(&index.to_string(), json!({"method": ELICIT, "params": params}));
                }
                let answers = session.answer_all(&requests).await;
                answers
                    .is_ok_and(|answers| answers.members().all(|(_, answer)| is_accepted(answer)))
            }
            Self::Agreed { mut unfinished, mut finished } => {
                let finishing = async {
                    while !unfinished.is_empty()
                        && let Ok(id) = finished.recv().await
                    {
                        unfinished.retain(|page| *page != id);
                    }
                };
                timeout(VISIT_LIMIT, finishing).await.ok();
                true
            }
            _ => false,
        }
    }
}

fn is_accepted(answer: &Json) -> bool {
    answer.to_object().and_then(|answer| answer.read("action")) == Some(json!("accept"))
}
