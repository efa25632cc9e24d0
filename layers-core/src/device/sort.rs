//! Ordering, which is stable and done on the CPU for every device.

use super::raw::room_for;
use super::{DType, Device, Raw};
use crate::error::Result;

impl Raw {
    /// The positions of the `k` largest or smallest floats or `i64`s along `axis`, in order. `k` is at least 1.
    pub(crate) fn arg_top_k(&self, axis: usize, k: usize, largest: bool) -> Result<Self> {
        let last = self.rank() - 1;
        let rows = self.to_device(Device::Cpu)?.transpose(axis, last);
        let keys: Vec<i64> = match self.dtype() {
            DType::I64 => rows.to_vec()?,
            _ => rows.cast(DType::F64).to_vec()?.into_iter().map(ordered).collect(),
        };
        let mut sizes = rows.sizes.clone();
        let length = std::mem::replace(&mut sizes[last], k);
        let (mut positions, mut entries) = (room_for(sizes.iter().product()), room_for(length));
        for row in keys.chunks(length) {
            entries.clear();
            entries.extend(row.iter().map(|&key| if largest { !key } else { key }).zip(0_i64..));
            entries.select_nth_unstable(k - 1);
            entries[..k].sort_unstable();
            positions.extend(entries[..k].iter().map(|entry| entry.1));
        }
        Ok(Self::from_vec(positions, &sizes).upload(self.device()).transpose(axis, last))
    }
}

/// An integer that orders as `value` does, with both zeros equal and every NaN last.
fn ordered(value: f64) -> i64 {
    let magnitude = value.abs().to_bits().cast_signed();
    match value {
        _ if value.is_nan() => i64::MAX,
        ..0.0 => -magnitude,
        _ => magnitude,
    }
}
