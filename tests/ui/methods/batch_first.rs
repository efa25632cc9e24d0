use layers_core::prelude::*;

fn main() {
    let _ = Lstm::new(2, 3).batch_first(true);
}
