//! MCP through the relay.

use futures::future::join_all;
use http::{Method, Response};
use meshling_carrier::{Outcome, Turn};
use meshling_mcp_relay as mcp;
use meshling_swarmd::Error;
use serde_json::{Value, json};

use crate::fake::*;

#[tokio::test(start_paused = true)]
async fn one_session_follows_pages_reads_events_and_is_ended_at_close() {
    let (swarmd, fake) = Fake::start(|seen| {
        match (seen.name(), seen.json["params"]["cursor"].as_str()) {
            ("tools/list", None) => seen.result(json!({"tools": [tool("a")], "nextCursor": "2"})),
            ("tools/list", Some(_)) => {
                let answer = |id: &Value, name| json!({"jsonrpc": "2.0", "id": id, "result": {"tools": [tool(name)]}});
                let events = format!(
                    "id: 1\ndata:\n\ndata: {}\n\ndata: {}\n\n",
                    answer(&json!("other"), "wrong"),
                    answer(&seen.json["id"], "b")
                );
                with_header(
                    Some(Ok(Response::new(events.into()))),
                    "content-type",
                    "text/event-stream",
                )
            }
            ("tools/call", _) => seen.result(
                json!({"content": [{"type": "hologram"}, {"type": "text", "text": "t"}], "new": 1}),
            ),
            ("x/custom", _) => {
                seen.result(json!({"content": [], "echo": seen.json["params"]["n"]}))
            }
            _ => None,
        }
    });
    let names: Vec<_> =
        swarmd.mcp_at(id(1)).tools().await.unwrap().into_iter().map(|tool| tool.name).collect();
    assert_eq!(names, ["a", "b"]);
    let result = swarmd.mcp_at(id(1)).call("a", ()).await.unwrap();
    let whole = json!(result);
    assert_eq!(
        (result.text(), &whole["new"], &whole["content"][0]["type"]),
        ("t".into(), &json!(1), &json!("hologram"))
    );
    assert_eq!(
        swarmd.mcp_at(id(1)).raw("x/custom", json!({"n": 7})).await.unwrap(),
        json!({"content": [], "echo": 7})
    );
    swarmd.close().await;

    let sent = &fake.all()[1..];
    let steps: Vec<_> = sent.iter().map(Seen::name).collect();
    assert_eq!(
        steps,
        [
            "initialize",
            "notifications/initialized",
            "tools/list",
            "tools/list",
            "tools/call",
            "x/custom",
            "mcp"
        ]
    );
    assert_eq!(
        (&sent[0].json["params"]["protocolVersion"], &sent[4].json["params"]["arguments"]),
        (&json!("2025-11-25"), &json!({}))
    );
    assert_eq!(sent[6].method, Method::DELETE);
    for seen in &sent[1..] {
        let headers =
            ["accept", "mcp-session-id", "mcp-protocol-version"].map(|name| seen.header(name));
        assert_eq!(headers, ["application/json, text/event-stream", "s0", "2025-06-18"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_session_is_opened_again_once_for_all_its_calls() {
    for (forgotten, succeeds) in [(&["s0"][..], true), (&["s0", "s1"], false)] {
        let (swarmd, fake) = Fake::start(move |seen| {
            status(404).filter(|_| {
                seen.name() == "tools/call" && forgotten.contains(&seen.header("mcp-session-id"))
            })
        });
        let tools = swarmd.mcp_at(id(1));
        for result in join_all((0..10).map(|_| tools.call("t", ()).into_future())).await {
            assert_eq!(
                result.map(drop).map_err(|error| error.may_have_run()),
                if succeeds { Ok(()) } else { Err(false) }
            );
        }
        assert_eq!((fake.count("initialize"), fake.count("tools/call")), (2, 20));
    }
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_failure_is_told_apart() {
    let fail = async |step: &'static str, reply: fn(&Seen) -> Option<Reply>| {
        let (swarmd, _) = Fake::start(move |seen| reply(seen).filter(|_| seen.name() == step));
        Error::from(swarmd.mcp_at(id(1)).call("t", ()).await.unwrap_err())
    };
    for step in ["initialize", "tools/call"] {
        assert!(
            matches!(fail(step, |_| status(403)).await, Error::NotSubscribed(server) if server == id(1))
        );
    }
    assert_eq!(fail("initialize", |_| status(502)).await.outcome(), Outcome::NeverSent);

    let call = async |reply| match fail("tools/call", reply).await {
        Error::Mcp(error) => error,
        other => panic!("{other}"),
    };
    let bare = call(|seen| seen.error(json!({"message": "m", "data": 1}))).await;
    assert!(matches!(bare, mcp::Error::Rpc { code: -32603, data: Some(_), .. }));
    assert!(matches!(
        call(|_| ok(json!({"jsonrpc": "2.0", "id": "other", "result": {"content": []}}))).await,
        mcp::Error::BadAnswer(_)
    ));
    assert!(call(|_| status(202)).await.may_have_run());
    assert!(
        call(|_| ok(json!("x".repeat(8 << 20)))).await.to_string().contains("limit of 8388608")
    );
    assert!(
        fail("tools/call", |seen| after(301, seen.usual()))
            .await
            .to_string()
            .contains("within 300s")
    );

    let (swarmd, fake) = Fake::start(|seen| {
        seen.result(json!({"tools": [], "nextCursor": seen.nth.to_string()}))
            .filter(|_| seen.name() == "tools/list")
    });
    assert!(
        swarmd.mcp_at(id(1)).tools().await.unwrap_err().to_string().contains("100 pages")
            && fake.count("tools/list") == 100
    );
}

#[tokio::test(start_paused = true)]
async fn a_turn_adopts_the_relays_first_id_and_keeps_it_from_other_turns() {
    let (swarmd, fake) = Fake::start(|seen| {
        with_header(seen.usual(), "x-correlation-id", &format!("{}-{}", seen.name(), seen.nth))
    });
    swarmd.mcp_at(id(1)).tools().await.unwrap();
    for turn in 0..2 {
        let (before, swarmd) = (fake.all().len(), swarmd.clone());
        let work = async {
            swarmd.mcp_at(id(1)).call("t", ()).await.unwrap();
            let rest = async move {
                (
                    swarmd.subscriptions().await,
                    swarmd.agent_at(CARD).send("hi").await,
                    swarmd.mcp_at(id(1)).tools().await,
                )
            };
            Turn::spawn(rest).await.unwrap().1.unwrap();
        };
        Turn::default().scope(work).await;
        let sent: Vec<_> = fake
            .all()
            .split_off(before)
            .into_iter()
            .filter(|seen| seen.name() != "token")
            .collect();
        assert!(sent.len() >= 4 && sent[0].header("x-correlation-id").is_empty());
        assert!(
            sent[1..]
                .iter()
                .all(|seen| seen.header("x-correlation-id") == format!("tools/call-{turn}"))
        );
    }
}
