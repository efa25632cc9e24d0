//! Turns sequences of different lengths into one batch with a mask.

use super::collate::{common, require_one_dtype};
use super::{Collate, for_each_tuple};
use crate::error::{Result, ensure};
use crate::tensor::{Graph, Polarity};
use crate::{DType, Element, Tensor, Tensors};

/// A batch of sequences, each filled up at its end to the length of the longest.
#[derive(Clone, Debug)]
pub struct Padded {
    values: Tensor,
    mask: Tensor,
    lengths: Vec<usize>,
}

impl Padded {
    fn new(values: Tensor, mask: Tensor, lengths: Vec<usize>) -> Self {
        Self {
            values: values.padded_as(&mask),
            mask: mask.with_polarity(Some(Polarity::TrueAtData)),
            lengths,
        }
    }

    /// The sequences, as `[n, longest, ..]`.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// `[n, longest]` of `bool`: true at the data, and false at the padding. That suits pooling and
    /// [`AttentionOptions`](crate::nn::AttentionOptions). [`Masked`](crate::nn::Masked) takes its `logical_not`.
    pub fn mask(&self) -> &Tensor {
        &self.mask
    }

    /// The length of each sequence before padding.
    pub fn lengths(&self) -> &[usize] {
        if self.mask.is_symbolic() {
            Graph::note_hidden_step(
                crate::ErrorKind::Symbolic,
                "the graph would keep this batch's values of `Padded::lengths`; compute them as `padded.mask().sum(1)?`",
            );
        }
        &self.lengths
    }
}

impl Tensors for Padded {
    fn map_tensors(&self, replace: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        Self::new(replace(&self.values), replace(&self.mask), self.lengths.clone())
    }

    fn __outline(&self, outline: &mut crate::tensor::Outline) {
        outline.varying = Some("a `Padded`, with its lengths");
        outline.note_hidden(self);
        outline.group("Padded", &|_| {});
    }
}

/// A sample that [`collate_padded`](super::Dataset::collate_padded) can batch.
///
/// A `Tensor`, along its first axis, and a `Vec` of tensor elements become [`Padded`]. Numbers,
/// arrays and strings are batched as by [`Collate`], and tuples part by part.
#[diagnostic::on_unimplemented(
    message = "samples of type `{Self}` cannot be padded",
    label = "a sample is a `Tensor`, a number, a `String`, a `Vec` or an array of numbers, or a tuple of those",
    note = "`map` each sample to one of those before `batch`, or implement `Pad` for a type of your own"
)]
pub trait Pad: Sized + Send + 'static {
    /// What a list of these samples becomes.
    type Batch: Send + 'static;

    /// Makes one batch of `samples`, and fills the gaps with `value`.
    fn collate_padded(samples: Vec<Self>, value: f64) -> Result<Self::Batch>;
}

impl Pad for Tensor {
    type Batch = Padded;

    fn collate_padded(samples: Vec<Tensor>, value: f64) -> Result<Padded> {
        let sizes = samples.iter().map(Tensor::sizes).collect::<Result<Vec<_>>>()?;
        ensure!(
            sizes.iter().all(|sizes| !sizes.is_empty()),
            Data,
            "`collate_padded` pads a tensor's first axis, but a sample has none; give a label as a number, as with \
             `map(|(x, y)| Ok((x, y.item::<i64>()?)))`"
        );
        let advice = "only the first is padded";
        let step = common(&sizes, "shape after the first axis", advice, |sizes| Ok(sizes[1..].to_vec()))?;
        require_one_dtype(&samples)?;
        let dtype = samples[0].dtype();
        let filler = Tensor::from_vec(vec![value], [1])?.to_dtype(dtype)?;
        ensure!(
            !matches!(dtype, DType::I64 | DType::U8 | DType::Bool)
                || filler.to_dtype(DType::F64)?.to_vec::<f64>()? == [value],
            Value,
            "`collate_padded` cannot pad a tensor of {dtype} with {value}"
        );

        let lengths: Vec<usize> = sizes.iter().map(|sizes| sizes[0]).collect();
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let filler = filler.to_le_bytes()?.repeat(step.iter().product());
        let mut bytes = Vec::new();
        for (sample, length) in samples.iter().zip(&lengths) {
            bytes.extend_from_slice(&sample.to_le_bytes()?);
            bytes.extend(filler.repeat(longest - length));
        }
        let values = Tensor::from_le_bytes(&bytes, dtype, &[&[samples.len(), longest], &*step].concat())?;
        let mask = lengths.iter().flat_map(|&length| (0..longest).map(move |at| at < length)).collect();
        let mask = Tensor::from_vec::<bool>(mask, [samples.len(), longest])?;
        Ok(Padded::new(values.collated_from(samples.len()), mask.collated_from(samples.len()), lengths))
    }
}

impl<T: Element> Pad for Vec<T> {
    type Batch = Padded;

    fn collate_padded(samples: Vec<Self>, value: f64) -> Result<Padded> {
        let to_tensor = |sample: Vec<T>| {
            let length = sample.len();
            Tensor::from_vec(sample, [length])
        };
        Tensor::collate_padded(samples.into_iter().map(to_tensor).collect::<Result<_>>()?, value)
    }
}

impl<T: Element, const N: usize> Pad for [T; N] {
    type Batch = Tensor;

    fn collate_padded(samples: Vec<Self>, _: f64) -> Result<Tensor> {
        Self::collate(samples)
    }
}

macro_rules! pad_nothing {
    ($($sample:ty),+) => {$(
        impl Pad for $sample {
            type Batch = <Self as Collate>::Batch;

            fn collate_padded(samples: Vec<Self>, _: f64) -> Result<Self::Batch> {
                Self::collate(samples)
            }
        }
    )+};
}

pad_nothing!(f32, f64, half::f16, half::bf16, bool, i8, i16, i32, i64, u8, u16, u32, u64, usize, String);

macro_rules! pad_tuple {
    ($($part:ident $index:tt),+) => {
        impl<$($part: Pad),+> Pad for ($($part,)+) {
            type Batch = ($($part::Batch,)+);

            fn collate_padded(samples: Vec<Self>, value: f64) -> Result<Self::Batch> {
                let columns: ($(Vec<$part>,)+) = samples.into_iter().collect();
                Ok(($($part::collate_padded(columns.$index, value)?,)+))
            }
        }
    };
}

for_each_tuple!(pad_tuple);
