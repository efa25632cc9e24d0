//! Pooling, with channels-last results.

use std::sync::Arc;

use layers_kernels::pool::{Pool, Window};

use super::Format;
use crate::device::{Fused, PoolOptions, Pooling, Raw};

pub(crate) fn pool(x: &Raw, pooling: Pooling, options: PoolOptions, needs_gradient: bool) -> Option<Fused> {
    // A float holds the winner's place in its window, and counts no higher than this.
    let &[batch, channels, height, width] =
        x.tunable().filter(|_| options.kernel[0] * options.kernel[1] <= 1 << 24)?.sizes()
    else {
        return None;
    };
    let count_padding = pooling == Pooling::Average { count_include_pad: true };
    let [rows, columns] = [0, 1].map(|axis| sliding(x.sizes[axis + 2], options, axis, count_padding));
    let (from, to) = (
        Format::channels_last(x.sizes()),
        Format::channels_last(&[batch, channels, rows.len(), columns.len()]),
    );
    let planes = vec![Window { start: 0, count: 1, step: 1, divisor: 1 }];
    let pool = Pool { channels, input: [1, height, width], windows: [planes, rows, columns] };
    let input = from.arrange(x.clone());
    let (y, winners) =
        if pooling == Pooling::Max { pool.max(&input, needs_gradient) } else { (pool.average(&input), None) };
    let (y, kept) = (to.raw(y), Arc::new((pool, winners, from, to)));
    let same = Arc::clone(&kept);
    let backward = move |gradient| {
        let (pool, winners, from, to) = &*kept;
        from.raw(pool.backward(&to.arrange(gradient), winners.as_deref()))
    };
    Some(Fused::linear(y, backward, move |x| {
        let (pool, winners, from, to) = &*same;
        let x = from.arrange(x);
        to.raw(winners.as_ref().map_or_else(|| pool.average(&x), |winners| pool.pick(&x, winners)))
    }))
}

/// The windows along one spatial axis of `size`.
fn sliding(size: usize, options: PoolOptions, axis: usize, count_padding: bool) -> Vec<Window> {
    let PoolOptions { kernel, stride, padding, dilation, ceil_mode } = options;
    let (kernel, stride, padding, step) = (kernel[axis], stride[axis], padding[axis], dilation[axis]);
    let slack = (size + 2 * padding).saturating_sub((kernel - 1) * step + 1);
    let last =
        if ceil_mode { slack.div_ceil(stride).min((size + padding - 1) / stride) } else { slack / stride };
    let window = |origin: usize| {
        let before = padding.saturating_sub(origin).div_ceil(step);
        let within = (size + padding).saturating_sub(origin).div_ceil(step).min(kernel);
        let count = within.saturating_sub(before);
        let divisor = if count_padding { kernel.min(size + 2 * padding - origin) } else { count };
        Window { start: origin + before * step - padding, count, step, divisor }
    };
    (0..=last).map(|index| window(index * stride)).collect()
}
