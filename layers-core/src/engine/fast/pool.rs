//! Pooling, with channels-last results.

use super::floats::{Floats, Format};
use crate::engine::{PoolOptions, Raw};
use layers_kernels::pool::{Pool, Window};

pub(in crate::engine) fn max_pool(x: &Raw, options: PoolOptions) -> Option<Raw> {
    let input = Floats::of(x)?;
    let windows = (0..2).map(|axis| sliding(input.sizes()[axis + 2], options, axis, false)).collect();
    pool(x, input, windows, true)
}

pub(in crate::engine) fn avg_pool(x: &Raw, options: PoolOptions, count_padding: bool) -> Option<Raw> {
    let (input, options) = (Floats::of(x)?, PoolOptions { dilation: [1; 2], ..options });
    let windows = (0..2).map(|axis| sliding(input.sizes()[axis + 2], options, axis, count_padding)).collect();
    pool(x, input, windows, false)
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

/// Takes the maximum or the average of the windows, of which there is a list for each spatial axis.
fn pool(x: &Raw, input: Floats, windows: Vec<Vec<Window>>, max: bool) -> Option<Raw> {
    let from = Format::channels_last(input.sizes());
    let to = Format::channels_last(
        &from.sizes[..2].iter().copied().chain(windows.iter().map(Vec::len)).collect::<Vec<_>>(),
    );
    let whole = || vec![Window { start: 0, count: 1, step: 1, divisor: 1 }];
    let mut pool = Pool { channels: from.sizes[1], input: [1; 3], windows: [whole(), whole(), whole()] };
    for ((dim, windows), &size) in (3 - windows.len()..3).zip(windows).zip(&from.sizes[2..]) {
        (pool.input[dim], pool.windows[dim]) = (size, windows);
    }
    // A float holds the winner's place in its window, and counts no higher than this.
    if pool.windows.iter().filter_map(|windows| windows.iter().map(|it| it.count).max()).product::<usize>()
        > 1 << 24
    {
        return None;
    }
    let input = input.arranged(&from);
    let (y, winners) = if max { pool.max(&input, x.is_tracked()) } else { (pool.average(&input), None) };
    Some(Raw::with_backward(&[x], to.raw(y), move |gradient, _| {
        vec![Some(from.raw(pool.backward(&to.gradient(gradient), winners.as_deref())))]
    }))
}
