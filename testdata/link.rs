//! A network path on loopback, for tests and benchmarks: a TCP proxy with a delay and a rate, which
//! can fall silent as a real one does, with no word to either end.

use std::{io, net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpSocket, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

/// How much waits at the bottleneck, as the time that it takes to leave.
const QUEUE: Duration = Duration::from_millis(100);
const SMALLEST_READ: usize = 4 * 1024;
const LARGEST_READ: usize = 256 * 1024;

/// What a [`Link`] does to each connection, in each direction.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// One way.
    pub delay: Duration,
    /// In bytes a second.
    pub rate: usize,
}

impl Shape {
    /// As good as loopback.
    pub const NEAR: Self = Self { delay: Duration::ZERO, rate: usize::MAX };

    /// Small beside the queue, so that a sender feels the link and not the proxy's socket.
    fn read_size(self) -> usize {
        (self.rate / 100).clamp(SMALLEST_READ, LARGEST_READ)
    }
}

/// Dropping it closes its connections.
#[derive(Debug)]
pub struct Link {
    port: u16,
    state: watch::Sender<State>,
    _accepting: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy, Debug, Default)]
struct State {
    is_silent: bool,
    /// A connection carries bytes only on the network where it was made.
    network: u32,
}

impl Link {
    /// A path to a port on loopback.
    pub fn to(port: u16, shape: Shape) -> io::Result<Self> {
        let near = socket(shape)?;
        near.bind(loopback(0))?;
        let listener = near.listen(1024)?;
        let own_port = listener.local_addr()?.port();
        let (state, watched) = watch::channel(State::default());
        let accepting = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((near, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(connect(near, port, shape, watched.clone()));
            }
        });
        Ok(Self { port: own_port, state, _accepting: AbortOnDropHandle::new(accepting) })
    }

    /// A path to a multiaddr such as `/ip4/127.0.0.1/tcp/<port>/p2p/<ID>`, and the multiaddr through it.
    pub fn to_peer(address: &str, shape: Shape) -> io::Result<(Self, String)> {
        let port = address.split('/').nth(4).unwrap_or_default();
        let link = Self::to(port.parse().map_err(io::Error::other)?, shape)?;
        let through = address.replace(&format!("/tcp/{port}"), &format!("/tcp/{}", link.port));
        Ok((link, through))
    }

    /// Where its near end is.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// While it is silent it holds every byte back, on new connections too.
    pub fn set_silent(&self, is_silent: bool) {
        self.state.send_modify(|state| state.is_silent = is_silent);
    }

    /// The connections that exist fall silent for good, and new ones work.
    pub fn change_network(&self) {
        self.state.send_modify(|state| state.network += 1);
    }
}

async fn connect(
    near: TcpStream,
    port: u16,
    shape: Shape,
    state: watch::Receiver<State>,
) -> io::Result<()> {
    let network = state.borrow().network;
    // TCP's own handshake, which loopback has already finished.
    sleep(shape.delay * 2).await;
    let far = socket(shape)?.connect(loopback(port)).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    let (from_near, to_near) = near.into_split();
    let (from_far, to_far) = far.into_split();
    let outward = carry(from_near, to_far, shape, network, state.clone());
    tokio::try_join!(outward, carry(from_far, to_near, shape, network, state)).map(drop)
}

async fn carry(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    shape: Shape,
    network: u32,
    mut state: watch::Receiver<State>,
) -> io::Result<()> {
    let (underway, mut arriving) = mpsc::channel::<(Instant, Vec<u8>)>(4096);
    let sending = async move {
        let mut buffer = vec![0; shape.read_size()];
        let mut free_at = Instant::now();
        while let length @ 1.. = from.read(&mut buffer).await.unwrap_or_default() {
            free_at = free_at.max(Instant::now())
                + Duration::from_secs_f64(length as f64 / shape.rate as f64);
            underway.send((free_at + shape.delay, buffer[..length].into())).await.ok();
            wait_until(free_at - QUEUE).await;
        }
        Ok(())
    };
    let delivering = async {
        let is_open = |state: &State| !state.is_silent && state.network == network;
        while let Some((at, bytes)) = arriving.recv().await {
            wait_until(at).await;
            state.wait_for(is_open).await.map_err(io::Error::other)?;
            to.write_all(&bytes).await?;
        }
        state.wait_for(is_open).await.map_err(io::Error::other)?;
        to.shutdown().await
    };
    tokio::try_join!(sending, delivering).map(drop)
}

/// A timer takes up to a millisecond even for a moment that has passed.
async fn wait_until(moment: Instant) {
    if moment > Instant::now() {
        sleep_until(moment).await;
    }
}

fn socket(shape: Shape) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_recv_buffer_size(shape.read_size() as u32 * 8)?;
    Ok(socket)
}

fn loopback(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}
