//! An array of numbers in a file, whose first axis counts the samples.

use std::borrow::Cow;
use std::io::{Read, Seek};

use parking_lot::Mutex;

use super::store::{Input, MAX_IN_MEMORY, Spool, Store, unreadable};
use crate::data::digest::{Digest, spread};
use crate::error::{Result, ensure, err};
use crate::{DType, Tensor};

const MAX_SAMPLES: usize = u32::MAX as usize;
const MAX_SAMPLE_BYTES: usize = 1 << 30;
const MAX_UNPACKED_BYTES: u64 = 64 << 30;
/// A digest reads up to 256 MiB, in blocks from all over the array.
const DIGEST_BLOCKS: usize = 4096;
const DIGEST_BLOCK_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    Unsigned,
    Signed,
    Float,
}

/// What a file's header says.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub(super) kind: Kind,
    /// The bytes of one element: 1, 2, 4 or 8.
    pub(super) width: usize,
    pub(super) big_endian: bool,
    pub(super) fortran_order: bool,
    pub(super) sizes: Vec<usize>,
}

impl Layout {
    /// The dtype that holds every element without loss.
    pub(super) fn dtype(&self) -> DType {
        match (self.kind, self.width) {
            (Kind::Bool, _) => DType::Bool,
            (Kind::Unsigned, 1) => DType::U8,
            (Kind::Unsigned | Kind::Signed, _) => DType::I64,
            (Kind::Float, 2) => DType::F16,
            (Kind::Float, 4) => DType::F32,
            (Kind::Float, _) => DType::F64,
        }
    }

    /// The bytes of one sample and of all, once they are known to be within the limits.
    fn bytes(&self) -> Result<(usize, usize)> {
        let sizes = &self.sizes;
        let (&count, sample) = sizes.split_first().unwrap_or((&1, &[]));
        let nominal = sample.iter().fold(self.width, |bytes, size| bytes.saturating_mul(*size.max(&1)));
        ensure!(
            (..=MAX_SAMPLES).contains(&count) && nominal <= MAX_SAMPLE_BYTES,
            Data,
            "its header gives the shape {sizes:?}, but the limit is {MAX_SAMPLES} samples of 1 GiB each"
        );
        let sample = if sample.contains(&0) { 0 } else { nominal };
        Ok((sample, sample.saturating_mul(count)))
    }

    pub(super) fn require_within_limits(&self, is_packed: bool) -> Result<()> {
        let (_, total) = self.bytes()?;
        ensure!(
            !is_packed || total as u64 <= MAX_UNPACKED_BYTES,
            Data,
            "the shape {:?} takes {total} bytes, but the limit for a packed array is 64 GiB; unpack the file",
            self.sizes
        );
        Ok(())
    }

    fn require_bytes(&self, expected: usize, found: u64) -> Result<()> {
        let verdict = if found < expected as u64 { "is truncated" } else { "is too long" };
        ensure!(
            found == expected as u64,
            Data,
            "the file {verdict}: the shape {:?} takes {expected} bytes, but {found} follow the header",
            self.sizes
        );
        Ok(())
    }
}

pub(super) struct Array {
    pub(super) layout: Layout,
    sample_bytes: usize,
    store: Store,
}

impl Array {
    /// The array that follows a header. A large one in a plain file stays there.
    pub(super) fn open(input: Input, layout: Layout) -> Result<Self> {
        let (sample_bytes, total) = layout.bytes()?;
        let Input::Plain(mut reader) = input else { return Self::unpack(input, layout) };
        let start = reader.stream_position()?;
        layout.require_bytes(total, reader.get_ref().metadata()?.len().saturating_sub(start))?;
        if total <= MAX_IN_MEMORY {
            return Self::unpack(reader, layout);
        }
        let store = Store::File { file: Mutex::new(reader.into_inner()), start };
        Self { layout, sample_bytes, store }.into_c_order()
    }

