//! What the operations along an axis share: reading blocks, and dividing a result among threads.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Kind;
use crate::{Buffer, halves, threads};

/// The most elements that are handled at once, which stay in the first-level cache.
pub(super) const BLOCK: usize = if cfg!(test) { 160 } else { 4096 };

/// A dense array that has elements, seen as `[outer, size, inner]`.
#[derive(Clone, Copy)]
pub struct Along<'a> {
    pub kind: Kind,
    pub bytes: &'a [u8],
    pub size: usize,
    pub inner: usize,
}

impl<'a> Along<'a> {
    pub(super) fn outer(&self) -> usize {
        let slab = self.size.checked_mul(self.inner).and_then(|count| count.checked_mul(self.kind.size()));
        let slab = slab
            .filter(|&slab| (1..=self.bytes.len()).contains(&slab) && self.bytes.len().is_multiple_of(slab));
        self.bytes.len() / slab.expect("an array is made of whole slabs that have elements")
    }

    /// `len` elements from `start`, with halves widened into `scratch`.
    pub(super) fn read<'b>(&self, start: usize, len: usize, scratch: &'b mut Scratch) -> &'b [u8]
    where
        'a: 'b,
    {
        let bytes = &self.bytes[start * self.kind.size()..][..len * self.kind.size()];
        if !self.kind.is_half() {
            return bytes;
        }
        let floats = scratch.of(len);
        halves::widen(self.kind, bytes, floats);
        cast_slice(floats)
    }
}

/// The kind that these elements are computed in.
pub(super) fn wide(kind: Kind) -> Kind {
    if kind.is_half() { Kind::F32 } else { kind }
}

/// Has `make` write elements of `kind` as [`wide`] ones.
pub(super) fn write(kind: Kind, out: &mut [u8], scratch: &mut Scratch, make: impl FnOnce(&mut [u8])) {
    let floats = kind.is_half().then(|| scratch.of::<f32>(out.len() / kind.size()));
    let Some(floats) = floats else { return make(out) };
    make(cast_slice_mut(floats));
    halves::narrow(kind, floats, out);
}

/// Memory of one thread, which grows when it is asked for more.
#[derive(Default)]
pub(super) struct Scratch(Option<Buffer>);

impl Scratch {
    pub(super) fn of<T: Pod>(&mut self, len: usize) -> &mut [T] {
        let floats = (len * size_of::<T>()).div_ceil(size_of::<f32>());
        self.0.take_if(|buffer| buffer.len() < floats);
        typed_mut(self.0.get_or_insert_with(|| Buffer::new(floats)), len)
    }
}

/// A buffer for `count` elements.
pub(super) fn room(kind: Kind, count: usize) -> Buffer {
    let len = count.checked_mul(kind.size()).expect("a result has a size that can be counted");
    Buffer::new(len.div_ceil(size_of::<f32>()))
}

pub(super) fn typed_mut<T: Pod>(buffer: &mut Buffer, len: usize) -> &mut [T] {
    cast_slice_mut(&mut buffer.bytes_mut()[..len * size_of::<T>()])
}

/// Some lanes of some slabs of an `[outer, size, inner]`, which one thread writes.
pub(super) struct Strip<'a> {
    pub(super) slabs: Range<usize>,
    pub(super) lanes: Range<usize>,
    whole: &'a Whole<'a>,
}

struct Whole<'a> {
    start: *mut u8,
    /// `size`, `inner`, and the bytes in an element.
    sizes: [usize; 3],
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: the bytes are reached only through strips, which do not overlap.
unsafe impl Sync for Whole<'_> {}

impl Strip<'_> {
    /// Whether it has all the lanes, so that its rows follow one another.
    pub(super) fn is_dense(&self) -> bool {
        self.lanes.len() == self.whole.sizes[1]
    }

    /// Rows from the one `at` in a `slab`. There may be several only if it [is dense](Self::is_dense).
    pub(super) fn rows(&mut self, slab: usize, at: usize, count: usize) -> &mut [u8] {
        let [size, inner, element] = self.whole.sizes;
        assert!(
            self.slabs.contains(&slab) && at < size && count <= size - at && (count == 1 || self.is_dense())
        );
        let (start, len) = ((slab * size + at) * inner + self.lanes.start, count * self.lanes.len());
        // SAFETY: these bytes are within this strip, as asserted, and it is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.whole.start.add(start * element), len * element) }
    }
}

/// Divides `out`, which is `[outer, size, inner]` of `kind`, and each element of which costs `cost` cheap steps.
pub(super) fn for_strips(
    (kind, out): (Kind, &mut [u8]),
    [size, inner]: [usize; 2],
    cost: usize,
    task: &(dyn Fn(Strip) + Sync),
) {
    const NARROWEST: usize = if cfg!(test) { 4 } else { 32 };
    let outer = Along { kind, bytes: out, size, inner }.outer();
    let tasks = (outer * inner).div_ceil(threads::share(outer * inner, size.saturating_mul(cost)));
    let tasks = if outer < tasks { tasks.min(threads::free()) } else { tasks };
    let (slabs, width) =
        (outer.div_ceil(tasks), inner.div_ceil(tasks.div_ceil(outer)).next_multiple_of(NARROWEST));
    let across = inner.div_ceil(width);
    let whole = &Whole { start: out.as_mut_ptr(), sizes: [size, inner, kind.size()], borrow: PhantomData };
    threads::run(outer.div_ceil(slabs) * across, &|index| {
        let (slab, lane) = (index / across * slabs, index % across * width);
        task(Strip { slabs: slab..outer.min(slab + slabs), lanes: lane..inner.min(lane + width), whole });
    });
}
