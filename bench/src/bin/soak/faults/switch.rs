use std::net::SocketAddr;

use anyhow::Result;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

/// A TCP proxy that cuts every connection while it is off.
pub(super) struct Switch {
    address: SocketAddr,
    is_on: watch::Sender<bool>,
    _accepting: AbortOnDropHandle<()>,
}

impl Switch {
    pub(super) async fn before(url: &str) -> Result<Self> {
        let target: SocketAddr = url.trim_start_matches("http://").parse()?;
        let (listener, (is_on, state)) =
            (TcpListener::bind("127.0.0.1:0").await?, watch::channel(true));
        let address = listener.local_addr()?;
        let accepting = tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut state = state.clone();
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|is_on| !is_on) => {}
                        _ = async { copy_bidirectional(&mut near, &mut TcpStream::connect(target).await?).await } => {}
                    }
                });
            }
        });
        Ok(Self { address, is_on, _accepting: AbortOnDropHandle::new(accepting) })
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(super) fn set(&self, is_on: bool) {
        self.is_on.send_replace(is_on);
    }
}
