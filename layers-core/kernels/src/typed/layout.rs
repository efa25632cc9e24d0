//! Making dense arrays of views.

use bytemuck::{Pod, cast_slice};
use smallvec::SmallVec;

use super::along::{room, typed_mut};
use super::map::count;
use super::{View, moved_as};
use crate::Buffer;
use crate::copy::{self, Loop, Part};

/// The elements in row-major order.
pub fn dense(sizes: &[usize], input: View) -> Buffer {
    match sizes.first() {
        Some(&size) => join(sizes, 0, &[(size, input)]),
        None => dense(&[1], View { strides: &[0], ..input }),
    }
}

/// A row-major array of `sizes`, from parts that each have the given size on `axis`.
pub fn join(sizes: &[usize], axis: usize, parts: &[(usize, View)]) -> Buffer {
    fn run<T: Pod + Sync>(sizes: &[usize], axis: usize, views: &[(usize, View)], out: &mut [T]) {
        let (mut parts, mut start) = (SmallVec::<[Part<T>; 2]>::new(), 0);
        let inner = count(&sizes[axis + 1..]);
        for &(length, view) in views.iter().filter(|(length, _)| *length > 0) {
            let mut to = out.len();
            let loops = sizes.iter().zip(view.strides).enumerate().map(|(at, (&size, &from))| {
                to /= size;
                Loop { count: if at == axis { length } else { size }, from, to }
            });
            parts.push(Part::new(cast_slice(view.bytes), start * inner, loops));
            start += length;
        }
        // SAFETY: the parts follow one another along an axis of a row-major array, and their lengths add up to its size.
        unsafe { copy::assemble(&parts, out) }
    }
    let (kind, mut own) = (parts[0].1.kind, SmallVec::<[usize; 6]>::from(sizes));
    let total = parts.iter().try_fold(0_usize, |total, (length, view)| {
        own[axis] = *length;
        view.assert_holds(&own);
        total.checked_add(*length).filter(|_| view.kind == kind)
    });
    assert_eq!(total, Some(sizes[axis]), "the parts are of one type, and fill the axis");
    let mut out = room(kind, count(sizes));
    if !out.is_empty() {
        moved_as!(kind, T => run::<T>(sizes, axis, parts, typed_mut(&mut out, count(sizes))));
    }
    out
}
