//! Resizes, crops, flips and normalises images.

use serde::{Deserialize, Serialize};

use super::Random;
use super::image_targets::{Move, Moves};
use super::resize::{LUMA, Size, brightness, check_size, resize, resize_matrix};
use crate::error::{Result, bail, ensure};
use crate::module::preprocessing::{Cast, Preprocessing};
use crate::{Cell, DType, Forward, Tensor};

/// A list of steps for `f32` images of `[channels, height, width]`, with torchvision's results.
///
/// It is also a cell, so a model can hold its preprocessing as a field or as its first layer.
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
#[derive(Cell, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[must_use]
#[doc(alias = "Compose")]
pub struct ImageTransform {
    #[cell(arg)]
    steps: Vec<Step>,
}

impl Preprocessing for ImageTransform {
    fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(self)
    }
}

inventory::submit!(Cast::to::<ImageTransform>());

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Step {
    Grayscale,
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

    /// Turns RGB into one channel of brightness.
    pub fn grayscale(self) -> Self {
        self.then(Step::Grayscale)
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
        Ok(self.apply_noting(image, random)?.0)
    }

    pub(super) fn apply_noting(&self, image: &Tensor, random: &mut Random) -> Result<(Tensor, Moves)> {
        let [channels @ 1..=usize::MAX, height, width] = image.sizes()?[..] else {
            bail!(Shape, "an image transform expects [channels, height, width], but got {}", image.shape())
        };
        require_channels_first(channels, width, image)?;
        let dtype = image.dtype();
        ensure!(
            dtype == DType::F32,
            DType,
            "an image transform expects f32, but got {dtype}; use `to_dtype`"
        );
        check_size([height, width])?;
        let size = [height, width];
        let mut image = Planes { values: image.to_vec()?, channels, size, moves: Moves::new(size) };
        for step in &self.steps {
            image.apply(step, random)?;
        }
        Ok((Tensor::from_vec(image.values, [image.channels, image.size[0], image.size[1]])?, image.moves))
    }

    /// Its `normalize` as a text, which is the same for one number as for that number in each channel.
    pub(super) fn normalization(&self) -> Option<String> {
        let short = |it: &[f32]| {
            format!("&{:?}", if it.iter().all(|x| *x == it[0]) { &it[..it.len().min(1)] } else { it })
        };
        let texts = Vec::from_iter(self.steps.iter().filter_map(|step| match step {
            Step::Normalize { mean, std } => Some(format!("normalize({}, {})", short(mean), short(std))),
            _ => None,
        }));
        (!texts.is_empty()).then(|| texts.join("."))
    }

    /// The steps that move pixels.
    pub(super) fn geometry(&self) -> Self {
        let mut own = self.clone();
        own.steps.retain(Step::moves);
        own
    }

    pub(super) fn is_random(&self) -> bool {
        self.steps.iter().any(|step| match *step {
            Step::HorizontalFlip(p) | Step::VerticalFlip(p) => p > 0.0 && p < 1.0,
            _ => matches!(step, Step::RandomCrop(_)),
        })
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }
}

#[located]
impl Forward for ImageTransform {
    /// The steps as tensor operations, which run on any device, have gradients, and export to ONNX. A random step is
    /// an error, and so is a resize or a crop of a size that is unknown.
    ///
    /// # Shapes
    /// Floats of `[.., channels, height, width]`.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        ensure!(
            x.ndims() >= 3,
            Shape,
            "it expects [.., channels, height, width], but its input is {}",
            x.shape()
        );
        ensure!(
            x.dtype().is_float(),
            DType,
            "it expects floats, but got {}; divide bytes by 255.0",
            x.dtype()
        );
        require_channels_first(x.dim(-3)?.size()?, x.dim(-1)?.get_static().unwrap_or(0), x)?;
        self.steps.iter().try_fold(x.clone(), |x, step| step.on_tensor(&x))
    }
}

impl Step {
    fn moves(&self) -> bool {
        !matches!(self, Self::Grayscale | Self::Normalize { .. })
    }

    fn on_tensor(&self, x: &Tensor) -> Result<Tensor> {
        let from = || {
            let (Some(height), Some(width)) = (x.dim(-2)?.get_static(), x.dim(-1)?.get_static()) else {
                bail!(
                    Symbolic,
                    "it resizes or crops, which needs numbers for the height and width of {}",
                    x.shape()
                )
            };
            check_size([height, width]).map(|()| [height, width])
        };
        let like_x = |tensor: Tensor| tensor.to_dtype(x.dtype())?.to_device(x.device());
        let per_channel = |values: &[f32]| like_x(Tensor::from_vec(values.to_vec(), [values.len(), 1, 1])?);
        let resized = |to: Size| {
            check_size(to)?;
            let along = |x: Tensor, (from, to): (usize, usize)| {
                let x = if from == to { x } else { x.matmul(&like_x(resize_matrix(from, to)?)?)? };
                x.transpose(-2, -1)
            };
            crate::autocast(DType::F32, || from()?.into_iter().zip(to).rev().try_fold(x.clone(), along))
        };
        let channels = x.dim(-3)?.size()?;
        match *self {
            Self::Grayscale if is_grey(channels)? => Ok(x.clone()),
            Self::Grayscale => (x * per_channel(&LUMA)?)?.sum_keepdim(-3),
            Self::Resize(size) => resized(size),
            Self::ResizeShorter(size) => resized(with_shorter_side(from()?, size)),
            Self::Pad(padding) => x.pad([padding; 4], 0.0),
            Self::CenterCrop(size) => {
                let [top, left] = corner(from()?, size, middle)?;
                x.narrow(-2, top, size[0])?.narrow(-1, left, size[1])
            }
            Self::Normalize { ref mean, ref std } => {
                require_statistics(channels, mean, std)?;
                (x - per_channel(mean)?)? / per_channel(std)?
            }
            Self::RandomCrop(_) | Self::HorizontalFlip(_) | Self::VerticalFlip(_) => bail!(
                Value,
                "as a layer, an image transform takes no random step; give those to the dataset's `transform`"
            ),
        }
    }
}

