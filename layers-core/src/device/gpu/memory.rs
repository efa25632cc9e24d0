//! Tensors on a GPU, and moving them without waiting for it more often than need be.
//!
//! Integers and masks that go to a GPU keep a *mirror* on the CPU, and so does what is computed from them alone.
//! Checking labels and indices against their range reads the mirror.

use std::borrow::Cow;
use std::sync::Arc;

use burn_backend::{BoolStore, Bytes, DType as Stored, Scalar, TensorData, TensorMetadata};
use burn_cubecl::tensor::CubeTensor;

use super::burn::*;
use super::by_kind;
use super::devices::{finish_before_exit, handle};
use crate::device::cpu::Dense;
use crate::device::transfer::READS;
use crate::device::{DType, Device, Raw, raw};
use crate::error::{Result, err};

/// Up to this many elements, the CPU computes integers in about the time it takes to start a GPU's kernel.
const SMALL: usize = 1 << 14;

/// A shader cannot address a single byte, so masks and bytes each have a word.
pub(super) const MASKS: BoolStore = BoolStore::U32;

pub(in crate::device) struct Memory {
    tensor: CubeTensor,
    pub(in crate::device) device: Device,
    mirror: Option<Raw>,
}

pub(in crate::device) fn stored_as(dtype: DType) -> Stored {
    match dtype {
        DType::F32 => Stored::F32,
        DType::F64 => Stored::F64,
        DType::F16 => Stored::F16,
        DType::BF16 => Stored::BF16,
        DType::I64 => Stored::I64,
        DType::U8 => Stored::U32,
        DType::Bool => Stored::Bool(MASKS),
    }
}

/// Burn has no tensor without axes.
pub(super) fn shape(sizes: &[usize]) -> burn_backend::Shape {
    if sizes.is_empty() { vec![1] } else { sizes.to_vec() }.into()
}

impl Memory {
    fn into_raw(self, dtype: DType, sizes: &[usize]) -> Raw {
        debug_assert_eq!((self.tensor.shape(), self.tensor.dtype()), (shape(sizes), stored_as(dtype)));
        finish_before_exit();
        Raw { memory: raw::Memory::Gpu(Arc::new(self)), dtype, sizes: sizes.into(), cache: None }
    }
}

impl Raw {
    pub(super) fn on_gpu(&self) -> Option<&Memory> {
        if let raw::Memory::Gpu(memory) = &self.memory { Some(memory) } else { None }
    }

    /// A handle for one of Burn's functions to consume.
    pub(super) fn burn(&self) -> CubeTensor {
        self.on_gpu().expect("the operands are on one device").tensor.clone()
    }

    /// A result that is on this tensor's device.
    pub(super) fn made(&self, tensor: CubeTensor, dtype: DType, sizes: &[usize]) -> Self {
        Memory { tensor, device: self.device(), mirror: None }.into_raw(dtype, sizes)
    }

    /// A result that has this tensor's type too, and some axes.
    pub(super) fn similar(&self, tensor: CubeTensor) -> Self {
        let sizes = tensor.shape();
        self.made(tensor, self.dtype, &sizes)
    }
}

pub(in crate::device) fn full(sizes: &[usize], value: f64, dtype: DType, device: Device) -> Raw {
    let (shape, handle, stored) = (shape(sizes), &handle(device), stored_as(dtype));
    let tensor = match dtype {
        DType::Bool if value == 0.0 => B::bool_zeros(shape, handle, MASKS),
        DType::Bool => B::bool_ones(shape, handle, MASKS),
        DType::I64 | DType::U8 => B::int_full(shape, Scalar::Int(value as i64), handle, stored.into()),
        _ => B::float_full(shape, Scalar::Float(value), handle, stored.into()),
    };
    Memory { tensor, device, mirror: None }.into_raw(dtype, sizes)
}

