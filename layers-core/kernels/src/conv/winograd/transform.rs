//! The transforms between pixels or taps and the 16 points. An image has at least a vector of channels.

use std::array::from_fn;
use std::ops::Range;

use super::{Image, POINTS, Tiling, point_stride};
use crate::Finish;
use crate::gemm::Shared;
use crate::simd::{Vector, vectorized};

/// A linear map along one side of a square.
trait Transform<const FROM: usize, const TO: usize> {
    fn line<V: Vector>(values: [V; FROM]) -> [V; TO];

    /// Applies the map to each row, and then to each column.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "rows and columns are indexed alike")]
    fn square<V: Vector>(square: [[V; FROM]; FROM]) -> [[V; TO]; TO] {
        let (mut columns, mut result) = ([[V::zero(); FROM]; TO], [[V::zero(); TO]; TO]);
        for row in 0..FROM {
            let values = Self::line(square[row]);
            for col in 0..TO {
                columns[col][row] = values[col];
            }
        }
        for col in 0..TO {
            let values = Self::line(columns[col]);
            for row in 0..TO {
                result[row][col] = values[row];
            }
        }
        result
    }
}

macro_rules! transforms {
    ($($name:ident<$from:literal, $to:literal>: $values:pat => $result:expr;)*) => {$(
        struct $name;

        impl Transform<$from, $to> for $name {
            #[inline(always)]
            fn line<V: Vector>($values: [V; $from]) -> [V; $to] {
                $result
            }
        }
    )*};
}

transforms! {
    FromInputs<4, 4>: [a, b, c, d] => [a - c, b + c, c - b, b - d];
    FromTaps<3, 4>: [a, b, c] => [a, (a + c + b) * V::splat(0.5), (a + c - b) * V::splat(0.5), c];
    ToOutputs<4, 2>: [a, b, c, d] => [a + b + c, b - c - d];
    // Gradients go back through the transposes of the last two.
    FromOutputs<2, 4>: [a, b] => [a, a + b, a - b, V::zero() - b];
    ToTaps<4, 3>: [a, b, c, d] => [a + (b + c) * V::splat(0.5), (b - c) * V::splat(0.5), (b + c) * V::splat(0.5) + d];
}

vectorized!(
    /// Transforms some rows of nine packed taps each.
    pub(super) fn filters<V>(taps: &[f32], rows: Range<usize>, flipped: bool, out: Shared) {
        let (width, stride) = (2 * V::LANES, point_stride(taps.len() / 9));
        for row in rows {
            for col in [0, V::LANES] {
                let mut square = [[V::zero(); 3]; 3];
                for tap in 0..9 {
                    let from = if flipped { 8 - tap } else { tap };
                    square[tap / 3][tap % 3] = V::load(taps, (row * 9 + from) * width + col);
                }
                for (point, value) in FromTaps::square(square).as_flattened().iter().enumerate() {
                    // SAFETY: each row belongs to one task.
                    value.store(unsafe { out.slice(point * stride + row * width + col, V::LANES) }, 0);
                }
            }
        }
    }
);

vectorized!(
    pub(super) fn inputs<V>(tiling: &Tiling, first: usize, data: &[f32], out: &mut [f32]) {
        spread::<V, 4, FromInputs>(tiling.source, tiling.corners(first), data, out);
    }
);

vectorized!(
    pub(super) fn output_gradients<V>(tiling: &Tiling, first: usize, data: &[f32], out: &mut [f32]) {
        spread::<V, 2, FromOutputs>(tiling.target, tiling.corners(first), data, out);
    }
);

