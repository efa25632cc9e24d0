//! A few numbers that tell one content from another.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::random::mix;
use crate::tensor::fresh_id;
use crate::{DType, Device, Result, Tensor};

/// Floats in memory were often computed, and another processor may round them differently.
const TOLERANCE: f64 = 1e-5;
/// The parts of a sample after so many share one sum.
const MAX_PARTS: usize = 8;
/// How many elements of a tensor are copied at a time.
const BLOCK: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Digest {
    /// Of all that is no float.
    checksum: u32,
    /// For each part of a sample, the sum of its floats under random weights, and that of their squares.
    sums: Vec<(f64, f64)>,
    #[serde(skip)]
    floats: u64,
}

impl Digest {
    pub(super) fn agrees(&self, other: &Self) -> bool {
        // Under random signs, rounding errors add up as the root of their squares.
        let is_near =
            |(a, b): (&(f64, f64), &(f64, f64))| (a.0 - b.0).abs() <= TOLERANCE * a.1.max(b.1).sqrt();
        (self.checksum, self.sums.len()) == (other.checksum, other.sums.len())
            && self.sums.iter().zip(&other.sums).all(is_near)
    }

    pub(super) fn has_floats(&self) -> bool {
        self.floats > 0
    }

    pub(super) fn add_bytes(&mut self, bytes: &[u8]) {
        let mut checksum = crc32fast::Hasher::new_with_initial(self.checksum);
        checksum.update(bytes);
        self.checksum = checksum.finalize();
    }

    pub(super) fn add_integer(&mut self, number: i64) {
        self.add_bytes(&number.to_le_bytes());
    }

    pub(super) fn add_text(&mut self, text: &str) {
        self.add_integer(text.len() as i64);
        self.add_bytes(text.as_bytes());
    }

    fn add_float(&mut self, part: usize, value: f64) {
        let part = part.min(MAX_PARTS - 1);
        self.sums.resize(self.sums.len().max(part + 1), (0.0, 0.0));
        self.floats += 1;
        // An infinity, a NaN or a huge stand-in for a missing value would drown the rest.
        if value.abs() < 1e30 {
            let spread = mix(self.floats, 0) as i64 as f64 / i64::MAX as f64;
            self.sums[part].0 += value * (spread + 0.5_f64.copysign(spread));
            self.sums[part].1 += value * value;
        } else {
            self.add_integer(self.floats as i64);
            self.add_integer(if value.is_nan() { 0 } else { value.signum() as i64 });
        }
    }

    pub(super) fn add_tensor(&mut self, part: usize, tensor: &Tensor) -> Result<()> {
        let sizes = tensor.sizes()?;
        sizes.iter().for_each(|size| self.add_integer(*size as i64));
        let (rows, elements) = (sizes.first().copied().unwrap_or(1), sizes.iter().product::<usize>());
        if elements <= BLOCK {
            return self.add_elements(part, tensor);
        }
        let block = BLOCK.div_ceil(elements / rows);
        (0..rows)
            .step_by(block)
            .try_for_each(|first| self.add_elements(part, &tensor.narrow(0, first, block.min(rows - first))?))
    }

    fn add_elements(&mut self, part: usize, tensor: &Tensor) -> Result<()> {
        let tensor = tensor.to_device(Device::Cpu)?;
        if tensor.dtype().is_float() {
            tensor.to_dtype(DType::F64)?.to_vec()?.into_iter().for_each(|value| self.add_float(part, value));
        } else {
            self.add_bytes(&tensor.to_le_bytes()?);
        }
        Ok(())
    }

