//! The two kinds of weight.

use std::fmt;
use std::sync::Arc;

use super::copy::Copier;
use super::field::{Field, Kind, View, ViewMut};
use super::rebuild::Builder;
use super::structure::{Node, NodeId};
use super::{Init, Module, Slot};
use crate::engine::{DType, Device};
use crate::error::{Result, ensure};
use crate::shape::Shape;
use crate::tensor::{Scope, Tensor};

/// A weight that training changes.
///
/// It is filled at its first use, from a seed drawn when it is made, so an unused model costs no memory.
/// There is no `Clone`: [`share`](Module::share) ties, and [`duplicate`](Module::duplicate) copies.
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
pub struct Param {
    slot: Arc<Slot>,
    /// So that a model with no [`Mode`](super::Mode) still knows which mode it was put in.
    pub(super) training: bool,
}

/// A weight that is saved with the model but gets no gradient, such as a running mean.
pub struct Buffer {
    slot: Arc<Slot>,
}

impl Param {
    /// An `f32` parameter.
    pub fn new(shape: impl Into<Shape>, init: Init) -> Self {
        Self { slot: Slot::lazy(shape.into(), init, DType::F32), training: true }
    }

    /// A parameter that starts with these values, which must be floats.
    pub fn from_tensor(tensor: &Tensor) -> Result<Self> {
        Self::checked(Slot::filled(tensor, None)?, true)
    }

    fn checked(slot: Arc<Slot>, training: bool) -> Result<Self> {
        ensure!(
            slot.dtype().is_float(),
            DType,
            "a parameter must hold floats, not {}; use a `Buffer`",
            slot.dtype()
        );
        Ok(Self { slot, training })
    }
}

impl Buffer {
    /// An `f32` buffer.
    pub fn new(shape: impl Into<Shape>, init: Init) -> Self {
        Self { slot: Slot::lazy(shape.into(), init, DType::F32) }
    }

    /// A buffer that starts with these values.
    pub fn from_tensor(tensor: &Tensor) -> Result<Self> {
        Ok(Self { slot: Slot::filled(tensor, None)? })
    }

    /// An `i64` zero.
    pub(crate) fn counter() -> Self {
        Self { slot: Slot::lazy(Shape::default(), Init::zeros(), DType::I64) }
    }

    /// [`set`](Self::set) for use in `forward`: it does nothing if the buffer is frozen or the call is
    /// symbolic.
    pub fn update(&self, tensor: &Tensor) -> Result<()> {
        if self.is_frozen() {
            Ok(())
        } else if Scope::is_symbolic() || tensor.is_symbolic() {
            crate::tensor::Graph::note_training_effect(
                "updates a buffer, and an ONNX model keeps no state; update it in training mode only, or `freeze` it",
            );
            Ok(())
        } else {
            self.set(tensor)
        }
    }
}

macro_rules! weights {
    ($($type:ident),*) => {$(
        impl $type {
            /// The values, for use in `forward`. In a symbolic call the tensor is symbolic.
            pub fn tensor(&self) -> Result<Tensor> {
                self.slot.tensor()
            }

            /// Replaces the values, here and in every tied handle. The shape must match, and the dtype
            /// and device are converted.
            pub fn set(&self, tensor: &Tensor) -> Result<()> {
                self.slot.set(tensor)
            }

            /// Has the values drawn from `init` at their next use.
            pub fn fill(&self, init: Init) {
                self.slot.reset(Some(init));
            }

            /// The shape. Asking for it fills nothing.
            pub fn shape(&self) -> Shape {
                self.slot.shape().clone()
            }

            /// The type of the elements.
            pub fn dtype(&self) -> DType {
                self.slot.dtype()
            }

            /// Where the values are.
            pub fn device(&self) -> Device {
                self.slot.device()
            }

            /// Whether [`freeze`](Module::freeze) keeps training from changing it.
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

        #[diagnostic::do_not_recommend]
        impl Module for $type {}
    )*};
}

weights!(Param, Buffer);

#[diagnostic::do_not_recommend]
impl Field for Param {
    fn field_view(&self) -> View<'_> {
        View::Param(self)
    }

    fn field_view_mut(&mut self) -> ViewMut<'_> {
        ViewMut::Training(&mut self.training)
    }

    fn field_kind() -> Kind {
        Kind::State
    }

    fn field_copy(&self, copier: &mut Copier) -> Self {
        Self { slot: copier.slot(&self.slot), training: self.training }
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        match builder.take(node)? {
            Node::Param { weight, training } => {
                Self::checked(builder.slot(weight)?, training).map_err(|error| builder.error(error))
            }
            other => Err(builder.mismatch("a parameter", &other)),
        }
    }
}

#[diagnostic::do_not_recommend]
impl Field for Buffer {
    fn field_view(&self) -> View<'_> {
        View::Buffer(self)
    }

    fn field_kind() -> Kind {
        Kind::State
    }

    fn field_copy(&self, copier: &mut Copier) -> Self {
        Self { slot: copier.slot(&self.slot) }
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        match builder.take(node)? {
            Node::Buffer(weight) => Ok(Self { slot: builder.slot(weight)? }),
            other => Err(builder.mismatch("a buffer", &other)),
        }
    }
}
