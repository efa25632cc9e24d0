//! Reads every row of a file into a table.

use super::categories::{Categories, likeness, require_short};
use super::chosen::Chosen;
use super::columns::{Encoding, Feature};
use super::labels::{LabelColumn, Labels, may_be_a_class};
use super::layout::Layout;
use super::number::{Decimal, is_missing};
use super::rounding::Rounding;
use super::rows::Row;
use super::table::Parsed;
use super::time::read_time;
use super::{Columns, Csv, Table};
use crate::data::names::plain;
use crate::data::place::Place;
use crate::data::sources::store::Spool;
use crate::error::{Error, Result, bail, ensure};

pub(super) fn read_table(csv: &Csv) -> Result<Table> {
    let in_file = |error: Error| error.context(csv.path.display());
    let layout = Layout::find(csv)?;
    let chosen = Chosen::new(csv, &layout.names).map_err(in_file)?;
    let mut scan = Scan::new(csv, &chosen, find_decimal(csv, &layout, &chosen)?);
    layout.for_each_row(csv, |row| scan.add(row).map(|()| true))?;
    scan.finish().map_err(in_file)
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
    /// If there is a group or a time. Dropped rows have one too, since they leave a gap in their series.
    places: Vec<(Place, bool)>,
    dropped: usize,
}

impl<'a> Scan<'a> {
    fn new(csv: &'a Csv, chosen: &'a Chosen<'a>, decimal: Decimal) -> Self {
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
            places: Vec::new(),
            dropped: 0,
        }
    }

    fn add(&mut self, row: &Row) -> Result<()> {
        let Self { csv, chosen, decimal, .. } = *self;
        chosen.check(row, self.lines.len() + self.dropped == 0 && !csv.has_row_names)?;
        let cell = |column: usize| row.cell(column).unwrap_or_default();
        let at = |column: usize| move |error| chosen.locate(error, row.line, column);
        if csv.drop_missing && self.is_incomplete(row) {
            for ((labels, _), column) in self.labels.iter_mut().zip(&chosen.labels) {
                labels.note_dropped(cell(*column), row.line);
            }
            self.places.extend(self.place(row).ok().flatten().map(|place| (place, false)));
            self.dropped += 1;
            return Ok(());
        }
        let mut record = Vec::with_capacity(4 * self.features.len() + 8 * self.labels.len());
        for (reader, &(column, _)) in self.features.iter_mut().zip(&chosen.features) {
            let field = match reader {
                Reader::Numbers(rounding) => match number(cell(column), decimal).map_err(at(column))? {
                    Some(value) => {
                        rounding.add(value, row.line);
                        value as f32
                    }
                    None => filler(cell(column), csv.filler).map_err(at(column))?,
                }
                .to_bits(),
                Reader::Categories(categories) => categories.add(cell(column)).map_err(at(column))? as u32,
            };
            record.extend(field.to_le_bytes());
        }
        for ((labels, rounding), &column) in self.labels.iter_mut().zip(&chosen.labels) {
            let (spelling, value) = labels.add(cell(column), row.line).map_err(at(column))?;
            rounding.add(value, row.line);
            record.extend([spelling.to_le_bytes(), (value as f32).to_le_bytes()].as_flattened());
        }
        if let Some(column) = chosen.id {
            require_short(cell(column)).map_err(at(column))?;
            self.ids.push(cell(column).into());
        }
        self.places.extend(self.place(row)?.map(|place| (place, true)));
        self.lines.push(row.line);
        self.checksum.update(&record);
        self.records.push(&record)
    }

    fn is_incomplete(&self, row: &Row) -> bool {
        let (csv, chosen, cell) =
            (self.csv, self.chosen, |column: usize| row.cell(column).unwrap_or_default());
        let lacks_feature = |&(column, encoding): &(usize, Encoding)| {
            is_missing(cell(column)) && (encoding == Encoding::Number || !may_be_a_class(cell(column)))
        };
        let is_listed = |label| csv.classes.iter().flatten().any(|class| plain(class) == plain(label));
        (csv.filler.is_none() && chosen.features.iter().any(lacks_feature))
            || chosen.labels.iter().any(|column| is_missing(cell(*column)) && !is_listed(cell(*column)))
            || chosen.time.is_some_and(|column| is_missing(cell(column)))
            || chosen.group.is_some_and(|column| cell(column).is_empty())
    }

    fn place(&self, row: &Row) -> Result<Option<Place>> {
        let Chosen { group, time, .. } = *self.chosen;
        let cell = |column: usize| {
            let cell = row.cell(column).unwrap_or_default();
            ensure!(!cell.is_empty(), Data, "the cell is empty; fill it in, or use `drop_missing()`");
            Ok(cell)
        };
        let at = |column: usize| move |error| self.chosen.locate(error, row.line, column);
        let name = group.map(|column| cell(column).map_err(at(column))).transpose()?;
        let when =
            time.map(|column| cell(column).and_then(|it| read_time(it, self.decimal)).map_err(at(column)));
        let span = when.transpose()?.map(|time| [time; 2]);
        Ok(group.or(time).map(|_| Place {
            group: name.map(|it| Place::group_of(&likeness(it))),
            span,
            step: 0,
        }))
    }

    fn finish(self) -> Result<Table> {
        let Self { csv, chosen, dropped, .. } = self;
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
                Reader::Categories(categories) => categories.finish(),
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
        let (mut places, stay): (Vec<_>, Vec<_>) = self.places.into_iter().unzip();
        Place::count_steps(&mut places);
        let classes = match &labels[..] {
            [LabelColumn { classes: Ok((names, _)), .. }] => Some(names.clone()),
            _ => None,
        };
        let columns = Columns {
            features,
            labels: chosen.labels.iter().map(|column| chosen.name(*column)).collect(),
            classes,
            id: chosen.id.map(|column| chosen.name(column)),
            group: chosen.time.and(chosen.group).map(|column| chosen.name(column)),
            time: chosen.time.map(|column| chosen.name(column)),
            fill_missing: csv.filler,
        };
        Ok(Table::new(Parsed {
            path: csv.path.clone(),
            feature_names: columns.features.iter().map(|it| it.name.clone()).collect(),
            columns,
            codes,
            has_header: csv.header != Some(false),
            labels,
            records: self.records.finish()?,
            lines: self.lines,
            ids: self.ids,
            places: places
                .into_iter()
                .zip(stay)
                .filter_map(|(place, stays)| stays.then_some(place))
                .collect(),
            dropped,
            checksum: self.checksum.sum(),
        }))
    }
}

