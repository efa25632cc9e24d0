//! Tables in CSV files, as people and spreadsheets save them.

mod categories;
mod chosen;
mod columns;
mod faults;
mod gaps;
mod labels;
mod layout;
mod newest_first;
mod notation;
mod number;
mod rounding;
mod rows;
mod scan;
mod series;
mod table;
mod time;

use std::path::{Path, PathBuf};

pub use columns::Columns;
pub use table::Table;

use crate::Result;

/// Says how to read a CSV file. [`read`](Self::read) gives the [`Table`].
///
/// The delimiter, decimal mark and header row are found in the file, which may be gzip.
/// Where they are in doubt, the error names the option to set. Columns are named without regard to
/// letter case or surrounding spaces.
///
/// ```no_run
/// use layers_core::prelude::*;
///
/// let table = Csv::new("iris.csv").label("species").ignore(["id"]).read()?;
/// println!("{:?} tell {:?}", table.feature_names(), table.classes());
/// let batches = table.classification()?.shuffle(0).batch(16).collate();
/// # Ok::<(), Error>(())
/// ```
///
/// # What is read
///
/// | topic | accepted | option |
/// |---|---|---|
/// | encoding | UTF-8, or what a byte-order mark says; any line ends; gzip | `encoding("windows-1252")` |
/// | delimiter | comma, semicolon, tab, `\|` | `delimiter(c)` |
/// | header | titles above it; names in any case, with stray spaces | `header(false)`, which names the columns `"1"`, `"2"` and so on; `skip_lines(n)` |
/// | columns | all named ones are features; a first one without a name, or pandas' `Unnamed: 0`, is an index; a fraction or a negative number in the former is an error | `features(..)`, `ignore(..)`, `label(..)`; each call adds columns. `row_names(true)` for a first column that the header lacks, as from R |
/// | numbers | `1.5`, `1,5`, `1 200,5`, `1,200.5`, `1e3`, and as features `true` and `false`; one decimal mark a file | `decimal(c)` |
/// | large numbers | an error if `f32` would blur the differences between rows, as with timestamps | `allow_rounding(..)` |
/// | categories | a 0 or 1 for each, or one code; a missing value is one too, unless its row is dropped, and `None` and `-` always are | `categorical(..)`, `ordinal(..)` |
/// | ids, groups and times | one column each, and no features; times are all numbers, or all dates with a year of four digits; numbers that look like dates in another order, such as `11.2023` or `310124`, are an error | `id(..)`, `group(..)`, `time(..)`, `day_first(..)` |
/// | blank rows, or only delimiters | passed over, but in a file of one column `""` is a missing value | with `fill_missing` and no label, a row of empty cells is a sample, unless no value follows it |
/// | missing values | an error: empty, `NA`, `N/A`, `NaN`, `null`, `\N`, `None`, `?`, `-` | `fill_missing(value)`, `drop_missing()` |
///
/// If no number in the file shows the decimal mark, `1,234` is an error, and so is `1.234` between semicolons, or against a few cells with a decimal comma. Units,
/// currencies, dates and other text in a feature are errors. Every row under the header is a sample, so remove a row of
/// totals: `Total` in a column of text labels is a class like any other.
///
/// | labels | `classes()` |
/// |---|---|
/// | text | the names, sorted; two that differ only in case, spaces or a final period are an error, unless they are single letters |
/// | whole numbers from 0 to 999 | `0` to the largest, so each label is its own class |
/// | other whole numbers | the numbers, sorted, of any length |
/// | any fraction, or over 50 different numbers with under 5 rows each on average | `None`: use `regression()` |
///
/// `regression()` works on any numbers, and gives one target for each `label`.
///
/// `with_classes(names)` fixes the classes, and makes any other label an error. These labels are errors unless it lists
/// them:
///
/// - One that looks missing, such as `NA`. Among text labels `None` and `-` are classes, and so need listing only with
///   `drop_missing()`.
/// - A spreadsheet's error, such as `#DIV/0!`.
/// - Text among whole numbers, in one row or in under 1% of them.
/// - Two that differ only in leading zeros, such as `01` and `1`.
#[derive(Clone, Debug)]
#[must_use = "the file is read by `read`"]
pub struct Csv {
    path: PathBuf,
    encoding: Option<String>,
    labels: Vec<String>,
    features: Option<Vec<String>>,
    ignored: Vec<String>,
    categorical: Vec<String>,
    ordinal: Vec<String>,
    rounded: Vec<String>,
    id: Vec<String>,
    group: Vec<String>,
    time: Vec<String>,
    day_first: Option<bool>,
    max_gap: Option<usize>,
    columns: Option<Columns>,
    allows_unseen: bool,
    classes: Option<Vec<String>>,
    filler: Option<f32>,
    drop_missing: bool,
    delimiter: Option<char>,
    decimal: Option<char>,
    header: Option<bool>,
    has_row_names: bool,
    skip_lines: usize,
}

