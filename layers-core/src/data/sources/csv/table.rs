//! A CSV file once it is read, and the datasets that it gives.

use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::columns::{Columns, Encoding};
use super::labels::{Classes, LabelColumn};
use super::number::is_missing;
use crate::Tensor;
use crate::data::digest::Content;
use crate::data::meaning::Meaning;
use crate::data::overlap::{Ids, Source};
use crate::data::place::Place;
use crate::data::plan::{Fact, Held};
use crate::data::sources::store::{Store, unreadable};
use crate::data::{Pipeline, Samples};
use crate::error::{Result, bail, ensure};

/// The rows of a CSV file, from [`Csv::read`](super::Csv::read). Its datasets all have random access.
#[derive(Clone)]
pub struct Table(Arc<Parsed>);

pub(super) struct Parsed {
    pub(super) path: PathBuf,
    pub(super) feature_names: Vec<String>,
    pub(super) columns: Arc<Columns>,
    /// For each categorical feature, the code of each number in the records.
    pub(super) codes: Vec<Vec<u32>>,
    pub(super) has_header: bool,
    pub(super) labels: Vec<LabelColumn>,
    /// For each row, its features as `f32` or as a category's `u32`, and then each label's spelling as `u32` and value as `f32`.
    pub(super) records: Store,
    pub(super) lines: Vec<usize>,
    /// Empty without an id.
    pub(super) ids: Vec<String>,
    /// Whether several rows have one.
    pub(super) shares_ids: bool,
    /// Empty without a group, a time or a gap.
    pub(super) places: Vec<Place>,
    /// A checksum of where rows were dropped, if any were.
    pub(super) left_out: Option<u32>,
    /// Why windows would be wrong, and what to do.
    pub(super) series_fault: Option<Arc<str>>,
    pub(super) is_newest_first: bool,
    /// A label that is also a feature.
    pub(super) label_in_input: Option<Arc<str>>,
    pub(super) dropped: usize,
    pub(super) checksum: u32,
}

impl Parsed {
    /// `count` of the four-byte fields of a row.
    fn fields(&self, row: usize, first: usize, count: usize) -> Result<std::borrow::Cow<'_, [u8]>> {
        let width = self.feature_names.len() + 2 * self.labels.len();
        self.records.read(4 * (row * width + first), 4 * count).map_err(unreadable)
    }

    fn features(&self, row: usize) -> Result<Tensor> {
        ensure!(
            !self.codes.is_empty(),
            Data,
            "{}: no column is left as a feature; `zip` its `labels()` or `targets()` with the inputs",
            self.path.display()
        );
        let (fields, mut values) =
            (self.fields(row, 0, self.codes.len())?, Vec::with_capacity(self.codes.len()));
        for ((field, feature), codes) in
            fields.as_chunks().0.iter().zip(&self.columns.features).zip(&self.codes)
        {
            let code = || codes[u32::from_le_bytes(*field) as usize];
            match feature.encoding {
                Encoding::Number => values.push(f32::from_le_bytes(*field)),
                Encoding::Ordinal => values.push(code() as f32),
                Encoding::OneHot => {
                    let start = values.len();
                    values.resize(start + feature.width(), 0.0);
                    values.get_mut(start + code() as usize).into_iter().for_each(|hot| *hot = 1.0);
                }
            }
        }
        let count = values.len();
        Ok(Tensor::from_vec(values, [count])?.with_columns(Some(self.columns.clone())))
    }

    /// The names that tell this table's features from those of one with other categories.
    fn meant_features(&self) -> Vec<String> {
        let is_named = self.has_header || self.codes.iter().any(|it| !it.is_empty());
        if is_named { self.columns.meant_features() } else { Vec::new() }
    }

    fn targets(&self, row: usize) -> Result<Tensor> {
        let fields = self.fields(row, self.feature_names.len(), 2 * self.labels.len())?;
        let values = fields.as_chunks().0.iter().skip(1).step_by(2).map(|bytes| f32::from_le_bytes(*bytes));
        Tensor::from_vec(values.collect(), [self.labels.len()])
    }

    fn labels(&self) -> Result<&[LabelColumn]> {
        let path = self.path.display();
        ensure!(
            !self.labels.is_empty(),
            Data,
            "{path} was read without labels; name their column with `label`"
        );
        Ok(&self.labels)
    }

    fn classes(&self) -> Result<&Classes> {
        let path = self.path.display();
        match self.labels()? {
            [LabelColumn { classes: Ok(classes), .. }] => Ok(classes),
            [LabelColumn { classes: Err(reason), .. }] => {
                bail!(Data, "{path}: the labels are not classes, as {reason}")
            }
            several => bail!(
                Data,
                "{path}: `classification` expects one column of labels, but `label` named {}; name one, or use \
                 `regression`",
                several.len()
            ),
        }
    }

    fn class(&self, row: usize) -> Result<i64> {
        let spelling = u32::from_le_bytes(self.fields(row, self.feature_names.len(), 1)?.as_chunks().0[0]);
        Ok(self.classes()?.1[spelling as usize])
    }
}

