//! Finds the chosen columns in a header.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::Csv;
use super::columns::{Columns, Encoding};
use super::layout::ROW_NAMES;
use super::number::is_number;
use super::rows::Row;
use crate::data::names::{plain, some_of};
use crate::error::{Error, Result, bail, did_you_mean, ensure};

pub(super) struct Chosen<'a> {
    pub(super) names: &'a [String],
    pub(super) features: Vec<(usize, Encoding)>,
    pub(super) labels: Vec<usize>,
    pub(super) id: Option<usize>,
    pub(super) group: Option<usize>,
    pub(super) time: Option<usize>,
    pub(super) rounded: Vec<usize>,
    /// Columns without a name, where a value would otherwise be lost unnoticed.
    nameless: Vec<usize>,
    /// Whether the first column is left out only because it has no name.
    presumes_index: bool,
}

impl<'a> Chosen<'a> {
    pub(super) fn new(csv: &Csv, names: &'a [String]) -> Result<Self> {
        let mut alike = HashMap::<String, Vec<usize>>::new();
        names.iter().zip(0..).for_each(|(name, column)| alike.entry(plain(name)).or_default().push(column));
        let find = |name: &String| pick(names, name, alike.get(&plain(name)).map_or(&[], |it| it));
        let find_all = |wanted: &[String]| wanted.iter().map(find).collect::<Result<Vec<_>>>();
        let labels = Vec::from_iter(IndexSet::<usize>::from_iter(find_all(&csv.labels)?));
        // New rows need not have the id, group and time that the earlier table had.
        let find_one = |option, wanted: &[String], earlier: fn(&Columns) -> &Option<String>| {
            let found = find_all(wanted)?;
            if let Some(other) = found.iter().find(|it| **it != found[0]) {
                bail!(
                    Value,
                    "`{option}` takes one column, but got `{}` and `{}`; join them into one in the file, or name only one",
                    names[found[0]],
                    names[*other]
                );
            }
            Ok(found.first().copied().or_else(|| find(earlier(csv.columns.as_ref()?).as_ref()?).ok()))
        };
        let id = find_one("id", &csv.id, |it| &it.id)?;
        let group = find_one("group", &csv.group, |it| &it.group)?;
        let time = find_one("time", &csv.time, |it| &it.time)?;
        let (one_hot, ordinal) = (find_all(&csv.categorical)?, find_all(&csv.ordinal)?);
        let encoding = |column: &usize| match (one_hot.contains(column), ordinal.contains(column)) {
            (_, true) => Encoding::Ordinal,
            (true, _) => Encoding::OneHot,
            _ => Encoding::Number,
        };
        let mut ignored = find_all(&csv.ignored)?;
        if let Some(known) = &csv.columns {
            if let (Some(cells), Some(false)) = (known.cells, csv.header) {
                let lacks_only_last =
                    (names.len() + 1..=cells).all(|it| known.labels.contains(&it.to_string()));
                ensure!(
                    names.len() <= cells && lacks_only_last,
                    Data,
                    "it has {} columns where the earlier file had {cells}, and without a header only their places tell which \
                     they are; give it the same ones, with any label left empty",
                    names.len()
                );
            }
            ensure!(
                csv.features.as_ref().is_some_and(|it| it.len() == known.features.len())
                    && ignored.is_empty()
                    && one_hot.is_empty()
                    && ordinal.is_empty(),
                Value,
                "`with_columns` settles the features; leave out `features`, `ignore`, `categorical` and `ordinal`"
            );
        }
        let is_set_aside = |column: &usize| csv.features.is_none() && encoding(column) == Encoding::Number;
        ignored.extend([id, group, time].into_iter().flatten().filter(is_set_aside));
        let (mut features, mut nameless) = match &csv.features {
            Some(features) => (find_all(features)?, Vec::new()),
            None => (0..names.len()).filter(|it| !labels.contains(it)).partition(|it| !names[*it].is_empty()),
        };
        let mut taken = HashSet::new();
        // A feature that is missing may differ from a label only in its letter case.
        let is_only_label = |known: &Columns, name| {
            known.labels.contains(name) && known.features.iter().all(|it| it.name != *name)
        };
        let is_twice = |it: &&usize| {
            csv.columns
                .as_ref()
                .is_some_and(|known| !taken.insert(**it) || is_only_label(known, &names[**it]))
        };
        if let Some(twice) = features.iter().find(is_twice) {
            bail!(
                Data,
                "`{}` would stand for two of the earlier file's columns; give those different names",
                names[*twice]
            );
        }
        // pandas and R number the rows in a first column without a name, which pandas then reads as this.
        let is_index =
            |column: usize| csv.features.is_none() && names[column].split('.').next() == Some("Unnamed: 0");
        features.retain(|column| !ignored.contains(column) && !is_index(*column));
        let presumes_index = nameless.contains(&0) && !ignored.contains(&0) && !csv.has_row_names;
        nameless.retain(|column| *column > 0);
        // The past of a series is what its future is told from.
        if let Some(label) = labels.iter().copied().find(|label| features.contains(label) && time.is_none()) {
            bail!(
                Value,
                "`{}` is both the label and a feature; leave it out of the features, or for a forecast name the `time`",
                names[label]
            );
        }
        if let Some(column) = one_hot.iter().chain(&ordinal).find(|column| !features.contains(column)) {
            bail!(
                Value,
                "`{}` is listed as categorical, but is no feature; leave it out there",
                names[*column]
            );
        }
        ensure!(
            !(features.is_empty() && labels.is_empty()),
            Data,
            "no column is left as a feature, of {}",
            some_of(names)
        );
        let known = |at: usize| Some(csv.columns.as_ref()?.features[at].encoding);
        let features =
            features.into_iter().zip(0..).map(|(it, at)| (it, known(at).unwrap_or(encoding(&it)))).collect();
        let rounded = find_all(&csv.rounded)?;
        Ok(Self { names, features, labels, id, group, time, rounded, nameless, presumes_index })
    }

