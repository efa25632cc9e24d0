//! The one path by which an operation, once checked, is computed or recorded.

use smallvec::SmallVec;

use super::device::common_device;
use super::tape::{Links, Recording, Rule};
use super::{Graph, Op, Scope, Tensor, check_memory, fresh_id};
use crate::device::{Compact, DType, Device, List, Raw};
use crate::error::Result;
use crate::shape::Shape;

/// From the inputs' data and the result's sizes, which it is then reshaped to.
type Compute<'a> = &'a dyn Fn(&[&Raw], &[usize]) -> Result<Raw>;
/// From the inputs and the result, a rule for each input's gradient.
type Rules<'a> = &'a dyn Fn(&[&Tensor], &Tensor) -> Vec<Rule>;

/// One operation on given inputs, with the result that its shape rule promised.
pub(super) struct Call<'a> {
    pub(super) name: &'static str,
    op: &'a Op,
    pub(super) inputs: &'a [&'a Tensor],
    pub(super) shape: Shape,
    pub(super) dtype: DType,
    pub(super) device: Device,
    /// The result's. `None` if it is symbolic.
    sizes: Option<List>,
    pub(super) links: Links,
}

impl Tensor {
    /// Finishes the operation `name`, whose rule gave `shape` and `dtype`. With a symbolic input or an unknown size it
    /// is recorded, and otherwise computed. Calls, backward passes and decompositions all come through here.
    pub(crate) fn run(
        name: &'static str,
        op: impl Into<Op>,
        inputs: &[&Self],
        result: (Shape, DType),
    ) -> Result<Self> {
        let op = op.into();
        if let Some(lowered) = super::autocast::lowered(name, &op, inputs, &result) {
            return lowered;
        }
        let output = Call::new(name, &op, inputs, result)?.evaluate()?;
        Ok(output.hinted_by(name, &op, inputs)?.originating_in(&op, inputs))
    }

    /// A composite operation as the operations that it is made of.
    pub(crate) fn decompose(
        name: &'static str,
        op: &Op,
        inputs: &[&Self],
        result: (Shape, DType),
    ) -> Result<Self> {
        op.definition().define(&Call::new(name, op, inputs, result)?)
    }
}

