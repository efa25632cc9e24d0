//! The bytes that PyTorch's tensors are views of.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use zip::read::ZipReadOptions;
use zip::{CompressionMethod, ZipArchive};

use super::pickle::invalid;
use crate::checkpoint::content::Content;

#[derive(Clone)]
pub(super) struct Storage<'a> {
    pub(super) size: u64,
    place: Place<'a>,
}

#[derive(Clone)]
enum Place<'a> {
    Plain(Content<'a>),
    Zipped { zip: ZipArchive<Content<'a>>, index: usize, is_packed: bool, is_checked: Arc<AtomicBool> },
}

impl<'a> Storage<'a> {
    /// The `size` bytes that `start` is at.
    pub(super) fn plain(start: Content<'a>, size: u64) -> io::Result<Self> {
        if size > start.size().saturating_sub(start.position()) {
            return Err(invalid("it ends within the values of a tensor"));
        }
        Ok(Self { size, place: Place::Plain(start) })
    }

    pub(super) fn zipped(zip: &ZipArchive<Content<'a>>, index: usize, file_size: u64) -> io::Result<Self> {
        let entry = zip.by_index_data(index)?;
        let is_packed = entry.compression() != CompressionMethod::Stored;
        let size = if is_packed { entry.size() } else { entry.size().min(file_size) };
        Ok(Self {
            size,
            place: Place::Zipped { zip: zip.clone(), index, is_packed, is_checked: Arc::default() },
        })
    }

    /// The bytes that reading any part of it has to unpack.
    pub(super) fn packed_size(&self) -> u64 {
        if matches!(self.place, Place::Zipped { is_packed: true, .. }) { self.size } else { 0 }
    }

    pub(super) fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let (mut zip, index, is_packed, is_checked) = match &self.place {
            Place::Plain(start) => return start.at(start.position() + offset).read_exact(bytes),
            Place::Zipped { zip, index, is_packed, is_checked } => {
                (zip.clone(), *index, *is_packed, is_checked)
            }
        };
        if !is_packed && is_checked.load(Relaxed) {
            let mut entry = zip.by_index_seek(index)?;
            io::Seek::seek(&mut entry, io::SeekFrom::Start(offset))?;
            return entry.read_exact(bytes);
        }
        with_entry(&mut zip, index, &mut |entry| {
            io::copy(&mut entry.take(offset), &mut io::sink())?;
            entry.read_exact(bytes)
        })?;
        is_checked.store(true, Relaxed);
        Ok(())
    }
}

/// Has `read` read an entry, and goes on to its end, where the checksum is compared.
pub(super) fn with_entry(
    zip: &mut ZipArchive<Content<'_>>,
    index: usize,
    read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>,
) -> io::Result<()> {
    // What `torch.serialization.set_crc32_options(False)` leaves.
    let has_no_checksum = zip.by_index_data(index)?.crc32() == 0;
    let mut entry = zip.by_index_with_options(index, ZipReadOptions::new().ignore_crc32(has_no_checksum))?;
    read(&mut entry)?;
    io::copy(&mut entry, &mut io::sink()).map(drop)
}
