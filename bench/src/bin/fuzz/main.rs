//! A libFuzzer target for each parser of our own. `MESHLING_FUZZ` names the one to run.
#![no_main]
#![allow(clippy::unwrap_used)]

mod messages;

use std::{fs, sync::LazyLock, time::SystemTime};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use biscuit_auth::{Biscuit, BlockBuilder, KeyPair, builder};
use bytes::{Bytes, BytesMut};
use meshling::{Turn, connections::credentials::Credentials, mesh::Enrollment};
use meshling_a2a_http::{AgentCard, rewrite};
use meshling_authz::{Action, Authorizer, Policy, Request, Token};
use meshling_identity::{Identity, PeerId, PublicKey};
use meshling_wire::{
    Labels, Service,
    frame::{self, Codec},
    path::{self, Route},
    pb::{AuthFrame, TaskAuthorizationRule, TaskRule},
};
use prost::Message;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tokio_util::codec::{Decoder, Encoder};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("MESHLING_FUZZ").as_deref() {
        Ok("frames") => frames,
        Ok("messages") => messages::run,
        Ok("tasks") => tasks,
        Ok("paths") => paths,
        Ok("cards") => cards,
        Ok("templates") => templates,
        Ok("state") => state,
        _ => panic!("run `cargo xtask fuzz`"),
    });

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));

/// However the bytes are cut up, the frames are the same, and each survives being sent again.
fn frames(bytes: &[u8]) {
    const LIMIT: usize = 300;
    let decode = |bytes: &[u8], step: usize| {
        let (mut codec, mut buffer, mut frames) =
            (Codec::new(LIMIT), BytesMut::new(), Vec::<Bytes>::new());
        for piece in bytes.chunks(step) {
            buffer.extend_from_slice(piece);
            loop {
                match codec.decode(&mut buffer) {
                    Ok(Some(frame)) => frames.push(frame),
                    Ok(None) => break,
                    Err(_) => return (frames, false),
                }
            }
        }
        (frames, matches!(codec.decode_eof(&mut buffer), Ok(None)))
    };
    let whole = decode(bytes, usize::MAX);
    assert_eq!(whole, decode(bytes, 1));
    let mut again = BytesMut::new();
    for frame in &whole.0 {
        assert!(frame.len() <= LIMIT);
        Codec::new(LIMIT).encode(frame.clone(), &mut again).unwrap();
    }
    assert_eq!(decode(&again, 7), (whole.0, true));
    RUNTIME.block_on(frame::read::<AuthFrame>(&mut &*bytes)).ok();
}

/// A token that may call anything is narrowed by the input, as a task or as the text of its block.
/// It then allows only what one rule of that task names, or covers with a `*`.
fn tasks(bytes: &[u8]) {
    static MINTED: LazyLock<(Biscuit, PeerId, Authorizer)> = LazyLock::new(|| {
        let (signer, peer) = (KeyPair::new(), Identity::generate().peer_id());
        let facts = format!(
            r#"expiration(2999-01-01T00:00:00Z); node("{peer}"); client_peer_id("{peer}");
               target_unrestricted(true); granted_service_all("mcp"); granted_service_all("a2a");"#
        );
        let keys = [PublicKey::from_raw(&signer.public().to_bytes()).unwrap()];
        let biscuit = Biscuit::builder().code(facts).unwrap().build(&signer).unwrap();
        (biscuit, peer, Authorizer::new(&keys, &Vec::new().into(), Policy::default()))
    });
    let (biscuit, peer, authorizer) = &*MINTED;
    let as_text = str::from_utf8(bytes).map(String::from);
    for payload in as_text.into_iter().chain([URL_SAFE_NO_PAD.encode(bytes)]) {
        let block =
            BlockBuilder::new().fact(builder::fact("tar_block", &[builder::string(&payload)]));
        let token = Token::from(biscuit.append(block.unwrap()).unwrap().to_vec().unwrap());
        for (action, named) in [
            (Action::mcp("mcp://calc").with_tool("add"), ["mcp://calc", "add", "", ""]),
            (Action::http("a2a://agent", "GET", "/x"), ["a2a://agent", "", "GET", "/x"]),
        ] {
            let request = Request::new(&token, *peer, action);
            if authorizer.authorize(&request, SystemTime::now()).is_ok() {
                let task = URL_SAFE_NO_PAD.decode(&payload).unwrap();
                let task = TaskAuthorizationRule::decode(&*task).unwrap();
                assert!(task.rules.into_iter().any(|rule| covers(rule, named)), "{named:?}");
            }
        }
    }
}

