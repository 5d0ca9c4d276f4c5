//! Which workspace a command works on, and which harnesses' files go with it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use meshling::{
    Connections,
    connections::credentials::{Builder, Credentials, HARNESS_FILES, harness_folder},
};

#[derive(Clone, clap::Args)]
pub(crate) struct Workspace {
    /// The folder with workspace.yaml [default: the current one]
    #[arg(long = "workspace", global = true, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Add the servers of an mcp.json, which is read in place. May be repeated
    #[arg(long = "config", global = true, value_name = "FILE")]
    harness_files: Vec<PathBuf>,
    /// Let a URL that a caller or a server supplies name a private address
    #[arg(long, global = true)]
    allow_private_addresses: bool,
}

impl Workspace {
    /// Whether it or a harness's file was named, or the current folder is one.
    pub(crate) fn is_present(&self) -> bool {
        self.dir.is_some() || !self.harness_files.is_empty() || has_file(".".as_ref())
    }

    /// For a command that has no use for an empty one.
    pub(crate) async fn open_existing(&self) -> Result<Connections> {
        let dir = self.dir();
        ensure!(
            has_file(&dir) || !self.harness_files.is_empty(),
            "there is no workspace.yaml in {}; --workspace takes its folder",
            dir.display()
        );
        self.open().await
    }

    pub(crate) async fn open(&self) -> Result<Connections> {
        let builder = self.harness_files.iter().fold(self.builder(), Builder::harness_file);
        Ok(Connections::new(builder.open().await?))
    }

    /// Without the harnesses' files, which are never written.
    pub(crate) async fn open_for_editing(&self) -> Result<Credentials> {
        Ok(self.builder().open().await?)
    }

    fn builder(&self) -> Builder {
        Credentials::builder(self.dir()).allow_private_addresses(self.allow_private_addresses)
    }

    /// A harness may start us in any folder, so the logins for its file are kept beside that file.
    fn dir(&self) -> PathBuf {
        let beside_file =
            || self.harness_files.first().filter(|file| file.exists() && !has_file(".".as_ref()));
        self.dir
            .clone()
            .or_else(|| beside_file().map(|file| harness_folder(file)))
            .unwrap_or_else(|| ".".into())
    }
}

/// The harnesses' files in the current folder.
pub(crate) fn harness_files_here() -> Vec<PathBuf> {
    HARNESS_FILES.into_iter().map(PathBuf::from).filter(|file| file.is_file()).collect()
}

fn has_file(dir: &Path) -> bool {
    ["workspace.yaml", "workspace.yml"].iter().any(|name| dir.join(name).exists())
}
