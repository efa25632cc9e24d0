//! What a run shows on standard error: a bar on a terminal, and plain lines elsewhere.

use std::fmt;
use std::io::Write;

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use super::history::Record;
use super::time::{Duration, Instant};
use crate::printable::printable_lines;

const BAR_WIDTH: usize = 12;
const TIME_BETWEEN_PLAIN_LINES: Duration = Duration::from_secs(10);

pub(super) struct Progress {
    /// `None` for a quiet run.
    bar: Option<ProgressBar>,
    epochs: usize,
    /// The batches in an epoch, once that is known.
    size: Option<usize>,
    start: Instant,
    batches_since_start: usize,
    last_line: Instant,
}

impl Progress {
    pub(super) fn new(quiet: bool, epochs: usize, size: Option<usize>) -> Self {
        // The line is one message, since parts that are set one by one are also drawn one by one.
        let style = ProgressStyle::with_template("{wide_msg}").expect("the template is valid");
        let bar = (!quiet)
            .then(|| ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear));
        Self { bar, epochs, size, start: Instant::now(), batches_since_start: 0, last_line: Instant::now() }
    }

    pub(super) fn say(&self, line: fmt::Arguments<'_>) {
        if let Some(bar) = &self.bar {
            // A closed pipe is no reason to end a run.
            let _ = bar.suspend(|| writeln!(std::io::stderr(), "{}", printable_lines(&line.to_string())));
        }
    }

    /// Shows a step of `batches`, after which `done` of its epoch's are read.
    pub(super) fn step(&mut self, epoch: usize, batches: usize, done: usize, loss: f64) {
        self.batches_since_start += batches;
        let Some(bar) = &self.bar else { return };
        let (title, pace) = (self.title(epoch), self.pace(epoch, done));
        let count = self.size.map_or(done.to_string(), |size| format!("{done}/{size}"));
        let status = format!("{count}  loss {loss:.4}  {pace}");
        if !bar.is_hidden() {
            let cell =
                |size: usize, index| if done * BAR_WIDTH / size.max(1) > index { '█' } else { '░' };
            let cells: String = (0..BAR_WIDTH).filter_map(|index| Some(cell(self.size?, index))).collect();
            bar.set_message(format!("{title} {cells} {status}"));
        } else if self.last_line.elapsed() >= TIME_BETWEEN_PLAIN_LINES {
            self.say(format_args!("{title}  batch {status}"));
            self.last_line = Instant::now();
        }
    }

    /// Shows an epoch that had `size` batches.
    pub(super) fn epoch(&mut self, record: &Record, size: usize) {
        (self.size, self.last_line) = (Some(size), Instant::now());
        let (title, pace) = (self.title(record.epoch()), self.pace(record.epoch(), size));
        match &self.bar {
            Some(bar) if bar.is_hidden() => self.say(format_args!("{title}  {record}  {pace}")),
            _ => self.say(format_args!("{title}  {record}")),
        }
    }

    fn title(&self, epoch: usize) -> String {
        format!("epoch {epoch:>width$}/{}", self.epochs, width = self.epochs.to_string().len())
    }

    /// The rate, and the time that the whole run has left.
    fn pace(&self, epoch: usize, done: usize) -> String {
        let rate = self.batches_since_start as f64 / self.start.elapsed().as_secs_f64();
        let epochs_left = self.epochs.saturating_sub(epoch) as f64 + 1.0;
        let seconds = self.size.map(|size| (epochs_left * size as f64 - done as f64) / rate);
        match seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
            Some(left) if !left.is_zero() && left.as_secs() < u32::MAX.into() => {
                format!("{rate:.1} batches/s  {:#} left", HumanDuration(left))
            }
            _ => format!("{rate:.1} batches/s"),
        }
    }
}
