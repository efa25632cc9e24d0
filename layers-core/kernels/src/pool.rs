//! Max and average pooling of `[batch, depth, height, width, channels]`.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::axis::{pieces, product, reach};
use super::floats::{Floats, FloatsMut, Stage, in_precision};
use super::lanes::{Float, Lanes, lanewise};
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

/// Which pixel of its window each maximum came from, in the type that the maxima were computed in.
pub struct Winners(Buffer);

/// What becomes of a window.
#[derive(Clone, Copy)]
enum Take<'a, T> {
    Max,
    Average,
    Winner(&'a [T]),
}

impl Pool {
    /// The maxima, and where they came from if `remember` is set.
    pub fn max(&self, x: Floats, remember: bool) -> (Buffer, Option<Winners>) {
        fn run<T: Float>(pool: &Pool, x: Floats, remember: bool) -> (Buffer, Option<Winners>) {
            let mut winners =
                remember.then(|| Buffer::new(pool.output_len(x) * (size_of::<T>() / size_of::<f32>())));
            (
                pool.forward::<T>(x, Take::Max, winners.as_deref_mut().map(cast_slice_mut)),
                winners.map(Winners),
            )
        }
        let longest = self.windows.each_ref().map(|all| all.iter().map(|it| it.count).max().unwrap_or(0));
        assert!(!remember || product(longest) <= 1 << 24, "a float holds each winner's place");
        in_precision!(x.kind, run(self, x, remember))
    }

    /// The averages, or with `winners`, the elements that are where those were. Either is the transpose of
    /// [`Self::backward`].
    pub fn linear(&self, x: Floats, winners: Option<&Winners>) -> Buffer {
        fn run<T: Float>(pool: &Pool, x: Floats, winners: Option<&Winners>) -> Buffer {
            pool.forward::<T>(x, Take::new(winners, pool.output_len(x)), None)
        }
        in_precision!(x.kind, run(self, x, winners))
    }

    /// The gradient of the input: of the maxima given their winners, and else of the averages.
    pub fn backward(&self, grad: Floats, winners: Option<&Winners>) -> Buffer {
        in_precision!(grad.kind, self.spread(grad, winners))
    }

    fn forward<T: Float>(&self, x: Floats, take: Take<T>, mut winners: Option<&mut [T]>) -> Buffer {
        let (len, width) = (self.output_len(x), self.windows[2].len() * self.channels);
        let share = threads::share(len / width, 2 * width * x.len().div_ceil(len.max(1)));
        FloatsMut::filling(x.kind, len, |mut y| {
            let tasks = pieces(0..len / width, share).map(|rows| {
                let len = rows.len() * width;
                (rows, y.take(len), winners.as_mut().and_then(|all| all.split_off_mut(..len)))
            });
            threads::for_each(tasks, |(rows, mut y, mut winners)| {
                let ([from, to], mut row) = (&mut <[Stage; 2]>::default(), Row::new(self));
                for index in rows {
                    let (x, take) = (x.part(row.enter(index)).read(from), take.skip(index * width));
                    let winners = winners.as_mut().and_then(|all| all.split_off_mut(..width));
                    y.take(width).write(to, false, |y| take_row(&mut row, take, x, y, winners));
                }
            });
        })
    }

    fn spread<T: Float>(&self, grad: Floats, winners: Option<&Winners>) -> Buffer {
        let (image, width) = (self.image_len(), self.windows[2].len() * self.channels);
        let (batch, take) = (grad.rows(self.pooled_len()), Take::<T>::new(winners, grad.len()));
        let rows = self.pooled_len() / width;
        FloatsMut::filling(grad.kind, product([batch, image]), |mut dx| {
            let tasks =
                pieces(0..batch, threads::share(batch, 2 * image)).map(|it| (dx.take(it.len() * image), it));
            threads::for_each(tasks, |(mut dx, samples)| {
                let ([from, to], mut row) = (&mut <[Stage; 2]>::default(), Row::new(self));
                for sample in samples {
                    dx.take(image).write(to, false, |dx: &mut [T]| {
                        // Zeros are written just ahead of the sums, which then find them in the cache.
                        let mut cleared = 0;
                        for index in 0..rows {
                            let (lines, start) = (row.enter(index), (sample * rows + index) * width);
                            dx[cleared..cleared.max(lines.end)].fill(T::of(0.0));
                            cleared = cleared.max(lines.end);
                            spread_row(
                                &mut row,
                                take.skip(start),
                                grad.part(start..start + width).read(from),
                                &mut dx[lines],
                            );
                        }
                        dx[cleared..].fill(T::of(0.0));
                    });
                }
            });
        })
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

    fn output_len(&self, x: Floats) -> usize {
        product([x.rows(self.image_len()), self.pooled_len()])
    }
}

impl<'a, T: Float> Take<'a, T> {
    fn new(winners: Option<&'a Winners>, len: usize) -> Self {
        let Some(Winners(winners)) = winners else { return Self::Average };
        assert!(size_of_val(&winners[..]) == len * size_of::<T>(), "the winners are of another pooling");
        Self::Winner(cast_slice(winners))
    }

    fn skip(self, outputs: usize) -> Self {
        if let Self::Winner(winners) = self { Self::Winner(&winners[outputs..]) } else { self }
    }
}

/// Where the windows of one row of the output lie, from the first line of the input that they cover.
struct Row<'a> {
    pool: &'a Pool,
    lines: Vec<usize>,
    divisor: usize,
    /// Of the latest window, from its first column, with the count and the step that they were made for.
    pixels: Vec<usize>,
    made_for: Option<[usize; 2]>,
}

