//! The messages of `onnx.proto` that export writes, with their field numbers.

use prost::Message;

use crate::device::DType;

/// The oldest pair that has every operator we use, so that the most runtimes can load the file.
pub(super) const OPSET: i64 = 18;
pub(super) const IR_VERSION: i64 = 8;

/// The fields that `write` streams, since they hold the weights.
pub(super) const MODEL_GRAPH: u8 = 7;
pub(super) const GRAPH_INITIALIZER: u8 = 5;
pub(super) const TENSOR_RAW_DATA: u8 = 9;

pub(super) const LOCATION_EXTERNAL: i32 = 1;

pub(super) fn data_type(dtype: DType) -> i32 {
    match dtype {
        DType::F32 => 1,
        DType::U8 => 2,
        DType::I64 => 7,
        DType::Bool => 9,
        DType::F16 => 10,
        DType::F64 => 11,
        DType::BF16 => 16,
    }
}

#[derive(Message)]
pub(super) struct Model {
    #[prost(int64, tag = "1")]
    pub(super) ir_version: i64,
    #[prost(string, tag = "2")]
    pub(super) producer_name: String,
    #[prost(string, tag = "3")]
    pub(super) producer_version: String,
    #[prost(message, repeated, tag = "8")]
    pub(super) opset_import: Vec<OperatorSet>,
    #[prost(message, repeated, tag = "14")]
    pub(super) metadata_props: Vec<Entry>,
}

/// As much of a model as tells where its weights are.
#[derive(Message)]
pub(super) struct StoredModel {
    #[prost(message, required, tag = "7")]
    pub(super) graph: StoredGraph,
}

#[derive(Message)]
pub(super) struct StoredGraph {
    #[prost(message, repeated, tag = "5")]
    pub(super) initializer: Vec<TensorHeader>,
}

#[derive(Message)]
pub(super) struct OperatorSet {
    #[prost(string, required, tag = "1")]
    pub(super) domain: String,
    #[prost(int64, tag = "2")]
    pub(super) version: i64,
}

#[derive(Message)]
pub(super) struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub(super) node: Vec<Node>,
    #[prost(string, tag = "2")]
    pub(super) name: String,
    #[prost(string, tag = "10")]
    pub(super) doc_string: String,
    #[prost(message, repeated, tag = "11")]
    pub(super) input: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub(super) output: Vec<ValueInfo>,
}

#[derive(Message)]
pub(super) struct Node {
    #[prost(string, repeated, tag = "1")]
    pub(super) input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub(super) output: Vec<String>,
    #[prost(string, tag = "3")]
    pub(super) name: String,
    #[prost(string, tag = "4")]
    pub(super) op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub(super) attribute: Vec<Attribute>,
}

#[derive(Message)]
pub(super) struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(float, optional, tag = "2")]
    one_float: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    one_int: Option<i64>,
    #[prost(string, optional, tag = "4")]
    one_text: Option<String>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    ints: Vec<i64>,
    #[prost(string, repeated, tag = "9")]
    texts: Vec<String>,
    /// Which of the above is set.
    #[prost(int32, tag = "20")]
    kind: i32,
}

impl Attribute {
    fn new(name: &str, kind: i32) -> Self {
        Self { name: name.into(), kind, ..Self::default() }
    }

    pub(super) fn float(name: &str, value: f64) -> Self {
        Self { one_float: Some(value as f32), ..Self::new(name, 1) }
    }

    pub(super) fn int(name: &str, value: usize) -> Self {
        Self { one_int: Some(value as i64), ..Self::new(name, 2) }
    }

    pub(super) fn flag(name: &str, value: bool) -> Self {
        Self::int(name, value.into())
    }

    pub(super) fn dtype(name: &str, dtype: DType) -> Self {
        Self::int(name, data_type(dtype) as usize)
    }

    pub(super) fn text(name: &str, value: &str) -> Self {
        Self { one_text: Some(value.into()), ..Self::new(name, 3) }
    }

    pub(super) fn ints(name: &str, values: &[usize]) -> Self {
        Self { ints: values.iter().map(|&value| value as i64).collect(), ..Self::new(name, 7) }
    }

    pub(super) fn texts(name: &str, values: &[&str]) -> Self {
        Self { texts: values.iter().map(|&value| value.into()).collect(), ..Self::new(name, 8) }
    }
}

/// A tensor without its values.
#[derive(Message)]
pub(super) struct TensorHeader {
    #[prost(int64, repeated, packed = "false", tag = "1")]
    pub(super) dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub(super) data_type: i32,
    #[prost(string, tag = "8")]
    pub(super) name: String,
    #[prost(message, repeated, tag = "13")]
    pub(super) external_data: Vec<Entry>,
    #[prost(int32, tag = "14")]
    pub(super) data_location: i32,
}

#[derive(Message)]
pub(super) struct Entry {
    #[prost(string, tag = "1")]
    pub(super) key: String,
    #[prost(string, tag = "2")]
    pub(super) value: String,
}

#[derive(Message)]
pub(super) struct ValueInfo {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(message, required, tag = "2")]
    pub(super) value_type: Type,
}

#[derive(Message)]
pub(super) struct Type {
    #[prost(message, required, tag = "1")]
    pub(super) tensor_type: TensorType,
}

#[derive(Message)]
pub(super) struct TensorType {
    #[prost(int32, tag = "1")]
    pub(super) elem_type: i32,
    #[prost(message, required, tag = "2")]
    pub(super) shape: TensorShape,
}

#[derive(Message)]
pub(super) struct TensorShape {
    #[prost(message, repeated, tag = "1")]
    pub(super) dim: Vec<Dimension>,
}

/// One of the two is set.
#[derive(Message)]
pub(super) struct Dimension {
    #[prost(int64, optional, tag = "1")]
    pub(super) dim_value: Option<i64>,
    #[prost(string, optional, tag = "2")]
    pub(super) dim_param: Option<String>,
}
