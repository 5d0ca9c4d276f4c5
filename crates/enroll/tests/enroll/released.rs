//! The state directory in `testdata/released`, as the first release left it.

use std::{
    fs,
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use axum::{Router, http::StatusCode};
use meshling_enroll::{Clock, Enrollment};
use tokio::net::TcpListener;

use crate::snapshot;

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/released/state");

#[tokio::test]
async fn the_released_member_resumes_as_itself_and_its_files_stay_as_they_were() {
    // Its control plane is gone, so one that is out of service takes that one's place.
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let away = Router::new().fallback(async || StatusCode::SERVICE_UNAVAILABLE);
    tokio::spawn(axum::serve(listener, away).into_future());

    let dir = tempfile::tempdir().unwrap();
    let mut files = snapshot(Path::new(RELEASED));
    let saved = files.get_mut("credential.json").unwrap();
    *saved = str::from_utf8(saved).unwrap().replace("http://127.0.0.1:46757", &url).into();
    for (name, contents) in &files {
        fs::write(dir.path().join(name), contents).unwrap();
    }

    let expiry = UNIX_EPOCH + Duration::from_secs(1_798_606_785);
    let then = expiry - Duration::from_hours(12);
    let resuming = Enrollment::new(url).state_dir(dir.path()).clock(Clock::new(move || then));
    let member = resuming.enroll().await.unwrap();
    assert_eq!(
        member.peer_id().to_string(),
        "12D3KooWHzhzzCk4UcAPyvs3WwhQkZWXhWGS19SRHvoojpHtRkzm"
    );

    let credential = member.credential();
    let verified = credential.token().verify(member.peer_id(), credential.trusted_keys(), then);
    assert_eq!(verified.unwrap().roles(), ["mesh:role:node"]);
    assert_eq!((credential.expires_at(), credential.predates_a_key()), (expiry, false));
    assert_eq!(
        credential.router_addresses(),
        ["/ip4/127.0.0.1/tcp/38053/p2p/12D3KooWPVRFULFe3xvC6fXcwsNDPbfZwaaBoYLDjEPLQ5PijFCt"]
    );
    assert_eq!(snapshot(dir.path()), files);
}
