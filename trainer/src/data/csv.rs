//! Delimited text.

use std::ops::ControlFlow;

use csv::StringRecord;

use super::layout::{self, SAMPLE, Sampled};
use super::number::{self, Decimal};
use super::{BadCell, Columns, DataFile, Format, Opened, Reader, Row, Stop, Visit};
use crate::error::quote;

struct Csv {
    text: String,
    delimiter: u8,
    decimal: Decimal,
    /// The line of the first row of data.
    first: usize,
    width: usize,
    names: Option<Vec<String>>,
}

pub fn open(
    file: &DataFile,
    mut text: String,
    header: bool,
    notes: &mut Vec<String>,
) -> Result<Opened, String> {
    let first = file.header.unwrap_or(0);
    let from: usize = text.split_inclusive('\n').take(first.saturating_sub(1)).map(str::len).sum();
    let delimiter = super::delimiter::settle(&mut text, from, file.decimal)?;
    let mut csv = Csv { text, delimiter, decimal: Decimal::Point, first, width: 0, names: None };
    let mut sample = Vec::new();
    csv.records(|line, record| {
        if line > 1 || !record[0].starts_with("sep=") {
            sample.push(Sampled { line, cells: record.iter().map(str::to_owned).collect() });
        }
        if sample.len() < SAMPLE { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    let start = layout::start(&sample, file.header, header)?;
    if let [title, ..] = &sample[..start.header.unwrap_or(start.data)] {
        let table = sample[start.header.unwrap_or(start.data)].line;
        notes.push(format!(
            "the table starts at row {table}, below the title {}",
            quote(&title.cells.join(" "))
        ));
    }
    (csv.first, csv.width) = (sample.get(start.data).ok_or(super::NO_ROWS)?.line, start.width);
    let names = |at: usize| csv.header(&sample[at], &sample[start.data..]);
    csv.names = start.header.map(names).transpose()?;
    csv.decimal = file.decimal.map_or_else(|| csv.find_decimal(), Ok)?;
    let unused = |&column: &usize| {
        let name = csv.names.as_ref().map(|names| names[column].as_str());
        let empty = || {
            sample[start.data..]
                .iter()
                .all(|row| row.cells.get(column).is_none_or(String::is_empty))
        };
        // R and pandas write row numbers first, under a blank name.
        (column == 0 && matches!(name, Some("" | "Unnamed: 0")))
            || (name.is_none_or(str::is_empty) && empty())
    };
    let unused: Vec<_> = (0..start.width).filter(unused).collect();
    if unused.first() == Some(&0) && !sample[start.data].cells[0].is_empty() {
        notes.push("column 1 has no name, so it is taken for row numbers and left out".into());
    }
    Ok((
        Columns {
            format: Format::Csv,
            count: start.width,
            names: csv.names.clone(),
            target: None,
            unused,
        },
        Box::new(csv),
    ))
}

impl Csv {
    /// Visits each row from `first` that is not blank, with its line, trimmed and without empty cells at its end.
    fn records<B>(
        &self,
        mut visit: impl FnMut(usize, &StringRecord) -> ControlFlow<B>,
    ) -> Option<B> {
        let from: usize =
            self.text.split_inclusive('\n').take(self.first.saturating_sub(1)).map(str::len).sum();
        let bytes = &self.text.as_bytes()[from..];
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(self.delimiter)
            .has_headers(false)
            .flexible(true)
            .from_reader(bytes);
        let (mut raw, mut record) = (StringRecord::new(), StringRecord::new());
        // Valid UTF-8 in memory, cut at an ASCII delimiter, with any number of cells: reading cannot fail.
        while reader.read_record(&mut raw).unwrap_or(false) {
            record.clear();
            let cells =
                raw.iter().map(clean).filter(|cell| self.delimiter != b' ' || !cell.is_empty());
            cells.for_each(|cell| record.push_field(cell));
            // In a table of one column, `""` is a missing value and not a blank row.
            let is_lone_gap = self.width == 1 && record.len() == 1 && raw[0].is_empty();
            let last = (0..record.len()).rfind(|&at| !record[at].is_empty());
            let Some(last) = last.or(is_lone_gap.then_some(0)) else { continue };
            record.truncate(last + 1);
            // The reader's position is before the blank lines that it skipped.
            let (byte, line) =
                raw.position().map_or((0, 1), |it| (it.byte() as usize, it.line() as usize));
            let line = self.first.saturating_sub(1)
                + line
                + bytes[byte..].iter().take_while(|&&b| b == b'\n').count();
            if let ControlFlow::Break(reason) = visit(line, &record) {
                return Some(reason);
            }
        }
        None
    }

    /// A name for every column.
    fn header(&self, header: &Sampled, rows: &[Sampled]) -> Result<Vec<String>, String> {
        let (Sampled { line, cells }, width) = (header, self.width);
        let mut names = cells.clone();
        let written = self.text.lines().nth(line - 1).unwrap_or_default();
        let ends_blank = written.trim_end_matches([' ', '"']).ends_with(char::from(self.delimiter));
        if names.len() < width && !ends_blank {
            // R's write.table has no cell at all above its row numbers.
            let numbered = rows.iter().zip(1..).all(|(row, at)| row.cells[0].parse() == Ok(at));
            if names.len() + 1 < width || !numbered {
                let count = names.len();
                return Err(format!(
                    "the header in row {line} has {count} names, but the table has {width} \
                     columns; name them all, or give --header"
                ));
            }
            names.insert(0, String::new());
        }
        names.resize(width, String::new());
        Ok(names)
    }

    /// Whether a cell goes on over lines that look like rows. One line of prose may, by chance.
    fn swallows_rows(&self, cell: &str) -> bool {
        let parts = cell.lines().skip(1).map(|line| line.split(char::from(self.delimiter)));
        let mut rows = parts.filter(|parts| parts.clone().count() >= self.width);
        rows.next().is_some_and(|mut first| first.any(number::is_number) || rows.next().is_some())
    }

    /// The mark of the first number that can be read only one way.
    fn find_decimal(&self) -> Result<Decimal, String> {
        let (mut doubt, mut has_integer) = (None, vec![false; self.width]);
        let found = self.records(|line, record| {
            for ((column, cell), has_integer) in record.iter().enumerate().zip(&mut has_integer) {
                if !cell.contains(['.', ',']) {
                    *has_integer |= cell.parse::<i64>().is_ok_and(|number| number != 0);
                    continue;
                }
                // What writes 990 for a whole number would not write 1.010 for a fraction.
                let is_padded = *has_integer && cell.ends_with('0');
                match [Decimal::Point, Decimal::Comma]
                    .map(|decimal| number::parse(cell, decimal).is_some())
                {
                    [true, false] => return ControlFlow::Break(Decimal::Point),
                    [false, true] => return ControlFlow::Break(Decimal::Comma),
                    [true, true] if cell.contains(',') || self.delimiter == b';' || is_padded => {
                        doubt.get_or_insert_with(|| {
                            format!("row {line}, column {}: {}", column + 1, quote(cell))
                        });
                    }
                    _ => {}
                }
            }
            ControlFlow::Continue(())
        });
        match (found, doubt) {
            (None, Some(cell)) => Err(format!(
                "{cell} may hold a fraction or thousands; give --decimal point or --decimal comma"
            )),
            _ => Ok(found.unwrap_or(Decimal::Point)),
        }
    }
}

/// A cell without the space round it, nor the quotes that such space hid from the parser.
fn clean(cell: &str) -> &str {
    let trimmed = cell.trim();
    let quoted = || trimmed.strip_prefix('"')?.strip_suffix('"');
    if cell.starts_with([' ', '\t']) { quoted().map_or(trimmed, str::trim) } else { trimmed }
}

impl Reader for Csv {
    fn scan(&self, visit: Visit) -> Result<(), Stop> {
        let stop = self.records(|line, record| {
            let is_header = |names: &Vec<String>| {
                record.iter().eq(names.iter().take(record.len())) && record.len() > 1
            };
            let is_comment = record[0].starts_with("# ")
                && record.len() != self.width
                && !record.iter().any(number::is_number);
            // Files that were joined repeat their header.
            if is_comment || self.names.as_ref().is_some_and(is_header) {
                return ControlFlow::Continue(());
            }
            let outcome = if record.len() > self.width {
                let (cells, width) = (record.len(), self.width);
                let advice = "put quotes round a cell that holds the delimiter";
                Err(Stop::File(format!(
                    "row {line} has {cells} cells, but the table has {width} columns; {advice}"
                )))
            } else if let Some(column) = record.iter().position(|cell| self.swallows_rows(cell)) {
                Err(Stop::Cell(
                    line,
                    BadCell(
                        column,
                        "a quote opens here and runs over the next rows; close it".into(),
                    ),
                ))
            } else {
                visit(&mut CsvRow { line, record, decimal: self.decimal })
            };
            outcome.err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
        });
        stop.map_or(Ok(()), Err)
    }
}

struct CsvRow<'a> {
    line: usize,
    record: &'a StringRecord,
    decimal: Decimal,
}

impl Row for CsvRow<'_> {
    fn place(&self) -> usize {
        self.line
    }

    fn numbers(&mut self, columns: &[usize], out: &mut [f64]) -> Result<(), BadCell> {
        for (&column, out) in columns.iter().zip(out) {
            let cell = self.record.get(column).unwrap_or("");
            *out = number::usable(cell, self.decimal).map_err(|why| BadCell(column, why))?;
        }
        Ok(())
    }

    fn text(&self, column: usize) -> String {
        self.record.get(column).unwrap_or("").to_owned()
    }
}
