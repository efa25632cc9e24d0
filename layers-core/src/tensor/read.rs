//! Getting numbers out of a tensor.

use std::borrow::Cow;

use super::{Tensor, advice, check_memory, counts};
use crate::device::{DType, Device, Element};
use crate::error::{Result, ensure};
use crate::line::Line;

#[located]
impl Tensor {
    /// The elements in row-major order. `T` must be the tensor's own type.
    #[doc(alias("numpy", "tolist"))]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let (raw, dtype) = (self.raw("to_vec")?, self.dtype());
        ensure!(T::DTYPE == dtype, DType, "to_vec" =>
            "was asked for {}, but the tensor holds {dtype}; call `to_vec::<{dtype}>()`, or {}", T::DTYPE, advice::convert("it", T::DTYPE));
        check_memory(&self.0.shape, dtype)?;
        raw.to_vec()
    }

    /// The only element, as its own type or as any float type.
    pub fn item<T: Element>(&self) -> Result<T> {
        let (raw, dtype) = (self.raw("item")?, self.dtype());
        ensure!(raw.numel() == 1, Shape, "item" => "expects one element, but the tensor is {}; reduce it, as with `mean(..)`, or read all with `to_vec`", self.0.shape);
        ensure!(T::DTYPE == dtype || T::DTYPE.is_float(), DType, "item" =>
            "was asked for {}, but the tensor holds {dtype}; call `item::<{dtype}>()`", T::DTYPE);
        if Line::is_callers() {
            counts::note_read(self)?;
        }
        Ok(raw.convert(T::DTYPE, Device::Cpu)?.to_vec()?[0])
    }

    /// The elements in row-major order, each little-endian.
    pub(crate) fn to_le_bytes(&self) -> Result<Vec<u8>> {
        self.raw("reading")?.with_bytes(|bytes| swap_if_big_endian(bytes, self.dtype()).into_owned())
    }
}

/// Converts between little-endian and the machine's byte order.
pub(super) fn swap_if_big_endian(bytes: &[u8], dtype: DType) -> Cow<'_, [u8]> {
    if cfg!(target_endian = "little") {
        return bytes.into();
    }
    bytes.chunks(dtype.size_in_bytes()).flat_map(|element| element.iter().rev().copied()).collect()
}
