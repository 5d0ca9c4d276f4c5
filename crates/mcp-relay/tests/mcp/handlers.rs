//! Answering a server, whichever way it asks.

use std::time::Duration;

use futures::StreamExt;
use meshling_mcp_relay::{Elicitor, Error, Handlers, LogLevel, Root, Session};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{
    framed::Script,
    scripted::{CAPABILITIES, Opened, Revision, asking, opened, server, text},
};

fn answering() -> Handlers {
    let sampled =
        json!({"role": "assistant", "content": {"type": "text", "text": "4"}, "model": "m"});
    Handlers::builder()
        .sampling(move |asked| {
            assert_eq!(json!(asked)["maxTokens"], 9);
            std::future::ready(serde_json::from_value(sampled.clone()).map_err(Into::into))
        })
        .forms(Elicitor::new(async |question| {
            json!({"said": question.message}).as_object().cloned()
        }))
        .urls(async |page| page.url.ends_with("/good"))
        .roots([Root::new("file:///a").named("A")])
        .build()
}

fn page(path: &str) -> Value {
    json!({"mode": "url", "url": format!("https://a.test/{path}"), "message": "Go."})
}

#[tokio::test]
async fn a_question_gets_the_same_answer_as_a_request_and_as_a_round() {
    let form = json!({"message": "Hi", "requestedSchema": {"type": "object"}});
    for (method, params, pointer, expected) in [
        ("sampling/createMessage", json!({"messages": [], "maxTokens": 9}), "/content/text", "4"),
        ("elicitation/create", form, "/content/said", "Hi"),
        ("elicitation/create", page("good"), "/action", "accept"),
        ("elicitation/create", page("bad"), "/action", "decline"),
        ("roots/list", json!({}), "/roots/0/name", "A"),
    ] {
        let (_client, mut legacy) = opened(Revision::Legacy, json!({}), answering()).await;
        let answer = legacy.server.ask(method, params.clone()).await["result"].take();
        assert_eq!(answer.pointer(pointer).unwrap(), expected);

        let (client, mut modern) = opened(Revision::Modern, json!({}), answering()).await;
        let rounds = async {
            modern.server.reply(asking(method, &params)).await;
            modern.server.reply(json!({"contents": [{"uri": "a://b", "text": "read"}]})).await
        };
        let (read, mut again) = tokio::join!(client.read("a://b"), rounds);
        let again = again["params"].take();
        assert_eq!(read.unwrap().contents.len(), 1);
        assert_eq!((&again["inputResponses"]["q"], &again["requestState"]), (&answer, &json!("s")));
        let declared = json!({"elicitation": {"form": {}, "url": {}}, "roots": {"listChanged": true}, "sampling": {}});
        assert_eq!([&legacy.capabilities, &again["_meta"][CAPABILITIES]], [&declared; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_needs_a_web_page_is_sent_again_when_the_person_agrees_and_when_they_finish() {
    let (client, Opened { mut server, .. }) =
        opened(Revision::Legacy, json!({}), answering()).await;
    let since = tokio::time::Instant::now();
    for (path, refusals, succeeds) in
        [("bad", 1, false), ("good", 1, true), ("good", 2, true), ("good", 3, false)]
    {
        let script = async {
            for refusal in 1..=refusals {
                let id = server.hear().await["id"].take();
                let error = json!({"code": -32042, "message": "log in", "data": {"elicitations": [page(path)]}});
                server.say(json!({"id": id, "error": error})).await;
                if refusal == 2 {
                    server.say(json!({"method": "notifications/elicitation/complete"})).await;
                }
            }
            if succeeds {
                server.reply(text("done")).await;
            }
        };
        match tokio::join!(client.call("t", ()).into_future(), script).0 {
            Ok(_) => assert!(succeeds),
            Err(error) => {
                assert!(!succeeds && matches!(error, Error::Rpc { code: -32042, .. }), "{error}")
            }
        }
    }
    assert!(since.elapsed().is_zero());
}

#[tokio::test(start_paused = true)]
async fn another_servers_open_question_does_not_keep_a_call_from_timing_out() {
    let never = Handlers::builder().urls(|_| std::future::pending()).build();
    let (_asking, mut other) = opened(Revision::Legacy, json!({}), never.clone()).await;
    other
        .server
        .say(json!({"id": 1, "method": "elicitation/create", "params": page("good")}))
        .await;
    let (client, _silent) = opened(Revision::Legacy, json!({}), never).await;
    assert!(matches!(client.call("t", ()).await, Err(Error::TimedOut { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_question_that_is_refused_at_once_does_not_keep_a_call_from_timing_out() {
    let (client, Opened { mut server, .. }) =
        opened(Revision::Legacy, json!({}), Handlers::default()).await;
    let pestering = async {
        for _ in 0..100 {
            server.ask("sampling/createMessage", json!({})).await;
            tokio::time::sleep(Duration::from_mins(1)).await;
        }
    };
    tokio::select! {
        answer = client.call("t", ()).into_future() => assert!(matches!(answer, Err(Error::TimedOut { .. }))),
        () = pestering => panic!("the call outlasted its limit"),
    }
}

#[tokio::test]
async fn an_elicitor_fills_in_the_forms_that_the_handlers_do_not_take() {
    let (transport, mut server) = Script::pair();
    let handlers = Handlers::builder().roots([]).build();
    let elicitor = Elicitor::new(async |_| Some(Default::default()));
    let opening =
        Session::builder().elicitor(Some(elicitor)).handlers(&handlers).over_frames(transport);
    let (_session, opening) =
        tokio::join!(opening, server.reply(json!({"protocolVersion": "2025-11-25"})));
    assert_eq!(
        opening["params"]["capabilities"],
        json!({"roots": {"listChanged": true}, "elicitation": {"form": {}}})
    );
    server.hear().await;
    let answer = server.ask("elicitation/create", json!({"requestedSchema": {}})).await;
    assert_eq!(answer["result"]["action"], "accept");
}

#[tokio::test]
async fn each_set_of_handlers_has_a_session_that_ends_with_it() {
    let (shared, mut sessions) = server(Revision::Legacy, json!({}));
    let own = shared.with_handlers(answering());
    for client in [&own, &shared, &own.clone()] {
        assert_eq!(client.about().await.unwrap().instructions.unwrap(), "Be kind.");
    }
    let [mut of_own, mut of_shared] = [(); 2].map(|()| sessions.try_recv().unwrap());
    assert!(sessions.is_empty());
    assert_eq!(of_shared.server.ask("roots/list", json!({})).await["result"], json!({"roots": []}));
    assert_eq!(
        of_shared.server.ask("sampling/createMessage", json!({})).await["error"]["code"],
        -32601
    );
    drop(own);
    assert!(of_own.server.0.next().await.is_none());
}

#[tokio::test]
async fn an_older_server_is_told_of_new_roots_and_log_levels() {
    let (logged, mut logs) = mpsc::unbounded_channel();
    let log = move |message| logged.send(message).unwrap();
    let handlers = Handlers::builder().roots([]).log(LogLevel::Warning, log).build();
    let (_client, Opened { mut server, .. }) =
        opened(Revision::Legacy, json!({"logging": {}}), handlers.clone()).await;
    assert_eq!(server.reply(json!({})).await["params"], json!({"level": "warning"}));
    for level in ["info", "error"] {
        server
            .say(json!({"method": "notifications/message", "params": {"level": level, "data": 1}}))
            .await;
    }
    assert_eq!(logs.recv().await.unwrap().level, LogLevel::Error);

    handlers.set_log_level(LogLevel::Debug);
    assert_eq!(server.reply(json!({})).await["params"], json!({"level": "debug"}));
    handlers.set_roots([Root::new("file:///b")]);
    assert_eq!(server.hear().await["method"], "notifications/roots/list_changed");
    assert_eq!(
        server.ask("roots/list", json!({})).await["result"],
        json!({"roots": [{"uri": "file:///b"}]})
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_person_does_not_use_up_the_usual_limit_but_does_the_callers_own() {
    let slow = Handlers::builder().urls(async |_| {
        tokio::time::sleep(Duration::from_hours(2)).await;
        true
    });
    let (client, Opened { mut server, .. }) =
        opened(Revision::Legacy, json!({}), slow.build()).await;
    for limit in [None, Some(Duration::from_hours(1))] {
        let call = match limit {
            Some(limit) => client.call("t", ()).timeout(limit),
            None => client.call("t", ()),
        };
        let script = async {
            let id = server.hear().await["id"].take();
            server.ask("elicitation/create", page("good")).await;
            server.say(json!({"id": id, "result": text("done")})).await;
        };
        assert_eq!(tokio::join!(call.into_future(), script).0.is_ok(), limit.is_none());
    }
}
