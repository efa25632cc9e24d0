//! Our side of a case. `pytorch.py` does the same.

use std::hint::black_box;

use layers_core::prelude::*;

use crate::case::{Case, Holds, Input, Pass};
use crate::entry::Subject;
use crate::timing::Step;

/// A step that has run once, and the shapes of its outputs, for comparison with PyTorch's.
pub fn build(case: &Case) -> Result<(Step, String)> {
    seed(0);
    let (sizes, listed, is_backward) = (case.sizes(), case.inputs(), case.pass == Pass::Backward);
    let inputs = listed.iter().map(|input| make(input, case.dtype())).collect::<Result<Vec<_>>>()?;
    let varied = listed.iter().take_while(|input| input.holds.has_gradient()).count();
    let prepared = |mut layer: Box<dyn Forward>| {
        layer.set_dtype(case.dtype())?;
        if !case.is_training() {
            layer.eval();
        }
        let output = layer.call(&inputs[0])?;
        Ok::<_, Error>((layer, output))
    };
    let (mut step, outputs) = match case.entry.subject {
        Subject::Function(function) | Subject::Inert(function) => {
            function_step(move |inputs| function(inputs, sizes), inputs, varied, is_backward)?
        }
        Subject::Layer(layer) | Subject::TrainingLayer(layer) => {
            let (layer, output) = prepared(layer(sizes))?;
            if is_backward && layer.parameter_count() > 0 {
                let input = (varied > 0).then(|| Param::from_tensor(&inputs[0])).transpose()?;
                let (model, seed) = (Model { layer, input }, Seed::of(&output)?);
                (fallible(move || model.gradients(&inputs[0], &seed)), vec![output])
            } else {
                function_step(move |inputs| Ok(vec![layer.call(&inputs[0])?]), inputs, varied, is_backward)?
            }
        }
        Subject::Update(learner) | Subject::Training(learner) => {
            let (layer, mut optimizer) = learner(sizes);
            let (layer, output) = prepared(layer)?;
            let (mut model, seed) = (Model { layer, input: None }, Seed::of(&output)?);
            let kept = (!is_backward).then(|| model.gradients(&inputs[0], &seed)).transpose()?;
            let step = fallible(move || match &kept {
                Some(gradients) => optimizer.step(&mut model, gradients),
                None => model.gradients(&inputs[0], &seed).and_then(|it| optimizer.step(&mut model, &it)),
            });
            (step, vec![output])
        }
    };
    step()?;
    let shapes = outputs.iter().map(Tensor::sizes).collect::<Result<Vec<_>>>()?;
    Ok((Box::new(move || step().expect("it has run before")), format!("{shapes:?}")))
}

type Fallible = Box<dyn FnMut() -> Result<()>>;

fn fallible<T>(mut step: impl FnMut() -> Result<T> + 'static) -> Fallible {
    Box::new(move || step().map(|result| drop(black_box(result))))
}

/// The first `varied` inputs get gradients.
fn function_step(
    function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + 'static,
    mut inputs: Vec<Tensor>,
    varied: usize,
    is_backward: bool,
) -> Result<(Fallible, Vec<Tensor>)> {
    let outputs = function(&inputs)?;
    if !is_backward {
        return Ok((fallible(move || function(&inputs)), outputs));
    }
    let floats = |mut all: Vec<Tensor>| {
        all.retain(|it| it.dtype().is_float());
        all
    };
    let seeds = floats(outputs.clone()).iter().map(|it| Ok(Seed::of(it)?.0)).collect::<Result<Vec<_>>>()?;
    let fixed = inputs.split_off(varied);
    let step = move || vjp(&inputs, &seeds, |inputs| function(&[&inputs[..], &fixed].concat()).map(floats));
    Ok((fallible(step), outputs))
}

fn make(Input { stored, order, shape, holds }: &Input, dtype: DType) -> Result<Tensor> {
    let uniform = || Tensor::rand(&stored[..]);
    let values = match *holds {
        Holds::Normal => Tensor::randn(&stored[..])?.to_dtype(dtype),
        Holds::Fractions | Holds::Targets => ((uniform()? * 0.8)? + 0.1)?.to_dtype(dtype),
        Holds::Mask => uniform()?.lt(0.5),
        Holds::Indices(bound) => (uniform()? * bound)?.clamp_max(bound - 1)?.to_dtype(DType::I64),
    };
    values?.permute(&order[..])?.expand(&shape[..])
}

/// A layer whose input is a parameter, so that one backward pass gives the gradients of both.
#[derive(Cell)]
struct Model {
    layer: Box<dyn Forward>,
    input: Option<Param>,
}

impl Model {
    fn gradients(&self, fixed: &Tensor, seed: &Seed) -> Result<Gradients> {
        let loss = |it: &Self| {
            let input = it.input.as_ref().map_or_else(|| Ok(fixed.clone()), Param::tensor)?;
            Tensor::custom(seed.clone(), &[&it.layer.call(&input)?])
        };
        Ok(self.value_and_grad(loss)?.1)
    }
}

/// The gradient of an output. As an operation it is a loss that has this gradient and takes no time.
#[derive(Clone)]
struct Seed(Tensor);

impl Seed {
    /// It is dense, and lies in memory as the output does, like one that a next layer would give.
    fn of(output: &Tensor) -> Result<Self> {
        output.cos().map(Self)
    }
}

impl Operation for Seed {
    const NAME: &str = "seed";

    fn shape(&self, _: &[Shape]) -> Result<Shape> {
        Ok(Shape::default())
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Tensor> {
        inputs[0].new_full(Shape::default(), 0.0)
    }

    fn backward(&self, _: &[Tensor], _: &Tensor, _: &Tensor) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(self.0.clone())])
    }
}