impl<'a> Call<'a> {
    fn new(
        name: &'static str,
        op: &'a Op,
        inputs: &'a [&'a Tensor],
        (shape, dtype): (Shape, DType),
    ) -> Result<Self> {
        inputs.iter().try_for_each(|input| input.0.shape.validate())?;
        shape.validate().map_err(|error| error.context(name))?;
        let device = common_device(name, inputs, dtype)?;
        // In a symbolic call, what is made from a shape alone could be as large as a weight.
        let is_symbolic =
            if inputs.is_empty() { Scope::is_symbolic() } else { inputs.iter().any(|it| it.is_symbolic()) };
        let sizes = shape.iter().map(|dim| dim.get_static()).collect::<Option<List>>();
        let links = if dtype.is_float() {
            Links::of(inputs)
        } else {
            inputs.iter().for_each(|input| Recording::note_dead_end(input));
            Links::default()
        };
        Ok(Self { name, op, inputs, shape, dtype, device, sizes: sizes.filter(|_| !is_symbolic), links })
    }

    fn evaluate(&self) -> Result<Tensor> {
        let definition = self.op.definition();
        let Some(sizes) = &self.sizes else {
            // A symbolic gradient is made of the primitives' rules.
            return if self.links.is_empty() { Ok(self.symbol()) } else { definition.define(self) };
        };
        check_memory(&self.shape, self.dtype)?;
        if sizes.contains(&0) {
            return self.constant(0.0);
        }
        let suits_kernel = definition.is_piecewise_linear() || !self.links.is_deep();
        if self.dtype.is_float() && suits_kernel && !definition.reads_compact() {
            self.device
                .require_room((sizes.len(), sizes.iter().product()), self.dtype)
                .map_err(|it| it.about(self.name))?;
            let inputs = self.raws()?;
            if let Some(fused) = self.device.guard(|| Ok(definition.kernel(&inputs, self)))? {
                debug_assert_eq!(
                    fused.output.sizes(),
                    &sizes[..],
                    "the rule of {} disagrees with its kernel",
                    self.name
                );
                return Ok(self.links.fused(fused));
            }
        }
        definition.define(self)
    }

    pub(super) fn is_symbolic(&self) -> bool {
        self.sizes.is_none()
    }

    pub(super) fn sizes(&self) -> Option<&[usize]> {
        self.sizes.as_deref()
    }

    /// The result as a new node of the graph.
    pub(super) fn symbol(&self) -> Tensor {
        let output = Tensor::from_symbol(fresh_id(), self.shape.clone(), self.dtype, self.device);
        Graph::add_node(self.name, self.op.clone(), self.inputs, &output);
        output
    }

    fn raws(&self) -> Result<SmallVec<[&Raw; 5]>> {
        let mut raws = SmallVec::new();
        for input in self.inputs {
            raws.push(input.data(self.name)?);
        }
        Ok(raws)
    }

    /// An operation that every device has.
    pub(super) fn primitive(&self, compute: Compute<'_>, rules: Rules<'_>) -> Result<Tensor> {
        let output = match &self.sizes {
            None => self.symbol(),
            Some(sizes) => {
                let shaped = |raw: Raw| if raw.sizes() == &sizes[..] { raw } else { raw.reshape(sizes) };
                let compute = |inputs: &[&Raw]| compute(inputs, sizes).map(shaped);
                let raw = Raw::compute_on(self.device, &self.raws()?, (sizes, self.dtype), &compute);
                Tensor::from_raw(raw.map_err(|error| error.about(self.name))?)
            }
        };
        debug_assert_eq!(output.dtype(), self.dtype, "the rule of {} disagrees with the device", self.name);
        Ok(self.links.by_rules(output, &|output| rules(self.inputs, output)))
    }

    /// The input `at`, if it is compact and the result is to be computed.
    pub(super) fn compact(&self, at: usize) -> Option<&Compact> {
        self.inputs[at].compact().filter(|_| !self.is_symbolic() && self.device == Device::Cpu)
    }

    /// A [`primitive`](Self::primitive) of a [`compact`](Self::compact) input. `compute` gets the others.
    pub(super) fn beside_compact(
        &self,
        at: usize,
        compute: &dyn Fn(&[&Raw]) -> Raw,
        rules: Rules<'_>,
    ) -> Result<Tensor> {
        let others = self.inputs.iter().enumerate().filter(|it| it.0 != at).map(|it| it.1.data(self.name));
        let others = others.collect::<Result<SmallVec<[_; 2]>>>()?;
        let raw = Device::Cpu.guard(|| Ok(compute(&others).reshape(self.sizes().unwrap_or_default())))?;
        Ok(self.links.by_rules(Tensor::from_raw(raw), &|output| rules(self.inputs, output)))
    }

    /// A primitive that `formula` computes out of the tape's sight, since `rules` are better than its own gradient.
    pub(super) fn opaque(
        &self,
        formula: &dyn Fn(&[Tensor]) -> Result<Tensor>,
        rules: Rules<'_>,
    ) -> Result<Tensor> {
        let values = |x: &[&Raw]| Vec::from_iter(x.iter().map(|&it| Tensor::from_raw(it.clone())));
        self.primitive(&|x, _| Scope::real(|| formula(&values(x)))?.into_raw(), rules)
    }

    /// A primitive whose result has no gradient.
    pub(super) fn inert(&self, compute: Compute<'_>) -> Result<Tensor> {
        self.primitive(compute, &|inputs, _| vec![Rule::Zero; inputs.len()])
    }

    /// A result that the inputs do not affect.
    pub(super) fn constant(&self, value: f64) -> Result<Tensor> {
        self.inert(&|inputs, sizes| {
            Ok(Raw::full(sizes, value, self.dtype, inputs.first().map_or(Device::Cpu, |it| it.device())))
        })
    }

    /// An operation that `formula` makes of others, where it has no kernel. In half precision it is done in `f32`,
    /// by its kernel if it can, and rounded once.
    pub(super) fn composite(&self, formula: &dyn Fn(&[Tensor]) -> Result<Tensor>) -> Result<Tensor> {
        let widen = |input: &&Tensor| input.unmarked().to_dtype(input.dtype().for_sums());
        let (inputs, wide) =
            (self.inputs.iter().map(widen).collect::<Result<Vec<_>>>()?, self.dtype.for_sums());
        let output = match self.is_symbolic()
            || self.inputs.iter().zip(&inputs).all(|(a, b)| a.dtype() == b.dtype())
        {
            true => formula(&inputs),
            false => Tensor::run(
                self.name,
                self.op.clone(),
                &inputs.iter().collect::<Vec<_>>(),
                (self.shape.clone(), wide),
            ),
        };
        output?.to_dtype(self.dtype)
    }
}
