//! Sources that need no file.

use std::fmt;
use std::sync::Arc;

use crate::data::digest::Content;
use crate::data::nested::opened;
use crate::data::{Cursor, Dataset, Pipeline, ReadDataset, Samples};
use crate::error::{Result, bail, ensure};
use crate::tensor::Tensor;

/// The samples of a list, in its order. A clone shares them.
#[derive(Clone)]
pub struct InMemory<T> {
    samples: Arc<Vec<T>>,
    content: Content,
    cursor: Cursor<T>,
}

impl<T: Clone + Send + Sync + 'static> InMemory<T> {
    /// Keeps `samples`, and yields clones of them.
    pub fn new(samples: impl IntoIterator<Item = T>) -> Self {
        let samples = Arc::new(Vec::from_iter(samples));
        let held = samples.clone();
        let content =
            Content::new(move |digest| held.iter().try_for_each(|sample| digest.add_sample(sample)));
        Self { samples, content, cursor: Cursor::default() }
    }
}

impl<T: Clone + Send + Sync + 'static> Dataset for InMemory<T> {
    type Item = T;

    fn cursor(&self) -> &Cursor<T> {
        &self.cursor
    }

    fn samples(&self, _: u64) -> Result<Samples<T>> {
        let samples = self.samples.clone();
        let mut samples = Samples::indexed(samples.len(), move |index| Ok(samples[index].clone()));
        samples.plan.sources[0].is_list = true;
        Ok(opened(samples.named("InMemory").holding(&self.content)))
    }
}

impl<T: Clone + Send + Sync + 'static> fmt::Debug for InMemory<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.status(), f)
    }
}

/// The samples that `get` gives for the indices below `size`.
pub fn from_fn<T: Send + 'static>(
    size: usize,
    get: impl Fn(usize) -> Result<T> + Send + Sync + 'static,
) -> Pipeline<T> {
    let get = Arc::new(get);
    Pipeline::source("FromFn", move |_| {
        let get = get.clone();
        Ok(Samples::indexed(size, move |index| get(index)).named("FromFn"))
    })
}

/// A stream of unknown length. `start` is called with the epoch when its first sample is needed.
///
/// To be restored to a position, it must give the same samples whenever it starts the same epoch.
#[located]
pub fn from_generator<T, I>(start: impl Fn(u64) -> Result<I> + Send + Sync + 'static) -> Pipeline<T>
where
    T: Send + 'static,
    I: IntoIterator<Item = Result<T>, IntoIter: Send + 'static>,
{
    let start = Arc::new(start);
    Pipeline::source("FromGenerator", move |epoch| {
        let start = start.clone();
        let samples = std::iter::once_with(move || {
            let (samples, failure) = match start(epoch) {
                Ok(samples) => (Some(samples.into_iter()), None),
                Err(error) => (None, Some(Err(error.ending_stream(true)))),
            };
            samples.into_iter().flatten().chain(failure)
        });
        Ok(Samples::stream(samples.flatten()).named("FromGenerator"))
    })
}

/// The pairs `(inputs[i], targets[i])`, like PyTorch's `TensorDataset`.
#[doc(alias = "TensorDataset")]
#[located]
pub fn from_tensors(inputs: &Tensor, targets: &Tensor) -> Result<Pipeline<(Tensor, Tensor)>> {
    let shapes = format!("{} and {}", inputs.shape(), targets.shape());
    let (&[size, ..], &[other, ..]) = (&inputs.sizes()?[..], &targets.sizes()?[..]) else {
        bail!(Shape, "from_tensors" => "expects tensors with an axis of samples, but got {shapes}")
    };
    ensure!(size == other, Shape, "from_tensors" => "expects first axes of one size, but got {shapes}");
    let pair = [inputs.clone(), targets.clone()];
    let held = pair.clone();
    let content = Content::new(move |digest| {
        held.iter().zip(0..).try_for_each(|(it, part)| digest.add_tensor(part, it)).ok()
    });
    Ok(Pipeline::source("FromTensors", move |_| {
        let [inputs, targets] = pair.clone();
        let get = move |index| Ok((inputs.select(0, index)?, targets.select(0, index)?));
        Ok(Samples::indexed(size, get).named("FromTensors").holding(&content))
    }))
}
