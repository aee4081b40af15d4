//! A rank's encoded rows. What is sparse in the file stays sparse until a batch is gathered.

use super::encoding::{Coding, Encoding, Labels, read_label};
use super::{BadCell, Format, Row, Table};
use crate::error::{Result, quote};
use crate::limits::MAX_HELD_VALUES;

/// One field's values, row after row.
enum Values {
    Dense(Vec<f32>),
    /// LIBSVM's features and one-hot vectors.
    Sparse {
        /// A row that lists nothing. A standardised 0 is not 0.
        blank: Vec<f32>,
        /// Where each row's entries start, and where the last row's end.
        starts: Vec<usize>,
        /// The places where rows differ from `blank`, and their values.
        entries: Vec<(u32, f32)>,
    },
}

impl Values {
    fn is_sparse(coding: &Coding, format: Format) -> bool {
        match coding {
            Coding::Numbers(scales) => format == Format::Libsvm && scales.len() > 1,
            other => matches!(other, Coding::OneHot(_)),
        }
    }

    /// Room for `rows` that hold `values` in all.
    fn new(coding: &Coding, format: Format, rows: usize, values: usize) -> Self {
        if !Self::is_sparse(coding, format) {
            return Self::Dense(Vec::with_capacity(values));
        }
        let blank = match coding {
            Coding::Numbers(scales) => scales.iter().map(|scale| scale.apply(0.0)).collect(),
            other => vec![0.0; other.width()],
        };
        let mut starts = Vec::with_capacity(rows + 1);
        starts.push(0);
        Self::Sparse { blank, starts, entries: Vec::with_capacity(values) }
    }

    /// The bytes that [`new`](Self::new) takes.
    fn bytes(coding: &Coding, format: Format, rows: usize, values: usize) -> usize {
        match Self::is_sparse(coding, format) {
            true => 4 * coding.width() + 8 * (rows + values),
            false => 4 * values,
        }
    }

    /// The most values that a row adds.
    fn count(coding: &Coding, format: Format, row: &dyn Row) -> usize {
        match coding {
            Coding::Numbers(_) if Self::is_sparse(coding, format) => row.listed().len(),
            Coding::Numbers(scales) => scales.len(),
            _ => 1,
        }
    }

    /// Appends one row. Says whether it has an id that training never saw.
    fn push(
        &mut self,
        coding: &Coding,
        row: &mut dyn Row,
        columns: &[usize],
        cells: &mut Vec<f64>,
    ) -> Result<bool, BadCell> {
        match (self, coding) {
            (Self::Dense(values), Coding::Numbers(scales)) => {
                cells.resize(columns.len(), 0.0);
                row.numbers(columns, cells)?;
                values.extend(cells.iter().zip(scales).map(|(x, scale)| scale.apply(*x)));
            }
            (Self::Sparse { starts, entries, .. }, Coding::Numbers(scales)) => {
                let place = |column| Some((columns.binary_search(&column).ok()?, column));
                let (places, listed): (Vec<_>, Vec<_>) =
                    row.listed().into_iter().filter_map(place).unzip();
                cells.resize(listed.len(), 0.0);
                row.numbers(&listed, cells)?;
                let entry = |(at, x): (usize, &f64)| (at as u32, scales[at].apply(*x));
                entries.extend(places.into_iter().zip(&*cells).map(entry));
                starts.push(entries.len());
            }
            (Self::Dense(values), Coding::Id(labels)) => {
                let place = labels.place(&read_label(row, columns[0], true)?);
                values.push(place.map_or(-1.0, |place| place as f32));
                return Ok(place.is_none());
            }
            (Self::Dense(values), Coding::Binary(labels)) => {
                values.push(class(labels, row, columns[0])? as f32);
            }
            (Self::Dense(values), Coding::Sign(labels)) => {
                values.push(2.0 * class(labels, row, columns[0])? as f32 - 1.0);
            }
            (Self::Sparse { starts, entries, .. }, Coding::OneHot(labels)) => {
                entries.push((class(labels, row, columns[0])? as u32, 1.0));
                starts.push(entries.len());
            }
            _ => unreachable!("values are made for their coding"),
        }
        Ok(false)
    }
}

