//! An ONNX graph in the making, and the names of its values.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::proto::{self, Attribute};
use crate::device::{DType, Device};
use crate::error::{Result, bail};
use crate::module::walk::Weight;
use crate::shape::{Dim, Shape};
use crate::tensor::{Scope, Tensor, fresh_id, record};

#[derive(Default)]
pub(super) struct Builder<'a> {
    pub(super) nodes: Vec<proto::Node>,
    pub(super) initializers: IndexMap<String, Tensor>,
    pub(super) names: Names,
    /// The path of the cell whose nodes are being made.
    pub(super) path: &'a str,
    /// The name of each symbolic tensor that has been computed, by its id.
    values: HashMap<u64, String>,
    /// The model's weights that no node has used yet, by id.
    weights: HashMap<u64, Weight<'a>>,
    constants: HashMap<(DType, Vec<usize>, Vec<u8>), String>,
    /// The value and axis that each unknown size is read from.
    pub(super) axes: IndexMap<Dim, (String, usize)>,
    /// The lists of sizes that have been computed.
    pub(super) sizes: HashMap<Vec<Dim>, String>,
    /// The list `[1]`, as computed by all the checks so far.
    pub(super) passed: Option<String>,
}

/// The names that are taken, each with the last suffix that was tried on it.
#[derive(Default)]
pub(super) struct Names(HashMap<String, usize>);

impl Names {
    /// `wanted`, or if that is taken, `wanted_1`, `wanted_2`, ...
    pub(super) fn take(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while self.0.contains_key(&name) {
            name = format!(
                "{wanted}_{}",
                self.0.get_mut(wanted).map_or(0, |count| {
                    *count += 1;
                    *count
                })
            );
        }
        self.0.insert(name.clone(), 0);
        name
    }
}

impl<'a> Builder<'a> {
    pub(super) fn new(weights: Vec<Weight<'a>>) -> Self {
        let mut builder = Self::default();
        for weight in weights.into_iter().filter(|weight| !weight.is_alias) {
            builder.names.take(&weight.path);
            builder.weights.insert(weight.slot.id(), weight);
        }
        builder
    }

    /// Adds a node with `N` outputs, and gives their names.
    pub(super) fn node_with_outputs<const N: usize>(
        &mut self,
        op_type: &str,
        inputs: &[impl AsRef<str>],
        attributes: impl Into<Vec<Attribute>>,
    ) -> [String; N] {
        self.named_node(op_type, op_type, inputs, attributes.into())
    }

    pub(super) fn named_node<const N: usize>(
        &mut self,
        name: &str,
        op_type: &str,
        inputs: &[impl AsRef<str>],
        attributes: Vec<Attribute>,
    ) -> [String; N] {
        let slash = if self.path.is_empty() { "" } else { "/" };
        let name = self.names.take(&format!("{}{slash}{name}", self.path));
        let outputs: [String; N] = std::array::from_fn(|index| self.names.take(&format!("{name}:{index}")));
        self.nodes.push(proto::Node {
            input: inputs.iter().map(|input| input.as_ref().to_owned()).collect(),
            output: outputs.to_vec(),
            name,
            op_type: op_type.into(),
            attribute: attributes,
        });
        outputs
    }

    /// Adds a node, and gives the name of its output.
    pub(super) fn node(
        &mut self,
        op_type: &str,
        inputs: &[impl AsRef<str>],
        attributes: impl Into<Vec<Attribute>>,
    ) -> String {
        let [output] = self.node_with_outputs(op_type, inputs, attributes);
        output
    }

    pub(super) fn cast(&mut self, value: &str, to: DType) -> String {
        self.node("Cast", &[value], [Attribute::dtype("to", to)])
    }

    /// Adds the nodes of `compute`, which says in our own operations what ONNX has no operator for.
    pub(super) fn compose(&mut self, compute: impl FnOnce() -> Result<Tensor>) -> Result<String> {
        let (result, graph) = record(|| Scope::symbolic(compute));
        let result = result?;
        graph.nodes.iter().try_for_each(|node| self.convert(node))?;
        self.value(&result)
    }

    /// Says that the symbolic `tensor` is the value `name`.
    pub(super) fn bind(&mut self, tensor: &Tensor, name: String) {
        self.values.extend(tensor.symbol().map(|id| (id, name)));
    }

    /// A tensor by which [`compose`](Self::compose) can use the value `name`.
    pub(super) fn stand_in(&mut self, name: String, shape: Shape, dtype: DType, device: Device) -> Tensor {
        let tensor = Tensor::from_symbol(fresh_id(), shape, dtype, device);
        self.bind(&tensor, name);
        tensor
    }

    /// The name of `tensor`. A weight or a real tensor becomes an initializer.
    pub(super) fn value(&mut self, tensor: &Tensor) -> Result<String> {
        let Some(id) = tensor.symbol() else { return self.constant(tensor) };
        if let Some(Weight { path, slot, .. }) = self.weights.remove(&id) {
            self.initializers.insert(path.clone(), slot.values()?);
            self.values.insert(id, path);
        }
        match self.values.get(&id) {
            Some(name) => Ok(name.clone()),
            None => bail!(
                Value,
                "it uses a tensor of {} that is not an input, a weight of the model or computed from those on this thread; a layer or weight that a closure or a skipped field holds must be a field instead",
                tensor.shape()
            ),
        }
    }

    pub(super) fn values(&mut self, tensors: &[Tensor]) -> Result<Vec<String>> {
        tensors.iter().map(|tensor| self.value(tensor)).collect()
    }

    pub(super) fn scalar(&mut self, value: f64, dtype: DType) -> Result<String> {
        self.constant(&Tensor::scalar(value).to_dtype(dtype)?)
    }

    pub(super) fn ints(&mut self, values: impl IntoIterator<Item = i64>) -> Result<String> {
        let values: Vec<_> = values.into_iter().collect();
        let shape = [values.len()];
        self.constant(&Tensor::from_vec(values, shape)?)
    }

    pub(super) fn axes(&mut self, axes: &[usize]) -> Result<String> {
        self.ints(axes.iter().map(|&axis| axis as i64))
    }

    fn constant(&mut self, tensor: &Tensor) -> Result<String> {
        let name = self.constants.entry((tensor.dtype(), tensor.sizes()?, tensor.to_le_bytes()?));
        let name = name.or_insert_with(|| self.names.take("constant"));
        self.initializers.entry(name.clone()).or_insert_with(|| tensor.clone());
        Ok(name.clone())
    }
}
