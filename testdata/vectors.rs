//! Test vectors: the repository's own, and those of the folder that `MESHLING_VECTORS` names.

use std::{env, fs, path::Path};

use serde_json::Value;

/// The entries of `file`, which are under `member` unless that is empty, from every folder that
/// has the file.
pub(crate) fn entries(file: &str, member: &str) -> Vec<Value> {
    documents(file)
        .iter()
        .flat_map(|document| {
            let entries = if member.is_empty() { document } else { &document[member] };
            entries
                .as_array()
                .filter(|entries| !entries.is_empty())
                .expect("a list of vectors")
                .clone()
        })
        .collect()
}

pub(crate) fn documents(file: &str) -> Vec<Value> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let extra = env::var_os("MESHLING_VECTORS").map(|folder| root.join(folder));
    assert!(
        extra.as_ref().is_none_or(|folder| folder.is_dir()),
        "MESHLING_VECTORS is not a folder"
    );
    let extra = extra.map(|folder| folder.join(file)).filter(|path| path.exists());
    let paths = [root.join("testdata/vectors").join(file)].into_iter().chain(extra);
    paths.map(|path| serde_json::from_slice(&fs::read(path).unwrap()).unwrap()).collect()
}
