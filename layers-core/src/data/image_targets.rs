//! Moves masks and boxes as their image was moved.

use std::any::{Any, type_name};

use super::resize::Size;
use super::{Collate, Pad, Padded};
use crate::error::{Result, ensure};
use crate::{DType, Tensor};

/// Marks a label as boxes, which [`transform`](super::Dataset::transform) moves with their image.
///
/// The tensor is `[.., 4]`: left, top, right and bottom, in pixels. Boxes are clipped to a crop, and one that
/// lies outside it stays in its row, with no area.
#[derive(Clone, Debug)]
#[doc(alias = "BoundingBoxes")]
pub struct Boxes(pub Tensor);

#[diagnostic::do_not_recommend]
impl Collate for Boxes {
    type Batch = Tensor;

    fn collate(samples: Vec<Self>) -> Result<Tensor> {
        Tensor::collate(samples.into_iter().map(|it| it.0).collect())
    }
}

#[diagnostic::do_not_recommend]
impl Pad for Boxes {
    type Batch = Padded;

    fn collate_padded(samples: Vec<Self>, value: f64) -> Result<Padded> {
        Tensor::collate_padded(samples.into_iter().map(|it| it.0).collect(), value)
    }
}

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

    /// Moves a label that is a mask or boxes, or those in a tuple.
    pub(super) fn apply<L: Any>(&self, label: &mut L) -> Result<()> {
        self.apply_to_parts(label, type_name::<L>())
    }

    fn apply_to_parts(&self, label: &mut dyn Any, type_name: &str) -> Result<()> {
        if !self.may_move {
            return Ok(());
        }
        // A bound on the label's type would keep users' own types out of `transform`.
        macro_rules! tuples {
            ($(($($part:ident $index:tt),+))+) => {$(
                if let Some(tuple) = label.downcast_mut::<($($part),+)>() {
                    $(self.apply_to_one(&mut tuple.$index)?;)+
                    return Ok(());
                }
            )+};
        }
        tuples! {
            (Tensor 0, Tensor 1) (Tensor 0, i64 1) (i64 0, Tensor 1)
            (Boxes 0, Tensor 1) (Tensor 0, Boxes 1) (Boxes 0, i64 1) (i64 0, Boxes 1) (Boxes 0, Tensor 1, Tensor 2)
        }
        ensure!(
            label.is::<Boxes>() || !type_name.contains(std::any::type_name::<Boxes>()),
            Data,
            "`transform` cannot reach the boxes in a label of type {type_name}; make it `Boxes`, or `(Boxes, Tensor)` with their classes"
        );
        self.apply_to_one(label)
    }

    fn apply_to_one(&self, label: &mut dyn Any) -> Result<()> {
        if let Some(Boxes(boxes)) = label.downcast_mut() {
            *boxes = self.boxes(boxes)?;
        } else if let Some(tensor) = label.downcast_mut::<Tensor>() {
            let (sizes, shape) = (tensor.sizes()?, tensor.shape());
            if sizes.ends_with(&self.from) {
                *tensor = self.mask(tensor)?;
                return Ok(());
            }
            ensure!(
                !(sizes.len() == 3 && sizes.starts_with(&self.from)),
                Shape,
                "a mask is [.., height, width], but {shape} seems to have its channels last; use `permute([2, 0, 1])`"
            );
            ensure!(
                !matches!(sizes[..], [_, 4]),
                Data,
                "`transform` would move the image, but not its label of {shape}; wrap boxes as `Boxes(label)`, or write \
                 `(label,)` if it must stay"
            );
        }
        Ok(())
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
