//! Convolution in up to three dimensions, forward and backward.
//!
//! Images are `[batch, depth, height, width, channels]`. Weights are `[out, in / groups, taps]`.

mod depthwise;
mod sweep;
mod winograd;

use super::gemm::{self, Addend, Matrix, Output, Packed, Right, Shared};
use super::{Axis, Buffer, copy, simd, threads};
use sweep::Sweep;

/// The sizes of a convolution, none of them zero. One of fewer dimensions has leading sizes of one.
#[derive(Clone, Copy, Debug)]
pub struct Conv {
    pub batch: usize,
    pub in_channels: usize,
    pub out_channels: usize,
    pub groups: usize,
    pub input: [usize; 3],
    pub output: [usize; 3],
    pub kernel: [usize; 3],
    pub stride: [usize; 3],
    pub dilation: [usize; 3],
    /// The zeros before the input. Those after it follow from `output`.
    pub padding: [usize; 3],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// A matrix product for each group.
    Product,
    Depthwise,
    Winograd,
}

/// Weights, arranged for one method.
pub enum Filter {
    Product(Vec<Packed>),
    Depthwise(Buffer),
    Winograd(Buffer),
}

impl Conv {
    pub fn method(&self) -> Method {
        if self.group_channels() == [1, 1] && self.groups >= simd::lanes() {
            Method::Depthwise
        } else if winograd::pays(self) {
            Method::Winograd
        } else {
            Method::Product
        }
    }

    /// Arranges weights for [`Self::forward`]. They serve any convolution with the same method and groups.
    pub fn filter(&self, weight: &[f32]) -> Filter {
        match self.method() {
            Method::Winograd => Filter::Winograd(winograd::filter(self, weight, false)),
            _ => self.arrange(weight, &Sweep::forward(self, self.input), false),
        }
    }

    pub fn forward(&self, x: &[f32], filter: &Filter, bias: Option<&[f32]>) -> Buffer {
        let mut y = Buffer::new(self.pixels(self.output) * self.out_channels);
        if let Filter::Winograd(filter) = filter {
            winograd::Tiling::forward(self).apply(x, filter, bias, &mut y);
        } else {
            let padded = sweep::pad_input(self, x);
            self.apply(&Sweep::forward(self, padded.size), padded.floats(), filter, bias, &mut y);
        }
        y
    }

    /// The gradient of the input, which is also the transposed convolution of `grad`.
    pub fn input_gradient(&self, grad: &[f32], weight: &[f32]) -> Buffer {
        let mut dx = Buffer::new(self.pixels(self.input) * self.in_channels);
        if self.method() == Method::Winograd {
            winograd::Tiling::backward(self).apply(
                grad,
                &winograd::filter(self, weight, true),
                None,
                &mut dx,
            );
        } else {
            let (padded, sweeps) = sweep::backward(self, grad);
            for sweep in sweeps {
                self.apply(&sweep, padded.floats(), &self.arrange(weight, &sweep, true), None, &mut dx);
            }
        }
        dx
    }

    pub fn weight_gradient(&self, x: &[f32], grad: &[f32]) -> Buffer {
        let [ins, outs] = self.group_channels();
        let transposed = match self.method() {
            Method::Winograd => winograd::Tiling::forward(self).weight_gradient(x, grad),
            method => {
                let padded = sweep::pad_input(self, x);
                let sweep = Sweep::forward(self, padded.size);
                if method == Method::Depthwise {
                    depthwise::weight_gradient(&sweep, padded.floats(), grad)
                } else {
                    self.weight_products(&sweep, padded.floats(), grad)
                }
            }
        };
        copy::gather(&transposed, &[(self.groups * outs, 1), (ins * self.taps(), self.out_channels)])
    }

    /// The gradient of the weights, as `[in / groups, taps, out]`.
    fn weight_products(&self, sweep: &Sweep, x: &[f32], grad: &[f32]) -> Buffer {
        let ([ins, outs], taps, width) = (self.group_channels(), self.taps(), self.out_channels);
        let mut sums = Buffer::new(ins * taps * width);
        let rows = Axis::nested([(taps, width as isize), (ins, (taps * width) as isize)]);
        let shared = Shared::new(&mut sums);
        self.for_groups(&|group| {
            let grad = Matrix::new(grad, sweep.targets, Axis::new(outs, 1).shifted(group * outs));
            // SAFETY: each group has columns of its own.
            let out = unsafe { shared.part(rows.shifted(group * outs), outs) };
            gemm::multiply(
                &sweep.patches(x, group, ins).transposed(),
                Right::Plain(&grad),
                Addend::Zero,
                out,
            );
        });
        sums
    }

    /// Arranges the taps that `sweep` uses. Going `backward`, input and output channels change roles.
    fn arrange(&self, weight: &[f32], sweep: &Sweep, backward: bool) -> Filter {
        let ([ins, outs], taps) = (self.group_channels(), self.taps());
        if self.method() == Method::Depthwise {
            return Filter::Depthwise(depthwise::filter(weight, sweep.weights((1, 0)), taps));
        }
        let (inputs, outputs) = ((ins, taps as isize), (outs, (ins * taps) as isize));
        let (from, to) = if backward { (outputs, inputs) } else { (inputs, outputs) };
        let pack = |group: &[f32]| Packed::new(&Matrix::new(group, sweep.weights(from), Axis::nested([to])));
        Filter::Product(weight.chunks(outs * ins * taps).map(pack).collect())
    }

    fn apply(&self, sweep: &Sweep, source: &[f32], filter: &Filter, bias: Option<&[f32]>, out: &mut [f32]) {
        let [from, to] = sweep.channels.map(|channels| channels / self.groups);
        let out = Shared::new(out);
        match filter {
            Filter::Product(filters) => self.for_groups(&|group| {
                // SAFETY: each group has columns of its own.
                let out: Output = unsafe { out.part(sweep.targets.shifted(group * to), to) };
                let (filter, bias) =
                    (Right::Packed(filters[group].panels()), Addend::bias(bias).skip(group * to));
                gemm::multiply(&sweep.patches(source, group, from), filter, bias, out);
            }),
            Filter::Depthwise(filter) => depthwise::apply(sweep, source, filter, bias, out),
            Filter::Winograd(_) => unreachable!("Winograd's method does not sweep"),
        }
    }

    /// Divides the groups among the threads if there are enough, and else leaves each product to do so.
    fn for_groups(&self, task: &(dyn Fn(usize) + Sync)) {
        if self.groups < 4 * threads::free() {
            return (0..self.groups).for_each(task);
        }
        // Neighbouring groups share cache lines of the output, so they stay on one thread.
        let share = self.groups.div_ceil(threads::free());
        threads::run(self.groups.div_ceil(share), &|part| {
            (part * share..self.groups).take(share).for_each(task)
        });
    }

    fn group_channels(&self) -> [usize; 2] {
        [self.in_channels / self.groups, self.out_channels / self.groups]
    }

    fn taps(&self) -> usize {
        self.kernel.iter().product()
    }

    fn pixels(&self, size: [usize; 3]) -> usize {
        self.batch * size.iter().product::<usize>()
    }
}
