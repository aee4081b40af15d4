//! Data files, and how their cells become a model's fields.
//!
//! A file is read in two passes: a [`survey`] finds the labels and each column's mean and spread,
//! which fix the [`encoding`]; then each rank encodes only its own rows.

mod bytes;
mod csv;
mod delimiter;
pub mod encoding;
mod idx;
mod layout;
mod libsvm;
mod number;
pub mod roles;
pub mod rows;
pub mod survey;
pub mod text;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use switchsum_workloads::memory;

use crate::error::{Error, Result, quote};
use crate::limits::{MAX_COLUMNS, MAX_DATA_BYTES};
pub use bytes::read_bytes;
pub use number::Decimal;

/// Memory for a column's moments, its scale and its entry in a checkpoint, with their copies.
const COLUMN_BYTES: usize = 256;

/// A data file, and what cannot always be seen from the file itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DataFile {
    /// CSV, LIBSVM or IDX, plain or as gzip, bzip2 or xz. `{rank}` in it is replaced.
    pub path: PathBuf,
    /// The IDX file of labels. By default, the name with `labels-idx1` for `images-idx3`.
    pub labels: Option<PathBuf>,
    /// The row of a CSV file's header, from 1; 0 if it has none.
    pub header: Option<usize>,
    /// A CSV file's decimal mark.
    pub decimal: Option<Decimal>,
}

impl DataFile {
    /// A file with everything else found from its contents.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), labels: None, header: None, decimal: None }
    }

    /// This rank's own file, if each has one.
    pub(crate) fn of_rank(&self, rank: usize) -> Option<Self> {
        let replace = |path: &PathBuf| match path.to_str() {
            Some(text) => text.replace("{rank}", &rank.to_string()).into(),
            None => path.clone(),
        };
        let own = Self {
            path: replace(&self.path),
            labels: self.labels.as_ref().map(replace),
            ..self.clone()
        };
        (own.path != self.path).then_some(own)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Csv,
    Libsvm,
    Idx,
}

/// A file's columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    pub format: Format,
    pub count: usize,
    /// The header's cells.
    pub names: Option<Vec<String>>,
    /// The column that the format itself makes the target.
    pub target: Option<usize>,
    /// Columns that hold no data, in order: row numbers under a blank name, or nothing at all.
    pub unused: Vec<usize>,
}

impl Columns {
    /// A column as a message names it.
    pub fn describe(&self, column: usize) -> String {
        match (&self.names, self.format) {
            (Some(names), _) if column < names.len() => {
                format!("column {} ({})", column + 1, quote(&names[column]))
            }
            _ if self.target == Some(column) => "the label".to_owned(),
            (_, Format::Libsvm) if column == 0 => "the label".to_owned(),
            (_, Format::Libsvm) => format!("feature {}", column - 1),
            _ => format!("column {}", column + 1),
        }
    }
}

/// A column, and what is wrong with its cell.
pub struct BadCell(pub usize, pub String);

pub trait Row {
    /// Where it is in the file, from 1: the line, in text.
    fn place(&self) -> usize;
    /// The finite numbers in `columns`. A sparse row needs those in order.
    fn numbers(&mut self, columns: &[usize], out: &mut [f64]) -> Result<(), BadCell>;
    /// In a sparse row, the columns that it lists, in order. All others are 0.
    fn listed(&self) -> Vec<usize> {
        Vec::new()
    }
    /// A cell as written.
    fn text(&self, column: usize) -> String;
    /// A cell as a class. Whole numbers that are equal, such as +1 and 1.0, are spelled alike.
    /// Codes such as 007 and 1.10, and numbers too long for an `f64`, keep their digits.
    fn label(&mut self, column: usize) -> String {
        let (text, mut number) = (self.text(column), [0.0]);
        if matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..])
            || self.numbers(&[column], &mut number).is_err()
        {
            text
        } else if number[0].fract() == 0.0 && number[0].abs() < 1e15 {
            (number[0] + 0.0).to_string()
        } else {
            text.replace(',', ".")
        }
    }
}

/// The way that a reader stops.
pub enum Stop {
    Cell(usize, BadCell),
    File(String),
}

type Visit<'a> = &'a mut dyn FnMut(&mut dyn Row) -> Result<(), Stop>;

