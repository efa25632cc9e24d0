//! Images and arrays that are damaged or out of place.

use layers_core::data::read_image;
use layers_core::prelude::*;

use crate::common::as_f64;
use crate::data_support::{assert_fails, fixture, write};

#[test]
fn a_damaged_jpeg_scan_is_an_error() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let decode = |bytes: &[u8]| read_image(write(folder.path(), "photo.jpg", bytes));
    for name in ["rgb.jpg", "grey.jpg", "cmyk.jpg", "progressive.jpg"] {
        let whole = std::fs::read(fixture("images").join(name))?;
        let scan = whole.windows(2).rposition(|pair| pair == [0xff, 0xda]).unwrap();
        let start = scan + 2 + usize::from(whole[scan + 3]);
        // The last scan of a progressive image only refines it, and the decoder lets it end early.
        let markers = if name == "progressive.jpg" { &[0x7b, 0xe1][..] } else { &[0x7b, 0xe1, 0xd3, 0xd9] };
        for &marker in markers {
            for at in start..whole.len() - 4 {
                let mut bytes = whole.clone();
                bytes[at..at + 2].copy_from_slice(&[0xff, marker]);
                assert!(
                    decode(&bytes).is_err(),
                    "{name} with the marker {marker:x} at {at} of {}",
                    whole.len()
                );
            }
        }
        // Neither stray bytes between the headers nor a trailer costs a pixel.
        let table = whole.windows(2).position(|pair| pair == [0xff, 0xdb]).unwrap();
        let untidy = [&whole[..table], &[0; 7], &whole[table..], b"trailer"].concat();
        assert_eq!(as_f64(&decode(&untidy)?), as_f64(&decode(&whole)?));
    }
    Ok(())
}

#[test]
fn a_progressive_jpeg_that_ends_early_is_an_error() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let decode = |bytes: &[u8]| read_image(write(folder.path(), "photo.jpg", bytes));
    let whole = std::fs::read(fixture("images").join("progressive.jpg"))?;
    let last_scan = whole.windows(2).rposition(|pair| pair == [0xff, 0xda]).unwrap();
    for end in 0..=last_scan {
        assert!(decode(&[&whole[..end], &[0xff, 0xd9]].concat()).is_err(), "closed at {end}");
    }
    assert_fails(
        decode(&[&whole[..last_scan], &[0xff, 0xd9]].concat()),
        &["before its last scan", "`drop_failed`"],
    );
    assert!((0..whole.len()).all(|end| decode(&whole[..end]).is_err()));
    for name in ["rgb.jpg", "progressive.jpg", "restarts.jpg"] {
        let whole = std::fs::read(fixture("images").join(name))?;
        decode(&whole)?;
        // The last bytes may hold no code, but only the lowest bit of a few coefficients.
        for end in 0..whole.len() - 5 {
            assert!(decode(&[&whole[..end], &[0xff, 0xd9]].concat()).is_err(), "{name} closed at {end}");
        }
    }
    Ok(())
}

#[test]
fn a_damaged_npz_directory_loses_no_array() -> Result<()> {
    let (folder, whole) = (tempfile::tempdir()?, std::fs::read(fixture("stored.npz"))?);
    let content = |bytes: &[u8]| -> Result<Vec<_>> {
        let archive = Npz::open(write(folder.path(), "a.npz", bytes))?;
        archive
            .names()
            .iter()
            .map(|name| Ok((name.clone(), as_f64(&archive.array(name)?.to_tensor()?))))
            .collect()
    };
    let expected = content(&whole)?;
    let directory = whole.windows(4).position(|it| it == b"PK\x01\x02").unwrap();
    for at in directory..whole.len() {
        for (count, value) in [(1, 0), (1, 1), (1, 0xff), (4, 0), (8, 0), (12, 0), (200, 0)] {
            let mut bytes = whole.clone();
            bytes[at..].iter_mut().take(count).for_each(|byte| *byte = value);
            assert!(content(&bytes).ok().is_none_or(|it| it == expected), "{count} of {value} at {at}");
        }
    }
    let empty = [&b"PK\x05\x06"[..], &[0; 18]].concat();
    assert_eq!(content(&empty)?, []);
    Ok(())
}

#[test]
fn an_image_folder_a_level_too_high_is_refused() -> Result<()> {
    let open = |folders: &[&str]| {
        let (root, image) = (tempfile::tempdir()?, std::fs::read(fixture("images/rgb.png"))?);
        folders.iter().for_each(|folder| drop(write(root.path(), &format!("{folder}/1.png"), &image)));
        ImageFolder::open(root.path()).map(|it| it.classes().len())
    };
    assert_fails(open(&["pets/cat", "pets/dog"]), &["pets is no class", "open that folder"]);
    assert_fails(open(&["cat", "dog", "copy/cat", "copy/dog"]), &["copy is no class"]);
    assert_fails(open(&["seg_train/cat", "seg_test/cat"]), &["holds the splits"]);
    assert_fails(open(&["trainset/cat", "trainset/dog", "dev/cat", "dev/dog"]), &["holds the splits"]);
    assert_eq!(open(&["car/in", "car/out", "train/in", "train/out"])?, 2);
    assert_eq!((open(&["faces/all"])?, open(&["train", "test"])?), (1, 2));
    Ok(())
}
