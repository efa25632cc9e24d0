//! An array on a device: making one, and what it is.

use std::any::Any;
use std::panic::resume_unwind;
use std::sync::Arc;

use bytemuck::Pod;
use half::{bf16, f16};
use layers_kernels::{Buffer, OutOfMemory, Prefix};
use parking_lot::Mutex;
use tinyvec::TinyVec;

use super::cpu::Format;
use super::{DType, Device, Element};

/// One number for each axis. Every operation copies several, which for this type is one move.
pub(crate) type List = TinyVec<[usize; 5]>;

/// Data on a device. Clones and views share memory, which is copied before a write.
#[derive(Clone)]
pub(crate) struct Raw {
    pub(super) memory: Memory,
    pub(super) dtype: DType,
    pub(super) sizes: List,
    /// Present on a weight, and replaced by an empty one whenever the weight changes.
    pub(super) cache: Option<Arc<WeightCache>>,
}

#[derive(Clone)]
pub(super) enum Memory {
    Cpu(Strided),
    #[cfg(gpu)]
    Gpu(Arc<super::gpu::Memory>),
}

/// Where the elements lie in main memory. Both numbers count elements, and an axis of size 1 has the stride 0.
#[derive(Clone)]
pub(super) struct Strided {
    pub(super) block: Arc<dyn Block>,
    pub(super) start: usize,
    pub(super) strides: List,
}

/// Memory that is aligned for the elements in it.
pub(super) trait Block: Send + Sync {
    fn bytes(&self) -> &[u8];
    fn bytes_mut(&mut self) -> Option<&mut [u8]>;
    fn as_prefix(&self) -> Option<&Prefix> {
        None
    }
    /// Says that it will live long.
    fn settle(&mut self) {}
}

impl Block for Buffer {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        Some(Self::bytes_mut(self))
    }

    fn settle(&mut self) {
        self.leave_pool();
    }
}

impl<T: Pod + Send + Sync> Block for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        Some(bytemuck::cast_slice_mut(self))
    }
}

impl Block for Prefix {
    fn bytes(&self) -> &[u8] {
        Self::bytes(self)
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        None
    }

    fn as_prefix(&self) -> Option<&Prefix> {
        Some(self)
    }
}

/// Forms of one weight that are costly to make, such as a packed matrix.
pub(super) type WeightCache = Mutex<Vec<Arc<dyn Any + Send + Sync>>>;

/// An empty vector that holds `count` values. Where an ordinary one would abort the process, this unwinds to
/// [`Device::guard`].
pub(crate) fn room_for<T>(count: usize) -> Vec<T> {
    let mut values = Vec::new();
    if values.try_reserve_exact(count).is_err() {
        resume_unwind(Box::new(OutOfMemory { bytes: count.saturating_mul(size_of::<T>()) }));
    }
    values
}

impl Raw {
    /// Data on the CPU, which keeps the vector's memory.
    pub(crate) fn from_vec<T: Element>(values: Vec<T>, sizes: &[usize]) -> Self {
        Format::row_major(sizes).of(T::DTYPE, T::into_stored(values))
    }

    /// Data on the CPU, of as many `values` as it needs.
    pub(crate) fn collect<T: Element>(values: impl Iterator<Item = T>, sizes: &[usize]) -> Self {
        let count = sizes.iter().product();
        let mut all = room_for(count);
        all.extend(values.take(count));
        Self::from_vec(all, sizes)
    }

    /// `f32` data on the CPU. Several threads call `fill` with a row-major position and the values from there on,
    /// and then `finish` sees them all.
    pub(crate) fn generate(
        sizes: &[usize],
        fill: &(dyn Fn(usize, &mut [f32]) + Sync),
        finish: &dyn Fn(&mut [f32]),
    ) -> Self {
        let mut values = Buffer::generate(sizes.iter().product(), 8, fill);
        finish(&mut values);
        Format::row_major(sizes).raw(values)
    }

