//! A path with a round trip of 200 ms, and plain TCP on it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use meshling::json;
use meshling_bench::{
    Command, MIB,
    link::{Link, Shape},
    megabytes_a_second, obey,
};
use meshling_dev::DevMesh;
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

/// 250 Mbit/s.
const RATE: usize = 31_250_000;
const WHOLE: Shape = Shape { delay: Duration::from_millis(100), rate: RATE };
/// From a member to the router. Two of these make the path.
const HALF: Shape = Shape { delay: Duration::from_millis(50), rate: RATE };
const CHUNK: usize = 64 * 1024;

/// Dropping it closes the paths.
pub(crate) struct Paths {
    _links: [Link; 5],
}

impl Paths {
    /// Also returns the addresses of their near ends.
    pub(crate) async fn lay(mesh: &DevMesh) -> Result<(Self, Value)> {
        let router = mesh.router_addresses().swap_remove(0);
        let (halfway, router_halfway) = Link::to_peer(&router, HALF)?;
        let (whole, router_far) = Link::to_peer(&router, WHOLE)?;
        let plane = Link::to(mesh.url().rsplit(':').next().context("no port")?.parse()?, WHOLE)?;

        let source = TcpListener::bind("127.0.0.1:0").await?;
        let second = Link::to(source.local_addr()?.port(), HALF)?;
        let first = Link::to(second.port(), HALF)?;
        tokio::spawn(async move {
            while let Ok((stream, _)) = source.accept().await {
                tokio::spawn(send_what_is_asked(stream));
            }
        });
        let ends = json!({
            "router_halfway": router_halfway,
            "router": router_far,
            "near_router": router,
            "control_plane": format!("http://127.0.0.1:{}", plane.port()),
            "tcp_port": first.port(),
        });
        Ok((Self { _links: [halfway, whole, plane, second, first] }, ends))
    }
}

/// The caller sends a length, and gets that many bytes.
async fn send_what_is_asked(mut stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
    let zeros = vec![0; CHUNK];
    loop {
        let mut left = stream.read_u64().await? as usize;
        while left > 0 {
            left -= stream.write(&zeros[..left.min(CHUNK)]).await?;
        }
    }
}

pub(crate) async fn run_plain_tcp() -> Result<()> {
    obey(json!({"sdk": "none"}), async |command: Command| {
        let mut stream = TcpStream::connect(("127.0.0.1", command.number("port")? as u16)).await?;
        stream.set_nodelay(true)?;
        fetch(&mut stream, 1).await?;
        let (count, since) = (command.number("count")?, Instant::now());
        match command.text("cmd") {
            "download" => fetch(&mut stream, count * MIB)
                .await
                .map(|()| megabytes_a_second(count * MIB, since)),
            "result" => fetch(&mut stream, count).await.map(|()| megabytes_a_second(count, since)),
            "round_trip" => {
                fetch(&mut stream, count).await.map(|()| since.elapsed().as_secs_f64() * 1e3)
            }
            other => bail!("there is no command {other:?}"),
        }
    })
    .await
}

async fn fetch(stream: &mut TcpStream, length: usize) -> Result<()> {
    stream.write_u64(length as u64).await?;
    let read = tokio::io::copy(&mut stream.take(length as u64), &mut tokio::io::sink()).await?;
    ensure!(read == length as u64, "the stream ended early");
    Ok(())
}
