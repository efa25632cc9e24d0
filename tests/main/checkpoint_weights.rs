//! `load_weights`, its options, and the files of other programs.

use std::path::{Path, PathBuf};

use layers_core::IndexMap;
use layers_core::prelude::*;

use crate::checkpoint_support::*;
use crate::common::assert_fails;

pub fn assert_computes_as_pytorch(mut model: impl Forward) -> Result<()> {
    let expected = read_tensors(fixture("expected.safetensors"))?;
    model.eval();
    let (ours, theirs) = (as_f64(&model.call(&expected["x"])?), as_f64(&expected["y"]));
    assert!(ours.len() == theirs.len() && ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() < 1e-5));
    Ok(())
}

/// A file of random tensors.
fn file_of(shapes: &[(&str, &[usize])]) -> Result<(tempfile::TempDir, PathBuf)> {
    let (folder, path) = scratch();
    let tensors = shapes.iter().map(|&(key, sizes)| Ok((key.to_owned(), Tensor::randn(sizes)?)));
    write_tensors(&path, &tensors.collect::<Result<_>>()?)?;
    Ok((folder, path))
}

#[test]
fn pytorchs_files_load_with_no_renaming() -> Result<()> {
    for (name, batches) in
        [("conv.safetensors", 2.0), ("conv.pt", 2.0), ("whole-model.pt", 2.0), ("legacy.pth", 0.0)]
    {
        let mut model = conv_model();
        model.load_weights(fixture(name))?;
        assert_eq!(values(&model)["2.num_batches_tracked"], [batches], "{name}");
        assert_computes_as_pytorch(model)?;
    }
    Ok(())
}

#[test]
fn a_training_checkpoint_loads_with_the_option_that_its_error_suggests() -> Result<()> {
    let (mut model, path) = (conv_model(), fixture("nested.pt"));
    assert_fails(model.load_weights(&path), &["none of its keys", "within(\"state_dict.module\")"]);
    conv_model().load_weights_with(&path, &LoadOptions::new().within("state_dict.module"))?;
    model.load_weights_with(
        &path,
        &LoadOptions::new().strip_prefix("state_dict.module.").ignore("optimizer"),
    )?;
    assert_computes_as_pytorch(model)
}

#[test]
fn code_in_a_pickle_does_not_run() -> Result<()> {
    conv_model().load_weights(fixture("with-code.pt"))?;
    assert!(!Path::new("made-by-a-pickle").exists());
    Ok(())
}

#[test]
fn every_misfit_is_reported_and_nothing_changes() -> Result<()> {
    let (_folder, path) =
        file_of(&[("a.weight", &[3, 2]), ("b.weight", &[3, 4]), ("b.bias", &[4]), ("extra", &[7])])?;
    let mut model = sequential![a: Linear::new(2, 3), b: Linear::new(3, 4)];
    let before = values(&model);
    let parts = [
        "missing",
        "`a.bias`",
        "unexpected",
        "`extra`",
        "`b.weight` is [4, 3] in the model, but [3, 4]",
        "transpose",
    ];
    assert_fails(model.load_weights(&path), &parts);
    assert_fails(model.load_weights_with(&path, &LoadOptions::new().partial(true)), &["`b.weight`"]);
    assert_eq!(values(&model), before);

    let report = model.load_weights_with(&path, &LoadOptions::new().partial(true).transpose("b"))?;
    assert_eq!(report.loaded_keys(), ["a.weight", "b.weight", "b.bias"]);
    assert_eq!(
        (report.missing_keys(), report.unexpected_keys()),
        (&["a.bias".into()][..], &["extra".into()][..])
    );
    assert_eq!(values(&model)["b.weight"], as_f64(&read_tensors(&path)?["b.weight"].transpose(0, 1)?));
    assert_eq!(values(&model)["a.bias"], before["a.bias"]);
    Ok(())
}

#[test]
fn a_file_that_matches_nothing_is_never_a_success() -> Result<()> {
    for shapes in [&[("other", &[1_usize][..])][..], &[]] {
        let (_folder, path) = file_of(shapes)?;
        for options in [LoadOptions::new(), LoadOptions::new().partial(true), LoadOptions::new().ignore("**")]
        {
            assert_fails(Linear::new(1, 1).load_weights_with(&path, &options), &["none of its keys"]);
        }
    }
    Ok(())
}

