//! What saving leaves on the disk.

use std::path::PathBuf;

use layers_core::prelude::*;

use crate::checkpoint_rebuild::EveryField;
use crate::checkpoint_support::*;
use crate::common::assert_fails;

#[test]
fn equal_models_give_equal_bytes() -> Result<()> {
    let (_folder, path) = scratch();
    let bytes_of = |model: &EveryField| model.save(&path).map(|()| std::fs::read(&path).unwrap());
    let model = EveryField::new("")?;
    let first = bytes_of(&model)?;
    assert!(first == bytes_of(&model)? && first == bytes_of(&EveryField::load(&path)?)?);
    Ok(())
}

#[test]
fn bytes_are_those_of_the_file_and_have_its_checks() -> Result<()> {
    let ((_folder, path), model) = (scratch(), conv_model());
    model.save(&path)?;
    let bytes = model.to_bytes()?;
    assert_eq!(bytes, std::fs::read(&path)?);
    let unaligned = [&[0][..], &bytes].concat();
    assert_eq!(values(&Sequential::from_bytes(&unaligned[1..])?), values(&model));
    assert_eq!(<Box<dyn Forward>>::from_bytes(&bytes)?.to_bytes()?.len(), {
        load_any(&path)?.save(&path)?;
        std::fs::read(&path)?.len()
    });

    model.save_weights(&path)?;
    let (weights, mut other) = (model.weights_to_bytes()?, conv_model());
    assert_eq!(weights, std::fs::read(&path)?);
    other.load_weights_from_bytes(&weights, &LoadOptions::new())?;
    assert_eq!(values(&other), values(&model));
    assert_fails(Sequential::from_bytes(&weights), &["in memory", "no structure"]);

    let mut damaged = bytes.clone();
    *damaged.last_mut().unwrap() ^= 1;
    assert_fails(Sequential::from_bytes(&damaged), &["do not match their checksum"]);
    for length in 0..bytes.len() {
        assert!(Sequential::from_bytes(&bytes[..length]).is_err());
    }
    Ok(())
}

#[test]
fn tensors_of_any_layout_keep_their_values_and_order() -> Result<()> {
    let (_folder, path) = scratch();
    let matrix = Tensor::arange(6)?.reshape([2, 3])?;
    let views =
        [matrix.ge(2)?, matrix.transpose(0, 1)?, matrix.narrow(1, 1, 2)?, Tensor::scalar(1_f32).expand([3])?];
    let tensors = views.into_iter().chain([Tensor::scalar(2_u8), Tensor::zeros([0, 3])?]);
    let tensors = tensors.enumerate().map(|(index, tensor)| (format!("t{}", 9 - index), tensor)).collect();
    write_tensors(&path, &tensors)?;
    let contents = |(key, tensor): (String, Tensor)| (key, tensor.shape(), tensor.dtype(), as_f64(&tensor));
    assert!(read_tensors(&path)?.into_iter().map(contents).eq(tensors.into_iter().map(contents)));
    Ok(())
}

#[test]
fn what_cannot_be_written_is_explained() {
    let (folder, path) = scratch();
    assert_fails(Relu.save(folder.path().join("absent/model")), &["cannot write", "absent/model"]);
    assert_fails(Relu.save(folder.path()), &["folder"]);
    assert_fails(write_tensors(&path, &[("x".into(), Tensor::symbolic([1]))].into()), &["`x`", "symbolic"]);
    assert_fails(
        write_tensors(&path, &[("__metadata__".into(), Tensor::scalar(1_u8))].into()),
        &["__metadata__"],
    );
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[cfg(unix)]
#[test]
fn saving_keeps_links_and_permissions() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (folder, path) = scratch();
    let [link, plain] = ["latest", "plain"].map(|name| folder.path().join(name));
    Relu.save(&path)?;
    std::fs::write(&plain, "")?;
    assert_eq!(path.metadata()?.permissions(), plain.metadata()?.permissions());

    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o640))?;
    symlink(&path, &link)?;
    conv_model().save(&link)?;
    assert!(link.is_symlink() && Sequential::load(&path)?.len() == 3);
    assert_eq!(path.metadata()?.permissions().mode() & 0o777, 0o640);
    Ok(())
}

fn output() -> PathBuf {
    std::env::var_os("LAYERS_TEST_OUT").expect("LAYERS_TEST_OUT should say where to write").into()
}

/// Past a limit on the size of files, a process is killed, or gets an error if it ignores the signal.
#[cfg(unix)]
#[test]
fn a_kill_or_a_full_disk_leaves_the_old_file() -> Result<()> {
    for (trap, killed) in [("trap '' XFSZ", false), (":", true)] {
        let ((folder, path), old) = (scratch(), conv_model());
        old.save(&path)?;
        let script = format!(
            "{trap}; ulimit -c 0; ulimit -f 64; exec \"$0\" --ignored --exact checkpoint_writing::fail_midway"
        );
        let mut child = std::process::Command::new("sh");
        let ended = child
            .args(["-c", &script])
            .arg(std::env::current_exe()?)
            .env("LAYERS_TEST_OUT", &path)
            .output()?;
        assert_eq!(ended.status.code(), (!killed).then_some(0), "{ended:?}");
        assert_eq!(values(&Sequential::load(&path)?), values(&old));
        assert!(killed || folder.path().read_dir()?.count() == 1);
    }
    Ok(())
}

#[test]
#[ignore = "the test above runs it, under a limit"]
fn fail_midway() {
    assert_fails(Linear::new(512, 512).save(output()), &["cannot write", "model.safetensors"]);
}

#[test]
#[ignore = ".ci/checks/checkpoint.sh runs it"]
fn write_files_for_python() -> Result<()> {
    let tied = Linear::new(12, 12);
    let mut model = sequential![conv_model(), Flatten, tied.share(), Dropout::new(0.5), tied];
    let (file, x) = (|name: &str| output().join(format!("{name}.safetensors")), Tensor::randn([3, 2, 4, 4])?);
    model.call(&x)?;
    model.eval();
    write_tensors(file("expected"), &[("y".into(), model.call(&x)?), ("x".into(), x)].into())?;
    model.save(file("model"))?;
    model.save_weights(file("weights"))?;
    [DType::F64, DType::F16, DType::BF16].into_iter().try_for_each(|dtype| {
        let mut converted = model.duplicate();
        converted.set_dtype(dtype)?;
        converted.save(file(&dtype.to_string()))
    })
}
