//! Checks a function's second derivatives: in `f64` against finite differences, and in `f32` against `f64`.

use std::panic::Location;

use layers_core::prelude::*;

use crate::common::as_f64;

const STEP: f64 = 1e-6;

type Run = Box<dyn Fn(&dyn Module, &[Tensor]) -> Result<Tensor>>;

/// The inputs are parameters too, so that one gradient covers them and the weights.
type Point = (Vec<Param>, Box<dyn Module>);

/// A tensor for each of some parameters of a [`Point`], by path.
type Direction = IndexMap<String, Tensor>;

pub struct Case {
    place: &'static Location<'static>,
    cell: Box<dyn Module>,
    shapes: Vec<Shape>,
    run: Run,
}

/// A cell, called as `run` says on normal inputs of `shapes`.
#[track_caller]
pub fn cell<M: Module>(cell: M, shapes: &[&[usize]], run: fn(&M, &[Tensor]) -> Result<Tensor>) -> Case {
    Case::new(Box::new(cell), shapes, Box::new(move |cell, x| run(cell.downcast_ref().unwrap(), x)))
}

#[track_caller]
pub fn layer(layer: impl Forward, shape: &[usize]) -> Case {
    cell(layer, &[shape], |layer, x| layer.call(&x[0]))
}

#[track_caller]
pub fn function(shapes: &[&[usize]], run: fn(&[Tensor]) -> Result<Tensor>) -> Case {
    Case::new(Box::new(Identity), shapes, Box::new(move |_, x| run(x)))
}

/// A function of one `[2, 3, 4]`.
#[track_caller]
pub fn unary(run: fn(&Tensor) -> Result<Tensor>) -> Case {
    Case::new(Box::new(Identity), &[&[2, 3, 4]], Box::new(move |_, x| run(&x[0])))
}

/// Fails with the line of each case that is wrong.
pub fn check(cases: &[Case]) {
    let failure = |case: &Case| case.check().err().map(|error| format!("{}: {error}", case.place));
    let failures: Vec<String> = cases.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

impl Case {
    #[track_caller]
    fn new(cell: Box<dyn Module>, shapes: &[&[usize]], run: Run) -> Self {
        Self { place: Location::caller(), cell, shapes: shapes.iter().map(|&it| it.into()).collect(), run }
    }

    pub fn eval(mut self) -> Self {
        self.cell.eval();
        self
    }

    fn check(&self) -> Result<()> {
        let start = self.point(DType::F32)?;
        for (role, prefix) in [("inputs", "0."), ("weights", "1.")] {
            let mut direction = Direction::new();
            for (path, param) in start.named_parameters().into_iter().filter(|it| it.0.starts_with(prefix)) {
                direction.insert(path, Tensor::randn(param.shape())?.to_dtype(DType::F64)?);
            }
            if direction.is_empty() {
                continue;
            }
            let [ahead, behind] = [STEP, -STEP].map(|step| self.moved(&direction, step));
            let ((ahead, behind), by_inputs) = ((ahead?, behind?), role == "inputs");
            let slopes: Vec<f64> = ahead.iter().zip(behind).map(|(a, b)| (a - b) / (2.0 * STEP)).collect();
            let wide = self.slopes(DType::F64, &direction, by_inputs)?;
            compare(&format!("f64 by the {role}"), &wide, &slopes, 1e-7)?;
            compare(
                &format!("f32 by the {role}"),
                &self.slopes(DType::F32, &direction, by_inputs)?,
                &wide,
                1e-4,
            )?;
        }
        let stand_ins: Vec<Tensor> = self.shapes.iter().map(Tensor::symbolic).collect();
        let symbolic = grad(&stand_ins, |x| grad(&x.clone(), |x| self.loss(&start, x))?[0].sum(..))?;
        assert!(symbolic.iter().map(Tensor::shape).eq(self.shapes.iter().cloned()), "{}", self.place);
        Ok(())
    }

    /// Always the same values and dropout masks. No weight is left at 0 or 1, which would hide a missing factor.
    fn point(&self, dtype: DType) -> Result<Point> {
        seed(1);
        let inputs = self.shapes.iter().map(|shape| Param::new(shape, Init::normal(0.0, 1.0)));
        let mut point = (inputs.collect::<Vec<_>>(), self.cell.duplicate());
        for param in point.1.named_parameters().values() {
            param.set(&(Tensor::rand(param.shape())? - 0.5)?)?;
        }
        for buffer in point.1.named_buffers().values().filter(|it| it.dtype().is_float()) {
            buffer.set(&(Tensor::rand(buffer.shape())? + 0.5)?)?;
        }
        // Filled as `f32`, so that both dtypes hold the same numbers.
        point.state_dict()?;
        point.set_dtype(dtype)?;
        Ok(point)
    }

    /// Curved, and different for each element, so that even a linear function has a second derivative.
    fn loss(&self, point: &Point, inputs: &[Tensor]) -> Result<Tensor> {
        let output = (self.run)(&*point.1, inputs)?.flatten(0, -1)?;
        (&output + (Tensor::arange(output.numel())?.to_dtype(output.dtype())? + 1)?.sin()?)?.sin()?.sum(..)
    }

    /// The loss and its gradient, `step` along `direction`.
    fn moved(&self, direction: &Direction, step: f64) -> Result<Vec<f64>> {
        let point = self.point(DType::F64)?;
        for (path, param) in point.named_parameters().iter().filter(|it| direction.contains_key(it.0)) {
            param.set(&(param.tensor()? + (&direction[path] * step)?)?)?;
        }
        point.value_and_grad(|point| self.loss(point, &inputs(point)?)).map(listed)
    }

    /// How fast those change along `direction`.
    fn slopes(&self, dtype: DType, direction: &Direction, by_inputs: bool) -> Result<Vec<f64>> {
        let slope = |point: &Point| {
            let gradients = if by_inputs {
                grad(&inputs(point)?, |x| self.loss(point, x))?
            } else {
                let (_, found) = point.1.value_and_grad(|_| self.loss(point, &inputs(point)?))?;
                found.iter().map(|it| it.1.clone()).collect()
            };
            let terms =
                gradients.iter().zip(direction.values()).map(|(a, b)| (a * b.to_dtype(dtype)?)?.sum(..));
            Tensor::stack(&terms.collect::<Result<Vec<_>>>()?, 0)?.sum(..)
        };
        self.point(dtype)?.value_and_grad(slope).map(listed)
    }
}

fn inputs(point: &Point) -> Result<Vec<Tensor>> {
    point.0.iter().map(Param::tensor).collect()
}

fn listed((value, gradients): (Tensor, Gradients)) -> Vec<f64> {
    as_f64(&value).into_iter().chain(gradients.iter().flat_map(|it| as_f64(it.1))).collect()
}

/// `tolerance` is a share of the largest expected value, which must not be next to nothing.
fn compare(what: &str, found: &[f64], expected: &[f64], tolerance: f64) -> Result<()> {
    let scale = expected.iter().fold(0.0, |most, it| it.abs().max(most));
    if found.len() != expected.len() || scale < 1e-3 {
        return Err(Error::other(format!(
            "{what}: {} values for {}, up to {scale}",
            found.len(),
            expected.len()
        )));
    }
    let is_near = |at: &usize| (found[*at] - expected[*at]).abs() <= tolerance * scale;
    let wrong = (0..found.len()).find(|at| !is_near(at));
    wrong.map_or(Ok(()), |at| {
        Err(Error::other(format!("{what}: value {at} is {}, not {}", found[at], expected[at])))
    })
}
