use std::{io, net::IpAddr};

use futures::future::BoxFuture;
use hickory_resolver::{TokioResolver, proto::rr::RData};

use crate::Resolver;

#[derive(Debug)]
pub(crate) struct SystemResolver;

impl Resolver for SystemResolver {
    fn addresses<'a>(&'a self, name: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        Box::pin(async move {
            Ok(tokio::net::lookup_host((name, 0)).await?.map(|address| address.ip()).collect())
        })
    }

    fn texts<'a>(&'a self, name: &'a str) -> BoxFuture<'a, io::Result<Vec<String>>> {
        Box::pin(async move {
            // Building reads the system's DNS settings.
            let resolver =
                tokio::task::spawn_blocking(|| TokioResolver::builder_tokio()?.build()).await?;
            let lookup = resolver
                .map_err(io::Error::other)?
                .txt_lookup(name)
                .await
                .map_err(io::Error::other)?;
            let texts = lookup.answers().iter().filter_map(|record| match &record.data {
                RData::TXT(text) => Some(text.to_string()),
                _ => None,
            });
            Ok(texts.collect())
        })
    }
}
