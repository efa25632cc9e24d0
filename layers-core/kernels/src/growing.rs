//! Bytes that can be appended to in place while shorter views of them are in use.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::buffer;

/// The first bytes of some shared memory. They never change.
#[derive(Clone)]
pub struct Prefix {
    shared: Arc<Room>,
    len: usize,
}

struct Room {
    /// In `_block`, on a cache line.
    start: NonNull<u8>,
    capacity: usize,
    /// No prefix is longer, and whoever raises this alone may write the bytes that it passes.
    claimed: AtomicUsize,
    _block: Vec<f32>,
}

// SAFETY: bytes are written only by the one thread that claims them, before any prefix shows them.
unsafe impl Send for Room {}
// SAFETY: as above.
unsafe impl Sync for Room {}

impl Prefix {
    /// A copy of `parts`, end to end, with room for a sixteenth more. That is little, but whoever appends also reads it all
    /// at each step, which costs far more than the copies.
    pub fn new(parts: [&[u8]; 2]) -> Self {
        let capacity = (parts[0].len() + parts[1].len()) / 16 * 17 + 16 * (parts[1].len().min(1024) + 1);
        let mut block = buffer::allocate(capacity.div_ceil(size_of::<f32>()) + buffer::LINE);
        let start = buffer::aligned_start(&mut block).cast();
        let empty =
            Self { shared: Arc::new(Room { start, capacity, claimed: 0.into(), _block: block }), len: 0 };
        parts.iter().try_fold(empty, |prefix, part| prefix.followed_by(part)).expect("there is room")
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: these bytes were written before this prefix was made, and are never written again.
        unsafe { std::slice::from_raw_parts(self.shared.start.as_ptr(), self.len) }
    }

    /// `None` if there is no room, or something else has been appended to these bytes.
    pub fn followed_by(&self, more: &[u8]) -> Option<Self> {
        let len = Some(self.len + more.len()).filter(|&len| len <= self.shared.capacity)?;
        self.shared.claimed.compare_exchange(self.len, len, Ordering::Relaxed, Ordering::Relaxed).ok()?;
        // SAFETY: the range is within the room and has just been claimed, so no prefix shows it, and `more` is elsewhere.
        unsafe {
            self.shared.start.add(self.len).as_ptr().copy_from_nonoverlapping(more.as_ptr(), more.len())
        };
        Some(Self { shared: Arc::clone(&self.shared), len })
    }
}
