//! Random numbers. All come from ChaCha on the CPU, so a seed gives the same values on every device.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::op::Definition;
use super::run::Call;
use super::{Graph, Tensor, draw, is_repeating, replayed};
use crate::context::{Key, Part};
use crate::device::{DType, Raw, room_for};
use crate::error::{ErrorKind, Result};
use crate::shape::Shape;

const THREAD_STREAM: Part<ThreadStream> = Part::new(Key::Stream);

/// Counts the calls of [`seed`] on all threads.
static SEEDINGS: AtomicU64 = AtomicU64::new(0);

struct ThreadStream {
    seed: u64,
    /// Made at the first draw, since each step of each sample gets a stream and few use it.
    generator: Option<Box<ChaCha8Rng>>,
    /// How many datasets have taken a seed. They draw none, so reading data changes no weight or noise.
    datasets: u64,
    /// The count of `SEEDINGS` after the last on this thread.
    seeded_at: u64,
    is_temporary: bool,
}

impl ThreadStream {
    fn new(seed: u64) -> Self {
        Self { seed, generator: None, datasets: 0, seeded_at: 0, is_temporary: false }
    }

    fn generator(&mut self) -> &mut ChaCha8Rng {
        self.generator.get_or_insert_with(|| Box::new(ChaCha8Rng::seed_from_u64(self.seed)))
    }
}

/// An unpredictable one.
impl Default for ThreadStream {
    fn default() -> Self {
        use std::hash::BuildHasher;
        Self::new(std::hash::RandomState::new().hash_one(0))
    }
}

/// Seeds this thread's random stream, which [`Tensor::randn`] and the constructors of layers draw from.
///
/// Weights and dropout masks follow from what a layer drew when it was constructed, so seed first. A model that
/// exists, or is rebuilt from a file, gets other masks from [`reseed`](crate::Module::reseed).
/// What a dataset's closures draw follows from the stream of the thread that reads it, whatever the workers.
#[doc(alias = "manual_seed")]
pub fn seed(seed: u64) {
    if is_repeating() {
        return;
    }
    note_seeding();
    let seeded_at = SEEDINGS.fetch_add(1, Ordering::Relaxed) + 1;
    THREAD_STREAM.with(|it| {
        *it = ThreadStream { seeded_at, is_temporary: it.is_temporary, ..ThreadStream::new(seed) };
    });
}

fn note_seeding() {
    Graph::note_hidden_step(
        ErrorKind::Value,
        "`forward` seeds its random numbers, but a graph would draw others in each call; draw them in the constructor, \
         and keep them in a `Buffer`",
    );
}

/// The next number of this thread's stream.
pub(crate) fn draw_seed() -> u64 {
    replayed(|| THREAD_STREAM.with(|it| it.generator().next_u64()))
}

/// Runs `work` with the stream of `seed` in place of this thread's.
pub(crate) fn with_temporary_stream<T>(seed: u64, work: impl FnOnce() -> T) -> T {
    THREAD_STREAM.during(ThreadStream { is_temporary: true, ..ThreadStream::new(seed) }, work).0
}

pub(crate) fn is_stream_temporary() -> bool {
    THREAD_STREAM.with(|it| it.is_temporary)
}

/// The seed of all that one dataset's closures draw.
#[derive(Clone, Copy)]
pub(crate) struct DatasetSeed {
    pub(crate) value: u64,
    taken_at: u64,
}

impl DatasetSeed {
    /// The seed that this thread's next dataset gets.
    pub(crate) fn upcoming() -> Self {
        THREAD_STREAM.with(|it| {
            let mut aside = ChaCha8Rng::from_seed(it.generator().get_seed());
            aside.set_stream(it.datasets.wrapping_add(1));
            // It is saved in a position, and 53 bits are whole in every format.
            Self::of(aside.next_u64() >> 11)
        })
    }

    pub(crate) fn of(value: u64) -> Self {
        Self { value, taken_at: SEEDINGS.load(Ordering::Relaxed) }
    }

    /// One that no seeding of the thread replaces, as ranks must go on sharing it.
    #[cfg(feature = "mpi")]
    pub(crate) fn pinned(value: u64) -> Self {
        Self { value, taken_at: u64::MAX }
    }

    /// This in the place of `old`, and pinned if that is.
    pub(crate) fn succeeding(self, old: Self) -> Self {
        Self { taken_at: self.taken_at.max(old.taken_at), ..self }
    }

    /// Makes the next dataset get another.
    pub(crate) fn take(self) -> Self {
        THREAD_STREAM.with(|it| it.datasets = it.datasets.wrapping_add(1));
        self
    }

    /// Whether this thread has not been seeded since.
    pub(crate) fn is_current(&self) -> bool {
        THREAD_STREAM.with(|it| it.seeded_at <= self.taken_at)
    }
}

