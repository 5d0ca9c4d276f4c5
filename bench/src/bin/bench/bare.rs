//! The floor: streams through the same router, encrypted end to end, with nothing on them but bytes.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use meshling::{json, mesh::Enrollment};
use meshling_host::{Connection, Host, Multiaddr, Options, address};
use meshling_wire::{
    frame,
    names::AUTH_PROTOCOL,
    pb::{AuthFrame, AuthResponse},
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use meshling_bench::{Command, MIB, as_task, megabytes_a_second, obey};

/// The caller sends a length, and gets that many bytes.
const PROTOCOL: &str = "/meshling/bare/1.0.0";
const CHUNK: usize = 64 * 1024;
static ZEROS: [u8; CHUNK] = [0; CHUNK];

pub(crate) async fn run() -> Result<()> {
    let member = Enrollment::from_env()?.enroll().await?;
    let (host, credential) =
        (Host::new(member.identity(), Options::default())?, member.credential());
    host.handle(PROTOCOL, async |_, mut stream| {
        let mut left = stream.read_u64().await.unwrap_or_default() as usize;
        while left > 0 && stream.write_all(&ZEROS[..left.min(CHUNK)]).await.is_ok() {
            left -= left.min(CHUNK);
        }
        stream.finish().await;
    });
    host.accept_circuits();

    let router: Multiaddr =
        credential.router_addresses().first().context("there is no router")?.parse()?;
    let router =
        host.dial(address::peer_of(&router).context("the router has no ID")?, &router).await?;
    let mut stream = router.open(AUTH_PROTOCOL).await?;
    frame::write(
        &mut stream,
        &AuthFrame { biscuit: credential.token().as_bytes().into(), ..Default::default() },
    )
    .await?;
    ensure!(frame::read::<AuthResponse>(&mut stream).await?.success);
    host.reserve(&router).await?;

    obey(json!({"peer_id": host.peer_id().to_string()}), async |command: Command| {
        let peer = command.text("addr").parse()?;
        let circuit = match host.connection(peer) {
            Some(circuit) => circuit,
            None => host.dial_through(&router, peer).await?,
        };
        as_task(carry_out(circuit, command)).await
    })
    .await
}

async fn carry_out(circuit: Connection, command: Command) -> Result<f64> {
    match command.text("cmd") {
        "a2a" | "get" => command.time(|| fetch(&circuit, 64)).await,
        "download" => {
            let (length, since) = (command.number("count")? * MIB, Instant::now());
            fetch(&circuit, length).await?;
            Ok(megabytes_a_second(length, since))
        }
        other => bail!("there is no command {other:?}"),
    }
}

async fn fetch(circuit: &Connection, mut length: usize) -> Result<()> {
    let (mut stream, mut buffer) = (circuit.open(PROTOCOL).await?, vec![0; length.min(CHUNK)]);
    stream.write_u64(length as u64).await?;
    stream.flush().await?;
    while length > 0 {
        let read = stream.read(&mut buffer).await?;
        ensure!(read > 0, "the stream ended early");
        length -= read;
    }
    Ok(stream.shutdown().await?)
}
