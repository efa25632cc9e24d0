//! Operations that users add.

use std::sync::Arc;

use super::Tensor;
use super::op::Definition;
use super::run::Call;
use super::tape::{Cause, Links, Recording};
use crate::device::DType;
use crate::error::{Result, ensure};
use crate::shape::Shape;

/// An operation with its own shape rule and backward pass, run by [`Tensor::custom`].
///
/// Anything made of existing operations needs none of this. It is for code that works on the raw numbers,
/// or whose gradient should differ from the true one. One value serves one call, so `forward` can leave
/// work for `backward` in a `OnceLock` field. A plan runs `forward` again on the same value, so that must not read the field.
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
#[doc(alias = "Function")]
pub trait Operation: Send + Sync + 'static {
    /// The name in errors and diagrams.
    const NAME: &str;

    /// Whether [`backward`](Self::backward) uses nothing but tensor operations on its arguments. Those are then
    /// recorded, which gives derivatives of any order. Otherwise a second derivative is an error.
    const IS_DIFFERENTIABLE: bool = false;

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

#[located]
impl Tensor {
    /// Runs an [`Operation`] of your own on at least one tensor.
    pub fn custom<O: Operation>(operation: O, inputs: &[&Self]) -> Result<Self> {
        ensure!(!inputs.is_empty(), Value, O::NAME => "needs at least one input");
        let (shapes, dtypes): (Vec<_>, Vec<_>) =
            inputs.iter().map(|input| (input.shape(), input.dtype())).unzip();
        let named = |error: crate::Error| error.context(O::NAME);
        let (shape, dtype) =
            (operation.shape(&shapes).map_err(named)?, operation.dtype(&dtypes).map_err(named)?);
        let operation = Arc::new(operation);
        let same = Arc::clone(&operation);
        let op = Custom {
            forward: Arc::new(move |inputs| operation.forward(inputs)),
            backward: Arc::new(move |inputs, output, gradient| same.backward(inputs, output, gradient)),
            is_differentiable: O::IS_DIFFERENTIABLE,
        };
        Self::run(O::NAME, op, inputs, (shape, dtype))
    }
}

type Forward = dyn Fn(&[Tensor]) -> Result<Tensor> + Send + Sync;
type Backward = dyn Fn(&[Tensor], &Tensor, &Tensor) -> Result<Vec<Option<Tensor>>> + Send + Sync;

/// A user's [`Operation`].
#[derive(Clone)]
pub(crate) struct Custom {
    forward: Arc<Forward>,
    backward: Arc<Backward>,
    is_differentiable: bool,
}

impl std::fmt::Debug for Custom {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Custom")
    }
}

impl Definition for Custom {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let Call { name, ref shape, dtype, device, .. } = *call;
        let inputs =
            call.inputs.iter().map(|input| input.unmarked().to_device(device)).collect::<Result<Vec<_>>>()?;
        let mut outputs = [match call.is_symbolic() {
            true => call.symbol(),
            false => {
                let compute = || (self.forward)(&constants(&inputs))?.to_device(device);
                let output = Recording::paused(compute).map_err(|error| error.context(name))?;
                ensure!(output.shape() == *shape && output.dtype() == dtype, Shape, name =>
                    "gave {} {}, but its rules promise {shape} {dtype}", output.shape(), output.dtype());
                ensure!(!output.has_gradient(), Gradient, name =>
                    "computes with a tensor that needs a gradient but is none of its inputs; pass it to `custom`, or `detach` it");
                Tensor::from_raw(output.raw(name)?)
            }
        }];
        call.links.jointly(&mut outputs, &mut |outputs| {
            let (op, inputs, output) = (self.clone(), inputs.clone(), outputs[0].clone());
            Box::new(move |gradients| {
                let gradient = gradients[0].as_ref().expect("there is one output");
                let found = op.gradients(name, &inputs, [&output, gradient]);
                found.map_err(|error| error.context(format_args!("the backward pass of {name}")))
            })
        });
        let [output] = outputs;
        Ok(output)
    }
}

impl Custom {
    fn gradients(
        &self,
        name: &'static str,
        inputs: &[Tensor],
        given: [&Tensor; 2],
    ) -> Result<Vec<Option<Tensor>>> {
        let ([output, gradient], links) = (given, Links::of(&inputs.iter().chain(given).collect::<Vec<_>>()));
        let gradients = match self.is_differentiable {
            true => (self.backward)(inputs, output, gradient),
            false => Recording::paused(|| {
                (self.backward)(&constants(inputs), &output.detach(), &gradient.detach())
            }),
        }?;
        ensure!(
            gradients.len() == inputs.len(),
            Gradient,
            "it gave {} gradients for {} inputs",
            gradients.len(),
            inputs.len()
        );
        let check = |(position, (gradient, input)): (usize, (Option<Tensor>, &Tensor))| {
            let gradient = gradient.map_or_else(|| input.zeros_like(), Ok)?;
            ensure!(
                gradient.shape() == input.shape(),
                Gradient,
                "it gave a gradient of {} for input {position}, which is {}",
                gradient.shape(),
                input.shape()
            );
            let gradient = gradient.unmarked().like(input)?;
            Ok(Some(if self.is_differentiable {
                gradient
            } else {
                links.with_gap(gradient, Cause::Custom(name))
            }))
        };
        gradients.into_iter().zip(inputs).enumerate().map(check).collect()
    }
}

fn constants(tensors: &[Tensor]) -> Vec<Tensor> {
    tensors.iter().map(Tensor::detach).collect()
}
