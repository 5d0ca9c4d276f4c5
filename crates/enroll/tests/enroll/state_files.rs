use std::{fs, path::Path};

use meshling_enroll::{Error, SavedState};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::{control_plane, newcomer, returning, snapshot};

fn read_json(dir: &Path) -> Value {
    serde_json::from_slice(&fs::read(dir.join("credential.json")).unwrap()).unwrap()
}

#[cfg(unix)]
#[tokio::test]
async fn the_directory_and_its_files_are_private() {
    use std::os::unix::fs::PermissionsExt;
    let (dev, parent) = (control_plane().await, tempdir().unwrap());
    let dir = parent.path().join("new/state");
    newcomer(&dev, &dir).enroll().await.unwrap();
    let mode = |name: &str| fs::metadata(dir.join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([".", "identity.key", "credential.json"].map(mode), [0o700, 0o600, 0o600]);
    assert_eq!(
        snapshot(&dir).into_keys().collect::<Vec<_>>(),
        ["credential.json", "identity.key", "member.lock", "write.lock"]
    );
}

#[tokio::test]
async fn every_spelling_that_protobuf_allows_reads_the_same() {
    let (dev, dir) = (control_plane().await, tempdir().unwrap());
    let clean = newcomer(&dev, dir.path()).enroll().await.unwrap().credential();
    let file = read_json(dir.path());
    let url_safe = |value: &Value| {
        value.as_str().unwrap().replace('+', "-").replace('/', "_").replace('=', "")
    };
    let offset = file["expire_time"].as_str().unwrap().replace('Z', ".000+00:00");
    let respelled = json!({
        "controlPlaneUrl": format!("{}/", dev.url()),
        "biscuit": url_safe(&file["biscuit"]),
        "expireTime": offset,
        "trustedKeys": [{"publicKey": url_safe(&file["trusted_keys"][0]["public_key"]), "receiveTime": null}],
        "routerAddresses": file["router_addresses"],
        "oidcSession": null,
    });
    fs::write(
        dir.path().join("credential.json"),
        format!("\u{feff}{respelled:#}\n\n").replace('\n', "\r\n"),
    )
    .unwrap();
    assert_eq!(SavedState::read(dir.path()).await.unwrap().credential.as_ref(), Some(&*clean));
}

#[tokio::test]
async fn what_other_implementations_keep_in_the_file_survives_a_refresh() {
    let (dev, dir) = (control_plane().await, tempdir().unwrap());
    newcomer(&dev, dir.path()).enroll().await.unwrap();
    let mut file = read_json(dir.path());
    file["oidc_session"] = json!({"issuer": "https://id.invalid", "refresh_token": "hush"});
    file["trusted_keys"][0]["receive_time"] = "2026-01-02T03:04:05.120010Z".into();
    fs::write(dir.path().join("credential.json"), file.to_string()).unwrap();

    dev.rotate().await;
    let member = returning(&dev, dir.path()).enroll().await.unwrap();
    member.refresh().await.unwrap();
    let rewritten = read_json(dir.path());
    assert_ne!(rewritten["biscuit"], file["biscuit"]);
    assert_eq!(
        (&rewritten["oidc_session"], &rewritten["trusted_keys"][1]),
        (&file["oidc_session"], &file["trusted_keys"][0])
    );
    assert_eq!(rewritten["trusted_keys"][0].get("receive_time"), None);
    assert!(!format!("{member:?}").contains("hush"));
}

#[tokio::test]
async fn a_damaged_file_is_named_with_its_cause_and_left_alone_even_with_a_token_at_hand() {
    let (dev, dir) = (control_plane().await, tempdir().unwrap());
    newcomer(&dev, dir.path()).enroll().await.unwrap();
    let (good, text) = (snapshot(dir.path()), read_json(dir.path()).to_string());
    let with = |member: &str, value: Value| {
        let mut file: Value = text.parse().unwrap();
        file[member] = value;
        file.to_string().into_bytes()
    };
    for (name, contents, cause) in [
        ("credential.json", Vec::new(), "EOF"),
        ("credential.json", text.as_bytes()[..80].into(), "EOF"),
        ("credential.json", b"\xff\xfe{\0".into(), "not UTF-8"),
        ("credential.json", with("extra", json!(1)), "unknown field `extra`"),
        ("credential.json", with("oidc_session", json!({"extra": 1})), "unknown field `extra`"),
        ("credential.json", with("expireTime", json!(null)), "duplicate field"),
        ("credential.json", with("expire_time", json!(null)), "no expire_time"),
        ("credential.json", with("biscuit", json!("not base64!")), "not base64"),
        ("credential.json", with("biscuit", json!("anVuaw==")), "token is malformed"),
        ("credential.json", with("trusted_keys", json!([{"public_key": "AAAA"}])), "32 bytes"),
        ("credential.json", vec![b' '; (1 << 20) + 1], "limit of 1048576 bytes"),
        ("identity.key", [&good["identity.key"][..], b"\n"].concat(), "68 bytes"),
    ] {
        fs::write(dir.path().join(name), contents).unwrap();
        let before = snapshot(dir.path());
        let error = newcomer(&dev, dir.path()).enroll().await.unwrap_err();
        assert!(
            matches!(&error, Error::DamagedState { path, reason } if path.ends_with(name) && reason.contains(cause)),
            "{error}"
        );
        assert_eq!(snapshot(dir.path()), before);
        fs::write(dir.path().join(name), &good[name]).unwrap();
    }
}
