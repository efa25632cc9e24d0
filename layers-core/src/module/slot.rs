//! The storage behind a parameter or a buffer, which tied handles share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
use smallvec::SmallVec;

use super::Init;
use super::lazy::{LazySize, not_built};
use crate::device::{DType, Device, Raw};
use crate::error::{Result, ensure};
use crate::shape::Shape;
use crate::tensor::{Recording, Scope, Tensor, check_memory, draw_seed, fresh_id};

pub(crate) struct Slot {
    id: u64,
    plan: Plan,
    state: Mutex<State>,
    /// How often it has been `set`.
    writes: AtomicU64,
    /// How often the user has unfrozen it. That may change nothing here, and yet overrules a checkpoint.
    pub(crate) thaws: AtomicU64,
    /// Held from reading to writing. It is reentrant, as a pool's thread takes up other calls while it waits.
    turn: ReentrantMutex<()>,
}

/// A weight's shape and distribution, from its lazy sizes.
pub(super) type Make = Arc<dyn Fn(&[usize]) -> (Shape, Init) + Send + Sync>;

enum Plan {
    Given(Shape),
    Lazy(Vec<LazySize>, Make),
}

#[derive(Clone)]
struct State {
    /// `None` for a weight that was given its first values, or that has a lazy plan.
    init: Option<Init>,
    dtype: DType,
    device: Device,
    frozen: bool,
    values: Values,
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "nearly every weight is filled, and a box would only add a hop")]
enum Values {
    /// To be drawn from `init`, or else from the weight's own distribution.
    Pending {
        init: Option<Init>,
        seed: u64,
    },
    Filled(Raw),
}

impl State {
    fn pending(init: Option<Init>, dtype: DType) -> Self {
        let values = Values::Pending { init: None, seed: draw_seed() };
        Self { init, dtype, device: Device::Cpu, frozen: false, values }
    }
}

impl Slot {
    pub(super) fn pending(shape: Shape, init: Init, dtype: DType) -> Arc<Self> {
        Self::new(Plan::Given(shape), State::pending(Some(init), dtype))
    }

    pub(super) fn lazy(sizes: Vec<LazySize>, make: Make) -> Arc<Self> {
        match sizes.iter().map(LazySize::get).collect::<Option<Vec<_>>>().map(|sizes| make(&sizes)) {
            Some((shape, init)) => Self::pending(shape, init, DType::F32),
            None => Self::new(Plan::Lazy(sizes, make), State::pending(None, DType::F32)),
        }
    }

    pub(super) fn filled(tensor: &Tensor, init: Option<Init>) -> Result<Arc<Self>> {
        let values = Values::Filled(tensor.raw("a weight")?.into_weight());
        Ok(Self::new(
            Plan::Given(tensor.shape()),
            State { init, dtype: tensor.dtype(), device: tensor.device(), frozen: false, values },
        ))
    }

    /// `copy` gives the duplicate of a lazy size.
    pub(super) fn duplicate(&self, copy: impl FnMut(&LazySize) -> LazySize) -> Arc<Self> {
        let plan = match &self.plan {
            Plan::Given(shape) => Plan::Given(shape.clone()),
            Plan::Lazy(sizes, make) => Plan::Lazy(sizes.iter().map(copy).collect(), Arc::clone(make)),
        };
        Self::new(plan, self.state.lock().clone())
    }

    fn new(plan: Plan, state: State) -> Arc<Self> {
        Arc::new(Self {
            id: fresh_id(),
            plan,
            state: Mutex::new(state),
            writes: 0.into(),
            thaws: 0.into(),
            turn: ReentrantMutex::new(()),
        })
    }

    /// Also the id of the symbolic tensor that stands for this weight.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// The shape and a lazy plan's distribution. A size that is not known counts as 0.
    fn planned(&self) -> (Shape, Option<Init>) {
        match &self.plan {
            Plan::Given(shape) => (shape.clone(), None),
            Plan::Lazy(sizes, make) => {
                let (shape, init) = make(&sizes.iter().map(LazySize::or_zero).collect::<SmallVec<[_; 2]>>());
                (shape, Some(init))
            }
        }
    }

    pub(crate) fn shape(&self) -> Shape {
        self.planned().0
    }

    pub(crate) fn is_built(&self) -> bool {
        !matches!(&self.plan, Plan::Lazy(sizes, _) if sizes.iter().any(|size| size.get().is_none()))
    }

    pub(crate) fn built_shape(&self) -> Result<Shape> {
        if self.is_built() { Ok(self.shape()) } else { Err(not_built()) }
    }

    /// The seed of values that are still to be drawn.
    #[cfg(feature = "mpi")]
    pub(crate) fn with_seed<T>(&self, visit: impl FnOnce(&mut u64) -> T) -> Option<T> {
        if let Values::Pending { seed, .. } = &mut self.state.lock().values {
            Some(visit(seed))
        } else {
            None
        }
    }

    pub(crate) fn numel(&self) -> usize {
        self.shape().numel().get_static().unwrap_or(usize::MAX)
    }

    pub(crate) fn init(&self) -> Option<Init> {
        self.state.lock().init.or_else(|| self.planned().1)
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
            return Ok(Tensor::from_symbol(self.id, self.built_shape()?, state.dtype, state.device));
        }
        Ok(Recording::read(self.id, self.values()?))
    }

    /// The values as a constant, whatever the thread is doing.
    pub(crate) fn values(&self) -> Result<Tensor> {
        Ok(Tensor::from_raw(self.fill(&mut self.state.lock())?.clone()))
    }

    fn fill<'a>(&self, state: &'a mut State) -> Result<&'a mut Raw> {
        if let Values::Pending { init, seed } = state.values {
            let shape = self.built_shape()?;
            let init = init
                .or(state.init)
                .or_else(|| self.planned().1)
                .expect("a pending weight has a distribution");
            shape.validate()?;
            let sizes = shape.iter().map(|dim| dim.size()).collect::<Result<Vec<_>>>()?;
            check_memory(&shape, state.dtype)?;
            let values = Device::Cpu.guard(|| init.fill(&sizes, state.dtype, seed))?.settled();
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
        let (shape, given) = (self.built_shape()?, tensor.shape());
        ensure!(shape == given, Shape, "a weight of {shape} cannot be set to a tensor of {given}");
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
        if init.or(self.init()).is_some() {
            self.state.lock().values = Values::Pending { init, seed: draw_seed() };
        }
    }

    /// Has `new` drawn from wherever `old` would have been. Values that exist stay.
    pub(crate) fn replace_init(&self, old: Init, new: Init) {
        let State { init, values, .. } = &mut *self.state.lock();
        let pending = if let Values::Pending { init, .. } = values { init.as_mut() } else { None };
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
