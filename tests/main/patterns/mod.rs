//! Patterns and indexing, beyond the numbers in `pytorch/patterns.rs`.

mod drawn;
mod einops;
mod indexing;

use layers_core::prelude::*;

/// What a symbolic call of `function` on `shape` gives, and what it assumes.
fn traced(shape: Shape, function: fn(&Tensor) -> Result<Tensor>) -> Result<(String, Vec<String>)> {
    let (model, x) = (Lambda::new(function), Tensor::symbolic(shape));
    let conditions = model.summary(&x)?.conditions().map(|(_, it)| it.to_string()).collect();
    Ok((model.call(&x)?.shape().to_string(), conditions))
}

/// Nothing is imported, the crate has another name, and every lint is on.
#[deny(clippy::pedantic, clippy::nursery, unused, unused_qualifications)]
#[no_implicit_prelude]
mod hostile {
    use ::layers_core as renamed;

    pub(super) fn all(tensor: &renamed::Tensor, axes: usize) -> renamed::Result<renamed::Tensor> {
        let x = renamed::repeat!(tensor, "i -> k i", k = 2)?;
        let x = renamed::einsum!("k i, j -> (k j) i", x, tensor)?;
        let x = renamed::reduce!(&x, "a b -> b", var(axes))?;
        renamed::index!(renamed::rearrange!(x, "b -> 1 b")?[0, None, -2::1])
    }
}

#[test]
fn the_macros_depend_on_no_name_in_scope() -> Result<()> {
    assert_eq!(hostile::all(&Tensor::from_vec(vec![1_f32, 3.0], [2])?, 0)?.to_vec::<f32>()?, [1.0, 9.0]);
    Ok(())
}
