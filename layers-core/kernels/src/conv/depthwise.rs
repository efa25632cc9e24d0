//! Convolution in which each channel has a filter of its own. There is at least a vector of channels.

use std::ops::Range;

use super::sweep::Sweep;
use crate::axis::pieces;
use crate::gemm::Shared;
use crate::simd::{Vector, vectorized};
use crate::{Buffer, Finish, reduce, threads};

/// The pixels whose offsets are tabulated at a time.
const BATCH: usize = if cfg!(test) { 11 } else { 96 };
/// The taps that are summed before the sum joins a larger one.
const TAPS: usize = if cfg!(test) { 4 } else { 128 };
/// Enough independent sums to hide the latency of a multiply-add.
const PIXELS: usize = 6;

/// Some pixels of a sweep, all of whose taps are known to be within `source`.
struct Pixels<'a> {
    source: &'a [f32],
    channels: usize,
    taps: &'a [isize],
    /// The place of each tap in the filter.
    weights: &'a [isize],
    origins: Vec<isize>,
    targets: Vec<isize>,
}

impl<'a> Pixels<'a> {
    /// Calls `task` with each batch of the pixels in one of `share`-sized parts.
    fn for_each(sweep: &Sweep, source: &[f32], part: usize, share: usize, task: &mut dyn FnMut(&Pixels)) {
        let channels = sweep.channels[0];
        // Making the matrix checks the bounds.
        sweep.patches(source, 0, channels);
        let taps = sweep.taps(1).table(0..sweep.taps(1).len());
        let weights = sweep.weights((1, 0)).table(0..taps.len());
        let mut pixels = Pixels {
            source,
            channels,
            taps: &taps,
            weights: &weights,
            origins: Vec::new(),
            targets: Vec::new(),
        };
        for batch in pieces(part * share..sweep.origins.len().min((part + 1) * share), BATCH) {
            sweep.origins.tabulate(batch.clone(), &mut pixels.origins);
            sweep.targets.tabulate(batch, &mut pixels.targets);
            task(&pixels);
        }
    }

    /// # Safety
    /// The arguments must come from `origins`, `taps` and `V::whole_starts(channels)`.
    #[inline(always)]
    unsafe fn read<V: Vector>(&self, origin: isize, tap: isize, channel: usize) -> V {
        // SAFETY: `for_each` checked that every channel under every tap is within the source.
        unsafe { V::read(self.source.as_ptr().add(channel).offset(origin + tap)) }
    }
}

/// Each task takes the same share of each of `sweeps`.
pub(super) fn apply(
    sweeps: &[Sweep],
    source: &[f32],
    filter: &[f32],
    bias: Option<&[f32]>,
    finish: Finish,
    out: Shared,
) {
    let count = sweeps.iter().map(|sweep| sweep.origins.len()).sum();
    let parts = usize::div_ceil(count, threads::share(count, filter.len().max(1)));
    threads::run(parts, &|part| {
        for sweep in sweeps {
            let share = sweep.origins.len().div_ceil(parts).next_multiple_of(PIXELS);
            if part * share < sweep.origins.len() {
                Pixels::for_each(sweep, source, part, share, &mut |pixels| {
                    convolve(pixels, filter, bias, finish, out)
                });
            }
        }
    });
}

/// Adds what some taps contribute to one vector of channels of some pixels.
///
/// # Safety
/// As for [`Pixels::read`].
#[inline(always)]
unsafe fn add_taps<V: Vector>(
    pixels: &Pixels,
    origins: [isize; PIXELS],
    channel: usize,
    filter: &[f32],
    taps: Range<usize>,
    mut sums: [V; PIXELS],
) -> [V; PIXELS] {
    for (&index, &tap) in pixels.weights[taps.clone()].iter().zip(&pixels.taps[taps]) {
        let weight = V::load(filter, index as usize * pixels.channels + channel);
        for at in 0..PIXELS {
            // SAFETY: the caller's promise.
            sums[at] = unsafe { pixels.read::<V>(origins[at], tap, channel) }.mul_add(weight, sums[at]);
        }
    }
    sums
}

