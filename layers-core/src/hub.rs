//! The files of published models, from the Hugging Face Hub or a folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::checkpoint::{WEIGHT_FILES, shard_names};
use crate::error::{Error, Result, ensure, err};

/// A model by its name on the Hugging Face Hub, or a folder of its files. It needs the feature `hub`.
///
/// Downloads go to the cache that Python's `huggingface_hub` uses, with a progress bar on a terminal. `HF_HOME`,
/// `HF_HUB_CACHE`, `HF_ENDPOINT`, `HF_TOKEN` or a saved login, `HF_HUB_OFFLINE`, `HF_HUB_DISABLE_PROGRESS_BARS` and the
/// usual proxy variables all apply.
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
}

#[located]
impl Hub {
    /// `model` is a folder if there is one of that name, and otherwise a name such as `owner/model`.
    pub fn new(model: impl Into<String>) -> Self {
        Self { model: model.into(), revision: None }
    }

    /// A branch, a tag or a commit: `main` by default.
    #[must_use]
    pub fn revision(self, revision: impl Into<String>) -> Self {
        Self { revision: Some(revision.into()), ..self }
    }

    /// The path of one of its files, which is downloaded unless the cache has it.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.optional_file(name)?.ok_or_else(|| self.lacks(name))
    }

    /// The same, or `None` if the model has no such file. Offline, that is one which the cache lacks.
    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>> {
        let Self { model, revision } = self;
        let is_inside = |path: &str| {
            path.split(['/', '\\']).all(|it| !["", ".", ".."].contains(&it) && !it.contains(':'))
        };
        ensure!(is_inside(name), Value, "`{name}` is no name of a file inside a model's folder");
        if Path::new(model).is_dir() {
            ensure!(revision.is_none(), Value, "{model} is a folder, which has no revisions");
            return Ok(Some(Path::new(model).join(name)).filter(|it| it.exists()));
        }
        let is_name =
            model.split('/').count() <= 2 && model.split('/').all(|it| it.starts_with(char::is_alphanumeric));
        ensure!(
            is_name && is_inside(model),
            Io,
            "{model} is neither a folder nor a name such as `owner/model`"
        );
        ensure!(revision.as_deref().is_none_or(is_inside), Value, "{revision:?} is no revision");
        let (owner, repository) = hf_hub::split_id(model);
        let download = || {
            let repository = HFClientSync::new()?.model(owner, repository);
            let request = repository.download_file().filename(name).maybe_revision(revision.clone());
            request.local_files_only(is_set("HF_HUB_OFFLINE")).progress(Bar::new(name)).send()
        };
        match download() {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => Ok(None),
            Err(
                error @ (HFError::AuthRequired { .. }
                | HFError::Forbidden { .. }
                | HFError::RepoNotFound { .. }),
            ) => Err(err!(
                Io,
                "{model} is no folder, and the Hub has no such model or keeps it private; for a gated one, set HF_TOKEN: {error}"
            )),
            Err(error) => Err(err!(Io, "{model} is no folder, and its {name} cannot be downloaded: {error}")),
        }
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

    fn lacks(&self, name: &str) -> Error {
        let is_offline = is_set("HF_HUB_OFFLINE") && !Path::new(&self.model).is_dir();
        let place = if is_offline {
            " in the cache, and HF_HUB_OFFLINE is set"
        } else {
            "; is that the model's name, or its folder?"
        };
        let at = self.revision.as_ref().map(|it| format!(" at the revision {it:?}")).unwrap_or_default();
        err!(Io, "{} has no {name}{at}{place}", self.model)
    }
}

/// As `huggingface_hub` reads a switch.
fn is_set(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|it| ["1", "ON", "YES", "TRUE"].contains(&it.to_uppercase().as_str()))
}

/// It shows only once bytes arrive, and is gone afterwards.
struct Bar(ProgressBar);

impl Bar {
    fn new(name: &str) -> Self {
        let target = if is_set("HF_HUB_DISABLE_PROGRESS_BARS") {
            ProgressDrawTarget::hidden()
        } else {
            ProgressDrawTarget::stderr()
        };
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}")
            .expect("it is well formed");
        Self(ProgressBar::with_draw_target(None, target).with_style(style).with_message(name.to_owned()))
    }
}

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let (done, total) = match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.last().map_or((0, 0), |it| (it.bytes_completed, it.total_bytes))
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress {
                bytes_completed,
                total_bytes,
                ..
            }) => (*bytes_completed, *total_bytes),
            _ => return,
        };
        if done < total {
            self.0.set_length(total);
            self.0.set_position(done);
        }
    }
}
