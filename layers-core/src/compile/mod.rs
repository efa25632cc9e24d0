//! Inference plans, from the graph that a symbolic call records.
//!
//! `build` has `blocks` cut the graph and `attention`, `products` and `chains` rewrite each part, and then computes the
//! constants. `plan` runs the result.

mod action;
mod attention;
mod blocks;
mod build;
mod chains;
mod flow;
mod listing;
mod plan;
mod products;
mod samples;

use std::fmt;
use std::marker::PhantomData;

use indicatif::HumanBytes;
use listing::Listing;
use plan::Plan;

use crate::device::{DType, Device, cpu};
use crate::error::{ErrorKind, Result, bail, ensure, err};
use crate::module::preprocessing::{InputCheck, held_by, require_meant_inputs};
use crate::module::{Forward, Trace};
use crate::printable::{clipped, printable};
use crate::shape::{Dim, Shape};
use crate::tensor::{self, Op, Outline, Polarity, Scope, Tensor, Tensors, describe, list, refill};

/// Planning for inference, for every layer.
///
/// ```
/// # use layers_core::prelude::*;
/// let mut model = sequential![Linear::new(4, 8), Relu, Dropout::new(0.1)];
/// model.eval();
/// let fast = model.compile(&Tensor::symbolic(shape!["batch", 4]))?;
/// assert_eq!(fast.call(&Tensor::ones([3, 4])?)?.sizes()?, [3, 8]);
/// assert!(fast.to_string().contains("linear + relu"));
/// # Ok::<(), Error>(())
/// ```
#[located]
pub trait Compile<In: Tensors, Out: Tensors>: Forward<In, Out> {
    /// Plans what this computes for tensors of the shapes and dtypes in `input`, whose unknown sizes may then be
    /// anything. `input` may be real, which fixes every size. The model must be on the CPU, and in evaluation mode if
    /// its mode matters.
    ///
    /// The plan takes the weights as they are now, and never sees a later change: compile again after training.
    #[doc(alias("jit", "trace", "script", "optimize_for_inference"))]
    fn compile(&self, input: &In) -> Result<Compiled<In, Out>> {
        let compile = || {
            let input = &refill(input, &with_bindable_sizes(list(input)));
            let (trace, output) = Trace::with_output(self, input)?;
            let outline = Outline::of(input);
            check(&trace, &outline, &Outline::of(&output))?;
            trace.require_stateless(self, input)?;
            let refusals = refusals(&trace.inputs, &|inputs| self.call(&refill(input, inputs)).map(drop));
            let plan = |trace, may_scale| Scope::real(|| build::plan(self.as_field(), trace, may_scale));
            let ((plan, listing), output) = match plan(trace, true)? {
                Some(planned) => (planned, output),
                None => {
                    let (trace, output) = Trace::with_output(self, input)?;
                    (plan(trace, false)?.expect("nothing is scaled"), output)
                }
            };
            cpu::release_unused();
            let checks = held_by(self.as_field()).into_iter().filter_map(|it| it.1.for_a_plan()).collect();
            Ok(Compiled {
                core: Core { plan, listing, outline: outline.text, refusals, checks },
                output,
                input: PhantomData,
            })
        };
        compile().map_err(|error: crate::Error| match error.kind() {
            ErrorKind::Symbolic if error.path().is_some() => error.advising(
                "`compile` runs `forward` without data; use `where_cond` for an `if` on values, and `dim` or `dims` for sizes".to_owned(),
            ),
            _ if error.path().is_some() => error,
            _ => error.context("cannot compile"),
        })
    }
}

impl<M: Forward<In, Out> + ?Sized, In: Tensors, Out: Tensors> Compile<In, Out> for M {}

/// A size such as `(h + 1) / 2` does not tell what `h` is, so it becomes an unknown of its own.
fn with_bindable_sizes(inputs: Vec<Tensor>) -> Vec<Tensor> {
    let unbindable = inputs.iter().flat_map(|it| it.shape().to_vec()).collect::<Shape>().unbindable();
    let position = |size: &Dim| unbindable.iter().position(|it| it.is(*size));
    let own: Vec<Dim> = unbindable.iter().map(|_| Dim::unknown()).collect();
    let renamed = |input: Tensor| match input.shape().iter().any(|it| position(it).is_some()) {
        true => {
            let shape = input.shape().iter().map(|it| position(it).map_or(*it, |at| own[at])).collect();
            Tensor::from_symbol(tensor::fresh_id(), shape, input.dtype(), input.device())
        }
        false => input,
    };
    inputs.into_iter().map(renamed).collect()
}