fn owned(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    names.into_iter().map(|name| name.as_ref().into()).collect()
}

#[located]
impl Csv {
    /// The file, with every column as a feature.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self {
            path: path.as_ref().into(),
            encoding: None,
            labels: Vec::new(),
            features: None,
            ignored: Vec::new(),
            categorical: Vec::new(),
            ordinal: Vec::new(),
            rounded: Vec::new(),
            id: Vec::new(),
            group: Vec::new(),
            time: Vec::new(),
            day_first: None,
            max_gap: None,
            columns: None,
            allows_unseen: false,
            classes: None,
            filler: None,
            drop_missing: false,
            delimiter: None,
            decimal: None,
            header: None,
            has_row_names: false,
            skip_lines: 0,
        }
    }

    /// The encoding of a file that is not UTF-8 and has no byte-order mark, such as `"windows-1252"`.
    ///
    /// It may be any name of the [WHATWG Encoding Standard](https://encoding.spec.whatwg.org/#names-and-labels).
    pub fn encoding(self, name: impl AsRef<str>) -> Self {
        Self { encoding: Some(name.as_ref().into()), ..self }
    }

    /// The column to predict. It may hold class names, class numbers or quantities.
    ///
    /// Each call adds a column. Several are the targets of [`Table::regression`], in that order.
    pub fn label(mut self, column: impl AsRef<str>) -> Self {
        self.labels.push(column.as_ref().into());
        self
    }

    /// The columns of the input, in this order. Each call adds to the earlier ones.
    ///
    /// The default is all named columns but the labels, the id, the group and the time.
    pub fn features(mut self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.features.get_or_insert_default().extend(owned(columns));
        self
    }

    /// Columns that are not features, such as a note. Each call adds to the earlier ones.
    pub fn ignore(mut self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.ignored.extend(owned(columns));
        self
    }

    /// Features that hold categories. Each becomes a 0 or 1 for every category, in sorted order.
    ///
    /// A missing value is a category too, unless [`drop_missing`](Self::drop_missing) drops its row. Two that differ only in
    /// case or spaces are an error, and so is a column of 30 rows or more in which over nine tenths differ.
    #[doc(alias("get_dummies", "OneHotEncoder"))]
    pub fn categorical(mut self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.categorical.extend(owned(columns));
        self
    }

    /// As [`categorical`](Self::categorical), but each becomes one number, the category's place, as an `Embedding` needs.
    #[doc(alias = "OrdinalEncoder")]
    pub fn ordinal(mut self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.ordinal.extend(owned(columns));
        self
    }

    /// Columns whose numbers may be rounded to the 7 digits of `f32`.
    ///
    /// In any other, it is an error if that changes a number by over a thousandth of the column's range, or changes whole
    /// numbers so that most steps from one row to the next are off by a tenth, as with timestamps.
    pub fn allow_rounding(mut self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.rounded.extend(owned(columns));
        self
    }

    /// The column that names each row. It stays text, for [`Table::ids`].
    ///
    /// Without a [`group`](Self::group), `split` and `folds` keep the rows of one id together, and windows over
    /// ids that mostly repeat are an error. A trainer refuses a validation
    /// table that repeats rows of the training table, with their ids.
    pub fn id(mut self, column: impl AsRef<str>) -> Self {
        self.id.push(column.as_ref().into());
        self
    }

    /// The column that tells which rows belong together, such as a patient's: see [`grouped`](crate::data::Dataset::grouped).
    pub fn group(mut self, column: impl AsRef<str>) -> Self {
        self.group.push(column.as_ref().into());
        self
    }

    /// The column by which windows and splits by time order the rows: numbers, or dates as in `2024-01-31 18:30:00+01:00`,
    /// `31.01.2024` or `1/31/2024 6:30 PM`.
    ///
    /// With it, a label may also be one of the [`features`](Self::features), for a
    /// [`forecast`](crate::data::Dataset::forecast) of a later row or for `windows`.
    pub fn time(mut self, column: impl AsRef<str>) -> Self {
        self.time.push(column.as_ref().into());
        self
    }

    /// Whether a [`time`](Self::time) of `01/02/2024` is in February. It is needed only if no day in the column is over 12.
    #[doc(alias = "dayfirst")]
    pub fn day_first(self, day_first: bool) -> Self {
        Self { day_first: Some(day_first), ..self }
    }

    /// Lets a window span gaps of up to `steps` rows each that the file lacks, by their [`time`](Self::time), and no longer one.
    ///
    /// Without it, windows are an error if the times are mostly evenly spaced, but have gaps. Among dates, weekends and
    /// hours that have no row in any week are no gaps, and months are of one length. Repeat it for each file.
    pub fn max_gap(self, steps: usize) -> Self {
        Self { max_gap: Some(steps), ..self }
    }

    /// Reads the features as an earlier table did, with its categories, classes and `fill_missing`, and its id and series
    /// if the file has those columns. Its decimal mark holds where a file with the same delimiter shows none.
    /// `drop_missing` is not carried over, and keeps a row whose missing category the earlier table had.
    ///
    /// The columns may be in any order, and the others are passed over. No label is read unless you name it.
    /// A category that the earlier table lacks is an error, unless you [`allow_unseen`](Self::allow_unseen).
    pub fn with_columns(self, columns: &Columns) -> Self {
        Self {
            classes: self.classes.clone().or(columns.classes.clone()),
            filler: self.filler.or(columns.fill_missing),
            header: self.header.or(columns.cells.map(|_| false)),
            columns: Some(columns.clone()),
            ..self.features(columns.features.iter().map(|it| &it.name))
        }
    }

    /// Gives a category that [`with_columns`](Self::with_columns) lacks all zeros, or in an ordinal column the place after the last.
    #[doc(alias = "handle_unknown")]
    pub fn allow_unseen(self) -> Self {
        Self { allows_unseen: true, ..self }
    }

    /// Fixes the classes and their order, as a test file needs those of the training file.
    pub fn with_classes(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { classes: Some(owned(names)), ..self }
    }

    /// Puts `value` for a feature that is empty or says `NA`, `NaN`, `null` or the like.
    pub fn fill_missing(self, value: f32) -> Self {
        Self { filler: Some(value), ..self }
    }

    /// Leaves out the rows that miss a label, or a feature that is not filled. [`Table::dropped`] counts them.
    ///
    /// A label such as `None` is not missing if [`with_classes`](Self::with_classes) lists it.
    pub fn drop_missing(self) -> Self {
        Self { drop_missing: true, ..self }
    }

    /// The character between cells. The default is the best fit of comma, semicolon, tab and `|`.
    pub fn delimiter(self, delimiter: char) -> Self {
        Self { delimiter: Some(delimiter), ..self }
    }

    /// The decimal mark, `'.'` or `','`. The other may then separate thousands.
    pub fn decimal(self, mark: char) -> Self {
        Self { decimal: Some(mark), ..self }
    }

    /// Whether a row names the columns. Without one they are called `"1"`, `"2"` and so on.
    pub fn header(self, header: bool) -> Self {
        Self { header: Some(header), ..self }
    }

    /// Whether each row begins with its name, which is no feature. The header need have no cell above it, as when R's
    /// `write.table` wrote it.
    pub fn row_names(self, has_row_names: bool) -> Self {
        Self { has_row_names, ..self }
    }

    /// Passes over the first `count` lines, for a title that looks like a header.
    pub fn skip_lines(self, count: usize) -> Self {
        Self { skip_lines: count, ..self }
    }

    /// Reads and checks the whole file. An error gives the line and column.
    pub fn read(&self) -> Result<Table> {
        scan::read_table(self)
    }
}
