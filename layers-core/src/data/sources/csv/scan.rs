//! Reads every row of a file into a table.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::categories::{Categories, is_no_category, likeness, require_short};
use super::chosen::Chosen;
use super::columns::{Encoding, Feature, Notation};
use super::faults::{Fault, Faults};
use super::labels::{LabelColumn, Labels};
use super::layout::Layout;
use super::newest_first::NewestFirst;
use super::notation::{find_day_first, find_decimal};
use super::number::{Decimal, is_missing, is_number};
use super::rounding::Rounding;
use super::rows::Row;
use super::series::{Series, Spot};
use super::table::Parsed;
use super::time::Times;
use super::{Columns, Csv, Table};
use crate::data::names::plain;
use crate::data::place::Place;
use crate::data::sources::store::Spool;
use crate::error::{Error, Result, ensure, err};

pub(super) fn read_table(csv: &Csv) -> Result<Table> {
    let in_file = |error: Error| error.context(csv.path.display());
    let layout = Layout::find(csv)?;
    let chosen = Chosen::new(csv, &layout.names).map_err(in_file)?;
    let mut scan =
        Scan::new(csv, &chosen, find_decimal(csv, &layout, &chosen)?, find_day_first(csv, &layout, &chosen)?);
    let ending = layout.for_each_row(csv, |row| scan.add(row).map(|()| true));
    scan.faults.report(&chosen).map_err(in_file)?;
    ending?;
    scan.finish(layout.delimiter.into()).map_err(in_file)
}

enum Reader {
    Numbers(Rounding),
    Categories(Categories),
}

struct Scan<'a> {
    csv: &'a Csv,
    chosen: &'a Chosen<'a>,
    decimal: Decimal,
    features: Vec<Reader>,
    labels: Vec<(Labels, Rounding)>,
    records: Spool,
    checksum: flate2::Crc,
    /// Of the rows that stay.
    lines: Vec<usize>,
    ids: Vec<String>,
    /// The first spelling of each.
    groups: HashMap<Option<u64>, String>,
    times: Times,
    series: Series,
    newest_first: NewestFirst,
    faults: Faults,
    dropped: usize,
    /// Of where those were.
    left_out: flate2::Crc,
}

impl<'a> Scan<'a> {
    fn new(csv: &'a Csv, chosen: &'a Chosen<'a>, decimal: Decimal, day_first: Option<bool>) -> Self {
        let reader = |(at, (_, encoding)): (usize, &(usize, Encoding))| match (encoding, &csv.columns) {
            (Encoding::Number, _) => Reader::Numbers(Rounding::default()),
            (_, Some(known)) => {
                Reader::Categories(Categories::fixed(&known.features[at].categories, csv.allows_unseen))
            }
            (_, None) => Reader::Categories(Categories::open()),
        };
        Self {
            csv,
            chosen,
            decimal,
            features: chosen.features.iter().enumerate().map(reader).collect(),
            labels: chosen.labels.iter().map(|_| (Labels::new(decimal), Rounding::default())).collect(),
            records: Spool::new(),
            checksum: flate2::Crc::new(),
            lines: Vec::new(),
            ids: Vec::new(),
            groups: HashMap::new(),
            times: Times::new(decimal, day_first),
            series: Series::default(),
            newest_first: NewestFirst::default(),
            faults: Faults::new(csv.columns.is_some()),
            dropped: 0,
            left_out: flate2::Crc::new(),
        }
    }