/// Where this thread's stream stands.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct ThreadPosition {
    seed: [u8; 32],
    words: u64,
    #[serde(default)]
    datasets: u64,
}

impl ThreadPosition {
    pub(crate) fn current() -> Self {
        THREAD_STREAM.with(|it| Self {
            seed: it.generator().get_seed(),
            words: it.generator().get_word_pos() as u64,
            datasets: it.datasets,
        })
    }

    pub(crate) fn restore(&self) {
        let mut generator = ChaCha8Rng::from_seed(self.seed);
        generator.set_word_pos(self.words.into());
        THREAD_STREAM.with(|it| (it.generator, it.datasets) = (Some(generator.into()), self.datasets));
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Distribution {
    Uniform {
        low: f64,
        high: f64,
    },
    Normal {
        mean: f64,
        std: f64,
    },
    /// Any `i64` that is not negative.
    Bits,
    /// The `i64` positions of the elements, in any order.
    Permutation,
}

impl Distribution {
    pub(super) const UNIT: Self = Self::Uniform { low: 0.0, high: 1.0 };
    pub(super) const STANDARD: Self = Self::Normal { mean: 0.0, std: 1.0 };

    /// Values that depend on `seed` and `draw` alone.
    pub(crate) fn sample(self, sizes: &[usize], seed: u64, draw: u64) -> Raw {
        let mut generator = ChaCha8Rng::seed_from_u64(seed);
        generator.set_stream(draw);
        match self {
            Self::Uniform { low, high } => draw::uniform(sizes, &generator, low as f32, (high - low) as f32),
            Self::Normal { mean, std } => draw::normal(sizes, &generator, mean as f32, std as f32),
            Self::Bits => {
                Raw::collect(std::iter::repeat_with(|| (generator.next_u64() >> 1).cast_signed()), sizes)
            }
            Self::Permutation => {
                let mut positions = room_for(sizes[0]);
                positions.extend(0..sizes[0] as i64);
                positions.shuffle(&mut generator);
                Raw::from_vec(positions, sizes)
            }
        }
    }

    pub(super) fn tensor(self, shape: Shape, stream: Option<&RandomStream>) -> Result<Tensor> {
        let stream = stream.map(|stream| Arc::new(stream.share()));
        let dtype = if matches!(self, Self::Bits | Self::Permutation) { DType::I64 } else { DType::F32 };
        Tensor::run("random", Random { distribution: self, stream }, &[], (shape, dtype))
    }
}

/// A stream moves only if values are made, so not in a symbolic call.
#[derive(Clone, Debug)]
pub(crate) struct Random {
    pub(crate) distribution: Distribution,
    /// `None` for the thread's.
    stream: Option<Arc<RandomStream>>,
}

impl Definition for Random {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.inert(&|_, sizes| {
            let (seed, draw) = self.stream.as_deref().map_or_else(|| (draw_seed(), 0), RandomStream::advance);
            Ok(self.distribution.sample(sizes, seed, draw))
        })
    }
}

/// Random numbers apart from the thread's: a generator to pass around, or a cell's own, as for dropout. As a field it
/// is saved with the model, so a resumed run draws what an unbroken one would.
#[derive(Debug)]
#[doc(alias = "Generator")]
pub struct RandomStream(Arc<(AtomicU64, AtomicU64)>);

#[located]
impl RandomStream {
    /// A stream seeded from the thread's.
    pub fn new() -> Self {
        Self::at((draw_seed(), 0))
    }

    /// The stream of `seed`, whatever the thread's.
    #[doc(alias = "manual_seed")]
    pub fn seeded(seed: u64) -> Self {
        note_seeding();
        Self::at((seed, 0))
    }

    fn advance(&self) -> (u64, u64) {
        replayed(|| (self.0.0.load(Ordering::Relaxed), self.0.1.fetch_add(1, Ordering::Relaxed)))
    }

    /// The stream of a seed after a number of draws.
    pub(crate) fn at((seed, draws): (u64, u64)) -> Self {
        Self(Arc::new((seed.into(), draws.into())))
    }

    /// Takes this and the streams that share it to another [`position`](Self::position).
    pub(crate) fn go_to(&self, (seed, draws): (u64, u64)) {
        self.0.0.store(seed, Ordering::Relaxed);
        self.0.1.store(draws, Ordering::Relaxed);
    }

    pub(crate) fn position(&self) -> (u64, u64) {
        (self.0.0.load(Ordering::Relaxed), self.0.1.load(Ordering::Relaxed))
    }

    /// Another handle to this stream.
    pub(crate) fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    /// Equal for handles to one stream.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl Default for RandomStream {
    fn default() -> Self {
        Self::new()
    }
}
