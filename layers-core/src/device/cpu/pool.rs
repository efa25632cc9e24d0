//! Pooling, with channels-last results.

use std::sync::Arc;

use layers_kernels::pool::{Pool, Window};

use super::Format;
use crate::device::raw::room_for;
use crate::device::{Fused, PoolOptions, Pooling, Raw};

pub(crate) fn pool(x: &Raw, pooling: Pooling, options: PoolOptions, needs_gradient: bool) -> Option<Fused> {
    let count_padding = pooling == Pooling::Average { count_include_pad: true };
    let windows = |axis: usize| sliding(x.sizes[axis + 2], options, axis, count_padding);
    over(x, &windows, pooling == Pooling::Max, needs_gradient)
}

/// Pools the last two axes of four to `output`, which has no zero.
pub(crate) fn adaptive_pool(
    x: &Raw,
    output: [usize; 2],
    largest: bool,
    needs_gradient: bool,
) -> Option<Fused> {
    let windows = |axis: usize| {
        let (size, parts) = (x.sizes[axis + 2] as u128, output[axis] as u128);
        let window = |index: u128| {
            let (start, end) =
                ((index * size / parts) as usize, ((index + 1) * size).div_ceil(parts) as usize);
            Window { start, count: end - start, step: 1, divisor: end - start }
        };
        let mut windows = room_for(output[axis]);
        windows.extend((0..parts).map(window));
        windows
    };
    over(x, &windows, largest, needs_gradient)
}

/// `windows` gives those of the first or the second spatial axis.
fn over(
    x: &Raw,
    windows: &dyn Fn(usize) -> Vec<Window>,
    largest: bool,
    needs_gradient: bool,
) -> Option<Fused> {
    let (&[batch, channels, height, width], dtype) = (x.real()?.sizes(), x.dtype) else { return None };
    let [rows, columns] = [0, 1].map(windows);
    // A float holds the winner's place in its window, and counts no higher than this.
    let longest = |windows: &[Window]| windows.iter().map(|it| it.count).max().unwrap_or(0);
    if longest(&rows) * longest(&columns) > 1 << 24 {
        return None;
    }
    let (from, to) = (
        Format::channels_last(x.sizes()),
        Format::channels_last(&[batch, channels, rows.len(), columns.len()]),
    );
    let planes = vec![Window { start: 0, count: 1, step: 1, divisor: 1 }];
    let pool = Pool { channels, input: [1, height, width], windows: [planes, rows, columns] };
    let input = from.arrange(x.clone());
    let (y, winners) = if largest {
        pool.max(input.reals(), needs_gradient)
    } else {
        (pool.linear(input.reals(), None), None)
    };
    let (y, kept) = (to.of(dtype, y), Arc::new((pool, winners, from, to)));
    let same = Arc::clone(&kept);
    let backward = move |gradient| {
        let (pool, winners, from, to) = &*kept;
        from.of(dtype, pool.backward(to.arrange(gradient).reals(), winners.as_ref()))
    };
    Some(Fused::linear(y, backward, move |x| {
        let (pool, winners, from, to) = &*same;
        to.of(dtype, pool.linear(from.arrange(x).reals(), winners.as_ref()))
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