    fn add(&mut self, row: &Row) -> Result<()> {
        let Self { csv, chosen, decimal, .. } = *self;
        let line = row.line;
        if row.cell(0).is_none() {
            // A row that misses all its values would still have its time.
            if chosen.time.is_none() {
                self.series.leave_out(Spot { line, group: None, time: None });
            }
            return Ok(());
        }
        chosen.check(row, self.lines.len() + self.dropped == 0 && !csv.has_row_names)?;
        let cell = |column: usize| row.cell(column).unwrap_or_default();
        let is_name = |(column, name): (usize, &String)| cell(column) == name && !is_number(name);
        ensure!(
            chosen.names.len() < 2 || !chosen.names.iter().enumerate().all(is_name),
            Data,
            "line {line} repeats the header; remove it, or read each file by itself and `chain` them"
        );
        let at = |column: usize| (line, column, cell(column));
        let group =
            chosen.group.map(cell).filter(|it| !it.is_empty()).map(|it| Place::group_of(&likeness(it)));
        if csv.drop_missing && self.is_incomplete(row) {
            let has_features = chosen.features.iter().any(|(column, _)| !cell(*column).is_empty());
            for ((labels, _), column) in self.labels.iter_mut().zip(&chosen.labels) {
                labels.note_dropped(cell(*column), line, has_features);
            }
            let time = chosen.time.and_then(|column| self.times.add(cell(column), line).ok());
            self.series.leave_out(Spot { line, group, time });
            self.left_out.update(&(self.lines.len() as u64).to_le_bytes());
            self.dropped += 1;
            return Ok(());
        }
        let mut record = Vec::with_capacity(4 * self.features.len() + 8 * self.labels.len());
        for (reader, &(column, _)) in self.features.iter_mut().zip(&chosen.features) {
            let field = self.faults.read(at(column), |cell| match reader {
                Reader::Numbers(rounding) => {
                    let value = number(cell, decimal)?.inspect(|value| rounding.add(*value, line));
                    value.map(|it| it as f32).or(csv.filler).map(f32::to_bits).ok_or(Fault::Gap)
                }
                Reader::Categories(categories) if is_no_category(cell) && categories.refuse(cell) => {
                    Err(Fault::Gap)
                }
                Reader::Categories(categories) => Ok(categories.add(cell)? as u32),
            });
            record.extend(field.unwrap_or(0).to_le_bytes());
        }
        for ((labels, rounding), &column) in self.labels.iter_mut().zip(&chosen.labels) {
            if let Some((spelling, value)) = self.faults.read(at(column), |cell| Ok(labels.add(cell, line)?))
            {
                rounding.add(value, line);
                record.extend([spelling.to_le_bytes(), (value as f32).to_le_bytes()].as_flattened());
            }
        }
        if let Some(column) = chosen.id {
            self.ids
                .extend(self.faults.read(at(column), |cell| Ok(require_short(cell).map(|()| cell.into())?)));
        }
        if let Some(column) = self.needed_group() {
            self.faults.read(at(column), |cell| {
                require_filled(cell)?;
                Ok(require_one_spelling(cell, self.groups.entry(group).or_insert_with(|| cell.into()))?)
            });
        }
        let time = chosen.time.and_then(|column| {
            self.faults
                .read(at(column), |cell| Ok(require_filled(cell).and_then(|()| self.times.add(cell, line))?))
        });
        // A new row without its group is one of its own, and a gap in any other.
        if chosen.group.is_some() && group.is_none() {
            self.series.leave_out(Spot { line, group, time });
        }
        self.series.keep(Spot { line, group: chosen.group.map(|_| group.unwrap_or(line as u64)), time });
        if chosen.time.is_none() {
            self.newest_first.add(row, group);
        }
        self.lines.push(line);
        self.checksum.update(&record);
        if self.faults.is_empty() { self.records.push(&record) } else { Ok(()) }
    }

    /// The column of groups, unless it is only there from an earlier table and the rows form no series in time.
    fn needed_group(&self) -> Option<usize> {
        self.chosen.group.filter(|_| !self.csv.group.is_empty() || self.chosen.time.is_some())
    }

    fn is_incomplete(&self, row: &Row) -> bool {
        let (csv, chosen, cell) =
            (self.csv, self.chosen, |column: usize| row.cell(column).unwrap_or_default());
        let lacks_feature = |(reader, &(column, _)): (&Reader, &(usize, Encoding))| match reader {
            Reader::Numbers(_) => csv.filler.is_none() && is_missing(cell(column)),
            Reader::Categories(_) if !is_no_category(cell(column)) => false,
            Reader::Categories(known) if csv.columns.is_some() => known.lack(cell(column)),
            Reader::Categories(_) => csv.filler.is_none(),
        };
        let is_listed = |label| csv.classes.iter().flatten().any(|class| plain(class) == plain(label));
        self.features.iter().zip(&chosen.features).any(lacks_feature)
            || chosen.labels.iter().any(|column| is_missing(cell(*column)) && !is_listed(cell(*column)))
            || chosen.time.is_some_and(|column| is_missing(cell(column)))
            || self.needed_group().is_some_and(|column| cell(column).is_empty())
    }

    /// Names a column of the earlier table's series that this file lacks.
    fn lost_series(&self) -> Option<String> {
        let (earlier, Chosen { group, time, .. }) = (self.csv.columns.as_ref()?, self.chosen);
        let lost = |(option, name, found): (&str, &Option<String>, &Option<usize>)| {
            let name = name.as_ref().filter(|_| found.is_none())?;
            Some(format!(
                "it lacks `{name}`, the {option} in training; add that column, or name another in `{option}`"
            ))
        };
        [("time", &earlier.time, time), ("group", &earlier.group, group)].into_iter().find_map(lost)
    }

