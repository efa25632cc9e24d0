//! Writes a table for people and for spreadsheets.

use std::io::Write;
use std::path::Path;

use crate::error::{Result, ensure};
use crate::file::NewFile;
use crate::printable::csv_text;

/// Writes `rows`, of which the first is usually the header, as a CSV file in UTF-8. A failure leaves the old file whole.
///
/// Text that a spreadsheet would take for a formula gets a leading `'`, and the result counts those cells. A number such as
/// `-0.5` stays one.
#[located]
#[doc(alias = "to_csv")]
pub fn write_csv<R>(path: impl AsRef<Path>, rows: impl IntoIterator<Item = R>) -> Result<usize>
where
    R: IntoIterator<Item: ToString>,
{
    let mut rows = rows.into_iter().map(|row| row.into_iter().map(|cell| cell.to_string()).collect());
    write_rows(path.as_ref(), &mut rows)
}

fn write_rows(path: &Path, rows: &mut dyn Iterator<Item = Vec<String>>) -> Result<usize> {
    let (mut file, mut width, mut marked) = (NewFile::create(path)?, None, 0);
    for (row, line) in rows.zip(1_u64..) {
        let (found, expected) = (row.len(), *width.get_or_insert(row.len()));
        ensure!(
            found == expected,
            Value,
            "cannot write {}: row {line} has {found} cells, but the first has {expected}",
            path.display()
        );
        let is_negative = |cell: &str| cell.starts_with('-') && cell.parse().is_ok_and(f64::is_finite);
        let cells = Vec::from_iter(
            row.into_iter().map(|cell| if is_negative(&cell) { cell } else { csv_text(&cell) }),
        );
        marked += cells.iter().filter(|cell| cell.starts_with('\'') || cell.starts_with("\"'")).count();
        // Readers pass over a blank line.
        let text = if cells == [""] { "\"\"".into() } else { cells.join(",") };
        file.write(|out| writeln!(out, "{text}"))?;
    }
    file.commit().map(|()| marked)
}
