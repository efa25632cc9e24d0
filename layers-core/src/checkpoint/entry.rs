//! One tensor of a file, and reading it.

use std::io::Read;

use half::{bf16, f16};
use safetensors::Dtype as Stored;

use super::checksums::mismatch;
use super::compact;
use super::content::Content;
use crate::device::{DType, Element};
use crate::error::{Result, bail, ensure, err};
use crate::shape::Shape;
use crate::tensor::{Tensor, check_memory};

/// As in PyTorch.
pub(super) const MAX_AXES: usize = 64;

pub(super) struct Entry<'a> {
    /// As the file has it, for errors.
    key: String,
    stored: Stored,
    sizes: Vec<usize>,
    place: Place<'a>,
    /// How the stored tensor is compact, and the dtype and sizes that it stands for.
    compact: Option<(compact::Stored, DType, Vec<usize>)>,
}

type Gather<'a> = dyn Fn(&mut [u8]) -> std::io::Result<()> + Send + Sync + 'a;

pub(super) enum Place<'a> {
    File {
        start: Content<'a>,
        checksum: Option<u32>,
    },
    /// Its format's way to fill a buffer with it.
    Gathered(Box<Gather<'a>>),
    Memory(Tensor),
    /// Why it cannot be read, which matters only if it is asked for.
    Nowhere(String),
}

pub(super) fn stored_as(dtype: DType) -> Stored {
    match dtype {
        DType::F32 => Stored::F32,
        DType::F64 => Stored::F64,
        DType::F16 => Stored::F16,
        DType::BF16 => Stored::BF16,
        DType::I64 => Stored::I64,
        DType::U8 => Stored::U8,
        DType::Bool => Stored::BOOL,
    }
}

impl<'a> Entry<'a> {
    pub(super) fn new(key: &str, stored: Stored, sizes: Vec<usize>, place: Place<'a>) -> Result<Self> {
        ensure!(sizes.len() <= MAX_AXES, Checkpoint, "it is corrupt: `{key}` has {} axes", sizes.len());
        // A zero must not hide sizes whose strides would overflow.
        let bits = sizes.iter().try_fold(64_usize, |bits, &size| bits.checked_mul(size.max(1)));
        ensure!(bits.is_some(), Checkpoint, "it is corrupt: `{key}` is {sizes:?}, which no file could hold");
        Ok(Self { key: key.into(), stored, sizes, place, compact: None })
    }

    pub(super) fn unreadable(key: &str, why: String) -> Self {
        Self {
            key: key.into(),
            stored: Stored::U8,
            sizes: Vec::new(),
            place: Place::Nowhere(why),
            compact: None,
        }
    }

    pub(super) fn of_tensor(key: &str, tensor: &Tensor) -> Result<Self> {
        if tensor.is_symbolic() {
            tensor.raw("loading").map_err(|error| error.context(format_args!("`{key}`")))?;
        }
        Self::new(key, stored_as(tensor.dtype()), tensor.sizes()?, Place::Memory(tensor.clone()))
    }

    pub(super) fn key(&self) -> &str {
        &self.key
    }

    /// `None` if its bytes cannot be that.
    pub(super) fn stand_for(&mut self, stored: compact::Stored) -> Option<()> {
        let (dtype, sizes) = stored.values(self.dtype().ok()?, &self.sizes)?;
        self.compact = Some((stored, dtype, sizes));
        Some(())
    }

    pub(super) fn sizes(&self) -> &[usize] {
        self.compact.as_ref().map_or(&self.sizes, |it| &it.2)
    }

    fn numel(&self) -> usize {
        self.sizes.iter().product()
    }

    /// Such values are mostly stored over a scale, as their range is small.
    pub(super) fn is_fp8(&self) -> bool {
        matches!(self.stored, Stored::F8_E4M3 | Stored::F8_E5M2)
    }

    pub(super) fn byte_count(&self) -> usize {
        (self.numel() * self.stored.bitsize()).div_ceil(8)
    }

    /// The type that [`read`](Self::read) gives, which holds every stored value exactly.
    pub(super) fn dtype(&self) -> Result<DType> {
        self.compact.as_ref().map_or_else(|| self.held_dtype(), |it| Ok(it.1))
    }

