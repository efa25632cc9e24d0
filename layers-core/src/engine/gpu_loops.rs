//! Operations along long axes on a GPU, cut into short ones.
//!
//! In Burn's kernels one thread walks a whole axis. That leaves most of a GPU idle, and Mesa's software renderer
//! ends a thread's loops after 65,535 turns without a word, which gives a wrong answer. Burn's gradients walk
//! axes too, so an operation whose gradient would walk a long one gets a gradient of ours.

use super::{Binary, Comparison, ConvOptions, DType, Raw, Reduce};

/// The longest axis that one thread is given. A kernel may turn several loops for each element.
const LONGEST: usize = 1 << 11;

/// The start and length of each short piece of an axis.
fn pieces(length: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..length).step_by(LONGEST).map(move |start| (start, LONGEST.min(length - start)))
}

impl Raw {
    /// Whether this is on a GPU, where `length` is too much for one thread.
    pub(super) fn is_long(&self, length: usize) -> bool {
        length > LONGEST && self.is_on_gpu()
    }

    pub(super) fn reduce_in_stages(&self, op: Reduce, axis: usize) -> Self {
        const ROWS: usize = 256;
        let (mut sizes, dtype) = (self.sizes(), self.dtype());
        let (length, inner) =
            (std::mem::replace(&mut sizes[axis], 1), sizes[axis..].iter().product::<usize>());
        let (outer, columns) = (self.numel() / (length * inner), length / ROWS);
        let stage = if op == Reduce::Mean { Reduce::Sum } else { op };
        let x = self.reshape(&[outer, length, inner]);
        let x = if dtype.is_float() { x.cast(dtype.for_sums()) } else { x };

        let table = x.slice(1, 0, ROWS * columns, 1).reshape(&[outer, ROWS, columns * inner]);
        let mut parts = vec![table.reduce(stage, &[1]).reshape(&[outer, columns, inner])];
        if length % ROWS > 0 {
            parts.push(x.slice(1, ROWS * columns, length % ROWS, 1));
        }
        let total = Self::cat(&parts, 1).reduce(stage, &[1]).reshape(&sizes);
        if op == Reduce::Mean { total.binary_scalar(Binary::Div, length as f64) } else { total }.cast(dtype)
    }

    pub(super) fn arg_extreme_in_stages(&self, axis: usize, largest: bool) -> Self {
        let (x, sizes) = (self.detach(), self.sizes());
        let mut along = vec![1; sizes.len()];
        along[axis] = sizes[axis];
        let positions = Self::from_vec((0_i64..).take(sizes[axis]).collect(), &along).upload(self.device());
        let beyond = Self::full(&[], sizes[axis] as f64, DType::I64, self.device());
        let first = |mask: Self| mask.choose(&positions, &beyond, &sizes).reduce(Reduce::Min, &[axis]);

        let extreme = x.reduce(if largest { Reduce::Max } else { Reduce::Min }, &[axis]);
        let (found, nan) =
            (first(x.compare(Comparison::Equal, &extreme)), first(x.compare(Comparison::NotEqual, &x)));
        nan.compare(Comparison::Less, &beyond).choose(&nan, &found, &found.sizes())
    }

    pub(super) fn cumsum_in_pieces(&self, axis: usize) -> Self {
        let mut parts: Vec<Self> = Vec::new();
        for (start, length) in pieces(self.sizes()[axis]) {
            let sums = self.slice(axis, start, length, 1).cumsum(axis);
            let before = parts.last().map(|part| part.slice(axis, LONGEST - 1, 1, 1));
            parts.push(before.map_or_else(|| sums.clone(), |before| sums.binary(Binary::Add, &before)));
        }
        Self::cat(&parts, axis)
    }

    /// Joins along `axis` what `pick` makes of each piece of this tensor's `own_axis`.
    pub(super) fn pick_in_pieces(&self, own_axis: usize, axis: usize, pick: impl Fn(&Self) -> Self) -> Self {
        let piece = |(start, length)| pick(&self.slice(own_axis, start, length, 1));
        Self::cat(&pieces(self.sizes()[own_axis]).map(piece).collect::<Vec<_>>(), axis)
    }

