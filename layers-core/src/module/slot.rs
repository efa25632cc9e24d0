//! The storage behind a parameter or a buffer, which tied handles share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};

use super::Init;
use crate::device::{DType, Device, Raw};
use crate::error::{Result, ensure};
use crate::shape::Shape;
use crate::tensor::{Recording, Scope, Tensor, check_memory, draw_seed, fresh_id};

pub(crate) struct Slot {
    id: u64,
    shape: Shape,
    state: Mutex<State>,
    /// How often it has been `set`.
    writes: AtomicU64,
    /// Held from reading to writing. It is reentrant, as a pool's thread takes up other calls while it waits.
    turn: ReentrantMutex<()>,
}

#[derive(Clone)]
struct State {
    /// `None` for a weight that was given its first values.
    init: Option<Init>,
    dtype: DType,
    device: Device,
    frozen: bool,
    values: Values,
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "nearly every weight is filled, and a box would only add a hop")]
enum Values {
    Pending { init: Init, seed: u64 },
    Filled(Raw),
}

impl Slot {
    pub(super) fn lazy(shape: Shape, init: Init, dtype: DType) -> Arc<Self> {
        let values = Values::Pending { init, seed: draw_seed() };
        Self::new(shape, State { init: Some(init), dtype, device: Device::Cpu, frozen: false, values })
    }

    pub(super) fn filled(tensor: &Tensor, init: Option<Init>) -> Result<Arc<Self>> {
        let values = Values::Filled(tensor.raw("a weight")?.into_weight());
        Ok(Self::new(
            tensor.shape(),
            State { init, dtype: tensor.dtype(), device: tensor.device(), frozen: false, values },
        ))
    }

    pub(super) fn duplicate(&self) -> Arc<Self> {
        Self::new(self.shape.clone(), self.state.lock().clone())
    }

    fn new(shape: Shape, state: State) -> Arc<Self> {
        Arc::new(Self {
            id: fresh_id(),
            shape,
            state: Mutex::new(state),
            writes: 0.into(),
            turn: ReentrantMutex::new(()),
        })
    }

    /// Also the id of the symbolic tensor that stands for this weight.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    pub(crate) fn numel(&self) -> usize {
        self.shape.numel().get_static().unwrap_or(usize::MAX)
    }

    pub(crate) fn init(&self) -> Option<Init> {
        self.state.lock().init
    }

    pub(crate) fn dtype(&self) -> DType {
        self.state.lock().dtype
    }

    pub(crate) fn device(&self) -> Device {
        self.state.lock().device
    }

    pub(crate) fn is_frozen(&self) -> bool {
        self.state.lock().frozen
    }

    pub(crate) fn set_frozen(&self, frozen: bool) {
        self.state.lock().frozen = frozen;
    }

    /// The weight as a cell's `forward` should see it: symbolic in a symbolic call, and tracked while
    /// its gradient is recorded.
    pub(super) fn tensor(&self) -> Result<Tensor> {
        if Scope::is_symbolic() {
            let state = self.state.lock();
            return Ok(Tensor::from_symbol(self.id, self.shape.clone(), state.dtype, state.device));
        }
        Ok(Recording::read(self.id, self.values()?))
    }

    /// The values as a constant, whatever the thread is doing.
    pub(crate) fn values(&self) -> Result<Tensor> {
        Ok(Tensor::from_raw(self.fill(&mut self.state.lock())?.clone()))
    }

    fn fill<'a>(&self, state: &'a mut State) -> Result<&'a mut Raw> {
        if let Values::Pending { init, seed } = state.values {
            self.shape.validate()?;
            let sizes = self.shape.iter().map(|dim| dim.size()).collect::<Result<Vec<_>>>()?;
            check_memory(&self.shape, state.dtype)?;
            let values = Device::Cpu.guard(|| init.fill(&sizes, state.dtype, seed))?;
            state.values = Values::Filled(values.to_device(state.device)?.into_weight());
        }
        let Values::Filled(raw) = &mut state.values else { unreachable!("it was just filled") };
        Ok(raw)
    }

    /// Changes the values in place. No other handle to them exists unless the user keeps one.
    pub(crate) fn update(&self, change: impl FnOnce(&mut Raw)) -> Result<()> {
        let mut state = self.state.lock();
        let raw = self.fill(&mut state)?;
        change(raw);
        *raw = raw.clone().into_weight();
        Ok(())
    }

    /// Replaces the values, converting them to this weight's dtype and device.
    pub(crate) fn set(&self, tensor: &Tensor) -> Result<()> {
        let (shape, given) = (&self.shape, tensor.shape());
        ensure!(*shape == given, Shape, "a weight of {shape} cannot be set to a tensor of {given}");
        self.require_idle()?;
        let mut state = self.state.lock();
        let raw = tensor.raw("setting a weight")?.convert(state.dtype, state.device)?;
        state.values = Values::Filled(raw.into_weight());
        self.writes.fetch_add(1, Ordering::Release);
        Ok(())
    }

    pub(crate) fn require_idle(&self) -> Result<()> {
        ensure!(
            !Recording::has_read(self.id),
            Gradient,
            "a parameter cannot be set while `value_and_grad` is using it; set it before or after"
        );
        Ok(())
    }

    pub(super) fn writes(&self) -> u64 {
        self.writes.load(Ordering::Acquire)
    }

    pub(super) fn take_turn(&self) -> ReentrantMutexGuard<'_, ()> {
        self.turn.lock()
    }

    /// Has a weight that is not filled yet be filled as `dtype` on `device`.
    pub(super) fn fill_as(&self, dtype: DType, device: Device) {
        let state = &mut *self.state.lock();
        if let Values::Pending { .. } = state.values {
            (state.dtype, state.device) = (dtype, device);
        }
    }

    /// Has the weight filled anew at its next use, from `init` or else its own distribution.
    pub(crate) fn reset(&self, init: Option<Init>) {
        let mut state = self.state.lock();
        if let Some(init) = init.or(state.init) {
            state.values = Values::Pending { init, seed: draw_seed() };
        }
    }

    /// Has `new` drawn from wherever `old` would have been. Values that exist stay.
    pub(crate) fn replace_init(&self, old: Init, new: Init) {
        let State { init, values, .. } = &mut *self.state.lock();
        let pending = if let Values::Pending { init, .. } = values { Some(init) } else { None };
        init.iter_mut().chain(pending).filter(|init| **init == old).for_each(|init| *init = new);
    }

    /// Changes the dtype and the device, without filling the weight.
    pub(super) fn convert(&self, (dtype, device): (DType, Device)) -> Result<()> {
        let state = &mut *self.state.lock();
        if let Values::Filled(raw) = &mut state.values {
            *raw = raw.convert(dtype, device)?.into_weight();
        }
        (state.dtype, state.device) = (dtype, device);
        Ok(())
    }
}
