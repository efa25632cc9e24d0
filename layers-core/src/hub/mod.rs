//! The files of published models, from the Hugging Face Hub or a folder.

mod cache;
mod server;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use cache::Cache;
use server::{Answer, Server};
use settings::Settings;

use crate::checkpoint::{WEIGHT_FILES, shard_names};
use crate::error::{Error, Result, ensure, err};

/// A model by its name on the Hugging Face Hub, or a folder of its files. It needs the feature `hub`.
///
/// Downloads go to the cache that Python's `huggingface_hub` uses, with a progress bar on a terminal. `HF_HOME`,
/// `HF_HUB_CACHE`, `HF_ENDPOINT`, `HF_TOKEN` or a saved login, `HF_HUB_OFFLINE`, `HF_HUB_DISABLE_PROGRESS_BARS` and the
/// usual proxy variables all apply. A server may be silent for 30 seconds, or for those in `HF_HUB_ETAG_TIMEOUT` and
/// `HF_HUB_DOWNLOAD_TIMEOUT`. When it fails, the cache answers if it can. The Hub serves no single file over 50 GB in this way.
///
/// All the files of one `Hub` are of the commit that its revision had at the first.
///
/// ```no_run
/// # use layers_core::prelude::*;
/// let source = Hub::new("HuggingFaceTB/SmolLM2-135M-Instruct").revision("main");
/// let config = std::fs::read_to_string(source.file("config.json")?)?;
/// let tensors = read_tensors(source.weights()?)?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias("from_pretrained", "hf_hub_download"))]
pub struct Hub {
    model: String,
    revision: Option<String>,
    commit: Arc<OnceLock<String>>,
}

#[located]
impl Hub {
    /// `model` is a folder if there is one of that name, and otherwise a name such as `owner/model`.
    pub fn new(model: impl Into<String>) -> Self {
        Self { model: model.into(), revision: None, commit: Arc::default() }
    }

    /// A branch, a tag or a commit: `main` by default.
    #[must_use]
    pub fn revision(self, revision: impl Into<String>) -> Self {
        Self { revision: Some(revision.into()), ..Self::new(self.model) }
    }

    /// The path of one of its files, which is downloaded unless the cache has it.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.optional_file(name)?.ok_or_else(|| self.lacks(name))
    }

    /// The same, or `None` if the model has no such file. Offline, that is one which the cache lacks.
    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>> {
        let Self { model, revision, .. } = self;
        let is_inside = |path: &str| {
            path.split(['/', '\\']).all(|it| !["", ".", ".."].contains(&it) && !it.contains(':'))
        };
        ensure!(is_inside(name), Value, "`{name}` is no name of a file inside a model's folder");
        if Path::new(model).is_dir() {
            ensure!(revision.is_none(), Value, "{model} is a folder, which has no revisions");
            return Ok(Some(Path::new(model).join(name)).filter(|it| it.exists() || it.is_symlink()));
        }
        let is_name =
            model.split('/').count() <= 2 && model.split('/').all(|it| it.starts_with(char::is_alphanumeric));
        ensure!(
            is_name && is_inside(model),
            Io,
            "{model} is neither a folder nor a name such as `owner/model`"
        );
        ensure!(revision.as_deref().is_none_or(is_inside), Value, "{revision:?} is no revision");
        // A blocking request panics on a thread of an async runtime.
        let fetched =
            std::thread::scope(|it| it.spawn(|| self.fetch(&Settings::from_environment(), name)).join());
        fetched.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(|error| {
            error.context(format_args!("{model} is no folder, and its {name} cannot be downloaded"))
        })
    }

    /// The file for [`load_weights`](crate::Checkpoint::load_weights), with any shards that it lists beside it. Safetensors
    /// are preferred to PyTorch's files.
    pub fn weights(&self) -> Result<PathBuf> {
        for name in WEIGHT_FILES {
            let Some(path) = self.optional_file(name)? else { continue };
            let shards = if name.ends_with(".json") { shard_names(&path)? } else { BTreeSet::new() };
            return shards.iter().try_for_each(|shard| self.file(shard).map(drop)).map(|()| path);
        }
        Err(self.lacks(&WEIGHT_FILES.join(" or ")))
    }

    fn fetch(&self, settings: &Settings, name: &str) -> Result<Option<PathBuf>> {
        let (server, cache) =
            (Server { settings, model: &self.model }, Cache::new(&settings.cache, &self.model));
        let revision = self.commit.get().or(self.revision.as_ref()).map_or("main", |it| it);
        let cached = cache.commit_of(revision).and_then(|commit| Some((cache.find(&commit, name)?, commit)));
        let is_fixed = self.revision.as_deref().is_some_and(cache::is_commit);
        let answer = match settings.is_offline || (is_fixed && cached.is_some()) {
            true => Ok(Answer::NotServed),
            false => server.look_up(revision, name, cached.is_some()),
        };
        let (path, commit) = match (answer, cached) {
            (Ok(Answer::Present(listing)), _) => (
                Some(cache.keep(&listing, name, |file| server.download(&listing, name, file))?),
                listing.commit,
            ),
            (Ok(Answer::Absent { commit: None }), _) => return Ok(None),
            (Ok(Answer::Absent { commit: Some(commit) }), _) => {
                cache.note_absent(&commit, name);
                (None, commit)
            }
            (_, Some(cached)) => cached,
            (answer, None) => return answer.map(|_| None),
        };
        cache.note_commit(revision, &commit);
        _ = self.commit.set(commit);
        Ok(path)
    }

    fn lacks(&self, name: &str) -> Error {
        let is_offline = Settings::from_environment().is_offline && !Path::new(&self.model).is_dir();
        let place = if is_offline {
            " in the cache, and HF_HUB_OFFLINE is set"
        } else {
            "; is that the model's name, or its folder?"
        };
        let at = self.revision.as_ref().map(|it| format!(" at the revision {it:?}")).unwrap_or_default();
        err!(Io, "{} has no {name}{at}{place}", self.model)
    }
}
