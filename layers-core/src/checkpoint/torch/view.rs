//! A tensor as PyTorch saves it: sizes and strides in a storage.

use std::io;

use safetensors::Dtype as Stored;

use super::storage::Storage;

#[derive(Clone)]
pub(super) struct View<'a> {
    pub(super) stored: Stored,
    pub(super) sizes: Vec<usize>,
    strides: Vec<usize>,
    storage: Storage<'a>,
    /// The bytes of the storage from its first element to its last.
    start: u64,
    length: usize,
}

impl<'a> View<'a> {
    /// `None` if it reaches beyond the storage. The offset and strides count elements.
    pub(super) fn new(
        storage: Storage<'a>,
        stored: Stored,
        offset: u64,
        sizes: Vec<usize>,
        strides: Vec<usize>,
    ) -> Option<Self> {
        let width = stored.bitsize() / 8;
        let reach = |count: usize, (size, stride): (&usize, &usize)| {
            count.checked_add((size - 1).checked_mul(*stride)?)
        };
        let (start, length) = if sizes.contains(&0) {
            (0, 0)
        } else {
            (
                offset.checked_mul(width as u64)?,
                sizes.iter().zip(&strides).try_fold(1, reach)?.checked_mul(width)?,
            )
        };
        let fits = sizes.len() == strides.len() && start.checked_add(length as u64)? <= storage.size;
        fits.then_some(Self { stored, sizes, strides, storage, start, length })
    }

    /// The time and memory of reading it, in bytes. To pass over bytes costs less than to keep them.
    pub(super) fn cost(&self) -> u64 {
        let bytes = self
            .sizes
            .iter()
            .fold(self.stored.bitsize() as u64 / 8, |n, size| n.saturating_mul(*size as u64));
        bytes.max(self.length as u64 / 16).max(self.storage.packed_size())
    }

    /// Fills `bytes` with its elements, in row-major order.
    pub(super) fn read(&self, bytes: &mut [u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        // The last axes lie together in runs of this many elements.
        let (mut run, mut outer) = (1, self.sizes.len());
        while outer > 0 && (self.sizes[outer - 1] == 1 || self.strides[outer - 1] == run) {
            outer -= 1;
            run *= self.sizes[outer];
        }
        if outer == 0 {
            return self.storage.read(self.start, bytes);
        }
        let mut window = Vec::new();
        window.try_reserve_exact(self.length)?;
        window.resize(self.length, 0);
        self.storage.read(self.start, &mut window)?;
        gather(&window, &self.sizes[..outer], &self.strides, self.stored.bitsize() / 8, bytes);
        Ok(())
    }
}

fn gather(from: &[u8], sizes: &[usize], strides: &[usize], width: usize, to: &mut [u8]) {
    let Some((size, inner)) = sizes.split_first() else { return to.copy_from_slice(&from[..to.len()]) };
    for (index, part) in to.chunks_exact_mut(to.len() / size).enumerate() {
        gather(&from[index * strides[0] * width..], inner, &strides[1..], width, part);
    }
}