    /// Adds a tensor, number, text or list of numbers, or a pair of those. Any other type gives `None`.
    ///
    /// A bound on the sample's type would keep users' own types out of `InMemory`.
    pub(super) fn add_sample(&mut self, sample: &dyn Any) -> Option<()> {
        macro_rules! pairs {
            (@row $first:ty, [$($second:ty),+]) => {$(
                if let Some((first, second)) = sample.downcast_ref::<($first, $second)>() {
                    return self.add_part(0, first).and(self.add_part(1, second));
                }
            )+};
            (@rows $seconds:tt $($first:ty),+) => { $(pairs!(@row $first, $seconds);)+ };
            ($($part:ty),+) => { pairs!(@rows [$($part),+] $($part),+) };
        }
        pairs!(Tensor, i64, i32, usize, u8, f32, f64, String, &str, Vec<f32>, Vec<f64>, Vec<i64>, Vec<u8>);
        self.add_part(0, sample)
    }

    fn add_part(&mut self, part: usize, value: &dyn Any) -> Option<()> {
        macro_rules! numbers {
            ($($number:ty),+ => $add:expr) => {$(
                let list = value.downcast_ref::<Vec<$number>>().map(Vec::as_slice);
                if let Some(numbers) = list.or(value.downcast_ref().map(std::slice::from_ref)) {
                    self.add_integer(numbers.len() as i64);
                    numbers.iter().for_each(|number| $add(&mut *self, *number as _));
                    return Some(());
                }
            )+};
        }
        numbers!(i64, i32, usize, u64, u32, u16, u8 => Self::add_integer);
        numbers!(f32, f64 => |digest, value| Self::add_float(digest, part, value));
        match value.downcast_ref::<String>().map(String::as_str).or(value.downcast_ref::<&str>().copied()) {
            Some(text) => self.add_text(text),
            None => self.add_tensor(part, value.downcast_ref()?).ok()?,
        }
        Some(())
    }
}

type Digester = Box<dyn FnOnce() -> Option<Digest> + Send>;

/// A source's digest, if it can have one. It is computed once, when a position is first saved or restored.
#[derive(Clone)]
pub(super) struct Content {
    id: u64,
    digest: Arc<LazyLock<Option<Digest>, Digester>>,
}

impl Content {
    pub(super) fn new(add: impl FnOnce(&mut Digest) -> Option<()> + Send + 'static) -> Self {
        Self::lazy(
            fresh_id(),
            Box::new(move || {
                let mut digest = Digest::default();
                add(&mut digest).map(|()| digest)
            }),
        )
    }

    fn lazy(id: u64, digester: Digester) -> Self {
        Self { id, digest: Arc::new(LazyLock::new(digester)) }
    }

    /// That of every source whose name tells its rows from any others.
    pub(super) fn as_named() -> Self {
        Self::lazy(u64::MAX, Box::new(|| None))
    }

    /// The same, which no longer keeps the source in memory.
    pub(super) fn released(&self, with_digest: bool) -> Self {
        let digest = with_digest.then(|| self.digest().cloned()).flatten();
        Self::lazy(self.id, Box::new(|| digest))
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        self.id == other.id
    }

    pub(super) fn digest(&self) -> Option<&Digest> {
        LazyLock::force(&self.digest).as_ref()
    }
}

/// The digests of a pipeline's sources, each with the source's number.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Digests(Vec<(usize, Digest)>);

impl Digests {
    pub(super) fn of(contents: &[Content]) -> Self {
        Self(
            contents
                .iter()
                .enumerate()
                .filter_map(|(source, it)| Some((source, it.digest()?.clone())))
                .collect(),
        )
    }

    /// Whether no source that both know differs.
    pub(super) fn agree(&self, other: &Self) -> bool {
        let other = |source| other.0.binary_search_by_key(source, |it| it.0).ok().map(|at| &other.0[at].1);
        self.0.iter().all(|(source, digest)| other(source).is_none_or(|other| digest.agrees(other)))
    }
}

/// Up to `count` of the numbers below `size`, evenly spread, with the first and the last.
pub(super) fn spread(size: usize, count: usize) -> impl Iterator<Item = usize> {
    let count = count.min(size);
    (0..count).map(move |index| (index as u128 * (size - 1) as u128 / (count - 1).max(1) as u128) as usize)
}
