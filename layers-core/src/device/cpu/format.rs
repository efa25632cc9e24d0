//! Tensors in main memory as the slices and strides that kernels take.

use std::ops::Deref;
use std::sync::Arc;

use layers_kernels::typed::{self, Along, View};
use layers_kernels::{Buffer, Floats, FloatsMut, Prefix};

use crate::device::raw::{Block, Memory, Strided};
use crate::device::{DType, Device, List, Raw};

/// The sizes of an array without gaps, and the order of its axes in memory, the outermost first.
#[derive(Clone)]
pub(in crate::device) struct Format {
    pub(super) sizes: List,
    pub(super) order: List,
}

impl Format {
    pub(super) fn new(sizes: &[usize], order: impl IntoIterator<Item = usize>) -> Self {
        Self { sizes: sizes.into(), order: order.into_iter().collect() }
    }

    pub(in crate::device) fn row_major(sizes: &[usize]) -> Self {
        Self::new(sizes, 0..sizes.len())
    }

    pub(super) fn with_innermost(sizes: &[usize], last: usize) -> Self {
        Self::new(sizes, (0..sizes.len()).filter(|&axis| axis != last).chain([last]))
    }

    pub(super) fn channels_last(sizes: &[usize]) -> Self {
        Self::with_innermost(sizes, 1)
    }

    /// This order, with another size on `axis`.
    pub(super) fn with(&self, axis: usize, size: usize) -> Self {
        let mut format = self.clone();
        format.sizes[axis] = size;
        format
    }

    pub(super) fn strides(&self) -> List {
        let (mut strides, mut stride) = (self.sizes.clone(), 1_usize);
        for &axis in self.order.iter().rev() {
            let size = self.sizes[axis];
            (strides[axis], stride) = (if size == 1 { 0 } else { stride }, stride.wrapping_mul(size));
        }
        strides
    }

    /// One number for each axis, put in this order.
    pub(super) fn ordered(&self, numbers: &[usize]) -> List {
        self.order.iter().map(|&axis| numbers[axis]).collect()
    }

    /// How many elements lie between neighbours on `axis`.
    pub(super) fn inner(&self, axis: usize) -> usize {
        self.order.iter().rev().take_while(|&&it| it != axis).map(|&it| self.sizes[it]).product()
    }

    pub(in crate::device) fn of(&self, dtype: DType, block: impl Block + 'static) -> Raw {
        let memory = Memory::Cpu(Strided { block: Arc::new(block), start: 0, strides: self.strides() });
        Raw { memory, dtype, sizes: self.sizes.clone(), cache: None }
    }

    pub(in crate::device) fn raw(&self, floats: Buffer) -> Raw {
        debug_assert_eq!(floats.len(), self.sizes.iter().product::<usize>());
        self.of(DType::F32, floats)
    }

    /// The elements of `x` in this format, copied only if they are not in it already.
    pub(super) fn arrange(&self, x: Raw) -> Dense {
        debug_assert_eq!(x.sizes, self.sizes);
        Dense(if x.strides() == &self.strides()[..] { x } else { self.copy_of(&x) })
    }

    pub(in crate::device) fn copy_of(&self, x: &Raw) -> Raw {
        self.of(x.dtype, typed::dense(&self.ordered(&self.sizes), x.view(&self.ordered(x.strides()))))
    }
}

impl Raw {
    /// This, if it suits the tuned kernels.
    pub(in crate::device) fn tunable(&self) -> Option<&Self> {
        Some(self).filter(|x| x.dtype == DType::F32 && x.device() == Device::Cpu && x.numel() > 0)
    }

    /// This, if it suits the kernels that take every kind of float.
    pub(super) fn real(&self) -> Option<&Self> {
        Some(self).filter(|x| x.dtype.is_float() && x.device() == Device::Cpu && x.numel() > 0)
    }

    fn strided(&self) -> &Strided {
        match &self.memory {
            Memory::Cpu(strided) => strided,
            #[cfg(gpu)]
            Memory::Gpu(_) => unreachable!("the operands are on one device"),
        }
    }

    pub(super) fn strides(&self) -> &[usize] {
        &self.strided().strides
    }

    /// The memory, from the first element on.
    fn storage(&self) -> &[u8] {
        let Strided { block, start, .. } = self.strided();
        &block.bytes()[start * self.dtype.size_in_bytes()..]
    }

    /// The same as `f32`.
    pub(super) fn floats(&self) -> &[f32] {
        bytemuck::cast_slice(self.storage())
    }

