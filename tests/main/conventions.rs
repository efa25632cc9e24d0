//! What holds for every built-in layer and public type, and for the imports of the library's files.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::path::{Path, PathBuf};

use layers_core::prelude::*;
use layers_core::{Condition, LoadReport, data, inspect};

use crate::checkpoint_catalogue::catalogue;
use crate::checkpoint_support::values;
use crate::common::as_f64;

/// Gives every weight values that no initialiser would, applies `setters`, and requires that just the weights
/// in `fresh` are new.
#[track_caller]
fn assert_keeps<L: Module>(layer: L, setters: impl FnOnce(L) -> L, fresh: &[&str]) {
    layer.named_parameters().values().for_each(|param| param.fill(Init::constant(77.0)));
    layer.named_buffers().values().for_each(|buffer| buffer.fill(Init::constant(77.0)));
    let after = values(&setters(layer));
    let changed = after.iter().filter(|(_, values)| values.iter().any(|&value| value != 77.0));
    assert_eq!(changed.map(|(path, _)| path).collect::<Vec<_>>(), fresh);
}

#[test]
fn a_setter_keeps_the_weights_that_it_does_not_change() {
    assert_keeps(Linear::new(2, 3), |it| it.bias(true), &[]);
    assert_keeps(Linear::new(2, 3).bias(false), |it| it.bias(true), &["bias"]);
    assert_keeps(Conv2d::new(2, 2, 1).groups(2), |it| it.groups(2).bias(true).stride(2), &[]);
    assert_keeps(ConvTranspose1d::new(2, 2, 1), |it| it.groups(1).bias(false), &[]);
    assert_keeps(Conv1d::new(2, 2, 1), |it| it.groups(2), &["weight", "bias"]);
    assert_keeps(BatchNorm2d::new(2), |it| it.affine(true).track_running_stats(true).eps(0.1), &[]);
    assert_keeps(GroupNorm::new(1, 2), |it| it.affine(true), &[]);
    assert_keeps(LayerNorm::new(2), |it| it.elementwise_affine(true).bias(true), &[]);
    assert_keeps(RmsNorm::new(2), |it| it.elementwise_affine(true), &[]);
    assert_keeps(PRelu::new(2), |it| it.init(0.25), &[]);
    assert_keeps(Embedding::new(3, 2), |it| it.padding_idx(1), &[]);
    assert_keeps(Lstm::new(2, 3), |it| it.bias(false).num_layers(2), &["weight_ih_l1", "weight_hh_l1"]);
    let reversed = ["weight_ih_l0_reverse", "weight_hh_l0_reverse"];
    assert_keeps(Gru::new(2, 3).bias(false), |it| it.bidirectional(true).dropout(0.5), &reversed);

    let attention = || MultiheadAttention::new(4, 2).add_bias_kv(true);
    assert_keeps(attention(), |it| it.bias(true).kdim(4).vdim(4).add_bias_kv(true), &[]);
    assert_keeps(attention().kdim(3), |it| it.vdim(5), &["v_proj_weight"]);
    let block = || TransformerDecoderLayer::new(4, 2).dim_feedforward(3);
    assert_keeps(block(), |it| it.dim_feedforward(3).bias(true).dropout(0.0).activation(Gelu), &[]);
    assert_keeps(block(), |it| it.bias(false).dim_feedforward(5), &["linear1.weight", "linear2.weight"]);
}

/// Applies `setters` in every rotation of their order and of its reverse.
#[track_caller]
fn assert_any_order<L: Module>(new: &L, setters: &[fn(L) -> L]) {
    let build =
        |order: &[fn(L) -> L]| order.iter().fold(new.duplicate(), |layer, set| set(layer)).fingerprint();
    let mut order = setters.to_vec();
    for turn in 0..2 * setters.len() {
        if turn == setters.len() {
            order.reverse();
        }
        order.rotate_left(1);
        assert_eq!(build(&order), build(setters), "{} at turn {turn}", new.cell_init_args());
    }
}

