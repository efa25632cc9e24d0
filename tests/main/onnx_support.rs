//! Exporting a model, to read its graph, or with what it computes for `tools/check_onnx.py` to compare with ONNX Runtime.

use std::path::{Path, PathBuf};

use layers_core::IndexMap;
use layers_core::prelude::*;
use prost::Message;

#[derive(Message)]
struct ModelProto {
    #[prost(message, required, tag = "7")]
    graph: GraphProto,
}

#[derive(Message)]
pub struct GraphProto {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<NodeProto>,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<TensorProto>,
    #[prost(string, tag = "10")]
    pub doc: String,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<ValueProto>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<ValueProto>,
}

#[derive(Message)]
pub struct NodeProto {
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub operator: String,
    #[prost(message, repeated, tag = "5")]
    attributes: Vec<AttributeProto>,
}

impl NodeProto {
    pub fn integer(&self, attribute: &str) -> Option<i64> {
        self.attributes.iter().find(|it| it.name == attribute).map(|it| it.integer)
    }
}

#[derive(Message)]
struct AttributeProto {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, tag = "3")]
    integer: i64,
}

#[derive(Message)]
pub struct TensorProto {
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes, tag = "9")]
    pub data: Vec<u8>,
    /// The first is the location.
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<EntryProto>,
}

#[derive(Message)]
pub struct EntryProto {
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub struct ValueProto {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Left encoded.
    #[prost(bytes, tag = "2")]
    pub value_type: Vec<u8>,
}

pub fn read_graph(model: &[u8]) -> GraphProto {
    ModelProto::decode(model).unwrap().graph
}

pub fn exported<In: Tensors, Out: Tensors>(
    mut model: impl Forward<In, Out>,
    input: &In,
    options: &OnnxOptions,
) -> Result<GraphProto> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.onnx");
    model.eval();
    let result = model.export_onnx_with(input, &path, options);
    assert!(result.is_ok() || folder.path().read_dir()?.count() == 0, "a failure left a file behind");
    result.map(|()| read_graph(&std::fs::read(path).unwrap()))
}

/// The folder in which `.ci/checks/onnx.sh` wants the files, if that is what runs the tests.
pub fn kept_in() -> Option<PathBuf> {
    std::env::var_os("LAYERS_TEST_OUT").map(PathBuf::from)
}

/// Compiles and exports `model` for `symbolic`. If the files are wanted, also writes its output for each of `runs`.
pub fn export_with_runs<In: Tensors, Out: Tensors>(
    name: &str,
    model: &impl Forward<In, Out>,
    symbolic: &In,
    runs: &[In],
    options: &OnnxOptions,
) -> Result<()> {
    check_plan(model, symbolic, runs).map_err(|error| error.context(name))?;
    match kept_in() {
        Some(folder) => export_into(&folder, name, model, symbolic, runs, options),
        None => model.export_onnx_with(symbolic, tempfile::tempdir()?.path().join("model.onnx"), options),
    }
}

/// Compiles `model` for `symbolic`, and checks that the plan gives its outputs for each of `runs`.
pub fn check_plan<In: Tensors, Out: Tensors>(
    model: &impl Forward<In, Out>,
    symbolic: &In,
    runs: &[In],
) -> Result<Compiled<In, Out>> {
    let plan = model.compile(symbolic)?;
    for input in runs {
        let mut expected = IndexMap::new();
        add(&mut expected, "output", &model.call(input)?);
        // The first call measures the memory, and the second runs in the arena.
        for _ in 0..2 {
            let mut found = IndexMap::new();
            add(&mut found, "output", &plan.call(input)?);
            assert_eq!(found.len(), expected.len());
            for (found, expected) in found.values().zip(expected.values()) {
                check_alike(found, expected).map_err(|error| error.context(&plan))?;
            }
        }
    }
    Ok(plan)
}

/// Within the tolerance of the PyTorch cases, which is relative to the largest element.
fn check_alike(found: &Tensor, expected: &Tensor) -> Result<()> {
    let tolerance = match expected.dtype() {
        DType::F32 => 1e-5,
        DType::F64 => 1e-12,
        DType::F16 => 1e-2,
        DType::BF16 => 8e-2,
        _ => 0.0,
    };
    let [ours, theirs] = [found, expected].map(|it| it.to_dtype(DType::F64)?.to_vec::<f64>());
    let (ours, theirs) = (ours?, theirs?);
    let largest = theirs.iter().filter(|it| it.is_finite()).fold(0.0, |most, it| it.abs().max(most));
    let is_near =
        |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= tolerance * largest || (a.is_nan() && b.is_nan());
    if found.shape() == expected.shape()
        && found.dtype() == expected.dtype()
        && ours.iter().zip(&theirs).all(is_near)
    {
        return Ok(());
    }
    Err(Error::other(format!("the plan gives {found}, and the model {expected}")))
}

/// Writes the graph for `symbolic` into `folder`, and beside it the output for each of `runs`.
pub fn export_into<In: Tensors, Out: Tensors>(
    folder: &Path,
    name: &str,
    model: &impl Forward<In, Out>,
    symbolic: &In,
    runs: &[In],
    options: &OnnxOptions,
) -> Result<()> {
    let file = |extension: &str| folder.join(format!("{}.{extension}", name.replace(':', "-")));
    model.export_onnx_with(symbolic, file("onnx"), options)?;
    let mut tensors = IndexMap::new();
    for (run, input) in runs.iter().enumerate() {
        add(&mut tensors, &format!("{run}/input"), input);
        add(&mut tensors, &format!("{run}/output"), &model.call(input)?);
    }
    write_tensors(file("safetensors"), &tensors)
}

/// If the files are wanted, writes inputs on which the graph that was exported as `name` must fail.
pub fn refuses(name: &str, inputs: &[impl Tensors]) -> Result<()> {
    let Some(folder) = kept_in().filter(|_| !inputs.is_empty()) else { return Ok(()) };
    let mut tensors = IndexMap::new();
    for (run, input) in inputs.iter().enumerate() {
        add(&mut tensors, &format!("{run}/input"), input);
    }
    write_tensors(folder.join(format!("{name}.refused")), &tensors)
}

fn add(tensors: &mut IndexMap<String, Tensor>, prefix: &str, value: &impl Tensors) {
    let first = tensors.len();
    value.map_tensors(&mut |tensor| {
        tensors.insert(format!("{prefix}/{}", tensors.len() - first), tensor.clone());
        tensor.clone()
    });
}
