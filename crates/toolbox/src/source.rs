#[cfg(feature = "connections")]
mod connections;
#[cfg(feature = "mesh")]
mod discovery;
#[cfg(feature = "mesh")]
pub(crate) mod mesh;
#[cfg(feature = "swarmd")]
mod swarmd;

use futures::{
    FutureExt, StreamExt,
    future::{self, BoxFuture},
    stream::{self, BoxStream},
};
use meshling_mcp_relay::Functions;

use crate::{Error, Group, ModelServer};

/// News that a source has changed.
#[derive(Default)]
pub struct Notice {
    _guard: Option<Box<dyn Send>>,
}

impl Notice {
    /// `guard` is dropped once the catalogue has caught up.
    pub fn holding(guard: impl Send + 'static) -> Self {
        Self { _guard: Some(Box::new(guard)) }
    }
}

impl std::fmt::Debug for Notice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Notice")
    }
}

/// Where tools come from: a `Mesh`, a `Swarmd`, `Connections`, [`Functions`], one [`Group`], or
/// something of your own.
pub trait Source: Send + Sync + 'static {
    /// What its failures are reported under.
    fn name(&self) -> String;

    /// The servers and agents that it has now, each as soon as it is known. One that is no longer
    /// among them loses its tools, unless there was an error too.
    fn groups(&self) -> BoxStream<'_, Result<Group, Error>>;

    /// Tells when to look again, sooner than the next poll.
    fn changes(&self) -> BoxStream<'static, Notice> {
        stream::empty().boxed()
    }

    /// Its OpenAI-compatible servers.
    fn model_servers(&self) -> BoxStream<'_, Result<ModelServer, Error>> {
        stream::empty().boxed()
    }

    /// Ends its sessions.
    fn close(&self) -> BoxFuture<'_, ()> {
        future::ready(()).boxed()
    }
}

impl Source for Group {
    fn name(&self) -> String {
        self.label.to_string()
    }

    fn groups(&self) -> BoxStream<'_, Result<Group, Error>> {
        stream::iter([Ok(self.clone())]).boxed()
    }
}

/// They keep their own names.
impl Source for Functions {
    fn name(&self) -> String {
        "local".into()
    }

    fn groups(&self) -> BoxStream<'_, Result<Group, Error>> {
        stream::iter([Ok(Group::functions(self.clone()))]).boxed()
    }
}

/// The items of a list that is yet to be fetched, or its one error.
#[cfg(any(feature = "mesh", feature = "swarmd"))]
fn each<'a, T: Send + 'a, E: Into<meshling_carrier::CarrierError>>(
    list: impl Future<Output = Result<Vec<T>, E>> + Send + 'a,
) -> BoxStream<'a, Result<T, Error>> {
    let items = list.map(|list| match list {
        Ok(items) => items.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(Error::Carrier(error.into()))],
    });
    items.map(stream::iter).flatten_stream().boxed()
}
