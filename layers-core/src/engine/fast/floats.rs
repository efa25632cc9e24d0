//! The engine's tensors as the slices and strides that kernels take.

use std::ops::Deref;

use burn_backend::DType;
use burn_flex::{FlexTensor, Layout};
use smallvec::SmallVec;

use super::{affordable, storage};
use crate::engine::Raw;
use layers_kernels::{Buffer, copy};

pub(super) type List<T = usize> = SmallVec<[T; 6]>;

/// The sizes of an array without gaps, and the order of its axes in memory, the outermost first.
#[derive(Clone)]
pub(super) struct Format {
    pub(super) sizes: List,
    pub(super) order: List,
}

impl Format {
    pub(super) fn new(sizes: &[usize], order: impl IntoIterator<Item = usize>) -> Self {
        Self { sizes: sizes.into(), order: order.into_iter().collect() }
    }

    pub(super) fn row_major(sizes: &[usize]) -> Self {
        Self::new(sizes, 0..sizes.len())
    }

    pub(super) fn with_innermost(sizes: &[usize], last: usize) -> Self {
        Self::new(sizes, (0..sizes.len()).filter(|&axis| axis != last).chain([last]))
    }

    pub(super) fn channels_last(sizes: &[usize]) -> Self {
        Self::with_innermost(sizes, 1)
    }

    pub(super) fn strides(&self) -> List {
        let (mut strides, mut stride) = (self.sizes.clone(), 1);
        for &axis in self.order.iter().rev() {
            (strides[axis], stride) = (stride, stride * self.sizes[axis]);
        }
        strides
    }

    pub(super) fn dense(&self, buffer: Buffer) -> Dense {
        debug_assert_eq!(buffer.len(), self.sizes.iter().product::<usize>());
        Dense(Floats(FlexTensor::new(
            storage::bytes(buffer),
            layout(&self.sizes, &self.strides(), 0),
            DType::F32,
        )))
    }

    pub(super) fn raw(&self, buffer: Buffer) -> Raw {
        self.dense(buffer).raw()
    }

    /// Brings the gradient that a backward pass was given into this format.
    pub(super) fn gradient(&self, gradient: Raw) -> Dense {
        Floats::gradient(gradient).arranged(self)
    }
}

fn layout(sizes: &[usize], strides: &[usize], start: usize) -> Layout {
    Layout::new(sizes.to_vec().into(), strides.iter().map(|&stride| stride as isize).collect(), start)
}

/// A tensor of `f32` on the CPU, outside any graph, with some elements and no negative strides.
#[derive(Clone)]
pub(super) struct Floats(FlexTensor);

impl Floats {
    pub(super) fn of(raw: &Raw) -> Option<Self> {
        let tensor = raw.as_flex().filter(|tensor| tensor.dtype() == DType::F32)?;
        let len = Some(tensor.layout().num_elements()).filter(|&len| len > 0)?;
        affordable(len.saturating_mul(16))?;
        Some(Self::forwards(tensor))
    }

    /// Takes over a gradient, so that it can be changed in place if nothing else has it.
    pub(super) fn gradient(raw: Raw) -> Self {
        Self::forwards(raw.as_flex().expect("a gradient is where its value is"))
    }

    fn forwards(tensor: &FlexTensor) -> Self {
        let flipped = tensor.layout().strides().iter().any(|&stride| stride < 0);
        Self(if flipped { tensor.to_contiguous() } else { tensor.clone() })
    }

    pub(super) fn raw(&self) -> Raw {
        Raw::from_flex(self.0.clone())
    }

    pub(super) fn sizes(&self) -> &[usize] {
        self.0.layout().shape()
    }

    /// The stride of an axis of size 1 is given as 0.
    pub(super) fn strides(&self) -> List {
        let strides = self.0.layout().strides().iter().zip(self.sizes());
        strides.map(|(&stride, &size)| if size == 1 { 0 } else { stride as usize }).collect()
    }

