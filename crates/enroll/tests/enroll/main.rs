//! Enrollment, against the development control plane on loopback.
#![allow(clippy::unwrap_used)]

mod enrolling;
mod faults;
mod released;
mod resuming;
mod state_files;
mod trust;

use std::{collections::BTreeMap, fs, path::Path};

use meshling_dev::DevMesh;
use meshling_enroll::Enrollment;

async fn control_plane() -> DevMesh {
    DevMesh::builder().without_provider().start().await.unwrap()
}

/// With no token.
fn returning(dev: &DevMesh, dir: &Path) -> Enrollment {
    Enrollment::new(dev.url()).clock(dev.clock()).state_dir(dir)
}

fn newcomer(dev: &DevMesh, dir: &Path) -> Enrollment {
    returning(dev, dir).token(dev.bootstrap_token())
}

fn snapshot(dir: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap()))
        .collect()
}
