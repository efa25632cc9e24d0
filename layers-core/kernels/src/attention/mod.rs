//! Scaled dot-product attention, a block of queries at a time, so that memory is linear in the length.
//!
//! The backward pass computes the probabilities again. Results are laid out as `[batch, time, heads, width]`,
//! where merging the heads costs nothing.

mod few;

use std::ops::Range;

use super::axis::{even_size, pieces, product, reach};
use super::gemm::{self, Addend, Matrix, Output, Packed, Right, Shared};
use super::reduce::Carry;
use super::simd::{Vector, vectorized};
use super::typed::Kind;
use super::{Axis, Buffer, Floats, softmax, threads};

/// The most queries in a block.
const BLOCK: usize = if cfg!(test) { 6 } else { 72 };

/// See [`Attention::blind_weight`].
pub const REPLACES: f32 = -1e30;

/// A `[batch, heads, rows, columns]` array with any strides.
#[derive(Clone, Copy)]
pub struct Heads<'a> {
    pub data: Floats<'a>,
    pub strides: [usize; 4],
}

/// The sizes of an attention, none of them zero.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub batch: usize,
    pub heads: usize,
    /// How many consecutive heads of the queries share one of the keys and values.
    pub group: usize,
    pub queries: usize,
    pub keys: usize,
    pub key_width: usize,
    pub value_width: usize,
}

impl<'a> Heads<'a> {
    fn floats(&self) -> &'a [f32] {
        assert!(self.data.kind == Kind::F32, "halves were widened");
        bytemuck::cast_slice(self.data.bytes)
    }

    fn matrix(&self, start: usize, [rows, cols]: [usize; 2]) -> Matrix<'a> {
        Matrix::new(
            self.floats(),
            Axis::new(rows, self.strides[2]).shifted(start),
            Axis::new(cols, self.strides[3]),
        )
    }

    fn check(&self, name: &str, sizes: [usize; 4]) {
        let last = reach::<4>(std::array::from_fn(|axis| (sizes[axis], self.strides[axis])));
        assert!(last < self.data.len(), "the {name} of {sizes:?} reaches outside its storage");
    }
}

pub struct Attention<'a> {
    pub sizes: Sizes,
    pub query: Heads<'a>,
    pub key: Heads<'a>,
    pub value: Heads<'a>,
    /// Added to the scaled scores. Its last stride is one.
    pub mask: Option<Heads<'a>>,
    /// With `first`, query `i` sees only the keys up to `first + i`.
    pub causal: Option<usize>,
    /// Greater than zero.
    pub scale: f32,
    /// The weight of each key for a query that sees none. NaN is for attention that was written out with `masked_fill`, and so also
    /// has a mask at or below [`REPLACES`] take the place of its score, whatever that is.
    pub blind_weight: f32,
}