fn check(trace: &Trace, input: &Outline, output: &Outline) -> Result<()> {
    ensure!(
        !trace.graph.has_read_training_mode,
        Value,
        "the model is in training mode, in which dropout is random and batch norm uses each batch's statistics; call `eval()` first"
    );
    trace.graph.require_complete()?;
    if let Some(name) = input.opaque {
        bail!(
            Value,
            "a plan could not tell whether a `{name}` holds the plain values that it was made for; use `#[derive(Tensors)]`"
        );
    }
    if let Some(what) = output.varying {
        bail!(Value, "the output holds {what}, which a plan cannot compute; return tensors alone");
    }
    let conditions: Vec<_> = trace.graph.conditions.iter().map(|it| it.1).collect();
    if let Some(condition) = conditions.iter().find(|it| it.is_contradicted_by(&conditions)) {
        bail!(
            Symbolic,
            "a comparison in `forward` took it that {condition}, but an operation needs those sizes to be equal; give \
            them one name or number in the input"
        );
    }
    debug_assert!(
        !trace.graph.nodes.iter().any(|it| matches!(it.op, Op::Pointwise(_))),
        "a graph shows each step"
    );
    Ok(())
}

/// What `call` says of each mask among `inputs` if that came from padding a batch, and is the wrong way round.
fn refusals(inputs: &[Tensor], call: &dyn Fn(&[Tensor]) -> Result<()>) -> Vec<(usize, Polarity, String)> {
    let masks = (0..inputs.len()).filter(|&at| inputs[at].dtype() == DType::Bool);
    let refusal = |(at, polarity): (usize, Polarity)| {
        let mut marked = inputs.to_vec();
        marked[at] = inputs[at].clone().with_polarity(Some(polarity));
        tensor::record(|| call(&marked)).0.err().map(|error| (at, polarity, error.message()))
    };
    masks
        .flat_map(|at| [(at, Polarity::TrueAtData), (at, Polarity::TrueAtPadding)])
        .filter_map(refusal)
        .collect()
}

/// A model's inference as a plan, from [`compile`](Compile::compile). `Display` prints the plan.
///
/// It holds its own weights, so the model may be changed or dropped. Any number of threads may call it at once. It has no
/// gradient. It keeps what hooks did to the outputs while it was compiled, and later hooks do not see its layers.
///
/// # What a plan does
///
/// Printing it shows each step, with the path of its layer and the shape of its result.
///
/// | in `forward` | in the plan |
/// |---|---|
/// | what depends only on weights and constants | computed once |
/// | batch norm, or a scale or shift for each channel, after a linear layer or a convolution | folded into the weights |
/// | a residual and then an activation after one | applied as the product is stored |
/// | element-wise operations in a row | one pass |
/// | linear layers that read one tensor, such as queries, keys and values | one product |
/// | `softmax(q @ kᵀ * scale + mask) @ v`, written out | the attention kernel |
/// | the same computation twice, or one that no output needs | done once, or dropped |
/// | blocks that record the same graph | planned and printed once |
///
/// Weights are kept only in the form that their kernel reads. The first call at each set of sizes measures what memory
/// the steps need, and later calls take all but the small buffers from one arena. A large batch goes through a run of
/// convolutions a sample at a time, to stay in the cache. A plan remembers 256 such sets, and has an arena for each call
/// that runs beside others. Outputs are the model's, but for rounding. Only `f32` linear layers and plain convolutions
/// are folded and fused. Other dtypes, and quantised weights, run as they do in the model, but a weight with LoRA is
/// merged into an `f32` one, which no longer rounds its input.
///
/// What draws random numbers in evaluation goes on drawing from the model's stream. For tokens, compile with
/// `Tensor::symbolic(..).to_dtype(DType::I64)?`. For generation, compile one plan with `KvCache::new()` and one with
/// `KvCache::from_tensors` of symbolic tensors. That cannot have a sliding window.
///
/// # What is refused
///
/// | when | refused | mend |
/// |---|---|---|
/// | `compile` | a model whose dropout or batch norm is in training mode | call `eval()` |
/// | | a model on a GPU, or one that is not built | `set_device(Device::Cpu)`, or `build` |
/// | | a `forward` that reads its input's values, as `item` does | write it with tensors: `where_cond` for an `if` |
/// | | a `forward` that asks `is_symbolic()` or an unknown `Dim`'s `get_static()`, or seeds random numbers | use `if_real`; draw fixed numbers in the constructor |
/// | | a `forward` that updates a buffer in evaluation | update it only in training |
/// | | a `forward` that keeps a tensor for its next call | take it as an input and give it back |
/// | | an output that holds anything but tensors and fixed values | return tensors |
/// | `call` | other sizes, dtypes, plain values, lengths of lists or sides of an `Option` than were compiled for | name the size, or compile a plan for each |
/// | | sizes that break one of the plan's conditions | the message names the layer |
/// | | an input that needs a gradient | call the model itself |
pub struct Compiled<In = Tensor, Out = Tensor> {
    core: Core,
    /// With symbolic tensors.
    output: Out,
    input: PhantomData<fn(&In)>,
}

