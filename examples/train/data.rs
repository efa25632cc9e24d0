//! Turns whatever `--data` names into batches for training and testing.

use std::path::{Path, PathBuf};

use layers_core::data::Table;
use layers_core::prelude::*;

use crate::options::Options;

/// A line for each digit: its label, and 8×8 pixels from 0 to 16 in base 17. The README has the credit.
const DIGITS: &str = include_str!("digits.txt");
const TEST_SHARE: f64 = 0.2;
const SEED: u64 = 0;
const ENOUGH_STEPS: usize = 350;
/// Larger photos are shrunk to this, which is plenty for so small a model.
const LONGEST_SIDE: usize = 64;

type Samples = Pipeline<(Tensor, i64)>;

pub(crate) struct Data {
    pub(crate) train: Pipeline<(Tensor, Tensor)>,
    pub(crate) test: Pipeline<(Tensor, Tensor)>,
    batches_per_epoch: usize,
    pub(crate) sample_sizes: Vec<usize>,
    pub(crate) classes: Vocabulary,
    /// The layer that knows the raw input: its columns, or how to resize an image.
    pub(crate) input: Box<dyn Forward>,
}

impl Data {
    fn new((train, test): (Samples, Samples), classes: &[String], columns: Option<&Columns>) -> Result<Self> {
        let [count, test_count] = [&train, &test].map(|samples| samples.size().unwrap_or_default());
        if count < 2 || test_count < 1 {
            return bad(format!("{count} samples to train on and {test_count} to test on are too few"));
        }
        if classes.len() < 2 {
            return bad("all samples have one class, so there is nothing to learn".into());
        }
        let [sizes, test_sizes] = [first_sizes(&train)?, first_sizes(&test)?];
        if sizes != test_sizes {
            return bad(format!(
                "the training samples are {sizes:?}, but the test samples are {test_sizes:?}"
            ));
        }
        // Little data needs small batches to take enough steps. Batch norm needs full ones.
        let batch_size = (count / 32).clamp(8, 64).min(count);
        let input: Box<dyn Forward> = match (columns, &sizes[..]) {
            (Some(columns), _) => Box::new(columns.clone()),
            (_, &[1, height, width]) => Box::new(ImageTransform::new().grayscale().resize(height, width)),
            (_, &[3, height, width]) => Box::new(ImageTransform::new().resize(height, width)),
            _ => Box::new(Identity),
        };
        Ok(Self {
            input,
            sample_sizes: sizes,
            train: train.shuffle(SEED).batch(batch_size).drop_last(true).collate(),
            test: test.batch(256).collate(),
            batches_per_epoch: count / batch_size,
            classes: Vocabulary::new(classes)?,
        })
    }

    /// A step takes one batch from each rank.
    pub(crate) fn steps_per_epoch(&self, ranks: usize) -> usize {
        self.batches_per_epoch.div_ceil(ranks)
    }

    pub(crate) fn enough_epochs(&self, ranks: usize) -> usize {
        (ENOUGH_STEPS / self.steps_per_epoch(ranks)).clamp(10, 50)
    }

    /// The shape of a batch of any size.
    pub(crate) fn batch_shape(&self) -> Shape {
        [Dim::from("batch")].into_iter().chain(self.sample_sizes.iter().map(|&size| size.into())).collect()
    }
}

pub(crate) fn load(options: &Options) -> Result<Data> {
    let Some(path) = options.data.as_deref() else { return digits() };
    let shown = path.display();
    let metadata = path.metadata().or_else(|error| bad(format!("cannot read {shown}: {error}")))?;
    require_other_file(&options.out, path)?;
    match (metadata.is_dir(), &options.label) {
        (false, Some(label)) => {
            let csv = Csv::new(path).label(label).ignore(&options.ignore).categorical(&options.categorical);
            let csv = options.id.iter().fold(csv.allow_rounding(&options.allow_rounding), Csv::id);
            let csv = options.group.iter().fold(csv, Csv::group);
            let csv = options.time.iter().fold(csv, Csv::time);
            let csv = options.with_classes.iter().fold(csv, Csv::with_classes);
            table(&options.reading.apply(csv).read()?, options.time.is_some())
        }
        (false, None) if is_idx(path) => bad(format!("{shown} is one MNIST-format file; name its folder")),
        (false, None) => bad(format!("to read {shown} as CSV, name its column of classes with --label")),
        (true, Some(_)) => bad(format!("--label is for a CSV file, but {shown} is a folder")),
        (true, None) => match &idx_folders(path)[..] {
            [] => images(path, options.reading.drop_missing, options.image_size.as_deref()),
            [_] if options.image_size.is_some() => {
                bad(format!("--image-size is for image files, but {shown} holds MNIST-format files"))
            }
            [folder] => idx(folder),
            [a, b, ..] => bad(format!("{shown} holds both {} and {}; name one", a.display(), b.display())),
        },
    }
}