fn require_channels_first(channels: usize, width: usize, image: &Tensor) -> Result<()> {
    ensure!(
        channels <= 4 || ![1, 3, 4].contains(&width),
        Shape,
        "an image transform expects [channels, height, width], but {} seems to have its channels last; use \
         `permute([2, 0, 1])`",
        image.shape()
    );
    Ok(())
}

fn is_grey(channels: usize) -> Result<bool> {
    ensure!(matches!(channels, 1 | 3), Shape, "grayscale expects 1 or 3 channels, but got {channels}");
    Ok(channels == 1)
}

fn with_shorter_side(from: Size, size: usize) -> Size {
    from.map(|side| side.saturating_mul(size) / from[0].min(from[1]))
}

fn middle(spare: usize) -> usize {
    (spare as f64 / 2.0).round_ties_even() as usize
}

/// Where a crop begins. `place` picks an offset, from 0 to the number of pixels that an axis has to spare.
fn corner(from: Size, size: Size, mut place: impl FnMut(usize) -> usize) -> Result<Size> {
    check_size(size).map_err(|error| error.context("crop"))?;
    ensure!(
        size[0] <= from[0] && size[1] <= from[1],
        Shape,
        "cannot crop {size:?} out of an image of {from:?}; resize or pad it first"
    );
    Ok([0, 1].map(|axis| place(from[axis] - size[axis])))
}

fn require_statistics(channels: usize, mean: &[f32], std: &[f32]) -> Result<()> {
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
    Ok(())
}

/// An image in a pipeline, where plain loops are quicker than tensor operations.
struct Planes {
    values: Vec<f32>,
    channels: usize,
    size: Size,
    moves: Moves,
}

impl Planes {
    fn apply(&mut self, step: &Step, random: &mut Random) -> Result<()> {
        let [height, width] = self.size;
        self.moves.may_move |= step.moves();
        match *step {
            Step::Grayscale if is_grey(self.channels)? => {}
            Step::Grayscale => (self.values, self.channels) = (brightness(&self.values), 1),
            Step::Resize(size) => self.resize(size)?,
            Step::ResizeShorter(size) => self.resize(with_shorter_side(self.size, size))?,
            Step::Pad(padding) => self.pad(padding)?,
            Step::CenterCrop(size) => self.crop(size, corner(self.size, size, middle)?),
            Step::RandomCrop(size) => {
                self.crop(size, corner(self.size, size, |spare| random.below(spare + 1))?)
            }
            Step::HorizontalFlip(p) | Step::VerticalFlip(p) => {
                ensure!(
                    (0.0..=1.0).contains(&p),
                    Value,
                    "a flip expects a probability from 0 to 1, but got {p}"
                );
                if random.uniform() < p {
                    let axis = usize::from(matches!(step, Step::HorizontalFlip(_)));
                    self.moves.add(axis, Move::Flip, self.size[axis]);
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
        (0..2).for_each(|axis| self.moves.add(axis, Move::Stretch, size[axis]));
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
        (0..2).for_each(|axis| self.moves.add(axis, Move::Shift(padding as isize), size[axis]));
        Ok(())
    }

    fn crop(&mut self, size: Size, corner @ [top, left]: Size) {
        (0..2).for_each(|axis| self.moves.add(axis, Move::Shift(-(corner[axis] as isize)), size[axis]));
        for row in 0..self.channels * size[0] {
            let start = (row / size[0] * self.size[0] + top + row % size[0]) * self.size[1] + left;
            self.values.copy_within(start..start + size[1], row * size[1]);
        }
        self.values.truncate(self.channels * size[0] * size[1]);
        // A sample may be kept, and should not hold on to the whole image.
        self.values.shrink_to_fit();
        self.size = size;
    }

    fn normalize(&mut self, mean: &[f32], std: &[f32]) -> Result<()> {
        require_statistics(self.channels, mean, std)?;
        let is_for_bytes = mean.iter().chain(std).all(|it| *it >= 16.0);
        // A dark frame of bytes is within that range too.
        let is_of_shares = || {
            let drawn = self.values.iter().filter(|it| (0.1..1.0).contains(*it)).count();
            self.values.iter().all(|it| (0.0..=1.0).contains(it)) && 2 * drawn > self.values.len()
        };
        ensure!(
            !(is_for_bytes && is_of_shares()),
            Value,
            "normalize got a mean of {mean:?}, as for pixels up to 255, but this image's are from 0 to 1; divide the mean and \
             the std by 255"
        );
        let planes = self.values.chunks_exact_mut(self.size[0] * self.size[1]);
        for ((plane, mean), std) in planes.zip(mean.iter().cycle()).zip(std.iter().cycle()) {
            plane.iter_mut().for_each(|value| *value = (*value - mean) / std);
        }
        Ok(())
    }
}