/// Fills `out` with `[tile, point, channel]`, taking pixels outside the image as zeros.
#[inline(always)]
fn spread<V: Vector, const SIDE: usize, T: Transform<SIDE, 4>>(
    image: Image,
    corners: impl Iterator<Item = [usize; 3]>,
    data: &[f32],
    out: &mut [f32],
) {
    let (channels, zeros) = (image.channels, vec![0.0; image.channels]);
    for (corner, out) in corners.zip(out.chunks_exact_mut(image.tile_stride())) {
        let mut pixels = [[zeros.as_ptr(); SIDE]; SIDE];
        for (row, pixels) in pixels.iter_mut().enumerate() {
            for (col, pixel) in pixels.iter_mut().enumerate() {
                if let Some(start) = image.pixel(corner, row, col) {
                    *pixel = data[start..start + channels].as_ptr();
                }
            }
        }
        let out = out[..POINTS * channels].as_mut_ptr();
        for channel in V::whole_starts(channels) {
            let mut square = [[V::zero(); SIDE]; SIDE];
            for at in 0..SIDE * SIDE {
                // SAFETY: each pixel has `channels` floats.
                square[at / SIDE][at % SIDE] = unsafe { V::read(pixels[at / SIDE][at % SIDE].add(channel)) };
            }
            let points = T::square(square);
            for point in 0..POINTS {
                // SAFETY: `out` has `channels` floats for each point.
                unsafe { points[point / 4][point % 4].write(out.add(point * channels + channel)) }
            }
        }
    }
}

/// Loads a vector from each of the points, which are `stride` apart.
#[inline(always)]
fn load_points<V: Vector>(points: &[f32], stride: usize, at: usize) -> [[V; 4]; 4] {
    let (points, mut square) = (&points[at..at + (POINTS - 1) * stride + V::LANES], [[V::zero(); 4]; 4]);
    for point in 0..POINTS {
        // SAFETY: the slice ends with the last point's vector.
        square[point / 4][point % 4] = unsafe { V::read(points.as_ptr().add(point * stride)) };
    }
    square
}

vectorized!(
    /// Returns whether all that it wrote is finite.
    pub(super) fn outputs<V>(
        tiling: &Tiling,
        first: usize,
        products: &[f32],
        bias: Option<&[f32]>,
        finish: Finish,
        out: Shared,
    ) -> bool {
        // Zero times a value is NaN unless the value is finite. One probe for each pixel hides the latency.
        let (mut probes, bounds) = ([V::zero(); 4], finish.bounds());
        let (image, channels) = (tiling.target, tiling.target.channels);
        for (corner, points) in tiling.corners(first).zip(products.chunks_exact(image.tile_stride())) {
            let mut pixels: [_; 4] = from_fn(|at| {
                // SAFETY: the pixels of a tile are distinct, and each tile belongs to one task.
                image
                    .pixel(corner, at / 2, at % 2)
                    .map(|start| (start, unsafe { out.slice(start, channels) }))
            });
            for channel in V::whole_starts(channels) {
                let values = ToOutputs::square(load_points::<V>(points, channels, channel));
                let bias = if let Some(bias) = bias { V::load(bias, channel) } else { V::zero() };
                for (at, pixel) in pixels.iter_mut().enumerate() {
                    if let Some((start, pixel)) = pixel {
                        let value = values[at / 2][at % 2] + bias;
                        finish
                            .bounded(value, *start + channel, bounds)
                            .store(&mut pixel[channel..][..V::LANES], 0);
                        probes[at] = value.mul_add(V::zero(), probes[at]);
                    }
                }
            }
            pixels.into_iter().flatten().for_each(|(_, pixel)| finish.bend(pixel));
        }
        (probes[0] + probes[1] + probes[2] + probes[3]).sum() == 0.0
    }
);

vectorized!(
    /// Takes the gradients of the filters' points back to those of their taps.
    pub(super) fn filter_gradients<V>(points: &[f32], stride: usize, outs: usize, taps: &mut [f32]) {
        for (row, taps) in taps.chunks_exact_mut(9 * outs).enumerate() {
            for col in V::whole_starts(outs) {
                let values = ToTaps::square(load_points::<V>(points, stride, row * outs + col));
                for tap in 0..9 {
                    values[tap / 3][tap % 3].store(&mut taps[tap * outs + col..][..V::LANES], 0);
                }
            }
        }
    }
);
