//! Weighted sums of the parts along an axis: interpolation, and the gradient of any selection.

use bytemuck::{cast_slice, cast_slice_mut};

use super::along::{BLOCK, Scratch, room, typed_mut, wide, write};
use super::{Along, Kind};
use crate::real::Real;
use crate::simd::vectorized;
use crate::{Buffer, copy, threads};

/// The lanes that are summed together in registers.
const LANES: usize = 16;
/// The most terms that are added in single precision.
const CHAIN: usize = if cfg!(test) { 2 } else { 32 };

/// The part `from` of the input, times `weight`, is a term of the part `to` of the result.
#[derive(Clone, Copy, Debug)]
pub struct Tap {
    pub to: usize,
    pub from: usize,
    pub weight: f64,
}

/// A sparse matrix.
pub struct Taps {
    /// In the order of `to`, so that each part is written once, by one thread.
    taps: Vec<Tap>,
    /// The size of the result's axis.
    len: usize,
}

impl Taps {
    pub fn new(mut taps: Vec<Tap>, len: usize) -> Self {
        assert!(taps.iter().all(|tap| tap.to < len), "each term has a place");
        if len > 16 * taps.len() || taps.is_sorted_by_key(|tap| tap.to) {
            taps.sort_by_key(|tap| tap.to);
            return Self { taps, len };
        }
        let (mut places, mut sorted) = (vec![0; len], taps.clone());
        taps.iter().for_each(|tap| places[tap.to] += 1);
        places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
        for tap in taps {
            sorted[places[tap.to]] = tap;
            places[tap.to] += 1;
        }
        Self { taps: sorted, len }
    }

    /// For an input whose axis has `size`.
    pub fn transposed(&self, size: usize) -> Self {
        Self::new(self.taps.iter().map(|tap| Tap { to: tap.from, from: tap.to, ..*tap }).collect(), size)
    }

    pub fn size(&self) -> usize {
        self.len
    }
}

/// `[outer, taps.size(), inner]` of `kind`, which is computed in the same type as `x` is. Halves are widened a slab
/// at a time.
pub fn resample(x: Along, taps: &Taps, kind: Kind) -> Buffer {
    let (Along { size, inner, .. }, len, computed) = (x, taps.len, wide(kind));
    assert!(
        computed == wide(x.kind) && matches!(computed, Kind::F32 | Kind::F64),
        "that is for floats of one width"
    );
    let count = super::map::count(&[x.outer(), len, inner]);
    let (mut result, cost) =
        (room(kind, count), (1 + taps.taps.len() / len.max(1)).div_ceil(kind.size() / 2));
    let out: &mut [u8] = typed_mut(&mut result, count * kind.size());
    if inner == 1 && x.outer() >= LANES / 2 {
        threads::for_rows(out, LANES * len * kind.size(), cost, &|first, out| match computed {
            Kind::F64 => across_rows::<u64>(x, taps, first * LANES, (kind, out)),
            _ => across_rows::<u32>(x, taps, first * LANES, (kind, out)),
        });
        return result;
    }
    let row = inner * kind.size();
    threads::for_rows(out, row, cost, &|mut first, mut rest| {
        let [mut widened, mut results] = <[Scratch; 2]>::default();
        let step = if kind.is_half() { (BLOCK / inner).max(1) } else { len };
        while !rest.is_empty() {
            let (slab, start) = (x.read(first / len * size * inner, size * inner, &mut widened), first % len);
            let out;
            (out, rest) = rest.split_at_mut(rest.len().min((len - start) * row));
            first += out.len() / row;
            for (start, out) in (start..).step_by(step).zip(out.chunks_mut(step * row)) {
                let own = &taps.taps[taps.taps.partition_point(|tap| tap.to < start)..];
                write(kind, out, &mut results, |out| blend(computed, slab, inner, (own, start), out));
            }
        }
    });
    result
}

