//! Which paths a release exports, following re-exports from crate to crate.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result};
use rustdoc_types::{Crate, FORMAT_VERSION, Id, Item, ItemEnum, ItemKind};

/// rustdoc names a foreign item by where it is defined, which is often a private module. Most
/// are exported from their crate's root. The others are in these modules.
const FOREIGN_MODULES: &[(&str, &str)] = &[
    ("axum::middleware", "axum::middleware"),
    ("axum_core::extract", "axum::extract"),
    ("axum_core::response", "axum::response"),
    ("biscuit_auth::error", "biscuit_auth::error"),
    ("futures_core::future", "futures::future"),
    ("futures_core::stream", "futures::stream"),
    ("futures_io", "futures::io"),
    ("futures_sink", "futures"),
    ("http::request::Builder", "http::request"),
    ("multiaddr", "libp2p_core"),
    ("prost::encoding", "prost::encoding"),
    ("rig_core::tool", "rig_core::tool"),
    ("rmcp::model", "rmcp::model"),
    ("rmcp::service", "rmcp::service"),
    ("rmcp::transport", "rmcp::transport"),
    ("serde_core::de", "serde::de"),
    ("serde_core::ser", "serde::ser"),
    ("tokio::io", "tokio::io"),
    ("tokio::net", "tokio::net"),
    ("tokio::process", "tokio::process"),
    ("tokio::runtime::task", "tokio::task"),
    ("tokio::sync::watch", "tokio::sync::watch"),
    ("tokio_util::codec", "tokio_util::codec"),
    ("tower_service", "tower"),
    ("tracing_core", "tracing"),
    ("tracing_subscriber::registry", "tracing_subscriber::registry"),
];

/// The documentation of every crate of a release.
pub(super) struct Exports {
    crates: BTreeMap<String, Crate>,
    /// The shortest path to each item within its own crate, by that crate and the item's ID.
    home_paths: BTreeMap<(String, Id), String>,
}

/// One public path.
pub(super) struct Export<'a> {
    pub(super) path: String,
    /// `None` for an item of a foreign crate.
    pub(super) definition: Option<Definition<'a>>,
    /// Its path in its own crate, if it is a foreign struct or enum.
    pub(super) foreign_type: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Definition<'a> {
    pub(super) library: &'a str,
    pub(super) item: &'a Item,
}

impl Exports {
    pub(super) fn read(folder: &Path, libraries: &[String]) -> Result<Self> {
        let mut exports = Self { crates: BTreeMap::new(), home_paths: BTreeMap::new() };
        for library in libraries {
            let json = fs::read(folder.join(format!("{library}.json")))?;
            let documentation = serde_json::from_slice(&json).with_context(|| {
                format!("rustdoc-types reads format {FORMAT_VERSION}; update it to suit rustdoc")
            })?;
            exports.crates.insert(library.clone(), documentation);
        }
        let mut home_paths = BTreeMap::new();
        for library in libraries {
            let mut paths = exports.of(library);
            paths.sort_by_key(|export| export.path.len());
            for Export { path, definition, .. } in paths {
                if let Some(own) = definition.filter(|definition| definition.library == library) {
                    home_paths.entry((library.clone(), own.item.id)).or_insert(path);
                }
            }
        }
        Ok(Self { home_paths, ..exports })
    }

    pub(super) fn documentation(&self, library: &str) -> &Crate {
        &self.crates[library]
    }

    /// Every public path that starts with `library`.
    pub(super) fn of<'a>(&'a self, library: &'a str) -> Vec<Export<'a>> {
        let documentation = self.documentation(library);
        let root = Definition { library, item: &documentation.index[&documentation.root] };
        let mut found = Vec::new();
        self.walk(root, library, &mut found);
        found
    }

    /// How a program names what `library`'s documentation calls `id`.
    pub(super) fn path(&self, library: &str, id: Id) -> Option<String> {
        match self.definition(library, id) {
            Some(own) => self.home_paths.get(&(own.library.into(), own.item.id)).cloned(),
            None => foreign_path(&self.documentation(library).paths.get(&id)?.path),
        }
    }

    fn walk<'a>(&'a self, module: Definition<'a>, prefix: &str, found: &mut Vec<Export<'a>>) {
        let ItemEnum::Module(contents) = &module.item.inner else { return };
        for id in &contents.items {
            let item = &self.documentation(module.library).index[id];
            let (name, definition) = match &item.inner {
                ItemEnum::Use(import) => {
                    let definition = import.id.and_then(|id| self.definition(module.library, id));
                    if let Some(source) = definition.filter(|_| import.is_glob) {
                        self.walk(source, prefix, found);
                        continue;
                    }
                    (Some(&import.name), definition)
                }
                _ => (item.name.as_ref(), Some(Definition { item, ..module })),
            };
            let Some(name) = name else { continue };
            let path = format!("{prefix}::{name}");
            if let Some(definition) = definition {
                self.walk(definition, &path, found);
            }
            let foreign_type =
                self.foreign_type(module.library, item).filter(|_| definition.is_none());
            found.push(Export { path, definition, foreign_type });
        }
    }

    fn foreign_type(&self, library: &str, item: &Item) -> Option<String> {
        let ItemEnum::Use(import) = &item.inner else { return None };
        let source = self.documentation(library).paths.get(&import.id?)?;
        foreign_path(&source.path)
            .filter(|_| matches!(source.kind, ItemKind::Struct | ItemKind::Enum))
    }

    /// IDs differ from one crate's documentation to the next, but where an item is defined does not.
    fn definition(&self, library: &str, id: Id) -> Option<Definition<'_>> {
        let wanted = self.documentation(library).paths.get(&id)?;
        let (library, documentation) = self.crates.get_key_value(wanted.path.first()?)?;
        let is_wanted =
            |path: &[String], kind: ItemKind| path == wanted.path && kind == wanted.kind;
        let (id, _) = documentation.paths.iter().find(|(_, own)| is_wanted(&own.path, own.kind))?;
        Some(Definition { library, item: documentation.index.get(id)? })
    }
}

fn foreign_path(defined_at: &[String]) -> Option<String> {
    let (library, name) = (defined_at.first()?, defined_at.last()?);
    if matches!(library.as_str(), "alloc" | "core" | "std") {
        return Some(format!("std::{}::{name}", defined_at.get(1)?));
    }
    let whole = defined_at.join("::");
    let known = FOREIGN_MODULES.iter().find(|(private, _)| whole.starts_with(private));
    Some(format!("{}::{name}", known.map_or(library.as_str(), |(_, public)| public)))
}
