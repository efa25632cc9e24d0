//! Finding where a NaN first appears.

use std::cell::RefCell;

use crate::error::{Result, ensure};
use crate::module::field::View;
use crate::module::walk::{each, weights};
use crate::module::{Call, Forward, Observer, observe, without_draws};
use crate::tensor::{self, Tensor, Tensors};

pub(super) fn find<In: Tensors, Out: Tensors>(
    model: &(impl Forward<In, Out> + ?Sized),
    input: &In,
) -> Result<Option<String>> {
    ensure!(!has_nan(&tensor::list(input))?, Value, "the input itself has a NaN");
    // In training mode the call would blend the NaN into running statistics.
    let buffers = weights(model.as_field()).into_iter().filter(|weight| !weight.is_param);
    let saved = buffers.map(|buffer| Ok((buffer.slot, buffer.slot.values()?))).collect::<Result<Vec<_>>>()?;
    let (finder, mut streams) = (Finder::default(), Vec::new());
    each(model.as_field(), &mut |view| {
        if let View::Stream(stream) = *view {
            streams.push((stream, stream.position()));
        }
    });
    let outcome = without_draws(|| observe(model.as_field(), &finder, || model.call(input)));
    streams.into_iter().for_each(|(stream, position)| stream.go_to(position));
    saved.iter().try_for_each(|(slot, values)| slot.set(values))?;
    match finder.culprit.take() {
        None => outcome.map(|_| None),
        found => Ok(found),
    }
}

fn has_nan(tensors: &[Tensor]) -> Result<bool> {
    let has_nan = |tensor: &Tensor| Ok(tensor.ne(tensor)?.sum(..)?.item::<i64>()? > 0);
    tensors
        .iter()
        .filter(|tensor| tensor.dtype().is_float())
        .try_fold(false, |found, tensor| if found { Ok(true) } else { has_nan(tensor) })
}

#[derive(Default)]
struct Finder {
    running: RefCell<Vec<String>>,
    culprit: RefCell<Option<String>>,
}

impl Finder {
    fn blame(&self, path: &str, tensors: &[Tensor]) -> Result<()> {
        if self.culprit.borrow().is_none() && has_nan(tensors)? {
            self.culprit.replace(Some(path.to_owned()));
        }
        Ok(())
    }
}

impl Observer for Finder {
    /// A NaN that arrives was made by the caller's own operations, or a cell before would have been blamed.
    fn before(&self, call: &Call<'_>, inputs: &mut [Tensor]) -> Result<()> {
        let mut running = self.running.borrow_mut();
        running.truncate(call.depth);
        self.blame(running.last().map_or("", String::as_str), inputs)?;
        running.push(call.path.to_owned());
        Ok(())
    }

    fn after(&self, call: &Call<'_>, outputs: &mut [Tensor]) -> Result<()> {
        self.blame(call.path, outputs)
    }
}
