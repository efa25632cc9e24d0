//! How a weight is first filled.

use serde::{Deserialize, Serialize};

use super::init_draw::{orthonormal, truncated_normal};
use crate::device::{Binary, DType, Device, Raw};
use crate::error::{Result, bail, ensure};
use crate::tensor::{Distribution, one_of};

/// The distribution that a [`Param`](super::Param) or [`Buffer`](super::Buffer) is filled from at its
/// first use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Init(Rule);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Rule {
    Constant(f64),
    NormalWithZeroRow(usize),
    Uniform {
        low: f64,
        high: f64,
    },
    Normal {
        mean: f64,
        std: f64,
    },
    TruncNormal {
        mean: f64,
        std: f64,
        low: f64,
        high: f64,
    },
    /// A deviation of `gain / sqrt(fan)`. There is no `fan` if the user named an unknown one.
    Scaled {
        gain: f64,
        fan: Option<Fan>,
        normal: bool,
    },
    Orthogonal {
        gain: f64,
    },
}

/// The number of a weight's inputs for each output, the reverse, or their mean.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Fan {
    In,
    Out,
    Mean,
}

#[located]
impl Init {
    /// All zeros.
    #[doc(alias = "zeros_")]
    pub fn zeros() -> Self {
        Self::constant(0.0)
    }

    /// All ones.
    #[doc(alias = "ones_")]
    pub fn ones() -> Self {
        Self::constant(1.0)
    }

    /// `value` everywhere.
    #[doc(alias = "constant_")]
    pub fn constant(value: f64) -> Self {
        Self(Rule::Constant(value))
    }

    /// Uniform between `low` and `high`.
    #[doc(alias = "uniform_")]
    pub fn uniform(low: f64, high: f64) -> Self {
        Self(Rule::Uniform { low, high })
    }

    /// Normal, with this mean and standard deviation.
    #[doc(alias = "normal_")]
    pub fn normal(mean: f64, std: f64) -> Self {
        Self(Rule::Normal { mean, std })
    }

    /// Standard normal, but for one row of zeros: an embedding with a padding index.
    pub(crate) fn normal_with_zero_row(row: usize) -> Self {
        Self(Rule::NormalWithZeroRow(row))
    }

    /// Normal, but only from `low` to `high`, which are values and not numbers of deviations.
    #[doc(alias = "trunc_normal_")]
    pub fn trunc_normal(mean: f64, std: f64, low: f64, high: f64) -> Self {
        Self(Rule::TruncNormal { mean, std, low, high })
    }

    /// Uniform within `±gain * sqrt(6 / (fan_in + fan_out))`, after Glorot and Bengio.
    #[doc(alias = "xavier_uniform_")]
    pub fn xavier_uniform(gain: f64) -> Self {
        Self(Rule::Scaled { gain, fan: Some(Fan::Mean), normal: false })
    }

    /// Normal with a deviation of `gain * sqrt(2 / (fan_in + fan_out))`.
    #[doc(alias = "xavier_normal_")]
    pub fn xavier_normal(gain: f64) -> Self {
        Self(Rule::Scaled { gain, fan: Some(Fan::Mean), normal: true })
    }

    /// Uniform within `±sqrt(6 / ((1 + a²) * fan))`, after He et al. `a` is the negative slope of the
    /// activation, so 0 for ReLU, and `mode` is `"fan_in"` or `"fan_out"`.
    #[doc(alias = "kaiming_uniform_")]
    pub fn kaiming_uniform(a: f64, mode: &str) -> Self {
        Self::kaiming(a, mode, false)
    }

    /// Normal, with the deviation of [`kaiming_uniform`](Self::kaiming_uniform).
    #[doc(alias = "kaiming_normal_")]
    pub fn kaiming_normal(a: f64, mode: &str) -> Self {
        Self::kaiming(a, mode, true)
    }

    fn kaiming(a: f64, mode: &str, normal: bool) -> Self {
        let fan = one_of("kaiming", "mode", mode, &[("fan_in", Fan::In), ("fan_out", Fan::Out)]).ok();
        Self(Rule::Scaled { gain: (2.0 / (1.0 + a * a)).sqrt(), fan, normal })
    }

    /// `gain` times a random matrix with orthonormal rows or columns. Axes after the first are its columns.
    #[doc(alias = "orthogonal_")]
    pub fn orthogonal(gain: f64) -> Self {
        Self(Rule::Orthogonal { gain })
    }

