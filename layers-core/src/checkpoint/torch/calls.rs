//! The calls in a pickle that stand for tensors.

use std::collections::HashMap;

use safetensors::Dtype as Stored;

use super::pickle::{Pickle, Value};
use super::storage::Storage;
use super::view::View;
use crate::checkpoint::entry::MAX_AXES;

/// A view, or what follows the tensor's key in the error for reading it.
pub(super) type Readable<'a> = Result<View<'a>, String>;

pub(super) struct TorchFile<'a> {
    pub(super) pickle: Pickle,
    pub(super) root: Value,
    pub(super) storages: HashMap<String, Storage<'a>>,
    /// The tar format describes its tensors outside the pickle.
    pub(super) listed: HashMap<String, Readable<'a>>,
}

/// Each type's class of storage, its own name, and how we hold it. The newer ones have storages of bytes.
const TYPES: [(&str, &str, Stored); 15] = [
    ("FloatStorage", "float32", Stored::F32),
    ("DoubleStorage", "float64", Stored::F64),
    ("HalfStorage", "float16", Stored::F16),
    ("BFloat16Storage", "bfloat16", Stored::BF16),
    ("LongStorage", "int64", Stored::I64),
    ("IntStorage", "int32", Stored::I32),
    ("ShortStorage", "int16", Stored::I16),
    ("CharStorage", "int8", Stored::I8),
    ("ByteStorage", "uint8", Stored::U8),
    ("BoolStorage", "bool", Stored::BOOL),
    ("", "uint16", Stored::U16),
    ("", "uint32", Stored::U32),
    ("", "uint64", Stored::U64),
    ("", "float8_e4m3fn", Stored::F8_E4M3),
    ("", "float8_e5m2", Stored::F8_E5M2),
];

/// For a class of storage or a dtype, such as `torch.cuda.FloatStorage` or `torch.float32`.
pub(super) fn stored_as(class: &str) -> Result<Stored, String> {
    let name = class.rsplit('.').next().filter(|name| !name.is_empty());
    let found = TYPES.iter().find(|(storage, dtype, _)| name == Some(storage) || name == Some(dtype));
    found
        .map(|it| it.2)
        .ok_or_else(|| cannot_hold(&format!("of the type {}", class.trim_end_matches("Storage"))))
}

/// The bytes of an element of a class of storage, also of one that we cannot read.
pub(super) fn width(class: &str) -> Option<u64> {
    match class.rsplit('.').next()? {
        "UntypedStorage" | "QInt8Storage" | "QUInt8Storage" | "QUInt4x2Storage" | "QUInt2x4Storage" => {
            Some(1)
        }
        "QInt32Storage" => Some(4),
        "ComplexFloatStorage" => Some(8),
        "ComplexDoubleStorage" => Some(16),
        _ => stored_as(class).ok().map(|it| it.bitsize() as u64 / 8),
    }
}

fn cannot_hold(what: &str) -> String {
    format!("is {what}, which a tensor cannot hold; convert the file, or `ignore` the key")
}

pub(super) fn corrupt() -> String {
    "is truncated or corrupt: its sizes do not fit the values that the file has for it".into()
}

impl<'a> TorchFile<'a> {
    /// `None` if `value` is no tensor.
    pub(super) fn tensor(&self, mut value: Value) -> Option<Readable<'a>> {
        let pickle = &self.pickle;
        // A parameter or a subclass wraps a tensor, and in a damaged file itself.
        for _ in 0..4 {
            if let Some(id) = pickle.persistent_id(value) {
                return self.listed.get(&pickle.name(id)?).cloned();
            }
            let object = pickle.object(value)?;
            let (mut callee, mut arguments) = (pickle.global(object.callee)?, pickle.items(object.arguments));
            if let (
                "torch._tensor._rebuild_from_type" | "torch._tensor._rebuild_from_type_v2",
                &[inner, _, given, ..],
            ) = (callee, arguments)
            {
                (callee, arguments) = (pickle.global(inner)?, pickle.items(given));
            }
            let kind = callee.strip_prefix("torch._utils._rebuild_");
            value = match kind.unwrap_or(callee) {
                "tensor" | "tensor_v2" => return Some(self.view(arguments, None)),
                "tensor_v3" => return Some(self.view(arguments, Some(6))),
                "parameter"
                | "parameter_with_state"
                | "device_tensor_from_cpu_tensor"
                | "torch.nn.parameter.Parameter"
                | "torch.autograd.variable.Variable" => {
                    *arguments.first().or(pickle.items(object.state).first())?
                }
                "sparse_tensor" => {
                    return Some(Err("is sparse; save its `to_dense()`, or `ignore` the key".into()));
                }
                "qtensor" => {
                    return Some(Err("is quantised; save its `dequantize()`, or `ignore` the key".into()));
                }
                "meta_tensor_no_storage" => {
                    return Some(Err("was on the `meta` device, and has no values".into()));
                }
                _ => return kind.map(|kind| Err(cannot_hold(&format!("what PyTorch calls a {kind}")))),
            };
        }
        None
    }

    /// The arguments are a storage, an offset, sizes, strides, two for gradients, perhaps a dtype, and perhaps flags.
    fn view(&self, arguments: &[Value], dtype_at: Option<usize>) -> Readable<'a> {
        let pickle = &self.pickle;
        let &[storage, offset, sizes, strides, ..] = arguments else { return Err(corrupt()) };
        let id = pickle.items(pickle.persistent_id(storage).unwrap_or_default());
        let &[_, class, key, _, _, ref part @ ..] = id else { return Err(corrupt()) };
        let class = dtype_at.map_or(Some(class), |at| arguments.get(at).copied());
        let stored = stored_as(class.and_then(|it| pickle.global(it)).ok_or_else(corrupt)?)?;

        let flags = arguments.get(dtype_at.map_or(6, |at| at + 1)).and_then(|it| pickle.object(*it));
        if let Some(flags) = flags.filter(|it| !it.pairs.is_empty())
            && flags.pairs.iter().take(8).any(|name| pickle.text(*name) == Some("neg"))
        {
            return Err("has a lazy sign, as from `_neg_view()`; save its `resolve_neg()` instead".into());
        }
        let numbers = |list| -> Option<Vec<usize>> {
            let items = &pickle.object(list).filter(|it| it.items.len() <= MAX_AXES)?.items;
            items.iter().map(|it| it.size()?.try_into().ok()).collect()
        };
        let view = || {
            // Before PyTorch 0.4, a storage could be a part of another: its key, its offset and its size.
            let start =
                part.first().and_then(|it| pickle.items(*it).get(1)).map_or(Some(0), |it| it.size())?;
            let storage = self.storages.get(&pickle.name(key)?)?.clone();
            View::new(storage, stored, start.checked_add(offset.size()?)?, numbers(sizes)?, numbers(strides)?)
        };
        view().ok_or_else(corrupt)
    }
}
