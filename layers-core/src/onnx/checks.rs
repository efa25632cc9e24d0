//! Making a graph fail where what its symbolic call assumed does not hold.
//!
//! ONNX has no assertion. A check reshapes the list `[1]` to one element more than it found faults, which every
//! runtime must refuse unless there are none. The outputs' shapes are multiplied by that 1, so no optimiser can
//! drop it.

use std::collections::HashSet;

use super::builder::Builder;
use super::proto::Attribute;
use crate::device::DType;
use crate::error::{Result, ensure};
use crate::module::Trace;
use crate::shape::{Condition, Dim, Relation};
use crate::tensor::IndexRange;

impl<'a> Builder<'a> {
    /// Adds a check of all that `trace` assumed of its sizes, and of the indices among the `needed` tensors.
    pub(super) fn check_assumptions(&mut self, trace: &'a Trace, needed: &HashSet<u64>) -> Result<()> {
        self.path = "";
        self.check_input_axes(trace)?;
        let paths = trace.paths();
        let path = |next_node: usize| paths.get(next_node).copied().unwrap_or_default();
        let conditions: Vec<_> = trace.graph.conditions.iter().map(|(_, condition)| *condition).collect();
        for (next_node, condition) in &trace.graph.conditions {
            ensure!(
                !condition.is_contradicted_by(&conditions),
                Symbolic,
                "cannot export to ONNX: a comparison in `forward` took it that {condition}, but an operation needs \
                 those sizes to be equal; give them one name or number in the input"
            );
            self.path = path(*next_node);
            self.check_condition(condition).map_err(|error| {
                error.context(format_args!("cannot export a check of {condition} to ONNX"))
            })?;
        }
        for range in &trace.graph.ranges {
            if range.indices.symbol().is_some_and(|id| needed.contains(&id)) {
                self.path = path(range.next_node);
                self.check_range(range)?;
            }
        }
        Ok(())
    }

    /// `value`, once every check has passed.
    pub(super) fn checked(&mut self, value: String) -> String {
        let Some(one) = self.passed.clone() else { return value };
        let sizes = self.node("Shape", &[&value], []);
        let sizes = self.node("Mul", &[sizes, one], []);
        self.node("Reshape", &[value, sizes], [Attribute::flag("allowzero", true)])
    }

    /// A runtime checks only the axes of fixed size, and not that those of one name or of related formulas agree.
    fn check_input_axes(&mut self, trace: &Trace) -> Result<()> {
        for input in &trace.inputs {
            let name = self.value(input)?;
            for (axis, &dim) in input.shape().iter().enumerate().filter(|(_, dim)| dim.constant().is_none()) {
                let is_source = self.axes[&dim] == (name.clone(), axis);
                let expected = match is_source {
                    false => self.sizes(&[dim])?,
                    true if dim.as_symbol().is_some() => continue,
                    // A formula whose unknowns no axis gives is no more than a name.
                    true => match self.try_formula(dim) {
                        Some(value) => value,
                        None => continue,
                    },
                };
                let size = self.axis_size(&name, axis);
                let differs = self.fault(Relation::Equal, [size, expected]);
                self.check(&format!("axis {axis} of {name} is {dim}"), &differs)?;
            }
        }
        Ok(())
    }

    fn check_condition(&mut self, condition: &Condition) -> Result<()> {
        let mut faults = Vec::new();
        for (left, relation, right) in condition.alternatives() {
            let sides = [self.sizes(&[left])?, self.sizes(&[right])?];
            faults.push(self.fault(relation, sides));
        }
        let all_fail = self.fold("And", faults);
        self.check(&condition.to_string(), &all_fail)
    }

    /// ONNX counts a negative index from the end, and some runtimes take any other outside the range for zeros.
    fn check_range(&mut self, IndexRange { indices, count, .. }: &IndexRange) -> Result<()> {
        let indices = self.value(indices)?;
        let [first, end] = [self.sizes(&[Dim::from(0)])?, self.sizes(&[*count])?];
        let sides =
            [self.node("Less", &[&indices, &first], []), self.node("GreaterOrEqual", &[indices, end], [])];
        let outside = self.node("Or", &sides, []);
        self.check(&format!("indices in 0..{count}"), &outside)
    }

    /// Whether `relation` fails between the two sides.
    fn fault(&mut self, relation: Relation, sides: [String; 2]) -> String {
        let value = self.node(if relation == Relation::AtLeast { "Less" } else { "Equal" }, &sides, []);
        if relation == Relation::Equal { self.node("Not", &[value], []) } else { value }
    }

    /// Fails if any of `faults` is true, in a node whose name a runtime's error then gives.
    fn check(&mut self, assumption: &str, faults: &str) -> Result<()> {
        let (faults, one) = (self.cast(faults, DType::I64), self.ints([1])?);
        let count = self.node("ReduceSum", &[faults], [Attribute::flag("keepdims", false)]);
        let length = self.node("Add", &[&count, &one], []);
        let [passed] =
            self.named_node(&format!("assumes({assumption})"), "Reshape", &[one, length], Vec::new());
        let all = self.passed.take().into_iter().chain([passed]).collect();
        self.passed = Some(self.fold("Mul", all));
        Ok(())
    }
}
