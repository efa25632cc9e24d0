//! Attention of a few queries, which takes as long as reading the keys and values. Those are read once for all the heads
//! that share them, where they lie and in their own precision, and threads divide them by time.

use bytemuck::cast_slice;

use super::{Attention, Sizes};
use crate::gemm::streamed::{Lines, add_products};
use crate::simd::vectorized;
use crate::{Buffer, softmax, threads};

/// The most queries for which this beats packing.
const MOST_QUERIES: usize = 2;
/// The keys that stay in the nearest cache while each head goes over them.
const SPAN: usize = if cfg!(test) { 5 } else { 96 };

impl Attention<'_> {
    /// Whether keys and values are read where they lie, and so may be halves.
    pub fn is_streamed(&self) -> bool {
        self.sizes.queries <= MOST_QUERIES
            && [self.query, self.key, self.value].iter().all(|it| it.strides[3] == 1)
    }

    /// Each span of keys gives each query its largest score, the sum of its weights, and its weighted values.
    pub(super) fn streamed(&self) -> Buffer {
        let Sizes { batch, heads, group, queries, keys, key_width, value_width } = self.sizes;
        let (spans, note) = (keys.div_ceil(SPAN), value_width + 2);
        // `[batch, span, head, query, note]`.
        let mut notes = Buffer::new(batch * spans * heads * queries * note);
        let (shared, cost) = (heads / group, SPAN.min(keys) * (key_width + value_width) / note);
        threads::for_rows(&mut notes, group * queries * note, cost.max(1), &|first, notes| {
            for (task, notes) in (first..).zip(notes.chunks_mut(group * queries * note)) {
                weigh(
                    self,
                    task / shared / spans * heads + task % shared * group,
                    task / shared % spans * SPAN,
                    notes,
                );
            }
        });
        let mut y = Buffer::zeros(batch * queries * heads * value_width);
        for (row, y) in y.chunks_mut(value_width).enumerate() {
            let (sample, query, head) = (row / heads / queries, row / heads % queries, row % heads);
            let own = notes[((sample * spans * heads + head) * queries + query) * note..]
                .chunks(heads * queries * note);
            let own = own.take(spans).map(|it| (it[0], it[1], &it[2..note]));
            let largest = own.clone().fold(f32::MIN, |largest, it| largest.max(it.0));
            let total: f32 = own.clone().map(|it| (it.0 - largest).exp() * it.1).sum();
            for (peak, _, values) in own {
                let share = if total == 0.0 { self.blind_weight } else { (peak - largest).exp() / total };
                y.iter_mut().zip(values).for_each(|(y, value)| *y += share * value);
            }
        }
        y
    }
}

vectorized!(
    /// The notes of one group of heads, from `first_head`, on the span from `first_key`.
    fn weigh<V>(attention: &Attention, first_head: usize, first_key: usize, notes: &mut [f32]) {
        let Sizes { queries, keys, key_width, value_width, .. } = attention.sizes;
        let [key, value] = [attention.key, attention.value].map(|it| {
            let start = attention.start(it, first_head, first_key, attention.sizes.group);
            Lines {
                kind: it.data.kind,
                bytes: &it.data.bytes[start * it.data.kind.size()..],
                stride: it.strides[2],
                lead: SPAN * it.strides[2] * it.data.kind.size(),
            }
        });
        for (row, note) in notes.chunks_mut(value_width + 2).enumerate() {
            let (head, query, mut scores) = (first_head + row / queries, row % queries, [0.0; SPAN]);
            let scores = &mut scores
                [..attention.seen(&(query..query + 1)).min(keys).saturating_sub(first_key).min(SPAN)];
            note.fill(0.0);
            note[0] = f32::MIN;
            if scores.is_empty() {
                continue;
            }
            let x =
                &cast_slice(attention.query.data.bytes)[attention.start(attention.query, head, query, 1)..];
            add_products(key, true, &x[..key_width], scores);
            match attention.mask {
                Some(mask) => attention.mask_row::<V>(
                    &mask.floats()[attention.start(mask, head, query, 1) + first_key..],
                    scores,
                ),
                None => softmax::rescale::<V>(scores, attention.scale),
            }
            note[0] = softmax::largest::<V>(scores).max(f32::MIN);
            note[1] = softmax::exponentiate::<V>(scores, note[0], 1.0);
            add_products(value, false, scores, &mut note[2..]);
        }
    }
);
