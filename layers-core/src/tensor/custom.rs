//! Operations that users add.

use super::{Op, Scope, Tensor};
use crate::engine::{DType, Raw};
use crate::error::{Result, ensure};
use crate::shape::Shape;

/// An operation with its own shape rule and backward pass, run by [`Tensor::custom`].
///
/// Anything made of existing operations needs none of this. It is for code that works on the raw numbers,
/// or whose gradient should differ from the true one. One value serves one call, so `forward` can leave
/// work for `backward` in a `OnceLock` field.
///
/// ```
/// # use layers_core::prelude::*;
/// /// Rounds, and lets the gradient pass as if it had not.
/// struct StraightThrough;
///
/// impl Operation for StraightThrough {
///     const NAME: &str = "straight_through";
///
///     fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
///         Ok(inputs[0].clone())
///     }
///
///     fn forward(&self, inputs: &[Tensor]) -> Result<Tensor> {
///         let x = inputs[0].to_device(Device::Cpu)?;
///         let rounded = x.to_dtype(DType::F64)?.to_vec::<f64>()?.into_iter().map(f64::round).collect();
///         Tensor::from_vec(rounded, x.shape())?.to_dtype(x.dtype())
///     }
///
///     fn backward(&self, _: &[Tensor], _: &Tensor, gradient: &Tensor) -> Result<Vec<Option<Tensor>>> {
///         Ok(vec![Some(gradient.clone())])
///     }
/// }
///
/// let w = Param::new([1], Init::constant(1.7));
/// let (y, grads) = w.value_and_grad(|w| Tensor::custom(StraightThrough, &[&w.tensor()?])? * 3)?;
/// assert_eq!((y.item::<f32>()?, grads[""].item::<f32>()?), (6.0, 3.0));
/// # Ok::<(), Error>(())
/// ```
pub trait Operation: Send + Sync + 'static {
    /// The name in errors and diagrams.
    const NAME: &str;

    /// Checks the inputs' shapes, whose sizes may be unknown, and gives the output's.
    fn shape(&self, inputs: &[Shape]) -> Result<Shape>;

    /// The output's type: by default the first input's.
    fn dtype(&self, inputs: &[DType]) -> Result<DType> {
        Ok(inputs[0])
    }

    /// Computes the output from real tensors. No gradient is recorded in here. The inputs are on one device, to
    /// which the output is then moved.
    fn forward(&self, inputs: &[Tensor]) -> Result<Tensor>;

    /// The gradient of each input, given that of the output. `None` means zero.
    fn backward(&self, inputs: &[Tensor], output: &Tensor, gradient: &Tensor) -> Result<Vec<Option<Tensor>>>;
}

impl Tensor {
    /// Runs an [`Operation`] of your own on at least one tensor.
    pub fn custom<O: Operation>(operation: O, inputs: &[&Self]) -> Result<Self> {
        ensure!(!inputs.is_empty(), Value, O::NAME => "needs at least one input");
        let (shapes, dtypes): (Vec<_>, Vec<_>) =
            inputs.iter().map(|input| (input.shape(), input.dtype())).unzip();
        let named = |error: crate::Error| error.context(O::NAME);
        let (shape, dtype) =
            (operation.shape(&shapes).map_err(named)?, operation.dtype(&dtypes).map_err(named)?);

        Self::run(O::NAME, Op::Custom, inputs, (shape.clone(), dtype), |raws, _| {
            let device = raws[0].device();
            let inputs =
                inputs.iter().map(|input| input.detach().to_device(device)).collect::<Result<Vec<_>>>()?;
            let output =
                Scope::recording(None, || operation.forward(&inputs)?.to_device(device)).map_err(named)?;
            ensure!(output.shape() == shape && output.dtype() == dtype, Shape, O::NAME =>
                "gave {} {}, but its rules promise {shape} {dtype}", output.shape(), output.dtype());
            let raw = output.raw(O::NAME)?;
            let Some(failure) = Scope::backward_failure().filter(|_| dtype.is_float()) else {
                return Ok(raw);
            };
            Ok(Raw::with_backward(&raws.iter().collect::<Vec<_>>(), raw, move |gradient, _| {
                let gradient = Self::from_raw(gradient, output.shape());
                Scope::recording(None, || checked_backward(&operation, &inputs, &output, &gradient))
                    .unwrap_or_else(|error| {
                        failure
                            .lock()
                            .get_or_insert(error.context(format_args!("the backward pass of {}", O::NAME)));
                        Vec::new()
                    })
            }))
        })
    }
}

fn checked_backward(
    operation: &impl Operation,
    inputs: &[Tensor],
    output: &Tensor,
    gradient: &Tensor,
) -> Result<Vec<Option<Raw>>> {
    let gradients = operation.backward(inputs, output, gradient)?;
    ensure!(
        gradients.len() == inputs.len(),
        Gradient,
        "it gave {} gradients for {} inputs",
        gradients.len(),
        inputs.len()
    );
    let check = |position: usize, gradient: Tensor| {
        let input = &inputs[position];
        ensure!(
            gradient.shape() == input.shape(),
            Gradient,
            "it gave a gradient of {} for input {position}, which is {}",
            gradient.shape(),
            input.shape()
        );
        gradient.to_dtype(input.dtype())?.to_device(input.device())?.raw("a gradient")
    };
    gradients
        .into_iter()
        .enumerate()
        .map(|(position, gradient)| gradient.map(|it| check(position, it)).transpose())
        .collect()
}
