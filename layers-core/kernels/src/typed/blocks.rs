//! The one loop of element-wise work. It takes strided arrays through a [`Program`] in blocks that stay in the cache.

use std::cell::Cell;

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::{SmallVec, smallvec};

use super::map::{Loops, count, locate, loops, walk};
use super::pointwise::{self, GROUP, Operand};
use super::program::{Program, Step};
use super::{View, moved_as};
use crate::{Buffer, threads};

/// The most bytes of one value in a block.
const BLOCK: usize = if cfg!(test) { 8 * GROUP } else { 4096 };
/// The floats between two values' blocks. The extra cache line keeps them out of one another's sets.
const SLOT: usize = BLOCK / size_of::<f32>() + 16;

type Few<T> = SmallVec<[T; 8]>;

/// Where a step's values are.
#[derive(Clone, Copy)]
struct Place {
    slot: usize,
    /// Whether all elements are equal, so that one group of them is computed once.
    is_uniform: bool,
    /// The result that the step may write straight into.
    output: Option<usize>,
}

struct Pass<'a> {
    program: &'a Program,
    inputs: Few<(View<'a>, Loops)>,
    /// `None` for a step that no result needs.
    places: Few<Option<Place>>,
    slots: usize,
    /// The elements in a block.
    block: usize,
}

impl Program {
    /// The results, in row-major order. Every input has their `sizes`.
    pub fn run(&self, sizes: &[usize], inputs: &[View]) -> SmallVec<[Buffer; 2]> {
        assert_eq!(inputs.len(), self.inputs, "each input of the program is given");
        inputs.iter().for_each(|input| input.assert_holds(sizes));
        let (len, pass) = (count(sizes), Pass::new(self, sizes, inputs));
        let bytes = |width: usize| len.checked_mul(width).expect("a result has a size that can be counted");
        let buffer = |kind: super::Kind| Buffer::new(bytes(kind.size()).div_ceil(size_of::<f32>()));
        let mut results: SmallVec<[Buffer; 2]> = self.output_kinds().map(buffer).collect();
        let needed =
            self.steps.iter().zip(&pass.places).filter(|(_, it)| it.is_some_and(|it| !it.is_uniform));
        let cost = needed.map(|((step, _), _)| step.cost()).sum::<usize>().max(1);
        let share = threads::share(len, cost).next_multiple_of(GROUP);
        let mut parts: Few<_> = (results.iter_mut().zip(self.output_kinds()))
            .map(|(result, kind)| result.bytes_mut()[..bytes(kind.size())].chunks_mut(share * kind.size()))
            .collect();
        let tasks = (0..len).step_by(share).map(|first| {
            let outputs: Few<&mut [u8]> = parts.iter_mut().flat_map(Iterator::next).collect();
            (first..len.min(first + share), outputs)
        });
        if share >= len {
            tasks.for_each(|(range, outputs)| pass.compute(range, outputs));
        } else {
            threads::for_each(tasks, |(range, outputs)| pass.compute(range, outputs));
        }
        drop(parts);
        results
    }
}

