//! Ordering the elements of rows. Equal ones keep their order, and NaN is the largest.

use bytemuck::cast_slice;

use super::along::{BLOCK, Scratch, wide};
use super::{Along, Kind, filled};
use crate::Buffer;
use crate::axis::pieces;
use crate::real::select;
use crate::simd::vectorized;

/// The `i64` positions of the `k` largest or smallest floats or `i64`s of each row, in order.
pub fn arg_top_k(x: Along, k: usize, largest: bool) -> Buffer {
    assert!(x.inner == 1 && (1..=x.size).contains(&k), "the axis is the last, and has so many elements");
    assert!(!matches!(x.kind, Kind::U8 | Kind::Bool), "bytes are sorted as i64");
    // An entry is a key above a position, so that no two are equal and any sort is stable.
    let is_short = wide(x.kind) == Kind::F32 && u32::try_from(x.size).is_ok();
    filled([x.outer(), k], 2 * x.size / k + 32, &|first, out: &mut [i64]| match is_short {
        true => {
            top(x, first, (k, largest), out, |key, at| key | at as u64, |it| [it >> 32 << 32, it << 32 >> 32])
        }
        false => top(
            x,
            first,
            (k, largest),
            out,
            |key, at| u128::from(key) << 64 | at as u128,
            |it| [(it >> 64) as u64, it as u64],
        ),
    })
}

fn top<Entry: Ord + bytemuck::Pod>(
    x: Along,
    first: usize,
    (k, largest): (usize, bool),
    out: &mut [i64],
    join: impl Fn(u64, usize) -> Entry,
    split: impl Fn(Entry) -> [u64; 2],
) {
    /// Up to so many are kept in order as they come.
    const FEW: usize = if cfg!(test) { 3 } else { 32 };
    let [mut widened, mut keys, mut entries] = <[Scratch; 3]>::default();
    let entries: &mut [Entry] = entries.of(if k <= FEW { k } else { x.size.min(4 * k) });
    for (row, out) in (first..).zip(out.chunks_exact_mut(k)) {
        // Once the entries have been full, only a key below `bar` can be among the best.
        let (mut len, mut bar) = (0, None);
        for block in pieces(0..x.size, BLOCK / 4) {
            let keys = keys.of(block.len());
            order(wide(x.kind), x.read(row * x.size + block.start, block.len(), &mut widened), largest, keys);
            let mut at = 0;
            while let Some(skipped) = keys[at..].iter().position(|&key| bar.is_none_or(|bar| key < bar)) {
                let entry = join(keys[at + skipped], block.start + at + skipped);
                at += skipped + 1;
                if k <= FEW {
                    len = k.min(len + 1);
                    let mut place = len - 1;
                    while place > 0 && entry < entries[place - 1] {
                        entries[place] = entries[place - 1];
                        place -= 1;
                    }
                    entries[place] = entry;
                    bar = (len == k).then(|| split(entries[k - 1])[0]);
                    continue;
                }
                if len == entries.len() {
                    (len, bar) = (k, Some(split(*entries.select_nth_unstable(k - 1).1)[0]));
                }
                (entries[len], len) = (entry, len + 1);
            }
        }
        if len > k {
            entries[..len].select_nth_unstable(k - 1);
        }
        entries[..k].sort_unstable();
        out.iter_mut().zip(&*entries).for_each(|(out, &entry)| *out = split(entry)[1] as i64);
    }
}

vectorized!(
    /// Keys that are least for the elements that come first. Those of `f32` use the upper half alone.
    fn order<V>(kind: Kind, elements: &[u8], largest: bool, keys: &mut [u64]) {
        const SIGN: u64 = 1 << 63;
        let flip = if largest { u64::MAX } else { 0 };
        // Both zeros get one key, and so does every NaN.
        let of_float = |bits: u64, infinity: u64, one: u64| {
            let magnitude = bits & !SIGN;
            let signed = select(bits >= SIGN, SIGN - magnitude, SIGN + magnitude);
            (select(magnitude > infinity, SIGN + infinity + one, signed) ^ flip) & !(one - 1)
        };
        match kind {
            Kind::F32 => {
                for (key, &bits) in keys.iter_mut().zip(cast_slice::<_, u32>(elements)) {
                    *key = of_float(u64::from(bits) << 32, u64::from(f32::INFINITY.to_bits()) << 32, 1 << 32);
                }
            }
            Kind::F64 => {
                for (key, &bits) in keys.iter_mut().zip(cast_slice(elements)) {
                    *key = of_float(bits, f64::INFINITY.to_bits(), 1);
                }
            }
            _ => keys
                .iter_mut()
                .zip(cast_slice::<_, u64>(elements))
                .for_each(|(key, bits)| *key = bits ^ SIGN ^ flip),
        }
    }
);
