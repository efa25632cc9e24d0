//! Moves masks and boxes as their image was moved.

use std::cell::Cell;

use super::resize::Size;
use super::{Collate, Pad, Padded};
use crate::error::{Result, ensure};
use crate::tensor::{self, Outline};
use crate::{DType, Tensor, Tensors};

/// Marks a label as boxes, which [`transform`](super::Dataset::transform) moves with their image.
///
/// The tensor is `[.., 4]`: left, top, right and bottom, in pixels. Boxes are clipped to a crop, and one that
/// lies outside it stays in its row, with no area.
#[derive(Clone, Debug)]
#[doc(alias = "BoundingBoxes")]
pub struct Boxes(pub Tensor);

/// Marks a label that [`transform`](super::Dataset::transform) leaves as it is. It is batched as its tensor.
#[derive(Clone, Debug)]
pub struct Unmoved(pub Tensor);

#[derive(Clone, Copy)]
enum Mark {
    Boxes,
    Unmoved,
}

thread_local! {
    /// What wraps the tensor that `map_tensors` is handing over, which has no other way to tell.
    static MARK: Cell<Option<Mark>> = const { Cell::new(None) };
}

macro_rules! marks {
    ($($mark:ident),+) => {$(
        #[diagnostic::do_not_recommend]
        impl Tensors for $mark {
            fn map_tensors(&self, replace: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
                MARK.set(Some(Mark::$mark));
                let tensor = replace(&self.0);
                MARK.set(None);
                Self(tensor)
            }

            fn __outline(&self, outline: &mut Outline) {
                self.0.__outline(outline);
            }
        }

        #[diagnostic::do_not_recommend]
        impl Collate for $mark {
            type Batch = Tensor;

            fn collate(samples: Vec<Self>) -> Result<Tensor> {
                Tensor::collate(samples.into_iter().map(|it| it.0).collect())
            }
        }

        #[diagnostic::do_not_recommend]
        impl Pad for $mark {
            type Batch = Padded;

            fn collate_padded(samples: Vec<Self>, value: f64) -> Result<Padded> {
                Tensor::collate_padded(samples.into_iter().map(|it| it.0).collect(), value)
            }
        }
    )+};
}

marks!(Boxes, Unmoved);

/// What a step did along one axis.
#[derive(Clone, Copy)]
pub(super) enum Move {
    Stretch,
    Shift(isize),
    Flip,
}

/// What the steps of a transform did to one image.
pub(super) struct Moves {
    from: Size,
    /// For the height and the width, each move with the length after it.
    axes: [Vec<(Move, usize)>; 2],
    /// Whether another draw could move the image, so that a refusal does not wait for one.
    pub(super) may_move: bool,
}

impl Moves {
    pub(super) fn new(from: Size) -> Self {
        Self { from, axes: Default::default(), may_move: false }
    }

    pub(super) fn add(&mut self, axis: usize, change: Move, length: usize) {
        self.axes[axis].push((change, length));
    }

    /// Moves the masks and boxes in the label of `image`, and has `move_image` do it for another image.
    pub(super) fn apply<L: Tensors>(
        &self,
        label: L,
        image: &Tensor,
        move_image: &dyn Fn(&Tensor) -> Result<Tensor>,
    ) -> Result<L> {
        if !self.may_move {
            return Ok(label);
        }
        // A panic may have left one.
        MARK.set(None);
        let mut moved = Vec::new();
        label.map_tensors(&mut |tensor| {
            moved.push(match MARK.get() {
                None if is_image(tensor, image) => move_image(tensor),
                mark => self.apply_to_one(tensor, mark),
            });
            tensor.clone()
        });
        Ok(tensor::refill(&label, &moved.into_iter().collect::<Result<Vec<_>>>()?))
    }

    fn apply_to_one(&self, tensor: &Tensor, mark: Option<Mark>) -> Result<Tensor> {
        let (sizes, shape, [height, width]) = (tensor.sizes()?, tensor.shape(), self.from);
        match mark {
            Some(Mark::Boxes) => return self.boxes(tensor),
            Some(Mark::Unmoved) => return Ok(tensor.clone()),
            None if sizes.ends_with(&self.from) => return self.mask(tensor),
            None => {}
        }
        ensure!(
            !(sizes.len() == 3 && sizes.starts_with(&self.from)),
            Shape,
            "a mask is [.., height, width], but {shape} seems to have its channels last; use `permute([2, 0, 1])`"
        );
        if height.min(width) > 1
            && sizes.iter().product::<usize>() == height * width
            && sizes.contains(&(height * width))
        {
            // An embedding may have that length too, but not the values of a mask or an image.
            let values = tensor.to_dtype(DType::F64)?.to_vec::<f64>()?;
            ensure!(
                !values.iter().all(|it| it.fract() == 0.0 || (0.0..=1.0).contains(it)),
                Data,
                "`transform` would move the image of {:?}, but not its label of {shape}, which has a number for each \
                 pixel; flatten a mask after the transform, or write `Unmoved(label)` if it must stay",
                self.from
            );
        }
        let [.., rows, columns] = sizes[..] else { return Ok(tensor.clone()) };
        let is_vector = sizes.iter().filter(|size| **size != 1).count() <= 1;
        let is_scaled = rows * columns > 1 && rows * width == columns * height;
        ensure!(
            is_vector && !is_scaled && columns != 4,
            Data,
            "`transform` would move the image of {:?}, but not its label of {shape}; give a mask the image's size, wrap \
             boxes as `Boxes(label)`, or write `Unmoved(label)` if it must stay",
            self.from
        );
        Ok(tensor.clone())
    }

