//! Making tensors, and changing their type or place.

use super::op::Definition;
use super::run::Call;
use super::tape::Rule;
use super::{Graph, Tensor, fresh_id};
use crate::device::{DType, Device, Element, Raw};
use crate::error::{Result, ensure};
use crate::line::Line;
use crate::shape::{Dim, Shape};

// Not `#[located]`, since it must see who calls it before it enters that line.
impl Tensor {
    /// A tensor of `values`, in row-major order.
    #[doc(alias("tensor", "as_tensor", "from_numpy"))]
    #[track_caller]
    pub fn from_vec<T: Element>(values: Vec<T>, shape: impl Into<Shape>) -> Result<Self> {
        let is_by_hand = Line::is_called_directly();
        let _line = Line::enter_caller();
        let sizes = sizes_for("from_vec", &shape.into(), values.len())?;
        let tensor = Self::from_raw(Raw::from_vec(values, &sizes));
        Ok(if is_by_hand { tensor.assembled_by_hand() } else { tensor })
    }
}

#[located]
impl Tensor {
    /// A tensor with no axes, holding one value.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::from_raw(Raw::from_vec(vec![value], &[]))
    }

    /// An `f32` tensor with no data. Follow it with [`to_dtype`](Self::to_dtype) for another type.
    pub fn symbolic(shape: impl Into<Shape>) -> Self {
        Self::from_symbol(fresh_id(), shape.into(), DType::F32, Device::Cpu)
    }

    /// `f32` zeros. Like every tensor made from a shape alone, it is symbolic inside a symbolic call.
    pub fn zeros(shape: impl Into<Shape>) -> Result<Self> {
        Self::filled(shape.into(), 0.0, DType::F32)
    }

    /// `f32` ones.
    pub fn ones(shape: impl Into<Shape>) -> Result<Self> {
        Self::filled(shape.into(), 1.0, DType::F32)
    }

    /// An `f32` tensor with `value` everywhere.
    pub fn full(shape: impl Into<Shape>, value: f64) -> Result<Self> {
        Self::filled(shape.into(), value, DType::F32)
    }

    /// Zeros of this tensor's shape, dtype and device.
    pub fn zeros_like(&self) -> Result<Self> {
        self.new_full(self.shape(), 0.0)
    }

    /// Ones of this tensor's shape, dtype and device.
    pub fn ones_like(&self) -> Result<Self> {
        self.new_full(self.shape(), 1.0)
    }

    /// `value` everywhere in a tensor of this one's shape, dtype and device.
    pub fn full_like(&self, value: f64) -> Result<Self> {
        self.new_full(self.shape(), value)
    }

    /// `value` everywhere, in this tensor's dtype and on its device.
    pub fn new_full(&self, shape: impl Into<Shape>, value: f64) -> Result<Self> {
        let (shape, dtype, device) = (shape.into(), self.dtype(), self.device());
        // A GPU fills floats itself. Integers come from the CPU, where they keep a copy.
        let is_real = !self.is_symbolic() && !super::Scope::is_symbolic();
        if device != Device::Cpu && dtype.is_float() && is_real && shape.known().is_some() {
            return Self::run("full", Full(value), &[&self.detach()], (shape, dtype));
        }
        self.alongside(|| Self::filled(shape, value, dtype))
    }

    /// [`arange`](Self::arange), for use with this tensor.
    pub(crate) fn new_arange(&self, end: impl Into<Dim>) -> Result<Self> {
        self.alongside(|| Self::arange(end))
    }

    /// Makes a tensor on this one's device, and symbolic if this one is.
    pub(super) fn alongside(&self, make: impl FnOnce() -> Result<Self>) -> Result<Self> {
        if self.is_symbolic() { super::Scope::symbolic(make) } else { make() }?.to_device(self.device())
    }

    /// The `f32` identity matrix of `size` rows.
    pub fn eye(size: impl Into<Dim>) -> Result<Self> {
        // In memory, each one is followed by `size` zeros.
        let size = size.into();
        let spaced = Self::ones([size, 1.into()])?.pad([0.into(), size], 0.0)?;
        spaced.reshape([size * (size + 1)])?.narrow(0, 0, size * size)?.reshape([size, size])
    }

    /// The `i64` numbers from 0 up to `end`, which is left out.
    pub fn arange(end: impl Into<Dim>) -> Result<Self> {
        Self::run("arange", Arange, &[], ([end.into()].into(), DType::I64))
    }

    /// `steps` evenly spaced `f32` numbers from `start` to `end`, both included.
    pub fn linspace(start: f64, end: f64, steps: impl Into<Dim>) -> Result<Self> {
        let steps = steps.into();
        let shares = (Self::arange(steps).map_err(|it| it.context("linspace"))?.to_dtype(DType::F64)?
            / (steps - 1).max(1))?;
        super::pointwise!("linspace", [shares, start, end] => |share, start, end| ((1.0 - share)? * start)? + (share * end)?)?
            .to_dtype(DType::F32)
    }

    /// For vectors of coordinates, each one's value at every point of their grid. With the `indexing` `"ij"` the axes are
    /// in their order, and with `"xy"` the first two are swapped: `let [y, x] = Tensor::meshgrid([&rows, &columns], "ij")?;`
    pub fn meshgrid<const N: usize>(vectors: [&Self; N], indexing: &str) -> Result<[Self; N]> {
        const NAME: &str = "meshgrid";
        let swaps = super::one_of(NAME, "indexing", indexing, &[("ij", false), ("xy", true)])? && N > 1;
        let mut grids = vectors.map(Self::clone);
        let shape: Shape = vectors.iter().map(|it| it.numel()).collect();
        for (axis, grid) in grids.iter_mut().enumerate() {
            ensure!(grid.ndims() <= 1, Shape, NAME => "expects vectors, but tensor {axis} is {}", grid.shape());
            let spread = grid.reshape(Shape::from([1; N]).with(axis, shape[axis]))?.expand(&shape)?;
            *grid = if swaps { spread.transpose(0, 1)? } else { spread };
        }
        Ok(grids)
    }

    /// These values as another type. Floats become integers by dropping the fraction, and stop at the ends of their range. Integers wrap.
    #[doc(alias("to", "type", "type_as", "float", "double", "half", "bfloat16", "long", "byte", "bool"))]
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        Self::run("to_dtype", Cast, &[self], (self.shape(), dtype))
    }

    /// These values as a constant, through which no gradient flows.
    #[must_use]
    pub fn detach(&self) -> Self {
        super::Recording::note_dead_end(self);
        if let Some(compact) = self.compact() {
            return Self::from_compact(compact.clone());
        }
        let constant = self.raw("detach").map(Self::from_raw).unwrap_or_else(|_| {
            let cut = Self::from_symbol(fresh_id(), self.shape(), self.dtype(), self.device());
            Graph::add_node("detach", Detach.into(), &[self], &cut);
            cut
        });
        constant.with_hints(self.0.hints.clone()).with_origin(self.0.origin.detached())
    }

    pub(crate) fn filled(shape: Shape, value: f64, dtype: DType) -> Result<Self> {
        ensure!(holds(dtype, value), Value, "full" => "cannot store {value} as {dtype}");
        Self::run("full", Full(value), &[], (shape, dtype))
    }

    /// A tensor from little-endian elements in row-major order.
    pub(crate) fn from_le_bytes(bytes: &[u8], dtype: DType, sizes: &[usize]) -> Result<Self> {
        let (shape, width) = (Shape::from(sizes), dtype.size_in_bytes());
        ensure!(
            bytes.len().is_multiple_of(width),
            Shape,
            "{} bytes are no whole number of {dtype}",
            bytes.len()
        );
        sizes_for("a tensor", &shape, bytes.len() / width)?;
        Ok(Self::from_raw(Raw::from_bytes(&super::read::swap_if_big_endian(bytes, dtype), dtype, sizes)))
    }
}

