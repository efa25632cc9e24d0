//! Finds the steps that are missing from series that otherwise go at a steady pace.

use std::collections::BTreeSet;

use crate::sorting::Order;

const HOUR: f64 = 3600.0;
const DAY: f64 = 86_400.0;
const WEEK: f64 = 7.0 * DAY;
/// Months, and days on which the clocks change, differ in length by less than this share.
const STEADY: f64 = 0.15;
/// A step of more than so many usual ones leaves out a row.
const GAP: f64 = 1.5 + STEADY;

/// From one row of a series to the next, by their indices and the times since the table's first row.
pub(super) struct Step {
    pub(super) group: Option<u64>,
    pub(super) rows: [usize; 2],
    pub(super) times: [f64; 2],
}

impl Step {
    fn length(&self) -> f64 {
        self.times[1] - self.times[0]
    }
}

pub(super) struct Gaps {
    /// The rows around each, and the number of usual steps that would fit between them.
    pub(super) found: Vec<([usize; 2], usize)>,
    /// Whether most steps are alike. Events that come when they will have no gaps.
    pub(super) is_steady: bool,
}

impl Gaps {
    /// Each series' `steps` lie together. For dates, `start` is the first row's, in seconds from 1970.
    pub(super) fn find(steps: &[Step], start: Option<f64>, has_zone: bool) -> Self {
        let week = start.map(|start| Week::new(steps, start, has_zone));
        let (mut found, mut alike, mut unlike) = (Vec::new(), 0, 0);
        for series in steps.chunk_by(|a, b| a.group == b.group) {
            let mut lengths = Vec::from_iter(series.iter().map(Step::length));
            lengths.order_by(f64::total_cmp);
            let usual = usual_of(&lengths);
            let count = lengths.iter().filter(|it| (**it - usual).abs() <= STEADY * usual).count();
            (alike, unlike) = (alike + count - 1, unlike + lengths.len() - count);
            // Rounded times make single steps too long or too short, which a long gap would multiply.
            lengths.retain(|it| (usual / GAP..=usual * GAP).contains(it));
            let pace = lengths.iter().sum::<f64>() / lengths.len() as f64;
            for step in series.iter().filter(|it| it.length() > GAP * usual) {
                if week.as_ref().is_none_or(|week| !week.rests(step, usual)) {
                    found.push((step.rows, ((step.length() / pace).round() as usize).max(2) - 1));
                }
            }
        }
        Self { found, is_steady: alike > 0 && alike >= unlike }
    }
}

/// The median of these sorted `lengths`, unless so many rows are missing from a finer grid that it spans several steps.
fn usual_of(lengths: &[f64]) -> f64 {
    let [short, median] = [10, 2].map(|part| lengths[(lengths.len() - 1) / part]);
    let is_on_grid = |it: &&f64| (**it / short - (**it / short).round()).abs() <= STEADY;
    let is_sparse =
        median > 1.5 * short && 10 * lengths.iter().filter(is_on_grid).count() >= 9 * lengths.len();
    if is_sparse { short } else { median }
}

/// The times of the week at which a table has rows.
struct Week {
    start: f64,
    /// Whether its hours may move by one when the clocks change.
    has_zone: bool,
    ends: [f64; 2],
    /// In whole seconds from Monday.
    busy: BTreeSet<u32>,
}

impl Week {
    fn new(steps: &[Step], start: f64, has_zone: bool) -> Self {
        let times = || steps.iter().flat_map(|it| it.times);
        let ends = times().fold([f64::MAX, f64::MIN], |[first, last], it| [first.min(it), last.max(it)]);
        Self { start, has_zone, ends, busy: times().map(|time| since_monday(start + time) as u32).collect() }
    }

    /// Whether `step` passes over nothing but a weekend, or hours at which the other weeks have no rows either.
    fn rests(&self, step: &Step, usual: f64) -> bool {
        let may_move = self.has_zone && usual <= HOUR && step.length() > 6.0 * HOUR;
        let margin = usual / 2.0 + if may_move { HOUR } else { 0.0 };
        let [from, to] = [step.times[0] + margin, step.times[1] - margin];
        let first = since_monday(self.start + from);
        let last = first + (to - from);
        let is_idle = |first: f64, last: f64| {
            let next = self.busy.range(first.ceil() as u32..).next();
            next.is_none_or(|it| f64::from(*it) >= last.floor())
        };
        let is_weekend =
            to - from > (1.0 - STEADY) * DAY && first + usual >= 5.0 * DAY && last - usual <= WEEK;
        // From Friday to Monday, at the hours between which Thursday's night has no rows either.
        let is_night_and_weekend = (4.0 * DAY..5.0 * DAY).contains(&first)
            && (WEEK..WEEK + DAY).contains(&last)
            && is_idle(first - DAY, last - 3.0 * DAY)
            && !is_idle(3.0 * DAY, 4.0 * DAY);
        let has_other_week = from - WEEK >= self.ends[0] || to + WEEK <= self.ends[1];
        to - from < WEEK
            && (is_weekend || is_night_and_weekend || has_other_week)
            && is_idle(first, last)
            && is_idle(first - WEEK, last - WEEK)
    }
}

/// 1970 began on a Thursday.
fn since_monday(seconds: f64) -> f64 {
    (seconds + 3.0 * DAY).rem_euclid(WEEK)
}
