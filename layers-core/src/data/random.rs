//! Random numbers that are the same in every release, so that a saved position stays valid.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::error::{Result, err};
use crate::tensor::{RandomStream, draw_seed, is_stream_temporary, with_temporary_stream};

/// What a stream is for. Adaptors that are given one seed still draw unrelated numbers.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Shuffle = 1,
    Split = 2,
    Draw = 3,
    Map = 4,
}

/// The random numbers of one sample in one epoch, as [`map_seeded`](super::Dataset::map_seeded)
/// hands them out.
#[derive(Clone, Debug)]
pub struct Random(ChaCha8Rng);

impl Random {
    /// A stream of its own, for use outside a pipeline.
    pub fn new(seed: u64) -> Self {
        Self::keyed(Purpose::Map, seed, 0, 0)
    }

    pub(super) fn keyed(purpose: Purpose, seed: u64, epoch: u64, key: u64) -> Self {
        let words = [purpose as u64, seed, epoch, key];
        Self(ChaCha8Rng::from_seed(std::array::from_fn(|i| words[i / 8].to_le_bytes()[i % 8])))
    }

    /// 64 random bits, such as a seed for another generator.
    pub fn bits(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// A whole number from 0 up to `end`, which is excluded. It is 0 if `end` is.
    pub fn below(&mut self, end: usize) -> usize {
        // The bias is `end / 2^64`, too small for any dataset to show.
        ((u128::from(self.bits()) * end as u128) >> 64) as usize
    }

    /// A number from 0 up to 1, which is excluded.
    pub fn uniform(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// A number from the standard normal distribution.
    pub fn normal(&mut self) -> f64 {
        let radius = (-2.0 * (1.0 - self.uniform()).ln()).sqrt();
        radius * (std::f64::consts::TAU * self.uniform()).cos()
    }

    /// A stream of random tensors, such as noise.
    pub fn tensors(&mut self) -> RandomStream {
        RandomStream::at((self.bits(), 0))
    }

    /// The numbers below `size`, in random order.
    pub(super) fn permutation(&mut self, size: usize) -> Result<Vec<u32>> {
        let too_many = || err!(Memory, "cannot hold an order for {size} samples; use `shuffle_buffer`");
        let end = u32::try_from(size).map_err(|_| too_many())?;
        let mut order = Vec::new();
        order.try_reserve_exact(size).map_err(|_| too_many())?;
        order.extend(0..end);
        for last in (1..size).rev() {
            order.swap(last, self.below(last + 1));
        }
        Ok(order)
    }
}

/// Stands in for the thread's stream while one step of a pipeline runs a user's code.
///
/// An epoch is opened under a stream of its own, from which each step draws one of these. So what a
/// sample draws depends on neither the thread nor the samples before it.
#[derive(Clone, Copy)]
pub(super) struct StepStream(Option<u64>);

impl StepStream {
    /// It is the thread's own where a source's `samples` is called directly, which involves no workers.
    pub(super) fn new() -> Self {
        Self(is_stream_temporary().then(draw_seed))
    }

    pub(super) fn run<T>(self, key: u64, work: impl FnOnce() -> T) -> T {
        match self.0 {
            Some(seed) => with_temporary_stream(mix(seed, key), work),
            None => work(),
        }
    }
}

/// Runs `open` under the stream of one epoch of a dataset.
pub(super) fn in_epoch<T>(seed: u64, epoch: u64, open: impl FnOnce() -> T) -> T {
    with_temporary_stream(mix(seed, epoch), open)
}

/// Folds `salt` into `key` with SplitMix64's finaliser.
pub(super) fn mix(key: u64, salt: u64) -> u64 {
    let mut bits = key.wrapping_add(salt.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