impl Attention<'_> {
    pub fn forward(&self) -> Buffer {
        self.check();
        if self.is_streamed() {
            return self.streamed();
        }
        let Sizes { batch, heads, queries, key_width, value_width, .. } = self.sizes;
        let mut y = Buffer::new(batch * queries * heads * value_width);
        let out = Shared::new(&mut y);
        // With few heads, their blocks are dealt out in turn, which is fair under a causal mask too.
        let hands = (2 * threads::free()).div_ceil(batch * heads).min(self.blocks().count());
        self.for_tasks(batch * heads * hands, &|task| {
            let head = task / hands;
            let key = Packed::new(&self.shared(self.key, head, key_width).transposed());
            let value = Packed::new(&self.shared(self.value, head, value_width));
            let mut scores = self.scratch();
            for rows in self.blocks().skip(task % hands).step_by(hands) {
                let weights = self.probabilities(head, rows.clone(), &key, &mut scores);
                let value = value.panels().leading(self.seen(&rows), value_width);
                // SAFETY: each block of each head belongs to one task.
                let out = unsafe { self.part(out, head, queries, rows, value_width) };
                gemm::multiply(&weights, Right::Packed(value), Addend::Zero, out);
            }
        });
        y
    }

    /// The gradients of the queries, the keys and the values, each with the heads of the queries.
    pub fn backward(&self, grad: Heads) -> [Buffer; 3] {
        let Sizes { batch, heads, queries, keys, key_width, value_width, .. } = self.sizes;
        self.check();
        grad.check("gradient", [batch, heads, queries, value_width]);
        let mut gradients = [queries * key_width, keys * key_width, keys * value_width]
            .map(|len| Buffer::new(batch * heads * len));
        let [dq, dk, dv] = gradients.each_mut().map(|gradient| Shared::new(gradient));
        self.for_tasks(batch * heads, &|head| {
            let key = self.shared(self.key, head, key_width);
            let (key_columns, key) = (Packed::new(&key.transposed()), Packed::new(&key));
            let value_columns = Packed::new(&self.shared(self.value, head, value_width).transposed());
            let (mut scores, mut slopes) = (self.scratch(), self.scratch());
            // SAFETY: each head belongs to one task, which never holds two parts of one gradient.
            let part = |out, time, rows, width| unsafe { self.part(out, head, time, rows, width) };
            let visible = self.seen(&(0..queries));
            let sums = || {
                part(dk, keys, 0..visible, key_width)
                    .into_rows()
                    .chain(part(dv, keys, 0..visible, value_width).into_rows())
            };
            let mut carry = Carry::new(visible * (key_width + value_width));
            // The last block sees the most keys, so it goes first and the others add to what it wrote.
            for (index, rows) in self.blocks().collect::<Vec<_>>().into_iter().rev().enumerate() {
                carry.before_block(sums());
                let (seen, addend) =
                    (self.seen(&rows), if index == 0 { Addend::Zero } else { Addend::Output });
                let grad = self.matrix(grad, head, rows.clone(), value_width);
                let query = self.matrix(self.query, head, rows.clone(), key_width);
                let weights = self.probabilities(head, rows.clone(), &key_columns, &mut scores);
                gemm::multiply(
                    &weights.transposed(),
                    Right::Plain(&grad),
                    addend,
                    part(dv, keys, 0..seen, value_width),
                );

                let lines = Axis::new(rows.len(), self.stride());
                gemm::multiply(
                    &grad,
                    Right::Packed(value_columns.panels().leading(value_width, seen)),
                    Addend::Zero,
                    Output::new(&mut slopes, lines, seen),
                );
                pull_back(
                    &scores,
                    self.stride(),
                    seen,
                    self.scale,
                    &mut slopes[..rows.len() * self.stride()],
                );
                let slopes = Matrix::new(&slopes, lines, Axis::new(seen, 1));
                gemm::multiply(
                    &slopes,
                    Right::Packed(key.panels().leading(seen, key_width)),
                    Addend::Zero,
                    part(dq, queries, rows, key_width),
                );
                gemm::multiply(
                    &slopes.transposed(),
                    Right::Plain(&query),
                    addend,
                    part(dk, keys, 0..seen, key_width),
                );
            }
            carry.finish(sums());
            for (gradient, width) in [(dk, key_width), (dv, value_width)] {
                part(gradient, keys, visible..keys, width).into_rows().for_each(|unseen| unseen.fill(0.0));
            }
        });
        gradients
    }

    fn check(&self) {
        let Sizes { batch, heads, group, queries, keys, key_width, value_width } = self.sizes;
        assert!(
            heads.is_multiple_of(group) && self.query.data.kind == Kind::F32,
            "the queries are f32, in whole groups"
        );
        assert!([self.key, self.value].iter().all(|it| it.data.kind != Kind::F64), "doubles have no kernel");
        let sizes = [batch, heads, queries, keys, key_width, value_width];
        assert!(!sizes.contains(&0), "a size is zero in {:?}", self.sizes);
        product([batch, heads, queries.max(keys), key_width.max(value_width)]);
        assert!(self.scale > 0.0, "the scale must be above zero, but is {}", self.scale);
        self.query.check("query", [batch, heads, queries, key_width]);
        self.key.check("key", [batch, heads / group, keys, key_width]);
        self.value.check("value", [batch, heads / group, keys, value_width]);
        if let Some(mask) = self.mask {
            assert!(mask.strides[3] == 1 || keys == 1, "the last stride of a mask must be one");
            mask.check("mask", [batch, heads, queries, keys]);
        }
    }

    fn for_tasks(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let share = threads::share(tasks, self.sizes.queries * self.sizes.keys * 8 + 1024);
        threads::run(tasks.div_ceil(share), &|part| (part * share..tasks).take(share).for_each(task));
    }

    fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        pieces(0..self.sizes.queries, even_size(self.sizes.queries, BLOCK, 6))
    }

    /// How many keys any of these queries sees.
    fn seen(&self, rows: &Range<usize>) -> usize {
        self.causal.map_or(usize::MAX, |first| first.saturating_add(rows.end)).min(self.sizes.keys)
    }

    /// The floats in a row of scores: an odd number of cache lines, so that columns spread over the cache.
    fn stride(&self) -> usize {
        (self.sizes.keys.div_ceil(16) | 1) * 16
    }

    fn scratch(&self) -> Buffer {
        Buffer::new(product([self.sizes.queries.min(BLOCK), self.stride()]))
    }

    /// `head` counts those of the queries through the batch, `group` of which share one of `array`.
    fn start(&self, array: Heads, head: usize, row: usize, group: usize) -> usize {
        let [batch, heads, rows, _] = array.strides;
        head / self.sizes.heads * batch + head % self.sizes.heads / group * heads + row * rows
    }

    fn matrix<'a>(&self, array: Heads<'a>, head: usize, rows: Range<usize>, cols: usize) -> Matrix<'a> {
        array.matrix(self.start(array, head, rows.start, 1), [rows.len(), cols])
    }

    /// All the keys or values that a head of the queries meets.
    fn shared<'a>(&self, array: Heads<'a>, head: usize, cols: usize) -> Matrix<'a> {
        array.matrix(self.start(array, head, 0, self.sizes.group), [self.sizes.keys, cols])
    }

    /// Some rows of one head of a result.
    ///
    /// # Safety
    /// As for [`Shared::part`].
    unsafe fn part<'a>(
        &self,
        out: Shared<'a>,
        head: usize,
        time: usize,
        rows: Range<usize>,
        width: usize,
    ) -> Output<'a> {
        let heads = self.sizes.heads;
        let start = ((head / heads * time + rows.start) * heads + head % heads) * width;
        // SAFETY: the caller's promise.
        unsafe { out.part(Axis::new(rows.len(), heads * width).shifted(start), width) }
    }

    /// Scales `scores`, and adds the first of `mask`.
    #[inline(always)]
    fn mask_row<V: Vector>(&self, mask: &[f32], scores: &mut [f32]) {
        let limit = V::splat(if self.blind_weight.is_nan() { REPLACES.next_up() } else { f32::NEG_INFINITY });
        for at in V::starts(scores.len()) {
            let term = V::load(&mask[..scores.len()], at);
            V::select(term.less(limit), term, V::load(scores, at).mul_add(V::splat(self.scale), term))
                .store(scores, at);
        }
    }

    /// How much each query of a block attends to each key that the block sees.
    fn probabilities<'a>(
        &self,
        head: usize,
        rows: Range<usize>,
        key: &Packed,
        scores: &'a mut [f32],
    ) -> Matrix<'a> {
        let (seen, lines) = (self.seen(&rows), Axis::new(rows.len(), self.stride()));
        let query = self.matrix(self.query, head, rows.clone(), self.sizes.key_width);
        let key = key.panels().leading(self.sizes.key_width, seen);
        gemm::multiply(&query, Right::Packed(key), Addend::Zero, Output::new(scores, lines, seen));
        normalise(self, head, rows, scores);
        Matrix::new(scores, lines, Axis::new(seen, 1))
    }
}

