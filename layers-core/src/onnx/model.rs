//! From a trace to an ONNX graph, with its inputs and outputs.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::OnnxOptions;
use super::builder::{Builder, Names};
use super::proto::{self, Dimension, TensorShape, TensorType, Type, ValueInfo};
use crate::error::{Result, ensure};
use crate::module::Trace;
use crate::module::describe::describe_briefly;
use crate::module::field::Field;
use crate::module::walk::keyed_weights;
use crate::shape::Dim;
use crate::tensor::Tensor;

/// The graph, and its initializers by name.
pub(super) fn convert(
    model: &dyn Field,
    trace: &Trace,
    [input_fields, output_fields]: [Vec<String>; 2],
    options: &OnnxOptions,
) -> Result<(proto::Graph, IndexMap<String, Tensor>)> {
    ensure!(!trace.outputs.is_empty(), Value, "cannot export to ONNX: the model's output holds no tensor");
    trace.graph.require_complete().map_err(|error| error.context("cannot export to ONNX"))?;
    let mut builder = Builder::new(keyed_weights(model)?);
    let input_names = end_names(&mut builder.names, "input", options.input_names.as_deref(), &input_fields)?;
    let output_names =
        end_names(&mut builder.names, "output", options.output_names.as_deref(), &output_fields)?;
    for (input, name) in trace.inputs.iter().zip(&input_names) {
        input.shape().validate()?;
        builder.bind(input, name.clone());
        for (axis, &dim) in input.shape().iter().enumerate().filter(|(_, dim)| dim.constant().is_none()) {
            builder.axes.entry(dim).or_insert_with(|| (name.clone(), axis));
        }
    }

    let needed = trace.graph.needed_for(&trace.outputs);
    for (node, path) in trace.graph.nodes.iter().zip(trace.paths()) {
        if node.output.symbol().is_some_and(|id| needed.contains(&id)) {
            builder.path = path;
            let place =
                if path.is_empty() { "the model's own `forward`".into() } else { format!("`{path}`") };
            builder.convert(node).map_err(|error| {
                error.context(format_args!("cannot export `{}` in {place} to ONNX", node.name))
            })?;
        }
    }
    builder.check_assumptions(trace, &needed)?;
    builder.path = "";
    name_outputs(&mut builder, &trace.outputs, &output_names)
        .map_err(|error| error.context("cannot export the output to ONNX"))?;

    let mut axis_names = AxisNames::default();
    let conditions = trace.graph.conditions.iter().map(|(_, condition)| format!("Assumes {condition}."));
    let graph = proto::Graph {
        node: builder.nodes,
        name: describe_briefly(model).split('(').next().filter(|it| !it.is_empty()).unwrap_or("model").into(),
        doc_string: conditions.collect::<Vec<_>>().join("\n"),
        input: trace.inputs.iter().zip(input_names).map(|(it, name)| axis_names.describe(it, name)).collect(),
        output: trace
            .outputs
            .iter()
            .zip(output_names)
            .map(|(it, name)| axis_names.describe(it, name))
            .collect(),
    };
    Ok((graph, builder.initializers))
}

/// The names of the inputs or the outputs. `fields` has the field of each, or nothing.
fn end_names(
    names: &mut Names,
    role: &str,
    given: Option<&[String]>,
    fields: &[String],
) -> Result<Vec<String>> {
    let count = fields.len();
    let Some(given) = given else {
        let default = |(index, field): (usize, &String)| {
            let in_field = |fields: &[String]| fields.iter().filter(|it| *it == field).count();
            let wanted = match (field.is_empty(), in_field(fields)) {
                (true, _) => {
                    return names.take(&if count == 1 { role.to_owned() } else { format!("{role}_{index}") });
                }
                (false, 1) => field.clone(),
                (false, _) => format!("{field}_{}", in_field(&fields[..index])),
            };
            if names.take(&wanted) == wanted { wanted } else { names.take(&format!("{role}_{wanted}")) }
        };
        return Ok(fields.iter().enumerate().map(default).collect());
    };
    ensure!(
        given.len() == count,
        Value,
        "cannot export to ONNX: the {role} holds {count} tensor{}, but `{role}_names` is {given:?}",
        if count == 1 { "" } else { "s" }
    );
    for name in given {
        ensure!(!name.is_empty(), Value, "cannot export to ONNX: one of the `{role}_names` is empty");
        ensure!(
            names.take(name) == *name,
            Value,
            "cannot export to ONNX: the {role} name {name:?} is already that of an input, an output or a weight"
        );
    }
    Ok(given.to_vec())
}

/// Renames the values that are outputs. One that must keep its name, as an input must, is copied.
fn name_outputs(builder: &mut Builder<'_>, outputs: &[Tensor], names: &[String]) -> Result<()> {
    let mut renamed = HashMap::new();
    for (output, name) in outputs.iter().zip(names) {
        let value = builder.value(output)?;
        let mut value = builder.checked(value);
        if renamed.contains_key(&value)
            || !builder.nodes.iter().rev().any(|node| node.output.contains(&value))
        {
            value = builder.node("Identity", &[value], []);
        }
        renamed.insert(value, name);
    }
    for value in builder.nodes.iter_mut().flat_map(|node| node.input.iter_mut().chain(&mut node.output)) {
        if let Some(name) = renamed.get(value) {
            value.clone_from(name);
        }
    }
    Ok(())
}

/// A runtime takes axes of one name to be equal, but different anonymous sizes all print as `_`.
#[derive(Default)]
struct AxisNames {
    taken: Names,
    by_size: HashMap<Dim, String>,
}

impl AxisNames {
    fn describe(&mut self, tensor: &Tensor, name: String) -> ValueInfo {
        let axis = |(axis, &dim): (usize, &Dim)| {
            let new_name = || match dim.to_string() {
                text if text == "_" => self.taken.take(&format!("{name}_axis_{axis}")),
                text => self.taken.take(&text),
            };
            let dim_param =
                dim.constant().is_none().then(|| self.by_size.entry(dim).or_insert_with(new_name).clone());
            Dimension { dim_value: dim.constant(), dim_param }
        };
        let shape = TensorShape { dim: tensor.shape().iter().enumerate().map(axis).collect() };
        ValueInfo {
            name,
            value_type: Type {
                tensor_type: TensorType { elem_type: proto::data_type(tensor.dtype()), shape },
            },
        }
    }
}
