use meshling_a2a_http::{AgentCard, Error, rewrite};
use serde_json::{Value, json};

fn card(json: Value) -> AgentCard {
    serde_json::from_value(json).unwrap()
}

#[test]
fn interface_urls_resolve_as_the_vectors_say() {
    for document in crate::vectors::documents("interface_urls.json") {
        for (reference, expected) in document["urls"].as_object().unwrap() {
            assert_eq!(
                rewrite::resolve(document["base"].as_str().unwrap(), reference),
                *expected,
                "{reference:?}"
            );
        }
    }
}

#[test]
fn a_caller_keeps_only_http_interfaces_and_puts_them_under_its_own_base() {
    let original = card(json!({
        "name": "n", "skills": null, "signatures": [{}], "capabilities": {"streaming": true}, "future": 1,
        "supportedInterfaces": [
            {"url": "10.0.0.1:50051", "protocolBinding": "GRPC"},
            {"url": "rpc", "protocolBinding": "jsonrpc", "tenant": "t"},
            {"url": "http://10.0.0.1/rest", "protocolBinding": "HTTP+JSON"},
            "nonsense",
        ],
    }));
    let expected = card(json!({
        "name": "n", "skills": [], "capabilities": {"streaming": true}, "future": 1,
        "supportedInterfaces": [{"url": "B/rpc", "protocolBinding": "jsonrpc", "tenant": "t"}, {"url": "B", "protocolBinding": "HTTP+JSON"}],
    }));
    assert_eq!(rewrite::rebased(original, "B").unwrap(), expected);
    for unusable in [
        json!({}),
        json!({"url": "h:1", "preferredTransport": "GRPC"}),
        json!({"supportedInterfaces": 7, "url": 7}),
    ] {
        assert!(matches!(rewrite::rebased(card(unusable), "B"), Err(Error::NoInterface)));
    }
}

#[test]
fn an_old_card_is_rewritten_too_and_keeps_its_sub_path_if_its_provider_helps() {
    let old = card(json!({
        "url": "10.0.0.1:50051", "preferredTransport": "GRPC", "protocolVersion": "0.3.0",
        "additionalInterfaces": [{"url": "http://10.0.0.1/t/x/rpc?v=1", "transport": "JSONRPC"}],
    }));
    let urls = |card| {
        let rebased = rewrite::rebased(card, "B").unwrap();
        assert!(!rebased.to_json().contains("10.0.0.1"));
        rebased.interfaces().into_iter().map(|interface| interface.url).collect::<Vec<_>>()
    };
    assert_eq!(urls(old.clone()), ["B"]);
    assert_eq!(urls(rewrite::relative(old.clone(), &["/t/x/"])), ["B/rpc?v=1", "B/rpc?v=1"]);
    assert_eq!(urls(rewrite::relative(old, &["/t/x/r"])), ["B", "B"]);
}
