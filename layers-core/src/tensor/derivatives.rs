//! Derivatives of a function of tensors, to any order.

use super::tape::{Record, Recording};
use super::{Outline, Tensor, Tensors, check_memory, describe, list, refill};
use crate::error::{Result, ensure};
use crate::shape::Shape;

/// The gradient of `function`, whose result is one float, `at` any [`Tensors`].
///
/// It has the form of `at`, with zeros for a tensor that is not used or holds no floats. A plain float in it is an error. Only the closure's argument
/// varies: what it captures is a constant to this gradient, so a closure that ignores all of its argument is an error. Calls nest, in one another and in
/// [`value_and_grad`](crate::Module::value_and_grad), so a loss may hold a gradient.
///
/// It costs one forward and one backward pass. Inside another recording, fused operations such as attention are
/// done step by step, which takes more time and memory.
///
/// ```
/// # use layers_core::prelude::*;
/// let slope = |x: &Tensor| grad(x, |x| x.pow(3));
/// let x = Tensor::scalar(2_f32);
/// assert_eq!((slope(&x)?.item::<f32>()?, grad(&x, slope)?.item::<f32>()?), (12.0, 12.0));
/// # Ok::<(), Error>(())
/// ```
///
/// A `forward` may call `grad`, as a force field does. It is then summarised and exported like any other. In a symbolic
/// call, a recurrent layer under `grad` needs its number of steps.
///
/// A tensor takes its recording to any thread. A parameter is part of a recording only when it is read on the thread of
/// the closure, so a loss that depends on a model called on another thread is an error. To use such a result as a
/// constant, `detach` it.
#[located]
pub fn grad<In: Tensors>(at: &In, function: impl FnOnce(&In) -> Result<Tensor>) -> Result<In> {
    let (output, mut pullback) = Pullback::of("grad", at, false, function)?;
    Ok(refill(at, &pullback.pull([(output.clone(), output.unit_gradient("the result of `grad`")?)], false)?))
}

/// The result of `function`, and `cotangent` times its Jacobian: the gradient of `(result * cotangent).sum(..)`.
///
/// `cotangent` has the result's shapes. It costs one forward and one backward pass.
#[located]
pub fn vjp<In: Tensors, Out: Tensors>(
    at: &In,
    cotangent: &Out,
    function: impl FnOnce(&In) -> Result<Out>,
) -> Result<(Out, In)> {
    let is_deep = list(cotangent).iter().any(Tensor::has_gradient);
    let (output, mut pullback) = Pullback::of("vjp", at, is_deep, function)?;
    let seeds = paired("vjp", ("result", &output), ("cotangent", cotangent))?;
    Ok((output, refill(at, &pullback.pull(seeds, false)?)))
}

/// The result of `function`, and its Jacobian times `tangent`: how fast it changes as `at` moves that way.
///
/// `tangent` has the shapes of `at`. It costs one forward and two backward passes, the second through the first.
///
/// ```
/// # use layers_core::prelude::*;
/// let (x, direction) = (Tensor::from_vec(vec![1_f32, 3.0], [2])?, Tensor::ones([2])?);
/// let (_, change) = jvp(&x, &direction, |x| x.square())?;
/// assert_eq!(change.to_vec::<f32>()?, [2.0, 6.0]);
/// # Ok::<(), Error>(())
/// ```
#[located]
pub fn jvp<In: Tensors, Out: Tensors>(
    at: &In,
    tangent: &In,
    function: impl FnOnce(&In) -> Result<Out>,
) -> Result<(Out, Out)> {
    let tangents = paired("jvp", ("input", at), ("tangent", tangent))?;
    let (output, mut inner) = Pullback::of("jvp", at, true, function)?;
    require_no_plain_float("jvp", "result", &output)?;
    // A pullback is linear in its cotangent, so its own pullback is the Jacobian, wherever it is taken.
    let outputs = list(&output);
    let zeros = outputs.iter().map(Tensor::zeros_like).collect::<Result<Vec<_>>>()?;
    let pull = |given: &Vec<Tensor>| inner.pull(outputs.iter().cloned().zip(given.iter().cloned()), false);
    let (pulled, mut outer) =
        Pullback::of_any("the result of jvp", &zeros, tangents.iter().any(|it| it.1.has_gradient()), pull)?;
    let changes = outer.pull(pulled.into_iter().zip(tangents.into_iter().map(|it| it.1)), false)?;
    let changes: Vec<_> =
        changes.into_iter().zip(&outputs).map(|(change, of)| change.in_place_of(of)).collect();
    let changes = refill(&output, &changes);
    Ok((output, changes))
}

/// The derivative of each element of `function`'s result by each element of `at`.
///
/// It has the form of `at`, each tensor with the result's axes before its own. It costs one forward pass, and a
/// backward pass for each element of the result.
///
/// ```
/// # use layers_core::prelude::*;
/// let x = Tensor::from_vec(vec![1_f32, 3.0], [2])?;
/// assert_eq!(jacobian(&x, |x| x.square())?.to_vec::<f32>()?, [2.0, 0.0, 0.0, 6.0]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("jacrev", "jacfwd"))]
#[located]
pub fn jacobian<In: Tensors>(at: &In, function: impl FnOnce(&In) -> Result<Tensor>) -> Result<In> {
    let (output, mut pullback) = Pullback::of("jacobian", at, true, function)?;
    Ok(refill(at, &pullback.rows(&output)?))
}

/// The second derivatives of `function`, whose result is one float: the axes of `at`, twice.
///
/// It costs one [`grad`], and a backward pass through that for each element of `at`. For the Hessian times a vector,
/// [`jvp`] or [`vjp`] of `grad` costs only a few passes.
#[located]
pub fn hessian(at: &Tensor, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    jacobian(at, |at| grad(at, function))
}