    /// For each pixel along `axis`, the nearest one before the moves, or `None` in the padding.
    fn sources(&self, axis: usize) -> Vec<Option<usize>> {
        let step = |old: Vec<Option<usize>>, &(change, length): &(Move, usize)| {
            let source = |at: usize| match change {
                Move::Stretch => old[(2 * at + 1) * old.len() / (2 * length)],
                Move::Shift(by) => *old.get(at.checked_add_signed(-by)?)?,
                Move::Flip => old[length - 1 - at],
            };
            (0..length).map(source).collect()
        };
        self.axes[axis].iter().fold((0..self.from[axis]).map(Some).collect(), step)
    }

    fn mask(&self, mask: &Tensor) -> Result<Tensor> {
        let ([rows, columns], width) = ([0, 1].map(|axis| self.sources(axis)), mask.dtype().size_in_bytes());
        let mut moved = Vec::new();
        for plane in mask.to_le_bytes()?.chunks_exact(self.from[0] * self.from[1] * width) {
            for (row, column) in rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column))) {
                let pixel =
                    row.zip(*column).map(|(row, column)| &plane[(row * self.from[1] + column) * width..]);
                moved.extend_from_slice(&pixel.unwrap_or(&[0; 8])[..width]);
            }
        }
        let sizes = [&mask.sizes()?[..mask.ndims() - 2], &[rows.len(), columns.len()]].concat();
        Tensor::from_le_bytes(&moved, mask.dtype(), &sizes)
    }

    fn boxes(&self, boxes: &Tensor) -> Result<Tensor> {
        ensure!(boxes.sizes()?.ends_with(&[4]), Shape, "`Boxes` expects [.., 4], but got {}", boxes.shape());
        let mut values = boxes.to_dtype(DType::F64)?.to_vec::<f64>()?;
        let has_area = |[left, top, right, bottom]: &[f64; 4]| left < right && top < bottom;
        ensure!(
            !(values.iter().all(|it| *it <= 1.0)
                && values.iter().any(|it| it.fract() != 0.0)
                && values.as_chunks().0.iter().any(has_area)),
            Value,
            "`Boxes` expects pixels, but all of these lie from 0 to 1; multiply left and right by the image's width, {}, \
             and top and bottom by its height, {}",
            self.from[1],
            self.from[0]
        );
        for corners in values.as_chunks_mut::<4>().0 {
            ensure!(
                corners[0] <= corners[2] && corners[1] <= corners[3],
                Value,
                "`Boxes` expects left, top, right and bottom, but got {corners:?}; add the left to a width, and the top to a height"
            );
            for (axis, first) in [(0, 1), (1, 0)] {
                let (mut ends, mut old) = ([corners[first], corners[first + 2]], self.from[axis] as f64);
                for &(change, length) in &self.axes[axis] {
                    let length = length as f64;
                    ends = match change {
                        Move::Stretch => ends.map(|end| end * length / old),
                        Move::Shift(by) => ends.map(|end| (end + by as f64).clamp(0.0, length)),
                        Move::Flip => [length - ends[1], length - ends[0]],
                    };
                    old = length;
                }
                [corners[first], corners[first + 2]] = ends;
            }
        }
        let dtype = if boxes.dtype().is_float() { boxes.dtype() } else { DType::F32 };
        Tensor::from_vec(values, boxes.shape())?.to_dtype(dtype)
    }
}

/// Whether `label` is a second `image`, as the target of a denoiser or an autoencoder is. A mask that was read as one has
/// fractions too, but most of its pixels are like the next, and so are those of a sparse map.
fn is_image(label: &Tensor, image: &Tensor) -> bool {
    let is_varied = |values: Vec<f32>| {
        let changes = values.windows(2).filter(|it| (it[0] - it[1]).fract().abs() > 0.0).count();
        2 * changes > values.len() || (changes > 0 && image.to_vec::<f32>().is_ok_and(|it| it == values))
    };
    label.dtype() == DType::F32 && label.shape().is(&image.shape()) && label.to_vec().is_ok_and(is_varied)
}
