//! Scaled dot-product attention and its masks.

use std::sync::Arc;

use super::Tensor;
use super::elementwise::common_shape;
use super::op::Definition;
use super::rule::{broadcast, check_memory, require, same_float, unify};
use super::run::Call;
use crate::device::{DType, Device, Fused, Raw, cpu};
use crate::error::{Result, bail, ensure, err};
use crate::shape::{Condition, Dim, Shape};

const NAME: &str = "attention";

/// Which keys each query sees, and how sharply.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scoring {
    /// Floats to add to the scores, or `bool`s that are true where a query may look.
    pub(crate) mask: Option<Tensor>,
    /// Whether a layer has made that of masks which it checked. To read them again would wait for a GPU.
    pub(crate) is_mask_checked: bool,
    /// Hides the keys after each query, the first of which is at this position among them.
    pub(crate) causal_from: Option<Dim>,
    /// Also hides those that are this many or more before it.
    pub(crate) window: Option<usize>,
    pub(crate) scale: Option<f64>,
    /// What the scaled scores are kept within, by `tanh`.
    pub(crate) softcap: Option<f64>,
    /// Whether keys and values may have fewer heads.
    pub(crate) shares_heads: bool,
}

type Edit<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

/// A checked [`Scoring`].
struct Plan {
    /// `[.., queries, keys]`.
    scores: Shape,
    /// Additive, and with no row wholly hidden.
    mask: Option<Tensor>,
    /// 0 for each row that was wholly hidden, and otherwise 1.
    sees_any: Option<Tensor>,
    causal: Option<Causal>,
    scale: f64,
    softcap: Option<f64>,
}

/// Where the queries are among the keys, for each to see none after itself.
#[derive(Clone, Copy, Debug)]
enum Causal {
    AtStart,
    AtEnd,
}

impl Tensor {
    /// Attention of `[.., queries, width]` to `[.., keys, width]`. A query that sees no key gives zeros.
    ///
    /// With `edit`, the weights are formed and passed through it. Without, this is one fused operation.
    pub(crate) fn attention(
        &self,
        key: &Self,
        value: &Self,
        scoring: Scoring,
        edit: Option<Edit<'_>>,
    ) -> Result<Self> {
        let is_fused = edit.is_none() && scoring.softcap.is_none();
        let is_narrower = self.dtype() == DType::F32 && key.dtype().for_sums() == DType::F32;
        same_float(NAME, &[key, value])?;
        let dtype = same_float(NAME, &[self, if is_narrower { self } else { key }])?;
        // The kernel takes shared heads and halves as they are.
        let is_aligned = |it: &Self| {
            it.ndims() == 4 && it.0.shape[0].is(self.0.shape[0]) && it.0.shape[1].is(key.0.shape[1])
        };
        let is_direct = is_fused && self.ndims() == 4 && is_aligned(key) && is_aligned(value);
        let prepared = |it: &Self| match (is_direct, scoring.shares_heads) {
            (true, true) => {
                group_size(it, self.0.shape[1]).map(|_| (it.clone(), it.shape().with(1, self.0.shape[1])))
            }
            (true, false) => Ok((it.clone(), it.shape())),
            (false, shares) => {
                let all = if shares { repeat_heads(it, self.dim(-3)?)? } else { it.clone() };
                Ok((all.to_dtype(dtype)?, all.shape()))
            }
        };
        let ((key, keys), (value, values)) = (&prepared(key)?, &prepared(value)?);
        let misfit = || err!(Shape, NAME => "expects a value for each key, but the keys are {keys} and the values {values}");
        let ([.., count, _], [value_batch @ .., value_count, width]) = (&keys[..], &values[..]) else {
            return Err(misfit());
        };
        unify(*count, *value_count, misfit)?;
        let plan = self.plan(keys, &scoring, is_fused)?;
        let (score_batch, [queries, _]) = plan.scores.split_last_chunk().expect("scores have two axes");
        let batch = broadcast(score_batch, value_batch, misfit)?;
        if !is_fused {
            let weights = plan.weights(self, key)?;
            return edit.map_or_else(|| Ok(weights.clone()), |edit| edit(&weights))?.matmul(value);
        }

        if !self.is_symbolic() && !width.is(0) {
            // The kernel does not store the scores, but would never finish more than could be.
            let scores: Shape = batch.iter().chain([queries, count]).copied().collect();
            scores.known().map_or(Ok(()), |_| check_memory(&scores, dtype))?;
        }
        let op = Attention { causal: plan.causal, scale: plan.scale, may_be_blind: false };
        plan.silence(op.of(
            [self, key, value],
            plan.mask.as_ref(),
            &batch,
            is_direct && scoring.shares_heads,
        )?)
    }

