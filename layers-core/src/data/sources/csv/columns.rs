//! What a model must remember of its training file, to read new rows in the same way.

use std::any::Any;
use std::cell::LazyCell;
use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::data::meaning::Meaning;
use crate::error::{Result, ensure, err};
use crate::module::fingerprint;
use crate::module::preprocessing::{Cast, InputCheck, Preprocessing};
use crate::shape::Condition;
use crate::tensor::require;
use crate::{Cell, Forward, Tensor};

/// The columns of a [`Table`](super::Table), with their categories and classes.
///
/// As a field of a cell it is saved with the model, and is metadata in ONNX.
/// [`Csv::with_columns`](super::Csv::with_columns) reads new rows by it. A model that holds one refuses the rows of a table
/// with other columns or categories, unless the rows have been computed with.
#[derive(Cell, Clone, Debug, PartialEq, Serialize)]
pub struct Columns {
    #[cell(arg)]
    pub(super) features: Vec<Feature>,
    pub(super) labels: Vec<String>,
    pub(super) classes: Option<Vec<String>>,
    pub(super) id: Option<String>,
    pub(super) group: Option<String>,
    pub(super) time: Option<String>,
    pub(super) fill_missing: Option<f32>,
    /// `None` if no number showed the decimal mark.
    #[cell(arg, default)]
    pub(super) notation: Option<Notation>,
    /// The cells in a row of a file without a header, whose columns are known by their places.
    #[cell(default)]
    pub(super) cells: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Notation {
    pub(super) delimiter: char,
    pub(super) has_decimal_comma: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Feature {
    pub(super) name: String,
    pub(super) encoding: Encoding,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) categories: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Encoding {
    Number,
    OneHot,
    Ordinal,
}

impl Feature {
    pub(super) fn width(&self) -> usize {
        if self.encoding == Encoding::OneHot { self.categories.len() } else { 1 }
    }
}

impl Columns {
    /// The length of a row's features: one for each column, or for each category of a categorical one.
    pub fn width(&self) -> usize {
        self.features.iter().map(Feature::width).sum()
    }

    /// The name of each of those: the column's, or `column=category`.
    #[doc(alias = "get_feature_names_out")]
    pub fn input_names(&self) -> Vec<String> {
        let names = |Feature { name, encoding, categories }: &Feature| match encoding {
            Encoding::OneHot => categories.iter().map(|category| format!("{name}={category}")).collect(),
            _ => vec![name.clone()],
        };
        self.features.iter().flat_map(names).collect()
    }

    /// The sorted categories of a column, by its name in the header, or `None` if it has none.
    pub fn categories(&self, column: &str) -> Option<&[String]> {
        let feature = self.features.iter().find(|it| it.name == column && it.encoding != Encoding::Number);
        feature.map(|it| &it.categories[..])
    }

    /// The columns to predict, in the order of the targets.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// As [`Table::classes`](super::Table::classes).
    pub fn classes(&self) -> Option<&[String]> {
        self.classes.as_deref()
    }

    /// The column that [`Csv::id`](super::Csv::id) named.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }
}

/// It checks the width of its input and passes that on, so that a `Sequential` or a `chain` can begin with it.
#[located]
impl Forward for Columns {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let width = self.width();
        let misfit = || {
            err!(
                Shape,
                "it expects rows of {width} features, but got {}; read them with `Csv::with_columns`",
                x.shape()
            )
        };
        require(Condition::equal(x.dim(-1)?, width), misfit).map(|()| x.clone())
    }
}

impl Columns {
    /// The inputs' names, and then what each ordinal code stands for.
    pub(super) fn meant_features(&self) -> Vec<String> {
        let ordinal = self.features.iter().filter(|it| it.encoding == Encoding::Ordinal);
        let codes =
            ordinal.flat_map(|it| it.categories.iter().map(|category| format!("{}={category}", it.name)));
        self.input_names().into_iter().chain(codes).collect()
    }

    fn meaning_of_features(&self) -> Meaning {
        // A file without a header has numbers for names, which say nothing.
        let is_named = self.features.iter().any(|it| it.name.parse::<usize>().is_err());
        Meaning::default().with_features(&if is_named { self.meant_features() } else { Vec::new() })
    }

    pub(in crate::data) fn meaning_of_samples(&self) -> Meaning {
        let classes = self.classes.iter().flatten().cloned().enumerate();
        self.meaning_of_features().with_classes(classes).with_targets(&self.labels)
    }
}

impl Preprocessing for Columns {
    fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(self)
    }

    /// It leaves out what only helps to read a file.
    fn meaning(&self) -> Option<u64> {
        Some(fingerprint(&Self { id: None, group: None, time: None, notation: None, ..self.clone() }))
    }

    fn for_a_plan(&self) -> Option<InputCheck> {
        Some(Box::new(self.clone()))
    }

    fn has_names_of(&self, other: &dyn Any) -> bool {
        let Some(other) = other.downcast_ref::<Self>().filter(|it| it.features.len() == self.features.len())
        else {
            return false;
        };
        let names = LazyCell::new(|| HashSet::<&str>::from_iter(self.features.iter().map(|it| &*it.name)));
        // This runs in each call, and another table mostly differs in its first name.
        let is_known = |name: &str| self.features.iter().any(|it| it.name == name);
        other.features == self.features
            || (other.features.first().is_some_and(|it| is_known(&it.name))
                && other.features.iter().all(|it| names.contains(&*it.name)))
    }

    fn require_read_alike(&self, other: &dyn Any) -> Result<()> {
        if let Some(other) = other.downcast_ref::<Self>().filter(|it| it.features == self.features)
            && let Some((own, given)) = self.fill_missing.zip(other.fill_missing)
        {
            ensure!(
                own.to_bits() == given.to_bits(),
                Data,
                "the model was trained with missing values as {own}, but its input has them as {given}; read it with \
                 `with_columns` and no `fill_missing`"
            );
        }
        // Rows of another width fail at the first layer, unless they are for another part of the model.
        match other
            .downcast_ref::<Self>()
            .filter(|it| it.features != self.features && it.width() == self.width())
        {
            Some(other) => {
                let [own, other] = [self, other].map(Self::meaning_of_features);
                own.require_same(&other, ["the model", "its input"]).map(drop)
            }
            None => Ok(()),
        }
    }
}

inventory::submit!(Cast::to::<Columns>());