fn covers(rule: TaskRule, [service, tool, method, path]: [&str; 4]) -> bool {
    let has = |patterns: &[String], text: &str| {
        let fits = |pattern: &String| match pattern.split_once('*') {
            Some((start, end)) => text.starts_with(start) && text.ends_with(end),
            None => pattern == text,
        };
        !text.is_empty() && patterns.iter().any(fits)
    };
    let only = rule.operation.unwrap_or_default();
    let filters =
        [(only.allowed_tools, tool), (only.allowed_methods, method), (only.allowed_paths, path)];
    has(&rule.allowed_services, service)
        && filters.iter().all(|(patterns, text)| patterns.is_empty() || has(patterns, text))
}

/// No path that is accepted climbs out of its service.
fn paths(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    if let Ok(route) = Route::parse(text) {
        assert!(
            !route.backend_path().split('/').any(|segment| segment == ".." || segment == "."),
            "{route:?}"
        );
        assert!(route.backend_path().starts_with('/'));
    }
    path::split_url_path(text);
    if let Ok(service) = text.parse::<Service>() {
        assert_eq!(service.to_string().parse().ok(), Some(service));
    }
    text.parse::<Labels>().ok();
    let turn = Turn::default().with_trace(|_| Some(text));
    assert!(turn.trace_id().is_none_or(|id| text.contains(&id)));
}

/// A card that a caller has rewritten leads nowhere but to the service on the mesh.
fn cards(bytes: &[u8]) {
    const BASE: &str = "http://mesh/a2a/agent";
    let Ok(card) = AgentCard::from_json(bytes) else { return };
    card.skills();
    for card in [rewrite::relative(card.clone(), &["/root"]), card] {
        let Ok(rebased) = rewrite::rebased(card, BASE) else { continue };
        for interface in rebased.interfaces() {
            let followed = url::Url::parse(&interface.url).unwrap();
            let below = followed[..url::Position::AfterPath].strip_prefix(BASE);
            assert!(
                below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
                "{interface:?}"
            );
        }
    }
}

/// A secret is only in the result if it is reported, so that it can be kept out of logs.
fn templates(bytes: &[u8]) {
    static CREDENTIALS: LazyLock<Credentials> = LazyLock::new(|| {
        let workspace = "{apiVersion: swarmkit/v1, kind: Workspace, metadata: {id: test, name: Test}, \
                         credentials: {key: {source: env, config: {env: HIDDEN_BEHIND_A_LONG_NAME}}}}";
        fs::write(FOLDER.path().join("workspace.yaml"), workspace).unwrap();
        let variables =
            [("A", "{credential."), ("HIDDEN_BEHIND_A_LONG_NAME", "\u{1F511}{credential.key}${A}")];
        RUNTIME.block_on(Credentials::builder(FOLDER.path()).variables(variables).open()).unwrap()
    });
    let Ok(template) = str::from_utf8(bytes) else { return };
    let expanded = CREDENTIALS.expand(template);
    // It must not read this machine's files.
    if expanded.contains("file:") || expanded.contains('\u{1F511}') {
        return;
    }
    if let Ok(filled) = RUNTIME.block_on(CREDENTIALS.fill(template, None)) {
        let keys =
            filled.secrets.iter().filter(|secret| secret.expose().contains('\u{1F511}')).count();
        assert_eq!(filled.text.matches('\u{1F511}').count(), keys);
    }
}

/// Reading a state directory never changes it.
fn state(bytes: &[u8]) {
    let file = FOLDER.path().join("credential.json");
    fs::write(&file, bytes).unwrap();
    let saved = RUNTIME
        .block_on(Enrollment::new("https://mesh.invalid").state_dir(FOLDER.path()).saved_state());
    if let Some(credential) = saved.ok().and_then(|saved| saved.credential) {
        credential.refresh_at(SystemTime::now());
        credential.predates_a_key();
    }
    assert_eq!(fs::read(file).unwrap(), bytes);
}
