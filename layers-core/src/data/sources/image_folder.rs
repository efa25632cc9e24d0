//! A folder of images with one subfolder for each class.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::image_file::read_resized;
use crate::data::digest::{Content, Digest, spread};
use crate::data::meaning::Meaning;
use crate::data::nested::opened;
use crate::data::overlap::Ids;
use crate::data::resize::{Size, check_size};
use crate::data::{Cursor, Dataset, ReadDataset, Samples};
use crate::error::{Error, Result, bail, did_you_mean, ensure};
use crate::file::open_file;
use crate::sorting::Order;
use crate::tensor::Tensor;

/// Some of these cannot be decoded. They are listed so that they fail aloud, and do not go missing.
const IMAGE_EXTENSIONS: [&str; 22] = [
    "jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "webp", "tif", "tiff", "heic", "heif", "avif", "ppm",
    "pgm", "pbm", "jxl", "jp2", "tga", "mpo", "exr", "dcm",
];
const SYSTEM_FOLDERS: [&str; 4] = ["__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"];
/// How the words that name a split begin.
const SPLIT_NAMES: [&str; 6] = ["train", "val", "test", "dev", "eval", "hold"];
/// A digest has the length of every file, and the first bytes of so many.
const DIGEST_FILES: usize = 256;
const DIGEST_FILE_BYTES: u64 = 1 << 18;

/// The JPEG, PNG and BMP images under a folder, labelled by the subfolder that each is in.
///
/// A sample is `(image, label)`. The image is `f32` of `[3, height, width]`, from 0 to 1, turned as
/// its EXIF data says and without alpha. Classes and files are sorted by name. Hidden files, files
/// of other kinds and files beside the class folders are passed over.
///
/// - A file is an image if it has an image's extension, in any case. Its content tells JPEG, PNG and BMP apart.
/// - Grey, palette, CMYK and 16-bit images become RGB from 0 to 1, or one channel with `grayscale(true)`. Alpha is
///   dropped, as torchvision does, but it is an error if that would leave a drawing all of one colour.
/// - An image that is truncated or breaks its format is an error at its sample, and so is one in another format, such as
///   WebP. JPEG and BMP have no checksum, so damage that only changes pixels cannot be seen.
/// - A class folder without images is an error. So is a folder a level too high, such as one that holds `train` and
///   `test`.
#[derive(Clone)]
pub struct ImageFolder {
    listing: Arc<Listing>,
    size: Option<Size>,
    grayscale: bool,
    cursor: Cursor<(Tensor, i64)>,
}

struct Listing {
    classes: Vec<String>,
    files: Arc<[(PathBuf, i64)]>,
    checksum: u32,
    content: Content,
    meaning: Meaning,
}

/// A table of labels or captions often names each row's file.
impl Ids for Listing {
    fn id(&self, row: usize) -> &str {
        self.files[row].0.file_name().and_then(|it| it.to_str()).unwrap_or_default()
    }

    fn values(&self, row: usize) -> Result<Vec<u8>> {
        Ok(self.files[row].0.as_os_str().as_encoded_bytes().into())
    }
}

impl Listing {
    fn new(classes: Vec<String>, files: Vec<(PathBuf, i64)>) -> Self {
        let mut checksum = flate2::Crc::new();
        for (file, label) in &files {
            checksum.update(format!("{label}/{}", name_of(file)).as_bytes());
        }
        let files = Arc::<[_]>::from(files);
        let held = files.clone();
        let content = Content::new(move |digest| add_files(digest, &held));
        let meaning = Meaning::default().with_classes(classes.iter().cloned().enumerate());
        Self { classes, files, checksum: checksum.sum(), content, meaning }
    }
}

fn add_files(digest: &mut Digest, files: &[(PathBuf, i64)]) -> Option<()> {
    for (file, _) in files {
        digest.add_integer(file.metadata().ok()?.len() as i64);
    }
    for index in spread(files.len(), DIGEST_FILES) {
        let mut bytes = Vec::new();
        open_file(&files[index].0).ok()?.take(DIGEST_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        digest.add_bytes(&bytes);
    }
    Some(())
}

#[located]
impl ImageFolder {
    /// Lists the images. Each is decoded when it is read.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let listing = Arc::new(list(folder.as_ref())?);
        Ok(Self { listing, size: None, grayscale: false, cursor: Cursor::default() })
    }

    /// Resizes each image as it is decoded, which is quicker than a transform that does the same.
    #[must_use]
    pub fn resize(self, height: usize, width: usize) -> Self {
        Self { size: Some([height, width]), cursor: Cursor::default(), ..self }
    }

    /// Whether to give one channel of brightness in place of three of colour. The default is `false`.
    #[must_use]
    pub fn grayscale(self, grayscale: bool) -> Self {
        Self { grayscale, cursor: Cursor::default(), ..self }
    }

    /// Fixes the classes and their order, as a test folder needs those of the training folder.
    ///
    /// A class may have no subfolder, but a subfolder that is no class is an error.
    pub fn with_classes(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let classes: Vec<String> = names.into_iter().map(|name| name.as_ref().into()).collect();
        let labels: HashMap<&String, i64> = classes.iter().zip(0..).collect();
        let relabel = |(file, label): &(PathBuf, i64)| {
            let name = &self.listing.classes[*label as usize];
            let Some(label) = labels.get(name) else {
                let hint = did_you_mean(name, classes.iter().map(String::as_str));
                bail!(Data, "{}: its folder `{name}` is not one of the given classes{hint}", file.display())
            };
            Ok((file.clone(), *label))
        };
        let files = self.listing.files.iter().map(relabel).collect::<Result<_>>()?;
        Ok(Self { listing: Arc::new(Listing::new(classes, files)), cursor: Cursor::default(), ..self })
    }

    /// The subfolders' names, unless others were given. A label is an index into them.
    pub fn classes(&self) -> &[String] {
        &self.listing.classes
    }

    /// The file and label of each sample.
    pub fn files(&self) -> &[(PathBuf, i64)] {
        &self.listing.files
    }
}

