use std::{fs, time::Duration};

use futures::future::join_all;
use meshling_enroll::{Error, SavedState};
use tempfile::tempdir;

use crate::{control_plane, newcomer, returning, snapshot};

#[tokio::test]
async fn a_saved_credential_wins_over_a_token_and_is_refreshed_once_it_has_run_out() {
    let (dev, dir) = (control_plane().await, tempdir().unwrap());
    let first = newcomer(&dev, dir.path()).enroll().await.unwrap();
    let resumed = returning(&dev, dir.path()).token_file("/no/such/file").enroll().await.unwrap();
    assert_eq!(resumed.credential(), first.credential());

    dev.advance(Duration::from_hours(100));
    let refreshed = returning(&dev, dir.path()).enroll().await.unwrap();
    assert_eq!(refreshed.peer_id(), first.peer_id());
    assert!(refreshed.credential().expires_at() > dev.clock().now());
}

#[tokio::test]
async fn a_refresh_is_due_an_hour_early_or_halfway_through_a_short_life() {
    let (dev, dir) = (control_plane().await, tempdir().unwrap());
    let credential = newcomer(&dev, dir.path()).enroll().await.unwrap().credential();
    for (left, wait) in [(86_400, 82_800), (3600, 1800), (3, 2), (0, 2)] {
        let now = credential.expires_at() - Duration::from_secs(left);
        assert_eq!(credential.refresh_at(now), now + Duration::from_secs(wait));
    }
}

#[tokio::test]
async fn after_its_key_retires_a_member_enrolls_again_with_a_token_and_fails_once_without() {
    let (dev, dir) = (control_plane().await, tempdir().unwrap());
    let running = newcomer(&dev, &dir.path().join("running")).enroll().await.unwrap();
    let dir = dir.path().join("stopped");
    let peer = newcomer(&dev, &dir).enroll().await.unwrap().peer_id();
    dev.rotate().await;
    dev.advance(Duration::from_hours(2));

    let before = snapshot(&dir);
    assert!(matches!(returning(&dev, &dir).enroll().await, Err(Error::CredentialRetired(_))));
    assert_eq!(snapshot(&dir), before);

    let again = newcomer(&dev, &dir).enroll().await.unwrap();
    assert_eq!(again.peer_id(), peer);
    running.refresh().await.unwrap();
    for member in [again, running] {
        member.pull_policy().await.unwrap();
    }
}

#[tokio::test]
async fn a_spent_token_does_not_pass_a_dead_credential_off_as_a_new_one() {
    let (dev, dir, copy) = (control_plane().await, tempdir().unwrap(), tempdir().unwrap());
    let member = returning(&dev, dir.path())
        .token(dev.issue_token(meshling_wire::names::NODE_ROLE))
        .enroll()
        .await
        .unwrap();
    // As if the answer to a refresh had been lost.
    snapshot(dir.path())
        .into_iter()
        .for_each(|(name, bytes)| fs::write(copy.path().join(name), bytes).unwrap());
    returning(&dev, copy.path()).enroll().await.unwrap().refresh().await.unwrap();

    let error = member.refresh().await.unwrap_err();
    assert!(
        matches!(&error, Error::CredentialRetired(why) if why.contains("no uses left")),
        "{error}"
    );
}

#[tokio::test]
async fn a_refresh_just_after_a_rotation_learns_the_key_that_signed_it() {
    let (dev, dir) = (control_plane().await, tempdir().unwrap());
    let member = newcomer(&dev, dir.path()).enroll().await.unwrap();
    dev.rotate().await;
    member.refresh().await.unwrap();
    let credential = member.credential();
    assert_eq!((credential.trusted_keys().len(), credential.predates_a_key()), (2, false));
}

#[tokio::test]
async fn members_that_share_a_directory_never_spend_each_others_credential() {
    let (dev, dir) = (control_plane().await, tempdir().unwrap());
    let token = dev.issue_token(meshling_wire::names::NODE_ROLE);
    let members =
        join_all((0..4).map(|_| returning(&dev, dir.path()).token(&token).enroll())).await;
    let members: Vec<_> = members.into_iter().map(Result::unwrap).collect();
    for refreshed in join_all(members.iter().chain(&members).map(|member| member.refresh())).await {
        refreshed.unwrap();
    }
    returning(&dev, dir.path()).enroll().await.unwrap().refresh().await.unwrap();
}

#[tokio::test]
async fn a_member_that_can_be_called_holds_its_directory_alone() {
    let (dev, dir) = (control_plane().await, tempdir().unwrap());
    let enroll = |alone| newcomer(&dev, dir.path()).hold_state_dir_alone(alone).enroll();
    let holder = enroll(true).await.unwrap();
    for alone in [true, false] {
        let error = enroll(alone).await.unwrap_err();
        assert!(
            matches!(error, Error::StateInUse(_))
                && error.to_string().contains("AGENTMESH_STATE_DIR")
        );
    }
    holder.close().await;
    let _caller = enroll(false).await.unwrap();
    assert!(matches!(enroll(true).await, Err(Error::StateInUse(_))));
}

#[tokio::test]
async fn a_credential_for_another_mesh_or_another_key_is_not_resumed() {
    let (dev, other, dir) = (control_plane().await, control_plane().await, tempdir().unwrap());
    let peer = newcomer(&dev, dir.path()).enroll().await.unwrap().peer_id();
    let error = returning(&other, dir.path()).enroll().await.unwrap_err();
    assert!(matches!(&error, Error::TokenNeeded { why } if why.contains(dev.url())), "{error}");

    fs::remove_file(dir.path().join("identity.key")).unwrap();
    assert!(matches!(returning(&dev, dir.path()).enroll().await, Err(Error::TokenNeeded { .. })));
    assert!(SavedState::read(dir.path()).await.unwrap().identity.is_none());
    assert_ne!(newcomer(&dev, dir.path()).enroll().await.unwrap().peer_id(), peer);
}

#[tokio::test]
async fn a_member_with_pinned_keys_does_not_enroll_again_once_none_of_them_is_served() {
    let (dev, dir) = (control_plane().await, tempdir().unwrap());
    newcomer(&dev, dir.path()).enroll().await.unwrap();
    dev.rotate().await;
    dev.advance(Duration::from_hours(2));

    let before = snapshot(dir.path());
    let pinned = newcomer(&dev, dir.path()).pin_keys(true).enroll().await;
    assert!(matches!(pinned, Err(Error::KeysReplaced(_))), "{pinned:?}");
    assert_eq!(snapshot(dir.path()), before);
}

#[tokio::test]
async fn a_member_that_may_recover_refreshes_past_its_retired_key_with_no_token() {
    let (dev, dir) = (control_plane().await, tempdir().unwrap());
    let member = newcomer(&dev, dir.path()).enroll().await.unwrap();
    dev.rotate().await;
    member.pull_keys().await.unwrap();
    dev.advance(Duration::from_hours(2));
    assert!(matches!(returning(&dev, dir.path()).enroll().await, Err(Error::CredentialRetired(_))));

    dev.allow_recovery(member.peer_id());
    returning(&dev, dir.path()).enroll().await.unwrap().pull_policy().await.unwrap();
}
