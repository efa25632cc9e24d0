//! Memory that is used again.
//!
//! The system's allocator hands large blocks back to the kernel, and faulting them in again costs more than
//! most operations on them. A model asks for the same sizes at every step, so freed blocks are kept.

use std::ops::{Deref, DerefMut};
use std::panic::resume_unwind;
use std::ptr::NonNull;

use parking_lot::Mutex;

use super::arena::{self, Ticket};
use super::threads;

/// Floats in a cache line.
pub(super) const LINE: usize = 16;
/// The system's allocator is quick for fewer floats than this.
const SMALLEST_KEPT: usize = 4 * 1024;
/// The most floats that are kept unused: 1 GiB.
const MOST_KEPT: usize = 1 << 28;
/// A block is released once this many requests have passed it over.
const PATIENCE: u64 = 4096;

static POOL: Mutex<Pool> = Mutex::new(Pool::new());

/// Floats that start on a cache line, and go back to the pool when dropped.
pub struct Buffer {
    /// In `block`, or else in the arena that `_ticket` keeps alive.
    start: NonNull<f32>,
    len: usize,
    block: Vec<f32>,
    is_pooled: bool,
    _ticket: Option<Ticket>,
}

// SAFETY: a buffer has its floats to itself, as a vector has.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// A buffer to be overwritten: it holds whatever its last user left.
    pub fn new(len: usize) -> Self {
        if len > isize::MAX as usize / 8 {
            resume_unwind(Box::new(OutOfMemory { bytes: len.saturating_mul(size_of::<f32>()) }));
        }
        let size = len + LINE;
        let is_large = size >= SMALLEST_KEPT;
        // Which thread takes a task is a matter of chance, so what a task asks for cannot be planned.
        let (lent, _ticket) =
            if is_large && !threads::is_in_task() { arena::request(len) } else { (None, None) };
        if let Some(start) = lent {
            return Self { start, len, block: Vec::new(), is_pooled: false, _ticket };
        }
        let kept = if is_large { POOL.lock().take(size) } else { None };
        let mut block = kept.unwrap_or_else(|| {
            try_allocate(size).unwrap_or_else(|| {
                if is_large {
                    POOL.lock().cancel(size);
                }
                refuse(size)
            })
        });
        Self { start: aligned_start(&mut block), len, block, is_pooled: is_large, _ticket }
    }

    /// For a buffer that lives long, such as a weight. It goes back to the system when dropped, and meanwhile does not
    /// make the pool keep more.
    pub fn leave_pool(&mut self) {
        if std::mem::take(&mut self.is_pooled) {
            POOL.lock().forget(self.block.len());
        }
    }

    pub fn zeros(len: usize) -> Self {
        Self::generate(len, 1, &|_, part| part.fill(0.0))
    }

    /// Threads call `fill` with a position and the floats from there on, each of which costs `cost` cheap steps.
    pub fn generate(len: usize, cost: usize, fill: &(dyn Fn(usize, &mut [f32]) + Sync)) -> Self {
        let mut buffer = Self::new(len);
        threads::for_rows(&mut buffer, LINE, cost, &|first, part| fill(first * LINE, part));
        buffer
    }

    /// The same memory, for elements of another type.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self)
    }
}

/// What a kernel unwinds with, printing nothing, when the system refuses it memory. Its caller can catch that, so
/// no kernel needs a `Result`.
#[derive(Debug)]
pub struct OutOfMemory {
    pub bytes: usize,
}

fn refuse(size: usize) -> ! {
    resume_unwind(Box::new(OutOfMemory { bytes: size * size_of::<f32>() }))
}

pub(super) fn allocate(size: usize) -> Vec<f32> {
    try_allocate(size).unwrap_or_else(|| refuse(size))
}

fn try_allocate(size: usize) -> Option<Vec<f32>> {
    let attempt = || bytemuck::allocation::try_zeroed_vec(size).ok();
    let mut block = attempt().or_else(|| {
        release_unused();
        attempt()
    })?;
    // Tests get NaN, to expose a kernel that reads what it has not written.
    if cfg!(test) {
        block.fill(f32::NAN);
    }
    Some(block)
}

