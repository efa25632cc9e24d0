//! The one strided copy, for elements of any size.

use bytemuck::Pod;
use smallvec::SmallVec;

use super::axis::{pieces, reach};
use super::{Buffer, threads};

/// A count, with the strides of the source and the destination.
#[derive(Clone, Copy)]
pub(super) struct Loop {
    pub(super) count: usize,
    pub(super) from: usize,
    pub(super) to: usize,
}

type Loops = SmallVec<[Loop; 6]>;

/// A strided array, and where it goes in a larger one.
pub(super) struct Part<'a, T> {
    source: &'a [T],
    start: usize,
    /// The outermost in the destination first. There is at least one.
    loops: Loops,
}

impl<'a, T> Part<'a, T> {
    /// `axes` have elements.
    pub(super) fn new(source: &'a [T], start: usize, axes: impl Iterator<Item = Loop>) -> Self {
        let mut loops = Loops::new();
        for inner @ Loop { count, from, to } in axes.filter(|axis| axis.count != 1) {
            match loops.last_mut() {
                Some(outer) if outer.from == count * from && outer.to == count * to => {
                    *outer = Loop { count: outer.count * count, from, to }
                }
                _ => loops.push(inner),
            }
        }
        if loops.is_empty() {
            loops.push(Loop { count: 1, from: 1, to: 1 });
        }
        Self { source, start, loops }
    }

    fn len(&self) -> usize {
        self.loops.iter().map(|each| each.count).product()
    }

    fn last(&self, stride: fn(&Loop) -> usize) -> usize {
        self.loops.iter().fold(0, |sum, each| sum.saturating_add(reach([(each.count, stride(each))])))
    }

    /// One of `tasks` shares, cut along the outermost loop that divides well.
    fn share(&self, task: usize, tasks: usize) -> Option<Self> {
        let mut loops = self.loops.clone();
        // Neighbours stay in one task, so that it has whole cache lines.
        let unit = |each: &Loop| if each.from == 1 || each.to == 1 { 64 / size_of::<T>() } else { 1 };
        let units = |each: &Loop| each.count / unit(each);
        let divides = |each: &Loop| units(each) >= 4 * tasks || (units(each) > 0 && units(each) % tasks == 0);
        let longest = || (0..loops.len()).max_by_key(|&at| units(&loops[at])).unwrap_or(0);
        let at = loops.iter().position(divides).unwrap_or_else(longest);
        let cut = &mut loops[at];
        let bound = |task| if task == tasks { cut.count } else { units(cut) * task / tasks * unit(cut) };
        let (first, end) = (bound(task), bound(task + 1));
        cut.count = end - first;
        let (source, start) = (&self.source[first * cut.from..], self.start + first * cut.to);
        (end > first).then_some(Self { source, start, loops })
    }
}

/// Lets threads write parts of one slice.
struct Destination<T>(*mut T);

// SAFETY: `assemble`'s caller keeps the parts apart.
unsafe impl<T> Sync for Destination<T> {}

/// Copies each part to its place in `out`.
///
/// # Safety
/// No two elements may have the same place.
pub(super) unsafe fn assemble<T: Pod + Sync>(parts: &[Part<T>], out: &mut [T]) {
    /// A part with fewer elements than this is not divided.
    const SMALL: usize = if cfg!(test) { 8 } else { 4096 };
    for part in parts {
        let fits = part.last(|each| each.from) < part.source.len()
            && part.last(|each| each.to) < out.len().saturating_sub(part.start);
        assert!(fits, "a copy reaches outside its storage");
    }
    let (len, out) = (out.len(), &Destination(out.as_mut_ptr()));
    let tasks = len.div_ceil(threads::share(len, 1)).max(1);
    threads::run(tasks, &|task| {
        for (index, part) in parts.iter().enumerate() {
            let own = match tasks == 1 || part.len() < SMALL {
                true => part.share(0, 1).filter(|_| index * tasks / parts.len() == task),
                false => part.share(task, tasks),
            };
            let Some(Part { source, start, mut loops }) = own else { continue };
            // The loop that is dense in the source goes next to the last, which is dense in the output.
            let last = loops.len() - 1;
            if let Some(dense) = loops[..last].iter().position(|each| each.from == 1 && each.count > 2) {
                loops[dense..last].rotate_left(1);
            }
            // SAFETY: the part is in bounds, as asserted, and its shares do not overlap one another or any other part.
            unsafe { copy(source.as_ptr(), out.0.add(start), &loops) }
        }
    });
}