    pub(super) fn scatter_in_pieces(&self, axis: usize, indices: &Self, values: &Self, add: bool) -> Self {
        pieces(indices.sizes()[axis]).fold(self.clone(), |target, (start, length)| {
            target.scatter(
                axis,
                &indices.slice(axis, start, length, 1),
                &values.slice(axis, start, length, 1),
                add,
            )
        })
    }

    /// For tensors of equal rank.
    pub(super) fn matmul_in_pieces(&self, other: &Self, whole: fn(&Self, &Self) -> Self) -> Self {
        let (a, b, last) = (self.detach(), other.detach(), self.rank() - 1);
        let product =
            |(start, length)| whole(&a.slice(last, start, length, 1), &b.slice(last - 1, start, length, 1));
        let sum = pieces(a.sizes()[last]).map(product).reduce(|sum, more| sum.binary(Binary::Add, &more));
        Self::with_backward(
            &[self, other],
            sum.expect("the inner axis has elements"),
            move |gradient, needs| {
                vec![
                    needs[0].then(|| gradient.matmul(&b.transpose(last - 1, last)).sum_to(&a.sizes())),
                    needs[1].then(|| a.transpose(last - 1, last).matmul(&gradient).sum_to(&b.sizes())),
                ]
            },
        )
    }

    /// Gives this output of a convolution, made with a detached weight and no bias, its bias and its weight's
    /// gradient. Both gradients sum over the whole batch of positions.
    pub(super) fn finish_long_conv(
        &self,
        (input, weight, bias): (&Self, &Self, Option<&Self>),
        options: &ConvOptions,
        transposed: bool,
    ) -> Self {
        let (input, kernel, options) = (input.detach(), weight.sizes().split_off(2), options.clone());
        let output = Self::with_backward(&[self, weight], self.detach(), move |gradient, needs| {
            let (wide, narrow) = if transposed { (&gradient, &input) } else { (&input, &gradient) };
            let of_weight = needs[1].then(|| wide.window_products(narrow, &kernel, &options));
            vec![Some(gradient), of_weight]
        });
        let mut channels = vec![1; self.rank()];
        channels[1] = self.sizes()[1];
        bias.map_or_else(|| output.clone(), |bias| output.binary(Binary::Add, &bias.reshape(&channels)))
    }

    /// The gradient of the weight of a convolution of this tensor, given that of its output: one matrix product
    /// for each place in the kernel.
    fn window_products(&self, gradient: &Self, kernel: &[usize], options: &ConvOptions) -> Self {
        let positions = gradient.sizes().split_off(2);
        let by_group = |x: &Self| {
            let channels = x.sizes()[1];
            x.transpose(0, 1).reshape(&[options.groups, channels / options.groups, x.numel() / channels])
        };
        let mut padded = self.clone();
        for (axis, &(before, after)) in (2..).zip(&options.padding) {
            let zeros = |length| {
                let mut sizes = padded.sizes();
                sizes[axis] = length;
                Self::full(&sizes, 0.0, self.dtype(), self.device())
            };
            if before + after > 0 {
                padded = Self::cat(&[zeros(before), padded.clone(), zeros(after)], axis);
            }
        }
        let gradient = by_group(gradient);
        let product = |mut place: usize| {
            let window = (0..kernel.len()).rev().fold(padded.clone(), |x, axis| {
                let start = place % kernel[axis] * options.dilation[axis];
                place /= kernel[axis];
                x.slice(2 + axis, start, positions[axis], options.stride[axis])
            });
            let product = gradient.matmul(&by_group(&window).transpose(1, 2));
            product.reshape(&[product.numel(), 1])
        };
        Self::cat(&(0..kernel.iter().product()).map(product).collect::<Vec<_>>(), 1)
    }
}
