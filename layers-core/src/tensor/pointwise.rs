//! Formulas of element-wise operations, done in one pass over memory.
//!
//! A formula is ordinary tensor code. At its first use it is called on symbolic tensors, and that record becomes a
//! [`Program`]. So does the record of its gradient, which computes again what it needs and keeps only inputs.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;
use smallvec::SmallVec;

use super::elementwise::common_shape;
use super::op::{Definition, Full};
use super::operand::Value;
use super::origin::Origin;
use super::run::Call;
use super::{Op, Scope, Tensor, fresh_id, record, vjp};
use crate::device::{Binary, DType, Device, Fused, Program, Raw, Term, cpu};
use crate::error::Result;

/// `pointwise!(name, [operands] => |names| formula)`. The result has the dtype of the first operand, which is a tensor.
/// The formula sees halves as `f32`, and numbers as tensors of the type that it sees the first operand in.
macro_rules! pointwise {
    ($name:expr, [$($operand:expr),+] => |$($input:ident),+| $formula:expr) => {
        $crate::tensor::Tensor::pointwise(
            $name,
            &[$($crate::tensor::operand::sealed::Sealed::value($operand)?),+],
            |inputs| {
                let [$($input),+] = inputs else { unreachable!("each operand has a name") };
                $formula
            },
        )
    };
}
pub(crate) use pointwise;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pointwise(fn(&[Tensor]) -> Result<Tensor>);

impl Tensor {
    pub(crate) fn pointwise(
        name: &'static str,
        operands: &[Value],
        formula: fn(&[Self]) -> Result<Self>,
    ) -> Result<Self> {
        let Value::Tensor(first) = &operands[0] else { unreachable!("the first operand is a tensor") };
        let inputs = operands.iter().map(|it| match it {
            Value::Tensor(tensor) => Ok(tensor.clone()),
            number => number.stored_as(name, first.dtype().for_sums()),
        });
        let inputs = inputs.collect::<Result<SmallVec<[_; 4]>>>()?;
        let inputs: SmallVec<[&Self; 4]> = inputs.iter().collect();
        // A graph shows each step, and so must the formula of a score.
        let is_opaque = |it: &&Self| match &it.0.origin {
            Origin::Samples(samples) => samples.axis.is_some(),
            origin => origin.is_apart() && !it.is_symbolic(),
        };
        if !inputs.iter().all(is_opaque) {
            return Pointwise(formula).stepwise(&inputs);
        }
        let shape = inputs[1..]
            .iter()
            .try_fold(first.shape(), |shape, it| common_shape(name, &shape, &it.0.shape))?;
        Self::run(name, Pointwise(formula), &inputs, (shape, first.dtype()))
    }
}

impl Pointwise {
    fn stepwise(self, inputs: &[&Tensor]) -> Result<Tensor> {
        let wide = inputs.iter().map(|it| it.to_dtype(it.dtype().for_sums())).collect::<Result<Vec<_>>>()?;
        self.0(&wide)?.to_dtype(inputs[0].dtype())
    }

    /// For inputs of these dtypes, of which some need a gradient.
    fn passes(self, inputs: SmallVec<[(DType, bool); 4]>) -> Option<Arc<Passes>> {
        type Key = (usize, SmallVec<[(DType, bool); 4]>);
        static KNOWN: LazyLock<RwLock<HashMap<Key, Option<Arc<Passes>>>>> = LazyLock::new(RwLock::default);
        // Two formulas can have one address only if they are the same code.
        let key = (self.0 as usize, inputs);
        let known = KNOWN.read().get(&key).cloned();
        known.unwrap_or_else(|| {
            let made = self.trace(&key.1).map(Arc::new);
            KNOWN.write().entry(key).or_insert(made).clone()
        })
    }

    fn trace(self, inputs: &[(DType, bool)]) -> Option<Passes> {
        let symbol = |dtype| Tensor::from_symbol(fresh_id(), [2].into(), dtype, Device::Cpu);
        let mut symbols: Vec<Tensor> = inputs.iter().map(|it| symbol(it.0)).collect();
        let forward = Pass::of(&symbols, || Ok(vec![self.stepwise(&Vec::from_iter(&symbols))?]))?;
        let varied = || (0..inputs.len()).filter(|&at| inputs[at].1);
        if varied().next().is_none() {
            return Some(Passes { forward, backward: None });
        }
        let formula = |leaves: &Vec<Tensor>| {
            let mut all = Vec::from_iter(&symbols);
            varied().zip(leaves).for_each(|(at, leaf)| all[at] = leaf);
            self.stepwise(&all)
        };
        let (at, gradient) = (varied().map(|at| symbols[at].clone()).collect(), symbol(inputs[0].0));
        let (found, graph) = record(|| Scope::symbolic(|| vjp(&at, &gradient, formula)));
        symbols.push(gradient);
        Some(Passes { forward, backward: Some(Pass::from_graph(&symbols, &graph, &found.ok()?.1)?) })
    }
}

