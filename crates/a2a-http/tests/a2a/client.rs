use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::TryStreamExt;
use http::{Request, Response};
use meshling_a2a_http::{
    Body, BodyError, Client, Content, Error, Event, Message, Part, Role, Task, TaskState,
};
use meshling_carrier::{CarrierError, Outcome};
use serde_json::{Value, json};

const URL: &str = "http://agent.test/t/x/";

/// Each call that the agent saw: its version header and its JSON.
type Calls = Arc<Mutex<Vec<(String, Value)>>>;

fn agent(
    card: Value,
    answer: impl Fn(&Value) -> Result<Response<Body>, CarrierError> + Send + Sync + 'static,
) -> (Client, Calls) {
    let (calls, answer) = (Calls::default(), Arc::new(answer));
    let seen = calls.clone();
    let carrier = tower::service_fn(move |request: Request<Body>| {
        let (card, seen, answer) = (card.clone(), seen.clone(), answer.clone());
        async move {
            if request.uri() == "http://agent.test/t/x/.well-known/agent-card.json" {
                return Ok(Response::new(card.to_string().into()));
            }
            let version = request.headers()["a2a-version"].to_str().unwrap().to_owned();
            let call: Value =
                serde_json::from_slice(&request.into_body().bytes(usize::MAX).await.unwrap())
                    .unwrap();
            seen.lock().unwrap().push((version, call.clone()));
            answer(&call)
        }
    });
    (Client::new(carrier, URL), calls)
}