    /// `softmax(self · keyᵀ * scale + mask) · value`, for shapes that are known to fit. A query that sees no key gives NaN.
    pub(crate) fn attention_as_written(
        &self,
        key: &Self,
        value: &Self,
        mask: Option<Self>,
        scale: f64,
    ) -> Result<Self> {
        let leading = |it: &Self| Shape::from(&it.0.shape[..it.ndims() - 2]);
        let batch = [key, value]
            .into_iter()
            .try_fold(leading(self), |batch, it| common_shape(NAME, &batch, &leading(it)))?;
        let padded = |mask: Self| {
            mask.reshaped_if_needed(
                mask.shape().spliced(0..0, vec![1.into(); batch.ndims() + 2 - mask.ndims()]),
            )
        };
        Attention { causal: None, scale, may_be_blind: true }.of(
            [self, key, value],
            mask.map(padded).transpose()?.as_ref(),
            &batch,
            false,
        )
    }

    /// How much each query takes from each key: `[.., queries, keys]`.
    pub(crate) fn attention_weights(&self, key: &Self, scoring: Scoring) -> Result<Self> {
        same_float(NAME, &[self, key])?;
        self.plan(&key.0.shape, &scoring, false)?.weights(self, key)
    }

    /// This mask as numbers of `dtype` to add to scores. A `bool` one hides where it equals `hides`.
    pub(crate) fn additive_mask(&self, hides: bool, dtype: DType) -> Result<Self> {
        let [for_data, for_padding] = if hides { ["eq", "ne"] } else { ["ne", "eq"] };
        ensure!(self.dtype() == DType::Bool || self.dtype().is_float(), DType, NAME =>
            "expects a mask of bool or floats, but got {}; if it is 1 where a query may look, as a tokenizer's \
             `attention_mask` is, give `mask.{for_data}(0)?`; if it is 1 at what is hidden, `mask.{for_padding}(0)?`", self.dtype());
        self.expect_polarity(hides)?;
        ensure!(!self.has_only_zeros_and_ones()?, Value, NAME =>
            "adds a mask of floats to its scores, so this one of zeros and ones would hide nothing; if it is 1 where a \
             query may look, give `mask.{for_data}(0)?`; if it is 1 at what is hidden, `mask.{for_padding}(0)?`; if it \
             is meant as a bias, `(mask - 1)?` is the same one");
        match self.dtype() {
            DType::Bool if hides => self.where_cond(f64::NEG_INFINITY, 0.0)?.to_dtype(dtype),
            DType::Bool => self.where_cond(0.0, f64::NEG_INFINITY)?.to_dtype(dtype),
            _ => self.to_dtype(dtype),
        }
    }

    /// Whether these are fixed floats with both of those values and no other.
    fn has_only_zeros_and_ones(&self) -> Result<bool> {
        if !self.dtype().is_float() || self.is_symbolic() || self.has_gradient() || self.element_count() == 0
        {
            return Ok(false);
        }
        let (x, is) =
            (self.bare(), |it: Result<Self>, value| Ok::<_, crate::Error>(it?.item::<f64>()? == value));
        Ok(is(x.max(..), 1.0)? && is(x.min(..), 0.0)? && x.round()?.eq(&x)?.all(..)?.item()?)
    }