impl Definition for Pointwise {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let inputs: Vec<Tensor> = call.inputs.iter().map(|it| it.unmarked()).collect();
        self.stepwise(&Vec::from_iter(&inputs))
    }

    fn kernel(&self, x: &[&Raw], call: &Call<'_>) -> Option<Fused> {
        let needs: SmallVec<_> =
            (0..x.len()).map(|at| (x[at].dtype(), call.links.needs_gradient(at))).collect();
        let passes = Some(self).filter(|_| call.device == Device::Cpu)?.passes(needs.clone())?;
        let sizes = call.sizes()?;
        let output = passes.forward.run(sizes, &|at| x[at]).swap_remove(0);
        let is_read = |at| passes.backward.as_ref().is_some_and(|pass| pass.reads.contains(&at));
        let mut kept: SmallVec<[_; 4]> =
            x.iter().enumerate().map(|(at, &x)| is_read(at).then(|| x.clone())).collect();
        Some(Fused::once(output, move |gradient| {
            kept.push(Some(gradient.clone()));
            let input = |at: usize| kept[at].as_ref().expect("it was kept");
            let mut found = passes.backward.iter().flat_map(|pass| pass.run(gradient.sizes(), &input));
            needs.iter().map(|&(_, is_needed)| is_needed.then(|| found.next()).flatten()).collect()
        }))
    }
}

struct Passes {
    forward: Pass,
    /// From the inputs and the output's gradient, to the gradients that are needed.
    backward: Option<Pass>,
}

struct Pass {
    program: Program,
    /// For each input of the program, its position among the formula's.
    reads: Vec<usize>,
}

impl Pass {
    fn of(inputs: &[Tensor], call: impl FnOnce() -> Result<Vec<Tensor>>) -> Option<Self> {
        let (outputs, graph) = record(|| Scope::symbolic(call));
        Self::from_graph(inputs, &graph, &outputs.ok()?)
    }

    fn from_graph(inputs: &[Tensor], graph: &super::Graph, outputs: &[Tensor]) -> Option<Self> {
        let (mut program, mut reads, mut terms) = (Program::default(), Vec::new(), HashMap::new());
        let needed = graph.needed_for(outputs);
        for (at, input) in
            inputs.iter().enumerate().filter(|it| it.1.symbol().is_some_and(|id| needed.contains(&id)))
        {
            terms.insert(input.symbol()?, program.input(input.dtype().kind()));
            reads.push(at);
        }
        let term = |program: &mut Program, terms: &HashMap<u64, Term>, tensor: &Tensor| match tensor.symbol()
        {
            Some(id) => terms.get(&id).copied(),
            None => tensor.raw("a formula").ok()?.as_constant_of(program),
        };
        for node in graph.nodes.iter().filter(|it| it.output.symbol().is_some_and(|id| needed.contains(&id)))
        {
            let operands: Vec<Term> =
                node.inputs.iter().map(|it| term(&mut program, &terms, it)).collect::<Option<_>>()?;
            let result = match node.op {
                // Every tensor here has the inputs' shape, or is one number.
                Op::Reshape(_) | Op::Expand(_) => operands[0],
                Op::Full(Full(value)) => {
                    Raw::full(&[], value, node.output.dtype(), Device::Cpu).as_constant_of(&mut program)?
                }
                _ => node.op.as_step_of(&mut program, &operands, node.output.dtype())?,
            };
            terms.insert(node.output.symbol()?, result);
        }
        for output in outputs {
            let result = term(&mut program, &terms, output)?;
            program.output(result);
        }
        Some(Self { program, reads })
    }

    fn run<'a>(&self, sizes: &[usize], input: &dyn Fn(usize) -> &'a Raw) -> SmallVec<[Raw; 2]> {
        cpu::run(&self.program, &self.reads.iter().map(|&at| input(at)).collect::<SmallVec<[_; 4]>>(), sizes)
    }
}

impl Op {
    /// Adds this to `program`, if it works on each element alone. Its result has `dtype`.
    pub(crate) fn as_step_of(&self, program: &mut Program, operands: &[Term], dtype: DType) -> Option<Term> {
        Some(match (self, operands) {
            (Self::Detach(_), &[x]) => x,
            (Self::Cast(_), &[x]) => program.convert(x, dtype.kind()),
            (Self::Unary(op), &[x]) => program.unary(*op, x),
            (Self::Curve(curve), &[x]) if dtype.for_sums() == DType::F32 => {
                program.activation(curve.activation(), x)
            }
            // That checks its divisors.
            (Self::Binary(Binary::Div | Binary::Rem), _) if !dtype.is_float() => return None,
            (Self::Binary(op), &[a, b]) => program.binary(*op, [a, b]),
            (Self::Comparison(op), &[a, b]) => program.compare(*op, [a, b]),
            (Self::Where(_), &[mask, yes, no]) => program.choose(mask, [yes, no]),
            _ => return None,
        })
    }
}
