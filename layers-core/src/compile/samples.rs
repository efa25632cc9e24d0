//! Taking a batch of images through some steps a sample at a time.
//!
//! Each thread then keeps its samples' activations in its own cache, and waits for no other between steps.

use std::ops::Range;
use std::sync::OnceLock;

use smallvec::SmallVec;

use super::action::{Action, Kernel};
use crate::device::{Device, cpu};
use crate::error::Result;
use crate::shape::{Bindings, Shape};
use crate::tensor::{Op, Tensor};

/// With fewer pixels than this, a sample does not repay fetching the weights.
const FEWEST_PIXELS: usize = 32;
/// A batch whose activations all have fewer elements than this stays in the cache whole.
const CACHED: usize = 1 << 18;

/// The runs of actions that keep samples apart, and gain by it. `shapes` are those of their results.
pub(super) fn stretches(actions: &[Action], shapes: &[Shape]) -> Vec<Range<usize>> {
    let count = |shape: &[_]| Shape::from(shape).numel().get_static().unwrap_or(0);
    let is_conv = |at: &usize| matches!(&actions[*at].kernel, Kernel::Product(weight, _) if weight.is_conv());
    let batch = |at: usize| {
        let is_apart = matches!(
            actions[at].kernel,
            Kernel::Chain(_)
                | Kernel::Op(Op::Binary(_) | Op::Curve(_) | Op::GroupNorm(_) | Op::Pool(_) | Op::Unary(_))
        );
        let shape = &shapes[at];
        let suits = (is_apart || is_conv(&at)) && shape.ndims() > 2 && count(&shape[2..]) >= FEWEST_PIXELS;
        // A result of fewer axes is broadcast to all samples, even if its first size is their number.
        suits.then(|| (count(&shape[..1]), shape.ndims())).filter(|&(batch, _)| batch > 1)
    };
    let positions = Vec::from_iter(0..actions.len());
    let runs = positions.chunk_by(|&a, &b| batch(a) == batch(b));
    let gains = |run: &&[usize]| {
        let is_large = run.iter().any(|&at| count(&shapes[at]) >= CACHED);
        batch(run[0]).is_some() && is_large && run.iter().copied().filter(is_conv).count() > 1
    };
    runs.filter(gains).map(|run| run[0]..run[0] + run.len()).collect()
}

/// One sample of the result of `action`, which has `shape`. Its inputs may be of that sample, or of the batch.
pub(super) fn run(action: &Action, slots: &[Option<Tensor>], shape: &Shape, sample: usize) -> Result<Tensor> {
    let own = |x: &Tensor| {
        if x.ndims() == shape.ndims() && x.dim(0)?.is(shape[0]) {
            x.narrow(0, sample, 1)
        } else {
            Ok(x.clone())
        }
    };
    let inputs = action.inputs.iter().map(|it| own(it.among(slots))).collect::<Result<SmallVec<[_; 4]>>>()?;
    action.run_on(&inputs.iter().collect::<SmallVec<[_; 4]>>(), &shape.with(0, 1), &Bindings::new())
}

/// `task` of each of `count` samples. Those that are left when each thread has had as many are done by all together.
pub(super) fn map<T: Send + Sync>(
    count: usize,
    task: &(dyn Fn(usize) -> Result<T> + Sync),
) -> Result<Vec<T>> {
    let apart = Vec::from_iter((0..count - count % cpu::num_threads()).map(|_| OnceLock::new()));
    Device::Cpu.guard(|| Ok(cpu::in_parallel(apart.len(), &|sample| _ = apart[sample].set(task(sample)))))?;
    let together = (apart.len()..count).map(task);
    apart.into_iter().filter_map(OnceLock::into_inner).chain(together).collect()
}