    /// The additive mask `[queries, keys]` that hides each query's future, in this tensor's dtype.
    pub(crate) fn causal_mask(&self, first_query: Dim, queries: Dim, keys: Dim) -> Result<Self> {
        let rows = self.positions(first_query, queries)?.unsqueeze(1)?;
        self.positions(0.into(), keys)?.gt(rows)?.additive_mask(true, self.dtype())
    }

    /// `count` consecutive `i64`s from `start`, on this tensor's device, and symbolic if it is.
    pub(crate) fn positions(&self, start: Dim, count: Dim) -> Result<Self> {
        if let (Some(start @ 1..), Some(1), false) =
            (start.constant(), count.get_static(), self.is_symbolic())
        {
            return Self::from_vec(vec![start], [1])?.to_device(self.device());
        }
        let make = || Self::arange(start + count)?.to_device(self.device());
        let all = if self.is_symbolic() { super::Scope::symbolic(make) } else { make() }?;
        if start.is(0) { Ok(all) } else { all.narrow(0, start, count) }
    }

    /// [`cat`](Self::cat) along the axis before the last, with room for more where that is possible.
    pub(crate) fn followed_in_time_by(&self, new: &Self) -> Result<Self> {
        let axis = self.0.shape.axis("cat", -2)?;
        let is_plain = |it: &Self| {
            !it.is_symbolic() && !it.has_gradient() && it.device() == Device::Cpu && !it.numel().is(0)
        };
        let fits =
            new.ndims() == self.ndims() && new.shape().with(axis, self.0.shape[axis]).is(&self.0.shape);
        if !fits || new.dtype() != self.dtype() || !is_plain(self) || !is_plain(new) {
            return Self::cat(&[self, new], -2);
        }
        Device::Cpu.guard(|| Ok(Self::from_raw(cpu::append(self.data("cat")?, new.data("cat")?, axis))))
    }

    /// Whether both are clones of one tensor.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Equal for clones of one tensor, while one of them lives.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// `right` is the shape of the keys.
    fn plan(&self, right: &Shape, scoring: &Scoring, fused: bool) -> Result<Plan> {
        let left = self.shape();
        let misfit =
            |why: &str| err!(Shape, NAME => "cannot match the queries {left} with the keys {right}: {why}");
        let ([left_batch @ .., queries, width], [right_batch @ .., keys, key_width]) =
            (&left[..], &right[..])
        else {
            return Err(misfit("each must be [.., time, width]"));
        };
        let width = unify(*width, *key_width, || misfit("their widths differ"))?;
        require(Condition::at_least(width, 1), || misfit("they have no features"))?;
        let batch = broadcast(left_batch, right_batch, || misfit("their leading axes do not broadcast"))?;
        let scores: Shape = batch.iter().chain([queries, keys]).copied().collect();
        let scale = match (scoring.scale, width.get_static()) {
            (Some(scale), _) => scale,
            (None, Some(width)) => (width as f64).sqrt().recip(),
            (None, None) => {
                bail!(Symbolic, NAME => "needs a scale, since the width of {left} is unknown; give its options a `scale`")
            }
        };
        ensure!(scale.is_finite(), Value, NAME => "needs a finite scale, but got {scale}");

        let softcap = scoring.softcap;
        ensure!(softcap.is_none_or(|it| it > 0.0 && it.is_finite()), Value, NAME => "needs a finite softcap above 0");
        ensure!(scoring.window != Some(0), Value, NAME => "needs a sliding window of at least 1");

        let mut given = scoring
            .mask
            .as_ref()
            .map(|mask| mask.score_mask(&scores, self.dtype(), scoring.is_mask_checked))
            .transpose()?;
        let first = scoring.causal_from.or(scoring.window.map(|_| 0.into()));
        if let Some((window, first)) = scoring.window.zip(first)
            && (first + *queries).get_static().is_none_or(|end| end > window)
        {
            let oldest = (self.positions(first, *queries)?.unsqueeze(1)? - window.min(usize::MAX >> 2))?;
            let recent =
                self.positions(0.into(), *keys)?.gt(oldest)?.score_mask(&scores, self.dtype(), false)?;
            given = Some(given.map_or_else(|| Ok(recent.clone()), |given| given + &recent)?);
        }
        // One query at the last position has no future.
        let causal_from = first.filter(|&first| !(first + 1).is(*keys));
        let causal = match causal_from.filter(|_| fused && given.is_none()) {
            Some(first) if first.is(0) => Some(Causal::AtStart),
            Some(first) if (first + *queries).is(*keys) => Some(Causal::AtEnd),
            _ => None,
        };
        let future =
            causal_from.filter(|_| causal.is_none()).map(|first| self.causal_mask(first, *queries, *keys));
        let (mask, sees_any) = match (given, future.transpose()?) {
            (None, future) => (future, None),
            (Some(given), future) => {
                let mask = future.map_or_else(|| Ok(given.clone()), |future| &given + future)?;
                let sees_any = mask.ne(f64::NEG_INFINITY)?.sum_keepdim(-1)?.gt(0)?;
                (Some(sees_any.where_cond(mask, 0.0)?), Some(sees_any.to_dtype(self.dtype())?))
            }
        };
        Ok(Plan { scores, mask, sees_any, causal, scale, softcap })
    }

