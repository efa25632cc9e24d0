//! Where a tensor lives.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::str::FromStr;

use layers_kernels::OutOfMemory;

use super::DType;
use crate::error::{Error, Result, ensure, err};

/// Where a tensor's data lives and its operations run.
///
/// A device can be named in any build. Moving something to it is an error if its Cargo feature is off or the
/// machine does not have it.
///
/// ```
/// # use layers_core::prelude::*;
/// assert_eq!("wgpu".parse::<Device>()?, Device::Wgpu(0));
/// assert_eq!(Device::Cuda(1).to_string(), "cuda:1");
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors on a GPU
///
/// | cause | what to do |
/// |---|---|
/// | tensors on two devices | Inside `forward`, make constants with `x.new_full(..)`, `x.zeros_like()` or `to_device(x.device())`. A loss with class weights needs its own `set_device`. In arithmetic, a CPU tensor without axes is a number, and goes anywhere. |
/// | a device that is absent, out of range or not compiled in | `is_available` tells beforehand. |
/// | a dtype that the device lacks | `wgpu` has no `f64` or `bf16`, and `f16` only where the driver does. |
/// | a tensor larger than the driver's largest buffer | Use a smaller batch. On a GPU, each `u8` or `bool` takes four bytes. |
/// | a tensor of more than 8 axes | Merge some with `reshape`. |
/// | an index or label out of range | It is checked before the kernel runs, as on the CPU. |
///
/// If `set_device` fails for one of these reasons, nothing has moved. A failure inside the driver, such as a lack of
/// memory, is an error too, but perhaps only when a result is next read.
///
/// # Waiting
///
/// A GPU works through a queue, and reading a tensor waits for it. A hand-written `f32` step reads nothing. A `Trainer`
/// step reads once for each batch, after the backward pass, for the loss and the metrics.
///
/// Integers and masks that come from the CPU keep a copy there, as does what is computed from them alone, so checking
/// labels and indices against their range does not wait. These do wait:
///
/// - indices that were computed from floats on the GPU, as by `argmax`, or broadcast to more than 16,384 elements;
/// - sorting, `topk` and remainders of floats, which run on the CPU;
/// - the binary cross-entropies, which check their range, and attention with a mask of floats, but not of `bool`;
/// - an optimizer's check that half-precision gradients are finite;
/// - saving, and averaging gradients over several machines.
///
/// # Drivers
///
/// Keeping `f32` from TF32 needs Burn's features `autotune` and `fusion` to be off in the whole build.
///
/// - Shader languages do not promise NaN and infinity, so a driver may treat them, and the sign of 0, differently from the CPU.
///   They may also take floats under 1.2e-38 for 0, as NVIDIA's Vulkan driver does.
/// - Mesa's software renderer ends a thread's loops after 65,535 turns, with no error. Layers cuts long sums, products
///   and gradients into pieces, and on such a device refuses a convolution or a pooling with over 20,000 elements in one
///   window, of the forward or the backward pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The processor and main memory.
    #[default]
    Cpu,
    /// A GPU through Vulkan, Metal or DirectX, with the feature `wgpu`. Discrete GPUs are numbered first,
    /// then integrated ones, and software renderers last.
    Wgpu(usize),
    /// An NVIDIA GPU, with the feature `cuda`.
    Cuda(usize),
}

impl Device {
    /// Whether this build and this machine can use the device. Asking starts it.
    pub fn is_available(self) -> bool {
        self.open().is_ok()
    }

    /// Starts the device if need be. The other functions here take only devices that have been opened.
    pub(crate) fn open(self) -> Result<()> {
        let (feature, is_compiled) = match self {
            Self::Cpu => return Ok(()),
            Self::Wgpu(_) => ("wgpu", cfg!(feature = "wgpu")),
            Self::Cuda(_) => ("cuda", cfg!(feature = "cuda")),
        };
        ensure!(is_compiled, Device, "{self} is not compiled in; build with the Cargo feature `{feature}`");
        #[cfg(gpu)]
        super::gpu::open(self)?;
        Ok(())
    }