/// Gathers a strided array, given by the size and stride of each axis, in row-major order.
pub(super) fn gather(source: &[f32], axes: &[(usize, usize)]) -> Buffer {
    let mut out = Buffer::new(axes.iter().map(|&(size, _)| size).product());
    if let mut to @ 1.. = out.len() {
        let loops = axes.iter().map(|&(count, from)| {
            to /= count;
            Loop { count, from, to }
        });
        let source: &[u32] = bytemuck::cast_slice(source);
        // SAFETY: in row-major order each element has a place of its own.
        unsafe { assemble(&[Part::new(source, 0, loops)], bytemuck::cast_slice_mut(&mut out)) }
    }
    out
}

/// # Safety
/// Here and below, all the elements that the loops reach must exist, and nothing else may be using those of `to`.
unsafe fn copy<T: Pod>(from: *const T, to: *mut T, loops: &[Loop]) {
    // SAFETY: the caller's promise.
    unsafe {
        match *loops {
            [] => {}
            [cols] => plane(from, to, Loop { count: 1, from: 0, to: 0 }, cols),
            [rows, cols] => plane(from, to, rows, cols),
            [outer, ref inner @ ..] => {
                (0..outer.count).for_each(|at| copy(from.add(at * outer.from), to.add(at * outer.to), inner));
            }
        }
    }
}

/// # Safety
/// As for [`copy`].
unsafe fn plane<T: Pod>(from: *const T, to: *mut T, rows: Loop, cols: Loop) {
    let starts =
        (0..rows.count).map(|row| (from.wrapping_add(row * rows.from), to.wrapping_add(row * rows.to)));
    let (count, side) = (cols.count, 16 / size_of::<T>());
    // SAFETY: the caller's promise. Each arm reaches just the elements of the two loops.
    unsafe {
        match (rows, cols) {
            (Loop { from: 1, to: 2, .. }, Loop { count: 2, to: 1, .. }) => {
                for row in 0..rows.count {
                    to.add(2 * row).cast::<[T; 2]>().write([*from.add(row), *from.add(row + cols.from)]);
                }
            }
            (_, Loop { count: 6.., from: 1, to: 1 }) => {
                starts.for_each(|(from, to)| to.copy_from_nonoverlapping(from, count));
            }
            (_, Loop { count: 256.., from: 0, to: 1 }) => starts.for_each(|(from, to)| {
                fill(std::slice::from_raw_parts_mut(to, count), *from);
            }),
            (_, Loop { count: 6.., from: 0, to: 1 }) => {
                starts.for_each(|(from, to)| std::slice::from_raw_parts_mut(to, count).fill(*from));
            }
            (Loop { from: 1, .. }, Loop { to: 1, .. }) if rows.count.min(count) >= side => {
                transpose_at(from, cols.from, to, rows.to, [count, rows.count]);
            }
            (_, Loop { count: 6.., from: 2, to: 1 }) => {
                starts.for_each(|(from, to)| (0..count).for_each(|col| *to.add(col) = *from.add(2 * col)));
            }
            (_, Loop { count: 6.., .. }) => starts.for_each(|(from, to)| line(from, to, cols)),
            // Short rows go column by column, in bands that stay in the cache.
            _ => {
                for band in pieces(0..rows.count, 256) {
                    let (from, to) = (from.add(band.start * rows.from), to.add(band.start * rows.to));
                    for col in 0..count {
                        line(
                            from.add(col * cols.from),
                            to.add(col * cols.to),
                            Loop { count: band.len(), ..rows },
                        );
                    }
                }
            }
        }
    }
}

/// # Safety
/// As for [`copy`].
unsafe fn line<T: Pod>(from: *const T, to: *mut T, steps: Loop) {
    // SAFETY: the caller's promise.
    (0..steps.count).for_each(|at| unsafe { *to.add(at * steps.to) = *from.add(at * steps.from) });
}