    pub(super) fn name(&self, column: usize) -> String {
        self.names[column].clone()
    }

    /// Requires a cell for each name, and no value without one.
    pub(super) fn check(&self, row: &Row, is_first: bool) -> Result<()> {
        let (line, expected) = (row.line, self.names.len());
        let (found, advice) = match row.len() < expected {
            true => (row.len(), "complete or remove the line"),
            false => (
                row.width().max(expected),
                "give the header a name for each column, or put quotes around a cell that holds the delimiter",
            ),
        };
        let row_names =
            if is_first && found == expected + 1 { format!("{ROW_NAMES}; if not, ") } else { String::new() };
        ensure!(
            found == expected,
            Data,
            "line {line}: expected {expected} cells, but it has {found}; {row_names}{advice}"
        );
        let is_quantity = |cell: &&str| {
            is_number(cell) && !cell.parse().is_ok_and(|it: f64| it >= 0.0 && it.fract() == 0.0)
        };
        if let Some(cell) = row.cell(0).filter(|_| self.presumes_index).filter(is_quantity) {
            bail!(
                Data,
                "line {line}, column 1: the column has no name, but `{cell:.40}` is no row's number; name it, or leave \
                 it out with `row_names(true)`"
            );
        }
        if let Some(column) = self.nameless.iter().find(|column| row.cell(**column) != Some("")) {
            bail!(
                Data,
                "line {line}, column {}: the column has no name; name it, or set `features`",
                column + 1
            );
        }
        Ok(())
    }

    /// Says where `error` is.
    pub(super) fn locate(&self, error: Error, line: usize, column: usize) -> Error {
        error.context(format_args!("line {line}, column {} (`{}`)", column + 1, self.names[column]))
    }
}

/// The column that is `wanted`, of those whose names are `alike`.
fn pick(names: &[String], wanted: &str, alike: &[usize]) -> Result<usize> {
    let exact: Vec<usize> = alike.iter().copied().filter(|column| names[*column] == wanted).collect();
    match *if exact.is_empty() { alike } else { &exact } {
        [column] => Ok(column),
        [] => {
            let hint = did_you_mean(wanted, names.iter().map(String::as_str));
            bail!(Data, "there is no column `{wanted}`, only {}{hint}", some_of(names))
        }
        [first, second, ..] => {
            bail!(Data, "columns {} and {} are both called `{wanted}`; rename one", first + 1, second + 1)
        }
    }
}