    fn held_dtype(&self) -> Result<DType> {
        use Stored::{BF16, BOOL, F8_E4M3, F8_E5M2, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
        if let Place::Nowhere(why) = &self.place {
            bail!(Checkpoint, "{why}");
        }
        Ok(match self.stored {
            F32 | F8_E4M3 | F8_E5M2 => DType::F32,
            F64 => DType::F64,
            F16 => DType::F16,
            BF16 => DType::BF16,
            I64 | I32 | I16 | I8 | U64 | U32 | U16 => DType::I64,
            U8 => DType::U8,
            BOOL => DType::Bool,
            other => bail!(
                Checkpoint,
                "`{}` is of the type {other}, which a tensor cannot hold; convert the file, or `ignore` the key",
                self.key
            ),
        })
    }

    pub(super) fn read(&self) -> Result<Tensor> {
        self.compact
            .iter()
            .try_fold(self.read_held()?, |held, (stored, dtype, _)| stored.tensor(&held, *dtype))
    }

    fn read_held(&self) -> Result<Tensor> {
        let dtype = self.held_dtype()?;
        if let Place::Memory(tensor) = &self.place {
            return Ok(tensor.clone());
        }
        check_memory(&Shape::from(&self.sizes[..]), dtype)?;
        match self.stored {
            Stored::F32 => self.tensor(self.elements::<f32>()?),
            Stored::F64 => self.tensor(self.elements::<f64>()?),
            Stored::F16 => self.tensor(self.elements::<f16>()?),
            Stored::BF16 => self.tensor(self.elements::<bf16>()?),
            Stored::I64 => self.tensor(self.elements::<i64>()?),
            Stored::U8 => self.tensor(self.elements::<u8>()?),
            Stored::BOOL => self.converted(|byte: u8| byte != 0),
            Stored::I8 => self.converted::<i8, _>(i64::from),
            Stored::I16 => self.converted::<i16, _>(i64::from),
            Stored::I32 => self.converted::<i32, _>(i64::from),
            Stored::U16 => self.converted::<u16, _>(i64::from),
            Stored::U32 => self.converted::<u32, _>(i64::from),
            Stored::U64 => {
                let values = self.elements::<i64>()?;
                let fits = values.iter().all(|&value| value >= 0);
                ensure!(fits, Checkpoint, "`{}` holds a u64 that is too large for i64", self.key);
                self.tensor(values)
            }
            // The upper byte of an `f16`.
            Stored::F8_E5M2 => self.converted(|byte: u8| f16::from_bits(u16::from(byte) << 8).to_f32()),
            Stored::F8_E4M3 => self.converted(e4m3_to_f32),
            _ => unreachable!("`dtype` refuses the other types"),
        }
    }

    /// Whether both are stored as the same bytes, going by their checksums.
    pub(super) fn is_copy_of(&self, other: &Self) -> Result<bool> {
        if (self.stored, &self.sizes) != (other.stored, &other.sizes) {
            return Ok(false);
        }
        // Only one is in memory at a time, which keeps a load within its bound.
        let hash = |entry: &Self| {
            let mut bytes = vec![0; entry.byte_count()];
            entry.read_into(&mut bytes).map(|()| crc32fast::hash(&bytes))
        };
        check_memory(&Shape::from([self.byte_count()]), DType::U8)?;
        Ok(hash(self)? == hash(other)?)
    }

    fn tensor<T: Element>(&self, values: Vec<T>) -> Result<Tensor> {
        Tensor::from_vec(values, &self.sizes[..])
    }

    fn converted<S: bytemuck::Pod, T: Element>(&self, convert: impl Fn(S) -> T) -> Result<Tensor> {
        self.tensor(self.elements()?.into_iter().map(convert).collect())
    }

    /// Reads straight into the memory that the tensor will keep.
    fn elements<T: bytemuck::Pod>(&self) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(self.numel());
        let bytes = bytemuck::cast_slice_mut(&mut values);
        self.read_into(bytes)?;
        if cfg!(target_endian = "big") {
            bytes.chunks_mut(size_of::<T>()).for_each(<[u8]>::reverse);
        }
        Ok(values)
    }

    fn read_into(&self, bytes: &mut [u8]) -> Result<()> {
        let key = &self.key;
        let unreadable = |error: std::io::Error| match error.kind() {
            std::io::ErrorKind::UnexpectedEof | std::io::ErrorKind::InvalidData => {
                err!(Checkpoint, "it is truncated or corrupt at `{key}`: {error}")
            }
            _ => crate::Error::from(error).context(format_args!("reading `{key}`")),
        };
        match &self.place {
            Place::File { start, checksum } => {
                start.clone().read_exact(bytes).map_err(unreadable)?;
                if checksum.is_some_and(|saved| saved != crc32fast::hash(bytes)) {
                    return Err(mismatch(&format!("the values of `{key}` do not match their checksum")));
                }
            }
            Place::Gathered(gather) => gather(bytes).map_err(unreadable)?,
            Place::Nowhere(why) => bail!(Checkpoint, "{why}"),
            Place::Memory(tensor) => bytes.copy_from_slice(&tensor.to_le_bytes()?),
        }
        Ok(())
    }
}

/// PyTorch's `float8_e4m3fn`, which has no infinity. Its bits, moved into an `f16`, have a bias that is 8 too large.
fn e4m3_to_f32(byte: u8) -> f32 {
    let (sign, rest) = (u16::from(byte & 0x80), u16::from(byte & 0x7f));
    if rest == 0x7f { f32::NAN } else { f16::from_bits(sign << 8 | rest << 7).to_f32() * 256.0 }
}