    /// Copies elements of the machine's byte order to the CPU.
    pub(crate) fn from_bytes(bytes: &[u8], dtype: DType, sizes: &[usize]) -> Self {
        fn read<T: Element>(bytes: &[u8], sizes: &[usize]) -> Raw {
            Raw::from_vec(T::from_bytes(bytes), sizes)
        }
        match dtype {
            DType::F32 => read::<f32>(bytes, sizes),
            DType::F64 => read::<f64>(bytes, sizes),
            DType::F16 => read::<f16>(bytes, sizes),
            DType::BF16 => read::<bf16>(bytes, sizes),
            DType::I64 => read::<i64>(bytes, sizes),
            DType::U8 => read::<u8>(bytes, sizes),
            DType::Bool => read::<bool>(bytes, sizes),
        }
    }

    pub(crate) fn full(sizes: &[usize], value: f64, dtype: DType, device: Device) -> Self {
        fn one<T: Element>(value: T) -> Raw {
            Raw::from_vec(vec![value], &[])
        }
        #[cfg(gpu)]
        if device != Device::Cpu {
            return super::gpu::full(sizes, value, dtype, device);
        }
        debug_assert_eq!(device, Device::Cpu);
        let number = match dtype {
            DType::F32 => one(value as f32),
            DType::F64 => one(value),
            DType::F16 => one(f16::from_f32(value as f32)),
            DType::BF16 => one(bf16::from_f32(value as f32)),
            DType::I64 => one(value as i64),
            DType::U8 => one(value as u8),
            DType::Bool => one(value != 0.0),
        };
        if sizes.is_empty() { number } else { Format::row_major(sizes).copy_of(&number.expand(sizes)) }
    }

    /// A tensor of this one's sizes, type and device.
    pub(crate) fn full_like(&self, value: f64) -> Self {
        Self::full(self.sizes(), value, self.dtype, self.device())
    }

    /// One number of this tensor's type and device.
    pub(super) fn number(&self, value: f64) -> Self {
        Self::full(&[], value, self.dtype, self.device())
    }

    pub(crate) fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    pub(super) fn rank(&self) -> usize {
        self.sizes.len()
    }

    /// Whether `other` has as many elements, from the same place in memory.
    pub(crate) fn is_view_like(&self, other: &Self) -> bool {
        let is_shared = match (&self.memory, &other.memory) {
            (Memory::Cpu(own), Memory::Cpu(other)) => {
                Arc::ptr_eq(&own.block, &other.block) && own.start == other.start
            }
            #[cfg(gpu)]
            (Memory::Gpu(own), Memory::Gpu(other)) => Arc::ptr_eq(own, other),
            #[cfg(gpu)]
            _ => false,
        };
        is_shared && self.numel() == other.numel()
    }

    pub(crate) fn numel(&self) -> usize {
        // The other sizes of an empty tensor may have a product that overflows.
        self.sizes.iter().fold(1, |product, &size| product.wrapping_mul(size))
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn device(&self) -> Device {
        match &self.memory {
            Memory::Cpu(_) => Device::Cpu,
            #[cfg(gpu)]
            Memory::Gpu(memory) => memory.device,
        }
    }

    /// Has the memory of a new weight go back to the system when it is dropped, and not wait for reuse.
    pub(crate) fn settled(mut self) -> Self {
        match &mut self.memory {
            Memory::Cpu(Strided { block, .. }) => Arc::get_mut(block).into_iter().for_each(Block::settle),
            #[cfg(gpu)]
            Memory::Gpu(_) => {}
        }
        self
    }

    /// Marks this as a weight whose values have just been set, which kernels may keep forms of.
    pub(crate) fn into_weight(self) -> Self {
        Self { cache: Some(Arc::default()), ..self }
    }
}

/// The sizes that all of `inputs` broadcast to.
pub(super) fn broadcast_sizes<'a>(inputs: impl IntoIterator<Item = &'a [usize]>) -> List {
    let mut sizes = List::new();
    for more in inputs {
        let shorter =
            if sizes.len() < more.len() { &std::mem::replace(&mut sizes, more.into()) } else { more };
        let pairs = sizes.iter_mut().rev().zip(shorter.iter().rev());
        pairs.filter(|(size, _)| **size == 1).for_each(|(size, &other)| *size = other);
    }
    sizes
}
