//! Weights that have LoRA or a norm in the file or in the model, but not in both.

use std::collections::HashSet;

use crate::module::Param;
use crate::module::field::{Field, View};
use crate::module::path::{join, split_last};
use crate::module::walk::{Weight, each};

/// The keys of a weight and then of its parts, within their cell. `*` stands for the weight's name.
type Spelling = &'static [&'static str];

/// The method that gives a weight such parts, with our spelling and then those of PyTorch and PEFT.
const SPELLINGS: [(&str, &[Spelling]); 3] = [
    (
        "add_lora",
        &[&["*", "lora_A.*", "lora_B.*"], &["base_layer.*", "lora_A.default.*", "lora_B.default.*"]],
    ),
    (
        "weight_norm",
        &[&["*", "*_g"], &["*_v", "*_g"], &["parametrizations.*.original1", "parametrizations.*.original0"]],
    ),
    (
        "spectral_norm",
        &[
            &["*", "*_u", "*_v"],
            &["*_orig", "*_u", "*_v"],
            &["parametrizations.*.original", "parametrizations.*.0._u", "parametrizations.*.0._v"],
        ],
    ),
];

/// Why the weight at `path` would not be what the file means, and the keys that this explains. It `gets` the tensor of that
/// key or none. `is_spare` tells whether no weight gets a key, and `is_held` whether the file has it at all.
pub(super) fn misreading(
    path: &str,
    gets: Option<&str>,
    is_spare: &dyn Fn(&str) -> bool,
    is_held: &dyn Fn(&str) -> bool,
) -> Option<(String, Vec<String>)> {
    let (owner, name) = split_last(path);
    let named = |key: &&str| key.replace('*', name);
    let explain = |method: &str, ours: Spelling, theirs: Spelling| {
        let owner = gets.map_or(Some(owner), |key| key.strip_suffix(&named(&theirs[0])))?;
        let keys = Vec::from_iter(theirs.iter().map(|it| join(owner.trim_end_matches('.'), &named(it))));
        let is_misread = match gets {
            Some(_) => keys[1..].iter().all(|it| is_spare(it)),
            None => is_spare(&keys[0]) && keys[1..].iter().all(|it| is_held(it)),
        };
        if !is_misread {
            return None;
        }
        let renames: String = (theirs.iter().zip(ours).filter(|(from, to)| from != to))
            .map(|(from, to)| format!(".rename(\"**.{}\", \"**.{}\")", named(from), named(to)))
            .collect();
        let options =
            if renames.is_empty() { renames } else { format!(", with `LoadOptions::new(){renames}`") };
        let why = format!(
            "the file computes `{path}` from `{}`; load it into a model that has `{method}` there{options}. To take the first \
             alone, `ignore` the rest",
            keys.join("`, `")
        );
        Some((why, keys))
    };
    SPELLINGS.iter().find_map(|(method, all)| all.iter().find_map(|theirs| explain(method, all[0], theirs)))
}

/// Each parameter with LoRA or a norm that is `loaded`, with the ids of those of its parts among `weights` that are not.
pub(super) fn bare<'a>(
    model: &'a dyn Field,
    weights: &[Weight<'_>],
    loaded: &HashSet<u64>,
) -> Vec<(&'a Param, Vec<u64>)> {
    let unset: HashSet<_> = weights.iter().map(|it| it.slot.id()).filter(|it| !loaded.contains(it)).collect();
    let mut found = Vec::new();
    each(model, &mut |view| {
        if let View::Param(param) = *view
            && loaded.contains(&param.slot().id())
        {
            let parts = Vec::from_iter(param.part_slots().map(|it| it.id()).filter(|it| unset.contains(it)));
            found.extend((!parts.is_empty()).then_some((param, parts)));
        }
    });
    found
}