impl<'a> Row<'a> {
    fn new(pool: &'a Pool) -> Self {
        Self { pool, lines: Vec::new(), divisor: 1, pixels: Vec::new(), made_for: None }
    }

    /// Moves to a row, counted through all images, and gives the elements of the input that it needs.
    fn enter(&mut self, row: usize) -> Range<usize> {
        let Pool { channels, input: [depth, height, width], windows: [depths, heights, _] } = self.pool;
        let (image, plane) = (row / heights.len() / depths.len(), row / heights.len() % depths.len());
        let (deep, high, line) = (depths[plane], heights[row % heights.len()], width * channels);
        self.lines.clear();
        for z in 0..deep.count {
            self.lines.extend((0..high.count).map(|y| (z * deep.step * height + y * high.step) * line));
        }
        (self.divisor, self.made_for) = (deep.divisor * high.divisor, None);
        let Some(last) = self.lines.last() else { return 0..0 };
        let first = ((image * depth + deep.start) * height + high.start) * line;
        first..first + last + line
    }

    /// The offset of a window, and from there those of its pixels.
    #[inline(always)]
    fn window(&mut self, &Window { start, count, step, .. }: &Window) -> (usize, &[usize]) {
        if self.made_for != Some([count, step]) {
            self.list_pixels(count, step);
        }
        (if self.pixels.is_empty() { 0 } else { start * self.pool.channels }, &self.pixels)
    }

    fn list_pixels(&mut self, count: usize, step: usize) {
        self.pixels.clear();
        for line in &self.lines {
            self.pixels.extend((0..count).map(|x| line + x * step * self.pool.channels));
        }
        self.made_for = Some([count, step]);
    }
}

lanewise!(
    /// A vector that runs past a pixel's channels is stored whole, since the next pixel overwrites the excess.
    fn take_row<T, L>(row: &mut Row, take: Take<T>, x: &[T], y: &mut [T], winners: Option<&mut [T]>) {
        let (Pool { channels, windows: [.., windows], .. }, divisor, mut winners) =
            (row.pool, row.divisor, winners);
        for (index, window) in windows.iter().enumerate() {
            let (start, pixels) = row.window(window);
            for at in L::starts(*channels) {
                let (from, to) = (start + at, index * channels + at);
                let taken = match (take, &mut winners) {
                    (Take::Max, None) => largest::<L>(x, from, pixels).0,
                    (Take::Max, Some(winners)) => {
                        let (best, winner) = largest::<L>(x, from, pixels);
                        winner.store(winners, to);
                        best
                    }
                    (Take::Average, _) => {
                        total::<L>(x, from, pixels) / L::of((divisor * window.divisor) as f64)
                    }
                    (Take::Winner(winners), _) => {
                        let (mut picked, mut index) = (L::of(0.0), L::of(0.0));
                        for pixel in pixels {
                            picked = L::load(winners, to).if_equal(index, L::load(x, from + pixel), picked);
                            index = index + L::of(1.0);
                        }
                        picked
                    }
                };
                taken.store(y, to);
            }
        }
    }
);

/// The maximum and its place. As in PyTorch, the first of equal values wins, and NaN beats everything.
#[inline(always)]
fn largest<L: Lanes>(x: &[L::Element], from: usize, pixels: &[usize]) -> (L, L) {
    let (mut best, mut winner, mut index) = (L::of(f64::NEG_INFINITY), L::of(0.0), L::of(0.0));
    for pixel in pixels {
        let value = L::load(x, from + pixel);
        winner = value.if_equal(value, best.if_less(value, index, winner), index);
        best = value.if_equal(value, best.if_less(value, value, best), value);
        index = index + L::of(1.0);
    }
    (best, winner)
}

#[inline(always)]
fn total<L: Lanes>(x: &[L::Element], from: usize, pixels: &[usize]) -> L {
    const BLOCK: usize = if cfg!(test) { 3 } else { 128 };
    let mut total = L::of(0.0);
    if pixels.len() <= BLOCK {
        for pixel in pixels {
            total = total + L::load(x, from + pixel);
        }
        return total;
    }
    for blocks in pixels.chunks(BLOCK * BLOCK) {
        let mut subtotal = L::of(0.0);
        for block in blocks.chunks(BLOCK) {
            let mut sum = L::of(0.0);
            for pixel in block {
                sum = sum + L::load(x, from + pixel);
            }
            subtotal = subtotal + sum;
        }
        total = total + subtotal;
    }
    total
}

lanewise!(
    fn spread_row<T, L>(row: &mut Row, take: Take<T>, grad: &[T], dx: &mut [T]) {
        let (Pool { channels, windows: [.., windows], .. }, divisor) = (row.pool, row.divisor);
        for (index, (window, grad)) in windows.iter().zip(grad.chunks_exact(*channels)).enumerate() {
            let (start, pixels) = row.window(window);
            for at in L::starts(*channels) {
                // Lanes beyond the channels are zeros, which change nothing in the next pixel.
                let (grad, mut place) = (L::load(grad, at), L::of(0.0));
                let (share, winners) = match take {
                    Take::Winner(winners) => (grad, Some(L::load(winners, index * channels + at))),
                    _ => (grad / L::of((divisor * window.divisor) as f64), None),
                };
                for pixel in pixels {
                    let share =
                        if let Some(it) = winners { it.if_equal(place, share, L::of(0.0)) } else { share };
                    (L::load(dx, start + pixel + at) + share).store(dx, start + pixel + at);
                    place = place + L::of(1.0);
                }
            }
        }
    }
);
