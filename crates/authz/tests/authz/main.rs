//! Verifying, authorizing and narrowing.
#![allow(clippy::unwrap_used)]

mod memory;
#[path = "../../../../testdata/vectors.rs"]
mod vectors;
mod verdicts;

use std::time::Duration;

use biscuit_auth::{Biscuit, KeyPair, UnverifiedBiscuit};
use meshling_authz::{
    Action, Authorizer, Denial, Policy, Request, Task, TaskError, TaskRule, Token,
};
use meshling_identity::{Identity, PeerId, PublicKey};
use meshling_wire::time::from_unix_seconds;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::verdicts::now;

const EXPIRY: u64 = 2_051_222_400;
const EVERYTHING: &str = "granted_service_all_types(true); target_unrestricted(true);";

struct World {
    signer: KeyPair,
    keys: [PublicKey; 1],
    caller: PeerId,
}

impl World {
    fn new() -> Self {
        let signer = KeyPair::new();
        Self {
            keys: [PublicKey::from_raw(&signer.public().to_bytes()).unwrap()],
            signer,
            caller: Identity::generate().peer_id(),
        }
    }

    fn mint(&self, facts: &str) -> Token {
        self.mint_until("2035-01-01T00:00:00Z", facts)
    }

    fn mint_until(&self, expiry: &str, facts: &str) -> Token {
        let code = format!(
            r#"expiration({expiry}); node("{0}"); client_peer_id("{0}"); {facts}"#,
            self.caller
        );
        Biscuit::builder().code(code).unwrap().build(&self.signer).unwrap().to_vec().unwrap().into()
    }