    /// Copies the array that follows a header, and reads to the end so that a checksum is verified.
    pub(super) fn unpack(reader: impl Read, layout: Layout) -> Result<Self> {
        let (sample_bytes, total) = layout.bytes()?;
        layout.require_within_limits(true)?;
        let (mut reader, mut spool) = (reader.take(total as u64 + 1), Spool::new());
        let (mut chunk, mut found) = (vec![0; 1 << 16], 0);
        loop {
            let count = reader.read(&mut chunk).map_err(unreadable)?;
            if count == 0 {
                break;
            }
            spool.push(&chunk[..count])?;
            found += count as u64;
        }
        layout.require_bytes(total, found)?;
        Self { layout, sample_bytes, store: spool.finish()? }.into_c_order()
    }

    /// Brings the elements of each sample together, for a block of samples at a time.
    fn into_c_order(mut self) -> Result<Self> {
        let Layout { width, ref sizes, fortran_order, .. } = self.layout;
        if !fortran_order || sizes.len() <= 1 || self.sample_bytes == 0 {
            return Ok(self);
        }
        let (count, block) = (sizes[0], (MAX_IN_MEMORY / 2 / self.sample_bytes).max(1));
        let mut spool = Spool::new();
        for first in (0..count).step_by(block) {
            let samples = block.min(count - first);
            let mut bytes = vec![0; samples * self.sample_bytes];
            for column in 0..self.sample_bytes / width {
                // The digits of a Fortran offset, read from the other end, are the C offset.
                let digits = |(rest, place), size| (rest / size, place * size + rest % size);
                let (_, place) = sizes[1..].iter().fold((column, 0), digits);
                let run = self.store.read((column * count + first) * width, samples * width)?;
                for (sample, element) in bytes.chunks_exact_mut(self.sample_bytes).zip(run.chunks(width)) {
                    sample[place * width..][..width].copy_from_slice(element);
                }
            }
            spool.push(&bytes)?;
        }
        self.store = spool.finish()?;
        Ok(self)
    }

    /// A single number is one sample.
    pub(super) fn size(&self) -> usize {
        self.layout.sizes.first().copied().unwrap_or(1)
    }

    /// The bytes of `count` samples, as the file has them.
    pub(super) fn bytes(&self, first: usize, count: usize) -> Result<Cow<'_, [u8]>> {
        self.store.read(first * self.sample_bytes, count * self.sample_bytes).map_err(unreadable)
    }

    pub(super) fn add_to(&self, digest: &mut Digest) -> Option<()> {
        let total = self.size() * self.sample_bytes;
        for block in spread(total.div_ceil(DIGEST_BLOCK_BYTES), DIGEST_BLOCKS) {
            let start = block * DIGEST_BLOCK_BYTES;
            digest.add_bytes(&self.store.read(start, DIGEST_BLOCK_BYTES.min(total - start)).ok()?);
        }
        Some(())
    }

    pub(super) fn sample(&self, index: usize) -> Result<Tensor> {
        self.decode(self.bytes(index, 1)?, &self.layout.sizes[1..])
    }

    pub(super) fn whole(&self) -> Result<Tensor> {
        self.decode(self.bytes(0, self.size())?, &self.layout.sizes)
    }

    pub(super) fn decode(&self, mut bytes: Cow<'_, [u8]>, sizes: &[usize]) -> Result<Tensor> {
        let Layout { kind, width, big_endian, .. } = self.layout;
        if big_endian && width > 1 {
            bytes.to_mut().chunks_exact_mut(width).for_each(<[u8]>::reverse);
        }
        let widen = |element: &[u8]| {
            let is_negative = kind == Kind::Signed && element[width - 1] >= 0x80;
            let mut wide = [if is_negative { 0xff } else { 0 }; 16];
            wide[..width].copy_from_slice(element);
            let number = i128::from_le_bytes(wide);
            i64::try_from(number).map_err(|_| err!(Data, "it holds {number}, which is too large for i64"))
        };
        match self.layout.dtype() {
            DType::I64 => {
                Tensor::from_vec(bytes.chunks_exact(width).map(widen).collect::<Result<Vec<_>>>()?, sizes)
            }
            DType::Bool => Tensor::from_vec(bytes.iter().map(|byte| *byte != 0).collect::<Vec<_>>(), sizes),
            dtype => Tensor::from_le_bytes(&bytes, dtype, sizes),
        }
    }
}
