//! Moving tensors between devices, and reading them, without waiting for a GPU more often than need be.
//!
//! Integers and masks that go to a GPU keep a *mirror* on the CPU, and so does what is computed from them alone.
//! Checking labels and indices against their range reads the mirror.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;

use burn_backend::{Bytes, Scalar, TensorData};

use super::burn::*;
use super::raw::burn_shape;
use super::{DType, Device, Raw, by_kind};
use crate::error::{Result, err};

/// Up to this many elements, the CPU computes integers in about the time it takes to start a GPU's kernel.
const SMALL: usize = 1 << 14;

thread_local! {
    static READS: Cell<usize> = const { Cell::new(0) };
}

/// How often this thread has waited for data from a GPU.
pub fn device_reads() -> usize {
    READS.get()
}

impl Raw {
    /// Lends the elements in row-major order and the machine's byte order.
    pub(crate) fn with_bytes<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        if self.numel() == 0 {
            return Ok(read(&[]));
        }
        let source = self.mirror.as_deref().unwrap_or(self);
        let (tensor, dtype, device) = (source.detach().tensor, source.dtype(), source.device());
        if device != Device::Cpu {
            READS.set(READS.get() + 1);
        }
        let failed =
            |error: &dyn std::fmt::Display| err!(Device, "cannot read a tensor from {device}: {error}");
        let data = device.guard(|| {
            match dtype {
                DType::Bool => burn_backend::read_sync(B::bool_into_data(tensor)),
                DType::I64 | DType::U8 => burn_backend::read_sync(B::int_into_data(tensor)),
                _ => burn_backend::read_sync(B::float_into_data(tensor)),
            }
            .map_err(|error| failed(&error))
        })?;
        let bytes = data.bytes().read(burn_std::Reader::new()).map_err(|error| failed(&error))?;
        let bytes: Cow<'_, [u8]> = if data.dtype().size() == dtype.size_in_bytes() {
            bytes.into()
        } else {
            bytes.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word) as u8).collect()
        };
        Ok(read(&bytes))
    }

    /// These values on `device`. Gradients flow back.
    pub(crate) fn to_device(&self, device: Device) -> Result<Self> {
        let from = self.device();
        if from == device {
            return Ok(self.clone());
        }
        device.require(self.dtype())?;
        device.require_room((self.rank(), self.numel()), self.dtype())?;
        let host = match self.on_host() {
            Some(host) => host.detach(),
            None => self.with_bytes(|bytes| Self::from_bytes(bytes, self.dtype(), &self.sizes()))?,
        };
        let moved = device.guard(|| Ok(host.upload(device)))?;
        Ok(Self::with_backward(&[self], moved, move |gradient, _| {
            // Burn's backward pass cannot fail in any other way. `gradients` makes it an error again.
            vec![Some(gradient.to_device(from).unwrap_or_else(|error| panic!("{error}")))]
        }))
    }

    /// Both conversions, in an order that asks neither device for a type that only the other has.
    pub(crate) fn convert(&self, dtype: DType, device: Device) -> Result<Self> {
        device.require(dtype)?;
        let source = if self.device() == device { self.clone() } else { self.to_device(Device::Cpu)? };
        source.cast(dtype).to_device(device)
    }

    /// Copies a constant from the CPU to an open device that holds its type.
    pub(super) fn upload(self, device: Device) -> Self {
        let (dtype, sizes) = (self.dtype(), self.sizes());
        if device == Device::Cpu {
            return self;
        } else if self.numel() == 0 {
            return Self::full(&sizes, 0.0, dtype, device);
        }
        let bytes = self.with_bytes(|bytes| match dtype {
            DType::U8 | DType::Bool => Bytes::from_elems(bytes.iter().map(|&byte| u32::from(byte)).collect()),
            _ => Bytes::from_bytes_vec(bytes.to_vec()),
        });
        let bytes = bytes.expect("main memory can be read");
        let data = TensorData::from_bytes(bytes, burn_shape(&sizes), dtype.to_burn(device));
        let tensor =
            by_kind!(dtype, float_from_data, int_from_data, bool_from_data, (data, &device.to_burn()));
        Self { mirror: is_mirrored(dtype, self.numel()).then(|| Arc::new(self)), ..tensor.into() }
    }

    /// The values on the CPU, if they are there without waiting.
    fn on_host(&self) -> Option<&Self> {
        if self.device() == Device::Cpu { Some(self) } else { self.mirror.as_deref() }
    }

    /// Has `compute` make a tensor of these sizes and `dtype` on the GPU `device`, from inputs there or on the CPU.
    pub(crate) fn compute_on(
        device: Device,
        inputs: &[Self],
        (sizes, dtype): (&[usize], DType),
        compute: &mut dyn FnMut(&[Self]) -> Result<Self>,
    ) -> Result<Self> {
        let numel = sizes.iter().product();
        device.require_room((sizes.len(), numel), dtype)?;
        let grows = numel > inputs.iter().map(Self::numel).fold(SMALL, usize::max);
        if is_mirrored(dtype, numel)
            && !grows
            && let Some(hosts) = inputs.iter().map(|it| it.on_host().cloned()).collect::<Option<Vec<_>>>()
        {
            return compute(&hosts)?.to_device(device);
        }
        let inputs = inputs.iter().map(|input| input.to_device(device)).collect::<Result<Vec<_>>>()?;
        device.guard(|| {
            let output = compute(&inputs)?.to_device(device)?;
            // A byte has a whole word here, and would not wrap by itself.
            let wraps = dtype == DType::U8 && numel > 0;
            Ok(if wraps { B::bitwise_and_scalar(output.tensor, Scalar::Int(255)).into() } else { output })
        })
    }
}

/// Many bytes are images, which are better worked on by the GPU. A few may be a step in combining masks.
fn is_mirrored(dtype: DType, numel: usize) -> bool {
    matches!(dtype, DType::I64 | DType::Bool) || (dtype == DType::U8 && numel <= SMALL)
}
