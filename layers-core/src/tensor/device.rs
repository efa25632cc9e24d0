//! Which device an operation runs on, and moving tensors.

use super::Tensor;
use super::tape::{Links, Rule};
use crate::device::{DType, Device};
use crate::error::{Result, ensure};

#[located]
impl Tensor {
    /// These values on another device. Gradients flow back across the move.
    ///
    /// # Errors
    ///
    /// If the device is absent or not compiled in, or lacks this tensor's dtype.
    #[doc(alias("to", "cuda", "cpu"))]
    pub fn to_device(&self, device: Device) -> Result<Self> {
        if device == self.device() {
            return Ok(self.clone());
        }
        device.require(self.dtype())?;
        let moved = match self.symbol() {
            Some(id) => Self::from_symbol(id, self.shape(), self.dtype(), device),
            None => Self::from_raw(self.raw("to_device")?.to_device(device)?),
        };
        let moved = Links::of(&[self]).by_rules(moved, &|_| vec![Rule::Same]);
        Ok(moved.hinted_like(self, device)?.with_origin(self.0.origin.clone()))
    }

    /// These values in the dtype and on the device of `other`, by way of the CPU, which has every dtype.
    pub(crate) fn like(&self, other: &Self) -> Result<Self> {
        let via = if self.device() == other.device() { self.device() } else { Device::Cpu };
        self.to_device(via)?.to_dtype(other.dtype())?.to_device(other.device())
    }
}

/// Where the operation `name` makes its output of `dtype`. As in PyTorch, a CPU tensor without axes is a
/// number, which goes wherever it is needed. So does all in a symbolic call, so that a model is summarised and
/// exported in the same way wherever it is.
pub(super) fn common_device(name: &'static str, inputs: &[&Tensor], dtype: DType) -> Result<Device> {
    let Some(device) = inputs.iter().map(|it| it.device()).find(|&it| it != Device::Cpu) else {
        return Ok(Device::Cpu);
    };
    if inputs.iter().any(|it| it.is_symbolic()) {
        return Ok(device);
    }
    for input in inputs {
        let own = input.device();
        ensure!(own == device || (own == Device::Cpu && input.ndims() == 0), Device, name =>
            "got tensors on both {device} and {own}; move the one of {} with `to_device`, or its model with `set_device`",
            input.shape());
    }
    device.require(dtype).map_err(|error| error.context(name))?;
    Ok(device)
}
