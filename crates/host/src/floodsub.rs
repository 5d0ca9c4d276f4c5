//! Floodsub with strict signing. Each side writes on a stream that it opened, and reads the one
//! that its peer opened.

use futures::StreamExt;
use meshling_identity::{Identity, PeerId};
use meshling_wire::{
    frame::{self, Codec},
    libp2p::{Envelope, Rpc, Subscription},
};
use prost::Message;
use tokio_util::codec::FramedRead;

use crate::{Connection, Error, Stream};

/// The protocol's name.
pub const PROTOCOL: &str = "/floodsub/1.0.0";

const SIGNING_PREFIX: &[u8] = b"libp2p-pubsub:";
const MAX_RPC: usize = 1024 * 1024;

/// Asks the peer for `topic`. The subscription lasts as long as the stream that this returns.
pub async fn subscribe(connection: &Connection, topic: &str) -> Result<Stream, Error> {
    let mut stream = connection.open(PROTOCOL).await?;
    let subscriptions = vec![Subscription { subscribe: Some(true), topic: Some(topic.into()) }];
    frame::write(&mut stream, &Rpc { subscriptions, publish: Vec::new() }).await?;
    Ok(stream.in_background())
}

/// What a peer says on the stream that it opened, until that ends or stops making sense.
pub fn read(stream: Stream) -> impl futures::Stream<Item = Rpc> + Unpin {
    FramedRead::new(stream.in_background(), Codec::new(MAX_RPC)).scan((), |(), frame| {
        let frame = frame.inspect_err(|error| tracing::debug!(%error, "a pubsub stream ended"));
        std::future::ready(frame.ok().and_then(|frame| Rpc::decode(frame).ok()))
    })
}

/// Reads a stream to its end and keeps none of it, for a peer that can have no news.
pub async fn ignore(stream: Stream) {
    tokio::io::copy(&mut stream.in_background(), &mut tokio::io::sink()).await.ok();
}

/// A message from `author`. `sequence` must differ from that of its earlier ones.
pub fn seal(author: &Identity, topic: &str, sequence: u64, data: Vec<u8>) -> Envelope {
    let envelope = Envelope {
        from: Some(author.peer_id().as_bytes().into()),
        data: Some(data),
        seqno: Some(sequence.to_be_bytes().to_vec()),
        topic: Some(topic.into()),
        signature: None,
        key: None,
    };
    Envelope { signature: Some(author.sign(&signed_bytes(&envelope))), ..envelope }
}

/// The data of `envelope`, if it is on `topic` and its author signed it.
pub fn open<'a>(envelope: &'a Envelope, topic: &str) -> Option<&'a [u8]> {
    let author = PeerId::from_bytes(envelope.from())?.public_key()?;
    (envelope.topic() == topic && author.verifies(&signed_bytes(envelope), envelope.signature()))
        .then(|| envelope.data())
}

fn signed_bytes(envelope: &Envelope) -> Vec<u8> {
    [SIGNING_PREFIX, &Envelope { signature: None, key: None, ..envelope.clone() }.encode_to_vec()]
        .concat()
}
