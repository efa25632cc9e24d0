use layers_core::prelude::*;

fn wrong() -> Result<Conv2d> {
    Ok(Conv2d::new(1, 8, [3, 3, 3]))
}

fn main() {}