trait Reader {
    fn scan(&self, visit: Visit) -> Result<(), Stop>;
}

/// An open data file.
pub struct Table {
    pub path: PathBuf,
    pub columns: Columns,
    /// What was passed over, for the user to hear of.
    pub notes: Vec<String>,
    reader: Box<dyn Reader>,
}

type Opened = (Columns, Box<dyn Reader>);

impl Table {
    /// `trained` is the training file's columns, if this is another file. They settle whether a CSV
    /// file that is all text has a header, and what a file of one word a row is.
    pub fn open(file: &DataFile, trained: Option<&Columns>) -> Result<Self> {
        let (path, mut notes) = (&file.path, Vec::new());
        let bytes = read_bytes(path, MAX_DATA_BYTES)?;
        let (columns, reader) = if idx::recognise(&bytes) {
            idx::open(file, bytes)?
        } else if file.labels.is_some() {
            return Err(Error::file(
                path,
                "a file of labels goes only with IDX data, which this is not",
            ));
        } else if let Some(problem) = bytes::other_format(&bytes) {
            return Err(Error::file(path, problem));
        } else {
            let text = text::decode(path, bytes)?;
            if text.contains('\0') {
                return Err(Error::file(
                    path,
                    "this is not CSV, LIBSVM or IDX data; save a spreadsheet as CSV first",
                ));
            }
            let is_libsvm = libsvm::recognise(&text, trained);
            let sampled = if is_libsvm { 0 } else { layout::SAMPLE };
            memory::check(cell_bytes(&text, sampled)).map_err(|it| bytes::too_large(path, it))?;
            let opened = if is_libsvm {
                libsvm::open(text, &mut notes)
            } else {
                csv::open(file, text, trained.is_none_or(|it| it.names.is_some()), &mut notes)
            };
            opened.map_err(|message| Error::file(path, message))?
        };
        let table = Self { path: path.clone(), columns, notes, reader };
        table.check_columns()?;
        Ok(table)
    }

    /// Fails if there are too many columns for the limit or for the memory.
    pub fn check_columns(&self) -> Result<()> {
        let count = self.columns.count;
        if count > MAX_COLUMNS {
            return Err(self.error(format!("{count} columns are past the limit of {MAX_COLUMNS}")));
        }
        self.check_memory(count * COLUMN_BYTES, &format!("{count} columns"))
    }

    /// Fails unless there is memory for `bytes` more, which `what` needs.
    pub fn check_memory(&self, bytes: usize, what: &str) -> Result<()> {
        memory::check(bytes).map_err(|no_room| {
            self.error(format!("{no_room} for {what}; use fewer, or give the process more memory"))
        })
    }

    /// Visits every row with its number from 0, and returns how many there are.
    pub fn scan(
        &self,
        mut visit: impl FnMut(usize, &mut dyn Row) -> Result<(), BadCell>,
    ) -> Result<usize> {
        let mut rows = 0;
        let scanned = self.reader.scan(&mut |row| {
            rows += 1;
            visit(rows - 1, row).map_err(|bad| Stop::Cell(row.place(), bad))
        });
        match scanned {
            Ok(()) if rows == 0 => Err(self.error(NO_ROWS)),
            Ok(()) => Ok(rows),
            Err(Stop::File(message)) => Err(self.error(message)),
            Err(Stop::Cell(row, BadCell(column, why))) => {
                Err(self.error(format!("row {row}, {}: {why}", self.columns.describe(column))))
            }
        }
    }

    pub fn error(&self, message: impl ToString) -> Error {
        Error::file(&self.path, message)
    }
}

const NO_ROWS: &str = "the file has no rows of data";

/// The most memory that cutting rows into cells may take: a reader holds the `sampled` first
/// rows, and then one at a time.
fn cell_bytes(text: &str, sampled: usize) -> usize {
    let cells = |line: &str| line.bytes().filter(|byte| b",;|\t :".contains(byte)).count();
    let first = text.lines().take(sampled).map(|line| 64 * cells(line) + line.len());
    let longest = text.lines().max_by_key(|line| line.len()).unwrap_or_default();
    first.sum::<usize>() + 64 * cells(longest) + 4 * longest.len()
}