fn new_card() -> Value {
    json!({"supportedInterfaces": [{"url": URL, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]})
}

fn streaming_card() -> Value {
    let mut card = new_card();
    card["capabilities"] = json!({"streaming": true});
    card
}

fn old_card() -> Value {
    json!({"url": URL, "protocolVersion": "0.3.0"})
}

fn envelope(member: &str, value: Value) -> String {
    json!({"jsonrpc": "2.0", "id": 1, member: value}).to_string()
}

fn result(value: Value) -> Result<Response<Body>, CarrierError> {
    Ok(Response::new(envelope("result", value).into()))
}

fn task(state: &str) -> Value {
    json!({"id": "t1", "contextId": "c1", "status": {"state": state}, "artifacts": [{"artifactId": "a", "parts": [{"text": "done"}]}]})
}

fn events(body: String) -> Result<Response<Body>, CarrierError> {
    Ok(Response::builder()
        .header("content-type", "text/event-stream; charset=utf-8")
        .body(body.into())
        .unwrap())
}

fn methods(calls: &Calls) -> Vec<String> {
    calls
        .lock()
        .unwrap()
        .iter()
        .map(|(version, call)| format!("{version} {}", call["method"].as_str().unwrap()))
        .collect()
}

#[tokio::test]
async fn old_new_hybrid_and_mislabelled_cards_all_complete() {
    let mut hybrid = old_card();
    hybrid["supportedInterfaces"] = json!([{"url": URL, "protocolBinding": "JSONRPC", "protocolVersion": "0.3"}, new_card()["supportedInterfaces"][0]]);
    let (old, new) = ("0.3 message/send", "1.0 SendMessage");
    for (card, speaks, expected) in [
        (old_card(), vec![old], vec![old, old]),
        (new_card(), vec![new], vec![new, new]),
        (hybrid, vec![old, new], vec![new, new]),
        (new_card(), vec![old], vec![new, old, old]),
        (old_card(), vec![new], vec![old, new, new]),
        (new_card(), vec![], vec![new, old, new, old]),
    ] {
        let understands = !speaks.is_empty();
        let (client, calls) = agent(card, move |call| match call["method"].as_str().unwrap() {
            "SendMessage" if speaks.contains(&new) => {
                result(json!({"task": task("TASK_STATE_COMPLETED")}))
            }
            "message/send" if speaks.contains(&old) => result(
                json!({"kind": "task", "id": "t1", "status": {"state": "completed"}, "artifacts": task("")["artifacts"]}),
            ),
            _ => Ok(Response::new(
                envelope("error", json!({"code": -32601, "message": "Method not found"})).into(),
            )),
        });
        for _ in 0..2 {
            let reply = client
                .send("hi")
                .await
                .map(|reply| (reply.state(), reply.text()))
                .map_err(|error| error.outcome());
            assert_eq!(
                reply,
                if understands {
                    Ok((TaskState::Completed, "done".into()))
                } else {
                    Err(Outcome::Refused)
                }
            );
        }
        assert_eq!(methods(&calls), expected);
    }
}

#[tokio::test]
async fn every_kind_of_part_survives_a_trip_through_either_version() {
    let mut file = Part::from(Content::Raw(vec![0xfb, 0xff].into()));
    (file.filename, file.media_type) =
        (Some("f.bin".into()), Some("application/octet-stream".into()));
    let message = Message::new(
        Role::User,
        [
            "text".into(),
            Content::Data(json!({"n": 1})).into(),
            Content::Url("u".into()).into(),
            file,
        ],
    );
    for (card, spelled) in [
        (
            old_card(),
            json!({"kind": "file", "file": {"bytes": "+/8=", "mimeType": "application/octet-stream", "name": "f.bin"}}),
        ),
        (
            new_card(),
            json!({"raw": "+/8=", "mediaType": "application/octet-stream", "filename": "f.bin"}),
        ),
    ] {
        let (client, calls) = agent(card, |call| {
            let sent = &call["params"]["message"];
            result(if sent["kind"].is_string() { sent.clone() } else { json!({"message": sent}) })
        });
        assert_eq!(
            Event::from(client.send(message.clone()).await.unwrap()),
            Event::Message(message.clone())
        );
        assert_eq!(calls.lock().unwrap()[0].1["params"]["message"]["parts"][3], spelled);
    }
}

#[tokio::test(start_paused = true)]
async fn sending_polls_through_a_failure_until_a_question_and_the_answer_continues_the_task() {
    let script =
        Mutex::new(vec!["WORKING", "lost", "WORKING", "INPUT_REQUIRED", "COMPLETED"].into_iter());
    let (client, calls) =
        agent(new_card(), move |call| match script.lock().unwrap().next().unwrap() {
            "lost" => Err(CarrierError::new(Outcome::MayHaveRun, "reset")),
            state if call["method"] == "GetTask" => result(task(&format!("TASK_STATE_{state}"))),
            state => result(json!({"task": task(&format!("TASK_STATE_{state}"))})),
        });
    let question = client.send("go").await.unwrap();
    assert_eq!(question.state(), TaskState::InputRequired);
    assert_eq!(
        client.send(question.follow_up("blue")).await.unwrap().state(),
        TaskState::Completed
    );

    let answer = calls.lock().unwrap()[4].1["params"]["message"].clone();
    assert_eq!((&answer["taskId"], &answer["contextId"]), (&json!("t1"), &json!("c1")));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_never_ends_is_named_in_the_timeout_and_a_lost_message_is_not_sent_again() {
    let (client, _) = agent(new_card(), |call| {
        result(if call["method"] == "GetTask" {
            task("working")
        } else {
            json!({"task": task("working")})
        })
    });
    let error = client.with_wait_limit(Duration::from_mins(1)).send("go").await.unwrap_err();
    assert!(
        matches!(&error, Error::Unfinished { task_id, latest: Some(_), .. } if task_id == "t1")
            && error.may_have_run()
    );

    let (client, calls) =
        agent(new_card(), |_| Err(CarrierError::new(Outcome::MayHaveRun, "reset")));
    assert!(client.send("go").await.unwrap_err().may_have_run());
    assert_eq!(methods(&calls).len(), 1);
}

#[tokio::test]
async fn a_stream_ends_with_its_task_and_an_earlier_end_that_cannot_be_mended_is_an_error() {
    let event = |value| format!(": ping\r\n\r\ndata: {}\r\n\r\n", envelope("result", value));
    let working = event(json!({"task": task("TASK_STATE_WORKING")}));
    let done = event(
        json!({"statusUpdate": {"taskId": "t1", "status": {"state": "TASK_STATE_COMPLETED"}}}),
    );
    let stream = async |body: String| {
        agent(streaming_card(), move |_| events(body.clone()))
            .0
            .stream("go")
            .await?
            .try_collect::<Vec<_>>()
            .await
    };

    assert_eq!(stream(format!("{working}{done}")).await.unwrap().len(), 2);
    for cut in [working.clone(), format!("{working}{}", &done[..40])] {
        assert!(matches!(stream(cut).await, Err(Error::Unfinished { .. })));
    }
    assert!(matches!(
        stream(format!("data: {}", "x".repeat(8 << 20))).await,
        Err(Error::Body(BodyError::TooLarge(_)))
    ));
}

#[tokio::test(start_paused = true)]
async fn a_cut_stream_is_completed_from_its_task_with_no_chunk_lost_or_repeated() {
    let event = |value| format!("data: {}\n\n", envelope("result", value));
    let chunk = move |n: u8| {
        let artifact = json!({"artifactId": "a", "parts": [{"text": n.to_string()}]});
        event(json!({"artifactUpdate": {"taskId": "t1", "artifact": artifact, "append": n > 1}}))
    };
    let up_to = |last: u8, state: &str| {
        let mut task = task(state);
        task["artifacts"][0]["parts"] =
            (1..=last).map(|n| json!({"text": n.to_string()})).collect();
        task
    };
    let done = event(json!({"statusUpdate": {"taskId": "t1", "status": {"state": "completed"}}}));
    let refusal = |code: i64| envelope("error", json!({"code": code, "message": "no"}));
    for (resubscribed, is_fetched) in [
        (refusal(-32001), true),
        (refusal(-32004), true),
        // With no snapshot first, nothing would show that chunk 3 was missed.
        (chunk(4) + &chunk(5) + &done, true),
        (event(json!({"task": up_to(4, "working")})) + &chunk(5) + &done, false),
    ] {
        let (client, calls) =
            agent(streaming_card(), move |call| match call["method"].as_str().unwrap() {
                "SendStreamingMessage" => events(chunk(1) + &chunk(2)),
                "SubscribeToTask" if resubscribed.starts_with("data") => {
                    events(resubscribed.clone())
                }
                "SubscribeToTask" => Ok(Response::new(resubscribed.clone().into())),
                _ => result(up_to(5, "completed")),
            });
        let events: Vec<_> = client.stream("go").await.unwrap().try_collect().await.unwrap();
        let text = |event: &Event| {
            if let Event::ArtifactUpdate(update) = event {
                update.artifact.text()
            } else {
                String::new()
            }
        };
        assert_eq!(events.iter().map(text).collect::<String>(), "12345");
        assert_eq!(events.last().unwrap().state(), Some(TaskState::Completed));
        assert_eq!(
            methods(&calls)[1..],
            ["1.0 SubscribeToTask", "1.0 GetTask"][..1 + usize::from(is_fetched)]
        );
    }
}

#[tokio::test]
async fn an_agent_that_does_not_stream_gives_its_answer_as_one_event() {
    let (client, calls) = agent(old_card(), |_| {
        result(
            json!({"kind": "message", "role": "agent", "parts": [{"kind": "text", "text": "hi"}]}),
        )
    });
    assert_eq!(client.stream("go").await.unwrap().try_collect::<Vec<_>>().await.unwrap().len(), 1);
    assert_eq!(methods(&calls), ["0.3 message/send"]);
}

#[tokio::test(start_paused = true)]
async fn a_hold_is_reported_once_as_the_clients_reader_sees_it_or_else_as_released() {
    fn gate(task: &Task) -> Option<&str> {
        task.metadata.as_ref()?.get("gate")?.as_str()
    }
    for (member, is_ours) in [("gate", true), ("relay_reason", false)] {
        let polls = Mutex::new(0..);
        let (client, _) = agent(new_card(), move |_| {
            let poll = polls.lock().unwrap().next().unwrap();
            let mut task = task(if poll < 3 { "working" } else { "completed" });
            task["metadata"] =
                json!({"polls": poll, member: matches!(poll, 1 | 2).then_some("review")});
            result(task)
        });
        let reader = if is_ours { client.with_holds(gate) } else { client };
        let holds = Arc::new(Mutex::new(Vec::new()));
        let log = holds.clone();
        let client = reader
            .clone()
            .on_change(move |task| log.lock().unwrap().push(reader.hold(task).map(String::from)));
        client.wait("t1").await.unwrap();
        assert_eq!(*holds.lock().unwrap(), [None, Some("review".into()), None]);
    }
}

#[tokio::test(start_paused = true)]
async fn sending_reads_the_stream_and_falls_back_on_polls_or_a_plain_send_but_never_sends_twice() {
    let event = |value| format!("data: {}\n\n", envelope("result", value));
    let working = event(json!({"task": task("working")}));
    let status = json!({"taskId": "t1", "status": {"state": "completed"}, "metadata": {"cost": 1}});
    let refusal = |code: i64| envelope("error", json!({"code": code, "message": "no"}));
    let stream = "1.0 SendStreamingMessage";
    for (streamed, expected, is_answered) in [
        (working.clone() + &event(json!({"statusUpdate": status})), &[stream][..], true),
        (working.clone(), &[stream, "1.0 GetTask"], true),
        (format!("{working}data: {}\n\n", refusal(-32603)), &[stream, "1.0 GetTask"], true),
        (refusal(-32004), &[stream, "1.0 SendMessage"], true),
        (refusal(-32603), &[stream], false),
        ("data: \n\n".into(), &[stream], false),
    ] {
        let (client, calls) =
            agent(streaming_card(), move |call| match call["method"].as_str().unwrap() {
                "SendStreamingMessage" if streamed.starts_with("data") => events(streamed.clone()),
                "SendStreamingMessage" => Ok(Response::new(streamed.clone().into())),
                _ => result(task("completed")),
            });
        let chunks = Arc::new(Mutex::new(String::new()));
        let log = chunks.clone();
        let client =
            client.on_chunk(move |chunk| log.lock().unwrap().push_str(&chunk.artifact.text()));
        match client.send("go").await {
            Ok(reply) => {
                assert!(is_answered && reply.text() == "done" && *chunks.lock().unwrap() == "done")
            }
            Err(error) => assert!(!is_answered && error.may_have_run()),
        }
        assert_eq!(methods(&calls), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_outlasts_a_host_that_has_no_agent_for_a_while_but_not_the_agents_own_word() {
    for (body, outlasts) in [("Service not found\n", true), (r#"{"error": {"code": 404}}"#, false)]
    {
        let polls = Mutex::new(0..);
        let (client, _) = agent(new_card(), move |_| match polls.lock().unwrap().next() {
            Some(0..5) => Ok(Response::builder().status(404).body(body.to_owned().into()).unwrap()),
            _ => result(task("completed")),
        });
        assert_eq!(client.wait("t1").await.is_ok(), outlasts);
    }
}

#[tokio::test(start_paused = true)]
async fn after_the_agents_restart_both_send_and_stream_go_back_to_streaming() {
    let event = |value| format!("data: {}\n\n", envelope("result", value));
    let working = event(json!({"task": task("working")}));
    let done = event(json!({"statusUpdate": {"taskId": "t1", "status": {"state": "completed"}}}));
    for is_sent in [true, false] {
        let (working, done, requests) = (working.clone(), done.clone(), Mutex::new(0..));
        let (client, calls) = agent(streaming_card(), move |call| {
            match (requests.lock().unwrap().next(), call["method"].as_str().unwrap()) {
                (Some(0), _) => events(working.clone()),
                (Some(1..20), _) => Err(CarrierError::new(Outcome::NeverSent, "it is down")),
                (_, "GetTask") => result(task("working")),
                _ => events(working.clone() + &done),
            }
        });
        let state = match is_sent {
            true => Some(client.send("go").await.unwrap().state()),
            false => client
                .stream("go")
                .await
                .unwrap()
                .try_collect::<Vec<_>>()
                .await
                .unwrap()
                .pop()
                .unwrap()
                .state(),
        };
        assert_eq!(state, Some(TaskState::Completed));
        assert_eq!(methods(&calls)[20..], ["1.0 GetTask", "1.0 SubscribeToTask"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_gives_what_a_plain_send_would_however_its_agent_ends_it() {
    let event = |value| format!("data: {}\n\n", envelope("result", value));
    let said =
        |text: &str| event(json!({"message": {"role": "ROLE_AGENT", "parts": [{"text": text}]}}));
    let bare = |state: &str| event(json!({"task": {"id": "t1", "status": {"state": state}}}));
    let overloaded = format!(
        "data: {}\n\n",
        envelope("error", json!({"code": -32603, "message": "overloaded"}))
    );
    let mut noted = json!({"id": "t1", "status": {"state": "completed"}});
    noted["history"] = json!([{"role": "agent", "parts": [{"text": "noted"}]}]);
    for (streamed, fetched, expected) in [
        (bare("working") + &said("the answer"), task("working"), "the answer"),
        (said("one") + &said("two"), Value::Null, "one\ntwo"),
        (said("looking") + &event(json!({"task": task("completed")})), Value::Null, "done"),
        (bare("working") + &bare("completed"), task("completed"), "done"),
        (bare("working") + &bare("completed"), noted, "noted"),
        (event(json!({"task": task("working")})) + &bare("completed"), Value::Null, "done"),
        (bare("working") + &overloaded, task("working"), "overloaded"),
    ] {
        let (client, _) = agent(streaming_card(), move |call| match call["method"].as_str() {
            Some("GetTask") => result(fetched.clone()),
            _ => events(streamed.clone()),
        });
        match client.send("go").await {
            Ok(reply) => assert_eq!(reply.summary(), expected),
            Err(error) => assert!(error.to_string().ends_with(expected), "{error}"),
        }
    }
}

#[tokio::test]
async fn a_redirect_is_followed_only_to_add_a_final_slash_and_any_other_is_named() {
    for (location, expected) in
        [("/rpc/", "done"), ("https://b.test/a2a?key=secret", "https://b.test/a2a")]
    {
        let requests = Mutex::new(0..);
        let (client, _) =
            agent(json!({"url": "/rpc"}), move |_| match requests.lock().unwrap().next() {
                Some(0) => Ok(Response::builder()
                    .status(307)
                    .header("location", location)
                    .body(Body::default())
                    .unwrap()),
                _ => result(task("completed")),
            });
        let said =
            client.send("go").await.map_or_else(|error| error.to_string(), |reply| reply.text());
        assert!(said.contains(expected) && !said.contains("secret"), "{said}");
    }
}