vectorized!(
    /// Turns a block of scores into probabilities.
    fn normalise<V>(attention: &Attention, head: usize, rows: Range<usize>, scores: &mut [f32]) {
        let (seen, stride) = (attention.seen(&rows), attention.stride());
        let (whole, scores) = (seen.next_multiple_of(V::LANES), &mut scores[..rows.len() * stride]);
        // Each step goes over all the rows, so that one row's latency is hidden behind the next.
        let mut per_row = [0.0; BLOCK];
        for ((query, row), largest) in rows.zip(scores.chunks_exact_mut(stride)).zip(&mut per_row) {
            if let Some(mask) = attention.mask {
                attention
                    .mask_row::<V>(&mask.floats()[attention.start(mask, head, query, 1)..], &mut row[..seen]);
            }
            row[attention.seen(&(query..query + 1))..whole].fill(f32::NEG_INFINITY);
            let found = softmax::largest::<V>(&row[..whole]);
            *largest = if found == f32::NEG_INFINITY { 0.0 } else { found };
        }
        let scale = if attention.mask.is_some() { 1.0 } else { attention.scale };
        for (row, value) in scores.chunks_exact_mut(stride).zip(&mut per_row) {
            *value = softmax::exponentiate::<V>(&mut row[..whole], *value, scale);
        }
        for (row, sum) in scores.chunks_exact_mut(stride).zip(per_row) {
            softmax::rescale::<V>(
                &mut row[..whole],
                if sum == 0.0 { attention.blind_weight } else { 1.0 / sum },
            );
        }
    }
);

vectorized!(
    fn pull_back<V>(probabilities: &[f32], stride: usize, seen: usize, scale: f32, slopes: &mut [f32]) {
        for (probabilities, slopes) in probabilities.chunks_exact(stride).zip(slopes.chunks_exact_mut(stride))
        {
            softmax::pull_back::<V>(&probabilities[..seen], &mut slopes[..seen], scale);
        }
    }
);
