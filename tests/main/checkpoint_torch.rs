//! PyTorch's files, in each of its containers and with all else that people keep in them.

use std::io::{Cursor, Write};

use layers_core::prelude::*;

use crate::checkpoint_support::*;
use crate::checkpoint_weights::assert_computes_as_pytorch;
use crate::common::assert_fails;

const CLUTTERED: [&str; 3] = ["cluttered.pt", "cluttered-protocol-5.pt", "cluttered-legacy.pth"];

fn deflated(entries: impl IntoIterator<Item = (String, Vec<u8>)>) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(&bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// As a tool that unpacks and packs it again leaves it.
fn repacked(name: &str) -> Vec<u8> {
    let mut zip = zip::ZipArchive::new(std::fs::File::open(fixture(name)).unwrap()).unwrap();
    deflated((0..zip.len()).map(|index| {
        let (mut entry, mut bytes) = (zip.by_index(index).unwrap(), Vec::new());
        std::io::copy(&mut entry, &mut bytes).unwrap();
        (entry.name().unwrap().into(), bytes)
    }))
}

#[test]
fn views_are_read_from_every_container() -> Result<()> {
    let expected = read_tensors(fixture("views.safetensors"))?;
    for name in ["checkpoint_epoch_0010.pt", "views-unchecked.pt", "views-protocol-1.pth", "views-tar.pth"] {
        let read = read_tensors(fixture(name))?;
        assert_eq!(read.len(), expected.len());
        for (key, tensor) in &expected {
            assert_eq!(
                (read[key].shape(), as_f64(&read[key])),
                (tensor.shape(), as_f64(tensor)),
                "{name} {key}"
            );
        }
    }
    assert_eq!(read_tensors(fixture("bare.pt"))?["tensor"].to_vec::<i64>()?, [0, 1, 2]);
    Ok(())
}

#[test]
fn weights_load_from_bytes_also_if_deflated() -> Result<()> {
    for bytes in [std::fs::read(fixture("conv.pt"))?, repacked("nested.pt"), repacked("whole-model.pt")] {
        let options = LoadOptions::new().strip_prefix("state_dict.module").partial(true);
        let mut model = conv_model();
        model.load_weights_from_bytes(&bytes, &options)?;
        assert_computes_as_pytorch(model)?;
    }
    Ok(())
}

#[test]
fn weights_load_whatever_is_beside_them() -> Result<()> {
    let weights = LoadOptions::new().strip_prefix("model");
    let strict = weights.clone().ignore("readable").ignore("unreadable");
    let naming_all = ["counts", "recent", "keys", "optimizer", "args"]
        .into_iter()
        .fold(strict.clone(), LoadOptions::ignore);
    for name in CLUTTERED {
        for options in [&strict, &naming_all, &weights.clone().partial(true)] {
            let mut model = conv_model();
            model.load_weights_with(fixture(name), options)?;
            assert_computes_as_pytorch(model)?;
        }
        assert_fails(
            conv_model().load_weights_with(fixture(name), &strict.clone().ignore("optimiser")),
            &["matches no"],
        );
    }
    Ok(())
}

#[test]
fn only_a_tensor_that_is_asked_for_can_fail() -> Result<()> {
    #[derive(Cell)]
    struct One {
        value: Buffer,
    }
    let read = |name: &str, key: &str| {
        let mut one = One { value: Buffer::new([1], Init::zeros()) };
        one.load_weights_with(fixture(name), &LoadOptions::new().rename(key, "value").partial(true))?;
        Ok::<_, Error>(values(&one)["value"][0])
    };
    for name in CLUTTERED {
        for key in ["recent.0", "keys.#0", "keys.7", "cycle.0", "parameter"] {
            assert_eq!(read(name, &format!("readable.{key}"))?, 1.0);
        }
        assert_eq!(read(name, "readable.float8")?, 1.5);
        for (key, cause) in [
            ("complex", "ComplexFloat"),
            ("e8m0", "float8_e8m0fnu"),
            ("sparse", "to_dense"),
            ("meta", "no values"),
            ("negated", "resolve_neg"),
            ("huge", "cannot hold"),
        ] {
            assert_fails(read(name, &format!("unreadable.{key}")), &[&format!("`unreadable.{key}`"), cause]);
        }
    }
    Ok(())
}

#[test]
fn a_flipped_bit_in_a_storage_is_found() -> Result<()> {
    let ((_folder, path), mut bytes) = (scratch(), std::fs::read(fixture("checkpoint_epoch_0010.pt"))?);
    let last = bytes.windows(4).position(|it| it == 23f32.to_le_bytes()).unwrap();
    bytes[last] ^= 1;
    std::fs::write(&path, bytes)?;
    assert_fails(read_tensors(&path), &["corrupt at `column`"]);
    Ok(())
}

#[test]
fn pickles_that_are_no_checkpoints_are_refused() {
    assert_fails(read_tensors(fixture("doubled.pt")), &["repeat each other"]);
    let load = |bytes: &[u8]| conv_model().load_weights_from_bytes(bytes, &LoadOptions::new());
    let zipped = |pickle: &[&[u8]]| deflated([("a/data.pkl".into(), pickle.concat())]);
    assert_fails(load(b"\x80\x02}X\x01\0\0\0aK\x01s."), &["plain pickle"]);
    assert_fails(load(&deflated([("x.npy".into(), vec![0])])), &["no data.pkl", "`Npz`"]);
    assert_fails(load(&zipped(&[b"\x80\x02cmy\nThing\n)\x81."])), &["`my.Thing`", "state_dict"]);
    assert_fails(load(&zipped(&[b"\x80\x04\x8e", &[0x7f; 8]])), &["no end"]);
    assert_fails(load(&zipped(&[&vec![b'N'; 2 << 20], b"."])), &["too many"]);
    // Neither the search nor the drop may recurse.
    assert_fails(load(&zipped(&[b")", &vec![0x85; 100_000], b"."])), &["repeat each other"]);
}

#[test]
fn a_file_of_several_models_names_each_part_that_fits() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, mut model) = (folder.path().join("run.safetensors"), Linear::new(2, 3));
    let run = sequential![model: Linear::new(2, 3), ema: Linear::new(2, 3), optimizer: Linear::new(1, 1).bias(false)];
    run.save_weights(&path)?;
    assert_fails(model.load_weights(&path), &["within(\"model\")", "within(\"ema\")"]);
    assert_fails(model.load_weights_with(&path, &LoadOptions::new().within("emma")), &["`within`", "`ema`"]);
    model.load_weights_with(&path, &LoadOptions::new().within("ema"))?;
    assert_eq!(model.weight().tensor()?.to_vec::<f32>()?, run.state_dict()?["ema.weight"].to_vec::<f32>()?);
    Ok(())
}

#[test]
fn weights_do_not_load_under_other_names_of_their_classes() -> Result<()> {
    let net =
        |names| Vocabulary::new(names).map(|classes| sequential![fc: Linear::new(2, 2), classes: classes]);
    let saved = net(["ash", "elm"])?;
    for bytes in [saved.to_bytes()?, saved.weights_to_bytes()?] {
        let load = |names, options| net(names)?.load_weights_from_bytes(&bytes, &options);
        load(["ash", "elm"], LoadOptions::new())?;
        assert_fails(
            load(["elm", "ash"], LoadOptions::new()),
            &["other columns or names", "ignore(\"classes\")"],
        );
        load(["elm", "ash"], LoadOptions::new().ignore("classes"))?;
    }
    Ok(())
}
