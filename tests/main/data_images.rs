//! Image folders and transforms, against Pillow and torchvision.

use layers_core::data::Random;
use layers_core::prelude::*;

use crate::common::as_f64;
use crate::data_support::{all, assert_fails, fixture, write};

fn reference(name: &str) -> Tensor {
    Npz::open(fixture("images/expected.npz")).unwrap().array(name).unwrap().to_tensor().unwrap()
}

#[track_caller]
fn assert_matches(image: &Tensor, name: &str, tolerance: f64) {
    let expected = reference(name);
    assert_eq!(image.shape(), expected.shape(), "{name}");
    let worst = as_f64(image).iter().zip(as_f64(&expected)).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
    assert!(worst <= tolerance, "{name} is off by {worst}");
}

fn bytes_of(name: &str) -> Vec<u8> {
    std::fs::read(fixture("images").join(name)).unwrap()
}

fn decode(bytes: &[u8], options: fn(ImageFolder) -> ImageFolder) -> Result<Tensor> {
    let folder = tempfile::tempdir()?;
    write(folder.path(), "cat/photo.jpg", bytes);
    Ok(options(ImageFolder::open(folder.path())?).next()?.unwrap().0)
}

#[test]
fn images_are_decoded_as_pillow_does() -> Result<()> {
    for name in ["rgb.png", "rgb.bmp", "alpha.png", "palette.png", "grey.png", "grey-alpha.png", "grey16.png"]
    {
        assert_matches(&decode(&bytes_of(name), |it| it)?, name, 1e-6);
    }
    assert_matches(&decode(&bytes_of("turned.png"), |it| it)?, "turned.png", 1e-6);
    // The JPEG standard leaves the rounding to the decoder.
    for name in ["rgb.jpg", "grey.jpg", "progressive.jpg", "cmyk.jpg", "turned.jpg"] {
        assert_matches(&decode(&bytes_of(name), |it| it)?, name, 3.5 / 255.0);
    }
    assert_matches(&decode(&bytes_of("rgb.png"), |it| it.resize(5, 7))?, "shrunk", 1e-5);
    assert_matches(&decode(&bytes_of("rgb.png"), |it| it.grayscale(true))?, "brightness", 0.51 / 255.0);
    Ok(())
}

#[test]
fn a_folder_is_listed_without_its_clutter() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (root, image) = (folder.path(), bytes_of("rgb.png"));
    for name in ["dog/b.PNG", "dog/a.JPEG", "dog/more/c.png", "cat/z.png", "cover.png", ".cache/x.png"] {
        write(root, name, &image);
    }
    for name in ["dog/._a.JPEG", "dog/Thumbs.db", "cat/.DS_Store", "cat/notes.txt", "__MACOSX/cat/z.png"] {
        write(root, name, "clutter");
    }
    #[cfg(unix)]
    std::os::unix::fs::symlink(root, root.join("cat/loop"))?;
    let mut data = ImageFolder::open(root)?;
    assert_eq!(data.classes(), ["cat", "dog"]);
    let expected = [("cat/z.png", 0), ("dog/a.JPEG", 1), ("dog/b.PNG", 1), ("dog/more/c.png", 1)];
    assert_eq!(data.files(), expected.map(|(name, label)| (root.join(name), label)));
    assert_eq!(all(&mut data).iter().map(|(_, label)| *label).collect::<Vec<_>>(), [0, 1, 1, 1]);

    // Balancing needs no image, so a damaged one fails only when it is drawn.
    write(root, "cat/z.png", "");
    let failures = data.clone().repeat(50).balanced(0).epoch().filter(Result::is_err).count();
    assert!((75..125).contains(&failures), "{failures}");
    let mut readable = data.drop_failed();
    assert_eq!((all(&mut readable).len(), readable.dropped()), (3, 1));
    Ok(())
}

#[test]
fn a_folder_that_lacks_a_class_keeps_the_labels_of_another() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for name in ["ant/a.png", "cat/a.png"] {
        write(folder.path(), name, bytes_of("rgb.png"));
    }
    let mut test = ImageFolder::open(folder.path())?.with_classes(["ant", "bee", "cat"])?;
    assert_eq!(test.classes(), ["ant", "bee", "cat"]);
    assert_eq!(all(&mut test).iter().map(|(_, label)| *label).collect::<Vec<_>>(), [0, 2]);
    assert_fails(test.with_classes(["ant", "cats"]), &["`cat` is not one of", "did you mean `cats`"]);
    Ok(())
}

