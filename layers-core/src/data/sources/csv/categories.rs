//! Numbers the values of a categorical column.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::labels::may_be_a_class;
use super::number::is_missing;
use crate::data::names::{plain, some_of};
use crate::data::sources::MAX_CLASSES;
use crate::error::{Result, bail, did_you_mean, ensure};
use crate::sorting::Order;

/// The most bytes in a category, a label or an id, all of which stay in memory.
const MAX_NAME_BYTES: usize = 1024;

/// From this many rows on, a category for nearly each is taken for an id.
const ROWS_TO_TELL_AN_ID: usize = 30;

pub(super) fn require_short(cell: &str) -> Result<()> {
    ensure!(
        cell.len() <= MAX_NAME_BYTES,
        Data,
        "the cell is over {MAX_NAME_BYTES} bytes long; shorten it, or leave the column out"
    );
    Ok(())
}

pub(super) fn is_no_category(cell: &str) -> bool {
    is_missing(cell) && !may_be_a_class(cell)
}

pub(super) struct Categories {
    names: IndexSet<String>,
    /// The categories that each [`likeness`] has.
    alike: HashMap<String, Vec<usize>>,
    /// Those that stand for a missing value.
    gaps: Vec<usize>,
    /// For the categories of an earlier file, whether a row may have another.
    allows_unseen: Option<bool>,
}

/// What the spellings of one category share. pandas writes `1` as `1.0` in a column that misses a value.
pub(super) fn likeness(cell: &str) -> String {
    let whole = cell.strip_suffix(".0").or(cell.strip_suffix(",0")).filter(|it| it.parse::<i64>().is_ok());
    // Single letters are left alone, as `a` and `A` may well differ.
    if cell.chars().count() == 1 { cell.into() } else { plain(whole.unwrap_or(cell)) }
}

/// The two ways to write each flag.
const FLAGS: [[&str; 2]; 2] = [["0", "false"], ["1", "true"]];

/// For a name in its plain spelling.
pub(super) fn spellings_of_flag(name: &str) -> Option<[&'static str; 2]> {
    FLAGS.into_iter().find(|it| it.contains(&name))
}

impl Categories {
    pub(super) fn open() -> Self {
        Self { names: IndexSet::new(), alike: HashMap::new(), gaps: Vec::new(), allows_unseen: None }
    }

    pub(super) fn fixed(names: &[String], allows_unseen: bool) -> Self {
        let mut fixed = Self { allows_unseen: Some(allows_unseen), ..Self::open() };
        names.iter().for_each(|name| _ = fixed.insert(name));
        // Another program may save the postcode `01234` as `1234`, and `True` as `1`.
        let are_flags =
            names.iter().all(|it| it.parse::<i64>().is_err() || spellings_of_flag(&likeness(it)).is_some());
        let mut others = HashMap::<_, Vec<_>>::new();
        for (number, name) in names.iter().enumerate() {
            let spellings = match spellings_of_flag(&likeness(name)).filter(|_| are_flags) {
                Some(both) => both.map(String::from).into(),
                None => Vec::from_iter(name.parse::<u64>().map(|it| it.to_string())),
            };
            spellings.into_iter().for_each(|it| others.entry(it).or_default().push(number));
        }
        others.into_iter().for_each(|(spelling, numbers)| _ = fixed.alike.entry(spelling).or_insert(numbers));
        fixed
    }

    fn insert(&mut self, name: &str) -> usize {
        self.alike.entry(likeness(name)).or_default().push(self.names.len());
        self.gaps.extend(is_no_category(name).then_some(self.names.len()));
        self.names.insert_full(name.into()).0
    }

    /// Whether these are an earlier file's categories, and `cell` is none of them.
    pub(super) fn lack(&self, cell: &str) -> bool {
        self.allows_unseen.is_some() && !self.names.contains(cell) && self.like(cell).is_none()
    }

    /// The categories that `cell` may be another spelling of. A later file may write a missing value in another way.
    fn like(&self, cell: &str) -> Option<&[usize]> {
        let is_gap = self.allows_unseen.is_some() && is_no_category(cell);
        self.alike
            .get(&likeness(cell))
            .map(Vec::as_slice)
            .or(self.gaps.get(..).filter(|it| is_gap && !it.is_empty()))
    }

    /// Whether `add` would refuse `cell` as unseen.
    pub(super) fn refuse(&self, cell: &str) -> bool {
        self.allows_unseen == Some(false) && self.lack(cell)
    }

    pub(super) fn require_repeats(&self, rows: usize) -> Result<()> {
        let count = self.names.len();
        ensure!(
            self.allows_unseen.is_some() || rows < ROWS_TO_TELL_AN_ID || 10 * count <= 9 * rows,
            Data,
            "{rows} rows have {count} different categories, from which a model can only learn the rows by heart; name the \
             column in `id` or `ignore` instead"
        );
        Ok(())
    }

    /// A number for `cell`, which [`finish`](Self::finish) turns into its code.
    pub(super) fn add(&mut self, cell: &str) -> Result<usize> {
        if let Some(number) = self.names.get_index_of(cell) {
            return Ok(number);
        }
        match (self.like(cell), self.allows_unseen) {
            (Some(&[only]), Some(_)) => Ok(only),
            (_, Some(true)) => Ok(self.names.len()),
            (_, Some(false)) => {
                let names = Vec::from_iter(self.names.iter().cloned());
                let hint = did_you_mean(&format!("{cell:.40}"), names.iter().map(String::as_str));
                bail!(
                    Data,
                    "`{cell:.40}` is not one of the categories {}; correct it, or use `allow_unseen()`{hint}",
                    some_of(&names)
                )
            }
            (Some(&[twin, ..]), None) => {
                bail!(
                    Data,
                    "`{cell:.40}` and `{:.40}` look like one category; spell them alike",
                    self.names[twin]
                )
            }
            (_, None) => {
                require_short(cell)?;
                ensure!(
                    !cell.contains(['\r', '\n']),
                    Data,
                    "the category spans lines; look for a stray quote"
                );
                ensure!(
                    self.names.len() < MAX_CLASSES,
                    Data,
                    "over {MAX_CLASSES} categories differ; name the column in `id` or `ignore`"
                );
                Ok(self.insert(cell))
            }
        }
    }

    /// The sorted categories, and the code of each number that `add` gave. An unseen one has the code after the last.
    pub(super) fn finish(self) -> (Vec<String>, Vec<u32>) {
        let number = |name: &str| name.parse::<f64>().ok().filter(|it| it.is_finite());
        let are_numbers = self.names.iter().all(|name| number(name).is_some() || is_missing(name));
        let mut order = Vec::from_iter(0..self.names.len());
        if self.allows_unseen.is_none() {
            let key = |at: &usize| {
                (are_numbers.then(|| number(&self.names[*at]).unwrap_or(f64::INFINITY)), &self.names[*at])
            };
            order.order_by(|a, b| key(a).partial_cmp(&key(b)).expect("no number is NaN"));
        }
        let mut codes = vec![order.len() as u32; order.len() + 1];
        order.iter().zip(0..).for_each(|(number, code)| codes[*number] = code);
        (order.into_iter().map(|number| self.names[number].clone()).collect(), codes)
    }
}