    pub(super) fn numel(&self) -> usize {
        self.0.layout().num_elements()
    }

    /// The storage, from the first element on.
    pub(super) fn storage(&self) -> &[f32] {
        &self.0.storage()[self.0.layout().start_offset()..]
    }

    /// Another view of the storage, starting `skip` floats later.
    pub(super) fn view(&self, sizes: &[usize], strides: &[usize], skip: usize) -> Self {
        // The engine takes a stride of 0 for broadcasting, even on an axis of size 1.
        let usual = Format::row_major(sizes).strides();
        let strides: List =
            (0..sizes.len()).map(|axis| if sizes[axis] == 1 { usual[axis] } else { strides[axis] }).collect();
        Self(self.0.clone().with_layout(layout(sizes, &strides, self.0.layout().start_offset() + skip)))
    }

    /// A view that repeats the elements to fill `sizes`.
    pub(super) fn broadcast(&self, sizes: &[usize]) -> Self {
        let mut strides = self.strides();
        strides.insert_many(0, std::iter::repeat_n(0, sizes.len() - strides.len()));
        self.view(sizes, &strides, 0)
    }

    /// The format nearest to how the elements lie now.
    pub(super) fn format(&self) -> Format {
        let (sizes, strides, mut format) = (self.sizes(), self.strides(), Format::row_major(self.sizes()));
        let repeats = sizes.iter().zip(&strides).any(|(&size, &stride)| size > 1 && stride == 0);
        if !repeats && !self.is_in(&format) {
            format.order.sort_by_key(|&axis| (sizes[axis] > 1, std::cmp::Reverse(strides[axis])));
        }
        format
    }

    fn is_in(&self, format: &Format) -> bool {
        let strides = self.strides().into_iter().zip(format.strides());
        strides.zip(self.sizes()).all(|((own, wanted), &size)| size == 1 || own == wanted)
    }

    /// The elements in `format`, copied only if they are not in it already.
    pub(super) fn arranged(self, format: &Format) -> Dense {
        debug_assert_eq!(self.sizes(), &format.sizes[..]);
        if self.is_in(format) {
            return Dense(self);
        }
        let strides = self.strides();
        let axes: List<_> = format.order.iter().map(|&axis| (format.sizes[axis], strides[axis])).collect();
        format.dense(copy::gather(self.storage(), &axes))
    }

    pub(super) fn row_major(self) -> Dense {
        let format = Format::row_major(self.sizes());
        self.arranged(&format)
    }
}

/// Floats without gaps, which dereference to a slice in the order of their [`Format`].
#[derive(Clone)]
pub(super) struct Dense(Floats);

impl Dense {
    pub(super) fn of(raw: &Raw) -> Option<Self> {
        Floats::of(raw).map(Floats::row_major)
    }

    /// `None` if the tensor is there but does not suit the kernels.
    pub(super) fn optional(raw: Option<&Raw>) -> Option<Option<Self>> {
        raw.map_or(Some(None), |raw| Self::of(raw).map(Some))
    }

    pub(super) fn floats(&self) -> &Floats {
        &self.0
    }

    pub(super) fn raw(&self) -> Raw {
        self.0.raw()
    }

    /// The elements to write to, copied first if another tensor shares them.
    pub(super) fn make_mut(&mut self) -> &mut [f32] {
        if !self.0.0.is_unique() {
            *self = self.0.format().dense(copy::gather(self, &[(self.len(), 1)]));
        }
        let (start, len) = (self.0.0.layout().start_offset(), self.len());
        &mut self.0.0.storage_mut()[start..][..len]
    }
}

impl Deref for Dense {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.0.storage()[..self.0.numel()]
    }
}

/// A tensor of one axis.
pub(super) fn vector(values: &[f32]) -> Raw {
    Raw::from_vec(values.to_vec(), &[values.len()])
}