#[test]
fn bad_folders_and_images_are_named() -> Result<()> {
    for name in ["rgb.jpg", "progressive.jpg", "rgb.png", "rgb.bmp"] {
        let whole = bytes_of(name);
        for length in (0..whole.len() - 16).step_by(23) {
            assert_fails(decode(&whole[..length], |it| it), &["sample 0", "photo.jpg", "drop_failed"]);
        }
    }
    assert_fails(decode(b"<html>", |it| it), &["not a JPEG, PNG or BMP"]);
    let mut huge = bytes_of("rgb.jpg");
    let frame = huge.windows(2).position(|pair| pair == [0xff, 0xc0]).unwrap();
    huge[frame + 5..frame + 9].fill(0xf0);
    assert_fails(decode(&huge, |it| it), &["134217728 pixels", "61680 high"]);
    assert_fails(decode(&bytes_of("rgb.png"), |it| it.resize(0, 4)), &["resize", "0 high"]);

    let folder = tempfile::tempdir()?;
    assert_fails(ImageFolder::open(folder.path().join("absent")), &["cannot read", "absent"]);
    assert_fails(ImageFolder::open(folder.path()), &["no subfolders"]);
    write(folder.path(), "train/cat/a.png", "");
    assert_fails(ImageFolder::open(folder.path()), &["splits"]);
    write(folder.path(), "train/dog/a.txt", "");
    assert_fails(ImageFolder::open(folder.path().join("train")), &["dog has no images"]);
    Ok(())
}

#[test]
fn transforms_match_torchvision() -> Result<()> {
    let new = ImageTransform::new;
    for (name, transform) in [
        ("shrunk", new().resize(5, 7)),
        ("stretched", new().resize(17, 9)),
        ("shorter", new().resize_shorter(5)),
        ("cropped", new().center_crop(7, 9)),
        ("padded", new().pad(2)),
        ("mirrored", new().random_horizontal_flip(1.0).random_vertical_flip(0.0)),
        ("upside down", new().random_vertical_flip(1.0)),
        ("normalized", new().normalize(&[0.1, 0.2, 0.3], &[0.5])),
    ] {
        assert_matches(&transform.apply(&reference("rgb.png"), &mut Random::new(0))?, name, 1e-5);
    }
    Ok(())
}

#[test]
fn a_random_crop_reaches_every_place() -> Result<()> {
    let image = Tensor::arange(9)?.to_dtype(DType::F32)?.reshape([1, 3, 3])?;
    let mut crops =
        InMemory::new(vec![(image, ()); 40]).transform(ImageTransform::new().random_crop(2, 2), 0);
    let mut seen: Vec<_> = all(&mut crops).iter().map(|(crop, ())| as_f64(crop)).collect();
    seen.sort_by(|a, b| a[0].total_cmp(&b[0]));
    seen.dedup();
    assert_eq!(seen, [[0., 1., 3., 4.], [1., 2., 4., 5.], [3., 4., 6., 7.], [4., 5., 7., 8.]]);
    Ok(())
}

#[test]
fn bad_transforms_are_explained() -> Result<()> {
    let (new, image) = (ImageTransform::new, Tensor::zeros([3, 4, 4])?);
    for (transform, cause) in [
        (new().random_crop(5, 4), "cannot crop [5, 4] out of an image of [4, 4]"),
        (new().resize(usize::MAX, 2), "pixels"),
        (new().pad(usize::MAX), "pixels"),
        (new().random_horizontal_flip(50.0), "from 0 to 1"),
        (new().normalize(&[0.0, 0.0], &[1.0]), "each of 3 channels"),
        (new().normalize(&[0.0], &[0.0]), "no std of 0"),
    ] {
        assert_fails(transform.apply(&image, &mut Random::new(0)), &[cause]);
    }
    assert_fails(new().apply(&Tensor::zeros([4, 4])?, &mut Random::new(0)), &["[channels, height, width]"]);
    assert_fails(new().apply(&image.to_dtype(DType::U8)?, &mut Random::new(0)), &["f32"]);
    Ok(())
}
