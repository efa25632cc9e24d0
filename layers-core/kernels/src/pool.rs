//! Max and average pooling of `[batch, depth, height, width, channels]`.

use super::axis::{check_len, product, reach, whole_rows};
use super::simd::vectorized;
use super::{Buffer, threads};

/// The input pixels that one output pixel covers along one dimension, without any padding.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub start: usize,
    pub count: usize,
    pub step: usize,
    /// This dimension's factor of what an average is divided by.
    pub divisor: usize,
}

/// The sizes of a pooling, none of them zero. One of fewer dimensions has leading sizes of one.
#[derive(Debug)]
pub struct Pool {
    pub channels: usize,
    pub input: [usize; 3],
    pub windows: [Vec<Window>; 3],
}

impl Pool {
    /// The maxima, and if `remember` is set, which pixel of its window each came from.
    pub fn max(&self, x: &[f32], remember: bool) -> (Buffer, Option<Buffer>) {
        let longest = self.windows.each_ref().map(|all| all.iter().map(|it| it.count).max().unwrap_or(0));
        assert!(!remember || product(longest) <= 1 << 24, "a float holds each winner's place");
        let (mut y, row) = (Buffer::new(self.output_len(x)), self.windows[2].len() * self.channels);
        let mut winners = remember.then(|| Buffer::new(y.len()));
        let rows = threads::share(y.len() / row, 2 * row * x.len().div_ceil(y.len()));
        let mut parts = winners.as_deref_mut().map(|winners| winners.chunks_mut(rows * row));
        let tasks =
            y.chunks_mut(rows * row).enumerate().map(|task| (task, parts.as_mut().and_then(Iterator::next)));
        threads::for_each(tasks, |((task, y), mut winners)| {
            self.for_windows(task * rows, y.len() / row, &mut |at, pixels, _| {
                let out = at..at + self.channels;
                take_max(
                    x,
                    pixels,
                    &mut y[out.clone()],
                    winners.as_deref_mut().map(|winners| &mut winners[out]),
                );
            });
        });
        (y, winners)
    }

    pub fn average(&self, x: &[f32]) -> Buffer {
        let (mut y, row) = (Buffer::new(self.output_len(x)), self.windows[2].len() * self.channels);
        let cost = x.len().div_ceil(y.len());
        threads::for_rows(&mut y, row, cost, &|first, y| {
            self.for_windows(first, y.len() / row, &mut |at, pixels, divisor| {
                take_average(x, pixels, divisor, &mut y[at..][..self.channels]);
            });
        });
        y
    }

    /// The elements of `x` that are where the `winners` of [`Self::max`] were: the transpose of its gradient.
    pub fn pick(&self, x: &[f32], winners: &[f32]) -> Buffer {
        let (mut y, row) = (Buffer::new(self.output_len(x)), self.windows[2].len() * self.channels);
        check_len("winners", winners, y.len());
        threads::for_rows(&mut y, row, 4, &|first, y| {
            self.for_windows(first, y.len() / row, &mut |at, pixels, _| {
                let lanes = y[at..][..self.channels].iter_mut().zip(&winners[first * row + at..]);
                for (channel, (y, &winner)) in lanes.enumerate() {
                    *y = pixels.get(winner as usize).map_or(0.0, |pixel| x[pixel + channel]);
                }
            });
        });
        y
    }

    /// The gradient of the input: of [`Self::max`] given its winners, and else of [`Self::average`].
    pub fn backward(&self, grad: &[f32], winners: Option<&[f32]>) -> Buffer {
        let (image, pooled) = (self.image_len(), self.pooled_len());
        check_len("winners", winners, grad.len());
        let mut dx = Buffer::new(product([whole_rows(grad, pooled), image]));
        threads::for_rows(&mut dx, image, 2, &|first, dx| {
            for (index, dx) in (first..).zip(dx.chunks_exact_mut(image)) {
                dx.fill(0.0);
                self.for_windows(
                    0,
                    self.windows[0].len() * self.windows[1].len(),
                    &mut |at, pixels, divisor| {
                        let pixel = index * pooled + at..index * pooled + at + self.channels;
                        distribute(
                            &grad[pixel.clone()],
                            winners.map(|winners| &winners[pixel]),
                            divisor,
                            pixels,
                            dx,
                        );
                    },
                );
            }
        });
        dx
    }

