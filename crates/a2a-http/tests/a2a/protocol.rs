//! A2A 1.0 on the wire, and what the official kit checks of it.

use std::time::SystemTime;

use futures::TryStreamExt;
use meshling_a2a_http::{
    Agent, AgentCard, Answer, Artifact, CARD_PATH, Content, Error, Event, Job, Message, Part,
    Reply, Role, TaskQuery, TaskState,
};
use serde_json::{Value, json};

use crate::support::{agent, client_named, client_of, http, rpc, started};

fn over_rest(card: &AgentCard) -> Option<meshling_a2a_http::Interface> {
    card.interfaces().into_iter().find(|interface| interface.binding == "HTTP+JSON")
}

fn sending(text: &str) -> Value {
    json!({"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}]}})
}

#[tokio::test(start_paused = true)]
async fn a_caller_lists_only_its_own_tasks_page_by_page_on_both_bindings() {
    for interface in [|_: &_| None, over_rest] {
        let agent = agent();
        let ann = client_named("ann", &agent).with_interface(interface);
        let question = ann.send("ask").await.unwrap();
        for _ in 0..4 {
            ann.send("0").await.unwrap();
        }
        client_named("bob", &agent).send("0").await.unwrap();
        client_of(&agent).send("0").await.unwrap();
        assert!(matches!(
            client_of(&agent).list(&TaskQuery::default()).await,
            Err(Error::Rpc { code: -32004, .. })
        ));

        let (mut query, mut pages, mut tasks) =
            (Some(TaskQuery::default().with_page_size(2)), Vec::new(), Vec::new());
        while let Some(asked) = query {
            let page = ann.list(&asked).await.unwrap();
            query = asked.after(&page);
            pages.push((page.tasks.len(), page.total_size));
            tasks.extend(page.tasks);
        }
        assert_eq!(pages, [(2, 5), (2, 5), (1, 5)]);
        assert!(tasks.is_sorted_by(
            |one, next| (&one.status.timestamp, &one.id) > (&next.status.timestamp, &next.id)
        ));
        assert!(tasks.iter().all(|task| task.artifacts.is_empty()));

        let all = TaskQuery::default;
        let done = ann
            .list(&all().in_state(TaskState::Completed).with_artifacts().with_history(0))
            .await
            .unwrap();
        assert_eq!(
            (done.total_size, done.tasks[0].text(), done.tasks[0].history.len()),
            (4, "end".into(), 0)
        );
        let context = &question.task().unwrap().context_id;
        assert_eq!(
            ann.list(&all().in_context(context)).await.unwrap().tasks,
            [question.task().unwrap().clone()]
        );
        let tomorrow = SystemTime::now() + std::time::Duration::from_hours(24);
        assert_eq!(ann.list(&all().changed_since(tomorrow)).await.unwrap().total_size, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn each_error_names_its_reason_on_both_bindings() {
    let agent = agent().checking_media_types();
    let ended = started(&client_named("ann", &agent), "0").await;
    let picture = json!({"message": {"parts": [{"raw": "AA==", "mediaType": "image/png"}]}});
    let send = || "POST //message:send".to_owned();
    for (method, line, params, code, status, reason) in [
        ("GetTask", "GET /tasks/none".into(), json!({"id": "none"}), -32001, 404, "TASK_NOT_FOUND"),
        (
            "GetTask",
            "GET /tasks/a%00b".into(),
            json!({"id": "a\0b"}),
            -32001,
            404,
            "TASK_NOT_FOUND",
        ),
        (
            "CancelTask",
            format!("POST /tasks/{ended}:cancel"),
            json!({"id": ended}),
            -32002,
            400,
            "TASK_NOT_CANCELABLE",
        ),
        (
            "SubscribeToTask",
            format!("GET /tasks/{ended}:subscribe"),
            json!({"id": ended}),
            -32004,
            400,
            "UNSUPPORTED_OPERATION",
        ),
        (
            "GetExtendedAgentCard",
            "GET /extendedAgentCard".into(),
            Value::Null,
            -32004,
            400,
            "UNSUPPORTED_OPERATION",
        ),
        (
            "ListTasks",
            "GET /tasks?pageSize=0".into(),
            json!({"page_size": 0}),
            -32602,
            400,
            "INVALID_PARAMS",
        ),
        (
            "ListTasks",
            "GET /tasks?historyLength=-1".into(),
            json!({"historyLength": -1}),
            -32602,
            400,
            "INVALID_PARAMS",
        ),
        (
            "ListTasks",
            "GET /tasks?status=asleep".into(),
            json!({"status": "asleep"}),
            -32602,
            400,
            "INVALID_PARAMS",
        ),
        (
            "ListTasks",
            "GET /tasks?pageToken=x".into(),
            json!({"pageToken": "x"}),
            -32602,
            400,
            "INVALID_PARAMS",
        ),
        ("SendMessage", send(), picture, -32005, 400, "CONTENT_TYPE_NOT_SUPPORTED"),
    ] {
        let kind = "type.googleapis.com/google.rpc.ErrorInfo";
        let details = json!([{"@type": kind, "reason": reason, "domain": "a2a-protocol.org"}]);
        let error = rpc(&agent, method, params.clone()).await["error"].take();
        assert_eq!((&error["code"], &error["data"]), (&json!(code), &details), "{method} {params}");
        let (answered, _, json) = http(&agent, &line, &[], params).await;
        assert_eq!(
            (answered, &json["error"]["code"], &json["error"]["details"]),
            (status, &json!(status), &details),
            "{line}"
        );
    }
    let future = http(&agent, &send(), &[("a2a-version", "9.0")], sending("0")).await;
    assert_eq!(future.2["error"]["details"][0]["reason"], "VERSION_NOT_SUPPORTED");
}

#[tokio::test(start_paused = true)]
async fn protobufs_own_spelling_is_read_too() {
    let agent = agent();
    let asked = rpc(&agent, "SendMessage", sending("ask")).await["result"]["task"].take();
    let mut answer = sending("0");
    answer["message"]["task_id"] = asked["id"].clone();
    answer["configuration"] = json!({"history_length": "1"});
    let done = rpc(&agent, "SendMessage", answer).await["result"]["task"].take();
    assert_eq!((&done["id"], done["history"].as_array().unwrap().len()), (&asked["id"], 1));
    let read = rpc(&agent, "GetTask", json!({"id": asked["id"], "history_length": 2})).await;
    assert_eq!(read["result"]["history"].as_array().unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_plain_message_comes_alone_and_a_login_is_waited_for_like_an_answer() {
    for client in [client_of(&agent()), client_of(&agent()).with_interface(over_rest)] {
        for reply in [client.send("hello").await.unwrap(), client.start("hello").await.unwrap()] {
            assert!(matches!(&reply, Reply::Message(message) if message.context_id.is_some()));
            assert_eq!(reply.text(), "hi");
        }
        let events: Vec<_> = client.stream("hello").await.unwrap().try_collect().await.unwrap();
        assert!(matches!(events[..], [Event::Message(_)]));

        let waiting = client.send("log in").await.unwrap();
        assert_eq!(waiting.state(), TaskState::AuthRequired);
        let done = client.send(waiting.follow_up("hello")).await.unwrap();
        assert_eq!(
            (done.task().unwrap().status.state, done.text()),
            (TaskState::Completed, "hi".into())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_to_a_waiting_task_stays_open_through_its_next_turn() {
    let client = client_of(&agent());
    let question = client.send("ask").await.unwrap();
    let followed = client.subscribe(&question.task().unwrap().id).await.unwrap();
    let (events, _) =
        tokio::join!(followed.try_collect::<Vec<_>>(), client.send(question.follow_up("2")));
    let events = events.unwrap();
    let states: Vec<_> = events.iter().filter_map(Event::state).collect();
    assert_eq!(states, [TaskState::InputRequired, TaskState::Working, TaskState::Completed]);
    let reply = events.into_iter().fold(None, |reply, event| Some(event.folded_into(reply)));
    assert_eq!(reply.unwrap().text(), "1,2,end");
}

#[tokio::test]
async fn a_card_can_be_cached_and_has_the_old_members_only_for_a_reader_that_may_need_them() {
    let line = format!("GET {CARD_PATH}");
    let (_, headers, both) = http(&agent(), &line, &[], Value::Null).await;
    assert!(both["url"].is_string() && headers["vary"] == "a2a-version");
    assert!(
        headers["cache-control"].to_str().unwrap().contains("max-age")
            && headers.contains_key("last-modified")
    );
    let known = [("if-none-match", headers["etag"].to_str().unwrap())];
    assert_eq!(http(&agent(), &line, &known, Value::Null).await.0, 304);

    let new_reader = http(&agent(), &line, &[("a2a-version", "1.0")], Value::Null).await.2;
    let new_agent = http(&agent().without_v0_3(), &line, &[], Value::Null).await.2;
    for card in [new_reader, new_agent] {
        assert!(
            ["url", "preferredTransport", "protocolVersion"]
                .iter()
                .all(|old| card.get(old).is_none())
        );
    }
    assert_eq!(
        rpc(&agent().without_v0_3(), "message/send", sending("0")).await["error"]["code"],
        -32009
    );
}

#[tokio::test]
async fn the_extended_card_is_for_known_callers() {
    let agent = agent()
        .with_extended_card(AgentCard::new("Actor", "").with_skill("secret", "For friends."));
    assert!(matches!(
        client_of(&agent).extended_card().await,
        Err(Error::Status { status: 401, .. })
    ));
    for interface in [|_: &_| None, over_rest] {
        let card =
            client_named("ann", &agent).with_interface(interface).extended_card().await.unwrap();
        assert_eq!((card.skills()[0].id.as_str(), card.interfaces().len()), ("secret", 3));
    }
}

#[tokio::test]
async fn a_required_extension_must_be_asked_for_and_what_extensions_add_is_kept() {
    let card = AgentCard::new("", "").with_extension("urn:needed", "", true).with_extension(
        "urn:spare",
        "",
        false,
    );
    let agent = Agent::new(card, async |job: Job| {
        let mut artifact =
            Artifact::new("seen", [json!([job.message().reference_task_ids, job.metadata()])]);
        artifact.description = Some("What came.".into());
        artifact.extensions.extend(
            ["urn:needed", "urn:spare"]
                .map(String::from)
                .into_iter()
                .filter(|uri| job.uses_extension(uri)),
        );
        Ok(job.attach_artifact(artifact)?)
    });
    assert!(matches!(client_of(&agent).send("go").await, Err(Error::Rpc { code: -32008, .. })));
    let mut message = Message::from("go");
    message.reference_task_ids.push("earlier".into());
    let reply = client_of(&agent).with_extension("urn:needed").send(message).await.unwrap();
    let artifact = &reply.task().unwrap().artifacts[0];
    assert_eq!(
        (artifact.description.as_deref(), &artifact.extensions[..]),
        (Some("What came."), &["urn:needed".into()][..])
    );
    assert_eq!(reply.summary(), r#"[["earlier"],null]"#);

    let mut params = sending("go");
    params["metadata"] = json!({"k": 1});
    let (_, headers, json) =
        http(&agent, "POST /message:send", &[("a2a-extensions", "urn:other, urn:needed")], params)
            .await;
    assert_eq!(headers["a2a-extensions"], "urn:needed");
    assert_eq!(json["task"]["artifacts"][0]["parts"][0]["data"][1], json!({"k": 1}));
}

#[tokio::test]
async fn a_large_file_is_refused_by_name_of_its_setting_and_passes_once_that_is_raised() {
    let measuring = Agent::new(AgentCard::new("", ""), async |job: Job| {
        Ok(Answer::completed(job.message().parts.clone()))
    });
    let file = |size| Message::new(Role::User, [Part::from(Content::Raw(vec![0; size].into()))]);
    let refusal = client_of(&measuring).send(file(3 << 20)).await.unwrap_err();
    assert!(refusal.to_string().contains("task_bytes") && !refusal.may_have_run(), "{refusal}");

    let roomy = client_of(&measuring.with_limits(|limits| limits.task_bytes = 20 << 20))
        .with_size_limit(20 << 20);
    assert_eq!(
        roomy.send(file(13 << 19)).await.unwrap().summary(),
        format!("[file, {} bytes]", 13 << 19)
    );
}

#[tokio::test]
async fn json_that_is_too_deep_to_be_read_back_is_refused_from_either_side() {
    fn nested(depth: usize) -> Value {
        (0..depth).fold(json!("\"[["), |inner, _| json!([inner]))
    }
    let deepening = async |job: Job| Ok(nested(job.text().parse().unwrap_or(0)));
    let client = client_of(&Agent::new(AgentCard::new("", ""), deepening));
    for (depth, fits) in [(90, true), (115, false)] {
        assert_eq!(client.send(Message::new(Role::User, [nested(depth)])).await.is_ok(), fits);
        let id = client.send(depth.to_string()).await.unwrap().task().unwrap().id.clone();
        assert_eq!(client.get(&id).await.unwrap().status.state == TaskState::Completed, fits);
    }
}