/// Reads until a feature proves the mark. A label or a time counts only if none does, since it may be text.
fn find_decimal(csv: &Csv, layout: &Layout, chosen: &Chosen<'_>) -> Result<Decimal> {
    match csv.decimal {
        Some('.') => return Ok(Decimal::Point),
        Some(',') => return Ok(Decimal::Comma),
        Some(other) => bail!(Value, "a decimal mark must be '.' or ',', but got {other:?}"),
        None => {}
    }
    let shown = |row: &Row, column: usize| row.cell(column).and_then(Decimal::shown_by);
    let (mut by_feature, mut by_label) = (None, None);
    layout.for_each_row(csv, |row| {
        let mut numbers = chosen.features.iter().filter(|(_, encoding)| *encoding == Encoding::Number);
        by_feature = numbers.find_map(|(column, _)| shown(row, *column));
        by_label = by_label
            .or_else(|| chosen.labels.iter().chain(&chosen.time).find_map(|column| shown(row, *column)));
        Ok(by_feature.is_none())
    })?;
    // Semicolons are the delimiter of the countries that write 1.234 for 1234.
    Ok(by_feature.or(by_label).unwrap_or(Decimal::Unknown { likely_point: layout.delimiter != b';' }))
}

/// `None` for a missing value.
fn number(cell: &str, decimal: Decimal) -> Result<Option<f64>> {
    if let Some(number) = decimal.read(cell)? {
        ensure!((number as f32).is_finite(), Data, "`{cell}` is too large for f32");
        return Ok(Some(number));
    }
    match &*cell.to_lowercase() {
        "true" => Ok(Some(1.0)),
        "false" => Ok(Some(0.0)),
        _ if is_missing(cell) => Ok(None),
        _ => bail!(
            Data,
            "expected a number, but found `{cell:.40}`; correct it, or `ignore` the column, or list it in `categorical`"
        ),
    }
}

fn filler(cell: &str, filler: Option<f32>) -> Result<f32> {
    let Some(value) = filler else {
        let content = if cell.is_empty() { "empty".into() } else { format!("`{cell}`") };
        bail!(Data, "the cell is {content}; fill it in, or use `fill_missing(value)` or `drop_missing()`")
    };
    Ok(value)
}