fn list(root: &Path) -> Result<Listing> {
    let entries = visible_entries(root)?;
    if let Some(link) = entries.iter().find(|path| !path.exists()) {
        bail!(Data, "{} is a link to nothing, and may be a class; mend or remove it", link.display());
    }
    let folders: Vec<PathBuf> = entries.into_iter().filter(|path| path.is_dir()).collect();
    let shown = root.display();
    ensure!(
        !folders.is_empty(),
        Data,
        "{shown} has no subfolders; put the images of each class in a subfolder named after it"
    );
    let classes: Vec<String> = folders.iter().map(|folder| name_of(folder)).collect();
    let mut files = Vec::new();
    for (folder, label) in folders.iter().zip(0..) {
        let mut images = Vec::new();
        find_images(folder, &mut HashSet::from([root.canonicalize()?]), &mut images)?;
        ensure!(
            !images.is_empty(),
            Data,
            "{} has no images; remove the folder, or add images of its class",
            folder.display()
        );
        files.extend(images.into_iter().map(|image| (image, label)));
    }
    require_classes(root, &folders, &files)?;
    Ok(Listing::new(classes, files))
}

/// Refuses `folders` that are a level above the classes, as unpacking an archive often leaves them.
fn require_classes(root: &Path, folders: &[PathBuf], files: &[(PathBuf, i64)]) -> Result<()> {
    // For each, the names of its subfolders that hold images, and `None` if it holds some itself.
    let mut parts = vec![HashSet::new(); folders.len()];
    for (file, label) in files {
        let inner = file.parent().and_then(|it| it.strip_prefix(&folders[*label as usize]).ok());
        parts[*label as usize].insert(inner.and_then(|it| it.iter().next()));
    }
    let names: Vec<String> = folders.iter().map(|folder| name_of(folder)).collect();
    let is_split = |name: &String| {
        name.to_lowercase()
            .split(|c: char| !c.is_alphabetic())
            .any(|word| SPLIT_NAMES.iter().any(|it| word.starts_with(it)))
    };
    ensure!(
        !(names.iter().all(is_split) && parts.iter().flatten().any(Option::is_some)),
        Data,
        "{} holds the splits {names:?}, not classes; open each of them on its own",
        root.display()
    );
    for (folder, parts) in folders.iter().zip(&parts).filter(|(_, it)| it.len() > 1 && !it.contains(&None)) {
        let is_class = |part: &&OsStr| root.join(part).is_dir();
        ensure!(
            folders.len() > 1 && !parts.iter().flatten().all(is_class),
            Data,
            "{} is no class, but has a subfolder for each class; open that folder, or move it away",
            folder.display()
        );
    }
    Ok(())
}

/// `visited` keeps links from leading in a circle.
fn find_images(folder: &Path, visited: &mut HashSet<PathBuf>, images: &mut Vec<PathBuf>) -> Result<()> {
    if !visited.insert(folder.canonicalize().map_err(|error| Error::io("read the folder", folder, error))?) {
        return Ok(());
    }
    let (folders, files): (Vec<_>, Vec<_>) = visible_entries(folder)?.into_iter().partition(|it| it.is_dir());
    images.extend(files.into_iter().filter(|file| {
        file.extension().is_some_and(|found| IMAGE_EXTENSIONS.iter().any(|it| found.eq_ignore_ascii_case(it)))
    }));
    folders.iter().try_for_each(|folder| find_images(folder, visited, images))
}

fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.map_err(|error| Error::io("read the folder", folder, error))?;
    entries.retain(|path| {
        let name = name_of(path);
        !name.starts_with('.') && !SYSTEM_FOLDERS.contains(&&*name)
    });
    entries.order();
    Ok(entries)
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

impl Dataset for ImageFolder {
    type Item = (Tensor, i64);

    fn cursor(&self) -> &Cursor<Self::Item> {
        &self.cursor
    }

    fn samples(&self, _: u64) -> Result<Samples<Self::Item>> {
        let Self { size, grayscale, .. } = *self;
        size.map_or(Ok(()), check_size).map_err(|error| error.context("ImageFolder::resize"))?;
        let (listing, labelled) = (self.listing.clone(), self.listing.clone());
        let samples = Samples::indexed(listing.files.len(), move |index| {
            let (file, label) = &listing.files[index];
            Ok((read_resized(file, size, grayscale)?, *label))
        });
        let samples = samples.named(format_args!("ImageFolder#{:08x}", self.listing.checksum));
        let mut samples = samples.holding(&self.listing.content).meaning(&self.listing.meaning);
        samples.plan.sources[0].ids = Some(self.listing.clone());
        Ok(opened(samples.with_classes(move |index| Some(labelled.files[index].1))))
    }
}

impl fmt::Debug for ImageFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.status(), f)
    }
}
