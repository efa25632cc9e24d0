//! The two kinds of weight.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::range::require_range;
use super::rule::Rule;
use super::{Init, LazySize, Mode, Slot, reach};
use crate::device::{DType, Device, Quantization};
use crate::error::{Result, ensure};
use crate::shape::Shape;
use crate::tensor::{Recording, Scope, Tensor, is_repeating, replayed};

/// A weight that training changes.
///
/// It is filled at its first use, from a seed drawn when it is made, so an unused model costs no memory.
/// There is no `Clone`: [`share`](super::Module::share) ties, and [`duplicate`](super::Module::duplicate) copies.
///
/// ```
/// # use layers_core::prelude::*;
/// #[derive(Cell)]
/// struct Scale {
///     gain: Param,
/// }
///
/// impl Forward for Scale {
///     fn forward(&self, x: &Tensor) -> Result<Tensor> {
///         x * self.gain.tensor()?
///     }
/// }
///
/// let scale = Scale { gain: Param::new([3], Init::constant(2.0)) };
/// assert_eq!(scale.call(&Tensor::ones([3])?)?.to_vec::<f32>()?, [2.0; 3]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "Parameter")]
pub struct Param {
    pub(super) slot: Arc<Slot>,
    /// So that a model with no [`Mode`] still knows which mode it was put in.
    pub(super) mode: Mode,
    pub(super) derived: Option<Box<Derived>>,
}

/// What a parameter's values are computed from, besides its own.
pub(super) struct Derived {
    pub(super) rule: Rule,
    pub(super) params: Vec<Param>,
    pub(super) buffers: Vec<Buffer>,
    pub(super) modes: Vec<Mode>,
    /// Whether this handle gives the stored values, and not the rule's.
    pub(super) is_bypassed: bool,
    /// Such a handle, made when one is first lent.
    pub(super) stored: OnceLock<Param>,
}

impl Derived {
    /// What `forward` sees, from the `own` tensor of the weight in `slot`.
    fn tensor(&self, slot: &Slot, own: Tensor) -> Result<Tensor> {
        let params: Vec<_> = self.params.iter().map(|it| it.slot.tensor()).collect::<Result<_>>()?;
        let buffers: Vec<_> = self.buffers.iter().map(Buffer::tensor).collect::<Result<_>>()?;
        let (weight, new) =
            self.rule.apply(own, &params, &buffers, self.modes.iter().any(Mode::is_training))?;
        if let Some(vector) = self.buffers.first().filter(|_| !new.is_empty()) {
            vector.require_kept_up_with(
                Some(slot),
                "the vectors of its spectral norm",
                "or leave it unfrozen",
            )?;
        }
        self.buffers.iter().zip(&new).try_for_each(|(buffer, values)| buffer.update(values))?;
        Ok(weight)
    }
}

/// A weight that is saved with the model but gets no gradient, such as a running mean.
#[doc(alias = "register_buffer")]
pub struct Buffer {
    pub(super) slot: Arc<Slot>,
}

/// A buffer that describes the data. `reset_parameters` keeps it, and `set_dtype` does not take it below `f32`.
pub(crate) struct Statistic(pub(crate) Buffer);

#[located]
impl Param {
    /// An `f32` parameter.
    pub fn new(shape: impl Into<Shape>, init: Init) -> Self {
        Self::of(Slot::pending(shape.into(), init, DType::F32))
    }

    /// An `f32` parameter whose shape and distribution follow from `sizes`, once those are known: see [`LazySize`].
    /// Until then `make` gets 0 for each that is not.
    pub fn lazy<const N: usize, S: Into<Shape>>(
        sizes: [&LazySize; N],
        make: impl Fn([usize; N]) -> (S, Init) + Send + Sync + 'static,
    ) -> Self {
        Self::of(lazy_slot(sizes, make))
    }

    /// One with an axis for each of `sizes`.
    pub(crate) fn of_sizes(sizes: &[LazySize], init: Init) -> Self {
        Self::of(Slot::lazy(sizes.into(), Arc::new(move |sizes| (sizes.into(), init))))
    }

    fn of(slot: Arc<Slot>) -> Self {
        Self { slot, mode: Mode::default(), derived: None }
    }

    /// A parameter that starts with these values, which must be floats.
    pub fn from_tensor(tensor: &Tensor) -> Result<Self> {
        Self::checked(Slot::filled(&tensor.unquantized()?, None)?, Mode::default())
    }

