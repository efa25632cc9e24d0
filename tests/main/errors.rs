//! An error's line and kind.

use layers_core::prelude::*;

use crate::common::assert_fails;

/// Requires an error at the line of this call, or that many lines below it.
#[track_caller]
fn assert_at<T>(below: i32, result: Result<T>) -> Error {
    let error = result.err().expect("it should have failed");
    let found = error.location().map(|it| (it.file(), it.line()));
    let line = std::panic::Location::caller().line().saturating_add_signed(below);
    assert_eq!(found, Some((file!(), line)), "{error}");
    error
}

fn ones(shape: impl Into<Shape>) -> Tensor {
    Tensor::ones(shape).unwrap()
}

#[test]
fn an_operation_fails_at_its_call() {
    let (x, y, weight) = (ones([2, 3]), ones([4]), Param::new([4], Init::ones()));
    let error = assert_at(0, x.matmul(&y));
    assert_eq!(error.to_string(), format!("{}\n  at {}", error.message(), error.location().unwrap()));
    assert_at(0, Tensor::from_vec(vec![1_f32], [2]));
    assert_at(0, x.sum(5));
    assert_at(0, y.tril(0));
    assert_at(0, x.dims::<3>());
    assert_at(0, x.item::<f32>());
    assert_at(0, &x + &y);
    assert_at(0, &weight * &x);
    assert_at(0, x.gt(0).and_then(|mask| -mask));
    assert_at(0, weight.set(&x));
    assert_at(0, mse_loss(&x, &y));
    assert_at(0, rearrange!(x, "a b c -> c b a"));
    assert_at(0, einsum!("a b, b -> a", x, y));
    assert_at(0, index!(x[:, 7]));
    assert_at(0, grad(&x, |x| x * 2));
    assert_at(0, Linear::load("no such file"));
    assert_at(0, Sequential::new().get("absent"));
}

#[test]
fn an_error_that_is_passed_on_keeps_its_line() {
    let failed = ones([2]).reshape([3]);
    let error = assert_at(-1, ones([2]) + failed).context("later");
    assert_at(-2, Err::<(), _>(Error::other(error)));
    assert_at(0, Err::<(), _>(Error::new(ErrorKind::Data, "my own")));
    assert_at(0, (|| Ok(std::fs::read("no such file")?))());
}

#[test]
#[rustfmt::skip]
fn a_formula_fails_at_its_failing_part() {
    let (x, y) = (ones([3]), ones([4]));
    assert_at(2, formula!(
        x * 2
            + y
            - x
    ));
    assert_at(2, formula!(
        x
            * y.sum(3)
    ));
}

#[derive(Cell)]
struct Own {
    fc: Linear,
}

impl Own {
    const LINE: u32 = line!() + 5;
}

impl Forward for Own {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.fc)
    }
}

#[derive(Cell)]
#[cell(residual)]
struct Skip {
    fc: Linear,
}

#[derive(Cell)]
struct Checked {
    fc: Linear,
}

#[forward]
impl Checked {
    const LINE: u32 = line!() + 4;

    #[shapes(x: [n, _] -> [n, 2])]
    fn forward(&self, x: &Tensor, times: f64) -> Result<Tensor> {
        x.apply(&self.fc)? * times
    }
}

#[test]
fn a_layer_fails_at_the_innermost_call_of_the_user() {
    let (x, fc) = (ones([2, 3]), || Linear::new(4, 2));
    let line = |result: Result<Tensor>| result.unwrap_err().location().map(|it| it.line());
    assert_at(0, fc().call(&x));
    assert_at(0, fc().forward(&x));
    assert_at(0, x.apply(&fc().into_boxed()));
    assert_at(0, fc().build(&x));
    assert_at(0, sequential![Relu, sequential![fc()]].call(&x));
    assert_at(0, Skip { fc: fc() }.call(&x));
    assert_at(0, Skip { fc: fc() }.call(&ones([4])));
    assert_at(0, Lambda::new(Tensor::t).call(&ones([1, 1, 1])));
    assert_at(0, TransformerEncoderLayer::new(4, 2).call(&x));
    assert_eq!(line(sequential![Relu, Own { fc: fc() }].call(&x)), Some(Own::LINE));

    assert_eq!(line(Checked { fc: fc() }.run(&x, 1.0)), Some(Checked::LINE));
    assert_at(0, Checked { fc: fc() }.run(&ones([4]), 1.0));
    assert_at(0, Checked { fc: Linear::new(3, 5) }.run(&x, 1.0));
}

#[test]
fn a_contract_of_a_function_fails_at_its_call() {
    #[shapes(x: [n, n] -> [n, n])]
    fn squared(x: &Tensor) -> Result<Tensor> {
        x.matmul(x)
    }
    assert_at(0, squared(&ones([2, 3])));
    assert_at(-3, squared(&ones([2, 2]).gt(0).unwrap()));
}

/// The identity, whose backward pass reshapes to this many elements.
struct Reshaping(usize);

impl Operation for Reshaping {
    const NAME: &str = "reshaping";

    fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        Ok(inputs[0].clone())
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Tensor> {
        Ok(inputs[0].clone())
    }

    fn backward(&self, _: &[Tensor], _: &Tensor, gradient: &Tensor) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(gradient.reshape([self.0])?)])
    }
}

#[test]
fn the_backward_pass_fails_at_the_forward_line() {
    let x = ones([2]);
    let broken = |x: &Tensor| Tensor::custom(Reshaping(3), &[x]);
    let text = assert_at(-1, grad(&x, |x| broken(x)?.sum(..))).to_string();
    assert!(text.contains("\n  at tests") && text.contains("\n  in the backward pass of tests"), "{text}");
    let block = Recompute::new(Lambda::new(broken));
    assert_at(-4, grad(&x, |x| block.call(x)?.sum(..)));

    let once = |x: &Tensor| Tensor::custom(Reshaping(2), &[x]);
    assert_at(-1, hessian(&x, |x| once(x)?.square()?.sum(..)));

    let weight = Param::new([2], Init::ones());
    let elsewhere = || std::thread::scope(|scope| scope.spawn(|| weight.tensor()).join().unwrap());
    assert_at(-1, weight.value_and_grad(|_| elsewhere()?.sum(..)));
}

#[test]
fn the_trainer_and_data_workers_keep_kinds_and_lines() {
    let fit = |batches: Pipeline<Tensor>, mut model: Linear| {
        let loss = |model: &Linear, x: &Tensor| model.call(x)?.sum(..);
        Trainer::new(&mut model, Sgd::new(0.1), batches, loss).quiet(true).fit()
    };
    let data = || from_fn(2, |_| Tensor::ones([3]));
    let error = assert_at(-4, fit(data().map(Ok), Linear::new(4, 1)));
    assert_eq!(error.kind(), ErrorKind::Shape);
    let error = assert_at(0, fit(data().par_map(2, |x| x.to_vec::<i64>().map(|_| x)), Linear::new(3, 1)));
    assert_eq!(error.kind(), ErrorKind::DType);
}

#[test]
fn a_norm_does_not_take_an_order_for_an_axis() -> Result<()> {
    let x = Tensor::from_vec(vec![3.0_f32, 4.0], [1, 2])?;
    assert_fails(x.norm(1), &["norm([1])", "vector_norm(1.0, ..)"]);
    assert_fails(x.norm_keepdim(2), &["norm_keepdim([2])"]);
    assert_eq!([x.norm([1])?.item::<f32>()?, x.norm(-1)?.item()?], [5.0; 2]);
    Ok(())
}
