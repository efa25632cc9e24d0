use layers_core::prelude::*;

register!(MseLoss, Tensor => Tensor);

fn main() {}
