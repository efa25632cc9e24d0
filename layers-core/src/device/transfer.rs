//! Moving tensors between devices, and reading them.

use super::cpu::Dense;
use super::raw::room_for;
use super::{DType, Device, Element, Raw};
use crate::context::{Key, Part};
use crate::error::{Result, err};

pub(super) const READS: Part<usize> = Part::new(Key::DeviceReads);

/// How often this thread has waited for data from a GPU.
pub fn device_reads() -> usize {
    READS.with(|reads| *reads)
}

impl Raw {
    /// Lends the elements in row-major order and the machine's byte order.
    pub(crate) fn with_bytes<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let host = self.to_device(Device::Cpu)?;
        Ok(read(Device::Cpu.guard(|| Ok(Dense::row_major(host)))?.bytes()))
    }

    /// The elements, which must be of type `T`.
    pub(crate) fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let mut values = Device::Cpu.guard(|| Ok(room_for(self.numel())))?;
        if self.numel() > 0 {
            let read = self.with_bytes(|bytes| T::extend(&mut values, bytes))?;
            read.map_err(|value| {
                err!(Value, "the tensor holds {value}, which is no {}", std::any::type_name::<T>())
            })?;
        }
        Ok(values)
    }

    pub(crate) fn to_device(&self, device: Device) -> Result<Self> {
        if self.device() == device {
            return Ok(self.clone());
        }
        device.require(self.dtype)?;
        device.require_room((self.rank(), self.numel()), self.dtype)?;
        #[cfg(gpu)]
        let host = super::gpu::download(self)?;
        #[cfg(not(gpu))]
        let host = self.clone();
        device.guard(|| Ok(host.upload(device)))
    }

    /// Both conversions, in an order that asks neither device for a type that only the other has.
    pub(crate) fn convert(&self, dtype: DType, device: Device) -> Result<Self> {
        device.require(dtype)?;
        let source = if self.device() == device { self.clone() } else { self.to_device(Device::Cpu)? };
        source.device().guard(|| Ok(source.cast(dtype)))?.to_device(device)
    }

    /// Copies a constant from the CPU to an open device that holds its type.
    pub(super) fn upload(self, device: Device) -> Self {
        match device {
            #[cfg(gpu)]
            Device::Wgpu(_) | Device::Cuda(_) => super::gpu::upload(self, device),
            _ => self,
        }
    }

    /// Has `compute` make a tensor of these sizes and `dtype` on `device`, from inputs there or on the CPU.
    pub(crate) fn compute_on(
        device: Device,
        inputs: &[&Self],
        _result: (&[usize], DType),
        compute: &dyn Fn(&[&Self]) -> Result<Self>,
    ) -> Result<Self> {
        #[cfg(gpu)]
        if device != Device::Cpu {
            return super::gpu::compute_on(device, inputs, _result, compute);
        }
        device.guard(|| compute(inputs))
    }
}