pub(crate) fn require_other_file(out: &Path, input: &Path) -> Result<()> {
    if out.canonicalize().is_ok_and(|out| input.canonicalize().is_ok_and(|input| out == input)) {
        return bad(format!("--out would overwrite {}; name another file", input.display()));
    }
    Ok(())
}

pub(crate) fn require_a_score_for_each(classes: &Vocabulary, scores: &Tensor) -> Result<()> {
    let (count, shape) = (classes.size(), scores.shape());
    if scores.dim(-1)? != Dim::from(count) {
        return bad(format!(
            "the model gives {shape}, but there are {count} classes; end --model with Linear(out_features={count})"
        ));
    }
    Ok(())
}

pub(crate) fn note_left_out(count: usize, what: &str) {
    if count > 0 {
        println!("left out {count} {what}");
    }
}

/// Adds this program's mend to the error of an image.
pub(crate) fn unreadable(error: &Error) -> Error {
    Error::new(error.kind(), format!("{}\n  --drop-missing leaves out such images", error.message()))
}

fn digits() -> Result<Data> {
    let samples = InMemory::new(DIGITS.lines()).map(|line| {
        let mut numbers = line.chars().filter_map(|digit| digit.to_digit(17));
        let label = numbers.next().unwrap_or_default();
        let pixels = numbers.map(|pixel| pixel as f32 / 16.0).collect();
        Ok((Tensor::from_vec(pixels, [1, 8, 8])?, i64::from(label)))
    });
    Data::new(samples.split(TEST_SHARE, SEED)?, &Vec::from_iter((0..10).map(|digit| digit.to_string())), None)
}

fn table(table: &Table, has_time: bool) -> Result<Data> {
    note_left_out(table.dropped(), "rows that miss a value");
    let rows = table.classification()?;
    let parts = if has_time { rows.split_by_time(TEST_SHARE) } else { rows.split(TEST_SHARE, SEED) }?;
    Data::new(parts, table.classes().unwrap_or_default(), Some(table.columns()))
}

fn is_idx(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().to_lowercase().contains("ubyte"))
}

/// What is not hidden, in order. The readers report a folder that cannot be listed.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let visible = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|it| !it.file_name().to_string_lossy().starts_with('.'));
    let mut paths = Vec::from_iter(visible.map(|it| it.path()));
    paths.sort();
    paths
}

/// `folder` if it has MNIST-format files, or else those in it that torchvision makes, such as `MNIST/raw`.
fn idx_folders(folder: &Path) -> Vec<PathBuf> {
    let has_idx = |folder: &Path| entries(folder).iter().any(|it| is_idx(it));
    if has_idx(folder) {
        return vec![folder.into()];
    }
    entries(folder)
        .into_iter()
        .chain([folder.into()])
        .map(|it| it.join("raw"))
        .filter(|it| has_idx(it))
        .collect()
}

fn idx(folder: &Path) -> Result<Data> {
    let (train, test) = (Idx::train(folder)?, Idx::test(folder)?);
    let (classes, test_classes) = (train.classes().len(), test.classes().len());
    if classes > 0 && test_classes > classes {
        let (label, last) = (test_classes - 1, classes - 1);
        return bad(format!("the test label {label} is out of range: the training labels are 0 to {last}"));
    }
    let names = train.classes().to_vec();
    Data::new((Pipeline::new(train), Pipeline::new(test)), &names, None)
}

