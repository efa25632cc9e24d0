//! Element types.

use std::fmt;

use burn_backend::{BoolStore, DType as BurnDType};
use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use super::Device;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// 32-bit floats, the default.
    F32,
    /// 64-bit floats.
    F64,
    /// IEEE 16-bit floats.
    F16,
    /// 16-bit floats with the range of `f32`.
    BF16,
    /// 64-bit signed integers: labels and indices.
    I64,
    /// Bytes: raw images.
    U8,
    /// Masks.
    Bool,
}

impl Device {
    /// How masks are stored. A shader cannot address a single byte.
    pub(super) fn bool_store(self) -> BoolStore {
        if self == Self::Cpu { BoolStore::Native } else { BoolStore::U32 }
    }
}

impl DType {
    /// Whether this is a floating-point type. Only those have gradients.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16)
    }

    /// The size of one element.
    pub fn size_in_bytes(self) -> usize {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::U8 | Self::Bool => 1,
        }
    }

    pub(super) fn to_burn(self, device: Device) -> BurnDType {
        match self {
            Self::F32 => BurnDType::F32,
            Self::F64 => BurnDType::F64,
            Self::F16 => BurnDType::F16,
            Self::BF16 => BurnDType::BF16,
            Self::I64 => BurnDType::I64,
            Self::U8 if device == Device::Cpu => BurnDType::U8,
            Self::U8 => BurnDType::U32,
            Self::Bool => BurnDType::Bool(device.bool_store()),
        }
    }

    pub(super) fn from_burn(dtype: BurnDType) -> Self {
        match dtype {
            BurnDType::F32 => Self::F32,
            BurnDType::F64 => Self::F64,
            BurnDType::F16 => Self::F16,
            BurnDType::BF16 => Self::BF16,
            BurnDType::I64 => Self::I64,
            BurnDType::U8 | BurnDType::U32 => Self::U8,
            BurnDType::Bool(_) => Self::Bool,
            other => unreachable!("no operation asks the engine for {other:?}"),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A Rust type that a tensor can hold: `f32`, `f64`, [`f16`](struct@f16), [`bf16`], `i64`, `u8` or `bool`.
#[diagnostic::on_unimplemented(
    message = "a tensor cannot hold `{Self}`",
    note = "use `f32`, `f64`, `f16`, `bf16`, `i64`, `u8` or `bool`; write whole numbers as `0i64`"
)]
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The [`DType`] of a tensor of these.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed: bytemuck::NoUninit {
        /// Copies elements out of bytes of any alignment.
        fn from_bytes(bytes: &[u8]) -> Vec<Self>;
    }
}

macro_rules! elements {
    ($($type:ty: $dtype:ident = $read:expr;)*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Sealed for $type {
            fn from_bytes(bytes: &[u8]) -> Vec<Self> {
                $read(bytes)
            }
        }
    )*};
}

elements! {
    f32: F32 = bytemuck::pod_collect_to_vec;
    f64: F64 = bytemuck::pod_collect_to_vec;
    f16: F16 = bytemuck::pod_collect_to_vec;
    bf16: BF16 = bytemuck::pod_collect_to_vec;
    i64: I64 = bytemuck::pod_collect_to_vec;
    u8: U8 = <[u8]>::to_vec;
    bool: Bool = |bytes: &[u8]| bytes.iter().map(|&byte| byte != 0).collect();
}
