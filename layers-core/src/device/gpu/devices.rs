//! Finding and starting GPUs.

use std::path::{Path, PathBuf};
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

static OPEN: Mutex<Vec<Device>> = Mutex::new(Vec::new());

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
        if matches!(device, Device::Cuda(_)) { require_toolkit(device) } else { Ok(()) }
    })?;
    open.push(device);
    Ok(())
}

/// Has this thread wait, when it ends, until its kernels have been started.
///
/// Burn compiles and starts kernels on a thread of its own, which crashes if the end of the process takes the driver
/// apart under it. Linux drops the main thread's locals before that. Windows does so only after it has killed the other
/// threads, so waiting would never end.
pub(super) fn finish_before_exit() {
    struct Finish;

    impl Drop for Finish {
        fn drop(&mut self) {
            for &device in OPEN.lock().iter() {
                // It takes its turn after all that is queued. Nobody is left to be told of a failure.
                _ = handle(device).client().exclusive(|| ());
            }
        }
    }

    thread_local!(static FINISH: Finish = const { Finish });
    if cfg!(target_os = "linux") {
        _ = FINISH.try_with(|_| ());
    }
}

/// CubeCL looks for this file in these places, but only once a kernel needs it.
fn require_toolkit(device: Device) -> Result<()> {
    const LIBRARY: &str = "nvvm/libdevice/libdevice.10.bc";
    const USUAL: [&str; 4] = ["/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda", "/usr"];
    let is_toolkit = |root: &Path| root.join(LIBRARY).is_file();
    let cause = match std::env::var("CUDA_PATH") {
        Ok(root) if is_toolkit(root.as_ref()) => return Ok(()),
        Ok(root) => format!("CUDA_PATH is {root:?}, which is no CUDA toolkit"),
        Err(_) if USUAL.iter().any(|root| is_toolkit(root.as_ref())) => return Ok(()),
        Err(_) => "the CUDA toolkit is in none of the usual places".into(),
    };
    let mut others = ["CUDA_HOME", "CUDA_ROOT", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from);
    let root = others.find(|root| is_toolkit(root));
    let root =
        root.map_or_else(|| format!("the folder that holds {LIBRARY}"), |root| root.display().to_string());
    bail!(Device, "{device} cannot compile kernels: {cause}; set CUDA_PATH to {root}")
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
