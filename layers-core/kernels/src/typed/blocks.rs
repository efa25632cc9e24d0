//! The one loop of element-wise work. It takes strided arrays through a [`Program`] in blocks that stay in the cache.

use std::cell::Cell;

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::{SmallVec, smallvec};

use super::along::{room, typed_mut};
use super::map::{Loops, count, loops, offset, walk};
use super::pointwise::{self, GROUP, Operand};
use super::program::{Program, Step, Term};
use super::{View, moved_as};
use crate::{Buffer, threads};

/// The bytes that the values of a block may take together, in the first-level cache.
const CACHE: usize = if cfg!(test) { 16 * GROUP } else { 24 * 1024 };

/// The fewest elements in a row that repay a block of their own.
const LONG_ROW: usize = if cfg!(test) { GROUP } else { 512 };

type Few<T> = SmallVec<[T; 8]>;

/// Where a step's values are.
#[derive(Clone, Copy)]
struct Place {
    slot: usize,
    /// Whether all elements of a block are equal, so that one group of them is computed.
    is_uniform: bool,
    /// Whether that group serves all blocks.
    is_fixed: bool,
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
    /// No block crosses a multiple of this, so that inputs that are broadcast along long rows need no gathering.
    row: usize,
    /// The floats between two slots. An extra cache line keeps them out of one another's sets.
    slot: usize,
}

impl Program {
    /// The results, in row-major order. Every input has their `sizes`.
    pub fn run(&self, sizes: &[usize], inputs: &[View]) -> SmallVec<[Buffer; 2]> {
        assert_eq!(inputs.len(), self.inputs, "each input of the program is given");
        inputs.iter().for_each(|input| input.assert_holds(sizes));
        let len = count(sizes);
        if let Some(result) = self.run_one_step(len, sizes, inputs) {
            return SmallVec::from_iter([result]);
        }
        let pass = Pass::new(self, sizes, inputs);
        let mut results: SmallVec<[Buffer; 2]> = self.output_kinds().map(|kind| room(kind, len)).collect();
        let needed =
            self.steps.iter().zip(&pass.places).filter(|(_, it)| it.is_some_and(|it| !it.is_uniform));
        let cost = needed.map(|((step, _), _)| step.cost()).sum::<usize>().max(1);
        let share = threads::share(len, cost).next_multiple_of(GROUP);
        let mut parts: Few<_> = (results.iter_mut().zip(self.output_kinds()))
            .map(|(result, kind)| result.bytes_mut()[..len * kind.size()].chunks_mut(share * kind.size()))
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

    /// One step on whole groups, of inputs that are dense or one number, needs no blocks. Most operations are that,
    /// and preparing a pass would be most of the time of a small one.
    fn run_one_step(&self, len: usize, sizes: &[usize], inputs: &[View]) -> Option<Buffer> {
        let ((step, kind), earlier) = self.steps.split_last()?;
        let is_last = self.outputs[..] == [Term(earlier.len())] && !step.operands().is_empty();
        if !is_last || earlier.len() > 4 || len == 0 || !len.is_multiple_of(GROUP) {
            return None;
        }
        let (mut numbers, mut dense) = ([const { None::<[u64; GROUP]> }; 4], [None; 4]);
        for (at, (step, kind)) in earlier.iter().enumerate() {
            let number = match step {
                Step::Constant(bytes) => &bytes[..],
                Step::Input(input) if inputs[*input].kind != *kind => return None,
                Step::Input(input) if inputs[*input].strides.iter().all(|&it| it == 0) => {
                    inputs[*input].bytes
                }
                Step::Input(input) if is_dense(sizes, inputs[*input].strides) => {
                    dense[at] = Some(inputs[*input].bytes);
                    continue;
                }
                _ => return None,
            };
            repeat(
                &number[..kind.size()],
                &mut cast_slice_mut(numbers[at].insert([0; GROUP]))[..GROUP * kind.size()],
            );
        }
        step.operands().iter().find(|term| dense[term.0].is_some())?;
        let mut result = room(*kind, len);
        let compute = |(first, out): (usize, &mut [u8])| {
            let operand = |term: Term| {
                let (kind, number) = (earlier[term.0].1, numbers[term.0].as_ref());
                let bytes =
                    dense[term.0].map(|all| &all[first * kind.size()..]).or(number.map(|it| cast_slice(it)));
                Operand { kind, bytes: bytes.unwrap_or_default(), is_uniform: number.is_some() }
            };
            pointwise::apply(step, &operands(step, operand), *kind, out);
        };
        let (share, out) = (
            threads::share(len, step.cost()).next_multiple_of(GROUP),
            typed_mut(&mut result, len * kind.size()),
        );
        match share >= len {
            true => compute((0, out)),
            false => {
                threads::for_each((0..).step_by(share).zip(out.chunks_mut(share * kind.size())), compute)
            }
        }
        Some(result)
    }
}

impl<'a> Pass<'a> {
    fn new(program: &'a Program, sizes: &[usize], inputs: &[View<'a>]) -> Self {
        let inputs: Few<_> = inputs.iter().map(|&view| (view, loops(sizes, view.strides))).collect();
        let (steps, len) = (&program.steps, count(sizes).max(1));
        let shortest = inputs.iter().map(|(_, loops)| loops[0].0).filter(|&run| run > 1).min().unwrap_or(len);
        let is_long = shortest >= LONG_ROW && shortest.is_multiple_of(GROUP);
        let row = if is_long { shortest } else { len };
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
            let (is_uniform, is_fixed) = match *step {
                Step::Input(input) => {
                    let (view, loops) = &inputs[input];
                    assert_eq!(view.kind, *kind, "an input has the type that was declared");
                    let is_fixed = matches!(loops[..], [(1, _) | (_, 0)]);
                    (is_fixed || (loops[0].1 == 0 && loops[0].0.is_multiple_of(row)), is_fixed)
                }
                _ => (operands.clone().all(|it| it.1.is_uniform), operands.clone().all(|it| it.1.is_fixed)),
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
            places.push(Some(Place { slot, is_uniform, is_fixed, output }));
            (slots, widest) = (slots.max(slot + 1), widest.max(kind.size()));
        }
        let varying = slots - places.iter().flatten().filter(|it| it.is_uniform).count();
        let block =
            (1 << (CACHE / widest / varying.max(2)).max(GROUP).ilog2()).min(len.next_multiple_of(GROUP));
        Self { program, inputs, places, slots, block, row, slot: block * widest / size_of::<f32>() + 16 }
    }

