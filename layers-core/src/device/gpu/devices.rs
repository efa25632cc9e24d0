//! Finding and starting GPUs.

use std::sync::LazyLock;

use burn_backend::Backend;
use burn_backend::cubecl::RuntimeId;
use burn_cubecl::CubeDevice;
use parking_lot::Mutex;

use super::burn::*;
use super::stored_as;
use crate::device::{DType, Device};
use crate::error::{Result, bail};

/// The machine's devices of each kind, in the order of our numbers.
static WGPU: LazyLock<Vec<CubeDevice>> = LazyLock::new(|| find(RuntimeId::Wgpu));
static CUDA: LazyLock<Vec<CubeDevice>> = LazyLock::new(|| find(RuntimeId::Cuda));

const SOFTWARE: u16 = 3;

/// wgpu's kinds are numbered from discrete to software, except that `Other` comes after them all.
fn kind(device: &CubeDevice) -> u16 {
    RuntimeId::strip(device.to_id()).type_id
}

pub(in crate::device) fn is_software(device: Device) -> bool {
    matches!(device, Device::Wgpu(_)) && kind(&handle(device)) == SOFTWARE
}

fn find(runtime: RuntimeId) -> Vec<CubeDevice> {
    let mut found = CubeDevice::enumerate_all();
    found.retain(|device| device.runtime() == runtime);
    found.sort_by_key(|device| (kind(device) == SOFTWARE, kind(device)));
    found
}

fn peers(device: Device) -> (&'static [CubeDevice], usize) {
    match device {
        Device::Wgpu(index) => (&WGPU, index),
        Device::Cuda(index) => (&CUDA, index),
        Device::Cpu => unreachable!("the callers handle the CPU"),
    }
}

pub(in crate::device) fn open(device: Device) -> Result<()> {
    static OPEN: Mutex<Vec<Device>> = Mutex::new(Vec::new());
    let mut open = OPEN.lock();
    if open.contains(&device) {
        return Ok(());
    }
    device.guard(|| {
        let (found, index) = peers(device);
        let driver = if matches!(device, Device::Cuda(_)) { "NVIDIA" } else { "Vulkan, Metal or DirectX" };
        match found.get(index) {
            Some(handle) => drop(handle.client()),
            None if found.is_empty() => {
                bail!(Device, "{device} is absent: found no GPU with a working {driver} driver")
            }
            None => {
                bail!(Device, "{device} is out of range: this machine has {}, numbered from 0", found.len())
            }
        }
        Ok(())
    })?;
    open.push(device);
    Ok(())
}

pub(super) fn handle(device: Device) -> CubeDevice {
    let (found, index) = peers(device);
    found[index].clone()
}

pub(in crate::device) fn largest_buffer(device: Device) -> u64 {
    handle(device).client().properties().memory.max_page_size
}

pub(in crate::device) fn holds(device: Device, dtype: DType) -> bool {
    // Some Vulkan drivers offer `f64`, but shaders have no `exp`, `log` or `tanh` for it.
    let is_partial = dtype == DType::F64 && matches!(device, Device::Wgpu(_));
    !is_partial && B::supports_dtype(&handle(device), stored_as(dtype))
}
