//! A2A through the relay.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use meshling_a2a_http::{self as a2a, TaskState};
use meshling_carrier::Outcome;
use meshling_swarmd::Error;
use serde_json::json;
use tokio::time::Instant;

use crate::fake::*;

#[tokio::test(start_paused = true)]
async fn a_task_is_polled_through_holds_questions_and_passing_failures() {
    let (swarmd, fake) = Fake::start(|seen| {
        let mut held = task("working");
        held["metadata"] = json!({"relay_reason": "HUMAN_REVIEW", "polls": seen.nth});
        let said = json!({"id": "t1", "status": {"state": "completed", "message": {"role": "agent", "parts": [{"kind": "text", "text": "yes"}]}}});
        match (seen.name(), seen.nth) {
            ("message/send", _) => seen.result(task("working")),
            ("tasks/get", 0 | 1) => seen.result(held),
            ("tasks/get", 2) => seen.result(task("input_required")),
            ("tasks/get", 3) => seen.error(json!({"code": -32603, "message": "oops"})),
            ("tasks/get", 4..=30) => status(503),
            ("tasks/get", _) => seen.result(said),
            _ => None,
        }
    });
    let changes = Arc::new(Mutex::new(Vec::new()));
    let log = changes.clone();
    let reader = swarmd.agent_at(CARD);
    let agent = reader.clone().on_change(move |task| {
        log.lock().unwrap().push(format!("{} {:?}", task.status.state.as_str(), reader.hold(task)))
    });
    assert_eq!(agent.send("may I?").await.unwrap().text(), "yes");
    assert_eq!(
        *changes.lock().unwrap(),
        ["working None", "working Some(\"HUMAN_REVIEW\")", "input-required None", "completed None"]
    );
    assert_eq!(fake.times("tasks/get")[..4], [5, 10, 15, 20]);

    let mut params = fake.seen("message/send")[0].json["params"].clone();
    assert_eq!(params["message"]["messageId"].take().as_str().unwrap().len(), 36);
    let message = json!({"kind": "message", "messageId": null, "role": "user", "parts": [{"kind": "text", "text": "may I?"}]});
    assert_eq!(
        params,
        json!({"message": message, "configuration": {"blocking": true, "acceptedOutputModes": []}})
    );
    assert_eq!(fake.seen("tasks/get")[0].json["params"], json!({"id": "t1"}));
}

#[tokio::test(start_paused = true)]
async fn a_question_can_be_asked_for_at_once_and_an_unknown_state_is_final() {
    let (swarmd, fake) = Fake::start(|seen| {
        seen.result(task(["input-required", "on-fire"].get(seen.nth)?))
            .filter(|_| seen.name() == "message/send")
    });
    let question = swarmd.agent_at(CARD).waiting_through_questions(false).send("go").await.unwrap();
    assert_eq!(question.state(), TaskState::InputRequired);
    assert_eq!(
        swarmd.agent_at(CARD).send(question.follow_up("blue")).await.unwrap().state(),
        TaskState::Unknown
    );
    let reply = &fake.seen("message/send")[1].json["params"]["message"];
    assert_eq!((&reply["taskId"], &reply["contextId"]), (&json!("t1"), &json!("c1")));
    assert_eq!((fake.count("tasks/get"), fake.count("agent-card.json")), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn the_limit_is_elapsed_time_and_its_error_holds_the_task_while_a_refusal_ends_the_wait() {
    let wait = async |poll: fn(&Seen) -> Option<Reply>| {
        let (swarmd, _) = Fake::start(move |seen| match seen.name() {
            "message/send" => after(20, seen.result(task("working"))),
            "tasks/get" => poll(seen),
            _ => None,
        });
        let start = Instant::now();
        let Err(a2a::Error::Unfinished { latest: Some(task), cause, .. }) =
            swarmd.agent_at(CARD).send("go").await
        else {
            panic!()
        };
        assert_eq!(task.status.state, TaskState::Working);
        (
            start.elapsed().as_secs(),
            matches!(*cause, a2a::Error::TimedOut(limit) if limit == Duration::from_mins(10)),
        )
    };
    assert_eq!(wait(|seen| after(250, seen.result(task("working")))).await, (600, true));
    assert_eq!(wait(|_| status(403)).await, (25, false));
    assert_eq!(
        wait(|seen| seen.error(json!({"code": -32001, "message": "not found"}))).await,
        (25, false)
    );
}

#[tokio::test(start_paused = true)]
async fn a_json_rpc_error_neither_repeats_a_message_nor_outweighs_its_status() {
    for (status, may_have_run) in [(200, false), (504, true)] {
        let (swarmd, fake) = Fake::start(move |seen| {
            let mut reply =
                seen.error(json!({"code": -32601})).filter(|_| !seen.json.is_null())?.unwrap();
            *reply.status_mut() = status.try_into().unwrap();
            Some(Ok(reply))
        });
        assert_eq!(
            swarmd.agent_at(CARD).send("hi").await.unwrap_err().may_have_run(),
            may_have_run
        );
        assert_eq!(fake.count("message/send") + fake.count("SendMessage"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_goes_to_another_origin_only_if_that_was_listed() {
    for is_listed in [false, true] {
        let (builder, fake) = Fake::builder(|seen| {
            ok(json!({"url": "https://api.test:8443/a"})).filter(|_| seen.url == CARD)
        });
        let builder =
            if is_listed { builder.trust_origin("https://api.test:8443") } else { builder };
        let sent = builder
            .credentials(credentials())
            .build()
            .unwrap()
            .agent_at(CARD)
            .send("hi")
            .await
            .map_err(Error::from);
        assert_eq!(fake.count("message/send"), usize::from(is_listed));
        assert!(
            is_listed
                || matches!(&sent, Err(error @ Error::ForeignOrigin(_)) if error.outcome() == Outcome::NeverSent)
        );
    }
}
