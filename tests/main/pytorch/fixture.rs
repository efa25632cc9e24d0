//! Reading what PyTorch computed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use flate2::read::GzDecoder;
use layers_core::prelude::*;
use layers_core::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::case::{ANY_LAYER, Case};

/// One run of one case.
#[derive(Default)]
pub struct Record {
    /// Its name, without the variant.
    pub text: String,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    /// The parameters and buffers before the call.
    pub weights: BTreeMap<String, Tensor>,
    /// The buffers after the call.
    pub buffers: BTreeMap<String, Tensor>,
    /// By their paths in a pair of the inputs and the model.
    pub gradients: BTreeMap<String, Tensor>,
    /// Likewise, of the squared norm of a gradient for the inputs.
    pub second_gradients: BTreeMap<String, Tensor>,
}

impl Record {
    /// Whether it is given floats, all `f32`. Then PyTorch ran it in `f64`, which stands for any float type.
    pub fn suits_any_float(&self) -> bool {
        let given = self.inputs.iter().chain(self.weights.values());
        let floats: Vec<DType> = given.map(Tensor::dtype).filter(|it| it.is_float()).collect();
        !floats.is_empty() && floats.iter().all(|&dtype| dtype == DType::F32)
    }

    /// The type that `result` has in a run with `float` in place of `f32`.
    pub fn dtype_of(&self, result: &Tensor, float: DType) -> DType {
        if self.suits_any_float() && result.dtype().is_float() { float } else { result.dtype() }
    }

    pub fn results(&self) -> impl Iterator<Item = &Tensor> {
        let named = [&self.buffers, &self.gradients, &self.second_gradients];
        self.outputs.iter().chain(named.into_iter().flat_map(BTreeMap::values))
    }
}

/// Each record of `tests/fixtures/pytorch/{topic}.safetensors.gz`, with its name and its case.
pub fn records<'a>(topic: &str, cases: &'a [Case]) -> Vec<(String, &'a Case, Record)> {
    let (file, mut bytes) =
        (File::open(format!("tests/fixtures/pytorch/{topic}.safetensors.gz")).unwrap(), Vec::new());
    GzDecoder::new(file).read_to_end(&mut bytes).unwrap();
    let mut tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    // By length first, so that output 10 comes after output 9.
    tensors.sort_by_key(|(key, _)| (key.len(), key.clone()));
    let mut records = BTreeMap::<String, Record>::new();
    for (key, view) in tensors {
        let [name, role, part] = key.splitn(3, '/').collect::<Vec<_>>()[..] else { panic!("bad key {key}") };
        let (record, tensor) = (records.entry(name.into()).or_default(), tensor(&view).unwrap());
        match role {
            "input" => record.inputs.push(tensor),
            "output" => record.outputs.push(tensor),
            "weight" => _ = record.weights.insert(part.into(), tensor),
            "buffer" => _ = record.buffers.insert(part.into(), tensor),
            "input_grad" => _ = record.gradients.insert(format!("0.{part}"), tensor),
            "weight_grad" => _ = record.gradients.insert(format!("1.cell.{part}"), tensor),
            "input_second" => _ = record.second_gradients.insert(format!("0.{part}"), tensor),
            "weight_second" => _ = record.second_gradients.insert(format!("1.cell.{part}"), tensor),
            _ => panic!("bad key {key}"),
        }
    }
    let is_of = |name: &str, case: &Case| match case.name {
        ANY_LAYER => name.starts_with(char::is_uppercase),
        own => name.split([':', '(']).next() == Some(own),
    };
    for case in cases {
        assert!(records.keys().any(|name| is_of(name, case)), "PyTorch has not run `{}`", case.name);
    }
    let wanted = std::env::var("CASE").unwrap_or_default();
    let with_case = |(name, record): (String, Record)| {
        let case = cases.iter().find(|case| is_of(&name, case));
        let record = Record { text: name.split(':').next().unwrap().into(), ..record };
        (name.clone(), case.unwrap_or_else(|| panic!("`{name}` has no model")), record)
    };
    records.into_iter().filter(|(name, _)| name.contains(&wanted)).map(with_case).collect()
}

fn tensor(view: &TensorView<'_>) -> Result<Tensor> {
    fn read<T: layers_core::Element, const N: usize>(
        view: &TensorView<'_>,
        decode: fn([u8; N]) -> T,
    ) -> Result<Tensor> {
        Tensor::from_vec(view.data().as_chunks().0.iter().copied().map(decode).collect(), view.shape())
    }
    match view.dtype() {
        Dtype::F32 => read(view, f32::from_le_bytes),
        Dtype::F64 => read(view, f64::from_le_bytes),
        Dtype::F16 => read(view, f16::from_le_bytes),
        Dtype::BF16 => read(view, bf16::from_le_bytes),
        Dtype::I64 => read(view, i64::from_le_bytes),
        Dtype::U8 => read(view, u8::from_le_bytes),
        Dtype::BOOL => read(view, |[byte]| byte != 0),
        other => panic!("no tensor holds {other:?}"),
    }
}
