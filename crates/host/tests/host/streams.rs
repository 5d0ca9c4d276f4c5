use std::io::ErrorKind;

use futures::{FutureExt, future::join_all};
use meshling_host::{Error, floodsub};
use meshling_identity::Identity;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{ECHO, connect, echo, host, host_with, listen};

#[tokio::test]
async fn every_transport_and_security_carries_bytes_both_ways() {
    for suffix in ["", "/ws"] {
        for (dialer_is_browser, listener_is_browser) in
            [(false, false), (true, false), (false, true)]
        {
            let dialer = host_with(|options| options.noise_only = dialer_is_browser);
            let listener = host_with(|options| options.noise_only = listener_is_browser);
            let connection =
                dialer.dial(listener.peer_id(), &listen(&listener, suffix).await).await.unwrap();
            echo(&connection, 1 << 20).await.unwrap();
            echo(&listener.connection(dialer.peer_id()).unwrap(), 10).await.unwrap();
            assert!(connection.is_alive(std::time::Duration::from_mins(1)).await);
        }
    }
}

#[tokio::test]
async fn a_dial_fails_for_another_peer_a_gated_one_or_an_unknown_transport() {
    let (dialer, listener, expected) = (host(), host(), Identity::generate().peer_id());
    let (address, found) = (listen(&listener, "").await, listener.peer_id());
    assert_eq!(dialer.dial(expected, &address).await, Err(Error::WrongPeer { expected, found }));
    let unknown = dialer.dial(found, &"/ip4/127.0.0.1/udp/1/webrtc-direct".parse().unwrap()).await;
    assert!(matches!(unknown, Err(Error::UnsupportedAddress(_))));

    listener.gate(|_| false);
    if let Ok(turned_away) = dialer.dial(found, &address).await {
        turned_away.closed().await;
    }
    dialer.gate(|_| false);
    assert_eq!(dialer.dial(found, &address).await, Err(Error::Gated(found)));
}

#[tokio::test]
async fn an_unknown_protocol_fails_the_stream_and_not_the_connection() {
    let connection = connect(&host(), &host()).await;
    let mut stream = connection.open("/unknown/1.0.0").await.unwrap();
    assert_eq!(stream.read_u8().await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert!(stream.write_all(b"more").await.is_err() && stream.read_u8().await.is_err());
    echo(&connection, 10).await.unwrap();
}

#[tokio::test]
async fn a_reset_is_told_from_an_end() {
    let (dialer, listener) = (host(), host());
    listener.handle("/end", async |_, mut stream| {
        let is_clean = stream.read_u8().await.unwrap() == 1;
        stream.write_all(b"partial").await.unwrap();
        if is_clean {
            stream.finish().await;
        }
    });
    let connection = connect(&dialer, &listener).await;
    for (is_clean, expected) in [(1, Ok(7)), (0, Err(ErrorKind::ConnectionReset))] {
        let mut stream = connection.open("/end").await.unwrap().detecting_resets();
        stream.write_u8(is_clean).await.unwrap();
        assert_eq!(
            stream.read_to_end(&mut Vec::new()).await.map_err(|error| error.kind()),
            expected
        );
    }
}

#[tokio::test]
async fn streams_past_the_limit_wait_for_a_slot_instead_of_closing_the_connection() {
    let connection = connect(&host(), &host()).await;
    for result in join_all((0..2000).map(|_| echo(&connection, 100))).await {
        result.unwrap();
    }

    let connection = connect(&host_with(|options| options.max_streams = 1), &host()).await;
    let (only, mut waiting) =
        (connection.open(ECHO).await.unwrap(), Box::pin(connection.open(ECHO)));
    assert!((&mut waiting).now_or_never().is_none());
    assert!(connection.is_alive(std::time::Duration::from_mins(1)).await);
    drop(only);
    waiting.await.unwrap();
}

#[test]
fn an_envelope_opens_only_as_its_author_sealed_it() {
    let sealed = floodsub::seal(&Identity::generate(), "topic", 1, b"news".into());
    assert_eq!(floodsub::open(&sealed, "topic"), Some(&b"news"[..]));
    assert_eq!(floodsub::open(&sealed, "other"), None);
    let (mut altered, mut unsigned) = (sealed.clone(), sealed);
    (altered.data, unsigned.signature) = (Some(b"lies".into()), None);
    assert_eq!(
        [floodsub::open(&altered, "topic"), floodsub::open(&unsigned, "topic")],
        [None, None]
    );
}

#[tokio::test]
async fn closing_a_connection_wakes_its_readers_and_delivers_what_was_written() {
    let (dialer, listener) = (host(), host());
    let (received, mut lengths) = tokio::sync::mpsc::unbounded_channel();
    listener.handle("/count", move |_, mut stream| {
        let received = received.clone();
        async move {
            stream.write_u8(0).await.unwrap();
            let length = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
            received.send(length.unwrap()).unwrap();
        }
    });
    let connection = connect(&dialer, &listener).await;
    let mut stream = connection.open("/count").await.unwrap().detecting_resets();
    stream.read_u8().await.unwrap();
    let (mut from, mut to) = tokio::io::split(stream);
    let mut reading = tokio::spawn(async move { from.read_u8().await });
    to.write_all(&[0; 100_000]).await.unwrap();
    tokio::task::yield_now().await;
    assert!((&mut reading).now_or_never().is_none());

    connection.close();
    assert_eq!(reading.await.unwrap().unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(lengths.recv().await, Some(100_000));
}

#[tokio::test]
async fn an_end_is_read_while_a_writer_in_another_task_waits_for_credit() {
    let (dialer, listener) = (host(), host());
    let [may_end, may_read] = [(); 2].map(|()| std::sync::Arc::new(tokio::sync::Notify::new()));
    let gates = (may_end.clone(), may_read.clone());
    listener.handle("/late", move |_, mut stream| {
        let (may_end, may_read) = gates.clone();
        async move {
            may_end.notified().await;
            stream.shutdown().await.unwrap();
            may_read.notified().await;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok();
        }
    });
    let connection = connect(&dialer, &listener).await;
    let (mut from, mut to) =
        tokio::io::split(connection.open("/late").await.unwrap().detecting_resets());
    let writing = tokio::spawn(async move { to.write_all(&vec![0; 4 << 20]).await });
    // By the end of this, the writer has used up its window.
    echo(&connection, 1 << 20).await.unwrap();

    may_end.notify_one();
    assert_eq!(from.read_to_end(&mut Vec::new()).await.unwrap(), 0);
    may_read.notify_one();
    writing.await.unwrap().unwrap();
}

#[tokio::test]
async fn past_the_limit_of_connections_an_idle_one_makes_room_and_a_busy_one_does_not() {
    let listener = host_with(|options| options.max_inbound_connections = 2);
    let in_use = async |connection: &meshling_host::Connection| {
        let mut stream = connection.open(ECHO).await.unwrap();
        stream.write_u8(1).await.unwrap();
        stream.read_u8().await.unwrap();
        stream
    };
    let busy = connect(&host(), &listener).await;
    let _stream = in_use(&busy).await;
    let idle = connect(&host(), &listener).await;
    assert!(idle.is_alive(std::time::Duration::from_mins(1)).await);

    let third = connect(&host(), &listener).await;
    let _stream = in_use(&third).await;
    idle.closed().await;
    connect(&host(), &listener).await.closed().await;
    echo(&busy, 10).await.unwrap();
}
