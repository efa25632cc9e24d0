//! A line of the tables: what to run in each framework, and on what.

use layers_core::prelude::*;

pub struct Entry {
    /// The public names that it covers, with spaces between. After a `/` comes what sets this entry apart.
    pub label: &'static str,
    /// The inputs, with commas between. Each lists its axes, as numbers or fields of [`Sizes`], and then may say
    /// what it holds: `+` is numbers between 0 and 1, `=` is the same with no gradient, `?` is a mask, and `<c` is
    /// indices below `c`. The default is normal numbers.
    pub inputs: &'static str,
    pub subject: Subject,
    /// Python, in which `s` is the sizes and `x`, `y`, `z` are the inputs.
    pub pytorch: &'static str,
}

#[derive(Clone, Copy)]
pub enum Subject {
    Function(Function),
    /// A function that has no gradient.
    Inert(Function),
    /// It is in evaluation mode, unless gradients are taken.
    Layer(Layer),
    /// A layer that does nothing in evaluation mode.
    TrainingLayer(Layer),
    /// An optimizer's step, from gradients that are at hand.
    Update(Learner),
    /// A forward pass, a backward pass and an optimizer's step.
    Training(Learner),
}

pub type Function = fn(&[Tensor], &Sizes) -> Result<Vec<Tensor>>;
type Layer = fn(&Sizes) -> Box<dyn Forward>;
type Learner = fn(&Sizes) -> (Box<dyn Forward>, Box<dyn Optimizer>);

#[derive(serde::Serialize)]
pub struct Sizes {
    /// The rows and columns of a matrix.
    pub r: usize,
    pub c: usize,
    /// The side of a matrix in a product.
    pub p: usize,
    /// A batch of images, and their channels.
    pub n: usize,
    pub k: usize,
    /// The side of an image in one, two and three dimensions.
    pub l: usize,
    pub h: usize,
    pub v: usize,
    /// A batch of sequences, their length, and their width.
    pub b: usize,
    pub t: usize,
    pub d: usize,
    /// The rows of an embedding.
    pub e: usize,
}

/// Small ones measure the cost of a call, medium ones fit the second-level caches, and large ones do not.
pub const SIZES: [Sizes; 3] = [
    Sizes { r: 16, c: 64, p: 16, n: 2, k: 8, l: 64, h: 8, v: 4, b: 2, t: 8, d: 32, e: 1_000 },
    Sizes { r: 256, c: 512, p: 192, n: 4, k: 32, l: 784, h: 28, v: 8, b: 4, t: 48, d: 128, e: 20_000 },
    Sizes { r: 2048, c: 1536, p: 640, n: 8, k: 64, l: 3136, h: 56, v: 12, b: 8, t: 128, d: 256, e: 200_000 },
];

pub fn listed(outputs: &impl Tensors) -> Vec<Tensor> {
    let mut all = Vec::new();
    outputs.map_tensors(&mut |tensor| {
        all.push(tensor.clone());
        tensor.clone()
    });
    all
}

/// A table of functions, with the sizes as `$s`. A line with no Python reads the same in both languages.
macro_rules! functions {
    ($subject:ident, $s:ident: $($label:literal $inputs:literal [$($x:ident)*] $body:expr $(=> $pytorch:literal)?;)*) => {
        vec![$($crate::entry::Entry {
            label: $label,
            inputs: $inputs,
            subject: $crate::entry::Subject::$subject(|inputs, #[allow(unused_variables)] $s| {
                let [$($x),*] = inputs else { panic!("`{}` names other inputs than it lists", $label) };
                $body.map(|outputs| $crate::entry::listed(&outputs))
            }),
            pytorch: [$($pytorch,)? stringify!($body)][0],
        }),*]
    };
}

/// A table of layers, or of layers with their optimizers.
macro_rules! layers {
    ($subject:ident, $s:ident: $($label:literal $inputs:literal $($part:expr),+ => $pytorch:literal;)*) => {
        vec![$($crate::entry::Entry {
            label: $label,
            inputs: $inputs,
            subject: $crate::entry::Subject::$subject(|#[allow(unused_variables)] $s| ($(Box::new($part)),+)),
            pytorch: $pytorch,
        }),*]
    };
}

pub(crate) use {functions, layers};
