//! An authorizer that remembers, against a new one for each request.

use std::time::Duration;

use meshling_authz::{Action, Authorizer, Policy, Request, Task, TaskRule, Token};
use meshling_identity::Identity;
use meshling_wire::time::unix_seconds;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::{EVERYTHING, World, now};

/// A Datalog date within the few seconds that a case spans.
fn soon(rng: &mut StdRng) -> String {
    let second = unix_seconds(now()) as i64 + rng.random_range(1..8);
    jiff::Timestamp::from_second(second).unwrap().to_string()
}

/// Statements that hold for a while, or from some moment on.
fn in_time(rng: &mut StdRng, head: &str) -> String {
    let (date, comparison) = (soon(rng), ["<", ">", "<=", "==="].choose(rng).unwrap());
    format!("{head} time($t), $t {comparison} {date}")
}

fn token(world: &World, rng: &mut StdRng) -> Token {
    let calc = r#"target_unrestricted(true); granted_service_exact("mcp", "calc");"#;
    let grants = *[EVERYTHING, calc, r#"role("dev"); granted_target_exact("group", "ops");"#]
        .choose(rng)
        .unwrap();
    let more = match rng.random_range(0..6) {
        0 => format!("expiration({});", soon(rng)),
        1 => in_time(rng, "check if") + ";",
        2 => in_time(rng, r#"role("dev") <-"#) + ";",
        _ => String::new(),
    };
    let token = world.mint(&format!("{grants}{more}"));
    let task = Task::new("task").allow(TaskRule::services(["mcp://calc"]).tools(["add"]));
    let task = task.lasting(Duration::from_millis(rng.random_range(1000..8000)));
    token
        .attenuate(&task, &world.keys, now())
        .ok()
        .filter(|_| rng.random_bool(0.25))
        .unwrap_or(token)
}

#[test]
fn a_check_that_is_said_to_hold_finds_the_same_again() {
    let (world, mut rng, mut held) = (World::new(), StdRng::seed_from_u64(8), 0);
    for _ in 0..60 {
        let token = token(&world, &mut rng);
        let check = |time| token.verify(world.caller, &world.keys, time);
        let Ok(first) = check(now()) else { continue };
        let times = (0..8).map(|step| now() + Duration::from_millis(900 * step));
        for time in times.filter(|&time| first.holds_at(time)) {
            assert_eq!(check(time).unwrap().roles(), first.roles());
            held += 1;
        }
    }
    assert!(held > 200, "{held}");
}

#[test]
fn remembering_changes_no_verdict() {
    let (world, stranger, mut rng) =
        (World::new(), Identity::generate().peer_id(), StdRng::seed_from_u64(8));
    let actions = [
        Action::mcp("mcp://calc").with_tool("add"),
        Action::mcp("mcp://calc").with_tool("echo"),
        Action::http("a2a://agent", "GET", "/"),
        Action::http("a2a://agent", "POST", "/"),
    ];
    let (mut recalled, mut turned) = (0, 0);
    for case in 0..60 {
        let rules = [
            r#"granted_service_all("mcp") <- role("dev")"#.to_owned(),
            r#"granted_service_all("a2a") <- role("dev"), method("GET")"#.to_owned(),
            in_time(&mut rng, r#"granted_service_all("a2a") <-"#),
            in_time(&mut rng, r#"role("dev") <-"#),
            r#"target_unrestricted(true) <- granted_service_all("a2a")"#.to_owned(),
        ];
        let policy = Policy::parse(rules.into_iter().filter(|_| rng.random_bool(0.4))).unwrap();
        let own = match case % 3 {
            0 => world.mint(r#"group("ops");"#),
            1 => world.mint(&(in_time(&mut rng, r#"group("ops") <-"#) + ";")),
            _ => world.mint_until(&soon(&mut rng), r#"group("ops");"#),
        };
        let new = || Authorizer::new(&world.keys, &own, policy.clone());
        let (remembering, tokens, mut time) =
            (new(), [(); 2].map(|()| token(&world, &mut rng)), now());
        let mut was_allowed = [[false; 4]; 2];
        for _ in 0..40 {
            // Mostly forwards, in steps that often land on a whole second.
            time = time + Duration::from_millis(250 * rng.random_range(0..5))
                - Duration::from_millis(250);
            let (token, action, is_stolen) =
                (rng.random_range(0..2), rng.random_range(0..4), rng.random_bool(0.05));
            let request = Request::new(
                &tokens[token],
                if is_stolen { stranger } else { world.caller },
                actions[action].clone(),
            );
            let verdict = |authorizer: &Authorizer| {
                let caller =
                    authorizer.authorize(&request, time).map_err(|denial| denial.to_string());
                caller.map(|caller| (caller.roles().to_vec(), caller.expires_at()))
            };
            let (expected, is_recalled) =
                (verdict(&new()), remembering.recall(&request, time).is_some());
            assert_eq!(
                verdict(&remembering),
                expected,
                "case {case}: {:?} at {time:?}",
                policy.rules()
            );
            assert!(expected.is_ok() || !is_recalled);
            recalled += usize::from(is_recalled);
            turned += usize::from(
                !is_stolen
                    && std::mem::replace(&mut was_allowed[token][action], expected.is_ok())
                    && expected.is_err(),
            );
        }
    }
    assert!(
        recalled > 100 && turned > 50,
        "the cases prove little: {recalled} recalled, {turned} turned"
    );
}
