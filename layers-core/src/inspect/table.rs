//! Printing a summary.

use std::fmt;

use super::{Summary, SummaryRow};
use crate::printable::printable;
use crate::shape::{Dim, Shape};

/// A longer description goes on in the lines below its row.
const CELL_WIDTH: usize = 56;

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![["path", "cell", "output", "parameters", "multiply-adds"].map(str::to_owned)];
        lines.extend(self.rows.iter().flat_map(lines_of).map(|line| line.map(|it| printable(&it).into())));
        let [path, cell, output, parameters, cost] = std::array::from_fn(|column| {
            lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0)
        });
        let rule = "─".repeat(path + cell + output + parameters + cost + 8);
        for (position, [a, b, c, d, e]) in lines.iter().enumerate() {
            writeln!(
                f,
                "{}",
                format!("{a:path$}  {b:cell$}  {c:output$}  {d:>parameters$}  {e:>cost$}").trim_end()
            )?;
            if position == 0 || position == lines.len() - 1 {
                writeln!(f, "{rule}")?;
            }
        }

        let (trainable, frozen) = (self.trainable_parameters, self.parameters - self.trainable_parameters);
        writeln!(f, "input: {}", printable(&shapes(&self.inputs)))?;
        writeln!(
            f,
            "parameters: {} ({} trainable, {} frozen)",
            grouped(self.parameters),
            grouped(trainable),
            grouped(frozen)
        )?;
        writeln!(f, "weight memory: {}", bytes(self.weight_bytes))?;
        write!(f, "multiply-adds: {}", printable(&size(self.multiply_adds)))?;
        for (path, condition) in &self.conditions {
            let line = format!("{condition}{}{path}", if path.is_empty() { "" } else { ", for " });
            write!(f, "\ncondition: {}", printable(&line))?;
        }
        Ok(())
    }
}

fn lines_of(row: &SummaryRow) -> Vec<[String; 5]> {
    let repeats = if row.repeats > 1 { format!(" × {}", row.repeats) } else { String::new() };
    let path = format!(
        "{}{}{repeats}",
        "  ".repeat(row.depth.saturating_sub(1)),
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

    let mut cell = wrapped(&row.cell).into_iter();
    let first = [path, cell.next().unwrap_or_default(), shapes(&row.outputs), parameters, cost];
    [first]
        .into_iter()
        .chain(cell.map(|rest| [String::new(), rest, String::new(), String::new(), String::new()]))
        .collect()
}

/// Breaks before arguments only, so that `[3, 3]` stays whole.
fn wrapped(text: &str) -> Vec<String> {
    let mut arguments: Vec<String> = Vec::new();
    for piece in text.split_inclusive(", ") {
        match arguments.last_mut() {
            Some(last) if !piece.contains('=') => last.push_str(piece),
            _ => arguments.push(piece.to_owned()),
        }
    }
    let mut lines: Vec<String> = Vec::new();
    for argument in arguments {
        match lines.last_mut() {
            Some(line) if line.len() + argument.trim_end().len() <= CELL_WIDTH => line.push_str(&argument),
            Some(_) => lines.push(format!("  {argument}")),
            None => lines.push(argument),
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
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
