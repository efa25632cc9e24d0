//! A `DerivedBuffer` gives what its function would give now.

use layers_core::prelude::*;

use crate::common::{assert_fails, values};

#[test]
fn a_table_follows_the_size_of_the_input() -> Result<()> {
    #[derive(Cell)]
    struct Causal(DerivedBuffer);
    impl Forward for Causal {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            let mask = self.0.get_or_init(x.dim(-1)?, |t| Tensor::ones([t, t])?.triu(1)?.gt(0))?;
            x.masked_fill(&mask, f64::NEG_INFINITY)?.softmax(-1)
        }
    }
    let (model, square) = (Causal(DerivedBuffer::new()), Tensor::ones([2, 2])?);
    assert_eq!(values(&model.call(&Tensor::ones([1, 1])?)?), [1.0]);
    assert_eq!(model.call(&Tensor::symbolic(shape!["t", "t"]))?.shape(), shape!["t", "t"]);
    assert_eq!(values(&model.call(&square)?), [1.0, 0.0, 0.5, 0.5]);
    Ok(())
}

#[test]
fn a_table_follows_its_function() -> Result<()> {
    let table = DerivedBuffer::new();
    assert_eq!(values(&table.get_or_init([1], Tensor::zeros)?), [0.0]);
    assert_eq!(values(&table.get_or_init([1], Tensor::ones)?), [1.0]);
    Ok(())
}

#[test]
fn a_table_is_neither_random_nor_rounded() -> Result<()> {
    assert_fails(DerivedBuffer::new().get_or_init([2], Tensor::randn), &["random numbers", "`Buffer`"]);
    let product = |value| Tensor::full([1, 1], value)?.matmul(&Tensor::ones([1, 1])?);
    let table = autocast(DType::BF16, || DerivedBuffer::new().get_or_init(1001.0, product))?;
    assert_eq!(values(&table), [1001.0]);
    Ok(())
}

#[test]
fn a_table_must_fit_the_dtype_of_its_model() -> Result<()> {
    #[derive(Cell)]
    struct Shift(f32, DerivedBuffer);
    impl Forward for Shift {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x + self.1.get_or_init(self.0, |by| Tensor::from_vec(vec![by], [1]))?
        }
    }
    let (mut model, x) = (Shift(2.0, DerivedBuffer::new()), Tensor::zeros([1])?.to_dtype(DType::F16)?);
    model.set_dtype(DType::F16)?;
    assert_eq!(model.call(&Tensor::symbolic([1]).to_dtype(DType::F16)?)?.dtype(), DType::F16);
    model.0 = 1e5;
    assert_fails(model.call(&x), &["infinite in f16"]);
    Ok(())
}