pub(in crate::device) fn upload(host: Raw, device: Device) -> Raw {
    let (dtype, sizes) = (host.dtype, host.sizes.clone());
    if host.numel() == 0 {
        return full(&sizes, 0.0, dtype, device);
    }
    let dense = Dense::row_major(host.clone());
    let bytes = match dtype {
        DType::U8 | DType::Bool => {
            Bytes::from_elems(dense.bytes().iter().map(|&byte| u32::from(byte)).collect())
        }
        _ => Bytes::from_bytes_vec(dense.bytes().to_vec()),
    };
    let data = TensorData::from_bytes(bytes, shape(&sizes), stored_as(dtype));
    let tensor = by_kind!(dtype, float_from_data, int_from_data, bool_from_data, (data, &handle(device)));
    Memory { tensor, device, mirror: is_mirrored(dtype, host.numel()).then_some(host) }
        .into_raw(dtype, &sizes)
}

/// The values on the CPU, if they are there without waiting.
fn on_host(x: &Raw) -> Option<Raw> {
    match x.on_gpu() {
        None => Some(x.clone()),
        Some(_) if x.numel() == 0 => Some(Raw::from_bytes(&[], x.dtype, x.sizes())),
        Some(memory) => memory.mirror.clone(),
    }
}

pub(in crate::device) fn download(x: &Raw) -> Result<Raw> {
    if let Some(host) = on_host(x) {
        return Ok(host);
    }
    READS.with(|reads| *reads += 1);
    let (tensor, device) = (x.burn(), x.device());
    let failed = |error: &dyn std::fmt::Display| err!(Device, "cannot read a tensor from {device}: {error}");
    let data = device.guard(|| {
        match x.dtype {
            DType::Bool => burn_backend::read_sync(B::bool_into_data(tensor)),
            DType::I64 | DType::U8 => burn_backend::read_sync(B::int_into_data(tensor)),
            _ => burn_backend::read_sync(B::float_into_data(tensor)),
        }
        .map_err(|error| failed(&error))
    })?;
    let bytes = data.bytes().read(burn_std::Reader::new()).map_err(|error| failed(&error))?;
    let bytes: Cow<'_, [u8]> = if data.dtype().size() == x.dtype.size_in_bytes() {
        bytes.into()
    } else {
        bytes.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word) as u8).collect()
    };
    Ok(Raw::from_bytes(&bytes, x.dtype, x.sizes()))
}

pub(in crate::device) fn compute_on(
    device: Device,
    inputs: &[&Raw],
    (sizes, dtype): (&[usize], DType),
    compute: &dyn Fn(&[&Raw]) -> Result<Raw>,
) -> Result<Raw> {
    let numel = if sizes.contains(&0) { 0 } else { sizes.iter().product() };
    device.require_room((sizes.len(), numel), dtype)?;
    let grows = numel > inputs.iter().map(|it| it.numel()).fold(SMALL, usize::max);
    if is_mirrored(dtype, numel)
        && !grows
        && let Some(hosts) = inputs.iter().copied().map(on_host).collect::<Option<Vec<_>>>()
    {
        return device.guard(|| compute(&Vec::from_iter(&hosts)))?.to_device(device);
    }
    let inputs = inputs.iter().map(|input| input.to_device(device)).collect::<Result<Vec<_>>>()?;
    device.guard(|| {
        let output = compute(&Vec::from_iter(&inputs))?.to_device(device)?;
        if dtype != DType::U8 || numel == 0 {
            return Ok(output);
        }
        // A byte has a whole word here, and would not wrap by itself.
        Ok(output.made(B::bitwise_and_scalar(output.burn(), Scalar::Int(255)), dtype, sizes))
    })
}

/// Many bytes are images, which are better worked on by the GPU. A few may be a step in combining masks.
fn is_mirrored(dtype: DType, numel: usize) -> bool {
    matches!(dtype, DType::I64 | DType::Bool) || (dtype == DType::U8 && numel <= SMALL)
}