    /// The usual `gain` before `"linear"`, `"sigmoid"`, `"tanh"`, `"relu"`, `"leaky_relu"` or `"selu"`.
    pub fn calculate_gain(nonlinearity: &str) -> Result<f64> {
        let rectifier = |slope: f64| (2.0 / (1.0 + slope * slope)).sqrt();
        let gains = [
            ("linear", 1.0),
            ("conv1d", 1.0),
            ("conv2d", 1.0),
            ("conv3d", 1.0),
            ("conv_transpose1d", 1.0),
            ("conv_transpose2d", 1.0),
            ("conv_transpose3d", 1.0),
            ("sigmoid", 1.0),
            ("tanh", 5.0 / 3.0),
            ("relu", rectifier(0.0)),
            ("leaky_relu", rectifier(0.01)),
            ("selu", 0.75),
        ];
        one_of("calculate_gain", "nonlinearity", nonlinearity, &gains)
    }

    /// Uniform within `±1 / sqrt(fan_in)`: PyTorch's default for linear and convolution layers.
    pub(crate) fn for_fan_in(fan_in: usize) -> Self {
        let bound = if fan_in == 0 { 0.0 } else { (fan_in as f64).sqrt().recip() };
        Self::uniform(-bound, bound)
    }

    pub(crate) fn as_constant(self) -> Option<f64> {
        if let Rule::Constant(value) = self.0 { Some(value) } else { None }
    }

    pub(super) fn fill(self, sizes: &[usize], dtype: DType, seed: u64) -> Result<Raw> {
        let distribution = match self.0 {
            Rule::Constant(value) => return Ok(Raw::full(sizes, value, dtype, Device::Cpu)),
            Rule::NormalWithZeroRow(row) => {
                let mut values = Self::normal(0.0, 1.0).fill(sizes, DType::F32, seed)?.to_vec::<f32>()?;
                let width = sizes.last().map_or(1, |&width| width.max(1));
                values.chunks_mut(width).nth(row).unwrap_or_default().fill(0.0);
                return Ok(Raw::from_vec(values, sizes).cast(dtype));
            }
            Rule::Uniform { low, high } => {
                ensure!(
                    low <= high && (high - low).is_finite(),
                    Value,
                    "cannot fill a weight uniformly from {low} to {high}"
                );
                Distribution::Uniform { low, high }
            }
            Rule::Normal { mean, std } => {
                ensure!(
                    std >= 0.0 && (mean + std).is_finite(),
                    Value,
                    "cannot fill a weight with mean {mean} and deviation {std}"
                );
                Distribution::Normal { mean, std }
            }
            Rule::TruncNormal { mean, std, low, high } => {
                let (from, to) = ((low - mean) / std, (high - mean) / std);
                ensure!(
                    std > 0.0 && (mean + std).is_finite() && from <= to && from < 1e6 && to > -1e6,
                    Value,
                    "cannot fill a weight from {low} to {high} with mean {mean} and deviation {std}"
                );
                let values = truncated_normal(from, to, seed);
                let values = values.map(|value| (mean + std * value).clamp(low, high) as f32);
                return Ok(Raw::collect(values, sizes).cast(dtype));
            }
            Rule::Scaled { gain, fan, normal } => {
                let (rows, columns) = matrix(sizes, gain)?;
                let (fan_in, fan_out) =
                    (columns as f64, (rows * sizes[2..].iter().product::<usize>()) as f64);
                let fan = match fan {
                    Some(Fan::In) => fan_in,
                    Some(Fan::Out) => fan_out,
                    Some(Fan::Mean) => f64::midpoint(fan_in, fan_out),
                    None => {
                        bail!(Value, "the mode of a Kaiming initialiser must be \"fan_in\" or \"fan_out\"")
                    }
                };
                let std = gain.abs() / fan.max(1.0).sqrt();
                let bound = std * 3_f64.sqrt();
                return if normal { Self::normal(0.0, std) } else { Self::uniform(-bound, bound) }
                    .fill(sizes, dtype, seed);
            }
            Rule::Orthogonal { gain } => {
                let (rows, columns) = matrix(sizes, gain)?;
                let (count, length) = (rows.min(columns), rows.max(columns));
                if count == 0 {
                    return Self::zeros().fill(sizes, dtype, seed);
                }
                let vectors = Raw::from_vec(orthonormal(count, length, seed), &[count, length]);
                let matrix = if rows > columns { vectors.transpose(0, 1) } else { vectors };
                return Ok(matrix.binary_scalar(Binary::Mul, gain).cast(dtype).reshape(sizes));
            }
        };
        Ok(distribution.sample(sizes, seed, 0).cast(dtype))
    }
}

/// A weight's first size and the product of the others.
fn matrix(sizes: &[usize], gain: f64) -> Result<(usize, usize)> {
    ensure!(gain.is_finite(), Value, "cannot fill a weight with a gain of {gain}");
    ensure!(
        sizes.len() >= 2,
        Shape,
        "this initialiser needs a weight of at least 2 axes, but it is {sizes:?}"
    );
    Ok((sizes[0], sizes[1..].iter().product()))
}
