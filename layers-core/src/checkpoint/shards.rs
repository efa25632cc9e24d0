//! Weights in several files, which an `*.index.json` lists.

use std::io::{BufReader, Read};
use std::path::{Component, Path};

use encoding_rs_io::DecodeReaderBytes;
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;

use super::archive::Archive;
use crate::error::{Result, bail, ensure, err};

#[derive(Deserialize)]
struct Index {
    /// The file of each key.
    weight_map: IndexMap<String, String>,
}

impl Index {
    fn read(file: &mut dyn Read) -> Result<Self> {
        serde_json::from_reader(BufReader::new(DecodeReaderBytes::new(file)))
            .map_err(|why| err!(Checkpoint, "it is JSON, but not an index of shards: {why}"))
    }
}

#[cfg(feature = "hub")]
pub(crate) fn shard_names(index: &Path) -> Result<std::collections::BTreeSet<String>> {
    let Index { weight_map } =
        Index::read(&mut crate::file::open_file(index)?).map_err(|error| error.context(index.display()))?;
    Ok(weight_map.into_values().collect())
}

pub(super) fn open(
    path: &Path,
    file: &mut dyn Read,
    open_shard: fn(&Path) -> Result<Archive<'static>>,
) -> Result<Archive<'static>> {
    let Index { weight_map } = Index::read(file)?;
    let mut shards = IndexMap::new();
    for name in weight_map.values().collect::<IndexSet<_>>() {
        // A downloaded index must not choose files from elsewhere on the machine.
        let is_inside =
            Path::new(name).components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
        ensure!(is_inside, Checkpoint, "the shard `{name}` is outside the folder of its index");
        shards.insert(name, open_shard(&path.with_file_name(name))?);
    }

    let mut entries = IndexMap::new();
    for (key, name) in &weight_map {
        let Some(entry) = shards[name].entries.swap_remove(key) else {
            bail!(Checkpoint, "it lists `{key}` in the shard `{name}`, which lacks it");
        };
        entries.insert(key.clone(), entry);
    }
    // What the index leaves out is still part of the weights, as it is for Python's loaders.
    for (key, entry) in shards.into_values().flat_map(|shard| shard.entries) {
        entries.entry(key).or_insert(entry);
    }
    Ok(Archive::new(entries, IndexMap::new()))
}
