//! The step of [`Lbfgs`](super::Lbfgs), on all parameters as one vector. Its constants and its rules for stopping are PyTorch's.

use super::{OptimizerStep, ParamStep, UpdateRule, not_negative, positive};
use crate::error::{Result, ensure};
use crate::tensor::{Tensor, one_of, pointwise};

/// Its `Debug` is in checkpoints, so its name and fields stay.
#[derive(Clone, Debug)]
pub(super) struct LbfgsRule {
    pub(super) max_iter: usize,
    pub(super) max_eval: Option<usize>,
    pub(super) tolerance_grad: f64,
    pub(super) tolerance_change: f64,
    pub(super) history_size: usize,
    pub(super) line_search_fn: Option<String>,
}

impl Default for LbfgsRule {
    fn default() -> Self {
        Self {
            max_iter: 20,
            max_eval: None,
            tolerance_grad: 1e-7,
            tolerance_change: 1e-9,
            history_size: 100,
            line_search_fn: None,
        }
    }
}

impl UpdateRule for LbfgsRule {
    fn update(&self, step: &mut OptimizerStep<'_>) -> Result<()> {
        positive("Lbfgs", "max_iter", self.max_iter as f64)?;
        positive("Lbfgs", "history_size", self.history_size as f64)?;
        not_negative("Lbfgs", "tolerance_grad", self.tolerance_grad)?;
        not_negative("Lbfgs", "tolerance_change", self.tolerance_change)?;
        self.line_search_fn
            .iter()
            .try_for_each(|it| one_of("Lbfgs", "line_search_fn", it, &[("strong_wolfe", ())]))?;
        let Some(lr) = step.params().first().map(ParamStep::lr) else { return Ok(()) };
        ensure!(
            step.params().iter_mut().all(|it| it.lr() == lr && it.take_weight_decay() == 0.0),
            Value,
            "Lbfgs moves all parameters as one, so it takes no groups; add a penalty to the loss for weight decay"
        );
        ensure!(
            step.has_whole_gradient(),
            Value,
            "Lbfgs needs the whole and true gradient of its loss; leave out clipping and `optimizer_for`"
        );
        let (mut loss, mut gradient) = (step.loss()?, joined(step, ParamStep::grad)?);
        let count_finite = |step: &mut OptimizerStep<'_>| {
            joined(step, ParamStep::weight)?.isfinite()?.sum(..)?.item::<i64>()
        };
        let finite = count_finite(step)?;
        let mut memory = Memory::of(step, &gradient)?;
        let mut evaluations_left =
            self.max_eval.unwrap_or(self.max_iter.saturating_mul(5) / 4).saturating_sub(1);
        for iteration in 1..=self.max_iter {
            if largest(&gradient)? <= self.tolerance_grad {
                break;
            }
            let first_length = (1.0 / gradient.abs()?.sum(..)?.item::<f64>()?).min(1.0);
            let mut length = lr * if memory.last.is_none() { first_length } else { 1.0 };
            memory.learn(&gradient, self.history_size)?;
            let line =
                Line { origin: joined(step, ParamStep::weight)?, direction: memory.direction(&gradient)? };
            let start = Point { length: 0.0, loss, slope: dot(&gradient, &line.direction)?, gradient };
            let is_flat = start.slope > -self.tolerance_change;
            let end = match &self.line_search_fn {
                _ if is_flat => None,
                Some(_) => Some(line.search(step, &start, length, &mut evaluations_left)?),
                None if iteration == self.max_iter => line.go(step, length).map(|()| None)?,
                None => Some(line.probe(step, length, &mut evaluations_left)?),
            };
            length = end.as_ref().map_or(length, |it| it.length);
            let moved = (&line.direction * length)?;
            memory.last = Some((moved.clone(), start.gradient));
            let Some(end) = end else { break };
            (loss, gradient) = (end.loss, end.gradient);
            if evaluations_left == 0
                || largest(&moved)? <= self.tolerance_change
                || (loss - start.loss).abs() < self.tolerance_change
            {
                break;
            }
        }
        ensure!(
            count_finite(step)? == finite,
            Gradient,
            "Lbfgs has come to weights that are not finite, and takes no step; lower its rate, or give it \
             `line_search_fn(\"strong_wolfe\")`"
        );
        memory.keep(step)
    }
}

