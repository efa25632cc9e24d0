//! Unknown sizes as arithmetic on the shapes of the graph's inputs.

use super::builder::Builder;
use super::proto::Attribute;
use crate::device::DType;
use crate::error::{Result, bail};
use crate::shape::{Atom, Dim};

impl Builder<'_> {
    /// An `i64` list of these sizes.
    pub(super) fn sizes(&mut self, dims: &[Dim]) -> Result<String> {
        if let Some(name) = self.sizes.get(dims) {
            return Ok(name.clone());
        }
        dims.iter().filter(|dim| dim.constant().is_none()).try_for_each(|dim| dim.validate())?;
        let name = match (dims, dims.iter().map(|dim| dim.constant()).collect::<Option<Vec<_>>>()) {
            (_, Some(known)) => self.ints(known)?,
            ([dim], None) => self.size(*dim)?,
            _ => {
                let parts = dims.iter().map(|&dim| self.sizes(&[dim])).collect::<Result<Vec<_>>>()?;
                self.node("Concat", &parts, [Attribute::int("axis", 0)])
            }
        };
        self.sizes.insert(dims.to_vec(), name.clone());
        Ok(name)
    }

    /// A size as an `i64` with no axes.
    pub(super) fn scalar_size(&mut self, dim: Dim) -> Result<String> {
        let list = self.sizes(&[dim])?;
        Ok(self.node("Squeeze", &[list], []))
    }

    /// The size of one axis of `value`, as a list.
    pub(super) fn axis_size(&mut self, value: &str, axis: usize) -> String {
        self.node("Shape", &[value], [Attribute::int("start", axis), Attribute::int("end", axis + 1)])
    }

    /// What [`formula`](Self::formula) gives. If it fails, the graph is left as it was.
    pub(super) fn try_formula(&mut self, dim: Dim) -> Option<String> {
        let (nodes, initializers, sizes) = (self.nodes.len(), self.initializers.len(), self.sizes.clone());
        let value = self.formula(dim).ok();
        if value.is_none() {
            self.nodes.truncate(nodes);
            self.initializers.truncate(initializers);
            self.sizes = sizes;
        }
        value
    }

    fn size(&mut self, dim: Dim) -> Result<String> {
        match self.axes.get(&dim).cloned() {
            Some((input, axis)) => Ok(self.axis_size(&input, axis)),
            None => self.formula(dim),
        }
    }

    /// An unknown size, computed from its parts.
    fn formula(&mut self, dim: Dim) -> Result<String> {
        let mut terms = Vec::new();
        for term in dim.terms().iter() {
            let mut factors = Vec::new();
            for atom in &term.factors {
                let factor = Dim::from(atom.clone());
                // Through `sizes` where possible, which computes each once.
                factors.push(if factor == dim { self.atom(atom)? } else { self.sizes(&[factor])? });
            }
            if term.coefficient != 1 || factors.is_empty() {
                factors.push(self.ints([term.coefficient])?);
            }
            terms.push(self.fold("Mul", factors));
        }
        Ok(self.fold("Add", terms))
    }

    pub(super) fn fold(&mut self, op_type: &str, values: Vec<String>) -> String {
        values
            .into_iter()
            .reduce(|a, b| self.node(op_type, &[a, b], []))
            .expect("there is at least one value")
    }

    fn atom(&mut self, atom: &Atom) -> Result<String> {
        let mut of_pair = |op_type, a: Dim, b: Dim| {
            let inputs = [self.sizes(&[a])?, self.sizes(&[b])?];
            Ok(self.node(op_type, &inputs, []))
        };
        match *atom {
            Atom::Min(a, b) => of_pair("Min", a, b),
            Atom::Max(a, b) => of_pair("Max", a, b),
            // ONNX Runtime's optimiser makes `1 / b * c` into `c / b`, even for integers.
            Atom::Quotient(a, b) if a != 1 && a.is_never_negative() && b.is_never_negative() => {
                of_pair("Div", a, b)
            }
            Atom::Quotient(a, b) => {
                // `Div` rounds toward zero. `Mod` has the divisor's sign, so taking it away rounds down.
                let (rest, a, b) = (of_pair("Mod", a, b)?, self.sizes(&[a])?, self.sizes(&[b])?);
                let multiple = self.node("Sub", &[a, rest], []);
                Ok(self.node("Div", &[multiple, b], []))
            }
            Atom::Group(sum) => self.sizes(&[sum]),
            Atom::Named(_) | Atom::Anonymous(_) => self.solve(atom),
            Atom::Map(ref function, size) => {
                let Some(factor) = function.factor else {
                    bail!(
                        Symbolic,
                        "the size `{atom}` comes from a closure; compute it with `Dim`'s arithmetic, or make the input's size known"
                    )
                };
                let size = self.sizes(&[size])?;
                let inputs = [self.cast(&size, DType::F64), self.scalar(factor, DType::F64)?];
                let product = self.node("Mul", &inputs, []);
                Ok(self.cast(&product, DType::I64))
            }
        }
    }

    /// Finds an unknown that is no axis by itself, such as `n`, from one such as `2 * n + past`.
    fn solve(&mut self, symbol: &Atom) -> Result<String> {
        for whole in self.axes.keys().copied().collect::<Vec<_>>() {
            let terms = whole.terms();
            let (own, others): (Vec<_>, Vec<_>) =
                terms.iter().partition(|term| term.factors == [symbol.clone()]);
            let mut other_factors = others.iter().flat_map(|term| &term.factors);
            if let [own] = own[..]
                && own.coefficient > 0
                && other_factors.all(|atom| self.axes.contains_key(&Dim::from(atom.clone())))
            {
                let rest = whole - Dim::from(symbol.clone()) * own.coefficient;
                let inputs = [self.sizes(&[whole])?, self.sizes(&[rest])?];
                let (multiple, divisor) = (self.node("Sub", &inputs, []), self.ints([own.coefficient])?);
                // If the axis is too short for any value, this makes its check fail.
                let inputs = [self.node("Div", &[multiple, divisor], []), self.ints([0])?];
                return Ok(self.node("Max", &inputs, []));
            }
        }
        bail!(
            Symbolic,
            "the size `{symbol}` cannot be read from the inputs; make it the size of one of their axes"
        )
    }
}
