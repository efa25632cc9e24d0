use layers_core::prelude::*;

fn main() {
    let x = Tensor::symbolic([1]);
    let _ = formula!((x ^ 2) + (x < 1) * (x % 2));
    let _ = formula!(x + * / x);
    let _ = formula!();
    let p = &2.0;
    let _ = formula!(x ** p + x * **&p);
}