    /// The values, for use in `forward`, with any [LoRA or norm](crate::Adapt) applied. In a symbolic call the tensor is symbolic.
    ///
    /// Inside a model's call, a parameter that is neither the model's nor frozen is an error. In a trainer's loss it is one
    /// unless what comes of it is detached.
    pub fn tensor(&self) -> Result<Tensor> {
        let id = self.slot.id();
        let is_known = reach::is_of_model(id) || self.is_frozen() || Recording::follows(id);
        ensure!(
            is_known || reach::is_in_loss(),
            Value,
            "it uses a parameter that is no part of the model, and so would be neither trained nor saved; make it \
             a field, not one that is skipped, in a `#[cell(arg)]`, held by a closure or constructed in `forward`; to keep a part out of \
             training and files, as a teacher, `freeze` it, and for no dropout `eval` it"
        );
        Recording::meet_parameter();
        reach::note_param(&self.slot);
        let own = if is_known { self.slot.tensor()? } else { Recording::of_other_model(self.slot.tensor()?) };
        self.derived
            .iter()
            .filter(|it| !it.is_bypassed)
            .try_fold(own, |own, derived| derived.tensor(&self.slot, own))
    }

    /// Replaces the values, here and in every tied handle. The shape must match, and the dtype and device are
    /// converted.
    ///
    /// No gradient flows back to `tensor`. So one that has a gradient is an error, unless the parameter is frozen or
    /// gets a gradient of its own.
    #[doc(alias = "copy_")]
    pub fn set(&self, tensor: &Tensor) -> Result<()> {
        ensure!(
            self.derived.as_ref().is_none_or(|it| it.is_bypassed),
            Value,
            "the values of a parameter with LoRA or a norm are computed; merge that before you set them, or set the stored \
             ones, which `named_parameters` gives"
        );
        require_no_lost_gradient(&self.slot, tensor)?;
        require_range(tensor, self.dtype(), true).map_err(|error| error.context("the tensor to set"))?;
        set(&self.slot, tensor)
    }

    /// How it is stored, if it is [quantised](crate::Adapt::quantize).
    pub fn quantization(&self) -> Option<Quantization> {
        self.slot.quantization()
    }

    pub(super) fn checked(slot: Arc<Slot>, mode: Mode) -> Result<Self> {
        ensure!(
            slot.dtype().is_float(),
            DType,
            "a parameter must hold floats, not {}; use a `Buffer`",
            slot.dtype()
        );
        Ok(Self { slot, mode, derived: None })
    }
}

#[located]
impl Buffer {
    /// An `f32` buffer.
    pub fn new(shape: impl Into<Shape>, init: Init) -> Self {
        Self { slot: Slot::pending(shape.into(), init, DType::F32) }
    }

    /// As [`Param::lazy`].
    pub fn lazy<const N: usize, S: Into<Shape>>(
        sizes: [&LazySize; N],
        make: impl Fn([usize; N]) -> (S, Init) + Send + Sync + 'static,
    ) -> Self {
        Self { slot: lazy_slot(sizes, make) }
    }

    /// A buffer that starts with these values.
    pub fn from_tensor(tensor: &Tensor) -> Result<Self> {
        Ok(Self { slot: Slot::filled(&tensor.unquantized()?, None)? })
    }

    /// A teacher that follows its student is frozen, yet changes. PyTorch would go on updating this, which holds `what`
    /// and goes with `weight`, or without one with the layer before, if that was frozen with it.
    pub(crate) fn require_kept_up_with(
        &self,
        weight: Option<&Slot>,
        what: &str,
        other_mend: &str,
    ) -> Result<()> {
        let sets_of = |slot: &Slot| slot.history().sets_while_frozen;
        let before = || reach::last_params().filter(|it| it.frozen_by() == self.slot.frozen_by());
        let sets = weight.map(sets_of).or_else(|| before().map(|it| sets_of(&it)).max()).unwrap_or(0);
        let own = sets_of(&self.slot);
        ensure!(
            sets < 3 || sets <= own + 1 || !self.is_frozen(),
            Value,
            "it is frozen, and so keeps {what}, but the parameters are set again and again; set its buffers with them, {other_mend}"
        );
        Ok(())
    }

    /// An `i64` zero.
    pub(crate) fn counter() -> Self {
        Self { slot: Slot::pending(Shape::default(), Init::zeros(), DType::I64) }
    }

    /// The values, for use in `forward`. In a symbolic call the tensor is symbolic.
    pub fn tensor(&self) -> Result<Tensor> {
        reach::note_read(self.slot.id(), self.slot.writes());
        self.slot.tensor().map(|now| replayed(|| now))
    }