#[test]
fn the_order_of_setters_does_not_matter() {
    assert_any_order(
        &Conv2d::new(4, 4, 3),
        &[|it| it.bias(false), |it| it.groups(2), |it| it.padding("same")],
    );
    assert_any_order(&LayerNorm::new(4), &[|it| it.bias(false), |it| it.elementwise_affine(true)]);
    assert_any_order(&InstanceNorm1d::new(4), &[|it| it.affine(true), |it| it.track_running_stats(true)]);
    assert_any_order(
        &Lstm::new(2, 3),
        &[|it| it.bias(false), |it| it.num_layers(2), |it| it.bidirectional(true), |it| it.dropout(0.5)],
    );
    assert_any_order(
        &MultiheadAttention::new(4, 2),
        &[|it| it.bias(false), |it| it.kdim(3), |it| it.vdim(5), |it| it.add_bias_kv(true)],
    );
    assert_any_order(
        &TransformerEncoderLayer::new(4, 2),
        &[
            |it| it.bias(false),
            |it| it.dim_feedforward(3),
            |it| it.dropout(0.3),
            |it| it.activation(Gelu),
            |it| it.layer_norm_eps(0.1),
        ],
    );
}

#[test]
fn a_padding_index_keeps_a_tie_and_loaded_values() -> Result<()> {
    let (table, mut head) = (Embedding::new(3, 1), Linear::new(1, 3));
    head.set_weight(table.weight().share())?;
    let mut table = table.padding_idx(0).padding_idx(-1);
    for _ in 0..2 {
        let rows = as_f64(&head.weight().tensor()?);
        assert!(rows[0] != 0.0 && rows[1] != 0.0 && rows[2] == 0.0, "{rows:?}");
        table.reset_parameters();
    }
    table.weight().set(&Tensor::ones([3, 1])?)?;
    assert_eq!(as_f64(&table.padding_idx(1).weight().tensor()?), [1.0; 3]);
    Ok(())
}

#[test]
fn attention_resets_its_biases_to_zero() {
    let mut attention = MultiheadAttention::new(2, 1);
    attention.reset_parameters();
    assert_eq!(values(&attention)["out_proj.bias"], [0.0; 2]);
}

#[test]
fn every_weight_and_inner_layer_is_reached_by_its_path() -> Result<()> {
    let all = catalogue();
    for (path, param) in all.named_parameters() {
        assert!(std::ptr::eq(all.submodule::<Param>(&path)?, param), "{path}");
    }
    for (path, buffer) in all.named_buffers() {
        assert!(std::ptr::eq(all.submodule::<Buffer>(&path)?, buffer), "{path}");
    }
    let encoder = TransformerEncoder::new(TransformerEncoderLayer::new(4, 2).dim_feedforward(3), 2);
    assert_eq!(encoder.submodule::<Linear>("layers.1.linear1")?.out_features(), 3);
    assert_eq!(encoder.layers()[1].submodule::<MultiheadAttention>("self_attn")?.num_heads(), 2);
    Ok(())
}

#[test]
fn required_arguments_have_getters() {
    let (table, lstm, norm) = (Embedding::new(5, 3), Lstm::new(2, 7), GroupNorm::new(2, 6));
    assert_eq!((table.num_embeddings(), table.embedding_dim()), (5, 3));
    assert_eq!((lstm.input_size(), lstm.hidden_size()), (2, 7));
    assert_eq!((norm.num_groups(), norm.num_channels()), (2, 6));
    assert_eq!(LayerNorm::new([2, 3]).normalized_shape(), [2, 3]);
    assert_eq!(MaxPool2d::new((2, 3)).kernel_size(), [2, 3]);
    assert_eq!(ConstantPad1d::new(1, 0.5).value(), 0.5);
    assert_eq!(Unflatten::new(1, [table.embedding_dim(), 2]).unflattened_size(), shape![3, 2]);
}

/// Losing one of these traits would break programs, and nothing else would tell.
const _: () = {
    const fn is_shared<T: Debug + Send + Sync>() {}
    const fn is_sent<T: Debug + Send>() {}
    is_shared::<(Tensor, Shape, Dim, Bindings, Condition, Error, Gradients, RandomStream, Init, InitArgs)>();
    is_shared::<(Param, Buffer, Sequential, Box<dyn Forward>, Box<dyn Module>, Lambda, KvCache, Masked)>();
    is_shared::<(LoadOptions, LoadReport, OnnxOptions, ConvOptions<2>, AttentionOptions<'static>)>();
    is_shared::<(Sgd, Adam, AdamW, RmsProp, ParamGroup, inspect::Summary, inspect::Diagram)>();
    is_shared::<(Pipeline<Tensor>, InMemory<Tensor>, data::Batches<Tensor>, Idx, Npy, Npz, Csv, data::Table)>(
    );
    is_shared::<(ImageFolder, ImageTransform, data::Padded, data::Position, data::Status, data::Random)>();
    is_sent::<(data::Samples<Tensor>, data::Epoch<'static, Tensor>)>();
};

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("layers-core/src").join(path)
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap().to_str().unwrap().to_owned()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path())
}

