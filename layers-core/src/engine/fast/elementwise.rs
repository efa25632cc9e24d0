//! Activations and arithmetic, which keep the format of their input.

use super::affordable;
use super::floats::{Floats, Format, List};
use super::layout::broadcast_sizes;
use crate::engine::{Binary, Raw, Unary};
use layers_kernels::elementwise::{Activation, Arithmetic};
use layers_kernels::{Buffer, threads};

pub(in crate::engine) fn unary(x: &Raw, op: Unary) -> Option<Raw> {
    let activation = match op {
        Unary::Relu => Activation::Relu,
        Unary::Gelu => Activation::Gelu,
        Unary::Sigmoid => Activation::Sigmoid,
        Unary::Tanh => Activation::Tanh,
        _ => return None,
    };
    activate(x, activation)
}

pub(in crate::engine) fn activate(x: &Raw, activation: Activation) -> Option<Raw> {
    let input = Floats::of(x)?;
    let format = input.format();
    let input = input.arranged(&format);
    let output = format.dense(activation.forward(&input));
    let y = output.raw();
    let remembered = if activation.remembers_output() { output } else { input };
    Some(Raw::with_backward(&[x], y, move |gradient, _| {
        let mut gradient = format.gradient(gradient);
        activation.backward(&remembered, gradient.make_mut());
        vec![Some(gradient.raw())]
    }))
}

fn arithmetic(op: Binary) -> Option<Arithmetic> {
    match op {
        Binary::Add => Some(Arithmetic::Add),
        Binary::Sub => Some(Arithmetic::Sub),
        Binary::Mul => Some(Arithmetic::Mul),
        Binary::Div => Some(Arithmetic::Div),
        _ => None,
    }
}

pub(in crate::engine) fn binary(left: &Raw, op: Binary, right: &Raw) -> Option<Raw> {
    let (op, a, b) = (arithmetic(op)?, Floats::of(left)?, Floats::of(right)?);
    let y = combine(op, &a, &b)?;
    let sizes = [List::from(a.sizes()), b.sizes().into()];
    // Only what the backward pass will read is kept alive for it.
    let scales = matches!(op, Arithmetic::Mul | Arithmetic::Div);
    let divisor_or_factor = scales.then(|| b.raw());
    let other =
        (scales && right.is_tracked()).then(|| if op == Arithmetic::Mul { a.raw() } else { y.clone() });
    Some(Raw::with_backward(&[left, right], y, move |gradient, needs| {
        let to_left = match &divisor_or_factor {
            Some(b) if op == Arithmetic::Div => Some(gradient.binary(Binary::Div, b)),
            Some(b) => needs[0].then(|| gradient.binary(Binary::Mul, b)),
            None => Some(gradient.clone()),
        };
        let to_right = needs[1].then(|| {
            let from = to_left.as_ref().filter(|_| op == Arithmetic::Div).unwrap_or(&gradient);
            let sum = Raw::sum_to(
                other.map_or_else(|| from.clone(), |other| from.binary(Binary::Mul, &other)),
                &sizes[1],
            );
            if matches!(op, Arithmetic::Sub | Arithmetic::Div) {
                sum.binary_scalar(Binary::Mul, -1.0)
            } else {
                sum
            }
        });
        vec![to_left.filter(|_| needs[0]).map(|it| Raw::sum_to(it, &sizes[0])), to_right]
    }))
}

fn combine(op: Arithmetic, a: &Floats, b: &Floats) -> Option<Raw> {
    let sizes = broadcast_sizes(a.sizes(), b.sizes());
    affordable(sizes.iter().product::<usize>().saturating_mul(16))?;
    let format = if a.numel() < b.numel() { b } else { a }.broadcast(&sizes).format();
    let commutes = matches!(op, Arithmetic::Add | Arithmetic::Mul);
    let (a, b) = if commutes && a.numel() < b.numel() { (b, a) } else { (a, b) };
    // The kernel repeats the right operand, so its outermost broadcast axes need not be written out.
    let (strides, mut cycle) = (b.broadcast(&sizes).strides(), format.clone());
    format.order.iter().take_while(|&&axis| strides[axis] == 0).for_each(|&axis| cycle.sizes[axis] = 1);
    let (a, b) = (a.broadcast(&sizes).arranged(&format), b.view(&cycle.sizes, &strides, 0).arranged(&cycle));
    Some(format.raw(op.apply(&a, &b)))
}

pub(in crate::engine) fn binary_scalar(x: &Raw, op: Binary, number: f64) -> Option<Raw> {
    let (kernel, input) = (arithmetic(op)?, Floats::of(x)?);
    let format = input.format();
    let y = format.raw(kernel.apply(&input.arranged(&format), &[number as f32]));
    Some(Raw::with_backward(&[x], y, move |gradient, _| {
        vec![Some(if matches!(op, Binary::Add | Binary::Sub) {
            gradient
        } else {
            gradient.binary_scalar(op, number)
        })]
    }))
}

pub(in crate::engine) fn generate(sizes: &[usize], fill: &(dyn Fn(usize, &mut [f32]) + Sync)) -> Raw {
    const LINE: usize = 16;
    let mut values = Buffer::new(sizes.iter().product());
    threads::for_rows(&mut values, LINE, 4, &|first, values| fill(first * LINE, values));
    Format::row_major(sizes).raw(values)
}
