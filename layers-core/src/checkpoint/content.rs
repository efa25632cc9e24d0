//! The bytes of a file, whether they are on a disk or in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use parking_lot::Mutex;

/// A reader whose clones each have a position of their own.
#[derive(Clone)]
pub(super) struct Content<'a> {
    holder: Holder<'a>,
    size: u64,
    position: u64,
}

#[derive(Clone)]
enum Holder<'a> {
    File(Arc<Mutex<File>>),
    Memory(&'a [u8]),
}

impl<'a> Content<'a> {
    pub(super) fn of_file(file: File) -> io::Result<Self> {
        Ok(Self { size: file.metadata()?.len(), holder: Holder::File(Arc::new(file.into())), position: 0 })
    }

    pub(super) fn of_bytes(bytes: &'a [u8]) -> Self {
        Self { holder: Holder::Memory(bytes), size: bytes.len() as u64, position: 0 }
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }
}

impl Read for Content<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = self.position.min(self.size);
        let count = match &self.holder {
            Holder::File(file) => {
                let mut file = file.lock();
                file.seek(SeekFrom::Start(start))?;
                file.read(buffer)?
            }
            Holder::Memory(bytes) => (&bytes[start as usize..]).read(buffer)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Content<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