/// The text of a file, or of all in a folder, without comment lines and so without doc links.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return entries(path).map(|path| code(&path)).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect()
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && !"_*".contains(c)).filter(|word| !word.is_empty())
}

/// What follows `prefix` in each path, imported or inline: `a`, `b` and `d` for `a::x` and `{b::{c}, d}`.
fn names_after<'a>(prefix: &str, code: &'a str) -> Vec<&'a str> {
    let mut names = Vec::new();
    // `$crate` is in a macro's output, which is no part of the file.
    for (at, _) in code.match_indices(prefix).filter(|(at, _)| !code[..*at].ends_with('$')) {
        let (rest, mut depth) = (&code[at + prefix.len()..], 0);
        if !rest.starts_with('{') {
            names.extend(words(rest).next());
            continue;
        }
        for piece in rest.split_inclusive(['{', ',', '}']) {
            names.extend(words(piece).next().filter(|_| depth == 1));
            depth += i32::from(piece.ends_with('{')) - i32::from(piece.ends_with('}'));
            if depth == 0 {
                break;
            }
        }
    }
    names
}

/// The child that each name of a `mod.rs` or `lib.rs` is, or comes from.
fn homes(code: &str) -> BTreeMap<&str, &str> {
    let after = |keyword| {
        let statements = code.split_inclusive(';').map(|it| it.rsplit("\n\n").next().unwrap());
        statements.map(move |it| words(it).skip_while(move |word| *word != keyword).skip(1))
    };
    let mut homes: BTreeMap<_, _> = after("mod").filter_map(|mut it| it.next()).map(|it| (it, it)).collect();
    for mut names in after("use") {
        if let Some(child) = names.next().filter(|it| homes.get(it) == Some(it)) {
            names.for_each(|name| _ = homes.entry(name).or_insert(child));
        }
    }
    homes
}

#[test]
fn the_files_of_a_folder_form_no_circle() {
    let root = code(&source("lib.rs"));
    for folder in ["module", "checkpoint"] {
        let (index, mut imports) = (code(&source(folder).join("mod.rs")), BTreeMap::new());
        let (files, folders) = (homes(&index), homes(&root));
        for path in entries(&source(folder)).filter(|path| stem(path) != "mod") {
            let code = code(&path);
            let mut names = names_after("crate::", &code);
            names.retain(|name| *name != folder && folders.get(name) == Some(&folder));
            names.extend(names_after("super::", &code));
            names.extend(names_after(&format!("crate::{folder}::"), &code));
            assert!(!names.contains(&"*"), "{} hides its imports behind a glob", path.display());
            // `mod.rs` is above all its files. Any other unknown name is the file's own, seen from an inner module.
            let is_of_index = |name| words(&index).any(|word| word == name).then_some("mod");
            let used = names.into_iter().filter_map(|name| files.get(name).copied().or(is_of_index(name)));
            imports.insert(stem(&path), used.filter(|it| *it != stem(&path)).collect::<BTreeSet<_>>());
        }
        imports.insert("mod".into(), files.values().copied().collect());
        assert!(
            imports.values().flatten().count() > 2 * imports.len(),
            "too few imports were read: {imports:?}"
        );

        // A file that imports none of the rest, or that none of them imports, is in no circle.
        while let Some(end) = imports.keys().find(|&file| {
            imports[file].iter().all(|it| !imports.contains_key(*it))
                || imports.values().all(|it| !it.contains(file.as_str()))
        }) {
            imports.remove(&end.clone());
        }
        assert!(imports.is_empty(), "these files of {folder}/ form a circle: {:?}", imports.keys());
    }
}