fn joined(step: &mut OptimizerStep<'_>, part: fn(&ParamStep) -> &Tensor) -> Result<Tensor> {
    Tensor::cat(&step.params().iter().map(|it| part(it).flatten(0, -1)).collect::<Result<Vec<_>>>()?, 0)
}

fn dot(a: &Tensor, b: &Tensor) -> Result<f64> {
    (a * b)?.sum(..)?.item()
}

fn largest(x: &Tensor) -> Result<f64> {
    x.abs()?.max(..)?.item()
}

fn plus_times(x: &Tensor, y: &Tensor, factor: f64) -> Result<Tensor> {
    pointwise!("Lbfgs", [x, y, factor] => |x, y, factor| x + y * factor)
}

/// What the iterations so far tell of the loss's curvature.
struct Memory {
    /// A move, the gradient's change with it, and their product. The oldest is first.
    pairs: Vec<(Tensor, Tensor, f64)>,
    /// The last move, and the gradient before it.
    last: Option<(Tensor, Tensor)>,
}

impl Memory {
    /// It starts afresh if other parameters are trained than before.
    fn of(step: &OptimizerStep<'_>, gradient: &Tensor) -> Result<Self> {
        let read = |name: &str| {
            step.state(name)
                .filter(|it| it.shape() == gradient.shape())
                .map(|it| it.like(gradient))
                .transpose()
        };
        let (last, mut pairs) = (read("move")?.zip(read("gradient")?), Vec::new());
        while let Some((moved, change)) =
            read(&format!("move_{}", pairs.len()))?.zip(read(&format!("change_{}", pairs.len()))?)
        {
            pairs.push((moved.clone(), change.clone(), dot(&moved, &change)?));
        }
        Ok(Self { pairs, last })
    }

    fn keep(self, step: &mut OptimizerStep<'_>) -> Result<()> {
        let pairs = self.pairs.into_iter().enumerate();
        let pairs = pairs.flat_map(|(at, (moved, change, _))| {
            [(format!("move_{at}"), moved), (format!("change_{at}"), change)]
        });
        let last = self
            .last
            .into_iter()
            .flat_map(|(moved, gradient)| [("move".into(), moved), ("gradient".into(), gradient)]);
        pairs.chain(last).try_for_each(|(name, tensor)| step.set_state(&name, tensor))
    }

    fn learn(&mut self, gradient: &Tensor, history_size: usize) -> Result<()> {
        let Some((moved, before)) = &self.last else { return Ok(()) };
        let change = (gradient - before)?;
        let curvature = dot(moved, &change)?;
        if curvature > 1e-10 {
            self.pairs.push((moved.clone(), change, curvature));
            self.pairs.drain(..self.pairs.len().saturating_sub(history_size));
        }
        Ok(())
    }

    /// Minus the gradient times the estimate of the inverse Hessian, by one pass back and one forth.
    fn direction(&self, gradient: &Tensor) -> Result<Tensor> {
        let (mut direction, mut shares) = ((-gradient)?, Vec::new());
        for (moved, change, curvature) in self.pairs.iter().rev() {
            shares.push(dot(moved, &direction)? / curvature);
            direction = plus_times(&direction, change, -shares[shares.len() - 1])?;
        }
        if let Some((_, change, curvature)) = self.pairs.last() {
            direction = (direction * (curvature / dot(change, change)?))?;
        }
        for ((moved, change, curvature), share) in self.pairs.iter().zip(shares.iter().rev()) {
            direction = plus_times(&direction, moved, share - dot(change, &direction)? / curvature)?;
        }
        Ok(direction)
    }
}

struct Line {
    origin: Tensor,
    direction: Tensor,
}

#[derive(Clone)]
struct Point {
    length: f64,
    loss: f64,
    slope: f64,
    gradient: Tensor,
}