    /// This mask as an additive one with as many axes as `scores`.
    fn score_mask(&self, scores: &Shape, dtype: DType, is_additive: bool) -> Result<Self> {
        let shape = self.shape();
        let misfit = || {
            let is_of_keys = matches!(scores[..], [batch, _, _, keys] if shape.is(&[batch, keys].into()));
            err!(Shape, NAME => "expects a mask that broadcasts to the scores {scores}, but it is {shape}")
                .advising(
                    is_of_keys
                        .then(|| "for a mask of [batch, keys], give `index!(mask[:, None, None])?`".into()),
                )
        };
        let missing = scores.ndims().checked_sub(shape.ndims()).ok_or_else(misfit)?;
        for (&have, &want) in shape.iter().zip(&scores[missing..]).filter(|(have, _)| !have.is(1)) {
            unify(have, want, misfit)?;
        }
        if missing > 0 {
            self.expect_no_batch_axis(
                scores[0],
                "give it axes of size 1 after the first, until it has as many as the scores",
            )?;
        }
        let additive = if is_additive { self.to_dtype(dtype) } else { self.additive_mask(false, dtype) };
        additive?.reshaped_if_needed(shape.spliced(0..0, vec![1.into(); missing]))
    }

    /// Broadcasts all but the last two axes to `batch`.
    fn with_batch(&self, batch: &Shape) -> Result<Self> {
        let shape = self.shape().spliced(0..self.ndims() - 2, batch.iter().copied());
        if shape.is(&self.0.shape) { Ok(self.clone()) } else { self.expand(shape) }
    }

    fn with_four_axes(&self) -> Result<Self> {
        match self.ndims() {
            4 => Ok(self.clone()),
            5.. => self.flatten(0, -4),
            _ => self.unsqueeze(0)?.with_four_axes(),
        }
    }

    fn reshaped_if_needed(&self, shape: Shape) -> Result<Self> {
        if shape.is(&self.0.shape) { Ok(self.clone()) } else { self.reshaped(NAME, shape) }
    }
}

/// How many of the queries' `heads` share each head of `x`.
fn group_size(x: &Tensor, heads: Dim) -> Result<Dim> {
    let own = x.dim(-3)?;
    if own.is(heads) {
        return Ok(1.into());
    }
    let misfit =
        || err!(Shape, NAME => "cannot share the {own} heads of {} among {heads} query heads", x.shape());
    require(Condition::at_least(own, 1), misfit)?;
    require(Condition::equal(heads / own * own, heads), misfit)?;
    Ok(heads / own)
}

fn repeat_heads(x: &Tensor, heads: Dim) -> Result<Tensor> {
    x.repeat_interleave(group_size(x, heads)?, -3)
}

