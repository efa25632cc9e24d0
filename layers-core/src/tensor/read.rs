//! Getting numbers and sizes out of a tensor.

use std::borrow::Cow;

use super::{Tensor, advice, check_memory};
use crate::device::{DType, Device, Element};
use crate::error::{Result, ensure, err};
use crate::line::Line;
use crate::shape::Dim;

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

    /// The elements in row-major order, each little-endian.
    pub(crate) fn to_le_bytes(&self) -> Result<Vec<u8>> {
        self.raw("reading")?.with_bytes(|bytes| swap_if_big_endian(bytes, self.dtype()).into_owned())
    }
}

// Not `#[located]`, since each must see who calls it before it enters that line.
impl Tensor {
    /// The only element, as its own type or as any float type.
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        self.note_item();
        let _line = Line::enter_caller();
        let (raw, dtype) = (self.raw("item")?, self.dtype());
        ensure!(raw.numel() == 1, Shape, "item" => "expects one element, but the tensor is {}; reduce it, as with `mean(..)`, or read all with `to_vec`", self.0.shape);
        ensure!(T::DTYPE == dtype || T::DTYPE.is_float(), DType, "item" =>
            "was asked for {}, but the tensor holds {dtype}; call `item::<{dtype}>()`", T::DTYPE);
        Ok(raw.convert(T::DTYPE, Device::Cpu)?.to_vec()?[0])
    }

    /// The sizes of exactly `N` axes: `let [batch, time, width] = x.dims()?;`
    #[track_caller]
    pub fn dims<const N: usize>(&self) -> Result<[Dim; N]> {
        self.note_sizes(|_| true);
        let _line = Line::enter_caller();
        let shape = &self.0.shape;
        shape[..].try_into().map_err(|_| err!(Shape, "expected a tensor of {N} axes, but got {shape}"))
    }

    /// The size of one axis.
    #[doc(alias = "size")]
    #[track_caller]
    pub fn dim(&self, axis: isize) -> Result<Dim> {
        self.note_sizes(|it| [axis, axis.wrapping_add_unsigned(self.ndims())].contains(&it.cast_signed()));
        let _line = Line::enter_caller();
        self.0.shape.dim(axis)
    }

    /// The sizes as numbers. It is an error if one is unknown.
    #[track_caller]
    pub fn sizes(&self) -> Result<Vec<usize>> {
        self.note_sizes(|_| true);
        let _line = Line::enter_caller();
        self.0.shape.iter().map(|dim| dim.size()).collect()
    }
}

/// Converts between little-endian and the machine's byte order.
pub(super) fn swap_if_big_endian(bytes: &[u8], dtype: DType) -> Cow<'_, [u8]> {
    if cfg!(target_endian = "little") {
        return bytes.into();
    }
    bytes.chunks(dtype.size_in_bytes()).flat_map(|element| element.iter().rev().copied()).collect()
}
