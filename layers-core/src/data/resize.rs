//! Bilinear resizing with antialiasing, as torchvision's `Resize` does it.
//!
//! The `image` crate's own is for pictures to show: it rounds or clamps what it computes.

use crate::Tensor;
use crate::error::{Result, ensure};

/// The most pixels in an image that is read or made.
const MAX_PIXELS: usize = 1 << 27;

const LANES: usize = 4;

/// The weights of ITU-R BT.601, which Pillow uses.
pub(super) const LUMA: [f32; 3] = [0.299, 0.587, 0.114];

/// The height and width.
pub(super) type Size = [usize; 2];

pub(super) fn check_size([height, width]: Size) -> Result<()> {
    ensure!(
        (1..=MAX_PIXELS).contains(&height.saturating_mul(width)),
        Value,
        "an image must have from 1 to {MAX_PIXELS} pixels, but this one is {height} high and {width} wide"
    );
    Ok(())
}

/// One plane of grey for three of red, green and blue.
pub(super) fn brightness(planes: &[f32]) -> Vec<f32> {
    let area = planes.len() / 3;
    (0..area)
        .map(|at| LUMA[0] * planes[at] + LUMA[1] * planes[area + at] + LUMA[2] * planes[2 * area + at])
        .collect()
}

/// The input pixels that one output pixel averages.
struct Window {
    start: usize,
    weights: Vec<f32>,
}

fn windows(from: usize, to: usize) -> impl Iterator<Item = Window> {
    let scale = from as f64 / to as f64;
    let reach = scale.max(1.0);
    (0..to).map(move |index| {
        let center = (index as f64 + 0.5) * scale;
        let (start, end) = ((center - reach + 0.5) as usize, from.min((center + reach + 0.5) as usize));
        let tent = |at: usize| (1.0 - (at as f64 + 0.5 - center).abs() / reach).max(0.0);
        let sum: f64 = (start..end).map(tent).sum();
        Window { start, weights: (start..end).map(|at| (tent(at) / sum) as f32).collect() }
    })
}

/// `[from, to]`, whose product with a row of pixels resizes it.
pub(super) fn resize_matrix(from: usize, to: usize) -> Result<Tensor> {
    ensure!(
        from.saturating_mul(to) <= MAX_PIXELS,
        Value,
        "a layer cannot resize a side of {from} to {to}; use `apply`"
    );
    let mut matrix = vec![0.0; from * to];
    for (window, column) in windows(from, to).zip(0..) {
        window
            .weights
            .iter()
            .zip(window.start..)
            .for_each(|(weight, row)| matrix[row * to + column] = *weight);
    }
    Tensor::from_vec(matrix, [from, to])
}

/// Resizes `pixels` of `C` interleaved channels, and gives one plane after another.
pub(super) fn resize<T: Copy + Into<f32>, const C: usize>(pixels: &[T], from: Size, to: Size) -> Vec<f32> {
    let plane = to[0] * to[1];
    let mut planes = vec![0.0; C * plane];
    if from == to {
        for (channel, plane) in planes.chunks_exact_mut(plane).enumerate() {
            let pixels = pixels.as_chunks::<C>().0;
            plane.iter_mut().zip(pixels).for_each(|(out, pixel)| *out = pixel[channel].into());
        }
        return planes;
    }
    // With as many weights in every window, the innermost loop's exit is predictable.
    let mut across: Vec<Window> = windows(from[1], to[1]).collect();
    let taps = across.iter().map(|window| window.weights.len()).max().unwrap_or(0);
    across.iter_mut().for_each(|window| window.weights.resize(taps, 0.0));
    // A pixel is summed in four lanes, which is one vector instruction, so reads run past the row.
    let mut row = vec![0.0f32; (from[1] + taps) * C + LANES];
    let mut blended = vec![[0.0f32; LANES]; to[1]];
    for (y, down) in windows(from[0], to[0]).enumerate() {
        // Blending whole rows first leaves most of the work in a loop that vectorises.
        row.fill(0.0);
        for (line, &weight) in pixels.chunks_exact(from[1] * C).skip(down.start).zip(&down.weights) {
            row.iter_mut().zip(line).for_each(|(sum, &value)| *sum += weight * value.into());
        }
        for (pixel, window) in blended.iter_mut().zip(&across) {
            let mut sums = [0.0; LANES];
            for (tap, weight) in window.weights.iter().enumerate() {
                let lanes = &row[(window.start + tap) * C..][..LANES];
                sums = std::array::from_fn(|lane| sums[lane] + weight * lanes[lane]);
            }
            *pixel = sums;
        }
        for (channel, plane) in planes.chunks_exact_mut(plane).enumerate().take(C) {
            plane[y * to[1]..].iter_mut().zip(&blended).for_each(|(out, pixel)| *out = pixel[channel]);
        }
    }
    planes
}
