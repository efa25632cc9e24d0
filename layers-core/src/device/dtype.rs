//! Element types.

use std::convert::identity;
use std::fmt;

use half::{bf16, f16};
use layers_kernels::typed::Kind;
use serde::{Deserialize, Serialize};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// 32-bit floats, the default.
    #[doc(alias = "float32")]
    F32,
    /// 64-bit floats.
    #[doc(alias = "float64")]
    F64,
    /// IEEE 16-bit floats.
    #[doc(alias = "float16")]
    F16,
    /// 16-bit floats with the range of `f32`.
    #[doc(alias = "bfloat16")]
    BF16,
    /// 64-bit signed integers: labels and indices.
    #[doc(alias = "int64")]
    I64,
    /// Bytes: raw images.
    #[doc(alias = "uint8")]
    U8,
    /// Masks.
    Bool,
}

impl DType {
    /// Whether this is a floating-point type. Only those have gradients.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16)
    }

    /// The size of one element.
    pub fn size_in_bytes(self) -> usize {
        self.kind().size()
    }

    /// The type in which sums and products of this one are taken: `f32` for half precision, and else itself.
    pub(crate) fn for_sums(self) -> Self {
        if matches!(self, Self::F16 | Self::BF16) { Self::F32 } else { self }
    }

    pub(super) fn of_kind(kind: Kind) -> Self {
        let all = [Self::F32, Self::F64, Self::F16, Self::BF16, Self::I64, Self::U8, Self::Bool];
        all.into_iter().find(|it| it.kind() == kind).expect("each kind is a dtype's")
    }

    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::F32 => Kind::F32,
            Self::F64 => Kind::F64,
            Self::F16 => Kind::F16,
            Self::BF16 => Kind::BF16,
            Self::I64 => Kind::I64,
            Self::U8 => Kind::U8,
            Self::Bool => Kind::Bool,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A Rust type that a tensor can hold: `f32`, `f64`, [`f16`](struct@f16), [`bf16`], `i64`, `u8` or `bool`. A `u32` is held as `i64`.
#[diagnostic::on_unimplemented(
    message = "a tensor cannot hold `{Self}`",
    note = "use `f32`, `f64`, `f16`, `bf16`, `i64`, `u8` or `bool`; write whole numbers as `0i64`",
    note = "to read a tensor, name the type, as in `item::<f32>()` or `to_vec::<i64>()`"
)]
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The [`DType`] of a tensor of these.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {
        /// The same, but for `bool`: any bits must be a value of it.
        type Stored: bytemuck::Pod + Send + Sync;

        fn into_stored(values: Vec<Self>) -> Vec<Self::Stored>;

        /// Copies elements out of bytes of any alignment.
        fn from_bytes(bytes: &[u8]) -> Vec<Self>;

        /// Adds stored elements to `values`, or gives one that is out of range.
        fn extend(values: &mut Vec<Self>, stored: &[u8]) -> Result<(), i64> {
            values.extend_from_slice(bytemuck::checked::cast_slice(stored));
            Ok(())
        }
    }
}

macro_rules! elements {
    ($($type:ty as $stored:ty: $dtype:ident = $store:expr, $read:expr;)*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Sealed for $type {
            type Stored = $stored;

            fn into_stored(values: Vec<Self>) -> Vec<$stored> {
                $store(values)
            }

            fn from_bytes(bytes: &[u8]) -> Vec<Self> {
                $read(bytes)
            }
        }
    )*};
}

elements! {
    f32 as f32: F32 = identity, bytemuck::pod_collect_to_vec;
    f64 as f64: F64 = identity, bytemuck::pod_collect_to_vec;
    f16 as f16: F16 = identity, bytemuck::pod_collect_to_vec;
    bf16 as bf16: BF16 = identity, bytemuck::pod_collect_to_vec;
    i64 as i64: I64 = identity, bytemuck::pod_collect_to_vec;
    u8 as u8: U8 = identity, <[u8]>::to_vec;
    bool as u8: Bool = |masks: Vec<bool>| masks.into_iter().map(u8::from).collect(),
        |bytes: &[u8]| bytes.iter().map(|&byte| byte != 0).collect();
}

/// Token ids, which a tensor holds as `i64`.
impl Element for u32 {
    const DTYPE: DType = DType::I64;
}

impl sealed::Sealed for u32 {
    type Stored = i64;

    fn into_stored(values: Vec<Self>) -> Vec<i64> {
        values.into_iter().map(i64::from).collect()
    }

    fn from_bytes(bytes: &[u8]) -> Vec<Self> {
        bytemuck::pod_collect_to_vec(bytes)
    }

    fn extend(values: &mut Vec<Self>, stored: &[u8]) -> Result<(), i64> {
        bytemuck::cast_slice(stored)
            .iter()
            .try_for_each(|&it: &i64| Self::try_from(it).map(|it| values.push(it)).or(Err(it)))
    }
}
