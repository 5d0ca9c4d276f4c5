//! libp2p's TLS needs aws-lc, which does not build for WebAssembly. So only Noise is offered.

use libp2p_identity::{Keypair, PeerId};

use super::{NOISE, SECURING, Side};
use crate::Error;

pub(super) const OFFERED: &[&str] = &[NOISE];

pub(super) struct Tls;

impl Tls {
    pub(super) fn new(_: &Keypair) -> Result<Self, Error> {
        Ok(Self)
    }

    pub(super) async fn secure<P>(&self, _: P, _: Side) -> Result<(PeerId, P), Error> {
        Err(Error::failed(SECURING)("this build has only Noise"))
    }
}
