//! Picking whole parts along any axes at once: selecting, reversing, padding and repeating.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, pod_read_unaligned};
use smallvec::SmallVec;

use super::map::count;
use super::{Kind, filled, moved_as};
use crate::Buffer;

/// Where the positions on an axis of the result come from. One outside the source's axis panics.
#[derive(Clone, Copy)]
pub enum Map<'a> {
    Same,
    Table(&'a [i64]),
    Runs(&'a [Run]),
}

/// `len` positions, which go from `start` by a `step` of -1, 0 or 1. With no start they hold the filler.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub start: Option<usize>,
    pub step: isize,
    pub len: usize,
}

impl Run {
    fn at(&self, index: usize) -> Option<usize> {
        self.start.map(|start| start.wrapping_add_signed(self.step * index as isize))
    }
}

impl Map<'_> {
    /// The size of the result's axis, from that of the source's.
    pub fn len(&self, size: usize) -> usize {
        match self {
            Self::Same => size,
            Self::Table(positions) => positions.len(),
            Self::Runs(runs) => runs.iter().map(|run| run.len).sum(),
        }
    }

    /// `None` for the filler.
    pub fn at(&self, mut index: usize) -> Option<usize> {
        match self {
            Self::Same => Some(index),
            Self::Table(positions) => Some(positions[index] as usize),
            Self::Runs(runs) => {
                let holds = |run: &&Run| index.checked_sub(run.len).map(|rest| index = rest).is_none();
                runs.iter().find(holds)?.at(index)
            }
        }
    }
}

/// An axis of the source and of the result.
#[derive(Clone, Copy)]
struct Axis<'a> {
    map: Map<'a>,
    size: usize,
    len: usize,
}

/// From a row-major array of `sizes` that has elements, with a map for each axis. `filler` is one element.
pub fn remap(kind: Kind, bytes: &[u8], sizes: &[usize], maps: &[Map], filler: &[u8]) -> Buffer {
    let fits = !bytes.is_empty() && Some(bytes.len()) == count(sizes).checked_mul(kind.size());
    assert!(fits && maps.len() == sizes.len(), "an array has its elements, and a map for each axis");
    let mut axes = SmallVec::<[Axis; 6]>::new();
    for (&map, &size) in maps.iter().zip(sizes) {
        match (axes.last_mut(), map) {
            (Some(outer @ Axis { map: Map::Same, .. }), Map::Same) => {
                (outer.size, outer.len) = (outer.size * size, outer.len * size);
            }
            _ => axes.push(Axis { map, size, len: map.len(size) }),
        }
    }
    let inner = if let Some(Axis { map: Map::Same, .. }) = axes.last() { axes.pop() } else { None };
    let inner = inner.map_or(1, |axis| axis.size);
    let parts = count(&axes.iter().map(|axis| axis.len).collect::<SmallVec<[usize; 6]>>());
    let last = axes.pop().unwrap_or(Axis { map: Map::Table(&[0]), size: 1, len: 1 });
    let cost = if inner < 16 && matches!(last.map, Map::Table(_)) { 3 } else { 1 };
    moved_as!(kind, T => filled([parts, inner], cost, &|first, out: &mut [T]| {
        Lines { outer: &axes, last, inner, filler: pod_read_unaligned(filler) }.write(cast_slice(bytes), first, out)
    }))
}

/// Rows of `width`, with zeros outside the range that each one's number gives.
pub fn cut_rows(
    kind: Kind,
    bytes: &[u8],
    width: usize,
    kept: &(dyn Fn(usize) -> Range<usize> + Sync),
) -> Buffer {
    moved_as!(kind, T => {
        let source: &[T] = cast_slice(bytes);
        filled([source.len() / width, width], 1, &|first, out: &mut [T]| {
            for (row, out) in (first..).zip(out.chunks_exact_mut(width)) {
                let kept = kept(row);
                out[..kept.start].fill(0);
                out[kept.end..].fill(0);
                out[kept.clone()].copy_from_slice(&source[row * width..][kept]);
            }
        })
    })
}

/// A line goes along the `last` axis that has a map, and each of its parts has `inner` elements.
struct Lines<'a, T> {
    outer: &'a [Axis<'a>],
    last: Axis<'a>,
    inner: usize,
    filler: T,
}

impl<T: Pod> Lines<'_, T> {
    /// Writes the parts from `first` on.
    fn write(&self, source: &[T], first: usize, out: &mut [T]) {
        let (&Self { outer, last, inner, .. }, mut indices) = (self, SmallVec::<[usize; 6]>::new());
        let (mut line, mut skipped) = (first / last.len, first % last.len);
        for axis in outer.iter().rev() {
            indices.insert(0, line % axis.len);
            line /= axis.len;
        }
        let (indices, width, mut done, mut before) = (&mut indices[..], last.size * inner, 0, None);
        let mut left = out.len() / inner;
        while left > 0 {
            let parts = skipped..last.len.min(skipped + left);
            let (len, is_whole) = (parts.len() * inner, parts.len() == last.len);
            left -= parts.len();
            let place = |line: usize, (axis, &index): (&Axis, &usize)| {
                let at = axis.map.at(index)?;
                assert!(at < axis.size, "a position is out of range");
                Some(line * axis.size + at)
            };
            let line = outer.iter().zip(&*indices).try_fold(0, place);
            match line {
                None => out[done..][..len].fill(self.filler),
                Some(_) if line == before && is_whole => out.copy_within(done - len..done, done),
                Some(line) => self.line(&source[line * width..][..width], parts, &mut out[done..][..len]),
            }
            (done, skipped, before) = (done + len, 0, line.filter(|_| is_whole));
            for (index, axis) in indices.iter_mut().zip(outer).rev() {
                *index = if *index + 1 < axis.len { *index + 1 } else { 0 };
                if *index > 0 {
                    break;
                }
            }
        }
    }

    fn line(&self, source: &[T], parts: Range<usize>, mut out: &mut [T]) {
        let inner = self.inner;
        let part = |at: usize| &source[at.saturating_mul(inner)..][..inner];
        let runs = match self.last.map {
            Map::Runs(runs) => runs,
            Map::Table(table) if inner == 1 => {
                return out.iter_mut().zip(&table[parts]).for_each(|(out, &at)| *out = source[at as usize]);
            }
            map => {
                let places = out.chunks_exact_mut(inner).zip(parts.filter_map(|index| map.at(index)));
                return places.for_each(|(out, at)| out.copy_from_slice(part(at)));
            }
        };
        let mut end = 0;
        for run in runs {
            let begin = end;
            end += run.len;
            let len @ 1.. = end.min(parts.end).saturating_sub(begin.max(parts.start)) else { continue };
            let own;
            (own, out) = out.split_at_mut(len * inner);
            match (run.at(parts.start.saturating_sub(begin)), run.step, inner) {
                (None, ..) => own.fill(self.filler),
                (Some(start), 1, _) => own.copy_from_slice(&source[start * inner..][..own.len()]),
                (Some(start), 0, 1) => own.fill(source[start]),
                (Some(start), -1, 1) => {
                    let values = source[start + 1 - len..=start].iter().rev();
                    own.iter_mut().zip(values).for_each(|(out, &value)| *out = value);
                }
                (Some(start), step, _) => {
                    for (index, out) in (0..).zip(own.chunks_exact_mut(inner)) {
                        out.copy_from_slice(part(start.wrapping_add_signed(step * index)));
                    }
                }
            }
        }
    }
}
