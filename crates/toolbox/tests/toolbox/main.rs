//! The toolbox over scripted servers on a paused clock, and over all three ways on sockets.
#![allow(clippy::unwrap_used)]

mod catalog;
mod harness;
mod items;
mod library;
mod model_tools;
mod models;
mod progressive;
mod released;
mod server;
mod serving;
mod slow;
mod ways;

use meshling_toolbox::{Catalog, Entry, Toolbox};

fn names(catalog: &Catalog) -> Vec<&str> {
    catalog.entries().map(Entry::name).collect()
}

fn failing(catalog: &Catalog) -> Vec<&str> {
    catalog.failures().iter().map(|failure| failure.source.as_str()).collect()
}

/// The first catalogue that has, or lacks, the tool.
async fn once(toolbox: &Toolbox, name: &str, is_there: bool) -> Catalog {
    let mut catalog = toolbox.catalog().await;
    while catalog.get(name).is_ok() != is_there {
        catalog = toolbox.changed(&catalog).await;
    }
    catalog
}