/// Where the axis is the last, some rows from `first` on are transposed, so that each has a lane.
fn across_rows<T: bytemuck::Pod>(x: Along, taps: &Taps, first: usize, (kind, out): (Kind, &mut [u8])) {
    let (size, len) = (x.size, taps.len);
    let [mut widened, mut terms, mut sums, mut results] = <[Scratch; 4]>::default();
    let (terms, sums): (&mut [T], &mut [T]) = (terms.of(size * LANES), sums.of(len * LANES));
    for (row, out) in (first..).step_by(LANES).zip(out.chunks_mut(LANES * len * kind.size())) {
        let rows = out.len() / (len * kind.size());
        if rows < LANES {
            bytemuck::fill_zeroes(terms);
        }
        copy::transpose(
            cast_slice(x.read(row * size, rows * size, &mut widened)),
            size,
            terms,
            LANES,
            [rows, size],
        );
        blend(wide(kind), cast_slice(terms), LANES, (&taps.taps, 0), cast_slice_mut(sums));
        write(kind, out, &mut results, |out| {
            copy::transpose(sums, LANES, cast_slice_mut(out), len, [len, rows])
        });
    }
}

vectorized!(
    /// Writes the rows of `width` from the given one on, whose taps come first.
    fn blend<V>(kind: Kind, slab: &[u8], width: usize, taps: (&[Tap], usize), out: &mut [u8]) {
        #[inline(always)]
        fn run<T: Real>(slab: &[T], width: usize, (mut taps, mut row): (&[Tap], usize), mut rest: &mut [T]) {
            while !rest.is_empty() {
                let (count, out);
                count = taps.iter().take_while(|tap| tap.to == row).count();
                if count == 0 {
                    let gap = taps.first().map_or(rest.len(), |next| rest.len().min((next.to - row) * width));
                    (out, rest) = rest.split_at_mut(gap);
                    bytemuck::fill_zeroes(out);
                    row = taps.first().map_or(row, |next| next.to);
                    continue;
                }
                let own;
                ((own, taps), (out, rest)) = (taps.split_at(count), rest.split_at_mut(width));
                row += 1;
                if width < LANES {
                    for (lane, out) in out.iter_mut().enumerate() {
                        [*out] = sums::<T, 1>(slab, width, own, lane);
                    }
                    continue;
                }
                // The last lanes overlap the ones before, to stay whole.
                for lane in (0..width).step_by(LANES).map(|lane| lane.min(width - LANES)) {
                    out[lane..][..LANES].copy_from_slice(&sums::<T, LANES>(slab, width, own, lane));
                }
            }
        }
        match kind {
            Kind::F64 => run::<f64>(cast_slice(slab), width, taps, cast_slice_mut(out)),
            _ => run::<f32>(cast_slice(slab), width, taps, cast_slice_mut(out)),
        }
    }
);

/// The weighted sums of `N` lanes.
#[inline(always)]
fn sums<T: Real, const N: usize>(slab: &[T], width: usize, taps: &[Tap], lane: usize) -> [T; N] {
    #[inline(always)]
    fn chain<T: Real, const N: usize>(slab: &[T], width: usize, taps: &[Tap], lane: usize) -> [T; N] {
        let mut sums = [T::of(0.0); N];
        for tap in taps {
            let (terms, weight) = (&slab[tap.from * width + lane..][..N], T::of(tap.weight));
            for (sum, &term) in sums.iter_mut().zip(terms) {
                *sum = *sum + weight * term;
            }
        }
        sums
    }
    if taps.len() <= CHAIN {
        return chain(slab, width, taps, lane);
    }
    let (mut totals, mut rounded) = ([0.0; N], [T::of(0.0); N]);
    for taps in taps.chunks(CHAIN) {
        for (total, sum) in totals.iter_mut().zip(chain::<T, N>(slab, width, taps, lane)) {
            *total += sum.double();
        }
    }
    rounded.iter_mut().zip(totals).for_each(|(rounded, total)| *rounded = T::of(total));
    rounded
}
