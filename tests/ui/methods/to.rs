use layers_core::prelude::*;

fn wrong(x: &Tensor) -> Result<Tensor> {
    x.to(Device::Cpu)
}

fn main() {}