#[test]
fn a_folder_imports_only_from_the_rows_below_it() {
    const ROWS: [&[&str]; 7] = [
        &["advice", "train", "compile", "onnx", "inspect", "adapt", "generate", "hub"],
        &["nn", "optim", "loss", "metrics", "checkpoint", "data", "patterns"],
        &["module"],
        &["tensor"],
        &["device"],
        &["shape"],
        &["file", "context", "error", "line", "printable", "sorting", "macros"],
    ];
    let row = |name: &str| {
        ROWS.iter().position(|row| row.contains(&name)).unwrap_or_else(|| panic!("give `{name}` a row"))
    };
    let root = code(&source("lib.rs"));
    let folders = homes(&root);
    assert_eq!(folders["Tensor"], "tensor");
    for path in entries(&source("")).filter(|path| !["lib", "private"].contains(&stem(path).as_str())) {
        let (own, code) = (stem(&path), code(&path));
        let own_row = row(&own);
        for name in names_after("crate::", &code) {
            let Some(&used) = folders.get(name) else { continue };
            // The files of the last row serve each other too.
            let is_below = row(used) > own_row || row(used) == ROWS.len() - 1;
            assert!(used == own || is_below, "`{own}` imports `{name}`, which is not below it");
        }
    }
}

/// The public functions of a file that can fail, each with whether it or its block has `#[located]`.
fn fallible_functions(code: &str) -> Vec<(&str, bool)> {
    let lines: Vec<&str> = code.lines().filter(|line| !["", "{", "where"].contains(&line.trim())).collect();
    let indent = |at: usize| lines[at].len() - lines[at].trim_start().len();
    let is_located = |at: usize| {
        let mut attributes =
            lines[..at].iter().rev().map(|it| it.trim()).take_while(|it| it.starts_with("#["));
        attributes.any(|it| it == "#[located]")
    };
    let mut found = Vec::new();
    for (at, line) in lines.iter().map(|line| line.trim()).enumerate() {
        if !line.starts_with("pub fn ") && !line.starts_with("fn ") {
            continue;
        }
        let end =
            (at..lines.len()).find(|&end| indent(end) == indent(at) && !lines[end].ends_with(['(', '<']));
        let end = end.expect("a signature ends");
        let (last, block) = (lines[end], (0..at).rev().find(|&it| indent(it) < indent(at)));
        let header = block.map_or("", |block| lines[block].trim());
        // An `Operation` is the user's code, whose own lines must show.
        let is_public = line.starts_with("pub")
            || header.starts_with("pub trait")
                && !header.contains("Operation")
                && !header.starts_with("pub trait Sealed")
            || header.starts_with("impl") && words(header).take(2).any(|it| it == "Forward")
            || header.starts_with("impl") && header.contains("> Forward");
        let output = last.rsplit_once(") -> ").map_or("", |it| it.1);
        let has_body = !last.ends_with(';') && (last.ends_with('{') || !lines[end + 1].ends_with(';'));
        if is_public && output.contains("Result<") && has_body {
            let enters = lines[end..].iter().take(3).any(|it| it.contains("Line::enter_caller()"));
            found.push((line, enters || is_located(at) || block.is_some_and(is_located)));
        }
    }
    found
}

#[test]
fn every_public_function_that_can_fail_knows_its_caller() {
    // What is `pub` in these is for generated code alone.
    const HIDDEN: [&str; 8] = ["arg", "field", "parameters", "probe", "reading", "rebuild", "steps", "value"];
    let sample = "impl Tensor {\n    pub fn new_one(\n        &self,\n    ) -> Result<Self> {\n    }\n}\n";
    assert_eq!(fallible_functions(sample), [("pub fn new_one(", false)]);

    let (mut paths, mut count, mut missing) = (vec![source("")], 0, Vec::new());
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(entries(&path));
        } else if !HIDDEN.iter().any(|name| path.ends_with(format!("module/{name}.rs"))) {
            for (line, is_located) in fallible_functions(&code(&path)) {
                count += 1;
                missing.extend((!is_located).then(|| format!("{}: {line}", path.display())));
            }
        }
    }
    assert!(count > 250, "only {count} functions were read");
    assert!(missing.is_empty(), "put `#[located]` on these, or on their blocks: {missing:#?}");
}
