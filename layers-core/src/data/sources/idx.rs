//! The IDX format, in which MNIST and its relatives come.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::array::{Array, Kind, Layout};
use super::store::{Input, unreadable};
use super::{MAX_CLASSES, numbered_classes};
use crate::data::digest::Content;
use crate::data::meaning::Meaning;
use crate::data::nested::opened;
use crate::data::{Cursor, Dataset, ReadDataset, Samples};
use crate::error::{Error, Result, bail, ensure, err};
use crate::sorting::Order;
use crate::{DType, Tensor};

/// Images and their labels from a pair of IDX files, plain or gzip, as MNIST has them.
///
/// A sample is `(image, label)`. The image is `f32`: bytes are scaled to the range 0 to 1, and
/// `[height, width]` becomes `[1, height, width]`, as with torchvision's `ToTensor`.
#[derive(Clone)]
#[doc(alias("MNIST", "FashionMNIST"))]
pub struct Idx {
    files: Arc<Files>,
    content: Content,
    meaning: Meaning,
    cursor: Cursor<(Tensor, i64)>,
}

struct Files {
    path: PathBuf,
    images: Array,
    image_sizes: Vec<usize>,
    labels: Vec<u16>,
    classes: Vec<String>,
    checksum: u32,
}

#[located]
impl Idx {
    /// Reads two files, and checks that they are whole and belong together.
    pub fn open(images: impl AsRef<Path>, labels: impl AsRef<Path>) -> Result<Self> {
        let (path, labels_path) = (images.as_ref(), labels.as_ref());
        let ((images, layout), (labels, labels_layout)) = (open_array(path)?, open_array(labels_path)?);
        // The headers are compared first, since a small gzip file can take minutes to unpack.
        let count = label_count(&labels_layout).map_err(|error| error.context(labels_path.display()))?;
        let [image_count, _, ..] = layout.sizes[..] else {
            bail!(
                Data,
                "{}: expected images, but it has one number a sample, as a file of labels does",
                path.display()
            )
        };
        ensure!(
            image_count == count,
            Data,
            "{} has {image_count} images, but {} has {count} labels; use files that belong together",
            path.display(),
            labels_path.display()
        );
        let mut image_sizes = layout.sizes[1..].to_vec();
        let images = Array::open(images, layout).map_err(|error| error.context(path.display()))?;
        let labels = Array::open(labels, labels_layout).and_then(|labels| class_numbers(&labels));
        let labels = labels.map_err(|error| error.context(labels_path.display()))?;
        if image_sizes.len() == 2 {
            image_sizes.insert(0, 1);
        }
        let classes = numbered_classes(labels.iter().max().map_or(0, |last| usize::from(*last) + 1));
        let mut checksum = flate2::Crc::new();
        labels.iter().for_each(|label| checksum.update(&label.to_le_bytes()));
        let meaning = Meaning::default().with_classes(classes.iter().cloned().enumerate());
        let files = Arc::new(Files {
            path: path.into(),
            images,
            image_sizes,
            labels,
            classes,
            checksum: checksum.sum(),
        });
        let held = files.clone();
        let content = Content::new(move |digest| held.images.add_to(digest));
        Ok(Self { files, content, meaning, cursor: Cursor::default() })
    }

    /// Opens `train-images-idx3-ubyte` and `train-labels-idx1-ubyte` in `folder`, with or without `.gz`.
    pub fn train(folder: impl AsRef<Path>) -> Result<Self> {
        Self::in_folder(folder.as_ref(), &["train"])
    }

    /// Opens `t10k-images-idx3-ubyte` and `t10k-labels-idx1-ubyte` in `folder`, or those named `test-`.
    pub fn test(folder: impl AsRef<Path>) -> Result<Self> {
        Self::in_folder(folder.as_ref(), &["t10k", "test"])
    }

    /// The classes' names, which are their numbers: from `"0"` to the largest label.
    pub fn classes(&self) -> &[String] {
        &self.files.classes
    }

    fn in_folder(folder: &Path, parts: &[&str]) -> Result<Self> {
        Self::open(find(folder, parts, "images-idx3-ubyte")?, find(folder, parts, "labels-idx1-ubyte")?)
    }
}

