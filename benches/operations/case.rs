//! An entry at one dtype, size, layout and pass, and the choice of some among all of those.

use std::fmt;

use clap::ValueEnum;
use layers_core::prelude::*;
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::{Value, json};

use crate::entry::{Entry, SIZES, Sizes, Subject};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Precision {
    F32,
    Bf16,
    F16,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Size {
    Small,
    Medium,
    Large,
}

/// How the first input lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Layout {
    Contiguous,
    /// Images are channels-last, and the rest have their last two axes swapped.
    Transposed,
    /// Expanded along the first axis.
    Broadcast,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Pass {
    Forward,
    /// Forward, then the gradients of the inputs and the weights.
    Backward,
}

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub entry: &'a Entry,
    pub dtype: Precision,
    pub size: Size,
    pub layout: Layout,
    pub pass: Pass,
}

/// A tensor that is made with the shape `stored`, permuted by `order`, and expanded to `shape`.
#[derive(serde::Serialize)]
pub struct Input {
    pub stored: Vec<usize>,
    pub order: Vec<isize>,
    pub shape: Vec<usize>,
    pub holds: Holds,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
pub enum Holds {
    Normal,
    Fractions,
    Targets,
    Mask,
    Indices(usize),
}

impl Holds {
    pub fn has_gradient(self) -> bool {
        matches!(self, Self::Normal | Self::Fractions)
    }
}

impl<'a> Case<'a> {
    /// The combinations that make a difference to `entry`.
    pub fn all(entry: &'a Entry) -> Vec<Self> {
        let (dtype, size, layout, pass) = (Precision::F32, Size::Small, Layout::Contiguous, Pass::Forward);
        let inputs = Self { entry, dtype, size, layout, pass }.inputs();
        let (has_weights, passes) = match entry.subject {
            Subject::Function(_) => (false, Pass::value_variants()),
            Subject::Inert(_) => (false, &[Pass::Forward][..]),
            Subject::Layer(_) | Subject::TrainingLayer(_) => (true, Pass::value_variants()),
            Subject::Update(_) => (true, &[Pass::Forward][..]),
            Subject::Training(_) => (true, &[Pass::Backward][..]),
        };
        let has_floats = has_weights || inputs.iter().any(|input| input.holds.has_gradient());
        let has_layout = inputs.first().is_some_and(|input| input.shape.len() > 1);
        let mut all = Vec::new();
        for &dtype in if has_floats { Precision::value_variants() } else { &[Precision::F32] } {
            for &layout in if has_layout { Layout::value_variants() } else { &[Layout::Contiguous] } {
                for &size in Size::value_variants() {
                    all.extend(passes.iter().map(|&pass| Self { entry, dtype, size, layout, pass }));
                }
            }
        }
        all
    }

    pub fn sizes(&self) -> &'static Sizes {
        &SIZES[self.size as usize]
    }

    pub fn dtype(&self) -> DType {
        [DType::F32, DType::BF16, DType::F16, DType::F64][self.dtype as usize]
    }

    pub fn is_training(&self) -> bool {
        self.pass == Pass::Backward || !matches!(self.entry.subject, Subject::Layer(_))
    }

    pub fn inputs(&self) -> Vec<Input> {
        let sizes = json!(self.sizes());
        let size =
            |word: &str| word.parse().unwrap_or_else(|_| sizes[word].as_u64().expect("a size") as usize);
        let input = |(position, text): (usize, &str)| {
            let (axes, holds) = text.split_at(text.find(['+', '=', '?', '<']).unwrap_or(text.len()));
            let holds = match holds {
                "" => Holds::Normal,
                "+" => Holds::Fractions,
                "=" => Holds::Targets,
                "?" => Holds::Mask,
                bound => Holds::Indices(size(&bound[1..])),
            };
            let shape: Vec<usize> = axes.split_whitespace().map(size).collect();
            let (mut stored, mut order) = (shape.clone(), (0..).take(shape.len()).collect::<Vec<_>>());
            match if position == 0 { self.layout } else { Layout::Contiguous } {
                Layout::Contiguous => {}
                Layout::Broadcast => stored[0] = 1,
                Layout::Transposed => {
                    let moved = if axes.starts_with("n ") { 1 } else { shape.len() - 2 };
                    stored[moved..].rotate_left(1);
                    order[moved..].rotate_right(1);
                }
            }
            Input { stored, order, shape, holds }
        };
        self.entry.inputs.split_terminator(',').enumerate().map(input).collect()
    }

    /// What `pytorch.py` builds its side from.
    pub fn request(&self) -> Value {
        let subject = match self.entry.subject {
            Subject::Function(_) | Subject::Inert(_) => "function",
            Subject::Layer(_) | Subject::TrainingLayer(_) => "layer",
            Subject::Update(_) | Subject::Training(_) => "optimizer",
        };
        json!({
            "subject": subject,
            "code": self.entry.pytorch.replace(['&', '?'], ""),
            "sizes": self.sizes(),
            "inputs": self.inputs(),
            "dtype": word(&self.dtype),
            "backward": self.pass == Pass::Backward,
            "training": self.is_training(),
        })
    }

    pub fn traits(&self) -> [String; 4] {
        [word(&self.dtype), word(&self.size), word(&self.layout), word(&self.pass)]
    }

    /// All that [`Self::traits`] may give.
    pub fn words() -> Vec<String> {
        fn of<T: ValueEnum + fmt::Debug>() -> Vec<String> {
            T::value_variants().iter().map(word).collect()
        }
        [of::<Precision>(), of::<Size>(), of::<Layout>(), of::<Pass>()].concat()
    }
}

impl fmt::Display for Case<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} ({})", self.entry.label, self.traits().join(", "))
    }
}

fn word(value: &impl fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

/// Some of one entry's cases, as unlike each other as can be. Other entries have no effect on the choice.
pub fn sample(mut cases: Vec<Case>, count: usize, seed: u64) -> Vec<Case> {
    let label = cases.first().map_or("", |case| case.entry.label);
    let seed = label.bytes().fold(seed, |seed, byte| seed.wrapping_mul(257).wrapping_add(byte.into()));
    cases.shuffle(&mut StdRng::seed_from_u64(seed));
    let (mut chosen, mut seen) = (Vec::new(), Vec::new());
    for _ in 0..count.min(cases.len()) {
        let likeness = |&at: &usize| {
            let traits = cases[at].traits();
            seen.iter().filter(|&word| traits.contains(word)).count()
        };
        let case = cases.remove((0..cases.len()).min_by_key(likeness).expect("some are left"));
        seen.extend(case.traits());
        chosen.push(case);
    }
    chosen
}
