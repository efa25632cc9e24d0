//! Test data in each kind of float.

use super::{Random, assert_within, doubles};
use crate::floats::Stage;
use crate::typed::Kind;
use crate::{Buffer, Floats, FloatsMut};

/// Floats of any kind.
pub(super) struct Stored {
    pub(super) kind: Kind,
    len: usize,
    buffer: Buffer,
}

impl Stored {
    pub(super) fn new(kind: Kind, values: &[f32]) -> Self {
        let buffer = FloatsMut::filling(kind, values.len(), |out| match kind {
            Kind::F64 => out.write(&mut Stage::default(), false, |out| out.copy_from_slice(&doubles(values))),
            _ => out.write(&mut Stage::default(), false, |out| out.copy_from_slice(values)),
        });
        Self { kind, len: values.len(), buffer }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.buffer)[..self.len * self.kind.size()]
    }

    pub(super) fn get(&self) -> Floats<'_> {
        Floats::new(self.kind, self.bytes())
    }

    pub(super) fn get_mut(&mut self) -> FloatsMut<'_> {
        FloatsMut::new(self.kind, &mut self.buffer.bytes_mut()[..self.len * self.kind.size()])
    }

    pub(super) fn values(&self) -> Vec<f32> {
        singles(&self.get().to_doubles())
    }

    /// A result of this kind and length.
    pub(super) fn like(&self, buffer: Buffer) -> Self {
        Self { buffer, ..*self }
    }

    /// Halves have been rounded once.
    #[track_caller]
    pub(super) fn assert_close(&self, expected: &[f64]) {
        let rounding = match self.kind {
            Kind::BF16 => 1.0 / 256.0,
            Kind::F16 => 1.0 / 2048.0,
            _ => 0.0,
        };
        assert_within(1e-5 + rounding, &self.values(), expected);
    }
}

fn any_kind(random: &mut Random) -> Kind {
    [Kind::F32, Kind::F32, Kind::F64, Kind::F16, Kind::BF16][random.size(0..=4)]
}

/// Random floats of one kind, each with its values.
pub(super) fn drawn<const N: usize>(random: &mut Random, lens: [usize; N]) -> [(Stored, Vec<f32>); N] {
    let kind = any_kind(random);
    lens.map(|len| Stored::new(kind, &random.floats(len))).map(|it| (it.values(), it)).map(|(a, b)| (b, a))
}

pub(super) fn singles(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&it| it as f32).collect()
}
