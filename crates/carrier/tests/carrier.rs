//! Ordinary HTTP, and how long a body may take.
#![allow(clippy::unwrap_used)]

use std::{io, time::Duration};

use futures::{StreamExt, stream};
use http::{Request, Response};
use meshling_carrier::{Body, BodyError, Http, retry::retry_after};

#[tokio::test(start_paused = true)]
async fn patience_is_for_each_chunk_and_a_stalled_body_is_an_error() {
    let read = async |pauses: &'static [u64]| {
        let http = Http::new(tower::service_fn(move |_| async move {
            let chunks =
                stream::iter(pauses).then(|&pause| tokio::time::sleep(Duration::from_secs(pause)));
            io::Result::Ok(Response::new(Body::from_stream(
                chunks.map(|()| io::Result::Ok("x".into())),
            )))
        }));
        http.send_within(Duration::from_secs(10), Request::default())
            .await
            .unwrap()
            .into_body()
            .bytes(10)
            .await
    };
    assert_eq!(read(&[9, 9, 9]).await.unwrap(), "xxx");
    assert_eq!(read(&[9, 11]).await, Err(BodyError::Cut("nothing came for 10s".into())));
}

/// Linux lets a process look at the options of any of its sockets, through a copy of it.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn our_sockets_send_small_writes_at_once() {
    use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let request =
        Request::get(format!("http://{}", listener.local_addr().unwrap())).body(Body::default());
    let call = tokio::spawn(async { Http::default().send(request.unwrap()).await.map(drop) });
    let (stream, caller) = listener.accept().await.unwrap();
    stream.peek(&mut [0]).await.unwrap();

    let process = pidfd_open(getpid(), PidfdFlags::empty());
    let Ok(process) = process
        .and_then(|process| pidfd_getfd(&process, 2, PidfdGetfdFlags::empty()).map(|_| process))
    else {
        return eprintln!("not checked: this kernel or container forbids pidfd_getfd");
    };
    let copies =
        (0..1024).filter_map(|number| pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok());
    let ours = copies
        .map(std::net::TcpStream::from)
        .find(|socket| socket.local_addr().ok() == Some(caller));
    call.abort();
    assert!(ours.unwrap().nodelay().unwrap());
}

#[test]
fn a_date_to_retry_after_is_read_by_the_servers_clock_unless_it_has_passed() {
    for (second, expected) in [(44, Some(Duration::from_secs(7))), (37, None), (30, None)] {
        let response = Response::builder()
            .header("date", "Sun, 06 Nov 1994 08:49:37 GMT")
            .header("retry-after", format!("Sun, 06 Nov 1994 08:49:{second} GMT"));
        assert_eq!(retry_after(response.headers_ref().unwrap()), expected);
    }
}