    fn image_len(&self) -> usize {
        for (windows, &size) in self.windows.iter().zip(&self.input) {
            let fits = |it: &Window| it.count == 0 || reach([(2, it.start), (it.count, it.step)]) < size;
            assert!(windows.iter().all(fits), "a window reaches outside the input");
        }
        product([product(self.input), self.channels])
    }

    fn pooled_len(&self) -> usize {
        product([product(self.windows.each_ref().map(Vec::len)), self.channels])
    }

    fn output_len(&self, x: &[f32]) -> usize {
        product([whole_rows(x, self.image_len()), self.pooled_len()])
    }

    /// For each output pixel of `count` rows, calls `task` with its offset from the first, the offsets of
    /// the input pixels in its window, and its divisor.
    #[inline]
    fn for_windows(&self, first: usize, count: usize, task: &mut impl FnMut(usize, &[usize], f32)) {
        let ([depths, heights, widths], [depth, height, width]) = (&self.windows, self.input);
        let covered = |window: Window| (0..window.count).map(move |index| window.start + index * window.step);
        let (mut lines, mut pixels, mut at) = (Vec::new(), Vec::new(), 0);
        for row in first..first + count {
            let (image, plane) = (row / heights.len() / depths.len(), row / heights.len() % depths.len());
            let (deep, high) = (depths[plane], heights[row % heights.len()]);
            lines.clear();
            for z in covered(deep) {
                lines.extend(covered(high).map(|y| ((image * depth + z) * height + y) * width));
            }
            for &wide in widths {
                pixels.clear();
                for line in &lines {
                    covered(wide).for_each(|x| pixels.push((line + x) * self.channels));
                }
                task(at, &pixels, (deep.divisor * high.divisor * wide.divisor) as f32);
                at += self.channels;
            }
        }
    }
}

vectorized!(
    /// As in PyTorch, the first of equal values wins, and NaN beats everything.
    fn take_max<V>(x: &[f32], pixels: &[usize], y: &mut [f32], winners: Option<&mut [f32]>) {
        let mut winners = winners;
        for at in V::starts(y.len()) {
            let (mut best, mut winner, mut index) = (V::splat(f32::NEG_INFINITY), V::zero(), V::zero());
            for &pixel in pixels {
                let value = V::load(x, pixel + at);
                let (greater, number) = (best.less(value), value.equal(value));
                best = V::select(number, V::select(greater, value, best), value);
                if winners.is_some() {
                    winner = V::select(number, V::select(greater, index, winner), index);
                    index = index + V::splat(1.0);
                }
            }
            best.store(y, at);
            if let Some(winners) = &mut winners {
                winner.store(winners, at);
            }
        }
    }
);

vectorized!(
    fn take_average<V>(x: &[f32], pixels: &[usize], divisor: f32, y: &mut [f32]) {
        for at in V::starts(y.len()) {
            let mut total = V::zero();
            for blocks in pixels.chunks(1 << 14) {
                let mut subtotal = V::zero();
                for block in blocks.chunks(1 << 7) {
                    let mut sum = V::zero();
                    for &pixel in block {
                        sum = sum + V::load(x, pixel + at);
                    }
                    subtotal = subtotal + sum;
                }
                total = total + subtotal;
            }
            (total / V::splat(divisor)).store(y, at);
        }
    }
);

vectorized!(
    fn distribute<V>(grad: &[f32], winners: Option<&[f32]>, divisor: f32, pixels: &[usize], dx: &mut [f32]) {
        let mut index = V::zero();
        for &pixel in pixels {
            let dx = &mut dx[pixel..][..grad.len()];
            for at in V::starts(grad.len()) {
                let share = match winners {
                    Some(winners) => {
                        V::select(V::load(winners, at).equal(index), V::load(grad, at), V::zero())
                    }
                    None => V::load(grad, at) * V::splat(1.0 / divisor),
                };
                (V::load(dx, at) + share).store(dx, at);
            }
            index = index + V::splat(1.0);
        }
    }
);