/// An input, if there is one, only says on which device.
#[derive(Clone, Debug)]
pub(crate) struct Full(pub(crate) f64);

#[derive(Clone, Debug)]
pub(crate) struct Arange;

/// An unknown size, as an `i64` with no axes.
#[derive(Clone, Debug)]
pub(crate) struct Size(pub(crate) Dim);

#[derive(Clone, Debug)]
pub(crate) struct Cast;

#[derive(Clone, Debug)]
pub(crate) struct Detach;

impl Definition for Full {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.constant(self.0)
    }
}

impl Definition for Arange {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.inert(&|_, sizes| Ok(Raw::collect(0..sizes[0] as i64, sizes)))
    }
}

impl Definition for Size {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.constant(self.0.size()? as f64)
    }
}

impl Definition for Cast {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.primitive(&|x, _| Ok(x[0].cast(call.dtype)), &|_, _| vec![Rule::Same])
    }
}

impl Definition for Detach {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        Ok(call.inputs[0].detach())
    }
}

fn sizes_for(name: &'static str, shape: &Shape, count: usize) -> Result<Vec<usize>> {
    shape.validate()?;
    let sizes = shape.iter().map(|dim| dim.size()).collect::<Result<Vec<_>>>()?;
    ensure!(shape.numel() == count, Shape, name => "needs {} values for the shape {shape}, but got {count}", shape.numel());
    Ok(sizes)
}

/// Whether `value` is in the range of `dtype`. Floats hold any, if only as an infinity.
pub(super) fn holds(dtype: DType, value: f64) -> bool {
    match dtype {
        DType::U8 => (0.0..=255.0).contains(&value),
        DType::I64 => value.abs() <= i64::MAX as f64 - 1024.0,
        _ => true,
    }
}
