//! Weights that are kept in fewer bits than they are computed with, in main memory.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use layers_kernels::quantized::{BLOCK, Bits, PANEL, Quantized};
use serde::{Deserialize, Serialize};

use super::cpu::{self, Dense, Format};
use super::{DType, Device, List, Raw};
use crate::error::{Error, Result, err};

/// How [`quantize`](crate::Adapt::quantize) stores a weight: as GGUF does, in blocks of 32 integers with a scale each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Quantization {
    /// 8.5 bits for each element.
    Q8_0,
    /// 4.5 bits for each element.
    Q4_0,
}

impl Quantization {
    fn bits(self) -> Bits {
        if self == Self::Q8_0 { Bits::Eight } else { Bits::Four }
    }

    /// The sizes of the bytes that hold an array of `sizes`, or why none can. A row is all of one index on the first axis.
    pub(crate) fn stored_sizes(self, sizes: &[usize]) -> Result<[usize; 2], String> {
        let width = sizes.iter().skip(1).try_fold(1_usize, |width, &size| width.checked_mul(size));
        match (sizes, width) {
            ([] | [_], _) => Err("it is no matrix".into()),
            ([0, ..], _) | (_, None | Some(0)) => Err("it is empty".into()),
            ([rows, ..], Some(width)) if width % BLOCK == 0 => {
                Ok([*rows, (width / BLOCK).saturating_mul(self.bits().block_bytes())])
            }
            (_, Some(width)) => Err(format!("its width {width} is no multiple of {BLOCK}")),
        }
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// `Q8_0` or `Q4_0`, in either case.
impl FromStr for Quantization {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = [Self::Q8_0, Self::Q4_0].into_iter().find(|it| it.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| err!(Value, "`{name}` is no quantization; there are Q8_0 and Q4_0"))
    }
}

/// An array that has elements and at least two axes. Clones share it.
#[derive(Clone)]
pub(crate) struct Compact {
    form: Form,
    sizes: List,
    /// Of the values that it stands for.
    dtype: DType,
}

#[derive(Clone)]
enum Form {
    /// Row-major.
    Halves(Raw),
    /// With the first of its rows that this has.
    Blocks(Arc<Quantized>, usize),
}

impl Compact {
    /// `f32` values, if `halves` are a matrix of `f16` or `bf16` on the CPU.
    pub(crate) fn of_halves(halves: &Raw) -> Option<Self> {
        let suits = halves.dtype != halves.dtype.for_sums() && halves.device() == Device::Cpu;
        (suits && halves.rank() > 1 && halves.numel() > 0).then(|| Self {
            form: Form::Halves(Dense::row_major(halves.clone()).into_raw()),
            sizes: halves.sizes.clone(),
            dtype: DType::F32,
        })
    }

    /// `values` are floats on the CPU, of sizes that `kind` can hold. `None` if one is not finite, or too large.
    pub(crate) fn quantized(values: &Raw, kind: Quantization, dtype: DType) -> Option<Self> {
        let dense = Dense::row_major(if values.dtype == DType::F64 {
            values.cast(DType::F32)
        } else {
            values.clone()
        });
        let blocks = Quantized::new(kind.bits(), dense.reals(), values.numel() / values.sizes[0])?;
        Some(Self { form: Form::Blocks(Arc::new(blocks), 0), sizes: values.sizes.clone(), dtype })
    }

    /// From the `bytes` of [`Quantization::stored_sizes`].
    pub(crate) fn of_blocks(bytes: &[u8], kind: Quantization, sizes: &[usize], dtype: DType) -> Self {
        let blocks = Quantized::from_bytes(kind.bits(), bytes, [sizes[0], sizes[1..].iter().product()]);
        Self { form: Form::Blocks(Arc::new(blocks), 0), sizes: sizes.into(), dtype }
    }

    pub(crate) fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn quantization(&self) -> Option<Quantization> {
        let Form::Blocks(blocks, _) = &self.form else { return None };
        Some(if blocks.bits() == Bits::Eight { Quantization::Q8_0 } else { Quantization::Q4_0 })
    }

    /// The same for values of `dtype`, unless it is best for those to be plain.
    pub(crate) fn standing_for(&self, dtype: DType) -> Option<Self> {
        (dtype == self.dtype || self.quantization().is_some()).then(|| Self { dtype, ..self.clone() })
    }

    /// The halves, if that is what it holds.
    pub(crate) fn halves(&self) -> Option<&Raw> {
        if let Form::Halves(halves) = &self.form { Some(halves) } else { None }
    }

    /// The dtype and the sizes of [`stored`](Self::stored).
    pub(crate) fn stored_as(&self) -> (DType, Vec<usize>) {
        match (self.halves(), self.quantization().and_then(|kind| kind.stored_sizes(&self.sizes).ok())) {
            (Some(halves), _) => (halves.dtype, self.sizes.to_vec()),
            (None, sizes) => (DType::U8, sizes.into_iter().flatten().collect()),
        }
    }

    /// What a file holds: the halves, or a row of bytes for each row.
    pub(crate) fn stored(&self) -> Raw {
        match &self.form {
            Form::Halves(halves) => halves.clone(),
            Form::Blocks(blocks, first) => {
                Raw::from_vec(blocks.to_bytes(*first..first + self.sizes[0]), &self.stored_as().1)
            }
        }
    }

    pub(crate) fn expand(&self) -> Raw {
        match &self.form {
            Form::Halves(halves) => halves.clone(),
            Form::Blocks(blocks, first) => {
                Format::row_major(&self.sizes).raw(blocks.expand(self.sizes[0], &|row| first + row))
            }
        }
        .cast(self.dtype)
    }

    /// Some consecutive rows, if they can stay compact.
    pub(crate) fn rows(&self, start: usize, count: usize) -> Option<Self> {
        let form = match &self.form {
            Form::Halves(halves) => Form::Halves(halves.slice(0, start, count, 1)),
            Form::Blocks(blocks, first) => {
                start.is_multiple_of(PANEL).then(|| Form::Blocks(Arc::clone(blocks), first + start))?
            }
        };
        Some(Self { form, sizes: self.with_rows(count), dtype: self.dtype })
    }

    /// The rows at `positions`, which are in range and have one axis.
    pub(crate) fn select(&self, positions: &Raw) -> Raw {
        match &self.form {
            Form::Halves(halves) => halves.select(0, positions),
            Form::Blocks(blocks, first) => {
                let (listed, count) = (Dense::row_major(positions.clone()), positions.numel());
                let rows = listed.positions();
                Format::row_major(&self.with_rows(count))
                    .raw(blocks.expand(count, &|at| first + rows[at] as usize))
            }
        }
        .cast(self.dtype)
    }

    /// As [`Raw::linear`], with this as the weight.
    pub(crate) fn linear(&self, x: &Raw, bias: Option<&Raw>) -> Raw {
        let [outputs, features] = [self.sizes[0], self.sizes[1]];
        let rows = x.reshape(&[x.numel() / features, features]);
        match &self.form {
            Form::Halves(halves) => cpu::linear(&rows, halves, bias).expect("both are on the CPU"),
            Form::Blocks(blocks, first) => {
                let single = |it: &Raw| Dense::row_major(it.cast(DType::F32));
                let product =
                    blocks.multiply(&single(&rows), *first..first + outputs, bias.map(single).as_deref());
                Format::row_major(&[rows.sizes[0], outputs]).raw(product).cast(self.dtype)
            }
        }
    }

    fn with_rows(&self, count: usize) -> List {
        [count].iter().chain(&self.sizes[1..]).copied().collect()
    }
}
