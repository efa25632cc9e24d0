//! A plan as text.

use std::fmt;

use super::action::{Action, Kernel};
use super::blocks::Part;
use super::flow::{Constants, Work};
use crate::printable::{clipped, printable};

/// A row for each step that computes something, and one for each run of blocks that repeat an earlier one.
#[derive(Default)]
pub(super) struct Listing {
    /// The path, what is done, and the shape of the result.
    rows: Vec<[String; 3]>,
    /// Of each part so far.
    paths: Vec<Option<String>>,
    /// The part that the last row repeats, and the path of the first that does so in that row.
    repeating: Option<(usize, String)>,
}

impl Listing {
    /// `actions` are those of the steps of `part` that are not constant.
    pub(super) fn add(&mut self, part: &Part, constants: &Constants, actions: &[Action]) {
        self.paths.push(part.path.clone());
        if let (Some(path), Some(first)) = (&part.path, part.repeats)
            && let Some(original) = &self.paths[first]
        {
            let earlier = self.repeating.take().filter(|it| it.0 == first).map(|it| it.1);
            let span =
                earlier.as_ref().map_or_else(|| path.clone(), |earlier| format!("{earlier} to {path}"));
            self.rows.truncate(self.rows.len() - usize::from(earlier.is_some()));
            self.rows.push([span, format!("as {original}"), String::new()]);
            self.repeating = Some((first, earlier.unwrap_or_else(|| path.clone())));
            return;
        }
        let steps = part.steps.iter().filter(|it| !constants.has(&it.output)).zip(actions);
        for (step, action) in steps.filter(|(it, _)| !it.is_view() && !matches!(it.work, Work::Range)) {
            let method = if let Kernel::Product(weight, _) = &action.kernel { weight.method() } else { None };
            let work = step.names.join(" + ") + &method.map(|it| format!(" ({it})")).unwrap_or_default();
            self.rows.push([action.path.to_string(), clipped(&work, 60), step.output.shape().to_string()]);
            self.repeating = None;
        }
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second] = [0, 1].map(|column| {
            self.rows.iter().map(|row| printable(&row[column]).chars().count()).max().unwrap_or(0)
        });
        for [path, work, shape] in &self.rows {
            let row = format!(
                "{:first$}  {:second$}  {}",
                printable(path),
                printable(work),
                clipped(&printable(shape), 60)
            );
            writeln!(f, "{}", row.trim_end())?;
        }
        Ok(())
    }
}
