//! The storage behind a parameter or a buffer, which tied handles share.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard, ReentrantMutex, ReentrantMutexGuard};
use smallvec::SmallVec;

use super::Init;
use super::history::{History, Source};
use super::lazy::{LazySize, not_built};
use super::range::{require_range, require_room_for};
use crate::device::{Compact, DType, Device, Quantization, Raw};
use crate::error::{Result, ensure, err};
use crate::shape::Shape;
use crate::tensor::{Recording, Scope, Tensor, check_memory, draw_seed, fresh_id};

pub(crate) struct Slot {
    id: u64,
    plan: Plan,
    state: Mutex<State>,
    /// How often it has been `set` or stepped.
    writes: AtomicU64,
    /// How often the user has unfrozen it. That may change nothing here, and yet overrules a checkpoint.
    pub(crate) thaws: AtomicU64,
    /// Never held while `state` is taken.
    history: Mutex<History>,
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
    /// How any values that it gets are stored.
    quantization: Option<Quantization>,
    values: Values,
    /// What a trainer noted of its data, until the values are replaced.
    trained_on: Option<Arc<dyn Any + Send + Sync>>,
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
    Compact(Compact),
}

impl State {
    fn pending(init: Option<Init>, dtype: DType) -> Self {
        let values = Values::Pending { init: None, seed: draw_seed() };
        Self { init, dtype, device: Device::Cpu, frozen: false, quantization: None, values, trained_on: None }
    }

    /// `tensor` in the dtype and the form that this keeps, and on its device. Halves stay compact if they can.
    fn fitted(&self, tensor: &Tensor) -> Result<Tensor> {
        let given = tensor.compact().filter(|_| self.device == Device::Cpu && self.dtype.is_float());
        let suits = |it: &&Compact| it.quantization() == self.quantization;
        if let Some(compact) = given.filter(suits).and_then(|it| it.standing_for(self.dtype)) {
            return Ok(Tensor::from_compact(compact));
        }
        let raw =
            given.and_then(Compact::halves).map_or_else(|| tensor.raw("a weight"), |it| Ok(it.clone()))?;
        let Some(kind) = self.quantization else {
            return Ok(Tensor::from_raw(raw.convert(self.dtype, self.device)?));
        };
        let floats =
            raw.convert(if raw.dtype().is_float() { raw.dtype() } else { DType::F32 }, Device::Cpu)?;
        let compact = Device::Cpu.guard(|| Ok(Compact::quantized(&floats, kind, self.dtype)))?;
        compact.map(Tensor::from_compact).ok_or_else(|| err!(Value, "it has values that {kind} cannot hold"))
    }

    /// Takes values that are [fitted](Self::fitted).
    fn store(&mut self, tensor: &Tensor) -> Result<()> {
        let plain = || tensor.raw("a weight").map(|it| Values::Filled(it.into_weight()));
        self.values = tensor.compact().cloned().map_or_else(plain, |it| Ok(Values::Compact(it)))?;
        self.quantization = tensor.compact().and_then(Compact::quantization);
        self.trained_on = None;
        Ok(())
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
        let (dtype, device, values) = (tensor.dtype(), tensor.device(), Values::Pending { init, seed: 0 });
        let mut state =
            State { init, dtype, device, frozen: false, quantization: None, values, trained_on: None };
        state.store(tensor)?;
        Ok(Self::new(Plan::Given(tensor.shape()), state))
    }

    /// `copy` gives the duplicate of a lazy size.
    pub(super) fn duplicate(&self, copy: impl FnMut(&LazySize) -> LazySize) -> Arc<Self> {
        let plan = match &self.plan {
            Plan::Given(shape) => Plan::Given(shape.clone()),
            Plan::Lazy(sizes, make) => Plan::Lazy(sizes.iter().map(copy).collect(), Arc::clone(make)),
        };
        let copy = Self::new(plan, self.state.lock().clone());
        *copy.history() = History { end_of_run: None, ..self.history().clone() };
        copy
    }

