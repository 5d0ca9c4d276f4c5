use std::{convert::Infallible, io, net::SocketAddr, pin::pin, time::Duration};

use http::{Request, header};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream, ToSocketAddrs},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Backend, Body, IntoBackend, http1};

const MAX_CONNECTIONS: usize = 4096;
/// It also ends idle connections, so it outlasts the 90 s for which clients keep them.
const HEAD_TIMEOUT: Duration = Duration::from_secs(100);
const LAST_CALL: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A service that answers on a TCP port. Dropping this handle closes the port.
#[derive(Debug)]
#[must_use = "dropping it closes the port"]
pub struct Listening {
    address: SocketAddr,
    closing: CancellationToken,
    _stop: DropGuard,
    stopped: CancellationToken,
}

impl Listening {
    /// Binds `address`, and answers HTTP/1.1 there with `service`.
    pub async fn on<Kind>(
        address: impl ToSocketAddrs,
        service: impl IntoBackend<Kind>,
    ) -> io::Result<Self> {
        Self::with(TcpListener::bind(address).await?, service)
    }

    /// Answers HTTP/1.1 with `service` on a port that is bound already.
    pub fn with<Kind>(listener: TcpListener, service: impl IntoBackend<Kind>) -> io::Result<Self> {
        let backend = service.into_backend().map_err(io::Error::other)?;
        let (address, stop, stopped) =
            (listener.local_addr()?, CancellationToken::new(), CancellationToken::new());
        let closing = CancellationToken::new();
        tokio::spawn(drain_and_stop(backend.clone(), closing.clone(), stop.clone()));
        tokio::spawn(accept(listener, backend, stop.clone(), stopped.clone().drop_guard()));
        Ok(Self { address, closing, _stop: stop.drop_guard(), stopped })
    }

    /// The address that was bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// That address as a URL, with no final slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Waits for the tasks that an [`Agent`](crate::Agent) has taken on through this port, as
    /// [`drain`](crate::Agent::drain) does. Then it closes the port, and gives the requests in
    /// progress 5 s to finish.
    pub async fn close(&self) {
        self.closing.cancel();
        self.closed().await;
    }

    /// Waits until it has been closed.
    pub async fn closed(&self) {
        self.stopped.cancelled().await;
    }
}

async fn drain_and_stop(backend: Backend, closing: CancellationToken, stop: CancellationToken) {
    let draining = async {
        closing.cancelled().await;
        backend.drain().await;
    };
    stop.run_until_cancelled(draining).await;
    stop.cancel();
}

async fn accept(
    listener: TcpListener,
    backend: Backend,
    stop: CancellationToken,
    _stopped: DropGuard,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(converse(stream, backend.clone(), stop.clone()))),
                Err(error) => {
                    tracing::warn!(%error, "could not accept a connection");
                    sleep(ACCEPT_RETRY).await;
                }
            },
            Some(_) = connections.join_next() => {}
            () = stop.cancelled() => break,
        }
    }
    drop(listener);
    timeout(LAST_CALL, async { while connections.join_next().await.is_some() {} }).await.ok();
}

async fn converse(stream: TcpStream, backend: Backend, stop: CancellationToken) {
    stream.set_nodelay(true).ok();
    let service = service_fn(async |request: Request<Incoming>| {
        let (uri, host) = (request.uri().clone(), request.headers().get(header::HOST).cloned());
        Ok::<_, Infallible>(
            backend.answer(host, request.map(Body::new), uri.path(), uri.query()).await,
        )
    });
    let mut connection = pin!(
        http1::server::hyper::builder(HEAD_TIMEOUT).serve_connection(TokioIo::new(stream), service)
    );
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        connection.await.ok();
    }
}