vectorized!(
    fn convolve<V>(pixels: &Pixels, filter: &[f32], bias: Option<&[f32]>, finish: Finish, out: Shared) {
        let (count, bounds) = (pixels.taps.len(), finish.bounds());
        for (origins, targets) in pixels.origins.chunks(PIXELS).zip(pixels.targets.chunks(PIXELS)) {
            let origins: [isize; PIXELS] = std::array::from_fn(|at| origins[at.min(origins.len() - 1)]);
            for channel in V::whole_starts(pixels.channels) {
                let bias = if let Some(bias) = bias { V::load(bias, channel) } else { V::zero() };
                // SAFETY: the arguments come from where they must.
                let mut sums =
                    unsafe { add_taps(pixels, origins, channel, filter, 0..count.min(TAPS), [bias; PIXELS]) };
                for block in 1..count.div_ceil(TAPS) {
                    let taps = block * TAPS..count.min((block + 1) * TAPS);
                    // SAFETY: as above.
                    let terms =
                        unsafe { add_taps(pixels, origins, channel, filter, taps, [V::zero(); PIXELS]) };
                    for at in 0..PIXELS {
                        sums[at] = sums[at] + terms[at];
                    }
                }
                for (at, sum) in sums.into_iter().enumerate() {
                    if let Some(&target) = targets.get(at) {
                        let sum = finish.bounded(sum, target as usize + channel, bounds);
                        // SAFETY: each target pixel belongs to one task.
                        sum.store(unsafe { out.slice(target as usize + channel, V::LANES) }, 0);
                    }
                }
            }
            for &target in targets.iter().filter(|_| finish.curve().is_some()) {
                // SAFETY: as above.
                finish.bend(unsafe { out.slice(target as usize, pixels.channels) });
            }
        }
    }
);

/// The gradient of the weights, as `[taps, channels]`.
pub(super) fn weight_gradient(sweep: &Sweep, x: &[f32], grad: &[f32]) -> Buffer {
    let (count, size) = (sweep.origins.len(), sweep.taps(sweep.channels[0]).len());
    let share = threads::share(count, size);
    let mut sums = Buffer::zeros(count.div_ceil(share) * size);
    threads::for_each(sums.chunks_mut(size).enumerate(), |(part, sums)| {
        let (mut terms, mut carry) = (Buffer::new(size), reduce::Carry::new(size));
        Pixels::for_each(sweep, x, part, share, &mut |pixels| {
            correlate(pixels, grad, &mut terms);
            carry.before_block([&mut *sums]);
            reduce::accumulate(sums, &terms);
        });
        carry.finish([sums]);
    });
    reduce::column_sums(&sums, size)
}

vectorized!(
    fn correlate<V>(pixels: &Pixels, grad: &[f32], out: &mut [f32]) {
        const TOGETHER: usize = 5;
        for channel in V::whole_starts(pixels.channels) {
            for (group, given) in pixels.taps.chunks(TOGETHER).enumerate() {
                let taps: [isize; TOGETHER] = std::array::from_fn(|at| given[at.min(given.len() - 1)]);
                let mut sums = [V::zero(); TOGETHER];
                for (&origin, &target) in pixels.origins.iter().zip(&pixels.targets) {
                    let grad = V::load(grad, target as usize + channel);
                    for at in 0..TOGETHER {
                        // SAFETY: the arguments come from where they must.
                        sums[at] =
                            unsafe { pixels.read::<V>(origin, taps[at], channel) }.mul_add(grad, sums[at]);
                    }
                }
                for (at, sum) in sums.into_iter().enumerate() {
                    if at < given.len() {
                        sum.store(out, (group * TOGETHER + at) * pixels.channels + channel);
                    }
                }
            }
        }
    }
);
