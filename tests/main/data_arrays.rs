//! IDX and NumPy files.

use std::io::{Seek, SeekFrom, Write};

use layers_core::prelude::*;

use crate::common::as_f64;
use crate::data_support::{all, assert_fails, fixture, gzip, idx_file, write};

fn open_idx(images: &[u8], labels: &[u8]) -> Result<Idx> {
    let folder = tempfile::tempdir()?;
    Idx::open(write(folder.path(), "pictures", images), write(folder.path(), "answers", labels))
}

fn npy_file(descr: &str, fortran_order: &str, shape: &str, content: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), content].concat()
}

fn open_npy(bytes: &[u8]) -> Result<Npy> {
    Npy::open(write(tempfile::tempdir()?.path(), "x.npy", bytes))
}

#[test]
fn idx_is_read_plain_or_gzip() -> Result<()> {
    let (images, labels) = (idx_file(8, &[2, 1, 2], &[0, 51, 102, 255]), idx_file(8, &[2], &[2, 0]));
    for data in [open_idx(&images, &labels)?, open_idx(&gzip(&images), &gzip(&labels))?] {
        assert_eq!(data.classes(), ["0", "1", "2"]);
        let (x, y) = all(&mut data.batch(2).collate()).remove(0);
        assert_eq!((x.sizes()?, x.to_vec::<f32>()?), (vec![2, 1, 1, 2], vec![0.0, 0.2, 0.4, 1.0]));
        assert_eq!(y.to_vec::<i64>()?, [2, 0]);
    }
    let floats = idx_file(0x0d, &[1, 2], [1.5f32.to_be_bytes(), (-2f32).to_be_bytes()].as_flattened());
    let (x, y) = all(&mut open_idx(&floats, &idx_file(0x0c, &[1], &[0, 0, 1, 2]))?).remove(0);
    assert_eq!((x.to_vec::<f32>()?, y), (vec![1.5, -2.0], 258));
    Ok(())
}

#[test]
fn idx_files_are_found_by_their_usual_names() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (images, labels) = (idx_file(8, &[1, 1, 1], &[7]), idx_file(8, &[1], &[3]));
    write(folder.path(), "train-images-idx3-ubyte.gz", gzip(&images));
    write(folder.path(), "._train-images-idx3-ubyte", "a resource fork");
    write(folder.path(), "train-labels.idx1-ubyte", &labels);
    write(folder.path(), "t10k-images-idx3-ubyte/t10k-images-idx3-ubyte", &images);
    assert_eq!(Idx::train(folder.path())?.size(), Some(1));
    assert_fails(Idx::test(folder.path()), &["no file t10k-labels-idx1-ubyte"]);
    write(folder.path(), "emnist-test-labels-idx1-ubyte", &labels);
    assert_eq!(Idx::test(folder.path())?.size(), Some(1));
    write(folder.path(), "t10k-labels-idx1-ubyte", &labels);
    assert_fails(Idx::test(folder.path()), &["has both"]);
    assert_fails(Idx::train(folder.path().join("absent")), &["cannot read", "absent"]);
    Ok(())
}

#[test]
fn bad_idx_files_are_named() {
    let (images, labels) = (idx_file(8, &[2, 2, 2], &[1; 8]), idx_file(8, &[2], &[0, 1]));
    for whole in [images.clone(), gzip(&images)] {
        for length in 2..whole.len() {
            assert_fails(open_idx(&whole[..length], &labels), &["pictures", "truncated"]);
        }
    }
    let mut flipped = gzip(&images);
    let checksum = flipped.len() - 5;
    flipped[checksum] ^= 1;
    assert_fails(open_idx(&flipped, &labels), &["pictures", "damaged"]);
    assert_fails(open_idx(&[&images[..], &[0]].concat(), &labels), &["too long"]);
    assert_fails(open_idx(b"<html>", &labels), &["not an IDX file", "<htm"]);
    assert_fails(open_idx(&labels, &images), &["answers", "the images come first"]);
    assert_fails(open_idx(&images, &idx_file(8, &[1], &[0])), &["2 images", "1 labels"]);
    assert_fails(open_idx(&images, &idx_file(9, &[2], &[0, 255])), &["label 1 is -1"]);
    assert_fails(open_idx(&idx_file(8, &[u32::MAX; 4], &[]), &labels), &["limit"]);
    assert_fails(open_idx(&gzip(&idx_file(8, &[u32::MAX, 28, 28], &[])), &labels), &["64 GiB"]);
    assert_fails(Idx::open("absent-images", "absent-labels"), &["cannot read absent-images"]);
}

#[test]
fn idx_files_are_compared_before_either_is_unpacked() {
    // Unpacking would find the large ones truncated.
    let images = |count, content: &[u8]| gzip(&idx_file(8, &[count, 1, 1], content));
    let labels = |count, content: &[u8]| gzip(&idx_file(8, &[count], content));
    assert_fails(open_idx(&images(5, &[0; 5]), &labels(105_000_000, &[])), &["5 images", "105000000 labels"]);
    assert_fails(open_idx(&images(105_000_000, &[]), &labels(5, &[0; 5])), &["105000000 images", "5 labels"]);
    assert_fails(open_idx(&idx_file(8, &[], &[0]), &labels(1, &[0])), &["expected images"]);
    let mut late = vec![0; 70_000];
    late[69_999] = 255;
    assert_fails(open_idx(&images(70_000, &late), &idx_file(9, &[70_000], &late)), &["label 69999 is -1"]);
}