    fn new(plan: Plan, state: State) -> Arc<Self> {
        Arc::new(Self {
            id: fresh_id(),
            plan,
            state: Mutex::new(state),
            writes: 0.into(),
            thaws: 0.into(),
            history: Mutex::default(),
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

    /// The id of the call that froze it, if it is frozen.
    pub(super) fn frozen_by(&self) -> Option<u64> {
        self.is_frozen().then(|| self.history().frozen_by)
    }

    pub(crate) fn set_frozen(&self, frozen: bool) {
        self.state.lock().frozen = frozen;
    }

    pub(crate) fn trained_on(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.state.lock().trained_on.clone()
    }

    pub(crate) fn set_trained_on(&self, data: Arc<dyn Any + Send + Sync>) {
        self.state.lock().trained_on = Some(data);
    }

    pub(crate) fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    pub(crate) fn is_altered(&self) -> bool {
        matches!(self.history().source, Source::Altered | Source::Added)
    }

    /// One that is not counts as loaded.
    pub(crate) fn set_altered(&self, is_altered: bool) {
        self.history().source = if is_altered { Source::Altered } else { Source::Loaded };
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
        self.fill(&mut self.state.lock())
    }

    fn fill(&self, state: &mut State) -> Result<Tensor> {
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
            state.store(&state.fitted(&Tensor::from_raw(values))?)?;
        }
        Ok(match &state.values {
            Values::Filled(raw) => Tensor::from_raw(raw.clone()),
            Values::Compact(compact) => Tensor::from_compact(compact.clone()),
            Values::Pending { .. } => unreachable!("it was just filled"),
        })
    }

    /// Changes the values in place. No other handle to them exists unless the user keeps one. Compact ones become plain, so that
    /// small changes add up.
    pub(crate) fn update(&self, change: impl FnOnce(&mut Raw)) -> Result<()> {
        let state = &mut *self.state.lock();
        if !matches!(state.values, Values::Filled(_)) {
            let plain = Tensor::from_raw(self.fill(state)?.raw("a weight")?);
            state.store(&plain)?;
        }
        let Values::Filled(raw) = &mut state.values else { unreachable!("it was just made plain") };
        self.set_altered(true);
        change(raw);
        *raw = raw.clone().into_weight();
        state.trained_on = None;
        self.writes.fetch_add(1, Ordering::Release);
        Ok(())
    }

    pub(crate) fn quantization(&self) -> Option<Quantization> {
        self.state.lock().quantization
    }

    /// Quantises and freezes it, without filling it, or tells why that cannot be.
    pub(crate) fn quantize(&self, kind: Quantization) -> Result<Result<(), String>> {
        let shape = self.built_shape()?;
        shape.validate()?;
        if let Err(why) = kind.stored_sizes(&shape.iter().map(|it| it.size()).collect::<Result<Vec<_>>>()?) {
            return Ok(Err(why));
        }
        let state = &mut *self.state.lock();
        let mut new = State { quantization: Some(kind), frozen: true, ..state.clone() };
        if !matches!(state.values, Values::Pending { .. }) {
            match new.fitted(&self.fill(state)?) {
                Err(error) if error.kind() == crate::ErrorKind::Value => return Ok(Err(error.message())),
                values => new.store(&values?)?,
            }
        }
        *state = new;
        Ok(Ok(()))
    }

    /// What the values take, or will.
    pub(crate) fn bytes(&self) -> usize {
        let (state, sizes) = (self.state.lock(), self.shape().known().unwrap_or_default());
        match (state.quantization.and_then(|it| it.stored_sizes(&sizes).ok()), &state.values) {
            (Some([rows, width]), _) => rows.saturating_mul(width),
            (None, Values::Compact(_)) => self.numel() * DType::F16.size_in_bytes(),
            _ => self.numel().saturating_mul(state.dtype.size_in_bytes()),
        }
    }

    /// `tensor` as [`set`](Self::set) would keep it.
    pub(crate) fn fitted(&self, tensor: &Tensor) -> Result<Tensor> {
        self.state.lock().fitted(tensor)
    }

    /// Replaces the values, converting them to this weight's dtype and device.
    pub(crate) fn set(&self, tensor: &Tensor) -> Result<()> {
        let (shape, given) = (self.built_shape()?, tensor.shape());
        ensure!(shape == given, Shape, "a weight of {shape} cannot be set to a tensor of {given}");
        self.require_idle()?;
        let state = &mut *self.state.lock();
        state.store(&state.fitted(tensor)?)?;
        self.writes.fetch_add(1, Ordering::Release);
        Ok(())
    }

    /// Whether a [fitted](Self::fitted) `tensor` is from elsewhere than its own state dict and, for a parameter, differs by more than rounding.
    pub(crate) fn is_changed_by(&self, tensor: &Tensor, is_param: bool) -> Result<bool> {
        let Values::Filled(own) = self.state.lock().values.clone() else { return Ok(false) };
        if tensor.compact().is_some() || own.numel() == 0 || tensor.raw("a weight")?.is_view_like(&own) {
            return Ok(false);
        }
        // A teacher's weight changes all over, so its start tells.
        let start = |it: &Tensor| it.flatten(0, -1)?.narrow(0, 0, own.numel().min(256));
        let (given, own) = (start(tensor)?, start(&Tensor::from_raw(own.clone()))?);
        Ok(!is_param || (given - &own)?.abs()?.gt((own.abs()? * 1e-6)?)?.any(..)?.item()?)
    }

    pub(crate) fn require_idle(&self) -> Result<()> {
        ensure!(
            !Recording::has_read(self.id),
            Gradient,
            "a parameter cannot be set while `value_and_grad` is using it; set it before or after"
        );
        Ok(())
    }

    pub(crate) fn writes(&self) -> u64 {
        self.writes.load(Ordering::Acquire)
    }

    pub(super) fn take_turn(&self) -> ReentrantMutexGuard<'_, ()> {
        self.turn.lock()
    }

    /// Has a weight that is not filled yet be filled as `dtype` on `device`.
    pub(crate) fn fill_as(&self, dtype: DType, device: Device) {
        let state = &mut *self.state.lock();
        if let Values::Pending { .. } = state.values {
            (state.dtype, state.device) = (dtype, device);
        }
    }

    /// Makes `init` the weight's own distribution.
    pub(crate) fn set_init(&self, init: Init) {
        self.state.lock().init = Some(init);
    }

    /// Has the weight filled anew at its next use, from `init` or else its own distribution.
    pub(crate) fn reset(&self, init: Option<Init>) {
        if init.or(self.init()).is_some() {
            let mut state = self.state.lock();
            (state.values, state.trained_on) = (Values::Pending { init, seed: draw_seed() }, None);
            drop(state);
            let mut history = self.history();
            history.before_merges.clear();
            if history.source == Source::Loaded {
                history.source = Source::New;
            }
        }
    }

    /// Has `new` drawn from wherever `old` would have been. Values that exist stay.
    pub(crate) fn replace_init(&self, old: Init, new: Init) {
        let State { init, values, .. } = &mut *self.state.lock();
        let pending = if let Values::Pending { init, .. } = values { init.as_mut() } else { None };
        init.iter_mut().chain(pending).filter(|init| **init == old).for_each(|init| *init = new);
    }

    /// Refuses a dtype that cannot hold the values, without filling the weight.
    pub(super) fn require_range(&self, dtype: DType, is_param: bool) -> Result<()> {
        let pending =
            if let Values::Pending { init, .. } = self.state.lock().values { Some(init) } else { None };
        let Some(init) = pending else { return require_range(&self.values()?, dtype, is_param) };
        let constant = init.or(self.init()).and_then(Init::as_constant).filter(|_| dtype != self.dtype());
        constant.map_or(Ok(()), |value| require_room_for(value, dtype, is_param))
    }

    /// Changes the dtype and the device, without filling the weight.
    pub(super) fn convert(&self, (dtype, device): (DType, Device)) -> Result<()> {
        let state = &mut *self.state.lock();
        let quantization = state.quantization.filter(|_| device == Device::Cpu);
        let mut new = State { dtype, device, quantization, ..state.clone() };
        if !matches!(state.values, Values::Pending { .. }) {
            new.store(&new.fitted(&self.fill(state)?)?)?;
        }
        *state = State { trained_on: state.trained_on.take(), ..new };
        Ok(())
    }
}