/// The first float that starts a cache line, of a block that has a line to spare.
pub(super) fn aligned_start(block: &mut Vec<f32>) -> NonNull<f32> {
    let skip = block.as_ptr().addr().wrapping_neg() / size_of::<f32>() % LINE;
    NonNull::new(block.as_mut_ptr().wrapping_add(skip)).expect("a vector has an address")
}

/// Gives the blocks that are kept unused back to the system.
pub fn release_unused() {
    POOL.lock().release_all();
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        // SAFETY: `start` leads to `len` floats that are this buffer's alone, and all memory is initialised.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.is_pooled {
            POOL.lock().give_back(std::mem::take(&mut self.block));
        }
    }
}

/// Sizes are in floats.
pub(super) struct Pool {
    /// Unused blocks with the request count at which each came back, the oldest first.
    unused: Vec<(u64, Vec<f32>)>,
    kept: usize,
    in_use: usize,
    most_in_use: usize,
    requests: u64,
    /// The sizes of the latest blocks to be released.
    released: [usize; 16],
    /// The total of released blocks that were soon asked for again.
    regretted: usize,
}

impl Pool {
    pub(super) const fn new() -> Self {
        Self {
            unused: Vec::new(),
            kept: 0,
            in_use: 0,
            most_in_use: 0,
            requests: 0,
            released: [0; 16],
            regretted: 0,
        }
    }

    /// The closest fit, and of those the latest, which may still be in the cache. On `None` the caller
    /// allocates `size` floats.
    pub(super) fn take(&mut self, size: usize) -> Option<Vec<f32>> {
        self.requests += 1;
        let sizes = self.unused.iter().map(|(_, block)| block.len()).enumerate().rev();
        let best =
            sizes.filter(|&(_, len)| len >= size && len - size <= size / 2).min_by_key(|&(_, len)| len);
        let block = best.map(|(index, _)| self.remove(index));
        if let (None, Some(released)) = (&block, self.released.iter_mut().find(|released| **released == size))
        {
            self.regretted = (self.regretted + std::mem::take(released)).min(self.most_in_use * 3 / 2);
        }
        self.in_use += block.as_ref().map_or(size, Vec::len);
        self.most_in_use = self.most_in_use.max(self.in_use);
        self.trim();
        block
    }

    pub(super) fn give_back(&mut self, block: Vec<f32>) {
        self.in_use -= block.len();
        if block.len() <= MOST_KEPT {
            self.kept += block.len();
            self.unused.push((self.requests, block));
            self.trim();
        }
    }

    fn release_all(&mut self) {
        (self.unused, self.kept) = (Vec::new(), 0);
    }

    /// Stops counting a block that is in use.
    fn forget(&mut self, size: usize) {
        (self.in_use, self.most_in_use) = (self.in_use - size, self.most_in_use - size);
    }

    /// Forgets a request that the system refused.
    fn cancel(&mut self, size: usize) {
        self.in_use -= size;
        (self.most_in_use, self.regretted) = (self.in_use, 0);
    }

    /// Keeps the total within one and a half times the most that was ever needed at once. A model that goes
    /// through many sizes in turn would lose some at every step, so it earns up to twice that.
    fn trim(&mut self) {
        let limit = (self.most_in_use * 3 / 2 + self.regretted - self.in_use).min(MOST_KEPT);
        while self
            .unused
            .first()
            .is_some_and(|(since, _)| self.kept > limit || self.requests - since > PATIENCE)
        {
            self.released.rotate_right(1);
            self.released[0] = self.remove(0).len();
        }
    }

    fn remove(&mut self, index: usize) -> Vec<f32> {
        let (_, block) = self.unused.remove(index);
        self.kept -= block.len();
        block
    }

    #[cfg(test)]
    pub(super) fn kept(&self) -> usize {
        self.kept
    }
}
