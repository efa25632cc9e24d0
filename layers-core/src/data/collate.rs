//! Turns a list of samples into one batch.

use std::fmt::Debug;

use super::for_each_tuple;
use crate::error::{Result, bail, ensure};
use crate::{Element, Tensor};

/// A sample that [`collate`](super::Dataset::collate) can stack along a new first axis.
///
/// | sample | batch |
/// |---|---|
/// | `Tensor` | `Tensor` of `[n, ..]` |
/// | a number or `bool` | `Tensor` of `[n]`; whole numbers other than `u8` become `i64` |
/// | `Vec` or array of tensor elements | `Tensor` of `[n, length]` |
/// | `String` | `Vec<String>` |
/// | a tuple | the tuple of its parts' batches |
#[diagnostic::on_unimplemented(
    message = "samples of type `{Self}` cannot be collated",
    label = "a sample is a `Tensor`, a number, a `String`, a `Vec` or an array of numbers, or a tuple of those",
    note = "`map` each sample to one of those before `batch`, or implement `Collate` for a type of your own"
)]
pub trait Collate: Sized + Send + 'static {
    /// What a list of these samples becomes.
    type Batch: Send + 'static;

    /// Makes one batch of `samples`.
    fn collate(samples: Vec<Self>) -> Result<Self::Batch>;
}

/// Requires a `property` that all samples share, and gives it.
pub(super) fn common<S, P: PartialEq + Debug>(
    samples: &[S],
    name: &str,
    advice: &str,
    property: impl Fn(&S) -> Result<P>,
) -> Result<P> {
    let Some(first) = samples.first() else { bail!(Data, "cannot collate a batch of no samples") };
    let expected = property(first)?;
    for (index, sample) in samples.iter().enumerate().skip(1) {
        let found = property(sample)?;
        ensure!(
            found == expected,
            Data,
            "the samples of a batch must have one {name}, but its first has {expected:?} and \
             the one at {index} has {found:?}; {advice}"
        );
    }
    Ok(expected)
}

pub(super) fn require_one_dtype(samples: &[Tensor]) -> Result<()> {
    common(samples, "dtype", "convert them with `to_dtype`", |it| Ok(it.dtype())).map(drop)
}

impl Collate for Tensor {
    type Batch = Tensor;

    fn collate(samples: Vec<Tensor>) -> Result<Tensor> {
        common(&samples, "shape", "resize them, or use `collate_padded`", Tensor::sizes)?;
        require_one_dtype(&samples)?;
        Tensor::stack(&samples, 0)
    }
}

impl<T: Element> Collate for Vec<T> {
    type Batch = Tensor;

    fn collate(samples: Vec<Self>) -> Result<Tensor> {
        let length = common(&samples, "length", "use `collate_padded`", |it| Ok(it.len()))?;
        Tensor::from_vec(samples.concat(), [samples.len(), length])
    }
}

impl<T: Element, const N: usize> Collate for [T; N] {
    type Batch = Tensor;

    fn collate(samples: Vec<Self>) -> Result<Tensor> {
        let count = samples.len();
        Tensor::from_vec(samples.into_flattened(), [count, N])
    }
}

impl Collate for String {
    type Batch = Vec<String>;

    fn collate(samples: Vec<String>) -> Result<Vec<String>> {
        Ok(samples)
    }
}

macro_rules! collate_elements {
    ($($element:ty),+) => {$(
        impl Collate for $element {
            type Batch = Tensor;

            fn collate(samples: Vec<Self>) -> Result<Tensor> {
                let count = samples.len();
                Tensor::from_vec(samples, [count])
            }
        }
    )+};
}

collate_elements!(f32, f64, half::f16, half::bf16, i64, u8, bool);

fn collate_as_i64<T: Copy + Debug + TryInto<i64>>(samples: &[T]) -> Result<Tensor> {
    let convert = |&number: &T| match number.try_into() {
        Ok(number) => Ok(number),
        Err(_) => bail!(Data, "cannot collate {number:?}, which is too large for i64"),
    };
    i64::collate(samples.iter().map(convert).collect::<Result<_>>()?)
}

macro_rules! collate_integers {
    ($($integer:ty),+) => {$(
        impl Collate for $integer {
            type Batch = Tensor;

            fn collate(samples: Vec<Self>) -> Result<Tensor> {
                collate_as_i64(&samples)
            }
        }
    )+};
}

collate_integers!(i8, i16, i32, u16, u32, u64, usize);

macro_rules! collate_tuple {
    ($($part:ident $index:tt),+) => {
        impl<$($part: Collate),+> Collate for ($($part,)+) {
            type Batch = ($($part::Batch,)+);

            fn collate(samples: Vec<Self>) -> Result<Self::Batch> {
                let columns: ($(Vec<$part>,)+) = samples.into_iter().collect();
                Ok(($($part::collate(columns.$index)?,)+))
            }
        }
    };
}

for_each_tuple!(collate_tuple);