impl Ids for Parsed {
    fn id(&self, row: usize) -> &str {
        &self.ids[row]
    }

    fn values(&self, row: usize) -> Result<Vec<u8>> {
        let mut values =
            if self.codes.is_empty() { Vec::new() } else { self.features(row)?.to_le_bytes()?.to_vec() };
        // Text has no value, and the number of its spelling differs between files.
        match &self.labels[..] {
            [LabelColumn { not_numbers: Some(_), classes: Ok(_), .. }] => {
                values.extend(self.class(row)?.to_le_bytes())
            }
            _ => values.extend(self.targets(row)?.to_le_bytes()?.iter()),
        }
        values.extend(
            self.places.get(row).and_then(|it| it.span).into_iter().flat_map(|[time, _]| time.to_bytes()),
        );
        Ok(values)
    }
}

#[located]
impl Table {
    pub(super) fn new(parsed: Parsed) -> Self {
        Self(Arc::new(parsed))
    }

    /// The number of rows.
    pub fn size(&self) -> usize {
        self.0.lines.len()
    }

    /// The number of rows that [`drop_missing`](super::Csv::drop_missing) left out.
    pub fn dropped(&self) -> usize {
        self.0.dropped
    }

    /// The columns that make up a sample's input, as the header spells them.
    pub fn feature_names(&self) -> &[String] {
        &self.0.feature_names
    }

    /// How the features were read, for a model to keep and for [`with_columns`](super::Csv::with_columns).
    pub fn columns(&self) -> &Columns {
        &self.0.columns
    }

    /// Each row's [`id`](super::Csv::id), or else its line in the file. `zip` it with another of this table's datasets.
    pub fn ids(&self) -> Pipeline<String> {
        self.dataset(None, |parsed, row| {
            Ok(parsed.ids.get(row).cloned().unwrap_or_else(|| parsed.lines[row].to_string()))
        })
    }

    /// The names of the classes, or `None` if the labels are quantities, in doubt, or not one column.
    ///
    /// Text is sorted. Whole numbers from 0 to 999 are their own classes, and others are sorted. Labels
    /// are quantities if one has a fraction, or if over 50 numbers occur in under 5 rows each on average.
    pub fn classes(&self) -> Option<&[String]> {
        self.0.columns.classes()
    }

    /// Each row's features, as `f32` of `[features]`.
    pub fn features(&self) -> Pipeline<Tensor> {
        self.labelled(self.dataset(None, Parsed::features), Held::Feature)
    }

    /// Each row's features, and its label as an index into [`classes`](Self::classes).
    pub fn classification(&self) -> Result<Pipeline<(Tensor, i64)>> {
        Ok(self.labelled(
            self.dataset(Some(self.0.classes()?), |parsed, row| {
                Ok((parsed.features(row)?, parsed.class(row)?))
            }),
            Held::Both,
        ))
    }

    /// Each row's features, and its labels as `f32` of `[labels]`, the shape that `Linear(n, labels)` gives.
    pub fn regression(&self) -> Result<Pipeline<(Tensor, Tensor)>> {
        Ok(self.labelled(
            self.with_targets(|parsed, row| Ok((parsed.features(row)?, parsed.targets(row)?)))?,
            Held::Both,
        ))
    }

    /// The labels of [`classification`](Self::classification) alone, to `zip` with inputs from elsewhere.
    pub fn labels(&self) -> Result<Pipeline<i64>> {
        Ok(self.labelled(self.dataset(Some(self.0.classes()?), Parsed::class), Held::Label))
    }

