//! Splits a file into rows of cells, and knows the line of each.

use std::io::{self, BufRead, BufReader, Read};

use csv::{ByteRecord, ReaderBuilder};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use unicode_normalization::UnicodeNormalization;

use super::Csv;
use crate::data::sources::store::{Input, unreadable};
use crate::error::{Error, Result, bail, ensure, err};

const MAX_ROW_BYTES: usize = 16 << 20;
const NAME_THE_ENCODING: &str =
    "save the file as UTF-8, or name its encoding, as in `encoding(\"windows-1252\")`";

/// A row. Its cells are trimmed.
#[derive(Default)]
pub(super) struct Row {
    pub(super) line: usize,
    text: String,
    ends: Vec<usize>,
}

impl Row {
    pub(super) fn empty(line: usize, cells: usize) -> Self {
        Self { line, text: String::new(), ends: vec![0; cells] }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub(super) fn cell(&self, column: usize) -> Option<&str> {
        let end = *self.ends.get(column)?;
        Some(&self.text[column.checked_sub(1).map_or(0, |before| self.ends[before])..end])
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &str> {
        (0..).map_while(|column| self.cell(column))
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    /// The number of cells up to the last that is not empty.
    pub(super) fn width(&self) -> usize {
        self.ends.partition_point(|end| *end < self.text.len()) + 1
    }

    fn push(&mut self, text: &str) {
        // DOS ends a file with Ctrl-Z.
        let cell = text.trim_matches(|it: char| it.is_whitespace() || "\u{feff}\u{200b}\u{1a}".contains(it));
        // The parser keeps quotes that come after a space.
        let unquoted =
            cell.strip_prefix('"').and_then(|it| it.strip_suffix('"')).filter(|_| text.starts_with(' '));
        match unquoted.map_or(cell, str::trim) {
            cell if cell.is_ascii() => self.text.push_str(cell),
            // macOS may write an accent apart from its letter.
            cell => self.text.extend(cell.nfc()),
        }
        self.ends.push(self.text.len());
    }
}

pub(super) struct Rows {
    reader: csv::Reader<Lines>,
    record: ByteRecord,
    /// The encoding that was named, unless that is UTF-8.
    encoding: Option<&'static Encoding>,
    has_tabs: bool,
}

/// Hands the parser a line at a time, to learn what it does not tell of a row: the line on which it
/// starts, whatever the line ends and blank lines, and whether it runs away.
struct Lines {
    text: BufReader<Box<dyn Read>>,
    to_skip: usize,
    ended: usize,
    previous: u8,
    row: Span,
}

#[derive(Default)]
struct Span {
    line: usize,
    bytes: usize,
    quotes: usize,
}

impl Read for Lines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_end = |byte: &u8| matches!(byte, b'\r' | b'\n');
        while self.row.bytes <= MAX_ROW_BYTES {
            let text = self.text.fill_buf()?;
            let count = text.iter().position(is_end).map_or(text.len(), |end| end + 1).min(buffer.len());
            let part @ [first, ..] = &text[..count] else { break };
            let (line, last) = (self.ended + 1, part[count - 1]);
            self.ended += usize::from(is_end(&last) && (self.previous, *first) != (b'\r', b'\n'));
            self.previous = last;
            let is_wanted = line > self.to_skip;
            if is_wanted && (self.row.bytes > 0 || !is_end(first)) {
                let Span { bytes, quotes, .. } = self.row;
                let line = if bytes == 0 { line } else { self.row.line };
                let quotes = quotes + part.iter().filter(|byte| **byte == b'"').count();
                self.row = Span { line, bytes: bytes + count, quotes };
            }
            buffer[..count].copy_from_slice(part);
            self.text.consume(count);
            if is_wanted {
                return Ok(count);
            }
        }
        Ok(0)
    }
}

impl Rows {
    pub(super) fn open(csv: &Csv, delimiter: u8) -> Result<Self> {
        let named = |name: &String| {
            Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
                err!(
                    Value,
                    "`encoding` expects a name such as windows-1252, shift_jis or utf-16le, but got `{name}`"
                )
            })
        };
        let encoding = csv.encoding.as_ref().map(named).transpose()?.filter(|it| *it != UTF_8);
        let mut input = BufReader::new(Input::open(&csv.path)?);
        let in_file = |error: Error| error.context(csv.path.display());
        if let [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] =
            input.fill_buf().map_err(unreadable).map_err(in_file)?
        {
            bail!(Data, "{} is a spreadsheet or a zip archive; save it as CSV", csv.path.display());
        }
        let text = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .strip_bom(true)
            .utf8_passthru(encoding.is_none())
            .build(input);
        let text = BufReader::new(Box::new(text) as _);
        let lines = Lines { text, to_skip: csv.skip_lines, ended: 0, previous: 0, row: Span::default() };
        let reader =
            ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(lines);
        Ok(Self { reader, record: ByteRecord::new(), encoding, has_tabs: delimiter == b'\t' })
    }

    /// The next row that has a value.
    pub(super) fn next(&mut self) -> Result<Option<Row>> {
        std::iter::from_fn(|| self.next_with_cells().transpose())
            .find(|it| !it.as_ref().is_ok_and(Row::is_empty))
            .transpose()
    }

    /// The next line that is not blank, though its cells may all be empty. An error lacks the file's name.
    pub(super) fn next_with_cells(&mut self) -> Result<Option<Row>> {
        let failed = |error: csv::Error| match error.into_kind() {
            csv::ErrorKind::Io(error) => unreadable(error),
            other => err!(Data, "it cannot be read as CSV: {other:?}"),
        };
        while self.reader.read_byte_record(&mut self.record).map_err(failed)? {
            let span = std::mem::take(&mut self.reader.get_mut().row);
            let row = self.row(&span).map_err(|error| error.context(format_args!("line {}", span.line)))?;
            if !row.is_empty() || row.len() > 1 || span.quotes > 0 {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    fn row(&self, span: &Span) -> Result<Row> {
        let bytes = self.record.as_slice();
        ensure!(
            !bytes.contains(&0),
            Data,
            "it has zero bytes, so it is not text, or is UTF-16 without a byte-order mark; {NAME_THE_ENCODING} or \
             `encoding(\"utf-16le\")`"
        );
        ensure!(
            span.bytes <= MAX_ROW_BYTES,
            Data,
            "the row is longer than the limit of 16 MiB; look for a quote that is not closed"
        );
        let swallowed_rows = span.quotes % 2 == 1 && (bytes.contains(&b'\n') || bytes.contains(&b'\r'));
        ensure!(!swallowed_rows, Data, "a quote is opened and never closed");
        let mut row = Row { line: span.line, ..Row::default() };
        for cell in &self.record {
            // Writers of tab-separated files often quote nothing.
            if self.has_tabs && span.quotes > 0 {
                let [tabs, lines] = [b'\t', b'\n'].map(|mark| cell.iter().filter(|it| **it == mark).count());
                ensure!(
                    tabs == 0 || tabs != lines * (self.record.len() - 1),
                    Data,
                    "a quote takes the next {lines} lines into one cell; remove it, or put the cell in quotes and double its own"
                );
            }
            // The decoder marks the bytes that it cannot read.
            let text =
                str::from_utf8(cell).ok().filter(|it| self.encoding.is_none() || !it.contains('\u{fffd}'));
            let Some(text) = text else {
                bail!(Data, "the text is not {}; {NAME_THE_ENCODING}", self.encoding.unwrap_or(UTF_8).name())
            };
            row.push(text);
        }
        Ok(row)
    }
}
