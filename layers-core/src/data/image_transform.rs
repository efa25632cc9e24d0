//! Resizes, crops, flips and normalises images.

use std::any::Any;

use super::Random;
use super::resize::{Size, check_size, resize};
use crate::error::{Result, bail, ensure};
use crate::{DType, Tensor};

/// A list of steps for `f32` images of `[channels, height, width]`, with torchvision's results.
///
/// ```
/// use layers_core::data::{ImageTransform, Random};
/// use layers_core::prelude::*;
///
/// let augment = ImageTransform::new()
///     .pad(4)
///     .random_crop(32, 32)
///     .random_horizontal_flip(0.5)
///     .normalize(&[0.5], &[0.25]);
/// let image = Tensor::from_vec(vec![0.5f32; 3 * 32 * 32], [3, 32, 32])?;
/// assert_eq!(augment.apply(&image, &mut Random::new(0))?.sizes()?, [3, 32, 32]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
#[doc(alias = "Compose")]
pub struct ImageTransform {
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Step {
    Resize(Size),
    ResizeShorter(usize),
    Pad(usize),
    CenterCrop(Size),
    RandomCrop(Size),
    HorizontalFlip(f64),
    VerticalFlip(f64),
    Normalize { mean: Vec<f32>, std: Vec<f32> },
}

#[located]
impl ImageTransform {
    /// No steps yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Resizes bilinearly, with antialiasing.
    pub fn resize(self, height: usize, width: usize) -> Self {
        self.then(Step::Resize([height, width]))
    }

    /// Resizes so that the shorter side is `size`, and keeps the proportions.
    pub fn resize_shorter(self, size: usize) -> Self {
        self.then(Step::ResizeShorter(size))
    }

    /// Adds `padding` zeros on every side.
    pub fn pad(self, padding: usize) -> Self {
        self.then(Step::Pad(padding))
    }

    /// Cuts out the middle. An image that is too small is an error.
    #[doc(alias = "CenterCrop")]
    pub fn center_crop(self, height: usize, width: usize) -> Self {
        self.then(Step::CenterCrop([height, width]))
    }

    /// Cuts out a part at a random place. An image that is too small is an error.
    #[doc(alias = "RandomCrop")]
    pub fn random_crop(self, height: usize, width: usize) -> Self {
        self.then(Step::RandomCrop([height, width]))
    }

    /// Swaps left and right, with probability `p`.
    #[doc(alias = "RandomHorizontalFlip")]
    pub fn random_horizontal_flip(self, p: f64) -> Self {
        self.then(Step::HorizontalFlip(p))
    }

    /// Swaps top and bottom, with probability `p`.
    #[doc(alias = "RandomVerticalFlip")]
    pub fn random_vertical_flip(self, p: f64) -> Self {
        self.then(Step::VerticalFlip(p))
    }

    /// Computes `(x - mean) / std`. Each has a value for every channel, or one for all.
    pub fn normalize(self, mean: &[f32], std: &[f32]) -> Self {
        self.then(Step::Normalize { mean: mean.to_vec(), std: std.to_vec() })
    }

    /// Runs the steps on one image. [`Dataset::transform`](super::Dataset::transform) does it for all.
    pub fn apply(&self, image: &Tensor, random: &mut Random) -> Result<Tensor> {
        let [channels @ 1..=usize::MAX, height, width] = image.sizes()?[..] else {
            bail!(Shape, "an image transform expects [channels, height, width], but got {}", image.shape())
        };
        ensure!(
            channels <= 4 || ![1, 3, 4].contains(&width),
            Shape,
            "an image transform expects [channels, height, width], but {} seems to have its channels last; use \
             `permute([2, 0, 1])`",
            image.shape()
        );
        let dtype = image.dtype();
        ensure!(
            dtype == DType::F32,
            DType,
            "an image transform expects f32, but got {dtype}; use `to_dtype`"
        );
        check_size([height, width])?;
        let mut image = Planes { values: image.to_vec()?, channels, size: [height, width] };
        for step in &self.steps {
            image.apply(step, random)?;
        }
        Tensor::from_vec(image.values, [channels, image.size[0], image.size[1]])
    }