    fn compute(&self, range: std::ops::Range<usize>, mut outputs: Few<&mut [u8]>) {
        thread_local!(static SCRATCH: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });
        let (mut scratch, steps) = (SCRATCH.take(), &self.program.steps);
        scratch.resize(scratch.len().max(self.slots * self.slot + 16), 0.0);
        let skip = scratch.as_ptr().addr().wrapping_neg() / size_of::<f32>() % 16;
        // The blocks of the results follow the slots.
        let mut slots: Few<&mut [u8]> =
            scratch[skip..].chunks_mut(self.slot).take(self.slots).map(cast_slice_mut).collect();
        let mut sources: Few<Source> = smallvec![Source::Slot(0); steps.len()];
        let mut next = range.start;
        while next < range.end {
            let (first, len) = (next, self.block.min(range.end - next).min(self.row - next % self.row));
            next += len;
            // Steps work on whole groups, so a ragged block stays in the slots.
            let is_whole = len.is_multiple_of(GROUP);
            slots.truncate(self.slots);
            for (output, kind) in outputs.iter_mut().zip(self.program.output_kinds()) {
                slots.extend(output.split_off_mut(..len * kind.size()));
            }
            for (at, ((step, kind), place)) in steps.iter().zip(&self.places).enumerate() {
                let Some(place) = place.filter(|it| !it.is_fixed || first == range.start) else { continue };
                let slot = place.output.filter(|_| is_whole).map_or(place.slot, |output| self.slots + output);
                let padded = if place.is_uniform { GROUP } else { len.next_multiple_of(GROUP) };
                let own = std::mem::take(&mut slots[slot]);
                let out = &mut own[..padded * kind.size()];
                sources[at] = Source::Slot(slot);
                match *step {
                    Step::Input(input) if place.is_uniform => {
                        let (view, loops) = &self.inputs[input];
                        repeat(&view.bytes[offset(loops, first) * kind.size()..][..kind.size()], out)
                    }
                    Step::Input(input) => match self.lying_together(input, first, len).filter(|_| is_whole) {
                        Some(bytes) => sources[at] = Source::Input(bytes),
                        None => self.gather(input, first, &mut out[..len * kind.size()]),
                    },
                    Step::Constant(bytes) => repeat(&bytes[..kind.size()], out),
                    _ => {
                        let operand = |Term(term)| {
                            let is_uniform = self.places[term].is_some_and(|it| it.is_uniform);
                            Operand { kind: steps[term].1, bytes: sources[term].bytes(&slots), is_uniform }
                        };
                        pointwise::apply(step, &operands(step, operand), *kind, out);
                    }
                }
                slots[slot] = own;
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
            [(run, 1), ..] if first % run + len <= run => offset(loops, first),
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

/// Those that `step` lacks are its first again.
#[inline(always)]
fn operands<'a>(step: &Step, operand: impl Fn(Term) -> Operand<'a>) -> [Operand<'a>; 4] {
    let (terms, mut all) = (step.operands(), [operand(step.operands()[0]); 4]);
    (1..terms.len()).for_each(|at| all[at] = operand(terms[at]));
    all
}

fn is_dense(sizes: &[usize], strides: &[usize]) -> bool {
    let follow =
        |len: usize, (&size, &stride): (&usize, &usize)| (size == 1 || stride == len).then(|| len * size);
    sizes.iter().zip(strides).rev().try_fold(1, follow).is_some()
}

fn repeat(element: &[u8], out: &mut [u8]) {
    match element.len() {
        1 => out.fill(element[0]),
        2 => cast_slice_mut::<_, u16>(out).fill(bytemuck::pod_read_unaligned(element)),
        4 => cast_slice_mut::<_, u32>(out).fill(bytemuck::pod_read_unaligned(element)),
        _ => cast_slice_mut::<_, u64>(out).fill(bytemuck::pod_read_unaligned(element)),
    }
}