impl<'a> Pass<'a> {
    fn new(program: &'a Program, sizes: &[usize], inputs: &[View<'a>]) -> Self {
        let inputs: Few<_> = inputs.iter().map(|&view| (view, loops(sizes, view.strides))).collect();
        let steps = &program.steps;
        let mut last_uses: Few<Option<usize>> = smallvec![None; steps.len()];
        program.outputs.iter().for_each(|term| last_uses[term.0] = Some(usize::MAX));
        for (at, (step, _)) in steps.iter().enumerate().rev() {
            if last_uses[at].is_some() {
                step.operands().iter().for_each(|term| _ = last_uses[term.0].get_or_insert(at));
            }
        }
        let (mut places, mut free, mut slots, mut widest) = (Few::<Option<Place>>::new(), Few::new(), 0, 1);
        for (at, (step, kind)) in steps.iter().enumerate() {
            if last_uses[at].is_none() {
                places.push(None);
                continue;
            }
            let operands = step.operands().iter().filter_map(|term| Some((term.0, places[term.0]?)));
            let is_uniform = match *step {
                Step::Input(input) => {
                    assert_eq!(inputs[input].0.kind, *kind, "an input has the type that was declared");
                    matches!(inputs[input].1[..], [(1, _) | (_, 0)])
                }
                _ => operands.clone().all(|(_, place)| place.is_uniform),
            };
            let slot = if is_uniform { None } else { free.pop() }.unwrap_or(slots);
            for (_, place) in
                operands.filter(|&(term, place)| last_uses[term] == Some(at) && !place.is_uniform)
            {
                if !free.contains(&place.slot) {
                    free.push(place.slot);
                }
            }
            let output = program.outputs.iter().position(|term| term.0 == at);
            let output = output.filter(|_| !is_uniform && !matches!(step, Step::Input(_)));
            places.push(Some(Place { slot, is_uniform, output }));
            (slots, widest) = (slots.max(slot + 1), widest.max(kind.size()));
        }
        Self { program, inputs, places, slots, block: BLOCK / widest }
    }

    fn compute(&self, range: std::ops::Range<usize>, mut outputs: Few<&mut [u8]>) {
        thread_local!(static SCRATCH: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });
        let (mut scratch, steps) = (SCRATCH.take(), &self.program.steps);
        scratch.resize(scratch.len().max(self.slots * SLOT + 16), 0.0);
        let skip = scratch.as_ptr().addr().wrapping_neg() / size_of::<f32>() % 16;
        // The blocks of the results follow the slots.
        let mut slots: Few<&mut [u8]> =
            scratch[skip..].chunks_mut(SLOT).take(self.slots).map(cast_slice_mut).collect();
        let mut sources: Few<Source> = smallvec![Source::Slot(0); steps.len()];
        for first in range.clone().step_by(self.block) {
            let len = self.block.min(range.end - first);
            // Steps work on whole groups, so a ragged block stays in the slots.
            let is_whole = len.is_multiple_of(GROUP);
            slots.truncate(self.slots);
            for (output, kind) in outputs.iter_mut().zip(self.program.output_kinds()) {
                slots.extend(output.split_off_mut(..len * kind.size()));
            }
            for (at, ((step, kind), place)) in steps.iter().zip(&self.places).enumerate() {
                let Some(place) = place.filter(|it| !it.is_uniform || first == range.start) else { continue };
                let slot = place.output.filter(|_| is_whole).map_or(place.slot, |output| self.slots + output);
                let padded = if place.is_uniform { GROUP } else { len.next_multiple_of(GROUP) };
                let room = std::mem::take(&mut slots[slot]);
                let out = &mut room[..padded * kind.size()];
                sources[at] = Source::Slot(slot);
                match *step {
                    Step::Input(input) if place.is_uniform => {
                        repeat(&self.inputs[input].0.bytes[..kind.size()], out)
                    }
                    Step::Input(input) => match self.lying_together(input, first, len).filter(|_| is_whole) {
                        Some(bytes) => sources[at] = Source::Input(bytes),
                        None => self.gather(input, first, &mut out[..len * kind.size()]),
                    },
                    Step::Constant(bytes) => repeat(&bytes[..kind.size()], out),
                    _ => {
                        let operand = |index: usize| {
                            let term = step.operands().get(index).unwrap_or(&step.operands()[0]).0;
                            let is_uniform = self.places[term].is_some_and(|it| it.is_uniform);
                            Operand { kind: steps[term].1, bytes: sources[term].bytes(&slots), is_uniform }
                        };
                        pointwise::apply(step, &[operand(0), operand(1), operand(2)], *kind, out);
                    }
                }
                slots[slot] = room;
            }
            for (slot, term) in (self.slots..).zip(&self.program.outputs) {
                if !matches!(sources[term.0], Source::Slot(own) if own == slot) {
                    let out = std::mem::take(&mut slots[slot]);
                    let bytes = sources[term.0].bytes(&slots);
                    match self.places[term.0].is_some_and(|it| it.is_uniform) {
                        true => repeat(&bytes[..steps[term.0].1.size()], out),
                        false => out.copy_from_slice(&bytes[..out.len()]),
                    }
                }
            }
        }
        drop(slots);
        SCRATCH.set(scratch);
    }

    /// `len` elements from the row-major position `first`, if they have no gaps.
    fn lying_together(&self, input: usize, first: usize, len: usize) -> Option<&'a [u8]> {
        let (View { kind, bytes, .. }, loops) = &self.inputs[input];
        let start = match loops[..] {
            [(_, 1)] => first,
            [(run, 1), ..] if first % run + len <= run => locate(loops, first).1,
            _ => return None,
        };
        Some(&bytes[start * kind.size()..][..len * kind.size()])
    }

    fn gather(&self, input: usize, first: usize, out: &mut [u8]) {
        let (view, loops) = &self.inputs[input];
        moved_as!(view.kind, T => walk::<T>(cast_slice(view.bytes), loops, first, cast_slice_mut(out)));
    }
}

/// Where a step's values for the present block lie.
#[derive(Clone, Copy)]
enum Source<'a> {
    Slot(usize),
    Input(&'a [u8]),
}

impl<'a> Source<'a> {
    fn bytes(self, slots: &'a [&mut [u8]]) -> &'a [u8] {
        match self {
            Self::Slot(slot) => slots[slot],
            Self::Input(bytes) => bytes,
        }
    }
}

fn repeat(element: &[u8], out: &mut [u8]) {
    match element.len() {
        1 => out.fill(element[0]),
        2 => cast_slice_mut::<_, u16>(out).fill(bytemuck::pod_read_unaligned(element)),
        4 => cast_slice_mut::<_, u32>(out).fill(bytemuck::pod_read_unaligned(element)),
        _ => cast_slice_mut::<_, u64>(out).fill(bytemuck::pod_read_unaligned(element)),
    }
}
