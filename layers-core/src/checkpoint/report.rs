//! What a load did, or every reason why it did nothing.

use std::collections::HashSet;
use std::fmt::{self, Write};

use super::renamings::{MAX_COMPARED, renamings};
use crate::error::{Result, err};
use crate::shape::Shape;

/// Which weights [`load_weights_with`](super::Checkpoint::load_weights_with) set. Only a
/// [`partial`](super::LoadOptions::partial) load has missing or unexpected keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadReport {
    loaded: Vec<String>,
    missing: Vec<String>,
    unexpected: Vec<String>,
}

impl LoadReport {
    /// The model's keys that were set from the file.
    pub fn loaded_keys(&self) -> &[String] {
        &self.loaded
    }

    /// The model's keys that the file lacks. They keep their values.
    pub fn missing_keys(&self) -> &[String] {
        &self.missing
    }

    /// The file's keys, after renaming, that the model lacks.
    pub fn unexpected_keys(&self) -> &[String] {
        &self.unexpected
    }
}

impl fmt::Display for LoadReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "loaded {} tensors", self.loaded.len())?;
        section(f, MISSING, self.missing.iter().map(|key| format!("`{key}`")))?;
        section(f, UNEXPECTED, self.unexpected.iter().map(|key| format!("`{key}`")))
    }
}

const MISSING: &str = "missing from the file";
const UNEXPECTED: &str = "unexpected in the file";
/// In each section. Enough for any mistake in a few layers. Beyond it the keys have one cause, which a hint usually names.
const MAX_LINES: usize = 8;

#[derive(Default)]
pub(super) struct Misfits {
    pub(super) missing: Vec<(String, Shape)>,
    pub(super) unexpected: Vec<(String, Shape)>,
    /// A sentence on each key that is in both but cannot be loaded.
    pub(super) wrong: Vec<String>,
    /// A sentence on each rule that had to match something.
    pub(super) unmatched: Vec<String>,
    pub(super) hints: Vec<String>,
    /// Whether Layers wrote the file, so that its keys were once a model's fields.
    pub(super) is_ours: bool,
}

impl Misfits {
    pub(super) fn into_report(
        self,
        loaded: Vec<String>,
        has_weights: bool,
        partial: bool,
    ) -> Result<LoadReport> {
        let same_keys = self.missing.is_empty() && self.unexpected.is_empty();
        let no_match = has_weights && loaded.is_empty() && self.wrong.is_empty();
        if self.wrong.is_empty() && self.unmatched.is_empty() && !no_match && (same_keys || partial) {
            let keys = |keys: Vec<(String, Shape)>| keys.into_iter().map(|(key, _)| key).collect();
            return Ok(LoadReport { loaded, missing: keys(self.missing), unexpected: keys(self.unexpected) });
        }
        let problem =
            if no_match { "none of its keys matches the model" } else { "it does not fit the model" };
        let mut message = format!("{problem}, which is unchanged");
        self.write(&mut message, &loaded, no_match || !partial).expect("writing to a string");
        Err(err!(Checkpoint, "{message}"))
    }

    fn write(&self, out: &mut String, loaded: &[String], with_keys: bool) -> fmt::Result {
        section(out, "rules to mend, or to permit with `allow_unmatched`", self.unmatched.iter().cloned())?;
        section(out, "of another shape, dtype or value", self.wrong.iter().cloned())?;
        if with_keys {
            let line = |(key, shape): &(String, Shape)| format!("`{key}` {shape}");
            section(out, MISSING, self.missing.iter().map(line))?;
            section(out, UNEXPECTED, self.unexpected.iter().map(line))?;
            let wholes = self.wholes();
            if let Some(pruned) = self.pruned() {
                write!(
                    out,
                    "\n  `{pruned}` is pruned; in PyTorch, call `torch.nn.utils.prune.remove` on each such weight before saving"
                )?;
            } else if wholes.is_empty() {
                section(
                    out,
                    "likely renamings, for `LoadOptions`",
                    renamings(&self.missing, &self.unexpected, loaded).into_iter(),
                )?;
            }
            section(out, "parts of the file that fit, for `LoadOptions`; choose one", wholes.into_iter())?;
            if self.is_ours && !self.unexpected.is_empty() {
                out.push_str("
  if your own field was renamed or removed since, put `#[cell(alias = \"old_name\")]` on it, or `#[cell(removed(old_name))]` on its cell");
            }
        }
        section(out, "notes", self.hints.iter().cloned())
    }

    /// A missing weight that the file has as its values and a mask, neither of which stands for it.
    fn pruned(&self) -> Option<&str> {
        let keys: HashSet<_> = self.unexpected.iter().map(|(key, _)| key).collect();
        let has_parts =
            |key: &&str| ["orig", "mask"].iter().all(|part| keys.contains(&format!("{key}_{part}")));
        self.missing.iter().map(|(key, _)| key.as_str()).find(has_parts)
    }

    /// Where all missing keys are under a prefix, in a file that holds more, as a training checkpoint does.
    fn wholes(&self) -> Vec<String> {
        let Some((first, _)) = self.missing.first().filter(|_| self.unexpected.len() > self.missing.len())
        else {
            return Vec::new();
        };
        let keys: HashSet<_> = self.unexpected.iter().map(|(key, _)| key).collect();
        let prefixes =
            self.unexpected.iter().filter_map(|(key, _)| key.strip_suffix(first)?.strip_suffix('.'));
        let has_all =
            |prefix: &&str| self.missing.iter().all(|(key, _)| keys.contains(&format!("{prefix}.{key}")));
        prefixes.take(MAX_COMPARED).filter(has_all).map(|prefix| format!("within({prefix:?})")).collect()
    }
}

fn section(out: &mut impl Write, title: &str, lines: impl ExactSizeIterator<Item = String>) -> fmt::Result {
    let count = lines.len();
    if count > 0 {
        write!(out, "\n  {title} ({count}):")?;
    }
    lines.take(MAX_LINES).try_for_each(|line| write!(out, "\n    {line}"))?;
    if count > MAX_LINES { write!(out, "\n    and {} more", count - MAX_LINES) } else { Ok(()) }
}
