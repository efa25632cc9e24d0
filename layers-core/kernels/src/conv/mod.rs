//! Convolution in up to three dimensions, forward and backward.
//!
//! Images are `[batch, depth, height, width, channels]`. Weights are `[out, in / groups, taps]`.

mod depthwise;
mod sweep;
mod winograd;

use std::borrow::Cow;

use super::axis::{check_len, product, reach};
use super::gemm::{self, Addend, Matrix, Output, Packed, Right, Shared};
use super::{Axis, Buffer, Finish, copy, reduce, simd, threads};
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
pub struct Filter {
    made_for: (Method, [usize; 4]),
    weights: Arranged,
}

enum Arranged {
    Product(Vec<Packed>),
    /// `[taps, channels]`.
    Depthwise(Buffer),
    Winograd(Buffer),
}

impl Filter {
    pub fn method(&self) -> Method {
        self.made_for.0
    }

    pub fn bytes(&self) -> usize {
        match &self.weights {
            Arranged::Product(groups) => groups.iter().map(Packed::bytes).sum(),
            Arranged::Depthwise(floats) | Arranged::Winograd(floats) => size_of_val(&**floats),
        }
    }
}

impl Conv {
    pub fn method(&self) -> Method {
        self.check();
        if self.group_channels() == [1, 1] && self.groups >= simd::lanes() {
            Method::Depthwise
        } else if winograd::pays(self) {
            Method::Winograd
        } else {
            Method::Product
        }
    }

    /// Arranges weights for [`Self::forward`]. They serve any convolution with the same method, groups,
    /// channels and taps.
    pub fn filter(&self, weight: &[f32]) -> Filter {
        self.filter_for(self.method(), weight)
    }

    /// A filter that serves inputs of any size with no need of `weight`, and is to be kept for long. These sizes are
    /// only the ones that it is best for.
    pub fn lasting_filter(&self, weight: &[f32]) -> Filter {
        let method = match self.method() {
            Method::Depthwise => Method::Depthwise,
            // Its transforms, there and back, must not overflow.
            _ if winograd::pays_if_kept(self) && weight.iter().all(|it| it.abs() < f32::MAX / 64.0) => {
                Method::Winograd
            }
            _ => Method::Product,
        };
        let mut filter = self.filter_for(method, weight);
        match &mut filter.weights {
            Arranged::Product(groups) => groups.iter_mut().for_each(Packed::leave_pool),
            Arranged::Depthwise(floats) | Arranged::Winograd(floats) => floats.leave_pool(),
        }
        filter
    }

    fn filter_for(&self, method: Method, weight: &[f32]) -> Filter {
        self.check_weight(weight);
        let weights = match method {
            Method::Winograd => Arranged::Winograd(winograd::filter(self, weight, false)),
            _ => self.arrange(weight, &Sweep::forward(self, self.input), false),
        };
        Filter { made_for: (method, self.filter_sizes()), weights }
    }

    /// `filter` is made from `weight`, which is read only if Winograd's method meets a value that is not finite. A
    /// [lasting](Self::lasting_filter) one needs none.
    pub fn forward(
        &self,
        x: &[f32],
        weight: Option<&[f32]>,
        filter: &Filter,
        bias: Option<&[f32]>,
        finish: Finish,
    ) -> Buffer {
        self.check();
        let suits = filter.method() != Method::Winograd || winograd::applies(self);
        assert!(
            suits && filter.made_for.1 == self.filter_sizes(),
            "the filter was made for another convolution"
        );
        check_len("input", x, self.input_len());
        weight.inspect(|weight| self.check_weight(weight));
        check_len("bias", bias, self.out_channels);
        check_len("residual", finish.residual, self.output_len());
        let direct = |weights: &Arranged| {
            let mut y = Buffer::new(self.output_len());
            // A weight that is not finite makes NaN of the padding too.
            if let Arranged::Depthwise(filter) = weights
                && reduce::all_finite(filter)
                && let Some(regions) = sweep::unpadded(self)
            {
                depthwise::apply(&regions, x, filter, bias, finish, Shared::new(&mut y));
                return y;
            }
            let padded = sweep::pad_input(self, x);
            self.apply(&Sweep::forward(self, padded.size), padded.floats(), weights, (bias, finish), &mut y);
            y
        };
        let Arranged::Winograd(points) = &filter.weights else { return direct(&filter.weights) };
        winograd::Tiling::forward(self).apply(x, points, bias, finish).unwrap_or_else(|| {
            let weight = weight.map_or_else(|| Cow::Owned(winograd::weight(self, points)), Cow::Borrowed);
            direct(&self.arrange(&weight, &Sweep::forward(self, self.input), false))
        })
    }

    /// The gradient of the input, which is also the transposed convolution of `grad`.
    pub fn input_gradient(&self, grad: &[f32], weight: &[f32]) -> Buffer {
        let method = self.method();
        check_len("gradient", grad, self.output_len());
        self.check_weight(weight);
        if method == Method::Winograd {
            let dx = winograd::Tiling::backward(self).apply(
                grad,
                &winograd::filter(self, weight, true),
                None,
                Finish::default(),
            );
            return dx.unwrap_or_else(|| self.scatter(grad, weight));
        }
        if !reduce::all_finite(weight) {
            return self.scatter(grad, weight);
        }
        let ((padded, sweeps), mut dx) = (sweep::backward(self, grad), Buffer::new(self.input_len()));
        for sweep in sweeps {
            self.apply(
                &sweep,
                padded.floats(),
                &self.arrange(weight, &sweep, true),
                Default::default(),
                &mut dx,
            );
        }
        dx
    }

