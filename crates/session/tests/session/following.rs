use std::time::Duration;

use meshling_dev::{DevMesh, PolicyConfig, echo_agent};
use meshling_session::{Denial, EnrollError, Error, Mesh};
use tempfile::tempdir;

use crate::support::{bare_mesh, eager, get, soon, two_members, until};

async fn agent_and_caller(dev: &DevMesh) -> (Mesh, Mesh) {
    let (agent, caller) = two_members(dev).await;
    agent.accept_a2a("agent", echo_agent()).await.unwrap();
    caller.agent(agent.peer_id()).send("hi").await.unwrap();
    (agent, caller)
}

/// The status is sent again after every pull.
async fn until_status_code(caller: &Mesh, agent: &Mesh, code: u16) {
    let mut pulled = agent.watch();
    while get(caller, agent.peer_id(), "/x").await.unwrap().status() != code {
        soon(pulled.changed()).await.unwrap();
    }
}

#[tokio::test]
async fn a_ban_arrives_as_an_event_closes_even_a_direct_connection_and_is_lifted_again() {
    let dev = bare_mesh().await;
    let without_pulls = || eager(dev.member()).tune(|tuning| tuning.pull_period = None);
    let (agent, caller) = (
        without_pulls().listen("/ip4/127.0.0.1/tcp/0").join().await.unwrap(),
        without_pulls().join().await.unwrap(),
    );
    let direct: meshling_session::Peer = agent.direct_addresses()[0].parse().unwrap();
    caller.authenticate(&direct).await.unwrap();

    dev.ban(caller.peer_id()).await;
    until(&agent, |status| status.banned == [caller.peer_id()]).await;
    assert!(caller.authenticate(&direct).await.is_err() && agent.authenticated_peers().is_empty());
    assert!(matches!(
        agent.authenticate(caller.peer_id()).await,
        Err(Error::Untrusted { denial: Denial::Banned(_), .. })
    ));

    dev.unban(caller.peer_id()).await;
    until(&agent, |status| status.banned.is_empty()).await;
    caller.authenticate(&direct).await.unwrap();
}

#[tokio::test]
async fn a_new_policy_and_a_revocation_reach_the_next_request() {
    let nothing_granted = "roles: [{name: 'mesh:role:node', allowed_publish: ['*']}]";
    let dev = DevMesh::builder()
        .policy(nothing_granted.parse().unwrap())
        .without_provider()
        .start()
        .await
        .unwrap();
    let (agent, caller) = two_members(&dev).await;
    agent.accept_a2a("agent", echo_agent()).await.unwrap();
    until_status_code(&caller, &agent, 403).await;

    dev.set_policy(PolicyConfig::allow_all()).await;
    until_status_code(&caller, &agent, 404).await;

    let narrowed = caller
        .attenuate(
            &meshling_session::Task::new("t").allow(meshling_session::TaskRule::services(["*"])),
        )
        .unwrap();
    dev.revoke(&caller.token()).await.unwrap();
    until_status_code(&narrowed, &agent, 403).await;
}

#[tokio::test]
async fn after_a_rotation_members_hold_the_new_key_and_outlive_their_old_credentials() {
    let dev = bare_mesh().await;
    dev.set_credential_lifetime(Duration::from_hours(2));
    let (agent, caller) = agent_and_caller(&dev).await;
    let first_expiry = agent.credential().expires_at() + Duration::from_mins(1);
    dev.set_credential_lifetime(Duration::from_hours(24));
    dev.rotate().await;
    for member in [&agent, &caller] {
        until(member, |status| status.credential_expires_at > first_expiry).await;
    }

    // By now the old key has retired, and the router's first admission of each has lapsed.
    dev.advance(Duration::from_hours(3));
    assert_eq!(caller.agent(agent.peer_id()).send("hi").await.unwrap().text(), "echo: hi");
    assert_eq!(
        dev.join().await.unwrap().agent(agent.peer_id()).send("hi").await.unwrap().text(),
        "echo: hi"
    );
}

#[tokio::test]
async fn both_keys_of_a_rotation_survive_a_restart_and_the_new_one_is_never_pruned() {
    let (dev, dir) = (bare_mesh().await, tempdir().unwrap());
    let key_a = dev.join().await.unwrap().credential().trusted_keys()[0].clone();
    dev.rotate().await;
    // The router still shows its credential under the first key.
    let lasting = dev.member_with_role(meshling_wire::names::NODE_ROLE);
    let enrolled = lasting.state_dir(dir.path()).join().await.unwrap();
    let keys = enrolled.credential().trusted_keys().to_vec();
    assert!(keys.len() == 2 && keys[1] == key_a);
    enrolled.close().await;

    let restart = async || {
        let mesh =
            Mesh::builder(dev.url()).clock(dev.clock()).state_dir(dir.path()).join().await.unwrap();
        assert!(mesh.sync().await.errors.is_empty() && mesh.peer_id() == enrolled.peer_id());
        mesh.close().await;
        mesh.credential().trusted_keys().to_vec()
    };
    assert_eq!(restart().await, keys);
    dev.advance(Duration::from_hours(48));
    assert_eq!(restart().await, keys[..1]);
}