/// The inputs are the queries, keys and values, each `[batch, heads, time, width]`, and unless `causal` perhaps an
/// additive mask of four axes that hides no whole row. Keys and values may have fewer heads, and be halves under `f32`.
#[derive(Clone, Debug)]
pub(crate) struct Attention {
    causal: Option<Causal>,
    scale: f64,
    /// Whether the mask may hide a whole row after all, which then gives NaN.
    may_be_blind: bool,
}

impl Attention {
    /// For operands whose leading axes broadcast to `batch`, or else `are_grouped` as the operation takes them.
    fn of(
        self,
        operands: [&Tensor; 3],
        mask: Option<&Tensor>,
        batch: &Shape,
        are_grouped: bool,
    ) -> Result<Tensor> {
        let mut inputs = Vec::new();
        for input in operands {
            inputs.push(if are_grouped {
                input.clone()
            } else {
                input.with_batch(batch)?.with_four_axes()?
            });
        }
        if let Some(mask) = mask {
            // Axes that are merged can no longer broadcast one by one.
            let mask = if batch.ndims() > 2 { &mask.with_batch(batch)? } else { mask };
            inputs.push(mask.with_four_axes()?);
        }
        let (queries, width) = (inputs[0].0.shape[2], inputs[2].0.shape[3]);
        let result = (inputs[0].shape().with(3, width), inputs[0].dtype());
        let output = Tensor::run(NAME, self, &Vec::from_iter(&inputs), result)?;
        output.reshaped_if_needed(batch.iter().copied().chain([queries, width]).collect())
    }
}

impl Definition for Attention {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.composite(&|x| {
            let ([_, heads, queries, _], keys) = (x[0].dims()?, x[1].dim(2)?);
            let first =
                self.causal.map(|it| if matches!(it, Causal::AtEnd) { keys - queries } else { 0.into() });
            let future = first.map(|first| x[0].causal_mask(first, queries, keys)).transpose()?;
            let weights = weights(
                &x[0],
                &repeat_heads(&x[1], heads)?,
                (self.scale, None),
                future.as_ref().or(x.get(3)),
            )?;
            weights.matmul(&repeat_heads(&x[2], heads)?)
        })
    }

    fn kernel(&self, x: &[&Raw], call: &Call<'_>) -> Option<Fused> {
        if call.links.needs_gradient(3)
            || (!call.links.is_empty() && x.iter().any(|it| it.dtype() != DType::F32))
        {
            return None;
        }
        let blind_weight = if self.may_be_blind { f32::NAN } else { 0.0 };
        let first = self
            .causal
            .map(|it| if matches!(it, Causal::AtEnd) { x[1].sizes()[2] - x[0].sizes()[2] } else { 0 });
        cpu::attention([x[0], x[1], x[2]], x.get(3).copied(), first, (self.scale, blind_weight))
    }
}

/// In at least `f32`, since scores overflow half precision.
fn weights(
    query: &Tensor,
    key: &Tensor,
    (scale, softcap): (f64, Option<f64>),
    mask: Option<&Tensor>,
) -> Result<Tensor> {
    let wide = query.dtype().for_sums();
    let scores = (query.to_dtype(wide)? * scale)?.matmul(&key.to_dtype(wide)?.transpose(-2, -1)?)?;
    let scores = softcap.into_iter().try_fold(scores, |scores, cap| (scores / cap)?.tanh()? * cap)?;
    mask.into_iter().try_fold(scores, |scores, mask| scores + mask)?.softmax(-1)?.to_dtype(query.dtype())
}

impl Plan {
    fn weights(&self, query: &Tensor, key: &Tensor) -> Result<Tensor> {
        self.silence(weights(query, key, (self.scale, self.softcap), self.mask.as_ref())?)
    }

    /// Zeroes the rows of queries that see no key.
    fn silence(&self, rows: Tensor) -> Result<Tensor> {
        self.sees_any.as_ref().map_or_else(|| Ok(rows.clone()), |sees_any| &rows * sees_any)
    }
}
