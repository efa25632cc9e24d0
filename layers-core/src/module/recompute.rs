//! A block that is run again in the backward pass.

use std::fmt;
use std::sync::Arc;

use super::copy::Copier;
use super::field::{Field, Question, View, ViewMut};
use super::info::Kind;
use super::node::NodeId;
use super::observe::is_observed;
use super::rebuild::Builder;
use super::{Forward, Module};
use crate::error::Result;
use crate::tensor::{Tensors, recomputed};

/// Trades time for memory: a gradient recording keeps only the block's input, and runs the block again when the
/// backward pass gets there. It is PyTorch's `torch.utils.checkpoint`.
///
/// That costs one more forward pass. The second run draws the same random numbers, sees the same buffers and modes,
/// and updates no buffer. If it still gives another result, as with a generator of your own, that is an error.
///
/// It takes any input that its block takes, and adds nothing to paths or to the
/// [`fingerprint`](Module::fingerprint). So weights load, and a run resumes, with or without it. Under hooks and
/// inside a higher derivative, it calls the block and saves no memory.
///
/// ```
/// # use layers_core::prelude::*;
/// let block = || Recompute::new(sequential![fc: Linear::new(4, 4), act: Tanh]);
/// let (model, x) = (sequential![block(), block()], Tensor::randn([2, 4])?);
/// let (_, grads) = model.value_and_grad(|model| model.call(&x)?.sum(..))?;
/// assert_eq!(grads["1.fc.weight"].sizes()?, [4, 4]);
/// # Ok::<(), Error>(())
/// ```
///
/// A tensor that needs a gradient, such as an auxiliary loss, must enter as the block's input or leave as its output. Any
/// other way is an error.
#[doc(alias = "checkpoint")]
pub struct Recompute<L>(
    /// A recording shares it until the backward pass is over.
    Arc<L>,
);

impl<L: Module> Recompute<L> {
    /// Wraps a block. One for each layer of a deep stack is usual.
    pub fn new(block: L) -> Self {
        Self(Arc::new(block))
    }

    /// The block.
    pub fn block(&self) -> &L {
        &self.0
    }
}

#[diagnostic::do_not_recommend]
#[located]
impl<In: Tensors, Out: Tensors, L: Forward<In, Out>> Forward<In, Out> for Recompute<L> {
    fn forward(&self, input: &In) -> Result<Out> {
        // A hook may change what it sees, and could not do so again.
        if is_observed() {
            return self.0.call(input);
        }
        let block = Arc::clone(&self.0);
        recomputed(input, move |input| block.call(input))
    }

    fn into_boxed(self) -> Box<dyn Forward<In, Out>> {
        match Arc::try_unwrap(self.0) {
            Ok(block) => Box::new(Recompute::new(block.into_boxed())),
            Err(shared) => Box::new(Self(shared)),
        }
    }
}

#[diagnostic::do_not_recommend]
impl<L: Module> Field for Recompute<L> {
    fn field_view(&self) -> View<'_> {
        View::Inner(&*self.0)
    }

    fn field_view_mut(&mut self) -> ViewMut<'_> {
        // The recording keeps the block as it ran.
        if Arc::get_mut(&mut self.0).is_none() {
            *self = self.field_copy(&mut Copier::new(false));
        }
        Arc::get_mut(&mut self.0).map(|block| ("".into(), block.field_mut())).into_iter().collect()
    }

    fn field_kind() -> Kind {
        L::field_kind()
    }

    fn field_copy(&self, copier: &mut Copier) -> Self {
        Self::new(L::field_copy(&self.0, copier))
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        let block = builder.text_at(node).and_then(|syntax| syntax.inside("Recompute", "block")).cloned();
        let node = block.map_or(node, |block| builder.add(block));
        L::field_build(node, builder).map(Self::new)
    }

    fn field_answer(&self, question: Question<'_, '_>) {
        if let Question::IsRecomputed(answer) = question {
            *answer = true;
        }
    }
}

#[diagnostic::do_not_recommend]
impl<L: Module> Module for Recompute<L> {}

impl<L: Module> fmt::Debug for Recompute<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cell_init_args())
    }
}
