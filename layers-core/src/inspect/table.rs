//! Printing a summary.

use std::fmt;

use super::{Summary, SummaryRow};
use crate::module::shortest;
use crate::printable::{clipped, printable};
use crate::shape::{Dim, Shape};

/// What fits a screen. `{:#}` has no such limits.
const WIDTH: usize = 100;
const ROWS: usize = 30;
const CONDITIONS: usize = 4;

const HEADINGS: [&str; 5] = ["path", "cell", "output", "parameters", "multiply-adds"];
/// The first column of numbers, which are never clipped.
const PARAMETERS: usize = 3;
const DEEPEST_INDENT: usize = 6;
const LEAST_CELL: usize = 32;

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (width, conditions) = if f.alternate() { (usize::MAX, usize::MAX) } else { (WIDTH, CONDITIONS) };
        let rows = self.rows_within(if f.alternate() || self.has_depth { usize::MAX } else { ROWS });
        let is_whole = write_table(f, &rows, width)?;

        let (trainable, frozen) = (self.trainable_parameters, self.parameters - self.trainable_parameters);
        let [all, trainable, frozen] = [self.parameters, trainable, frozen].map(grouped);
        let mut lines = vec![
            format!("input: {}", shapes(&self.inputs)),
            format!("parameters: {all} ({trainable} trainable, {frozen} frozen)"),
            format!("weight memory: {}", bytes(self.weight_bytes)),
            format!("multiply-adds: {}", size(self.multiply_adds)),
        ];
        for (path, condition) in self.conditions.iter().take(conditions) {
            lines
                .push(format!("condition: {condition}{}{path}", if path.is_empty() { "" } else { ", for " }));
        }
        let has_all_rows = rows.iter().flatten().count() == self.rows.len();
        if !has_all_rows {
            lines.push(format!(
                "not shown: some of the {} rows; choose a `depth`, or print with `{{:#}}`",
                self.rows.len()
            ));
        } else if !is_whole
            || self.conditions.len() > conditions
            || lines.iter().any(|it| it.chars().count() > width)
        {
            lines.push("this is cut to fit a screen; print with `{:#}` for all of it".into());
        }
        f.write_str(&Vec::from_iter(lines.iter().map(|line| clipped(&printable(line), width))).join("\n"))
    }
}

impl Summary {
    /// The rows of as many levels as fit. If even one has too many, `None` stands for those in the middle.
    fn rows_within(&self, most: usize) -> Vec<Option<&SummaryRow>> {
        let up_to = |depth| self.rows.iter().filter(move |row| row.depth <= depth).map(Some);
        let deepest = self.rows.iter().map(|row| row.depth).max().unwrap_or(0);
        let fitting = (2..=deepest).take_while(|&it| up_to(it).count() <= most).last().unwrap_or(1);
        // The ends of a long list say more than its one row.
        let mut rows: Vec<_> = up_to(fitting + usize::from(up_to(fitting).count() < most / 5)).collect();
        if rows.len() > most {
            rows.splice(most / 2..=rows.len() - most / 2, [None]);
        }
        rows
    }
}

/// A table that is too wide gets the layers' shortest texts, then loses its last column, and only then is clipped.
/// Tells whether nothing was lost.
fn write_table(
    f: &mut fmt::Formatter<'_>,
    rows: &[Option<&SummaryRow>],
    width: usize,
) -> Result<bool, fmt::Error> {
    let line = |row: &Option<&SummaryRow>| row.map_or(["…", "", "", "", ""].map(str::to_owned), columns);
    let lines = [HEADINGS.map(str::to_owned)].into_iter().chain(rows.iter().map(line));
    let mut lines: Vec<Vec<String>> = lines.map(|line| line.map(|it| printable(&it).into()).into()).collect();
    let widths = |lines: &[Vec<String>]| -> Vec<usize> {
        let widest = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
        (0..lines[0].len()).map(widest).collect()
    };
    let total = |widths: &[usize]| widths.iter().sum::<usize>() + 2 * (widths.len() - 1);
    if total(&widths(&lines)) > width {
        let built_in =
            lines[1..].iter_mut().zip(rows).filter(|(_, row)| row.is_some_and(|row| row.is_built_in));
        built_in.for_each(|(line, _)| line[1] = shortest(&line[1]));
    }
    // A little of the cells' text is worth less than a column.
    if total(&widths(&lines)) - widths(&lines)[1].saturating_sub(LEAST_CELL) > width {
        lines.iter_mut().for_each(|line| line.truncate(PARAMETERS + 1));
    }
    let mut widths = widths(&lines);
    let is_whole = widths.len() == HEADINGS.len() && total(&widths) <= width;
    widths[1] -= total(&widths).saturating_sub(width).min(widths[1].saturating_sub(LEAST_CELL));
    while total(&widths) > width
        && let Some(widest) = widths[..PARAMETERS].iter_mut().max().filter(|it| **it > 1)
    {
        *widest -= 1;
    }
    for (position, line) in lines.iter().enumerate() {
        let padded = |(column, (text, &width)): (usize, (&String, &usize))| {
            // A name or a shape is known by its beginning, and a path by both ends.
            let is_cut = column > 0 && text.chars().count() > width;
            let text = if is_cut {
                text.chars().take(width - 1).chain(['…']).collect()
            } else {
                clipped(text, width)
            };
            let room = " ".repeat(width - text.chars().count());
            if column < PARAMETERS { text + &room } else { room + &text }
        };
        writeln!(
            f,
            "{}",
            Vec::from_iter(line.iter().zip(&widths).enumerate().map(padded)).join("  ").trim_end()
        )?;
        if position == 0 || position == lines.len() - 1 {
            writeln!(f, "{}", "─".repeat(total(&widths)))?;
        }
    }
    Ok(is_whole)
}

fn columns(row: &SummaryRow) -> [String; 5] {
    let repeats = if row.repeats > 1 { format!(" × {}", row.repeats) } else { String::new() };
    let path = format!(
        "{}{}{repeats}",
        "  ".repeat(row.depth.clamp(1, DEEPEST_INDENT) - 1),
        if row.depth == 0 { "(model)" } else { &row.path }
    );
    let frozen = row.parameters - row.trainable_parameters;
    let mut notes = Vec::new();
    notes.extend((frozen > 0).then(|| {
        if frozen == row.parameters { "frozen".into() } else { format!("{} frozen", grouped(frozen)) }
    }));
    notes
        .extend((row.tied_parameters > 0 && row.parameters < row.tied_parameters).then(|| "tied".to_owned()));
    let parameters = match (row.parameters, notes.join(", ")) {
        (0, notes) => notes,
        (count, notes) if notes.is_empty() => grouped(count),
        (count, notes) => format!("({notes}) {}", grouped(count)),
    };
    let cost = if row.multiply_adds == 0 { String::new() } else { size(row.multiply_adds) };
    [path, row.cell.clone(), shapes(&row.outputs), parameters, cost]
}

fn shapes(shapes: &[Shape]) -> String {
    shapes.iter().map(Shape::to_string).collect::<Vec<_>>().join(", ")
}

fn size(dim: Dim) -> String {
    dim.get_static().map_or_else(|| dim.to_string(), grouped)
}

/// `1,234,567`.
fn grouped(number: usize) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}

fn bytes(count: usize) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB"];
    match (count.max(1).ilog(1024) as usize).min(units.len()) {
        0 => format!("{count} bytes"),
        power => format!("{:.1} {}", count as f64 / 1024_f64.powi(power as i32), units[power - 1]),
    }
}