struct Core {
    plan: Plan,
    listing: Listing,
    /// Of the input.
    outline: String,
    refusals: Vec<(usize, Polarity, String)>,
    checks: Vec<InputCheck>,
}

#[located]
impl<In: Tensors, Out: Tensors> Compiled<In, Out> {
    /// What the model gave for `input` when it was compiled, but for rounding.
    ///
    /// It is an error if `input` has other shapes, dtypes or plain values than the plan allows, or breaks one of the
    /// [conditions](crate::inspect::Summary::conditions) of the call.
    pub fn call(&self, input: &In) -> Result<Out> {
        Ok(refill(
            &self.output,
            &self.core.call(&list(input), &Outline::of(input).text, &list(&self.output))?,
        ))
    }
}

impl Core {
    fn call(&self, inputs: &[Tensor], outline: &str, symbolic_outputs: &[Tensor]) -> Result<Vec<Tensor>> {
        ensure!(
            outline == self.outline && inputs.len() == self.plan.inputs.len(),
            Value,
            "the plan is for an input of the form `{}`, but this one is `{}`; compile one plan for each form",
            clipped(&self.outline, 200),
            clipped(outline, 200)
        );
        for input in inputs {
            ensure!(
                !input.is_symbolic(),
                Symbolic,
                "a plan needs data, but its input {} is symbolic; call the model itself",
                input.shape()
            );
            ensure!(
                input.device() == Device::Cpu,
                Device,
                "a plan runs on the cpu, but its input is on {}; move it with `to_device`",
                input.device()
            );
            ensure!(
                !input.has_gradient(),
                Gradient,
                "a plan has no gradient, but its input needs one; call the model itself, or `detach` the input"
            );
        }
        if let Some((.., message)) = self.refusals.iter().find(|it| inputs[it.0].polarity() == Some(it.1)) {
            return Err(err!(Value, "{message}"));
        }
        require_meant_inputs(&|| self.checks.iter().map(|it| &**it as _).collect(), inputs)?;
        // An output that has the first axis of an input holds the same samples.
        let marked = |(output, symbolic): (Tensor, &Tensor)| {
            let first = symbolic.shape().first().copied();
            let shares_axis = |own: &Tensor| own.shape().first().zip(first).is_some_and(|(a, b)| a.is(b));
            self.plan
                .inputs
                .iter()
                .position(shares_axis)
                .map_or(output.clone(), |at| output.in_place_of(&inputs[at]))
        };
        Ok(self.plan.call(inputs)?.into_iter().zip(symbolic_outputs).map(marked).collect())
    }
}

impl<In, Out: Tensors> fmt::Display for Compiled<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Core { plan, listing, .. } = &self.core;
        let ends = format!("{} -> {}", describe(&plan.inputs), describe(&list(&self.output)));
        write!(f, "{}\n{listing}", printable(&ends))?;
        for (_, condition) in &plan.conditions {
            writeln!(f, "needs {}", clipped(&printable(&condition.to_string()), 120))?;
        }
        let [weights, arena] = plan.bytes().map(|it| HumanBytes(it as u64));
        write!(f, "{weights} of weights, and an arena of {arena} for the largest call so far")
    }
}

impl<In, Out: Tensors> fmt::Debug for Compiled<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