    fn authorizer(&self, rules: &[&str]) -> Authorizer {
        Authorizer::new(
            &self.keys,
            &self.mint(r#"group("eng");"#),
            Policy::parse(rules.iter().copied()).unwrap(),
        )
    }

    fn decide(&self, token: &Token, action: Action) -> Result<(), Denial> {
        self.authorizer(&[]).authorize(&Request::new(token, self.caller, action), now()).map(drop)
    }
}

#[test]
fn credentials_verify_as_the_vectors_say() {
    for vector in vectors::entries("biscuit_vectors.json", "vectors") {
        verdicts::check_credential(&vector);
    }
}

#[test]
fn requests_get_the_verdicts_of_the_vectors() {
    for case in vectors::entries("authorization.json", "") {
        verdicts::check_request(&case);
    }
}

#[test]
fn a_denial_names_what_is_missing() {
    let world = World::new();
    let reason = |facts, action| world.decide(&world.mint(facts), action).unwrap_err().to_string();
    let calc = || Action::mcp("mcp://calc");
    let read_only = r#"target_unrestricted(true); http_granted_service_all("a2a"); granted_method("a2a", "*", {"GET"}); granted_path_any("a2a", "*");"#;
    for (reason, expected) in [
        (
            reason("target_unrestricted(true);", calc()),
            "no grant for mcp://calc: add it to allowed_services",
        ),
        (reason("granted_service_all_types(true);", calc()), "add group:eng or node:12D3"),
        (
            reason(read_only, Action::http("a2a://agent", "POST", "/x")),
            "does not cover POST /x on a2a://agent",
        ),
        (
            reason(EVERYTHING, Action::http("a2a://agent", "GET", "/a/../b")),
            "the path \"/a/../b\" is unsafe",
        ),
        (reason(EVERYTHING, Action::mcp("calc")), "\"calc\" is not a target"),
        (reason("check if role(\"ops\");", calc()), "a check failed: check if role(\"ops\")"),
    ] {
        assert!(reason.contains(expected), "{reason}");
    }
}

#[test]
fn the_two_spellings_of_the_catalog_are_granted_separately() {
    let world = World::new();
    let allowed = |kind: &str| {
        let token =
            world.mint(&format!(r#"target_unrestricted(true); granted_service_all("{kind}");"#));
        ["", "system://mesh.catalog", "system://other"]
            .map(|target| world.decide(&token, Action::mcp(target)).is_ok())
    };
    assert_eq!(
        [allowed("mesh:system"), allowed("system")],
        [[true, false, false], [false, true, false]]
    );
}

#[test]
fn request_text_is_never_read_as_datalog() {
    let world = World::new();
    let sly = Action::mcp(r#"mcp://x"); granted_service_all_types(true); a("{p}"#);
    assert!(matches!(
        world.decide(&world.mint("target_unrestricted(true);"), sly),
        Err(Denial::NoServiceGrant(_))
    ));
}

#[test]
fn a_token_is_valid_at_its_expiry_and_not_a_moment_later() {
    let world = World::new();
    let (token, expiry) = (world.mint(""), from_unix_seconds(EXPIRY));
    assert!(token.verify(world.caller, &world.keys, expiry).is_ok());
    assert_eq!(
        token.verify(world.caller, &world.keys, expiry + Duration::from_millis(1)).unwrap_err(),
        Denial::Expired(expiry)
    );
}

#[test]
fn busy_cores_deny_nobody_and_a_spent_budget_is_not_a_policy_denial() {
    let world = World::new();
    let rules: Vec<_> = (0..20)
        .map(|n| format!(r#"granted_service_exact("mcp", "s{n}") <- role("dev")"#))
        .collect();
    let authorizer = world.authorizer(&rules.iter().map(String::as_str).collect::<Vec<_>>());
    let token = world.mint(r#"role("dev"); target_unrestricted(true);"#);
    // Each names another tool, so that none is answered from memory.
    let request = |n: usize| {
        Request::new(&token, world.caller, Action::mcp("mcp://s7").with_tool(&n.to_string()))
    };

    // Far more threads than cores, so that evaluations are interrupted all the time.
    let allowed: usize = std::thread::scope(|scope| {
        let is_allowed = |n: &usize| authorizer.authorize(&request(*n), now()).is_ok();
        let busy = move |first| (first..1000).step_by(25).filter(is_allowed).count();
        let threads: Vec<_> = (0..25).map(|first| scope.spawn(move || busy(first))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(allowed, 1000);
    let denial =
        authorizer.with_time_budget(Duration::ZERO).authorize(&request(999), now()).unwrap_err();
    assert_eq!(denial, Denial::Limit("evaluation time".into()));
}

#[test]
fn too_many_derived_facts_stop_at_a_named_limit() {
    let world = World::new();
    let numbers: String = (0..40).map(|n| format!("n({n});")).collect();
    let request = Request::new(
        &world.mint(&format!("{EVERYTHING}{numbers}")),
        world.caller,
        Action::mcp("mcp://calc"),
    );
    let denial =
        world.authorizer(&["pair($a, $b) <- n($a), n($b)"]).authorize(&request, now()).unwrap_err();
    assert_eq!(denial, Denial::Limit("1000 facts".into()));
}

#[test]
fn one_bad_rule_refuses_a_whole_policy() {
    let nested_parameter = "a(1) <- b($x), [{p}].contains($x)";
    let bad_key = "a(1) <- b(1) trusting ed25519/00";
    for bad in [
        "a(1) <- b(1);",
        "a(1)",
        "a() <- b(1)",
        "a($x) <- b(1)",
        "a({p}) <- b(1)",
        "",
        nested_parameter,
        bad_key,
    ] {
        let error = Policy::parse(["a(1) <- true", bad]).unwrap_err();
        assert!(error.to_string().starts_with("policy rule 2 "), "{bad}");
    }
}

#[test]
fn a_provider_needs_the_node_role_and_a_publish_grant_from_its_token_or_the_rules() {
    let world = World::new();
    let authorizer =
        world.authorizer(&[r#"granted_publish_set("a2a", ["agent"]) <- label("tier", "gold")"#]);
    let check = |facts: &str, service: Option<&str>| {
        let provider = authorizer.verify(&world.mint(facts), world.caller, now()).unwrap();
        authorizer.check_provider(&provider, service.map(|text| text.parse().unwrap()).as_ref())
    };
    let gold =
        r#"role("mesh:role:node"); label("tier", "gold"); granted_publish_suffix("mcp", ".corp");"#;
    assert_eq!(
        [None, Some("a2a://agent"), Some("mcp://db.corp")].map(|service| check(gold, service)),
        [Ok(()), Ok(()), Ok(())]
    );
    assert_eq!(
        check(gold, Some("mcp://corp")),
        Err(Denial::NoPublishGrant("mcp://corp".parse().unwrap()))
    );
    assert_eq!(
        check("granted_publish_all_types(true);", None),
        Err(Denial::MissingRole("mesh:role:node".into()))
    );
}

#[test]
fn a_task_is_encoded_as_the_python_sdk_encodes_it() {
    let world = World::new();
    let task = Task::new("t").allow(TaskRule::services(["mcp://calc"]).tools(["add"]));
    let narrowed = world.mint("").attenuate(&task, &world.keys, now()).unwrap();
    let block =
        UnverifiedBiscuit::from(narrowed.as_bytes()).unwrap().print_block_source(1).unwrap();
    assert_eq!(block, "tar_block(\"CgF0GhMSCm1jcDovL2NhbGMaBQoDYWRkIgYIgNeM0gc\");\n");
}

#[test]
fn tasks_only_narrow_and_every_one_must_agree() {
    let world = World::new();
    let narrow = |token: &Token, tools: &[&str]| {
        token
            .attenuate(
                &Task::new(tools.concat())
                    .allow(TaskRule::services(["*"]).tools(tools.iter().copied())),
                &world.keys,
                now(),
            )
            .unwrap()
    };
    let token = narrow(&narrow(&world.mint(EVERYTHING), &["a", "b"]), &["b", "c"]);
    let calc = || Action::mcp("mcp://calc");
    let actions = [
        calc(),
        calc().with_tool("b"),
        calc().with_tool("a"),
        calc().with_tool("c"),
        calc().with_tool(""),
        calc().with_other_mcp_method(),
    ];
    assert_eq!(
        actions.map(|action| world.decide(&token, action).is_ok()),
        [true, true, false, false, false, false]
    );
    assert!(
        matches!(world.decide(&token, calc().with_tool("a")), Err(Denial::OutsideTask { task, .. }) if task == "bc")
    );
    assert!(
        world.decide(&narrow(&world.mint("target_unrestricted(true);"), &["b"]), calc()).is_err()
    );
}

#[test]
fn narrowing_stops_at_a_seal_at_eight_tasks_and_at_an_invalid_task() {
    let world = World::new();
    let (any, keys) = (|| TaskRule::services(["*"]), &world.keys);
    let task = Task::new("t").allow(any());

    let sealed = world.mint(EVERYTHING).attenuate(&task, keys, now()).unwrap().seal(keys).unwrap();
    assert_eq!(world.decide(&sealed, Action::mcp("mcp://calc")), Ok(()));
    assert_eq!(
        [sealed.attenuate(&task, keys, now()), sealed.seal(keys)],
        [Err(TaskError::Sealed), Err(TaskError::Sealed)]
    );

    let eight =
        (0..8).fold(world.mint(""), |token, _| token.attenuate(&task, keys, now()).unwrap());
    assert_eq!(eight.attenuate(&task, keys, now()), Err(TaskError::TooManyTasks));

    let huge = any().tools((0..64).map(|n| format!("{n:0100}")));
    for rule in [
        TaskRule::services(["calc"]),
        any().tools([""; 0]),
        any().methods(["get"]),
        any().paths(["/*/a"]),
        huge,
    ] {
        assert!(matches!(
            world.mint("").attenuate(&Task::new("t").allow(rule), keys, now()),
            Err(TaskError::Invalid(_))
        ));
    }
    assert!(matches!(
        world.mint("").attenuate(&Task::new("t"), keys, now()),
        Err(TaskError::Invalid(_))
    ));
}

#[test]
fn a_corrupted_token_is_denied_without_a_panic() {
    let (world, mut random) = (World::new(), StdRng::seed_from_u64(3));
    let good = world
        .mint(EVERYTHING)
        .attenuate(&Task::new("t").allow(TaskRule::services(["*"])), &world.keys, now())
        .unwrap();
    let verify = |bytes: Vec<u8>| Token::from(bytes).verify(world.caller, &world.keys, now());
    for _ in 0..1000 {
        let mut bytes = good.as_bytes().to_vec();
        let at = random.random_range(0..bytes.len());
        if random.random() {
            bytes.truncate(at);
        } else {
            bytes[at] ^= random.random_range(1..=255);
        }
        // A byte that no signature covers may change, but never what the token says.
        assert!(verify(bytes).map_or(true, |verified| verified.tasks().len() == 1));
    }
    assert!(matches!(verify(b"junk".into()), Err(Denial::Malformed(_))));
    assert!(verify(vec![0; 65_537]).unwrap_err().to_string().contains("limit of 65536 bytes"));
    assert_eq!(format!("{good:?}"), format!("Token({} bytes)", good.as_bytes().len()));
}

#[test]
fn a_task_ends_with_the_first_of_its_lifetime_its_time_and_its_token() {
    let (world, hour) = (World::new(), Duration::from_hours(1));
    let end = |task: Task| {
        let token =
            world.mint("").attenuate(&task.allow(TaskRule::services(["*"])), &world.keys, now())?;
        Ok(token.to_bearer().parse::<Token>()?.verify(world.caller, &world.keys, now())?.tasks()[0]
            .expiry())
    };
    let task = || Task::new("t");
    assert_eq!(end(task().lasting(hour).until(now() + hour * 2)), Ok(Some(now() + hour)));
    assert_eq!(end(task().lasting(hour * 2).until(now() + hour)), Ok(Some(now() + hour)));
    assert_eq!(end(task().lasting(Duration::MAX)), Ok(Some(from_unix_seconds(EXPIRY))));
    assert_eq!(end(task().until(now() - hour)), Err(TaskError::Ended(now() - hour)));
}

#[test]
fn a_rule_applies_wherever_the_words_in_its_body_come_from() {
    let world = World::new();
    let grant = |body| format!(r#"granted_service_all("a2a") <- {body}"#);
    for (in_token, other_rule, body, is_allowed) in [
        (r#"role("dev");"#, None, r#"role("dev")"#, true),
        (r#"role("admin");"#, None, r#"role("admin")"#, true),
        (r#"desk("east") <- node($n);"#, None, r#"desk("east")"#, true),
        ("", Some(r#"desk("east") <- node($n)"#), r#"desk("east")"#, true),
        ("", Some("desk($m) <- method($m)"), r#"desk("GET")"#, true),
        ("", None, r#"service("a2a", "agent"), target_fact("group", "eng")"#, true),
        (r#"role("dev");"#, None, r#"role($r), $r != "ops""#, true),
        (r#"role("dev");"#, None, r#"role("ops")"#, false),
        (r#"desk("ops");"#, None, r#"role("ops")"#, false),
    ] {
        let rule = grant(body);
        let authorizer = world.authorizer(&[other_rule.as_slice(), &[&rule]].concat());
        let token = world.mint(&format!("target_unrestricted(true); {in_token}"));
        let request = Request::new(&token, world.caller, Action::http("a2a://agent", "GET", "/"));
        assert_eq!(authorizer.authorize(&request, now()).is_ok(), is_allowed, "{rule}");
    }
}

#[test]
fn a_rules_pattern_may_use_unicode_classes() {
    let world = World::new();
    let rule = r#"granted_service_exact("mcp", "calc") <- role($name), $name.matches("(?i)^\\p{Greek}+-\\d$")"#;
    let is_allowed = |role: &str| {
        let token = world.mint(&format!(r#"role("{role}"); target_unrestricted(true);"#));
        let request = Request::new(&token, world.caller, Action::mcp("mcp://calc"));
        world.authorizer(&[rule]).authorize(&request, now()).is_ok()
    };
    assert!(is_allowed("Ωμέγα-1") && !is_allowed("omega-1"));
}
