//! Frames, names, labels and paths.
#![allow(clippy::unwrap_used)]

#[path = "../../../testdata/vectors.rs"]
mod vectors;

use bytes::{Bytes, BytesMut};
use meshling_wire::{
    DirectoryKey, LabelError, Labels, Service, fields,
    frame::{self, Codec, FrameError},
    path::{PathError, Route},
    pb::{AuthFrame, DirectoryResponse},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio_util::codec::{Decoder, Encoder};

#[test]
fn directory_keys_match_the_vectors() {
    for vector in vectors::entries("service_keys.json", "services") {
        let kind = vector["type"].as_str().unwrap().parse().unwrap();
        let key = match vector["name"].as_str().unwrap() {
            "" => DirectoryKey::service_type(kind),
            name => DirectoryKey::service(&Service::new(kind, name).unwrap()),
        };
        assert_eq!(hex::encode(key.as_bytes()), vector["multihash"]);
    }
}

#[tokio::test]
async fn reading_a_frame_leaves_what_follows_it() {
    let mut stream: &[u8] = b"\x00\x03\x1a\x01!rest";
    assert_eq!(frame::read(&mut stream).await, Ok(DirectoryResponse::default()));
    assert_eq!(frame::read::<DirectoryResponse>(&mut stream).await.unwrap().error, "!");
    assert_eq!(stream, b"rest");
}

#[tokio::test]
async fn a_bad_frame_says_what_is_wrong_with_it() {
    let read =
        async |mut bytes: &[u8]| frame::read::<DirectoryResponse>(&mut bytes).await.unwrap_err();
    assert_eq!(read(b"").await, FrameError::Closed);
    assert_eq!(
        [read(b"\x80").await, read(b"\x05ab").await],
        [FrameError::Truncated, FrameError::Truncated]
    );
    assert_eq!(read(b"\x81\x80\x04").await, FrameError::TooLarge { length: 65_537, limit: 65_536 });
    assert!(matches!(read(&[0xff; 20]).await, FrameError::Malformed(_)));
    assert!(matches!(read(b"\x01\xff").await, FrameError::Malformed(_)));

    let (mut written, large) =
        (Vec::new(), AuthFrame { biscuit: vec![0; 65_536], target_service: String::new() });
    assert!(matches!(frame::write(&mut written, &large).await, Err(FrameError::TooLarge { .. })));
    assert!(written.is_empty());
}

#[test]
fn frames_survive_being_cut_anywhere() {
    let mut random = StdRng::seed_from_u64(1);
    let frames: Vec<_> =
        [0, 1, 127, 128, 300, 20_000].map(|length| Bytes::from(vec![length as u8; length])).into();
    let (mut codec, mut wire) = (Codec::new(20_000), BytesMut::new());
    frames.iter().for_each(|frame| codec.encode(frame.clone(), &mut wire).unwrap());
    for _ in 0..50 {
        let (mut buffer, mut decoded) = (BytesMut::new(), Vec::new());
        for chunk in wire.chunks(random.random_range(1..200)) {
            buffer.extend_from_slice(chunk);
            decoded.extend(std::iter::from_fn(|| codec.decode(&mut buffer).unwrap()));
        }
        assert_eq!(decoded, frames);
    }
    assert_eq!(codec.decode_eof(&mut BytesMut::from(&b"\x02a"[..])), Err(FrameError::Truncated));
    assert_eq!(
        codec.decode(&mut BytesMut::from(&b"\xa1\x9c\x01"[..])),
        Err(FrameError::TooLarge { length: 20_001, limit: 20_000 })
    );
}

#[test]
fn fields_of_random_bytes_are_refused_or_add_up_to_the_message() {
    let mut random = StdRng::seed_from_u64(2);
    let mut parsed = 0;
    for _ in 0..20_000 {
        let message: Vec<u8> =
            (0..random.random_range(1..8)).map(|_| random.random_range(0..20)).collect();
        if let Some(fields) = fields::split(&message) {
            assert_eq!(
                fields.iter().flat_map(|field| field.encoded).copied().collect::<Vec<_>>(),
                message
            );
            parsed += 1;
        }
    }
    assert!(parsed > 100);
}

#[test]
fn a_route_splits_the_raw_path() {
    for (path, name, rest, backend_path) in [
        ("/a2a/agent", "agent", "", "/"),
        ("/a2a/agent/", "agent", "/", "/"),
        ("/egress/api%2Eexample.com/v1//a%20b", "api.example.com", "/v1//a%20b", "/v1//a%20b"),
        ("/mcp/calc/..a/b%2ejson", "calc", "/..a/b.json", "/..a/b.json"),
    ] {
        let route = Route::parse(path).unwrap();
        assert_eq!(
            (route.name.as_str(), route.rest.as_str(), route.backend_path()),
            (name, rest, backend_path)
        );
    }
}

#[test]
fn a_path_that_could_lead_elsewhere_is_refused() {
    for tail in [
        "..", ".", "x/../y", "%2e%2E", ".%2e/x", "..%2Fb", "a%5cb", "%00", "a\\b", "a\"b", "a#b",
        "a\nb", "\x7f", "%2e%2f",
    ] {
        assert!(
            matches!(Route::parse(&format!("/a2a/agent/{tail}")), Err(PathError::Unsafe(_))),
            "{tail:?}"
        );
    }
    assert!(matches!(Route::parse("a2a/agent"), Err(PathError::Unsafe(_))));
    for path in ["/", "/a2a", "/a2a/", "/a2a//x"] {
        assert!(matches!(Route::parse(path), Err(PathError::NoService(_))), "{path}");
    }
    assert_eq!(Route::parse("/A2A/agent"), Err(PathError::UnknownType("A2A".into())));
}

#[test]
fn service_names_have_one_form() {
    for text in ["mcp://calc", "a2a://my_agent-2", "egress://api.example.com"] {
        assert_eq!(text.parse::<Service>().unwrap().to_string(), text);
    }
    for text in [
        "calc",
        "mcp://",
        "http://x",
        "mcp://a/b",
        "mcp://-a",
        "mcp://a..b",
        "mcp://*",
        &format!("mcp://{}", "a".repeat(64)),
    ] {
        assert!(text.parse::<Service>().is_err(), "{text}");
    }
}

#[test]
fn labels_forgive_spacing_but_a_typo_never_reads_as_no_requirement() {
    assert_eq!(" b = 2 , a=x y,".parse(), Ok(Labels::from([("a", "x y"), ("b", "2")])));
    assert_eq!(" ".parse(), Ok(Labels::default()));
    for (text, error) in [
        ("region", LabelError::NotAPair("region".into())),
        (",", LabelError::NotAPair(",".into())),
        ("a=1,a=2", LabelError::Repeated("a".into())),
        ("a b=1", LabelError::Key("a b".into())),
        ("a=", LabelError::Value("a".into())),
        ("a=\"", LabelError::Value("a".into())),
    ] {
        assert_eq!(text.parse::<Labels>(), Err(error));
    }
    let many: Labels = (0..65).map(|n| (n.to_string(), "v")).collect();
    assert_eq!(many.validate(), Err(LabelError::TooMany(65)));
}
