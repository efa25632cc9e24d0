//! A table that follows from a cell's arguments, and so is in no file.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Serialize, Serializer};

use super::copy::Copier;
use super::field::{Field, View};
use super::info::Kind;
use super::node::NodeId;
use super::range::require_range;
use super::rebuild::Builder;
use super::text::to_text;
use crate::device::{DType, Device};
use crate::error::{Result, ensure};
use crate::tensor::{Tensor, ThreadPosition, autocast};

/// A buffer that is computed at its first use and never saved, such as a table of positions or a mask.
///
/// It follows [`set_dtype`](super::Module::set_dtype) and [`set_device`](super::Module::set_device), and is computed
/// again after those and after `load`. What follows from a weight belongs in `forward`, and random numbers in a
/// [`Buffer`](super::Buffer).
///
/// ```
/// # use layers_core::prelude::*;
/// #[derive(Cell)]
/// struct Ramp {
///     width: usize,
///     table: DerivedBuffer,
/// }
///
/// impl Forward for Ramp {
///     fn forward(&self, x: &Tensor) -> Result<Tensor> {
///         x + self.table.get_or_init(self.width, |width| Tensor::arange(width)? * 0.5)?
///     }
/// }
///
/// let ramp = Ramp { width: 3, table: DerivedBuffer::new() };
/// assert_eq!(ramp.call(&Tensor::zeros([3])?)?.to_vec::<f32>()?, [0.0, 0.5, 1.0]);
/// assert!(ramp.state_dict()?.is_empty());
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "persistent")]
pub struct DerivedBuffer(Shared);

#[derive(Clone, Debug)]
struct Shared(Arc<Mutex<State>>);

#[derive(Clone, Debug)]
struct State {
    dtype: DType,
    device: Device,
    /// With the function and the text of the arguments that gave them.
    values: Option<((usize, String), Tensor)>,
}

#[located]
impl DerivedBuffer {
    /// One whose floats will be `f32`.
    pub fn new() -> Self {
        Self::of(State { dtype: DType::F32, device: Device::Cpu, values: None })
    }

    fn of(state: State) -> Self {
        Self(Shared(Arc::new(Mutex::new(state))))
    }

    /// `compute(arguments)`, on the model's device and, if it is floats, in the model's dtype. It is computed again when
    /// the arguments are other than last time, as a size of the input may be, and never under [`autocast`].
    ///
    /// `compute` can capture nothing, so that the table cannot go stale. Pass it all that it needs, as a tuple:
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// let (mask, x) = (DerivedBuffer::new(), Tensor::zeros([2, 5])?);
    /// let above = mask.get_or_init((x.dim(-1)?, 1), |(t, diagonal)| Tensor::ones([t, t])?.triu(diagonal))?;
    /// assert_eq!(above.shape(), shape![5, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn get_or_init<A: Serialize>(
        &self,
        arguments: A,
        compute: fn(A) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let source = (compute as usize, to_text(&arguments));
        let known = self.0.0.lock().values.as_ref().filter(|it| it.0 == source).map(|it| it.1.clone());
        known.map_or_else(|| self.keep(source, Box::new(|| compute(arguments))), Ok)
    }

    fn keep(
        &self,
        source: (usize, String),
        compute: Box<dyn FnOnce() -> Result<Tensor> + '_>,
    ) -> Result<Tensor> {
        let before = to_text(&ThreadPosition::current());
        let values = autocast(DType::F32, compute)?;
        ensure!(
            before == to_text(&ThreadPosition::current()),
            Value,
            "a `DerivedBuffer` is not saved, so its random numbers would be others after loading; keep them in a `Buffer`"
        );
        let State { dtype, device, .. } = *self.0.0.lock();
        let dtype = if values.dtype().is_float() { dtype } else { values.dtype() };
        require_range(&values, dtype, false).map_err(|error| error.context("a `DerivedBuffer`"))?;
        let values = values.to_dtype(dtype)?.to_device(device)?;
        if !values.is_symbolic() {
            self.0.0.lock().values = Some((source, values.clone()));
        }
        Ok(values)
    }

    pub(super) fn convert(&self, dtype: Option<DType>, device: Option<Device>) {
        let state = &mut *self.0.0.lock();
        let (dtype, device) = (dtype.unwrap_or(state.dtype), device.unwrap_or(state.device));
        if (dtype, device) != (state.dtype, state.device) {
            *state = State { dtype, device, values: None };
        }
    }
}

impl Default for DerivedBuffer {
    fn default() -> Self {
        Self::new()
    }
}

/// A file holds the dtype alone.
impl Serialize for Shared {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.lock().dtype.serialize(serializer)
    }
}

#[diagnostic::do_not_recommend]
impl Field for DerivedBuffer {
    fn field_view(&self) -> View<'_> {
        View::Value(&self.0)
    }

    fn field_kind() -> Kind {
        Kind::State
    }

    fn field_copy(&self, copier: &mut Copier) -> Self {
        if copier.is_independent() { Self::of(self.0.0.lock().clone()) } else { Self(self.0.clone()) }
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        let buffer = Self::new();
        if !builder.text_at(node).is_some_and(|text| text.is_missing()) {
            buffer.convert(Some(builder.value(node)?), None);
        }
        Ok(buffer)
    }
}