#[test]
fn renaming_follows_patterns() -> Result<()> {
    for (key, from, to, expected) in [
        ("h.11.attn.w", "h.*.attn", "blocks.*.mix", "blocks.11.mix.w"),
        ("a.b.gamma", "**.gamma", "**.weight", "a.b.weight"),
        ("gamma", "**.gamma", "**.weight", "weight"),
        ("my_gamma", "**.gamma", "**.weight", "my_gamma"),
        ("layer12.w", "layer*", "layers.*", "layers.12.w"),
        ("fc10.w", "fc1", "head", "fc10.w"),
        ("é.0.x.w", "*.**.x", "*.**.y", "é.0.y.w"),
        ("a.x", "a.**.x", "b.**.y", "b.y"),
        ("a.b.c", "a.**", "z.**", "z.b.c"),
        ("w", "", "body", "body.w"),
    ] {
        let (_folder, path) = file_of(&[(key, &[1])])?;
        let mut model = IndexMap::from([(expected.to_owned(), Param::new([1], Init::zeros()))]);
        let options = LoadOptions::new().rename(from, to).allow_unmatched(key == expected);
        assert_eq!(model.load_weights_with(&path, &options)?.loaded_keys(), [expected]);
    }
    Ok(())
}

#[test]
fn suggested_renamings_and_mistaken_rules_are_named() -> Result<()> {
    let (_folder, path) = file_of(&[("h.0.fc.weight", &[2, 2]), ("h.1.fc.weight", &[2, 2])])?;
    let mut model =
        sequential![blocks: sequential![Linear::new(2, 2).bias(false), Linear::new(2, 2).bias(false)]];
    let mut load = |options| model.load_weights_with(&path, &options);
    assert_fails(
        load(LoadOptions::new().strip_prefix("x")),
        &["rename(\"h.*.fc\", \"blocks.*\") for 2", "`x` of `strip_prefix` matches no key"],
    );
    assert_fails(
        load(LoadOptions::new().rename("h.*.fc", "blocks.0")),
        &["both be renamed to `blocks.0.weight`"],
    );
    assert_fails(load(LoadOptions::new().rename("h", "blocks.*")), &["more wildcards"]);
    let renamed = LoadOptions::new().rename("h.*.fc", "blocks.*");
    assert_fails(load(renamed.clone().transpose("h")), &["`h` of `transpose`", "no matrix"]);
    load(renamed).map(drop)
}

#[test]
fn a_rule_that_matches_nothing_is_an_error_unless_allowed() -> Result<()> {
    let (_folder, path) = file_of(&[("body.weight", &[2, 2]), ("head.weight", &[2, 2])])?;
    let layer = || Linear::new(2, 2).bias(false);
    let (mut model, partial) =
        (sequential![body: layer(), head: layer(), new: layer()], LoadOptions::new().partial(true));
    let before = values(&model);
    let typos = [
        partial.clone().ignore("haed"),
        partial.clone().rename("haed", "new"),
        partial.clone().transpose("haed"),
    ];
    for options in &typos {
        assert_fails(
            model.load_weights_with(&path, options),
            &["`haed`", "did you mean `head`", "allow_unmatched"],
        );
        assert_eq!(values(&model), before);
    }
    for options in typos {
        assert_eq!(
            model.load_weights_with(&path, &options.allow_unmatched(true))?.missing_keys(),
            ["new.weight"]
        );
    }
    let report = model.load_weights_with(&path, &LoadOptions::new().strip_prefix("module").ignore("new"))?;
    assert_eq!(report.loaded_keys(), ["body.weight", "head.weight"]);
    Ok(())
}

