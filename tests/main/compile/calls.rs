//! What a plan takes, what it refuses, and how it stands to its model.

use layers_core::data::Padded;
use layers_core::prelude::*;

use super::written;
use crate::common::{assert_fails, values};
use crate::onnx_support::check_plan;

fn any_rows(width: usize) -> Tensor {
    Tensor::symbolic(shape!["n", width])
}

#[test]
fn a_plan_keeps_all_the_weights_that_it_was_made_with() -> Result<()> {
    seed(1);
    let mut model = sequential![Linear::new(4, 8), LayerNorm::new(8), Linear::new(8, 2)];
    let (plan, x) = (model.compile(&any_rows(4))?, Tensor::randn([3, 4])?);
    let before = values(&plan.call(&x)?);
    let (_, gradients) = model.value_and_grad(|model| model.call(&x)?.square()?.sum(..))?;
    Sgd::new(0.5).step(&mut model, &gradients)?;
    assert_ne!(values(&model.call(&x)?), before);
    assert_eq!(values(&plan.call(&x)?), before);
    drop(model);
    assert_eq!(values(&plan.call(&x)?), before);
    Ok(())
}

#[test]
fn threads_share_a_plan_and_keep_their_outputs() -> Result<()> {
    seed(2);
    let plan = sequential![Linear::new(64, 256), Gelu, Linear::new(256, 256), Relu, Linear::new(256, 128)]
        .compile(&any_rows(64))?;
    let inputs = [40, 90, 40].map(|rows| Tensor::randn([rows, 64]).unwrap());
    let expected = inputs.each_ref().map(|x| values(&plan.call(x).unwrap()));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let outputs: Vec<_> = (0..12).map(|at| plan.call(&inputs[at % 3]).unwrap()).collect();
                outputs.iter().enumerate().for_each(|(at, y)| assert_eq!(values(y), expected[at % 3]));
            });
        }
    });
    assert!(plan.to_string().contains("an arena of 180.00 KiB"), "{plan}");
    Ok(())
}

#[test]
fn inputs_outside_the_plan_are_refused() -> Result<()> {
    let model = sequential![pool: MaxPool1d::new(2), flatten: Flatten, fc: Linear::new(6, 2)];
    let plan = model.compile(&Tensor::symbolic(shape!["n", 2, "t"]))?;
    assert_eq!(plan.call(&Tensor::ones([5, 2, 7])?)?.sizes()?, [5, 2]);
    assert_fails(plan.call(&Tensor::ones([5, 2, 8])?), &["[n, 2, t]", "[5, 2, 8]", "fc", "needs"]);
    assert_fails(plan.call(&Tensor::ones([5, 3, 4])?), &["[n, 2, t]", "[5, 3, 4]"]);
    assert_fails(plan.call(&Tensor::ones([10, 6])?), &["[n, 2, t]", "[10, 6]"]);
    assert_fails(plan.call(&Tensor::ones([5, 2, 6])?.to_dtype(DType::F64)?), &["f32", "f64", "to_dtype"]);
    assert_fails(plan.call(&Tensor::symbolic([5, 2, 6])), &["symbolic"]);
    assert_fails(grad(&Tensor::ones([5, 2, 6])?, |x| plan.call(x)?.sum(..)), &["no gradient", "detach"]);

    let indices = |last: i64| Tensor::from_vec(vec![0, last], [2]);
    let plan = sequential![words: Embedding::new(3, 2)].compile(&indices(0)?)?;
    assert_fails(plan.call(&indices(3)?), &["words", "index 3", "0..3"]);
    Ok(())
}

#[derive(Cell)]
struct Scaled;

#[derive(Tensors)]
enum Scale {
    By(f32),
    Tensor(Tensor),
}

impl Forward<(Tensor, Scale)> for Scaled {
    fn forward(&self, (x, scale): &(Tensor, Scale)) -> Result<Tensor> {
        match scale {
            Scale::By(factor) => x * *factor,
            Scale::Tensor(factors) => x * factors,
        }
    }
}

impl Forward<Tensor, (Tensor, Dim)> for Scaled {
    fn forward(&self, x: &Tensor) -> Result<(Tensor, Dim)> {
        Ok((x.clone(), x.dim(0)?))
    }
}

#[test]
fn plain_values_are_part_of_a_plan() -> Result<()> {
    let x = Tensor::ones([1, 2])?;
    let plan: Compiled<_> = Scaled.compile(&(any_rows(2), Scale::By(2.0)))?;
    assert_eq!(values(&plan.call(&(x.clone(), Scale::By(2.0)))?), [2.0; 2]);
    assert_fails(plan.call(&(x.clone(), Scale::By(3.0))), &["By(2.0)", "By(3.0)"]);
    assert_fails(plan.call(&(x.clone(), Scale::Tensor(x.clone()))), &["By(2.0)", "Tensor(tensor)"]);
    assert_fails::<Compiled<_, (Tensor, Dim)>>(Scaled.compile(&any_rows(2)), &["size that is unknown"]);
    Ok(())
}

#[test]
fn a_model_whose_mode_or_state_matters_is_refused() -> Result<()> {
    let mut model = sequential![Linear::new(2, 2), Dropout::new(0.5)];
    assert_fails(model.compile(&any_rows(2)), &["cannot compile", "eval()"]);
    assert_fails(BatchNorm1d::new(2).compile(&any_rows(2)), &["eval()"]);
    assert_fails(Linear::lazy(2).compile(&any_rows(2)), &["build"]);
    model.eval();
    model.freeze();
    assert_fails(
        written(sequential![], move |_, x| x.apply(&model)).compile(&any_rows(2)),
        &["must be a field"],
    );
    Ok(())
}

#[test]
fn noise_is_drawn_anew_in_each_call() -> Result<()> {
    let model = written(sequential![], |_, x| x + Tensor::randn([2])? - Tensor::randn([2])?);
    let (plan, x) = (model.compile(&any_rows(2))?, Tensor::zeros([1, 2])?);
    seed(3);
    let found = [values(&plan.call(&x)?), values(&plan.call(&x)?)];
    seed(3);
    assert_eq!(found, [values(&model.call(&x)?), values(&model.call(&x)?)]);
    Ok(())
}

#[derive(Cell)]
struct Attends(MultiheadAttention);

impl Forward<(Tensor, Tensor)> for Attends {
    fn forward(&self, (x, hidden): &(Tensor, Tensor)) -> Result<Tensor> {
        self.0.call(&Masked::new(x).key_padding_mask(hidden))
    }
}

#[test]
fn a_padding_mask_that_is_the_wrong_way_round_is_refused_as_by_the_model() -> Result<()> {
    let sequences = InMemory::new(vec![Tensor::randn([2, 4])?, Tensor::randn([3, 4])?]);
    let batch: Padded = sequences.batch(2).collate_padded(0.0).epoch().next().expect("there is a batch")?;
    let mut model = Attends(MultiheadAttention::new(4, 2));
    model.eval();
    let right = (batch.values().clone(), batch.mask().logical_not()?);
    let plan = check_plan(&model, &right, std::slice::from_ref(&right))?;
    assert_fails(plan.call(&(right.0, batch.mask().clone())), &["would hide the data", "logical_not"]);
    Ok(())
}
