use layers_core::prelude::*;

struct Plain;

register!(Plain, Tensor => Tensor);

fn main() {}