#[test]
fn a_pickle_that_would_be_misread_is_refused() -> Result<()> {
    assert_fails(read_tensors(fixture("colliding.pt")), &["colliding.pt", "the key `a.0`"]);
    for name in ["negated.pt", "negated-protocol-1.pt", "negated-protocol-4.pt", "negated-legacy.pth"] {
        assert_fails(read_tensors(fixture(name)), &[name, "resolve_neg"]);
    }
    assert_eq!(as_f64(&read_tensors(fixture("not-negated.pt"))?["neg"]), [1.0]);
    Ok(())
}

#[test]
fn ignoring_a_layer_keeps_a_new_head() -> Result<()> {
    let (_folder, path) = scratch();
    let old = sequential![body: Linear::new(2, 3), head: Linear::new(3, 10)];
    let mut new = sequential![body: Linear::new(2, 3), head: Linear::new(3, 2)];
    old.save(&path)?;
    let head = values(&new["head"]);
    new.load_weights_with(&path, &LoadOptions::new().ignore("head"))?;
    assert_eq!((values(&new["body"]), values(&new["head"])), (values(&old["body"]), head));
    Ok(())
}

#[test]
fn one_key_of_a_tie_is_enough_and_two_must_agree() -> Result<()> {
    for key in ["first.weight", "second.weight"] {
        let ((_folder, path), mut model) = (file_of(&[(key, &[2, 2])])?, TiedPair::new(2));
        model.load_weights(&path)?;
        assert_eq!(values(&model)["first.weight"], as_f64(&read_tensors(&path)?[key]));
        assert_eq!(model.parameter_count(), 4);
    }
    let (_folder, path) = file_of(&[("first.weight", &[2, 2]), ("second.weight", &[2, 2])])?;
    assert_fails(TiedPair::new(2).load_weights(&path), &["`first.weight` and `second.weight` are tied"]);

    let (source, mut model) = (TiedPair::new(2), TiedPair::new(2));
    source.save_weights(&path)?;
    assert!(read_tensors(&path)?.keys().eq(["first.weight", "second.weight"]));
    model.load_weights(&path)?;
    assert_eq!(values(&model), values(&source));
    Ok(())
}

#[test]
fn dtypes_convert_only_on_request() -> Result<()> {
    let ((_folder, path), mut half, mut model) = (scratch(), conv_model(), conv_model());
    half.set_dtype(DType::BF16)?;
    half.save_weights(&path)?;
    assert_fails(model.load_weights(&path), &["f32 in the model, but bf16", "convert_dtype"]);
    let convert = LoadOptions::new().convert_dtype(true);
    model.load_weights_with(&path, &convert)?;
    assert_eq!((values(&model), model.named_parameters()[0].dtype()), (values(&half), DType::F32));

    write_tensors(&path, &[(String::new(), Tensor::arange(2)?)].into())?;
    assert_fails(Param::new([2], Init::zeros()).load_weights_with(&path, &convert), &["quantised"]);
    Ok(())
}

#[test]
fn other_dtypes_are_read_exactly_or_named() -> Result<()> {
    let tensors = read_tensors(fixture("dtypes.safetensors"))?;
    assert_eq!(tensors.len(), 26);
    for (key, tensor) in tensors.iter().filter(|(key, _)| !key.ends_with("expected")) {
        let [ours, theirs] =
            [tensor, &tensors[&format!("{key}.expected")]].map(|it| format!("{:?}", as_f64(it)));
        assert_eq!(ours, theirs, "{key}");
    }
    let (_folder, path) = file_of(&[("weight", &[1, 1]), ("phase", &[2])])?;
    edit_header(&path, |header| {
        (header["phase"]["dtype"], header["phase"]["shape"][0]) = ("C64".into(), 1.into())
    });
    assert_fails(read_tensors(&path), &["`phase`", "C64"]);
    Linear::new(1, 1).bias(false).load_weights_with(&path, &LoadOptions::new().ignore("phase")).map(drop)
}

#[test]
fn a_state_dict_loads_from_memory() -> Result<()> {
    let (source, mut model) = (conv_model(), conv_model());
    let mut state = source.state_dict()?;
    model.load_state_dict(&state)?;
    assert_eq!(values(&model), values(&source));
    state["0.bias"] = Tensor::symbolic([3]);
    assert_fails(model.load_state_dict(&state), &["`0.bias`", "symbolic"]);
    Ok(())
}

