//! Finds the public operations and layers in the library's source, to see that each has an entry.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::entry::Entry;
use crate::peer::Outcome;

/// Public names that compute nothing of their own: facts about a tensor, options, containers, and optimizers whose time is that of the user's code.
const NO_OPERATIONS: &str = "shape ndims dims dim sizes numel dtype device is_symbolic if_real symbolic scalar item \
    from_vec to_device detach contiguous custom apply \
    AttentionOptions ConvOptions ConvPadding Padding PerAxis NormalizedShape LayerKey Masked KvCache RotaryScaling \
    Conv ConvTranspose MaxPool AvgPool MaxUnpool Lbfgs RuleOptimizer Sequential SequentialOf Parallel Residual Lambda Recompute";

/// Operators and macros, which the search does not find.
const NOTATION: &str = "add sub mul div neg einsum rearrange reduce index";

pub fn check(entries: &[Entry]) -> Outcome<()> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("layers-core/src");
    let mut public: BTreeSet<String> = NOTATION.split(' ').map(String::from).collect();
    methods_under(&source, &mut public)?;
    for (file, start) in
        [("nn/mod.rs", "\npub use "), ("loss/mod.rs", "\npub use "), ("optim/mod.rs", "\npub use algorithms")]
    {
        for export in fs::read_to_string(source.join(file))?.split(start).skip(1) {
            let names = export.split(';').next().and_then(|path| path.rsplit("::").next());
            public.extend(words(names.unwrap_or_default()).map(String::from));
        }
    }
    let labels = entries.iter().flat_map(|entry| entry.label.split(' '));
    let listed = labels.filter_map(|label| label.split('/').next()).chain(NO_OPERATIONS.split_whitespace());
    let listed: BTreeSet<String> = listed.map(String::from).collect();
    let (missing, unknown): (Vec<_>, Vec<_>) =
        listed.symmetric_difference(&public).partition(|&name| public.contains(name));
    if !missing.is_empty() {
        return Err(format!("{missing:?} have no entry; add a line for each in benches/operations").into());
    } else if !unknown.is_empty() {
        // This also shows when the search has gone blind.
        return Err(format!("{unknown:?} are listed, but were not found in the library's source").into());
    }
    Ok(())
}

/// The public functions of each `impl Tensor`, and the names that start the lines of a macro's table in one.
fn methods_under(path: &Path, names: &mut BTreeSet<String>) -> Outcome<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|child| methods_under(&child?.path(), names));
    } else if path.extension().is_none_or(|it| it != "rs") {
        return Ok(());
    }
    for block in fs::read_to_string(path)?.split("\nimpl Tensor {").skip(1) {
        let mut is_table = false;
        for line in block.lines().take_while(|&line| line != "}") {
            let (text, indent) = (line.trim_start(), line.len() - line.trim_start().len());
            if indent == 4 {
                is_table = text.ends_with("! {");
                names.extend(text.strip_prefix("pub fn ").and_then(|it| words(it).next()).map(String::from));
            } else if is_table && indent == 8 {
                let is_name = |word: &&str| word.chars().all(|it| matches!(it, 'a'..='z' | '0'..='9' | '_'));
                names.extend(text.split(' ').take_while(is_name).map(String::from));
            }
        }
    }
    Ok(())
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}