    /// The same as floats of any kind.
    pub(super) fn all_reals(&self) -> Floats<'_> {
        Floats::new(self.dtype.kind(), self.storage())
    }

    /// With `more` bytes after its elements, which are in `format`, as a tensor in the `longer` one. They are added in place if
    /// this is the longest view of memory that can grow, and otherwise all goes to such memory.
    pub(super) fn grown(&self, format: &Format, more: &[u8], longer: &Format) -> Self {
        let (Strided { block, start, strides }, width) = (self.strided(), self.dtype.size_in_bytes());
        let is_last = *strides == format.strides() && self.storage().len() == self.numel() * width;
        match block.as_prefix().filter(|_| is_last).and_then(|it| it.followed_by(more)) {
            Some(prefix) => {
                longer.of(self.dtype, prefix).restrided(longer.sizes.clone(), longer.strides(), *start)
            }
            None => longer.of(self.dtype, Prefix::new([format.arrange(self.clone()).bytes(), more])),
        }
    }

    pub(super) fn view<'a>(&'a self, strides: &'a [usize]) -> View<'a> {
        View { kind: self.dtype.kind(), bytes: self.storage(), strides }
    }

    /// Another view of the memory, starting `skip` elements later.
    pub(super) fn restrided(&self, sizes: List, mut strides: List, skip: usize) -> Self {
        strides.iter_mut().zip(&sizes).filter(|(_, size)| **size == 1).for_each(|(stride, _)| *stride = 0);
        let Strided { block, start, .. } = self.strided();
        let memory = Memory::Cpu(Strided { block: Arc::clone(block), start: start + skip, strides });
        Self { memory, dtype: self.dtype, sizes, cache: None }
    }

    /// Whether an axis shows one element several times.
    pub(super) fn repeats(&self) -> bool {
        self.sizes.iter().zip(self.strides()).any(|(&size, &stride)| size > 1 && stride == 0)
    }

    /// Whether the elements fill a stretch of memory, in some order of the axes.
    pub(super) fn has_no_gaps(&self) -> bool {
        let (sizes, strides, mut len) = (self.sizes(), self.strides(), 1);
        while let Some(axis) = (0..sizes.len()).rfind(|&axis| strides[axis] == len && sizes[axis] > 1) {
            len *= sizes[axis];
        }
        len == self.numel()
    }

    /// Other elements that lie as these do, which have no gaps.
    pub(super) fn laid_out_alike(&self, dtype: DType, block: Buffer) -> Self {
        let memory = Memory::Cpu(Strided {
            block: Arc::new(block),
            start: 0,
            strides: self.strided().strides.clone(),
        });
        Self { memory, dtype, sizes: self.sizes.clone(), cache: None }
    }

    /// With size 1 on each axis that shows one element several times, if it `may_shrink`.
    pub(super) fn unrepeated(&self, may_shrink: impl Fn(usize) -> bool) -> Self {
        let size = |axis| if self.strides()[axis] == 0 && may_shrink(axis) { 1 } else { self.sizes[axis] };
        self.restrided((0..self.rank()).map(size).collect(), self.strides().into(), 0)
    }

    /// The format nearest to how the elements lie now.
    pub(super) fn format(&self) -> Format {
        let (strides, mut format) = (self.strides(), Format::row_major(&self.sizes));
        if !self.repeats() && !strides.iter().filter(|&&it| it > 0).is_sorted_by(|a, b| a >= b) {
            format.order.sort_by_key(|&axis| (self.sizes[axis] > 1, std::cmp::Reverse(strides[axis])));
        }
        format
    }

    /// The elements, which have no gaps, to write to. `None` if another tensor shares them.
    pub(super) fn unique_bytes(&mut self) -> Option<&mut [u8]> {
        let (len, width) = (self.numel(), self.dtype.size_in_bytes());
        match &mut self.memory {
            Memory::Cpu(Strided { block, start, .. }) => {
                Some(&mut Arc::get_mut(block)?.bytes_mut()?[*start * width..][..len * width])
            }
            #[cfg(gpu)]
            Memory::Gpu(_) => None,
        }
    }

    /// The elements in `format` to write to, copied first if they lie otherwise or another tensor shares them.
    pub(in crate::device) fn bytes_in(&mut self, format: &Format) -> &mut [u8] {
        if self.strides() != &format.strides()[..] || self.unique_bytes().is_none() {
            *self = format.copy_of(self);
        }
        self.unique_bytes().expect("a copy is not shared")
    }

    /// The same as floats of any kind.
    pub(super) fn reals_in(&mut self, format: &Format) -> FloatsMut<'_> {
        FloatsMut::new(self.dtype.kind(), self.bytes_in(format))
    }
}

/// Elements without gaps, in the order of their [`Format`]. Those of `f32` dereference to a slice.
#[derive(Clone)]
pub(in crate::device) struct Dense(pub(super) Raw);

impl Dense {
    pub(in crate::device) fn row_major(x: Raw) -> Self {
        Format::row_major(&x.sizes).arrange(x)
    }

    pub(in crate::device) fn into_raw(self) -> Raw {
        self.0
    }

    /// `x` in row-major order, if it suits the tuned kernels.
    pub(in crate::device) fn of(x: &Raw) -> Option<Self> {
        x.tunable().cloned().map(Self::row_major)
    }

    /// `None` if the tensor is there but does not suit them.
    pub(super) fn optional(x: Option<&Raw>) -> Option<Option<Self>> {
        x.map_or(Some(None), |x| Self::of(x).map(Some))
    }

    pub(in crate::device) fn bytes(&self) -> &[u8] {
        &self.0.storage()[..self.0.numel() * self.0.dtype.size_in_bytes()]
    }

    pub(in crate::device) fn reals(&self) -> Floats<'_> {
        Floats::new(self.0.dtype.kind(), self.bytes())
    }

    pub(in crate::device) fn positions(&self) -> &[i64] {
        bytemuck::cast_slice(self.bytes())
    }

    /// These elements, which are in `format`, around `axis`.
    pub(super) fn along(&self, format: &Format, axis: usize) -> Along<'_> {
        Along {
            kind: self.0.dtype.kind(),
            bytes: self.bytes(),
            size: format.sizes[axis],
            inner: format.inner(axis),
        }
    }
}

impl Deref for Dense {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.0.floats()[..self.0.numel()]
    }
}

/// A row-major tensor of floats.
pub(super) fn rounded(values: &[f64], sizes: &[usize], dtype: DType) -> Raw {
    match dtype {
        DType::F64 => Raw::from_vec(values.to_vec(), sizes),
        _ => Raw::collect(values.iter().map(|&value| value as f32), sizes).cast(dtype),
    }
}
