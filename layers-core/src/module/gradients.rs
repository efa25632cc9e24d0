//! `value_and_grad`, and what it gives.

use std::collections::HashSet;
use std::ops::Index;
use std::sync::OnceLock;

use indexmap::IndexMap;

use super::field::Field;
use super::modes;
use super::walk::{Weight, keyed_weights};
use crate::context::{Key, Part};
use crate::error::{Result, bail, did_you_mean, ensure};
use crate::tensor::{Observer, Record, Recording, Tensor};

/// The gradient of each parameter, under the parameter's first path.
#[derive(Clone, Debug, Default)]
pub struct Gradients {
    pub(crate) by_path: IndexMap<String, Gradient>,
    /// What a `GradScaler` multiplied the loss by, until it has unscaled these.
    pub(crate) loss_scale: Option<f64>,
    /// Whether it then found some that are not finite.
    pub(crate) has_overflowed: bool,
    /// Set by a step, until they are scaled or set.
    pub(crate) stepped: OnceLock<()>,
    /// How many steps they were carried over, by adding others to them after that.
    pub(crate) carries: u64,
    /// Of the loss without that factor, while these are still of one batch or of sums.
    #[cfg(feature = "mpi")]
    pub(crate) formula: Option<crate::tensor::Formula>,
}

#[derive(Clone, Debug)]
pub(crate) struct Gradient {
    /// The id of the parameter's slot, which tells it from the same path in another model.
    pub(crate) weight: u64,
    pub(crate) tensor: Tensor,
    /// What a half-precision `tensor` was rounded from. Sums, scaling and the step go on from this.
    pub(crate) exact: Option<Tensor>,
}

impl Gradients {
    /// The [`loss_scale`](Self::loss_scale) of those that the thread is recording.
    pub(crate) const LOSS_SCALE: Part<Option<f64>> = Part::new(Key::LossScale);

    /// The gradient at `path`, if there is one.
    pub fn get(&self, path: &str) -> Option<&Tensor> {
        self.by_path.get(path).map(|gradient| &gradient.tensor)
    }

    /// Each path and gradient, in the order of the parameters.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.by_path.iter().map(|(path, gradient)| (path.as_str(), &gradient.tensor))
    }

    /// The number of gradients.
    pub fn len(&self) -> usize {
        self.by_path.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.by_path.is_empty()
    }
}

/// Panics where [`get`](Gradients::get) gives `None`, as a map does.
impl Index<&str> for Gradients {
    type Output = Tensor;

    #[track_caller]
    fn index(&self, path: &str) -> &Tensor {
        match self.get(path) {
            Some(gradient) => gradient,
            None => {
                panic!("there is no gradient at `{path}`{}", did_you_mean(path, self.iter().map(|it| it.0)))
            }
        }
    }
}

pub(super) fn differentiate(
    model: &dyn Field,
    allow_unused: bool,
    loss: Box<dyn FnOnce() -> Result<Tensor> + '_>,
) -> Result<(Tensor, Gradients)> {
    Recorded::of(model, &|_| true, loss)?.backward(allow_unused, None)
}

/// A loss whose backward pass is still to come.
pub(crate) struct Recorded<'a> {
    trainable: Vec<Weight<'a>>,
    loss: Tensor,
    pub(crate) loss_scale: Option<f64>,
    has_met_parameter: bool,
    record: Record,
}

impl<'a> Recorded<'a> {
    /// The parameters that are not `wanted`, by their ids, are constants.
    pub(crate) fn of(
        model: &'a dyn Field,
        wanted: &dyn Fn(u64) -> bool,
        loss: Box<dyn FnOnce() -> Result<Tensor> + '_>,
    ) -> Result<Self> {
        let mut trainable = keyed_weights(model)?;
        super::adapters::require_some_to_learn(model, &trainable)?;
        super::left_random::require_none_left_drawn(model, &trainable)?;
        super::left_random::require_frozen_loaded(&trainable)?;
        trainable.retain(|it| it.is_param && !it.is_alias && !it.slot.is_frozen() && wanted(it.slot.id()));
        if let Some(weight) = trainable.iter().find(|it| it.slot.quantization().is_some()) {
            bail!(
                Gradient,
                "`{}` is quantised, and cannot be trained; `freeze()` the model, and then train adapters from `add_lora`",
                weight.path
            );
        }
        let recording = Recording::of_weights(trainable.iter().map(|weight| weight.slot.id()));
        let unsettled = modes::settle(model);
        let (loss, loss_scale) = Gradients::LOSS_SCALE.during(None, || recording.during(loss));
        unsettled.restore();
        Ok(Self {
            trainable,
            loss: loss?,
            loss_scale,
            has_met_parameter: recording.has_met_parameter(),
            record: recording.finish(),
        })
    }

    /// The gradients are those that no `observer` has taken.
    pub(crate) fn backward(
        self,
        allow_unused: bool,
        observer: Option<Observer<'_>>,
    ) -> Result<(Tensor, Gradients)> {
        let Self { trainable, loss, loss_scale, has_met_parameter, mut record } = self;
        let seed = loss.unit_gradient("the loss")?;
        loss.raw("value_and_grad")?;
        let mut used = HashSet::new();
        let mut noting = observer.map(|observer| {
            let used = &mut used;
            move |found: Option<(u64, Tensor)>| {
                used.extend(found.as_ref().map(|it| it.0));
                observer(found)
            }
        });
        let mut found =
            record.backward_observed([(loss.clone(), seed)], false, noting.as_mut().map(|it| it as _))?;

        let (mut by_path, mut unused) = (IndexMap::new(), Vec::new());
        for weight in trainable.iter().filter(|it| !used.contains(&it.slot.id())) {
            match found.of_weight(weight.slot.id())? {
                Some(tensor) => {
                    _ = by_path.insert(
                        weight.path.clone(),
                        Gradient { weight: weight.slot.id(), tensor, exact: None },
                    )
                }
                None => unused.push(weight.path.as_str()),
            }
        }
        if unused.len() == trainable.len() && !trainable.is_empty() {
            // A zero stands for a batch with nothing to learn from.
            ensure!(
                has_met_parameter || (allow_unused && loss.item::<f64>()? == 0.0),
                Gradient,
                "the loss was computed without reading a parameter inside the closure of `value_and_grad`, and nothing \
                 outside it is recorded; call the model inside the closure"
            );
            ensure!(
                allow_unused,
                Gradient,
                "the loss does not depend on `{}` or any other trainable parameter; compute it from the output of the \
                 closure's own model, with no `detach`, `argmax`, comparison, `item` or `to_vec` on the way",
                trainable[0].path
            );
        }
        ensure!(
            allow_unused || unused.is_empty(),
            Gradient,
            "the loss does not depend on `{}`, so they get no gradient; look for a layer that is not called or a `detach`, \
             or else `freeze` them or use `value_and_grad_allow_unused`, which is `allow_unused(true)` on a trainer",
            unused.join("`, `")
        );
        let gradients = Gradients {
            stepped: OnceLock::new(),
            carries: 0,
            by_path,
            loss_scale,
            has_overflowed: false,
            #[cfg(feature = "mpi")]
            formula: loss.formula().map(|it| it.clone().unscaled(loss_scale)),
        };
        // Inside another recording, the loss is still part of that one.
        Ok((if loss.has_gradient() { loss } else { loss.detach() }, gradients))
    }
}