/// The system's routines use the widest vectors, which a plain loop here would not.
pub(super) fn fill<T: Pod>(out: &mut [T], value: T) {
    const SEED: usize = if cfg!(test) { 8 } else { 512 };
    if bytemuck::bytes_of(&value).iter().all(|&byte| byte == 0) {
        return bytemuck::fill_zeroes(out);
    }
    let (first, rest) = out.split_at_mut(SEED.min(out.len()));
    first.fill(value);
    rest.chunks_mut(SEED).for_each(|part| part.copy_from_slice(&first[..part.len()]));
}

/// Sets `out[col * out_stride + row]` to `source[row * stride + col]`.
pub(super) fn transpose<T: Pod>(
    source: &[T],
    stride: usize,
    out: &mut [T],
    out_stride: usize,
    size: [usize; 2],
) {
    let [rows, cols] = size;
    if rows == 0 || cols == 0 {
        return;
    }
    assert!(
        reach([(rows, stride), (cols, 1)]) < source.len()
            && reach([(cols, out_stride), (rows, 1)]) < out.len()
    );
    // SAFETY: both extents are asserted above, and `out` is borrowed exclusively.
    unsafe { transpose_at(source.as_ptr(), stride, out.as_mut_ptr(), out_stride, size) }
}

/// # Safety
/// As for [`copy`].
unsafe fn transpose_at<T: Pod>(
    from: *const T,
    stride: usize,
    to: *mut T,
    to_stride: usize,
    size: [usize; 2],
) {
    let ([rows, cols], side) = (size, 16 / size_of::<T>());
    let (whole_rows, whole_cols) = (rows / side * side, cols / side * side);
    // SAFETY: the caller's promise. The squares and the lines lie within `rows` and `cols`.
    unsafe {
        // A band fills a cache line of the output.
        for band in pieces(0..whole_rows, 4 * side) {
            for col in (0..whole_cols).step_by(side) {
                for row in band.clone().step_by(side) {
                    transpose_square(
                        from.add(row * stride + col),
                        stride,
                        to.add(col * to_stride + row),
                        to_stride,
                    );
                }
            }
        }
        for row in whole_rows..rows {
            line(from.add(row * stride), to.add(row), Loop { count: whole_cols, from: 1, to: to_stride });
        }
        for col in whole_cols..cols {
            line(from.add(col), to.add(col * to_stride), Loop { count: rows, from: stride, to: 1 });
        }
    }
}

/// Transposes as many rows of sixteen bytes as each has elements, by interleaving its halves again and again.
///
/// # Safety
/// Both pointers must lead to such rows, at their strides.
#[inline(always)]
unsafe fn transpose_square<T: Pod>(from: *const T, stride: usize, to: *mut T, to_stride: usize) {
    let (side, mut rows) = (16 / size_of::<T>(), [[0_u8; 16]; 16]);
    for (at, row) in rows[..side].iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *row = unsafe { from.add(at * stride).cast::<[u8; 16]>().read() };
    }
    for _ in 0..side.ilog2() {
        let old = rows;
        for at in 0..side / 2 {
            [rows[2 * at], rows[2 * at + 1]] = interleave::<T>(old[at], old[at + side / 2]);
        }
    }
    for (at, row) in rows[..side].iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { to.add(at * to_stride).cast::<[u8; 16]>().write(*row) };
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn interleave<T>(a: [u8; 16], b: [u8; 16]) -> [[u8; 16]; 2] {
    use std::arch::x86_64::*;
    let (a, b) = (bytemuck::cast(a), bytemuck::cast(b));
    // SAFETY: every x86-64 processor has SSE2.
    bytemuck::cast(unsafe {
        match size_of::<T>() {
            1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
            2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
            _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
        }
    })
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn interleave<T>(a: [u8; 16], b: [u8; 16]) -> [[u8; 16]; 2] {
    let size = size_of::<T>();
    let byte = |at: usize| [a, b][at / size % 2][at / size / 2 * size + at % size];
    [0, 16].map(|first| std::array::from_fn(|at| byte(first + at)))
}
