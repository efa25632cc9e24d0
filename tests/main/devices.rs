//! Naming devices, and those that cannot be used. These need no GPU.

use layers_core::prelude::*;

use crate::common::{assert_fails, values};

#[test]
fn a_device_is_read_from_its_name() -> Result<()> {
    for (text, device) in [
        ("cpu", Device::Cpu),
        ("wgpu", Device::Wgpu(0)),
        ("wgpu:1", Device::Wgpu(1)),
        (" CUDA:2", Device::Cuda(2)),
    ] {
        assert_eq!(text.parse::<Device>()?, device);
        assert_eq!(device.to_string().parse::<Device>()?, device);
    }
    for text in ["", "gpu", "mps", "cpu:1", "wgpu:", "wgpu:-1", "cuda:0:1", "cuda:99999999999999999999"] {
        assert_fails(text.parse::<Device>(), &[text, "is not a device", "`wgpu:1`"]);
    }
    Ok(())
}

#[test]
fn a_device_that_cannot_be_used_says_why_and_moves_nothing() -> Result<()> {
    assert!(Device::Cpu.is_available());
    for (device, feature, is_compiled) in [
        (Device::Wgpu(usize::MAX), "`wgpu`", cfg!(feature = "wgpu")),
        (Device::Cuda(1 << 16), "`cuda`", cfg!(feature = "cuda")),
    ] {
        let name = device.to_string();
        let parts = if is_compiled { vec![&*name] } else { vec![&name, "not compiled in", feature] };
        assert!(!device.is_available());
        assert_fails(Tensor::ones([2])?.to_device(device), &parts);
        assert_fails(Tensor::symbolic([2]).to_device(device), &parts);
        assert_fails(Sequential::default().set_device(device), &parts);

        let (mut model, x) = (Linear::new(2, 2), Tensor::ones([1, 2])?);
        let before = values(&model.call(&x)?);
        assert_fails(model.set_device(device), &parts);
        assert_eq!(values(&model.call(&x)?), before);
    }
    Ok(())
}