    fn finish(self, delimiter: char) -> Result<Table> {
        let Self { csv, chosen, dropped, decimal, .. } = self;
        let locate = |(line, error)| chosen.locate(error, line, chosen.time.unwrap_or_default());
        let clock = self.times.finish().map_err(locate)?;
        let lost_series = self.lost_series();
        let reason = if dropped > 0 { "every row misses a value" } else { "it has a header but no rows" };
        ensure!(!self.lines.is_empty(), Data, "{reason}");
        // A trained model takes `f32`, whatever new rows hold.
        let loss = |rounding: &Rounding, column: usize| {
            let loss = rounding.loss().filter(|_| csv.columns.is_none() && !chosen.rounded.contains(&column));
            loss.map(|(line, error)| chosen.locate(error, line, column))
        };
        let (mut features, mut codes) = (Vec::new(), Vec::new());
        for (reader, &(column, encoding)) in self.features.into_iter().zip(&chosen.features) {
            let (categories, of_column) = match reader {
                Reader::Numbers(rounding) => loss(&rounding, column).map_or(Ok(Default::default()), Err)?,
                Reader::Categories(categories) => {
                    if encoding == Encoding::OneHot {
                        let place = format!("column {} (`{}`)", column + 1, chosen.name(column));
                        categories.require_repeats(self.lines.len()).map_err(|error| error.context(place))?;
                    }
                    categories.finish()
                }
            };
            features.push(Feature { name: chosen.name(column), encoding, categories });
            codes.push(of_column);
        }
        let mut labels = Vec::new();
        for ((found, rounding), &column) in self.labels.into_iter().zip(&chosen.labels) {
            // Whole numbers that were classes in an earlier file may be quantities, of which this one has others.
            let may_be_quantities = found.are_numbers() && csv.columns.is_some();
            let label = match (found.finish(csv.classes.as_deref()), may_be_quantities) {
                (Ok(label), _) => label,
                (Err((line, error)), true) => LabelColumn {
                    classes: Err(format!("in line {line}, {}", error.message())),
                    not_numbers: None,
                    rounding: None,
                },
                (Err((line, error)), false) => return Err(chosen.locate(error, line, column)),
            };
            labels.push(LabelColumn { rounding: loss(&rounding, column).map(|it| it.message()), ..label });
        }
        let (places, lost_gap) = self.series.finish(&self.lines, &clock, csv.max_gap);
        let mut ids = HashSet::new();
        let shares_ids = self.ids.iter().any(|id| !is_missing(id) && !ids.insert(id));
        let label_in_input =
            chosen.labels.iter().find(|label| chosen.features.iter().any(|(it, _)| it == *label));
        let classes = match &labels[..] {
            [LabelColumn { classes: Ok((names, _)), .. }] => Some(names.clone()),
            _ => None,
        };
        let columns = Columns {
            features,
            labels: chosen.labels.iter().map(|column| chosen.name(*column)).collect(),
            classes,
            id: chosen.id.map(|column| chosen.name(column)),
            group: chosen.group.map(|column| chosen.name(column)),
            time: chosen.time.map(|column| chosen.name(column)),
            fill_missing: csv.filler,
            cells: (csv.header == Some(false)).then_some(chosen.names.len()),
            notation: matches!(decimal, Decimal::Point | Decimal::Comma)
                .then_some(Notation { delimiter, has_decimal_comma: decimal == Decimal::Comma }),
        };
        Ok(Table::new(Parsed {
            path: csv.path.clone(),
            feature_names: columns.features.iter().map(|it| it.name.clone()).collect(),
            columns: Arc::new(columns),
            codes,
            has_header: csv.header != Some(false),
            labels,
            records: self.records.finish()?,
            lines: self.lines,
            ids: self.ids,
            shares_ids,
            places,
            series_fault: lost_series.or(lost_gap).map(|it| format!("{}: {it}", csv.path.display()).into()),
            is_newest_first: self.newest_first.is_found(),
            label_in_input: label_in_input.map(|column| chosen.name(*column).into()),
            dropped,
            left_out: (dropped > 0).then_some(self.left_out.sum()),
            checksum: self.checksum.sum(),
        }))
    }
}

/// `None` for a missing value.
fn number(cell: &str, decimal: Decimal) -> Result<Option<f64>, Fault> {
    match decimal.read(cell)? {
        Some(number) if (number as f32).is_finite() => Ok(Some(number)),
        Some(_) => Err(err!(Data, "`{cell}` is too large for f32").into()),
        None if cell.eq_ignore_ascii_case("true") => Ok(Some(1.0)),
        None if cell.eq_ignore_ascii_case("false") => Ok(Some(0.0)),
        None if is_missing(cell) => Ok(None),
        None => Err(Fault::Text),
    }
}

fn require_one_spelling(cell: &str, first: &str) -> Result<()> {
    ensure!(
        cell == first || is_number(cell),
        Data,
        "`{cell:.40}` and `{first:.40}` look like one group; spell them alike, or if they are two, name the column in `id` \
         and give `ids()` to `grouped`"
    );
    Ok(())
}

fn require_filled(cell: &str) -> Result<()> {
    ensure!(!cell.is_empty(), Data, "the cell is empty; fill it in, or use `drop_missing()`");
    Ok(())
}
