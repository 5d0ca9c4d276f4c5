//! Tokens, retries, and what is never repeated.

use futures::future::join_all;
use meshling_carrier::{Body, Outcome};
use meshling_swarmd::{Error, TokenError};
use serde_json::json;

use crate::fake::*;

#[tokio::test(start_paused = true)]
async fn each_audience_asks_for_its_own_token_with_exactly_five_fields() {
    let (swarmd, fake) = Fake::start(|_| None);
    swarmd.subscriptions().await.unwrap();
    swarmd.mcp_at(id(1)).call("t", ()).await.unwrap();

    let form = "grant_type=client_credentials&client_id=me&client_secret=hunter2%26";
    let bodies: Vec<_> = fake.seen("token").into_iter().map(|seen| seen.body).collect();
    assert_eq!(
        bodies,
        [
            format!("{form}&scope=swarmd%3Aapi&resource=https%3A%2F%2Fapi.test"),
            format!("{form}&scope=mcp%3Acall&resource=https%3A%2F%2Fapi.test%2Frelay"),
        ]
    );
    assert_eq!(fake.headers("token", "authorization"), ["", ""]);
    assert_eq!(fake.headers("subscriptions", "authorization"), ["Bearer api-0"]);
    assert_eq!(fake.headers("tools/call", "authorization"), ["Bearer mcp-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_token_is_renewed_a_minute_early_or_halfway_through_a_short_life() {
    for (lifetime, fresh_for) in [(300, 240), (60, 30), (30, 15)] {
        let (swarmd, fake) = Fake::start(move |seen| {
            ok(json!({"access_token": "t", "expires_in": lifetime}))
                .filter(|_| seen.name() == "token")
        });
        for (wait, minted) in [(0, 1), (fresh_for - 1, 1), (1, 2)] {
            pass(wait).await;
            for _ in 0..10 {
                swarmd.subscriptions().await.unwrap();
            }
            assert_eq!(fake.count("token"), minted);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn staggered_refusals_of_one_token_cause_one_new_token() {
    let (swarmd, fake) = Fake::start(|seen| {
        after(1 + seen.nth as u64, status(401))
            .filter(|_| seen.header("authorization") == "Bearer api-0")
    });
    assert!(join_all((0..20).map(|_| swarmd.subscriptions())).await.iter().all(Result::is_ok));
    assert_eq!((fake.count("token"), fake.count("subscriptions")), (2, 40));
}

#[tokio::test(start_paused = true)]
async fn callers_share_the_failure_of_a_token_request_which_is_then_forgotten() {
    let (swarmd, fake) =
        Fake::start(|seen| status(503).filter(|_| seen.name() == "token" && seen.nth < 3));
    for result in join_all((0..20).map(|_| swarmd.subscriptions())).await {
        assert!(matches!(result, Err(Error::Token(TokenError::Refused { status: 503, .. }))));
    }
    assert_eq!(fake.count("token"), 3);
    swarmd.subscriptions().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_401_is_repeated_once_on_every_path_outside_the_attempt_count() {
    let (swarmd, fake) = Fake::start(|seen| {
        status(*[503, 401].get(seen.nth)?).filter(|_| seen.name() == "subscriptions")
    });
    swarmd.subscriptions().await.unwrap();
    assert_eq!(
        fake.headers("subscriptions", "authorization"),
        ["Bearer api-0", "Bearer api-0", "Bearer api-1"]
    );

    let paths = ["subscriptions", "tools/call", "message/send", "completions"];
    for refusals in [1, 9] {
        let (builder, fake) = Fake::builder(move |seen| {
            status(401).filter(|_| paths.contains(&seen.name()) && seen.nth < refusals)
        });
        let swarmd = builder.attempts(1).credentials(credentials()).build().unwrap();
        let chat = http::Request::post("/chat/completions").body("{}").unwrap();
        let errors = [
            swarmd.subscriptions().await.err(),
            swarmd.mcp_at(id(1)).call("t", ()).await.err().map(Error::from),
            swarmd.agent_at(CARD).send("hi").await.err().map(Error::from),
            swarmd.gateway("g").send(chat).await.err(),
        ];
        for (path, error) in paths.iter().zip(errors) {
            assert!(
                if refusals == 1 {
                    error.is_none()
                } else {
                    matches!(error, Some(Error::Authentication))
                },
                "{path}: {error:?}"
            );
            assert!(
                matches!(&fake.headers(path, "authorization")[..], [first, second] if first != second)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn reading_is_retried_with_backoff_or_as_asked_and_a_redirect_is_final() {
    let times = async |reply: fn() -> Option<Reply>| {
        let (swarmd, fake) =
            Fake::start(move |seen| reply().filter(|_| seen.name() == "subscriptions"));
        swarmd.subscriptions().await.unwrap_err();
        fake.times("subscriptions")
    };
    assert_eq!(times(|| status(502)).await, [0, 1, 3]);
    assert_eq!(times(|| broken(Outcome::MayHaveRun)).await, [0, 1, 3]);
    assert_eq!(times(|| with_header(status(429), "retry-after", "7")).await, [0, 7, 14]);
    assert_eq!(times(|| with_header(status(429), "retry-after", "86400")).await, [0, 60, 120]);
    assert_eq!(times(|| with_header(status(302), "location", "/elsewhere")).await, [0]);
    assert_eq!(times(|| status(404)).await, [0]);
    fn cut() -> Body {
        Body::from_stream(futures::stream::iter([Err(std::io::Error::other("reset"))]))
    }
    assert_eq!(times(|| Some(Ok(http::Response::new(cut())))).await, [0, 1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_call_or_a_message_is_repeated_only_if_it_was_never_sent() {
    type Script = fn() -> Option<Reply>;
    let cases: [(Script, _, _); 4] = [
        (|| status(502), 1, Outcome::MayHaveRun),
        (|| status(429), 1, Outcome::Refused),
        (|| broken(Outcome::MayHaveRun), 1, Outcome::MayHaveRun),
        (|| broken(Outcome::NeverSent), 3, Outcome::NeverSent),
    ];
    for (reply, sent, outcome) in cases {
        let (swarmd, fake) = Fake::start(move |seen| {
            reply().filter(|_| matches!(seen.name(), "tools/call" | "message/send"))
        });
        assert_eq!(swarmd.mcp_at(id(1)).call("t", ()).await.unwrap_err().outcome(), outcome);
        assert_eq!(swarmd.agent_at(CARD).send("hi").await.unwrap_err().outcome(), outcome);
        assert_eq!((fake.count("tools/call"), fake.count("message/send")), (sent, sent));
    }
}
