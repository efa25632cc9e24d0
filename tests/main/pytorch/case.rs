//! A case's layer or function, as a model from a list of tensors to a list of tensors.

use std::fmt::Debug;
use std::str::FromStr;
use std::sync::Arc;

use layers_core::prelude::*;

use super::fixture::Record;

/// The name of the case that runs every layer's text that no case before it has.
pub const ANY_LAYER: &str = "a layer's text";

type Run = Arc<dyn Fn(&dyn Module, &[Tensor], &Arguments) -> Result<Vec<Tensor>> + Send + Sync>;

/// The case's own cell is under the path `cell`.
#[derive(Cell)]
pub struct Model {
    cell: Box<dyn Module>,
    text: String,
    #[cell(skip)]
    run: Option<Run>,
}

impl Forward<Vec<Tensor>, Vec<Tensor>> for Model {
    fn forward(&self, inputs: &Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.run.as_ref().expect("a case is never loaded from a file")(
            &*self.cell,
            inputs,
            &Arguments(&self.text),
        )
    }
}

/// What a record's name has in brackets.
pub struct Arguments<'a>(&'a str);

impl Arguments<'_> {
    pub fn text(&self, position: usize) -> &str {
        self.0.split(['(', ',', ')']).nth(position + 1).expect("the name has so many arguments").trim()
    }

    pub fn get<T: FromStr<Err: Debug>>(&self, position: usize) -> T {
        self.text(position).to_lowercase().parse().unwrap()
    }

    /// Axes with spaces between.
    pub fn axes(&self, position: usize) -> Vec<isize> {
        self.text(position).split_whitespace().map(|axis| axis.parse().unwrap()).collect()
    }
}

type Read = fn(&str) -> Result<Box<dyn Module>>;

pub struct Case {
    pub name: &'static str,
    model: Model,
    read: Option<Read>,
    known_axes: Vec<isize>,
    pub is_sized_by_data: bool,
}

/// A cell, called as `run` says. The outputs are the tensors of what `run` gives, in order.
pub fn cell<M: Module, Out: Tensors>(
    name: &'static str,
    cell: M,
    run: fn(&M, &[Tensor]) -> Result<Out>,
) -> Case {
    Case::new(name, Box::new(cell), as_run(run))
}

/// The same, for the cells that the records' names are the texts of.
pub fn texts<M: Module, Out: Tensors>(name: &'static str, run: fn(&M, &[Tensor]) -> Result<Out>) -> Case {
    Case { read: Some(|text| text.parse()), ..Case::new(name, Box::new(Identity), as_run(run)) }
}

/// Layers of one input, from their texts.
pub fn any_layer() -> Case {
    let read = |text: &str| Ok(Box::new(Whole(text.parse()?)) as _);
    Case { read: Some(read), ..texts(ANY_LAYER, |layer: &Whole, x| layer.0.call(&x[0])) }
}

#[derive(Cell)]
struct Whole(#[cell(flatten)] Box<dyn Forward>);

fn as_run<M: Module, Out: Tensors>(run: fn(&M, &[Tensor]) -> Result<Out>) -> Run {
    Arc::new(move |cell, inputs, _| run(cell.downcast_ref().expect("the type is kept"), inputs).map(list))
}

/// A layer of one input.
pub fn layer(name: &'static str, layer: impl Forward) -> Case {
    cell(name, layer, |layer, x| layer.call(&x[0]))
}

/// A function with no weights.
pub fn function<Out: Tensors>(name: &'static str, run: fn(&[Tensor]) -> Result<Out>) -> Case {
    Case::new(name, Box::new(Identity), Arc::new(move |_, inputs, _| run(inputs).map(list)))
}

/// The same, with the arguments in the record's name.
pub fn family<Out: Tensors>(name: &'static str, run: fn(&[Tensor], &Arguments) -> Result<Out>) -> Case {
    Case::new(
        name,
        Box::new(Identity),
        Arc::new(move |_, inputs, arguments| run(inputs, arguments).map(list)),
    )
}

fn list(output: impl Tensors) -> Vec<Tensor> {
    let mut tensors = Vec::new();
    output.map_tensors(&mut |tensor| {
        tensors.push(tensor.clone());
        tensor.clone()
    });
    tensors
}

impl Case {
    fn new(name: &'static str, cell: Box<dyn Module>, run: Run) -> Self {
        let model = Model { cell, text: String::new(), run: Some(run) };
        Self { name, model, read: None, known_axes: Vec::new(), is_sized_by_data: false }
    }

    /// Allows an output sizes that do not follow from those of the inputs.
    pub fn sized_by_data(self) -> Self {
        Self { is_sized_by_data: true, ..self }
    }

    /// Runs the case in evaluation mode.
    pub fn eval(mut self) -> Self {
        self.model.eval();
        self
    }

    /// Keeps these axes of every input known in a symbolic call.
    pub fn known(self, axes: &[isize]) -> Self {
        Self { known_axes: axes.to_vec(), ..self }
    }

    /// A fresh model with the record's weights, which must be exactly those it has.
    pub fn model(&self, record: &Record) -> Result<Model> {
        let mut model = Model { text: record.text.clone(), ..self.model.duplicate() };
        if let Some(read) = self.read {
            model.cell = read(&record.text)?;
        }
        let (parameters, buffers) = (model.named_parameters(), model.named_buffers());
        let mut ours: Vec<&str> =
            parameters.keys().chain(buffers.keys()).map(|path| &path["cell.".len()..]).collect();
        ours.sort_unstable();
        if !ours.iter().eq(record.weights.keys()) {
            return Err(Error::other(format!(
                "the weights are {ours:?}, but PyTorch's are {:?}",
                record.weights.keys()
            )));
        }
        for (name, values) in &record.weights {
            let path = format!("cell.{name}");
            parameters.get(&path).map_or_else(|| buffers[&path].set(values), |weight| weight.set(values))?;
        }
        Ok(model)
    }

    /// Stand-ins for the record's inputs, and the values of their unknown sizes. Each size is unknown and
    /// has a name of its own, unless it is 1 or [`known`](Self::known).
    pub fn symbolic_inputs(&self, record: &Record) -> Result<(Vec<Tensor>, Bindings)> {
        let (mut inputs, mut bindings) = (Vec::new(), Bindings::new());
        for (position, input) in record.inputs.iter().enumerate() {
            let (sizes, ndims) = (input.sizes()?, input.ndims() as isize);
            let size = |(axis, &size): (isize, &usize)| {
                let known = size == 1 || self.known_axes.iter().any(|&it| it == axis || it + ndims == axis);
                if known { Dim::from(size) } else { Dim::from(format!("x{position}_{axis}").as_str()) }
            };
            let shape: Shape = (0..).zip(&sizes).map(size).collect();
            bindings = bindings.merge(&shape.bind(&sizes)?)?;
            inputs.push(Tensor::symbolic(shape).to_dtype(input.dtype())?);
        }
        Ok((inputs, bindings))
    }
}
