//! Turning pairs of features by angles that grow with the position.

use super::real::{self, LARGEST_ANGLE};
use super::simd::vectorized;
use super::{Buffer, threads};

pub struct Rotary<'a> {
    /// Each pair's angle at position 1.
    pub frequencies: &'a [f32],
    /// What the turned features are multiplied by.
    pub gain: f32,
    /// Whether neighbours form a pair. If not, the first half of the turned features pairs with the second.
    pub interleaved: bool,
}

impl Rotary<'_> {
    /// `x` has `heads` rows of one width for each of `positions`. Features after the pairs pass unchanged.
    pub fn turn(&self, x: &[f32], positions: &[f32], heads: usize) -> Buffer {
        let width = x.len() / (positions.len() * heads).max(1);
        assert!(
            width >= 2 * self.frequencies.len().max(1) && width * heads * positions.len() == x.len(),
            "each row has its pairs"
        );
        let mut y = Buffer::new(x.len());
        threads::for_rows(&mut y, heads * width, 2, &|first, y| {
            turn(self, width, heads, &positions[first..], &x[first * heads * width..], y)
        });
        y
    }
}

vectorized!(
    fn turn<V>(rotary: &Rotary, width: usize, heads: usize, positions: &[f32], x: &[f32], y: &mut [f32]) {
        let half = rotary.frequencies.len();
        let mut table = smallvec::SmallVec::<[f32; 256]>::from_elem(0.0, 2 * half);
        let (cos, sin) = table.split_at_mut(half);
        let fastest = rotary.frequencies.iter().fold(0.0, |most: f32, it| most.max(it.abs()));
        for ((y, x), position) in y.chunks_mut(heads * width).zip(x.chunks(heads * width)).zip(positions) {
            let pairs = cos.iter_mut().zip(sin.iter_mut()).zip(rotary.frequencies);
            if f64::from(position.abs() * fastest) > LARGEST_ANGLE {
                pairs.for_each(|((cos, sin), it)| (*sin, *cos) = (position * it).sin_cos());
            } else {
                for ((cos, sin), it) in pairs {
                    (*cos, *sin) =
                        (real::sin::<V, f32>(position * it, 1.0), real::sin::<V, f32>(position * it, 0.0));
                }
            }
            cos.iter_mut().chain(sin.iter_mut()).for_each(|it| *it *= rotary.gain);
            for (y, x) in y.chunks_mut(width).zip(x.chunks(width)) {
                let ((y, passed), turns) = (y.split_at_mut(2 * half), cos.iter().zip(&*sin));
                passed.copy_from_slice(&x[2 * half..]);
                if rotary.interleaved {
                    for ((y, &[a, b]), (cos, sin)) in
                        y.as_chunks_mut().0.iter_mut().zip(x.as_chunks().0).zip(turns)
                    {
                        *y = [a * cos - b * sin, b * cos + a * sin];
                    }
                    continue;
                }
                let ((first, second), pairs) = (y.split_at_mut(half), x.iter().zip(&x[half..]));
                for (((first, second), (a, b)), (cos, sin)) in
                    first.iter_mut().zip(second).zip(pairs).zip(turns)
                {
                    (*first, *second) = (a * cos - b * sin, b * cos + a * sin);
                }
            }
        }
    }
);