    /// Refuses to move an image at random, and not a `label` that covers it.
    pub(super) fn require_no_mask(&self, image: &Tensor, label: &dyn Any) -> Result<()> {
        let Some(label) = label.downcast_ref::<Tensor>() else { return Ok(()) };
        let moves = |step: &Step| match *step {
            Step::HorizontalFlip(p) | Step::VerticalFlip(p) => p > 0.0,
            _ => matches!(step, Step::RandomCrop(_)),
        };
        let covers = label.sizes()?.last_chunk::<2>() == image.sizes()?.last_chunk::<2>();
        ensure!(
            !(covers && self.steps.iter().any(moves)),
            Data,
            "`transform` would crop or flip the image, but not its label of {}; in `map_seeded`, `apply` the steps \
             to each with a clone of `random`, or `map` the label to a tuple if it must stay",
            label.shape()
        );
        Ok(())
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }
}

struct Planes {
    values: Vec<f32>,
    channels: usize,
    size: Size,
}

impl Planes {
    fn apply(&mut self, step: &Step, random: &mut Random) -> Result<()> {
        let [height, width] = self.size;
        match *step {
            Step::Resize(size) => self.resize(size)?,
            Step::ResizeShorter(size) => {
                self.resize(self.size.map(|side| side.saturating_mul(size) / height.min(width)))?;
            }
            Step::Pad(padding) => self.pad(padding)?,
            Step::CenterCrop(size) => {
                self.crop(size, |spare| (spare as f64 / 2.0).round_ties_even() as usize)?
            }
            Step::RandomCrop(size) => self.crop(size, |spare| random.below(spare + 1))?,
            Step::HorizontalFlip(p) | Step::VerticalFlip(p) => {
                ensure!(
                    (0.0..=1.0).contains(&p),
                    Value,
                    "a flip expects a probability from 0 to 1, but got {p}"
                );
                if random.uniform() < p {
                    self.values.chunks_exact_mut(width).for_each(<[f32]>::reverse);
                    // A half turn of the mirror image is the image upside down.
                    if matches!(step, Step::VerticalFlip(_)) {
                        self.values.chunks_exact_mut(height * width).for_each(<[f32]>::reverse);
                    }
                }
            }
            Step::Normalize { ref mean, ref std } => self.normalize(mean, std)?,
        }
        Ok(())
    }

    fn planes(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks_exact(self.size[0] * self.size[1])
    }

    fn resize(&mut self, size: Size) -> Result<()> {
        check_size(size).map_err(|error| error.context("resize"))?;
        let planes: Vec<_> = self.planes().map(|plane| resize::<f32, 1>(plane, self.size, size)).collect();
        (self.values, self.size) = (planes.concat(), size);
        Ok(())
    }

    fn pad(&mut self, padding: usize) -> Result<()> {
        let size = self.size.map(|side| side.saturating_add(padding.saturating_mul(2)));
        check_size(size).map_err(|error| error.context("pad"))?;
        let mut values = vec![0.0; self.channels * size[0] * size[1]];
        for (to, from) in values.chunks_exact_mut(size[0] * size[1]).zip(self.planes()) {
            for (to, from) in to.chunks_exact_mut(size[1]).skip(padding).zip(from.chunks_exact(self.size[1]))
            {
                to[padding..][..from.len()].copy_from_slice(from);
            }
        }
        (self.values, self.size) = (values, size);
        Ok(())
    }

    /// `place` picks an offset, from 0 to the number of pixels that an axis has to spare.
    fn crop(&mut self, size: Size, mut place: impl FnMut(usize) -> usize) -> Result<()> {
        check_size(size).map_err(|error| error.context("crop"))?;
        ensure!(
            size[0] <= self.size[0] && size[1] <= self.size[1],
            Shape,
            "cannot crop {size:?} out of an image of {:?}; resize or pad it first",
            self.size
        );
        let [top, left] = [0, 1].map(|axis| place(self.size[axis] - size[axis]));
        for row in 0..self.channels * size[0] {
            let start = (row / size[0] * self.size[0] + top + row % size[0]) * self.size[1] + left;
            self.values.copy_within(start..start + size[1], row * size[1]);
        }
        self.values.truncate(self.channels * size[0] * size[1]);
        // A sample may be kept, and should not hold on to the whole image.
        self.values.shrink_to_fit();
        self.size = size;
        Ok(())
    }

    fn normalize(&mut self, mean: &[f32], std: &[f32]) -> Result<()> {
        let channels = self.channels;
        ensure!(
            [mean, std].iter().all(|it| it.len() == 1 || it.len() == channels),
            Shape,
            "normalize expects a mean and std for each of {channels} channels, or one for all, \
             but got {mean:?} and {std:?}"
        );
        ensure!(
            mean.iter().chain(std).all(|it| it.is_finite()) && !std.contains(&0.0),
            Value,
            "normalize expects finite numbers and no std of 0, but got {mean:?} and {std:?}"
        );
        let planes = self.values.chunks_exact_mut(self.size[0] * self.size[1]);
        for ((plane, mean), std) in planes.zip(mean.iter().cycle()).zip(std.iter().cycle()) {
            plane.iter_mut().for_each(|value| *value = (*value - mean) / std);
        }
        Ok(())
    }
}