/// Finds a file also as unpacking tools leave it: with a dot for a dash, or in a folder of its name.
fn find(folder: &Path, parts: &[&str], suffix: &str) -> Result<PathBuf> {
    let io = |error| Error::io("read the folder", folder, error);
    let mut found = Vec::new();
    for entry in folder.read_dir().map_err(io)? {
        let entry = entry.map_err(io)?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let stem = name.trim_end_matches(".gz").replace(['.', '_'], "-");
        if !name.starts_with('.') && parts.iter().any(|part| stem.ends_with(&format!("{part}-{suffix}"))) {
            let path = entry.path();
            found.push((stem, path.is_dir(), name, path));
        }
    }
    found.order();
    match &found[..] {
        [] => bail!(Data, "{} has no file {}-{suffix}, with or without .gz", folder.display(), parts[0]),
        [(stem, _, first, _), .., (other, _, last, _)] if stem != other => {
            bail!(Data, "{} has both {first} and {last}; choose with `Idx::open`", folder.display())
        }
        [(_, true, _, path), ..] => find(path, parts, suffix),
        [(.., path), ..] => Ok(path.clone()),
    }
}

/// Reads no more than the header.
fn open_array(path: &Path) -> Result<(Input, Layout)> {
    let mut input = Input::open(path)?;
    let is_packed = matches!(input, Input::Gzip(_));
    let layout = read_header(&mut input).and_then(|it| it.require_within_limits(is_packed).map(|()| it));
    Ok((input, layout.map_err(|error| error.context(path.display()))?))
}

fn read_header(input: &mut Input) -> Result<Layout> {
    let mut word = || {
        let mut word = [0; 4];
        input.read_exact(&mut word).map(|()| word).map_err(unreadable)
    };
    let magic = word()?;
    let (kind, width) = match magic {
        [0, 0, 0x08, _] => (Kind::Unsigned, 1),
        [0, 0, 0x09, _] => (Kind::Signed, 1),
        [0, 0, 0x0b, _] => (Kind::Signed, 2),
        [0, 0, 0x0c, _] => (Kind::Signed, 4),
        [0, 0, 0x0d, _] => (Kind::Float, 4),
        [0, 0, 0x0e, _] => (Kind::Float, 8),
        _ => bail!(
            Data,
            "it is not an IDX file: one starts with two zero bytes and a type, but this starts with \"{}\"",
            magic.escape_ascii()
        ),
    };
    let sizes = (0..magic[3]).map(|_| Ok(u32::from_be_bytes(word()?) as usize)).collect::<Result<_>>()?;
    Ok(Layout { kind, width, big_endian: true, fortran_order: false, sizes })
}

fn label_count(Layout { kind, sizes, .. }: &Layout) -> Result<usize> {
    ensure!(
        matches!(sizes[..], [_] | [_, 1]),
        Data,
        "expected one label a sample, but its shape is {sizes:?}; the images come first, then the labels"
    );
    ensure!(*kind != Kind::Float, Data, "expected whole numbers as labels, but it holds floats");
    Ok(sizes[0])
}

fn class_numbers(labels: &Array) -> Result<Vec<u16>> {
    const BLOCK: usize = 1 << 16;
    let check = |(index, label): (usize, i64)| match u16::try_from(label) {
        Ok(label) => Ok(label),
        Err(_) => bail!(Data, "label {index} is {label}, but a label must be from 0 to {}", MAX_CLASSES - 1),
    };
    let (mut numbers, size) = (Vec::new(), labels.size());
    numbers
        .try_reserve_exact(size)
        .map_err(|_| err!(Memory, "{size} labels are too many for this machine's memory"))?;
    for first in (0..size).step_by(BLOCK) {
        let count = BLOCK.min(size - first);
        let block =
            labels.decode(labels.bytes(first, count)?, &[count])?.to_dtype(DType::I64)?.to_vec::<i64>()?;
        for label in (first..).zip(block) {
            numbers.push(check(label)?);
        }
    }
    Ok(numbers)
}

impl Files {
    fn image(&self, index: usize) -> Result<Tensor> {
        let sizes = &self.image_sizes[..];
        if self.images.layout.dtype() != DType::U8 {
            return self.images.sample(index)?.to_dtype(DType::F32)?.reshape(sizes);
        }
        let pixels = self.images.bytes(index, 1)?;
        Tensor::from_vec(pixels.iter().map(|pixel| f32::from(*pixel) / 255.0).collect::<Vec<_>>(), sizes)
    }
}

impl Dataset for Idx {
    type Item = (Tensor, i64);

    fn cursor(&self) -> &Cursor<Self::Item> {
        &self.cursor
    }

    fn samples(&self, _: u64) -> Result<Samples<Self::Item>> {
        let (files, labelled) = (self.files.clone(), self.files.clone());
        let samples = Samples::indexed(files.labels.len(), move |index| {
            let image = files.image(index).map_err(|error| error.context(files.path.display()))?;
            Ok((image, files.labels[index].into()))
        });
        let samples = samples.named(format_args!("Idx#{:08x}", self.files.checksum));
        let samples = samples.holding(&self.content).meaning(&self.meaning);
        Ok(opened(samples.with_classes(move |index| Some(labelled.labels[index].into()))))
    }
}

impl fmt::Debug for Idx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.status(), f)
    }
}