/// The images to train on, and any to test on: `folder` is one of classes, or holds such folders as `train` and `test`.
fn image_folders(folder: &Path) -> (PathBuf, Option<PathBuf>) {
    let subfolders = |folder: &Path| Vec::from_iter(entries(folder).into_iter().filter(|it| it.is_dir()));
    let parts = subfolders(folder);
    let named = |name| parts.iter().find(|it| it.file_name().is_some_and(|it| it.eq_ignore_ascii_case(name)));
    let held_out =
        Vec::from_iter(["test", "testing", "val", "valid", "validation"].into_iter().filter_map(named));
    let Some(train) = named("train").or(named("training")).filter(|_| !held_out.is_empty()) else {
        return (folder.into(), None);
    };
    // Images without labels lie loose, or in one folder such as `unknown`.
    let has_labels = |part: &&PathBuf| {
        let classes = subfolders(part);
        let has_labels = classes.len() > 1
            || classes.iter().filter_map(|it| it.file_name()).any(|it| train.join(it).is_dir());
        if !has_labels {
            println!("passed over {}, which has no subfolder for each class", part.display());
        }
        has_labels
    };
    (train.clone(), held_out.into_iter().find(has_labels).cloned())
}

fn images(folder: &Path, drops_failed: bool, size: Option<&[usize]>) -> Result<Data> {
    let (train, held_out) = image_folders(folder);
    let train = ImageFolder::open(train)?;
    let classes = train.classes().to_vec();

    let (usable, sizes) = usable_images(&train, drops_failed)?;
    let [height, width] = size.map_or_else(|| common_size(sizes), |it| [it[0], it[1]]);
    let resized = |images: ImageFolder, usable: Vec<usize>| {
        let images = images.resize(height, width);
        if images.size() == Some(usable.len()) {
            return images.workers(2);
        }
        // Unlike `drop_failed`, this keeps the random access that `split` and `shuffle` need.
        InMemory::new(usable).par_map(2, move |index| images.samples(0)?.get(index))
    };

    let Some(held_out) = held_out else {
        return Data::new(resized(train, usable).split(TEST_SHARE, SEED)?, &classes, None);
    };
    let test = ImageFolder::open(&held_out)?.with_classes(&classes)?;
    let (usable_in_test, _) = usable_images(&test, drops_failed)?;
    Data::new((resized(train, usable), resized(test, usable_in_test)), &classes, None)
}

/// That of the first image, unless it is a thumbnail among the others, within the longest side.
fn common_size(sizes: Vec<[usize; 2]>) -> [usize; 2] {
    let within = |size: [usize; 2]| {
        size.map(|side| (side * LONGEST_SIDE).div_ceil(size[0].max(size[1]).max(LONGEST_SIDE)))
    };
    let (mut sizes, area) =
        (Vec::from_iter(sizes.into_iter().map(within)), |size: &[usize; 2]| size[0] * size[1]);
    let first = sizes[0];
    sizes.sort_by_key(area);
    let median = sizes[sizes.len() / 2];
    if 2 * area(&first) < area(&median) { median } else { first }
}

/// Reads each image once, so that a damaged one shows before training starts. At least one is usable, and each of those has a size.
fn usable_images(images: &ImageFolder, drops_failed: bool) -> Result<(Vec<usize>, Vec<[usize; 2]>)> {
    let (mut usable, mut failures) = (Vec::new(), Vec::new());
    for (index, image) in images.clone().workers(2).samples(0)?.into_iter().enumerate() {
        match image.and_then(|(image, _)| image.sizes()) {
            Ok(sizes) => usable.push((index, [sizes[1], sizes[2]])),
            Err(error) if drops_failed => failures.push(error),
            Err(error) => return Err(unreadable(&error)),
        }
    }
    if usable.is_empty() {
        return failures.pop().map_or_else(|| bad("the folder has no images".into()), Err);
    }
    note_left_out(failures.len(), "images that cannot be read");
    Ok(usable.into_iter().unzip())
}

fn first_sizes(samples: &impl Dataset<Item = (Tensor, i64)>) -> Result<Vec<usize>> {
    samples.samples(0)?.get(0)?.0.sizes()
}

pub(crate) fn bad<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Data, message))
}