/// The place of a row's class among the training labels.
fn class(labels: &Labels, row: &mut dyn Row, column: usize) -> Result<usize, BadCell> {
    let label = read_label(row, column, false)?;
    labels.place(&label).ok_or_else(|| {
        let (label, known) = (quote(&label), labels.describe());
        BadCell(column, format!("{label} is not among the training labels: {known}"))
    })
}

pub struct Rows {
    pub count: usize,
    fields: Vec<Values>,
    /// Rows with an id that training never saw.
    unseen: usize,
}

impl Rows {
    /// Encodes the rows that `keep` picks, for as many fields as `columns` lists.
    pub fn encode(
        encoding: &Encoding,
        table: &Table,
        columns: &[Vec<usize>],
        mut keep: impl FnMut(usize) -> bool,
    ) -> Result<Self> {
        let format = table.columns.format;
        let codings = || encoding.fields[..columns.len()].iter().map(|field| &field.coding);
        let (mut kept, mut count, mut sizes) = (Vec::new(), 0, vec![0; columns.len()]);
        table.scan(|at, row| {
            kept.push(keep(at));
            if kept[at] {
                count += 1;
                for (size, coding) in sizes.iter_mut().zip(codings()) {
                    *size += Values::count(coding, format, row);
                }
            }
            Ok(())
        })?;
        let values: usize = sizes.iter().sum();
        if values > MAX_HELD_VALUES {
            return Err(table.error(format!(
                "{count} rows with {values} values are past a rank's limit of {MAX_HELD_VALUES}; \
                 use more ranks, or fewer rows or columns"
            )));
        }
        let sized = || codings().zip(sizes.iter().copied());
        let bytes = sized().map(|(coding, size)| Values::bytes(coding, format, count, size));
        table.check_memory(bytes.sum(), &format!("{count} rows"))?;
        let fields = sized().map(|(coding, size)| Values::new(coding, format, count, size));
        let (mut rows, mut cells) =
            (Self { count, fields: fields.collect(), unseen: 0 }, Vec::new());
        table.scan(|at, row| {
            let mut unseen = false;
            for ((coding, columns), values) in
                codings().zip(columns).zip(&mut rows.fields).filter(|_| kept[at])
            {
                unseen |= values.push(coding, row, columns, &mut cells)?;
            }
            rows.unseen += usize::from(unseen);
            Ok(())
        })?;
        Ok(rows)
    }

    pub fn unseen_note(&self) -> Option<String> {
        let Self { count, unseen, .. } = self;
        let what = "an id that training never saw; its parameters read as 0";
        (*unseen > 0).then(|| format!("{unseen} of {count} rows have {what}"))
    }

    /// Copies the chosen rows into `batch`, one dense list a field.
    pub fn gather(
        &self,
        chosen: impl ExactSizeIterator<Item = usize> + Clone,
        batch: &mut Vec<Vec<f32>>,
    ) {
        batch.resize(self.fields.len(), Vec::new());
        for (values, batch) in self.fields.iter().zip(batch) {
            let width = match values {
                Values::Dense(all) => all.len() / self.count.max(1),
                Values::Sparse { blank, .. } => blank.len(),
            };
            batch.clear();
            batch.reserve_exact(chosen.len() * width);
            for (at, row) in chosen.clone().enumerate() {
                match values {
                    Values::Dense(all) => batch.extend_from_slice(&all[row * width..][..width]),
                    Values::Sparse { blank, starts, entries } => {
                        batch.extend_from_slice(blank);
                        for &(place, value) in &entries[starts[row]..starts[row + 1]] {
                            batch[at * width + place as usize] = value;
                        }
                    }
                }
            }
        }
    }
}