impl Line {
    fn go(&self, step: &mut OptimizerStep<'_>, length: f64) -> Result<()> {
        let (all, mut start) = (plus_times(&self.origin, &self.direction, length)?, 0);
        for param in step.params() {
            let count = param.weight().numel().size()?;
            param.set_weight(all.narrow(0, start, count)?.reshape(param.weight().shape()))?;
            start += count;
        }
        Ok(())
    }

    fn probe(
        &self,
        step: &mut OptimizerStep<'_>,
        length: f64,
        evaluations_left: &mut usize,
    ) -> Result<Point> {
        self.go(step, length)?;
        *evaluations_left = evaluations_left.saturating_sub(1);
        let (loss, gradient) = (step.evaluate()?, joined(step, ParamStep::grad)?);
        Ok(Point { length, loss, slope: dot(&gradient, &self.direction)?, gradient })
    }

    /// Goes to a point where the loss has fallen enough and its slope has flattened: the strong Wolfe conditions.
    fn search(
        &self,
        step: &mut OptimizerStep<'_>,
        start: &Point,
        first: f64,
        left: &mut usize,
    ) -> Result<Point> {
        // A loss that is NaN has gone too far too.
        let falls = |it: &Point| it.loss <= start.loss + 1e-4 * it.length * start.slope;
        let is_level = |it: &Point| it.slope.abs() <= -0.9 * start.slope;
        let (mut behind, mut ahead, mut strides) = (start.clone(), self.probe(step, first, &mut 0)?, 0);

        // Longer and longer strides, until two points have such a one between them.
        let mut is_found = false;
        while *left > 0 && falls(&ahead) && (strides < 2 || ahead.loss < behind.loss) {
            is_found = is_level(&ahead);
            if is_found || ahead.slope >= 0.0 {
                break;
            }
            let limits = [ahead.length + 0.01 * (ahead.length - behind.length), ahead.length * 10.0];
            let next = self.probe(step, lowest_of_cubic(&behind, &ahead, limits), left)?;
            (behind, ahead, strides) = (if *left == 0 { start.clone() } else { ahead }, next, strides + 1);
        }
        let (mut low, mut high) =
            if is_found || ahead.loss < behind.loss { (ahead, behind) } else { (behind, ahead) };

        let (reach, mut was_near_end) = (largest(&self.direction)?, false);
        while !is_found && *left > 0 && (high.length - low.length).abs() * reach >= 1e-9 {
            let ends @ [near, far] = [low.length.min(high.length), low.length.max(high.length)];
            let (guess, margin) = (lowest_of_cubic(&low, &high, ends), 0.1 * (far - near));
            let inner = guess.clamp(near + margin, far - margin);
            // One guess near an end is trusted, but not two in a row.
            was_near_end = inner != guess && !was_near_end && near < guess && guess < far;
            let point = self.probe(step, if was_near_end { guess } else { inner }, left)?;
            if falls(&point) && point.loss < low.loss {
                is_found = is_level(&point);
                let has_passed = point.slope * (high.length - low.length) >= 0.0;
                (low, high) = (point, if has_passed { low } else { high });
            } else {
                (low, high) = if point.loss < low.loss { (point, low) } else { (low, point) };
            }
        }
        *left = left.saturating_sub(1);
        self.go(step, low.length).map(|()| low)
    }
}

/// Where the cubic that has both points' losses and slopes is lowest, within `limits`. If it has no such place, their middle.
fn lowest_of_cubic(a: &Point, b: &Point, [least, most]: [f64; 2]) -> f64 {
    let (a, b) = if a.length <= b.length { (a, b) } else { (b, a) };
    let bend = a.slope + b.slope - 3.0 * (a.loss - b.loss) / (a.length - b.length);
    let root = (bend * bend - a.slope * b.slope).sqrt();
    let lowest =
        b.length - (b.length - a.length) * (b.slope + root - bend) / (b.slope - a.slope + 2.0 * root);
    if lowest.is_nan() { (least + most) / 2.0 } else { lowest.max(least).min(most) }
}
