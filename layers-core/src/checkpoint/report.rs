//! What a load did, or every reason why it did nothing.

use std::collections::HashSet;
use std::fmt::{self, Write};

use indexmap::{IndexMap, IndexSet};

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
/// Hints compare each missing key with each unexpected one.
const MAX_COMPARED: usize = 500;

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
                section(out, "likely renamings, for `LoadOptions`", self.renamings(loaded).into_iter())?;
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

    /// Pairs each missing key with the most alike unexpected one of its shape, and writes each pair as a rule.
    ///
    /// A wrong pair would load without an error, so none is guessed among equals.
    fn renamings(&self, loaded: &[String]) -> Vec<String> {
        let (unexpected, missing) =
            (self.unexpected.iter().take(MAX_COMPARED), self.missing.iter().take(MAX_COMPARED));
        let (mut rules, mut doubts) = (IndexMap::<String, usize>::new(), IndexSet::new());
        for wanted in missing.clone() {
            let doubt = match most_alike(wanted, unexpected.clone())[..] {
                [] => continue,
                [found] if most_alike(found, missing.clone()) != [wanted] => {
                    format!("`{}` fits several weights, so only you can tell", found.0)
                }
                [(found, _)] if loaded.iter().any(|it| lies_between(it, found, &wanted.0)) => {
                    format!(
                        "`{found}` is numbered otherwise, and so are the layers before it; rename each in turn"
                    )
                }
                [(found, _)] => {
                    *rules.entry(rule(found, &wanted.0)).or_default() += 1;
                    continue;
                }
                _ => format!("several keys fit `{}`, so only you can tell", wanted.0),
            };
            doubts.insert(doubt);
        }
        rules.sort_by(|_, a, _, b| b.cmp(a));
        let plural = |count| if count == 1 { "key" } else { "keys" };
        let rules = rules.into_iter().map(|(rule, count)| format!("{rule} for {count} {}", plural(count)));
        rules.chain(doubts).collect()
    }
}

type Keyed = (String, Shape);

/// Those of the same shape whose keys are most like that of `one`.
fn most_alike<'a>(one: &Keyed, others: impl Iterator<Item = &'a Keyed>) -> Vec<&'a Keyed> {
    let score = |key: &str| {
        let (end, start) = likeness(key, &one.0);
        (end > 0, numbers(key).eq(numbers(&one.0)), end, start)
    };
    let scored = Vec::from_iter(others.filter(|it| it.1 == one.1).map(|it| (score(&it.0), it)));
    let best = scored.iter().map(|it| it.0).max();
    scored.into_iter().filter(|it| Some(it.0) == best).map(|it| it.1).collect()
}

fn numbers(key: &str) -> impl Iterator<Item = usize> {
    key.split('.').filter_map(|part| part.parse().ok())
}

/// Whether three keys differ only in their numbers, and those of the first are between the others'.
fn lies_between(key: &str, a: &str, b: &str) -> bool {
    let words = |key: &str| key.replace(|it: char| it.is_ascii_digit(), "");
    numbers(key).cmp(numbers(a)) != numbers(key).cmp(numbers(b))
        && words(key) == words(a)
        && words(a) == words(b)
}

/// How many parts two keys share at their ends, and then at their beginnings.
fn likeness(a: &str, b: &str) -> (usize, usize) {
    let same = |(a, b): &(&str, &str)| a == b;
    (
        a.rsplit('.').zip(b.rsplit('.')).take_while(same).count(),
        a.split('.').zip(b.split('.')).take_while(same).count(),
    )
}

/// The most general option that turns the key `from` into `to`.
fn rule(from: &str, to: &str) -> String {
    let (shared_end, shared_start) = likeness(from, to);
    let (from, to): (Vec<_>, Vec<_>) = (from.split('.').collect(), to.split('.').collect());
    let (mut from, mut to) = (from[..from.len() - shared_end].to_vec(), to[..to.len() - shared_end].to_vec());
    if shared_end == 0 && shared_start > 0 && from.len() == shared_start + 1 && to.len() == from.len() {
        (from, to) = (vec!["**", from[shared_start]], vec!["**", to[shared_start]]);
    }
    let is_number = |part: &&str| part.parse::<usize>().is_ok();
    if from.iter().copied().filter(is_number).eq(to.iter().copied().filter(is_number)) {
        from.iter_mut().chain(&mut to).filter(|part| is_number(part)).for_each(|part| *part = "*");
    }
    match (from.join("."), to.join(".")) {
        (from, to) if to.is_empty() => format!("strip_prefix({from:?})"),
        (from, to) => format!("rename({from:?}, {to:?})"),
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
