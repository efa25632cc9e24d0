//! NumPy's `.npy` and `.npz` files.

use std::fmt;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zip::ZipArchive;

use super::array::Array;
use super::npy_header::read_header;
use super::store::Input;
use crate::data::digest::Content;
use crate::data::nested::opened;
use crate::data::{Cursor, Dataset, ReadDataset, Samples};
use crate::error::{Error, Result, bail, did_you_mean, err};
use crate::file::open_file;
use crate::tensor::Tensor;

/// The slices of a NumPy array along its first axis.
///
/// Booleans, `uint8` and floats keep their type, and other integers become `i64`. Either byte order
/// and either memory order is read. [`zip`](Dataset::zip) pairs inputs with targets.
///
/// Formats 1 to 3 are read. Text, complex, structured and pickled arrays are refused.
#[derive(Clone)]
pub struct Npy {
    array: Arc<Array>,
    /// The file, for errors.
    origin: Arc<str>,
    content: Content,
    cursor: Cursor<Tensor>,
}

#[located]
impl Npy {
    /// Opens what `numpy.save` wrote.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut input = Input::open(path)?;
        let array = read_header(&mut input).and_then(|layout| Array::open(input, layout));
        Self::new(array, path.display().to_string())
    }

    /// Reads the whole array. A single number gives a tensor without axes.
    pub fn to_tensor(&self) -> Result<Tensor> {
        self.array.whole().map_err(|error| error.context(&self.origin))
    }

    fn new(array: Result<Array>, origin: String) -> Result<Self> {
        let array = Arc::new(array.map_err(|error| error.context(&origin))?);
        let held = array.clone();
        let content = Content::new(move |digest| held.add_to(digest));
        Ok(Self { array, origin: origin.into(), content, cursor: Cursor::default() })
    }
}

impl Dataset for Npy {
    type Item = Tensor;

    fn cursor(&self) -> &Cursor<Tensor> {
        &self.cursor
    }

    fn samples(&self, _: u64) -> Result<Samples<Tensor>> {
        let (array, origin) = (self.array.clone(), self.origin.clone());
        let Some(sizes) = self.array.layout.sizes.get(1..) else {
            bail!(
                Data,
                "{origin}: it holds a single number, but a dataset needs an axis of samples; read it with `to_tensor`"
            )
        };
        let get = move |index| array.sample(index).map_err(|error| error.context(&origin));
        let name = format!("Npy{sizes:?}");
        Ok(opened(Samples::indexed(self.array.size(), get).named(name).holding(&self.content)))
    }
}

impl fmt::Debug for Npy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.status(), f)
    }
}

/// The named arrays that `numpy.savez` or `numpy.savez_compressed` wrote.
#[derive(Clone, Debug)]
pub struct Npz {
    path: PathBuf,
    names: Vec<String>,
}

#[located]
impl Npz {
    /// Reads the list of arrays.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut archive = open_archive(path)?;
        // The directory has no checksum, so only the arrays' own headers show that it lost or renamed one.
        archive.validate_header_consistency().map_err(|error| damaged(path, error))?;
        if archive.is_empty() && archive.offset() > 0 {
            return Err(damaged(path, "its directory lists none of its content"));
        }
        let names = archive.file_names().filter_map(|name| Some(name.ok()?.strip_suffix(".npy")?.into()));
        Ok(Self { path: path.into(), names: names.collect() })
    }

    /// The names of the arrays.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Unpacks one array.
    pub fn array(&self, name: &str) -> Result<Npy> {
        let (path, names) = (self.path.display(), &self.names);
        if !names.iter().any(|it| it == name) {
            let hint = did_you_mean(name, names.iter().map(String::as_str));
            bail!(Data, "{path} has no array `{name}`, only {names:?}{hint}");
        }
        let mut archive = open_archive(&self.path)?;
        let mut entry = archive.by_name(&format!("{name}.npy")).map_err(|it| damaged(&self.path, it))?;
        let array = read_header(&mut entry).and_then(|layout| Array::unpack(entry, layout));
        Npy::new(array, format!("{path}, array `{name}`"))
    }
}

fn open_archive(path: &Path) -> Result<ZipArchive<BufReader<File>>> {
    ZipArchive::new(BufReader::new(open_file(path)?)).map_err(|error| damaged(path, error))
}

fn damaged(path: &Path, error: impl fmt::Display) -> Error {
    let path = path.display();
    err!(
        Data,
        "{path}: it is damaged, truncated or not a .npz file ({error}); a .npy file is opened with `Npy`"
    )
}
