//! Options for loading weights that were saved under other names or in other layouts.

use crate::error::{Result, ensure};
use crate::module::Pattern;

/// How [`load_weights_with`](super::Checkpoint::load_weights_with) adapts a file to a model.
///
/// Rules apply in the order given, each to the keys as the earlier ones left them. A pattern starts at the
/// beginning of a key, and covers what is inside the path that it matches: `fc` covers `fc.weight`. In it,
/// `*` is any text within one part, and `**` any number of parts. A `rename`, `ignore` or `transpose` that
/// matches nothing is an error, unless you [`allow_unmatched`](Self::allow_unmatched).
///
/// ```
/// # use layers_core::prelude::*;
/// let gpt2 = LoadOptions::new()
///     .strip_prefix("transformer")
///     .ignore("h.*.attn.bias")
///     .transpose("h.*.*.c_*.weight")
///     .rename("h.*", "blocks.*");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    pub(super) rules: Vec<Rule>,
    pub(super) partial: bool,
    pub(super) convert_dtype: bool,
    pub(super) keep_dtype: bool,
    pub(super) allow_unmatched: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Rule {
    Rename { from: String, to: String, must_match: bool },
    Within(String),
    Ignore(Pattern),
    Transpose(Pattern),
}

impl LoadOptions {
    /// Strict: every key, shape and dtype must match.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the path that the pattern `from` matches. The wildcards of `to` take, in order, what those of
    /// `from` matched: `rename("**.gamma", "**.weight")`. An empty `from` adds a prefix.
    pub fn rename(self, from: &str, to: &str) -> Self {
        self.renaming(from, to, true)
    }

    /// Removes leading parts, such as `module` or `module.`, from the keys that have them, if any do.
    pub fn strip_prefix(self, prefix: &str) -> Self {
        self.renaming(prefix, "", false)
    }

    /// Takes only the keys under `prefix`, and removes it: `within("state_dict")` for a training checkpoint of PyTorch's.
    pub fn within(self, prefix: &str) -> Self {
        self.with(Rule::Within(prefix.trim_end_matches('.').into()))
    }

    /// Leaves out the file's keys that `pattern` covers, and leaves the model's as they are, unless a later rule puts other keys
    /// in the place of those. It must cover all keys of a tied weight or none, unless it chooses among different values that the file has for them.
    pub fn ignore(self, pattern: &str) -> Self {
        self.with(Rule::Ignore(Pattern::new(pattern.trim_end_matches('.'))))
    }

    /// Transposes the matrices that `pattern` covers.
    pub fn transpose(self, pattern: &str) -> Self {
        self.with(Rule::Transpose(Pattern::new(pattern.trim_end_matches('.'))))
    }

    /// Whether missing and unexpected keys are only reported, as with PyTorch's `strict=False`. A wrong shape
    /// is still an error, and so are a file in which no key matches and a weight whose LoRA or norm would be left in the file.
    /// A norm that only the model has starts anew from the loaded weight.
    pub fn partial(self, partial: bool) -> Self {
        Self { partial, ..self }
    }

    /// Whether to convert tensors to the dtypes of the model's weights.
    pub fn convert_dtype(self, convert_dtype: bool) -> Self {
        Self { convert_dtype, ..self }
    }

    /// Whether an `f32` model on the CPU keeps a file's `f16` and `bf16` matrices as they are in memory. It computes and gives
    /// `f32` all the same, and a weight becomes `f32` when it is first trained.
    pub fn keep_dtype(self, keep_dtype: bool) -> Self {
        Self { keep_dtype, ..self }
    }

    /// Whether a rule may match nothing, for options that serve several kinds of file. A mistyped rule can then
    /// go unnoticed.
    pub fn allow_unmatched(self, allow_unmatched: bool) -> Self {
        Self { allow_unmatched, ..self }
    }

    fn renaming(self, from: &str, to: &str, must_match: bool) -> Self {
        let [from, to] = [from, to].map(|it| it.trim_end_matches('.').into());
        self.with(Rule::Rename { from, to, must_match })
    }

    fn with(mut self, rule: Rule) -> Self {
        self.rules.push(rule);
        self
    }

    pub(super) fn validate(&self) -> Result<()> {
        for rule in &self.rules {
            if let Rule::Rename { from, to, .. } = rule {
                let [given, used] = [from, to].map(|it| it.replace("**", "*").matches('*').count());
                ensure!(used <= given, Value, "cannot rename `{from}` to `{to}`, which has more wildcards");
            }
        }
        Ok(())
    }

    pub(super) fn ignores(&self, path: &str) -> bool {
        self.rules.iter().any(|rule| matches!(rule, Rule::Ignore(pattern) if pattern.covers(path)))
    }
}

/// `key` with the path that `from` matches replaced by `to`.
pub(super) fn renamed(key: &str, from: &str, to: &str) -> Option<String> {
    let mut captures = Vec::new();
    let rest = if from.is_empty() { key } else { capture(from, key, &mut captures)? };
    let (to, mut new) = (to.replace("**", "*"), String::new());
    for (index, literal) in to.split('*').enumerate() {
        new.extend([if index == 0 { "" } else { captures.get(index - 1)? }, literal]);
    }
    // A `**` that matched no part leaves a dot too many.
    Some(new.split('.').chain(rest.split('.')).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("."))
}

/// Matches `pattern` against whole leading parts of `key`, and gives what follows them.
fn capture<'a>(pattern: &str, key: &'a str, captures: &mut Vec<&'a str>) -> Option<&'a str> {
    let Some((literal, after)) = pattern.split_once('*') else {
        return key.strip_prefix(pattern).filter(|rest| rest.is_empty() || rest.starts_with('.'));
    };
    let key = key.strip_prefix(literal)?;
    // Each choice is where the wildcard's text ends, and the pattern that must match from there.
    let ends = key.char_indices().map(|(index, _)| index).chain([key.len()]);
    let choices: Vec<(usize, &str)> = match after.strip_prefix('*') {
        Some("") => vec![(key.len(), "")],
        Some(after) => {
            let no_part = after.strip_prefix('.').map(|after| (0, after));
            no_part.into_iter().chain(ends.map(|end| (end, after))).collect()
        }
        None => {
            let part_end = key.find('.').unwrap_or(key.len());
            ends.take_while(|&end| end <= part_end).map(|end| (end, after)).collect()
        }
    };
    let count = captures.len();
    choices.into_iter().find_map(|(end, after)| {
        captures.truncate(count);
        captures.push(&key[..end]);
        capture(after, &key[end..], captures)
    })
}