#[tokio::test]
async fn a_credential_is_refreshed_in_the_background_and_shown_to_the_router() {
    let dev = bare_mesh().await;
    let agent = dev
        .member()
        .tune(|tuning| tuning.upkeep_period = Duration::from_millis(100))
        .join()
        .await
        .unwrap();
    let first_expiry = agent.credential().expires_at();
    // The member has worked out when to refresh by the time that it answers.
    dev.join().await.unwrap().authenticate(agent.peer_id()).await.unwrap();
    dev.advance(Duration::from_mins(23 * 60 + 30));
    until(&agent, |status| status.credential_expires_at > first_expiry).await;

    dev.advance(Duration::from_hours(1));
    assert!(agent.discover("mcp").await.is_ok());
}

#[tokio::test]
async fn a_running_member_whose_key_has_retired_enrolls_again_or_says_so() {
    let (dev, dir) = (bare_mesh().await, tempdir().unwrap());
    dev.member().state_dir(dir.path()).join().await.unwrap().close().await;
    let quiet =
        |member: meshling_session::Builder| member.tune(|tuning| tuning.pull_period = None).join();
    let without_token =
        quiet(Mesh::builder(dev.url()).clock(dev.clock()).state_dir(dir.path())).await.unwrap();
    let with_token = quiet(dev.member()).await.unwrap();
    let peer = with_token.peer_id();

    // With the router gone, neither hears of the rotation.
    dev.stop_router(dev.routers()[0]).await.unwrap();
    dev.rotate().await;
    dev.advance(Duration::from_hours(2));
    let report = with_token.sync().await;
    assert!(
        report.refreshed
            && report.keys_changed
            && report.errors.is_empty()
            && with_token.peer_id() == peer,
        "{report:?}"
    );
    without_token.sync().await;
    assert!(matches!(
        without_token.status().control_plane_errors[0],
        Error::Enroll(EnrollError::CredentialRetired(_))
    ));
}

#[tokio::test]
async fn a_member_that_was_offline_for_a_rotation_adopts_it_within_the_grace_period() {
    let (dev, dir) = (bare_mesh().await, tempdir().unwrap());
    let before = dev.member().state_dir(dir.path()).join().await.unwrap();
    before.close().await;
    dev.rotate().await;
    dev.advance(Duration::from_mins(59));

    let after =
        Mesh::builder(dev.url()).clock(dev.clock()).state_dir(dir.path()).join().await.unwrap();
    let (credential, now) = (after.credential(), dev.clock().now());
    assert_eq!(credential.trusted_keys()[1..], *before.credential().trusted_keys());
    assert!(
        credential.token().verify(before.peer_id(), &credential.trusted_keys()[..1], now).is_ok()
    );
}

#[tokio::test]
async fn a_member_that_missed_a_rotation_while_its_router_was_down_gets_back_on() {
    let dev = bare_mesh().await;
    let member = eager(dev.member()).tune(|tuning| tuning.pull_period = None).join().await.unwrap();
    dev.stop_router(dev.routers()[0]).await.unwrap();
    until(&member, |status| !status.is_connected()).await;
    dev.rotate().await;
    // It comes back with a credential under a key that the member has never heard of.
    dev.restart_router(dev.routers()[0]).await.unwrap();
    until(&member, |status| status.is_reachable()).await;
}

#[tokio::test]
async fn a_ban_that_follows_a_rotation_at_once_is_not_lost() {
    let dev = bare_mesh().await;
    let never_pulls = |tuning: &mut meshling_session::Tuning| {
        (tuning.pull_period, tuning.pull_jitter) = (None, Duration::from_hours(1000))
    };
    let (member, banned) = (
        dev.member().tune(never_pulls).join().await.unwrap(),
        meshling_identity::Identity::generate().peer_id(),
    );
    dev.rotate().await;
    dev.ban(banned).await;
    until(&member, |status| status.banned == [banned]).await;
}

#[tokio::test]
async fn a_member_that_the_control_plane_has_forgotten_enrolls_again_but_not_twice_a_minute() {
    let dev = bare_mesh().await;
    let member = dev.member().tune(|tuning| tuning.pull_period = None).join().await.unwrap();
    dev.advance(Duration::from_mins(61));
    let report = member.sync().await;
    assert!(report.refreshed && report.errors.is_empty(), "{report:?}");

    dev.forget(member.peer_id()).unwrap();
    let report = member.sync().await;
    assert!(!report.refreshed && report.errors[0].to_string().contains("401"), "{report:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_program_that_holds_a_borrow_of_the_status_can_still_use_the_member() {
    let dev = bare_mesh().await;
    let member = eager(dev.member()).join().await.unwrap();
    let public = meshling_session::Ingress::edge();
    let serving =
        member.accept_a2a("agent", meshling_dev::echo_agent()).public(public).await.unwrap();
    let (is_borrowing, borrowed) = tokio::sync::oneshot::channel();
    let (is_done, done) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let watching = member.watch();
        let _borrow = watching.borrow();
        is_borrowing.send(()).unwrap();
        // The loss of the router is being published meanwhile, and waits for the borrow.
        while member.status().is_connected() {
            serving.public_url();
            std::thread::yield_now();
        }
        is_done.send(serving.public_url()).unwrap();
    });
    borrowed.await.unwrap();
    dev.stop_router(dev.routers()[0]).await.unwrap();
    crate::support::soon(done).await.unwrap();
}