#[test]
fn numpy_arrays_are_read_in_every_layout() -> Result<()> {
    let counting: Vec<f64> = (0..24).map(f64::from).collect();
    let archive = Npz::open(fixture("types.npz"))?;
    assert_eq!(archive.names().len(), 20);
    for name in archive.names() {
        let (dtype, offset) = match &name[1..] {
            "u1" => (DType::U8, 0.0),
            "u2" | "u4" | "u8" => (DType::I64, 0.0),
            "f2" => (DType::F16, 12.0),
            "f4" => (DType::F32, 12.0),
            "f8" => (DType::F64, 12.0),
            _ => (DType::I64, 12.0),
        };
        let whole = archive.array(name)?.to_tensor()?;
        assert_eq!((whole.dtype(), whole.sizes()?), (dtype, vec![2, 3, 4]), "{name}");
        assert_eq!(as_f64(&whole).iter().map(|it| it + offset).collect::<Vec<_>>(), counting, "{name}");
    }
    let stored = Npz::open(fixture("stored.npz"))?;
    for mut array in
        [Npy::open(fixture("fortran.npy"))?, Npy::open(fixture("version3.npy"))?, stored.array("x")?]
    {
        assert_eq!(
            all(&mut array).iter().map(as_f64).collect::<Vec<_>>(),
            [&counting[..12], &counting[12..]]
        );
    }
    let (_, y) = all(&mut stored.array("x")?.zip(stored.array("flags")?).batch(2).collate()).remove(0);
    assert_eq!(y.to_vec::<bool>()?, [true, false]);
    Ok(())
}

#[test]
fn a_single_number_is_a_tensor_without_axes() -> Result<()> {
    let mut number = Npz::open(fixture("number.npz"))?.array("n")?;
    let tensor = number.to_tensor()?;
    assert_eq!((tensor.sizes()?, tensor.to_vec::<i64>()?), (vec![], vec![5]));
    assert_fails(number.next(), &["array `n`", "single number", "to_tensor"]);
    let tensor = open_npy(&npy_file("'>f4'", "True", "()", &1.5f32.to_be_bytes()))?.to_tensor()?;
    assert_eq!((tensor.ndims(), as_f64(&tensor)), (0, vec![1.5]));
    Ok(())
}

#[test]
fn a_large_array_is_read_from_disk() -> Result<()> {
    let folder = tempfile::tempdir()?;
    // Only the last element is written, so the file takes no space.
    let sparse = |fortran_order, shape, length: i64| -> Result<Npy> {
        let path = write(folder.path(), fortran_order, npy_file("'<f8'", fortran_order, shape, &[]));
        let mut file = std::fs::File::options().write(true).open(&path)?;
        file.seek(SeekFrom::End(8 * (length - 1)))?;
        file.write_all(&7f64.to_le_bytes())?;
        Npy::open(path)
    };
    let plain = sparse("False", "(100000000, 2)", 200_000_000)?;
    assert_eq!(as_f64(&plain.samples(0)?.get(99_999_999)?), [0.0, 7.0]);
    let transposed = sparse("True", "(4200000, 2)", 8_400_000)?.samples(0)?;
    assert_eq!([as_f64(&transposed.get(0)?), as_f64(&transposed.get(4_199_999)?)], [[0.0, 0.0], [0.0, 7.0]]);
    Ok(())
}

#[test]
fn bad_numpy_files_are_named() -> Result<()> {
    let whole = npy_file("'<i2'", "False", "(2L,)", &[1, 0, 2, 0]);
    assert_eq!(open_npy(&whole)?.to_tensor()?.to_vec::<i64>()?, [1, 2]);
    for length in 0..whole.len() {
        assert_fails(open_npy(&whole[..length]), &["x.npy", "truncated"]);
    }
    for (descr, shape, cause) in [
        ("'|O'", "(1,)", "pickled"),
        ("'<U5'", "(1,)", "text"),
        ("'<c8'", "(1,)", "complex"),
        ("[('a', '<f4')]", "(1,)", "structured"),
        ("'<f4'", "(1,", "header is damaged"),
        ("'<f4'", &"(".repeat(60_000), "header is damaged"),
        ("'<f4'", "(-1,)", "`shape`"),
        ("'<f4'", "(1, 4611686018427387904, 4)", "limit"),
    ] {
        assert_fails(open_npy(&npy_file(descr, "False", shape, &[0; 4])), &[cause]);
    }
    assert_fails(open_npy(&npy_file("'<u8'", "False", "(1,)", &[255; 8]))?.next(), &["x.npy", "too large"]);
    assert_fails(Npy::open(fixture("stored.npz")), &["`Npz`"]);
    assert_fails(Npz::open(fixture("fortran.npy")), &["`Npy`"]);
    assert_fails(Npz::open(fixture("stored.npz"))?.array("flag"), &["did you mean `flags`"]);

    let mut archive = std::fs::read(fixture("stored.npz"))?;
    archive[200] ^= 1;
    let folder = tempfile::tempdir()?;
    assert_fails(Npz::open(write(folder.path(), "bad.npz", archive))?.array("x"), &["array `x`", "damaged"]);
    Ok(())
}
