//! What the development mesh mints, renders and refuses.
#![cfg(feature = "mesh")]
#![allow(clippy::unwrap_used)]

use std::time::SystemTime;

use meshling_dev::{Claims, DevMesh, PolicyConfig};
use meshling_enroll::Enrollment;
use meshling_host::{Host, Multiaddr, Options, address};
use meshling_identity::{Challenge, Domain, Identity};
use meshling_wire::{
    DirectoryKey, frame, names,
    pb::{self, directory_request::Request},
};
use prost::Message;

const POLICY: &str = r#"
roles:
  - name: mesh:role:node
    allowedLabels: [region=*]
    allowedPublish: [a2a://agent]
  - name: dev
    allowed_services: [mcp://b, "mcp://*.corp", mcp://a, "a2a://*"]
    allowed_targets: ["*", "group:eng"]
    http: [{service: "a2a://*", methods: [GET], paths: [/a, /b/*]}]
    custom_datalog: ['team("blue");', "known($u) <- user($u);"]
bindings:
  - {role: mesh:role:node, members: [mesh:system:authenticated]}
  - {role: dev, members: ["email:*@example.com", "user:ci-*"]}
egress:
  - {name: api.example.com, served_by: [region=eu], target_url: unused}
"#;

async fn start() -> DevMesh {
    DevMesh::builder().policy(POLICY.parse().unwrap()).without_provider().start().await.unwrap()
}

#[test]
fn a_policy_renders_as_bindings_then_roles_then_egress() {
    let expected = r#"
        role("mesh:role:node") <- true
        role("dev") <- email($v), $v.ends_with("@example.com")
        role("dev") <- user($v), $v.starts_with("ci-")
        granted_publish_set("a2a", ["agent"]) <- role("mesh:role:node")
        granted_service_suffix("mcp", ".corp") <- role("dev")
        granted_service_set("mcp", ["a", "b"]) <- role("dev")
        http_granted_service_all("a2a") <- role("dev")
        granted_method("a2a", "*", ["GET"]) <- role("dev")
        granted_path_exact("a2a", "*", ["/a"]) <- role("dev")
        granted_path_prefix("a2a", "*", "/b/") <- role("dev")
        target_unrestricted(true) <- role("dev")
        granted_target_set("group", ["eng"]) <- role("dev")
        target_restricted(true) <- role("dev")
        team("blue") <- role("dev")
        known($u) <- role("dev"), user($u)
        granted_service_exact("egress", "api.example.com") <- label("region", "eu")
        granted_publish_exact("egress", "api.example.com") <- label("region", "eu")"#;
    for saved in [POLICY.to_owned(), format!("\u{feff}{POLICY}").replace('\n', "\r\n")] {
        assert_eq!(
            saved.parse::<PolicyConfig>().unwrap().rules(),
            expected.trim().lines().map(str::trim).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_bad_policy_names_its_fault() {
    for (policy, fault) in [
        ("roles: [{name: a, allowed_service: ['*']}]", "allowed_service"),
        ("roles: [{name: a, allowed_services: [calc]}]", "\"calc\" must be"),
        (r#"roles: [{name: 'a") <- true; x("', allowed_services: ['*']}]"#, "quote"),
        ("roles: [{name: a, allowed_targets: ['node:12D*']}]", "not a peer ID"),
        ("roles: [{name: a, allowed_services: ['*'], http: [{service: '*'}]}]", "methods or paths"),
        ("roles: [{name: a, custom_datalog: ['oops(']}]", "oops("),
        ("bindings: [{role: a, members: ['user:*']}]", "only a wildcard"),
    ] {
        let error = policy.parse::<PolicyConfig>().unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
}

#[tokio::test]
async fn a_credential_has_the_facts_of_the_real_control_plane_in_its_order() {
    let dev = start().await;
    let mut claims = Claims::user("ann");
    (claims.email, claims.groups) = (Some("ann@example.com".into()), vec!["eng".into()]);
    let enroll = async |claims: &Claims, labels: [(&str, &str); 1]| {
        Enrollment::new(dev.url()).jwt(dev.issue_jwt(claims).unwrap()).labels(labels).enroll().await
    };
    let member = enroll(&claims, [("region", "eu")]).await.unwrap();
    let token =
        biscuit_auth::UnverifiedBiscuit::from(member.credential().token().as_bytes()).unwrap();
    let source = token.print_block_source(0).unwrap().replace(&member.peer_id().to_string(), "P");
    let expected = r#"node("P"); client_peer_id("P"); label("region", "eu"); email("ann@example.com"); group("eng"); user("ann");
        role("dev"); team("blue"); role("mesh:role:node");
        granted_service_suffix("mcp", ".corp"); granted_service_set("mcp", {"a", "b"});
        http_granted_service_all("a2a"); granted_method("a2a", "*", {"GET"}); granted_path_exact("a2a", "*", {"/a"});
        granted_path_prefix("a2a", "*", "/b/"); granted_target_all_facts(true); granted_target_set("group", {"eng"});
        granted_publish_set("a2a", {"agent"});"#;
    assert!(source.starts_with("expiration(") && token.block_version(0).unwrap() == 3);
    assert_eq!(
        source.split_whitespace().skip(1).collect::<Vec<_>>(),
        expected.split_whitespace().collect::<Vec<_>>()
    );

    assert!(enroll(&claims, [("tier", "gold")]).await.unwrap_err().to_string().contains("403"));
    claims.email_verified = Some(false);
    let credential = enroll(&claims, [("region", "us")]).await.unwrap().credential();
    assert!(!String::from_utf8_lossy(credential.token().as_bytes()).contains("example.com"));
}

#[tokio::test]
async fn the_control_plane_checks_every_proof() {
    let dev = start().await;
    let member = Enrollment::new(dev.url()).token(dev.bootstrap_token()).enroll().await.unwrap();
    let (client, stranger) = (
        reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap(),
        Identity::generate(),
    );
    let (own, now, first) = (member.identity(), SystemTime::now(), member.credential());
    let post = async |path: &str, body: Vec<u8>| {
        client
            .post(format!("{}{path}", dev.url()))
            .bearer_auth(first.token().to_base64())
            .body(body)
            .send()
            .await
            .unwrap()
    };

    let forged = Challenge::sign(&stranger, Domain::Enroll, now);
    for (public_key, reason) in
        [(own.public_key(), "signature"), (stranger.public_key(), "does not derive")]
    {
        let request = pb::BootstrapEnrollRequest {
            bootstrap_token: dev.bootstrap_token().into(),
            peer_id: own.peer_id().to_string(),
            public_key: public_key.to_libp2p(),
            requested_role: names::NODE_ROLE.into(),
            labels: Default::default(),
            challenge_unix_ms: forged.unix_ms,
            challenge_signature: forged.signature.clone(),
        };
        let answer = pb::BootstrapEnrollResponse::decode(
            post("/enroll", request.encode_to_vec()).await.bytes().await.unwrap(),
        )
        .unwrap();
        assert!(
            answer.status() == pb::EnrollmentStatus::Rejected
                && answer.error_message.contains(reason),
            "{}",
            answer.error_message
        );
    }

    // The last is the same request as the one before, with a token that is now spent.
    let attempts = [
        (&stranger, Domain::Refresh, 401),
        (own, Domain::Enroll, 401),
        (own, Domain::Refresh, 200),
        (own, Domain::Refresh, 401),
    ];
    for (signer, domain, status) in attempts {
        let Challenge { unix_ms, signature } = Challenge::sign(signer, domain, now);
        let request = pb::TokenRefreshRequest {
            challenge_signature: signature,
            challenge_unix_ms: unix_ms,
            ..Default::default()
        };
        assert_eq!(post("/refresh", request.encode_to_vec()).await.status(), status);
    }
    assert_eq!(post("/enroll", vec![0xff]).await.status(), 400);
    assert_eq!(
        client
            .get(format!("{}/policies", dev.url()))
            .bearer_auth(first.token().to_base64())
            .send()
            .await
            .unwrap()
            .status(),
        401
    );
}

#[tokio::test]
async fn the_router_relays_and_records_only_for_those_it_has_admitted_and_only_what_they_are_granted()
 {
    let dev = start().await;
    let member = Enrollment::new(dev.url()).token(dev.bootstrap_token()).enroll().await.unwrap();
    let (host, at) = (
        Host::new(member.identity(), Options::default()).unwrap(),
        dev.router_addresses()[0].parse::<Multiaddr>().unwrap(),
    );
    let router = host.dial(address::peer_of(&at).unwrap(), &at).await.unwrap();
    assert_eq!(
        host.reserve(&router).await,
        Err(meshling_host::Error::RelayRefused("PERMISSION_DENIED"))
    );

    let provide = async |key: DirectoryKey, service: &str, address: &str| {
        let record = pb::DirectoryProvide {
            ingress: None,
            key: key.as_bytes().into(),
            addrs: vec![address.into()],
            provider: String::new(),
            service: service.into(),
        };
        let mut stream = router.open(names::DIRECTORY_PROTOCOL).await.unwrap();
        frame::write(
            &mut stream,
            &pb::DirectoryRequest { request: Some(Request::Provide(record)) },
        )
        .await
        .unwrap();
        frame::read::<pb::DirectoryResponse>(&mut stream).await.unwrap().error
    };
    let handshake = async |biscuit: Vec<u8>| {
        let mut stream = router.open(names::AUTH_PROTOCOL).await.unwrap();
        frame::write(&mut stream, &pb::AuthFrame { biscuit, target_service: String::new() })
            .await
            .unwrap();
        frame::read::<pb::AuthResponse>(&mut stream).await.is_ok()
    };
    let (own_key, here) = (|| DirectoryKey::peer(member.peer_id()), "/ip4/127.0.0.1/tcp/1");
    assert!(!handshake(dev.join().await.unwrap().token().as_bytes().into()).await);
    // A request that comes before the handshake is held for it.
    assert_eq!(
        tokio::join!(
            provide(own_key(), "", here),
            handshake(member.credential().token().as_bytes().into())
        ),
        (String::new(), true)
    );

    let key_of = |service: &str| DirectoryKey::service(&service.parse().unwrap());
    assert_eq!(provide(key_of("a2a://agent"), "a2a://agent", here).await, "");
    assert!(provide(key_of("mcp://calc"), "mcp://calc", here).await.contains("allowed_publish"));
    assert!(provide(key_of("mcp://calc"), "a2a://agent", here).await.contains("key"));
    assert!(provide(own_key(), "", &at.to_string()).await.contains("another peer"));
}
