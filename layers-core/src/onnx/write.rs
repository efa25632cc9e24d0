//! Writing the file, with one weight in memory at a time.

use std::io::Write;
use std::path::Path;

use indexmap::IndexMap;
use prost::Message;

use super::data::Destination;
use super::proto::{self, Entry, TensorHeader};
use crate::error::{Result, ensure};
use crate::file::NewFile;
use crate::tensor::Tensor;

/// Protobuf's limit on a message, less room for the fields around the graph.
const MAX_GRAPH_BYTES: usize = i32::MAX as usize - 1024;
/// Smaller tensors stay in the model, since shape inference reads those that hold sizes and axes.
const MIN_EXTERNAL_BYTES: usize = 1024;
/// A runtime can map a tensor that begins at a page.
const PAGE: usize = 4096;

/// An initializer, and the bytes that come before its values.
struct Initializer<'a> {
    prefix: Vec<u8>,
    /// `None` if they are in the data file.
    values: Option<&'a Tensor>,
}

pub(super) fn write(
    path: &Path,
    graph: proto::Graph,
    metadata_props: Vec<Entry>,
    tensors: &IndexMap<String, Tensor>,
    external: bool,
) -> Result<()> {
    let model = proto::Model {
        ir_version: proto::IR_VERSION,
        producer_name: "layers".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        opset_import: vec![proto::OperatorSet { domain: String::new(), version: proto::OPSET }],
        metadata_props,
    };
    let (model, graph) = (model.encode_to_vec(), graph.encode_to_vec());
    let all_inline = || tensors.iter().map(|(name, tensor)| inline(name, tensor)).collect::<Vec<_>>();
    let has_data = external || model.len() + graph_size(&graph, &all_inline()) > MAX_GRAPH_BYTES;
    let (destination, mut files) = (Destination::open(path, has_data), Vec::new());
    if has_data {
        for (location, mut data) in destination.data_files()? {
            let mut initializers = all_inline();
            move_out(&mut data, &location, tensors, &mut initializers)?;
            files.extend([data, model_file(path, &model, &graph, initializers)?]);
        }
    } else {
        files.push(model_file(path, &model, &graph, all_inline())?);
    }
    destination.publish(files, has_data)
}

fn graph_size(graph: &[u8], initializers: &[Initializer<'_>]) -> usize {
    graph.len()
        + initializers.iter().map(|it| it.prefix.len() + it.values.map_or(0, byte_count)).sum::<usize>()
}

fn model_file(
    path: &Path,
    model: &[u8],
    graph: &[u8],
    initializers: Vec<Initializer<'_>>,
) -> Result<NewFile> {
    let (mut file, size) = (NewFile::create(path)?, graph_size(graph, &initializers));
    ensure!(
        model.len() + size <= MAX_GRAPH_BYTES,
        Value,
        "cannot export to ONNX: the graph takes {size} bytes without its weights, and the limit is 2 GB"
    );

    file.write(|out| out.write_all(&[model, &field_start(proto::MODEL_GRAPH, size), graph].concat()))?;
    for Initializer { prefix, values } in initializers {
        let bytes = values.map_or(Ok(Vec::new()), Tensor::to_le_bytes)?;
        file.write(|out| out.write_all(&prefix).and_then(|()| out.write_all(&bytes)))?;
    }
    Ok(file)
}

/// Writes the large tensors to `file`, and makes their initializers refer to it as `location`.
fn move_out(
    file: &mut NewFile,
    location: &str,
    tensors: &IndexMap<String, Tensor>,
    initializers: &mut [Initializer<'_>],
) -> Result<()> {
    let mut end = 0_usize;
    for ((name, tensor), initializer) in tensors.iter().zip(initializers) {
        if byte_count(tensor) < MIN_EXTERNAL_BYTES {
            continue;
        }
        let (offset, bytes) = (end.next_multiple_of(PAGE), tensor.to_le_bytes()?);
        file.write(|out| out.write_all(&[0; PAGE][..offset - end]).and_then(|()| out.write_all(&bytes)))?;
        end = offset + bytes.len();
        let entries = [
            ("location", location.to_owned()),
            ("offset", offset.to_string()),
            ("length", bytes.len().to_string()),
        ];
        let external_data = entries.map(|(key, value)| Entry { key: key.into(), value }).into();
        let header =
            TensorHeader { external_data, data_location: proto::LOCATION_EXTERNAL, ..header(name, tensor) };
        let prefix =
            [field_start(proto::GRAPH_INITIALIZER, header.encoded_len()), header.encode_to_vec()].concat();
        *initializer = Initializer { prefix, values: None };
    }
    Ok(())
}

fn inline<'a>(name: &str, tensor: &'a Tensor) -> Initializer<'a> {
    let count = byte_count(tensor);
    let header = [header(name, tensor).encode_to_vec(), field_start(proto::TENSOR_RAW_DATA, count)].concat();
    Initializer {
        prefix: [field_start(proto::GRAPH_INITIALIZER, header.len() + count), header].concat(),
        values: Some(tensor),
    }
}

fn sizes(tensor: &Tensor) -> Vec<usize> {
    tensor.sizes().expect("an initializer has data")
}

fn header(name: &str, tensor: &Tensor) -> TensorHeader {
    let dims = sizes(tensor).into_iter().map(|size| size as i64).collect();
    TensorHeader {
        dims,
        data_type: proto::data_type(tensor.dtype()),
        name: name.into(),
        ..TensorHeader::default()
    }
}

fn byte_count(tensor: &Tensor) -> usize {
    sizes(tensor).iter().product::<usize>() * tensor.dtype().size_in_bytes()
}

/// The key and length of a length-delimited field, whose number is below 16.
fn field_start(number: u8, length: usize) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(length, &mut bytes).expect("a `Vec` grows");
    bytes
}