    /// Fails unless the device can be opened and can hold `dtype`.
    pub(crate) fn require(self, dtype: DType) -> Result<()> {
        #[cfg(gpu)]
        let holds = self.open().map(|()| self == Self::Cpu || super::gpu::holds(self, dtype))?;
        #[cfg(not(gpu))]
        let holds = self.open().map(|()| true)?;
        let instead = if dtype.is_float() { "convert to f32 first" } else { "use another device" };
        ensure!(holds, DType, "{self} does not support {dtype}; {instead}, or stay on the cpu");
        Ok(())
    }

    /// Fails if this open device cannot hold a tensor of so many axes and elements.
    pub(crate) fn require_room(self, (rank, numel): (usize, usize), dtype: DType) -> Result<()> {
        ensure!(
            self == Self::Cpu || rank <= 8,
            Device,
            "{self} holds tensors of at most 8 axes, but this has {rank}"
        );
        let (most, width) = match self {
            #[cfg(gpu)]
            Self::Wgpu(_) | Self::Cuda(_) => {
                (super::gpu::largest_buffer(self), super::gpu::stored_as(dtype).size())
            }
            _ => (u64::MAX, dtype.size_in_bytes()),
        };
        let bytes = (numel as u64).saturating_mul(width as u64);
        ensure!(
            bytes <= most,
            Memory,
            "a tensor of {bytes} bytes is too large for {self}, whose driver allows {most} for each; \
             use a smaller batch, or keep that layer on the cpu"
        );
        Ok(())
    }

    /// Fails if one thread of this open device cannot sum `terms` products. See `gpu/mod.rs`.
    pub(crate) fn require_short_window(self, terms: usize) -> Result<()> {
        const MOST: usize = 20_000;
        #[cfg(gpu)]
        let is_software = super::gpu::is_software(self);
        #[cfg(not(gpu))]
        let is_software = false;
        ensure!(
            terms <= MOST || !is_software,
            Device,
            "{self} is a software renderer, which sums at most {MOST} elements in a window, but this has {terms}; \
             use the cpu or a real GPU"
        );
        Ok(())
    }

    /// Runs work on the device, which can fail for reasons that no rule sees. The CPU's kernels unwind when memory
    /// runs out, and Burn reports some of a GPU's failures by panicking.
    pub(crate) fn guard<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        super::cpu::warn_if_unoptimised();
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(self.failure(panic)))
    }

    fn failure(self, panic: Box<dyn Any + Send>) -> Error {
        if let Some(OutOfMemory { bytes }) = panic.downcast_ref() {
            return err!(
                Memory,
                "this machine's memory has no room for another {bytes} bytes; use a smaller batch"
            );
        } else if self == Self::Cpu {
            resume_unwind(panic);
        }
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let reason = text.or_else(|| panic.downcast_ref().copied()).unwrap_or("it gave no reason");
        err!(Device, "{self} failed: {reason}")
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.pad("cpu"),
            Self::Wgpu(index) => f.pad(&format!("wgpu:{index}")),
            Self::Cuda(index) => f.pad(&format!("cuda:{index}")),
        }
    }
}

/// Reads `cpu`, `wgpu` or `cuda`. The last two may have a number, as in `cuda:1`, which is otherwise 0.
impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let (kind, index) = name.split_once(':').unwrap_or((&name, "0"));
        match (kind, index.parse()) {
            ("cpu", Ok(0)) => Ok(Self::Cpu),
            ("wgpu", Ok(index)) => Ok(Self::Wgpu(index)),
            ("cuda", Ok(index)) => Ok(Self::Cuda(index)),
            _ => Err(err!(
                Device,
                "{text:?} is not a device; write `cpu`, `wgpu` or `cuda`, or number a GPU from 0, as in `wgpu:1`"
            )),
        }
    }
}