    pub fn weight_gradient(&self, x: &[f32], grad: &[f32]) -> Buffer {
        let method = self.method();
        check_len("input", x, self.input_len());
        check_len("gradient", grad, self.output_len());
        let tiled =
            (method == Method::Winograd).then(|| winograd::Tiling::forward(self).weight_gradient(x, grad));
        let transposed = tiled.flatten().unwrap_or_else(|| {
            let padded = sweep::pad_input(self, x);
            let sweep = Sweep::forward(self, padded.size);
            if method == Method::Depthwise {
                depthwise::weight_gradient(&sweep, padded.floats(), grad)
            } else {
                self.weight_products(&sweep, padded.floats(), grad)
            }
        });
        let [ins, _] = self.group_channels();
        copy::gather(&transposed, &[(self.out_channels, 1), (ins * self.taps(), self.out_channels)])
    }

    /// Panics unless the sizes agree, and are so small that no offset made from them overflows.
    fn check(&self) {
        let Self {
            batch, in_channels, out_channels, groups, input, output, kernel, stride, dilation, ..
        } = *self;
        let sizes = [[batch, in_channels, out_channels], input, output, kernel, stride, dilation];
        assert!(!sizes.as_flattened().contains(&0), "a size is zero in {self:?}");
        let divided = in_channels.is_multiple_of(groups) && out_channels.is_multiple_of(groups);
        assert!(divided, "the groups do not divide the channels in {self:?}");
        // No padded image is larger than this, going forward or backward.
        let [depth, height, width] = [0, 1, 2].map(|dim| {
            product([stride[dim].max(dilation[dim])]);
            self.last_met(dim).saturating_add(self.padding[dim]).saturating_add(input[dim])
        });
        product([batch, depth, height, width, in_channels.max(out_channels)]);
        product([out_channels, in_channels / groups, self.taps()]);
    }

    fn check_weight(&self, weight: &[f32]) {
        check_len("weight", weight, self.out_channels * self.group_channels()[0] * self.taps());
    }

    fn filter_sizes(&self) -> [usize; 4] {
        [self.groups, self.in_channels, self.out_channels, self.taps()]
    }

    /// The gradient of the input, a tap at a time. The quicker ways put zeros around `grad`, which a weight
    /// that is not finite would turn into NaN.
    fn scatter(&self, grad: &[f32], weight: &[f32]) -> Buffer {
        let ([ins, outs], taps, size) = (self.group_channels(), self.taps(), sweep::padded_size(self));
        let (sweep, strides) =
            (Sweep::forward(self, size), sweep::strides(size, self.in_channels).map(|by| by as usize));
        let mut padded = Buffer::zeros(self.batch * strides[0]);
        for (group, weight) in weight.chunks(outs * ins * taps).enumerate() {
            let grad = Matrix::new(grad, sweep.targets, Axis::new(outs, 1).shifted(group * outs));
            for (tap, offset) in sweep.taps(1).table(0..taps).into_iter().enumerate() {
                let weight =
                    Matrix::new(weight, Axis::new(outs, ins * taps).shifted(tap), Axis::new(ins, taps));
                let out = Output::new(&mut padded, sweep.origins.shifted(offset as usize + group * ins), ins);
                gemm::multiply(&grad, Right::Plain(&weight), Addend::Output, out);
            }
        }
        let first: usize = (0..3).map(|dim| self.padding[dim] * strides[dim + 1]).sum();
        let [d, h, w] = [0, 1, 2].map(|dim| (self.input[dim], strides[dim + 1]));
        copy::gather(&padded[first..], &[(self.batch, strides[0]), d, h, w, (self.in_channels, 1)])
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
    fn arrange(&self, weight: &[f32], sweep: &Sweep, backward: bool) -> Arranged {
        let ([ins, outs], taps) = (self.group_channels(), self.taps());
        if self.method() == Method::Depthwise {
            return Arranged::Depthwise(copy::gather(weight, &[(taps, 1), (self.groups, taps)]));
        }
        let (inputs, outputs) = ((ins, taps as isize), (outs, (ins * taps) as isize));
        let (from, to) = if backward { (outputs, inputs) } else { (inputs, outputs) };
        let pack = |group: &[f32]| Packed::new(&Matrix::new(group, sweep.weights(from), Axis::nested([to])));
        Arranged::Product(weight.chunks(outs * ins * taps).map(pack).collect())
    }

    fn apply(
        &self,
        sweep: &Sweep,
        source: &[f32],
        filter: &Arranged,
        (bias, finish): (Option<&[f32]>, Finish),
        out: &mut [f32],
    ) {
        let [from, to] = sweep.channels.map(|channels| channels / self.groups);
        let out = Shared::new(out);
        match filter {
            Arranged::Product(filters) => self.for_groups(&|group| {
                // SAFETY: each group has columns of its own.
                let out: Output = unsafe { out.part(sweep.targets.shifted(group * to), to) };
                let (filter, bias) = (
                    Right::Packed(filters[group].panels()),
                    Addend::bias(bias.map(|bias| &bias[group * to..][..to])),
                );
                gemm::multiply(&sweep.patches(source, group, from), filter, bias, out.finished(finish));
            }),
            Arranged::Depthwise(filter) => {
                depthwise::apply(std::slice::from_ref(sweep), source, filter, bias, finish, out)
            }
            Arranged::Winograd(_) => unreachable!("Winograd's method does not sweep"),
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
        product(self.kernel)
    }

    /// The last pixel of the padded input that a tap meets.
    fn last_met(&self, dim: usize) -> usize {
        reach([(self.output[dim], self.stride[dim]), (self.kernel[dim], self.dilation[dim])])
    }

    fn input_len(&self) -> usize {
        self.batch * product(self.input) * self.in_channels
    }

    fn output_len(&self) -> usize {
        self.batch * product(self.output) * self.out_channels
    }
}
