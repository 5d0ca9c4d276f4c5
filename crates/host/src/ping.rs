//! libp2p's ping: 32 bytes, echoed.

use std::{io, time::Duration};

use meshling_runtime::time::timeout;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Connection, Host};

const PING: &str = "/ipfs/ping/1.0.0";
const IDLE: Duration = Duration::from_mins(1);

impl Connection {
    /// Whether the peer answers a ping within `limit`. On a busy link the ping waits behind the data.
    pub async fn is_alive(&self, limit: Duration) -> bool {
        let exchange = async {
            // With a slot of its own, or a busy connection would pass for a dead one.
            let mut stream =
                self.open_at_once(PING).await.map_err(io::Error::other)?.in_background();
            stream.write_all(&[0; 32]).await?;
            stream.read_exact(&mut [0; 32]).await?;
            stream.shutdown().await
        };
        // Even a refusal is a sign of life.
        timeout(limit, exchange).await.is_ok() && !self.is_closed()
    }
}

pub(crate) fn serve(host: &Host) {
    host.handle(PING, async |_, stream| {
        let mut stream = stream.in_background();
        let mut payload = [0; 32];
        while let Ok(Ok(_)) = timeout(IDLE, stream.read_exact(&mut payload)).await {
            if stream.write_all(&payload).await.is_err() || stream.flush().await.is_err() {
                return;
            }
        }
    });
}
