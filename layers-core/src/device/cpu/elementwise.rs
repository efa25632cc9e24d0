//! Functions of each element, whose results keep the format of their input.

use layers_kernels::elementwise;
use layers_kernels::typed::{Program, Term};
use smallvec::SmallVec;

use super::{Dense, Format};
use crate::device::raw::broadcast_sizes;
use crate::device::{Activation, Binary, Comparison, DType, Device, Fused, List, Raw, Unary};

/// The results of `program` on inputs that broadcast to `sizes`. They have the format of the first that is that large.
pub(crate) fn run(program: &Program, inputs: &[&Raw], sizes: &[usize]) -> SmallVec<[Raw; 2]> {
    if let Some(results) = run_alike(program, inputs, sizes) {
        return results;
    }
    let stride =
        |x: &Raw, axis: usize| (axis + x.rank()).checked_sub(sizes.len()).map_or(0, |own| x.strides()[own]);
    // What every input repeats is computed once.
    let is_repeated = |axis: usize| sizes[axis] > 1 && inputs.iter().all(|x| stride(x, axis) == 0);
    if !inputs.is_empty() && (0..sizes.len()).any(is_repeated) {
        let distinct: Vec<Raw> = inputs.iter().map(|x| x.unrepeated(|_| true)).collect();
        let fewer: List =
            (0..sizes.len()).map(|axis| if is_repeated(axis) { 1 } else { sizes[axis] }).collect();
        return run(program, &Vec::from_iter(&distinct), &fewer).iter().map(|it| it.expand(sizes)).collect();
    }
    let is_whole = |x: &Raw| x.sizes() == sizes && !x.repeats();
    let format = inputs.iter().find(|x| is_whole(x)).map_or_else(|| Format::row_major(sizes), |x| x.format());
    let strides = |x: &Raw| -> List { format.order.iter().map(|&axis| stride(x, axis)).collect() };
    // A transposed input is copied first, since that is done in squares that suit the cache.
    let is_transposed =
        |x: &Raw| is_whole(x) && strides(x).iter().rfind(|&&it| it > 0).is_some_and(|&it| it > 4);
    let copies: Vec<_> = (inputs.iter().enumerate())
        .filter(|(_, x)| x.numel() > 4096 && is_transposed(x))
        .map(|(at, x)| (at, format.copy_of(x)))
        .collect();
    let input = |at: usize| copies.iter().find(|it| it.0 == at).map_or(inputs[at], |it| &it.1);
    let strides: SmallVec<[List; 3]> = (0..inputs.len()).map(|at| strides(input(at))).collect();
    let views: SmallVec<[_; 3]> = strides.iter().enumerate().map(|(at, it)| input(at).view(it)).collect();
    let results = program.run(&format.ordered(sizes), &views).into_iter().zip(program.output_kinds());
    results.map(|(result, kind)| format.of(DType::of_kind(kind), result)).collect()
}

/// The common case, with little to work out: inputs that are single numbers, or else lie as one another and without gaps.
fn run_alike(program: &Program, inputs: &[&Raw], sizes: &[usize]) -> Option<SmallVec<[Raw; 2]>> {
    let first = inputs.iter().find(|x| x.sizes() == sizes).filter(|x| x.has_no_gaps())?;
    let mut views = SmallVec::<[_; 4]>::new();
    for x in inputs {
        let is_alike = x.sizes() == sizes && x.strides() == first.strides();
        views.push(x.view(if is_alike { &[1] } else { (x.numel() == 1).then_some(&[0])? }));
    }
    let mut results = SmallVec::new();
    for (result, kind) in program.run(&[first.numel()], &views).into_iter().zip(program.output_kinds()) {
        results.push(first.laid_out_alike(DType::of_kind(kind), result));
    }
    Some(results)
}

pub(in crate::device) fn map<const N: usize>(
    inputs: [&Raw; N],
    step: &dyn Fn(&mut Program, [Term; N]) -> Term,
) -> Raw {
    let mut program = Program::default();
    let terms = inputs.map(|x| program.input(x.dtype.kind()));
    let result = step(&mut program, terms);
    program.output(result);
    run(&program, &inputs, &broadcast_sizes(inputs.map(Raw::sizes))).swap_remove(0)
}

pub(in crate::device) fn cast(x: &Raw, to: DType) -> Raw {
    if (x.dtype, to) == (DType::Bool, DType::U8) {
        return Raw { dtype: to, cache: None, ..x.clone() };
    }
    map([x], &|program, [x]| program.convert(x, to.kind()))
}

pub(in crate::device) fn unary(x: &Raw, op: Unary) -> Raw {
    map([x], &|program, [x]| program.unary(op, x))
}

pub(in crate::device) fn binary(left: &Raw, op: Binary, right: &Raw) -> Raw {
    map([left, right], &|program, operands| program.binary(op, operands))
}

pub(in crate::device) fn compare(left: &Raw, op: Comparison, right: &Raw) -> Raw {
    map([left, right], &|program, operands| program.compare(op, operands))
}

pub(in crate::device) fn choose(mask: &Raw, yes: &Raw, no: &Raw) -> Raw {
    map([yes, no, mask], &|program, [yes, no, mask]| program.choose(mask, [yes, no]))
}

/// Whether `sums` could become `keep * sums + share * terms` where they are.
pub(in crate::device) fn blend_in_place(sums: &mut Raw, terms: &Raw, [keep, share]: [f64; 2]) -> bool {
    if sums.device() != Device::Cpu || !matches!(sums.dtype, DType::F32 | DType::F64) || sums.numel() == 0 {
        return false;
    }
    let (strides, kind) = (sums.format().strides(), sums.dtype.kind());
    let is_alike =
        sums.strides() == &strides[..] && terms.strides() == &strides[..] && terms.dtype == sums.dtype;
    let blend = |sums| elementwise::blend(kind, sums, Dense(terms.clone()).bytes(), [keep, share]);
    is_alike && sums.unique_bytes().map(blend).is_some()
}

impl Raw {
    /// This as a constant of `program`, if it is one number on the CPU.
    pub(crate) fn as_constant_of(&self, program: &mut Program) -> Option<Term> {
        (self.numel() == 1 && self.device() == Device::Cpu)
            .then(|| program.constant(self.dtype.kind(), Dense(self.clone()).bytes()))
    }
}

pub(crate) fn activate(x: &Raw, activation: Activation) -> Option<Fused> {
    let format = x.real().filter(|x| x.dtype != DType::F64)?.format();
    let input = format.arrange(x.clone());
    let y = format.of(x.dtype, activation.forward(input.reals()));
    let remembered = if activation.remembers_output() { Dense(y.clone()) } else { input };
    let backward = move |mut gradient: Raw| {
        activation.backward(remembered.reals(), gradient.reals_in(&format));
        gradient
    };
    Some(match activation.is_piecewise_linear() {
        true => Fused::linear(y, backward.clone(), backward),
        false => Fused::once(y, move |gradient| vec![Some(backward(gradient))]),
    })
}