#[test]
fn shards_load_through_their_index() -> Result<()> {
    let (folder, _) = scratch();
    let (index, mut first) =
        (folder.path().join("model.safetensors.index.json"), read_tensors(fixture("conv.pt"))?);
    let second = first.split_off(3);
    let mut weight_map = IndexMap::new();
    for (name, shard) in [("one.safetensors", &first), ("two.safetensors", &second)] {
        write_tensors(folder.path().join(name), shard)?;
        weight_map.extend(shard.keys().map(|key| (key, name)));
    }
    let json = serde_json::json!({ "metadata": { "total_size": 1 }, "weight_map": weight_map });
    let load = |json: String| {
        let mut model = conv_model();
        std::fs::write(&index, json)?;
        model.load_weights(&index).map(|()| model)
    };
    assert_computes_as_pytorch(load(json.to_string())?)?;
    assert_computes_as_pytorch(load(format!("\u{feff}{json:#}"))?)?;

    let naming = |name| load(json.to_string().replace("two.safetensors", name));
    assert_fails(naming("three.safetensors"), &["index.json", "three.safetensors"]);
    assert_fails(naming("one.safetensors"), &["`one.safetensors`, which lacks it"]);
    assert_fails(naming("../two.safetensors"), &["outside the folder"]);
    assert_fails(naming("model.safetensors.index.json"), &["not a shard"]);
    assert_fails(load("{\"hidden_size\": 384}".into()), &["not an index", "weight_map"]);
    Ok(())
}

#[test]
fn loading_needs_the_model_and_one_tensor() -> Result<()> {
    const TENSOR: u64 = 512 * 512 * 4;
    let new = || (TiedPair::new(512), [(); 3].map(|()| Linear::new(512, 512).bias(false)));
    let peak = |load: &dyn Fn() -> Result<()>| allocation_counter::measure(|| load().unwrap()).bytes_max;
    let (_folder, path) = scratch();
    new().save(&path)?;
    for options in [LoadOptions::new(), LoadOptions::new().transpose("**")] {
        let bytes = peak(&|| new().load_weights_with(&path, &options).map(drop));
        assert!(bytes < 5 * TENSOR + TENSOR / 8, "{bytes} with {options:?}");
    }
    let bytes = peak(&|| <(TiedPair, [Linear; 3])>::load(&path).map(drop));
    assert!((4 * TENSOR..5 * TENSOR + TENSOR / 8).contains(&bytes), "{bytes}");
    Ok(())
}

#[test]
fn a_loaded_model_does_not_depend_on_its_file() -> Result<()> {
    let ((_folder, path), model) = (scratch(), conv_model());
    model.save(&path)?;
    let loaded = Sequential::load(&path)?;
    std::fs::write(&path, "")?;
    assert_eq!(values(&loaded), values(&model));
    Ok(())
}

#[test]
fn no_renaming_is_suggested_that_may_swap_weights() -> Result<()> {
    let layer = || Linear::new(2, 2).bias(false);
    for (keys, mut model, doubt) in [
        (
            ["k.weight", "q.weight", "v.weight"],
            sequential![query: layer(), key: layer(), value: layer()],
            "only you",
        ),
        (["0.weight", "2.weight", "4.weight"], sequential![layer(), layer(), layer()], "numbered otherwise"),
        (
            ["fc1.weight", "fc2.weight", "fc3.weight"],
            sequential![fc0: layer(), fc1: layer(), fc2: layer()],
            "otherwise",
        ),
    ] {
        let (_folder, path) = file_of(&keys.map(|key| (key, &[2, 2][..])))?;
        let message = model.load_weights(&path).unwrap_err().to_string();
        assert!(message.contains(doubt) && !message.contains("rename("), "{message}");
    }
    let (_folder, path) = file_of(&["a.10.weight", "a.2.weight"].map(|key| (key, &[2, 2][..])))?;
    let rules = ["rename(\"a.2\", \"b.0\")", "rename(\"a.10\", \"b.1\")"];
    assert_fails(sequential![b: sequential![layer(), layer()]].load_weights(&path), &rules);
    Ok(())
}