/// A function's recording, with its inputs as they went in.
struct Pullback {
    record: Record,
    leaves: Vec<Tensor>,
    has_used_leaves: bool,
}

impl Pullback {
    /// For a user's `function`.
    fn of<In: Tensors, Out: Tensors>(
        name: &'static str,
        at: &In,
        is_deep: bool,
        function: impl FnOnce(&In) -> Result<Out>,
    ) -> Result<(Out, Self)> {
        require_no_plain_float(name, "argument", at)?;
        let (output, pullback) = Self::of_any(name, at, is_deep, function)?;
        ensure!(pullback.has_used_leaves || list(&output).iter().any(|it| pullback.record.holds(it)), Gradient, name =>
            "has a closure that computes nothing from its argument, so the derivative would be zero; a tensor from \
             outside the closure is a constant, so compute the result inside, as in `|x| model.call(x)?.sum(..)`");
        Ok((output, pullback))
    }

    fn of_any<In: Tensors, Out>(
        name: &'static str,
        at: &In,
        is_deep: bool,
        function: impl FnOnce(&In) -> Result<Out>,
    ) -> Result<(Out, Self)> {
        let inputs = list(at);
        ensure!(inputs.iter().any(|input| input.dtype().is_float()), DType, name =>
            "needs a tensor of floats, since nothing else has a derivative; convert one with `to_dtype`");
        let recording = Recording::of_inputs(is_deep || inputs.iter().any(Tensor::has_gradient));
        let watch = |input: Tensor| if input.dtype().is_float() { recording.watch(&input) } else { input };
        let leaves: Vec<Tensor> = inputs.into_iter().map(watch).collect();
        let output = recording.during(|| function(&refill(at, &leaves)))?;
        let has_used_leaves = recording.has_used(leaves.iter().filter(|it| it.dtype().is_float()).count());
        Ok((output, Self { record: recording.finish(), leaves, has_used_leaves }))
    }

    fn pull(
        &mut self,
        seeds: impl IntoIterator<Item = (Tensor, Tensor)>,
        again: bool,
    ) -> Result<Vec<Tensor>> {
        let mut found = self.record.backward(seeds, again)?;
        let gradient =
            |leaf: &Tensor| Ok(found.of_leaf(leaf)?.map_or_else(|| leaf.zeros_like(), Ok)?.in_place_of(leaf));
        self.leaves.iter().map(gradient).collect()
    }

    /// The Jacobian of `output` for each leaf.
    fn rows(&mut self, output: &Tensor) -> Result<Vec<Tensor>> {
        ensure!(output.dtype().is_float(), DType, "jacobian" => "needs a result of floats, but it is {}", output.dtype());
        let count = output.numel().size().map_err(|error| error.context("jacobian"))?;
        let shape =
            |leaf: &Tensor| output.0.shape.iter().chain(leaf.0.shape.iter()).copied().collect::<Shape>();
        if count == 0 {
            return self.leaves.iter().map(|leaf| leaf.new_full(shape(leaf), 0.0)).collect();
        }
        for leaf in self.leaves.iter().filter(|leaf| !leaf.is_symbolic()) {
            check_memory(&shape(leaf), leaf.dtype()).map_err(|error| error.context("jacobian"))?;
        }
        let (positions, mut rows) =
            (output.new_arange(count)?.reshape(output.shape())?, vec![Vec::new(); self.leaves.len()]);
        for element in 0..count {
            let pulled =
                self.pull([(output.clone(), positions.eq(element)?.to_dtype(output.dtype())?)], true)?;
            rows.iter_mut().zip(pulled).for_each(|(rows, row)| rows.push(row.unmarked()));
        }
        let join = |(rows, leaf): (&Vec<Tensor>, &Tensor)| {
            Ok(Tensor::stack(rows, 0)?.reshaped("jacobian", shape(leaf))?.in_place_of(output))
        };
        rows.iter().zip(&self.leaves).map(join).collect()
    }
}

/// It would come back unchanged in the place of its derivative.
fn require_no_plain_float(name: &'static str, role: &str, value: &impl Tensors) -> Result<()> {
    ensure!(!Outline::of(value).has_plain_float, DType, name =>
        "has no derivative for a plain float in the closure's {role}; make it a `Tensor::scalar`, or keep it outside as a constant");
    Ok(())
}

/// Each tensor of a function with the one that the user gave for it, which is converted to its dtype.
fn paired<T: Tensors>(
    name: &'static str,
    (role, own): (&str, &T),
    (given_role, given): (&str, &T),
) -> Result<Vec<(Tensor, Tensor)>> {
    let [form, other] = [own, given].map(Outline::bare);
    let (own, given) = (list(own), list(given));
    let fits = own.len() == given.len() && own.iter().zip(&given).all(|(a, b)| a.shape() == b.shape());
    ensure!(fits, Shape, name =>
        "expects a {given_role} with the shapes of the {role}, {}, but got {}", describe(&own), describe(&given));
    ensure!(form == other, Shape, name => "expects a {given_role} in the order of the {role}, {form}, but got {other}");
    own.into_iter().zip(given).map(|(own, given)| given.like(&own).map(|given| (own, given))).collect()
}

impl Tensor {
    /// The gradient of this one float by itself. `what` it is goes in the error if it is not one.
    pub(crate) fn unit_gradient(&self, what: &str) -> Result<Self> {
        let (shape, dtype) = (self.shape(), self.dtype());
        ensure!(
            shape.numel() == 1 && dtype.is_float(),
            Gradient,
            "{what} must be one float, but it is {shape} {dtype}; reduce it with `mean(..)` or `sum(..)`"
        );
        self.ones_like()
    }
}
