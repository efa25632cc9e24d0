//! The engine's tensor: making one, reading it, and changing its type.

use std::any::Any;
use std::sync::Arc;

use burn_backend::{Bytes, FloatDType, IntDType, Scalar, TensorData};
use burn_dispatch::{DispatchTensor, DispatchTensorKind};
use parking_lot::Mutex;

use super::burn::*;
use super::{DType, Device, Element, by_kind};
use crate::error::Result;

/// Data on a device. Clones share storage, which is copied before a write.
///
/// Burn has no tensor without axes, so a single number has the sizes `[1]` here.
#[derive(Clone)]
pub(crate) struct Raw {
    pub(super) tensor: DispatchTensor,
    /// Present on a weight, and replaced by an empty one whenever the weight changes.
    pub(super) cache: Option<Arc<WeightCache>>,
    /// The same values on the CPU, for integers that came to a GPU from there.
    pub(super) mirror: Option<Arc<Self>>,
}

/// Forms of one weight that are costly to make, such as a packed matrix.
pub(super) type WeightCache = Mutex<Vec<Arc<dyn Any + Send + Sync>>>;

pub(super) fn burn_shape(sizes: &[usize]) -> burn_backend::Shape {
    if sizes.is_empty() { vec![1] } else { sizes.to_vec() }.into()
}

impl From<DispatchTensor> for Raw {
    fn from(tensor: DispatchTensor) -> Self {
        Self { tensor, cache: None, mirror: None }
    }
}

impl Raw {
    /// Data on the CPU.
    pub(crate) fn from_vec<T: Element>(values: Vec<T>, sizes: &[usize]) -> Self {
        let data = TensorData::from_bytes(
            Bytes::from_elems(values),
            burn_shape(sizes),
            T::DTYPE.to_burn(Device::Cpu),
        );
        by_kind!(T::DTYPE, float_from_data, int_from_data, bool_from_data, (data, &Device::Cpu.to_burn()))
            .into()
    }

    /// `f32` data on the CPU. Several threads call `fill` with a row-major position and the values from there on.
    pub(crate) fn generate(sizes: &[usize], fill: &(dyn Fn(usize, &mut [f32]) + Sync)) -> Self {
        super::fast::generate(if sizes.is_empty() { &[1] } else { sizes }, fill)
    }

    /// Copies elements of the machine's byte order to the CPU.
    pub(crate) fn from_bytes(bytes: &[u8], dtype: DType, sizes: &[usize]) -> Self {
        fn read<T: Element>(bytes: &[u8], sizes: &[usize]) -> Raw {
            Raw::from_vec(T::from_bytes(bytes), sizes)
        }
        match dtype {
            DType::F32 => read::<f32>(bytes, sizes),
            DType::F64 => read::<f64>(bytes, sizes),
            DType::F16 => read::<half::f16>(bytes, sizes),
            DType::BF16 => read::<half::bf16>(bytes, sizes),
            DType::I64 => read::<i64>(bytes, sizes),
            DType::U8 => read::<u8>(bytes, sizes),
            DType::Bool => read::<bool>(bytes, sizes),
        }
    }

    pub(crate) fn full(sizes: &[usize], value: f64, dtype: DType, device: Device) -> Self {
        let (store, burn_dtype) = (device.bool_store(), dtype.to_burn(device));
        let (shape, device) = (burn_shape(sizes), &device.to_burn());
        match dtype {
            DType::Bool if value == 0.0 => B::bool_zeros(shape, device, store),
            DType::Bool => B::bool_ones(shape, device, store),
            DType::I64 | DType::U8 => {
                B::int_full(shape, Scalar::Int(value as i64), device, burn_dtype.into())
            }
            _ => B::float_full(shape, Scalar::Float(value), device, burn_dtype.into()),
        }
        .into()
    }

    /// A tensor of this one's sizes, type and device.
    pub(crate) fn full_like(&self, value: f64) -> Self {
        Self::full(&self.sizes(), value, self.dtype(), self.device())
    }

    /// The elements, which must be of type `T`.
    pub(crate) fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.with_bytes(T::from_bytes)
    }

    pub(crate) fn sizes(&self) -> Vec<usize> {
        self.tensor.shape().to_vec()
    }

    pub(crate) fn rank(&self) -> usize {
        self.tensor.rank()
    }

    pub(crate) fn numel(&self) -> usize {
        self.tensor.shape().num_elements()
    }

    pub(crate) fn dtype(&self) -> DType {
        DType::from_burn(self.tensor.dtype())
    }

    pub(crate) fn device(&self) -> Device {
        #[cfg(gpu)]
        if let DispatchTensorKind::Cube(tensor) = self.backend() {
            return super::gpu::device_of(&tensor.device());
        }
        Device::Cpu
    }

    pub(super) fn is_on_gpu(&self) -> bool {
        self.device() != Device::Cpu
    }

    /// The backend's own tensor, whether or not it is in a graph.
    pub(super) fn backend(&self) -> &DispatchTensorKind {
        match &self.tensor.kind {
            DispatchTensorKind::Autodiff(inner) => inner,
            kind => kind,
        }
    }

    /// Marks this as a weight whose values have just been set, which kernels may keep forms of.
    pub(crate) fn into_weight(self) -> Self {
        Self { cache: Some(Arc::default()), ..self }
    }

    pub(crate) fn cast(&self, to: DType) -> Self {
        let stored = to.to_burn(self.device());
        let (float, int) = (|| FloatDType::from(stored), || IntDType::from(stored));
        match (self.dtype(), to) {
            (from, _) if from == to => return self.clone(),
            (DType::Bool, DType::I64 | DType::U8) => B::bool_into_int(self.burn(), int()),
            (DType::Bool, _) => B::bool_into_float(self.burn(), float()),
            (_, DType::Bool) => return self.compare(super::Comparison::NotEqual, &self.full_like(0.0)),
            (DType::I64 | DType::U8, DType::I64 | DType::U8) => B::int_cast(self.burn(), int()),
            (DType::I64 | DType::U8, _) => B::int_into_float(self.burn(), float()),
            // The CPU's conversion stops at the ends of the range.
            (_, DType::U8) if self.is_on_gpu() => B::float_into_int(
                B::float_clamp(self.detach().tensor, Scalar::Float(0.0), Scalar::Float(255.0)),
                int(),
            ),
            (_, DType::I64 | DType::U8) => B::float_into_int(self.detach().tensor, int()),
            _ => B::float_cast(self.burn(), float()),
        }
        .into()
    }

    /// A handle for one of Burn's functions to consume.
    pub(super) fn burn(&self) -> DispatchTensor {
        self.tensor.clone()
    }
}