    /// Replaces the values, here and in every tied handle. The shape must match, and the dtype and device are
    /// converted.
    pub fn set(&self, tensor: &Tensor) -> Result<()> {
        ensure!(
            tensor.symbol().is_none(),
            Symbolic,
            "a buffer cannot be `set` to a symbolic tensor; in `forward`, use `update`, which also respects `freeze`"
        );
        require_range(tensor, self.dtype(), false).map_err(|error| error.context("the tensor to set"))?;
        set(&self.slot, tensor)
    }

    /// [`update`](Self::update)s to `change` of the values, while other threads' updates wait.
    pub fn update_with(&self, change: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<()> {
        let _turn = self.slot.take_turn();
        self.update(&change(&self.tensor()?)?)
    }

    /// [`set`](Self::set) for use in `forward`: it does nothing if the buffer is frozen or the call is
    /// symbolic. It is an error if another thread has changed the buffer since this call read it.
    pub fn update(&self, tensor: &Tensor) -> Result<()> {
        if self.is_frozen() || is_repeating() {
            Ok(())
        } else if Scope::is_symbolic() || tensor.is_symbolic() {
            crate::tensor::Graph::note_hidden_step(
                crate::ErrorKind::Value,
                "in evaluation mode the model still updates a buffer, and neither a plan nor an ONNX model keeps state; update it in training mode only, or `freeze` it",
            );
            Ok(())
        } else {
            let _turn = self.slot.take_turn();
            ensure!(
                reach::take_read(self.slot.id()).is_none_or(|writes| writes == self.slot.writes()),
                Value,
                "another thread updated a buffer after this call had read it, and that update would be lost; \
                 read and write it in one step, with `update_with`"
            );
            ensure!(
                !matches!(self.dtype(), DType::I64 | DType::U8)
                    || !tensor.dtype().is_float()
                    || tensor.eq(tensor.round()?)?.all(..)?.item()?,
                DType,
                "a buffer of {} would lose the fractions of its update; make it of floats, or round the update",
                self.dtype()
            );
            // Checking the range would make each step wait for a GPU.
            if tensor.device() == Device::Cpu { self.set(tensor) } else { set(&self.slot, tensor) }
        }
    }
}

fn lazy_slot<const N: usize, S: Into<Shape>>(
    sizes: [&LazySize; N],
    make: impl Fn([usize; N]) -> (S, Init) + Send + Sync + 'static,
) -> Arc<Slot> {
    let make = move |sizes: &[usize]| {
        let (shape, init) = make(std::array::from_fn(|index| sizes[index]));
        (shape.into(), init)
    };
    Slot::lazy(sizes.map(LazySize::clone).into(), Arc::new(make))
}

/// For a parameter's `slot` that is about to get the values of `tensor`.
pub(crate) fn require_no_lost_gradient(slot: &Slot, tensor: &Tensor) -> Result<()> {
    ensure!(
        !tensor.has_gradient() || slot.is_frozen() || Recording::follows(slot.id()) || is_repeating(),
        Gradient,
        "setting a parameter copies values, so the gradient of the tensor that it is set to would be lost; compute \
         with that tensor itself, as in `x.linear(&weight, None)`, or `detach` it"
    );
    Ok(())
}

fn set(slot: &Slot, tensor: &Tensor) -> Result<()> {
    reach::take_read(slot.id());
    if is_repeating() {
        return Ok(());
    }
    slot.set(tensor)?;
    slot.set_altered(true);
    if slot.is_frozen() {
        slot.history().sets_while_frozen += 1;
    }
    Ok(())
}

macro_rules! weights {
    ($($type:ident $(then $after_fill:ident)?),*) => {$(
        impl $type {
            /// Has the values drawn from `init` at their next use.
            pub fn fill(&self, init: Init) {
                self.slot.reset(Some(init));
                $(self.$after_fill();)?
            }

            /// The shape, with 0 for a lazy size that is not known yet. Asking for it fills nothing.
            pub fn shape(&self) -> Shape {
                self.slot.shape()
            }

            /// The type of the elements.
            pub fn dtype(&self) -> DType {
                self.slot.dtype()
            }

            /// Where the values are.
            pub fn device(&self) -> Device {
                self.slot.device()
            }

            /// Whether [`freeze`](super::Module::freeze) keeps training from changing it.
            pub fn is_frozen(&self) -> bool {
                self.slot.is_frozen()
            }

            pub(crate) fn slot(&self) -> &Slot {
                &self.slot
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({})", stringify!($type), self.slot.shape())
            }
        }
    )*};
}

weights!(Param then restart_norm, Buffer);