    /// The labels of [`regression`](Self::regression) alone.
    pub fn targets(&self) -> Result<Pipeline<Tensor>> {
        Ok(self.labelled(self.with_targets(Parsed::targets)?, Held::Label))
    }

    fn with_targets<T: Send + 'static>(&self, get: fn(&Parsed, usize) -> Result<T>) -> Result<Pipeline<T>> {
        if let Some(reason) = self.0.labels()?.iter().find_map(|it| it.not_numbers.as_ref()) {
            let path = self.0.path.display();
            bail!(Data, "{path}: the labels are not numbers, as {reason}");
        }
        if let Some(reason) = self.0.labels.iter().find_map(|it| it.rounding.as_ref()) {
            bail!(Data, "{}: {reason}", self.0.path.display());
        }
        let rows = self.dataset(None, get);
        let meaning =
            Meaning::default().with_features(&self.0.meant_features()).with_targets(self.0.columns.labels());
        Ok(Pipeline::adapt("Csv", rows, move |samples, _| Ok(samples.meaning(&meaning))))
    }

    /// Notes a label that is also a feature.
    fn labelled<T: Send + 'static>(&self, items: Pipeline<T>, held: Held) -> Pipeline<T> {
        let Some(name) = self.0.label_in_input.clone() else { return items };
        Pipeline::adapt("Csv", items, move |mut samples, _| {
            samples.plan.twofold_column = Some((name.clone(), held));
            Ok(samples)
        })
    }

    fn dataset<T: Send + 'static>(
        &self,
        classes: Option<&Classes>,
        get: impl Fn(&Parsed, usize) -> Result<T> + Copy + Send + Sync + 'static,
    ) -> Pipeline<T> {
        let parsed = self.0.clone();
        let (names, of_spelling) = classes.cloned().unwrap_or_default();
        // Numbered classes fill the gaps between those that occur, and one that is listed keeps its place.
        let occurring: HashSet<i64> = of_spelling.iter().copied().collect();
        let is_meant = |(class, name): &(usize, String)| {
            occurring.contains(&(*class as i64)) || *name != class.to_string()
        };
        let meaning = Meaning::default().with_classes(names.into_iter().enumerate().filter(is_meant));
        let meaning = meaning.with_features(&parsed.meant_features());
        // The checksum covers each label's spelling, but not which class that is, and likewise for categories.
        let held = parsed.clone();
        let content = Content::new(move |digest| {
            of_spelling.into_iter().for_each(|class| digest.add_integer(class));
            held.codes.iter().flatten().for_each(|code| digest.add_integer((*code).into()));
            for Place { group, span, .. } in &held.places {
                group.iter().for_each(|group| digest.add_bytes(&group.to_le_bytes()));
                span.iter().for_each(|[time, _]| digest.add_bytes(&time.to_bytes()));
            }
            Some(())
        });
        Pipeline::source("Csv", move |_| {
            let rows = parsed.clone();
            let mut samples = Samples::indexed(parsed.lines.len(), move |row| get(&rows, row));
            let Place { group, span, .. } = parsed.places.first().copied().unwrap_or_default();
            samples.plan = (samples.plan.with_if(group.is_some(), Fact::Grouped, "Csv::group"))
                .with_if(span.is_some(), Fact::Timed, "Csv::time")
                .with_if(parsed.is_newest_first, Fact::NewestFirst, "Csv")
                .with_if(parsed.shares_ids, Fact::SharedIds, "Csv::id");
            (samples.plan.series_fault, samples.plan.left_out) =
                (parsed.series_fault.clone(), parsed.left_out);
            let rows = parsed.clone();
            let samples = samples.with_origins(move |row, origin| {
                origin.place = rows.places.get(row).copied().unwrap_or(origin.place);
                let id = rows.ids.get(row).filter(|id| !is_missing(id));
                origin.place.id = id.map(|id| Place::group_of(id));
            });
            let mut samples = samples.holding(&content).meaning(&meaning);
            // All the datasets of a table have the same rows, whatever their labels.
            let ids = (!parsed.ids.is_empty()).then(|| parsed.clone() as _);
            samples.plan.sources =
                vec![Source { contents: vec![Content::as_named()], ids, ..Source::default() }];
            Ok(samples.named(format_args!("Csv#{:08x}", parsed.checksum)))
        })
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = f.debug_struct("Table");
        table.field("size", &self.size()).field("features", &self.feature_names());
        table.field("classes", &self.classes()).finish()
    }
}
