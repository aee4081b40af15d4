//! Finds the table in a CSV file: its header and where its rows start.

use std::collections::BTreeMap;

use super::NO_ROWS;
use super::number::{Decimal, is_missing, is_number, parse};

/// Rows looked at. Titles longer than half of this need `--header`.
pub const SAMPLE: usize = 100;

/// A row that is not blank.
pub struct Sampled {
    pub line: usize,
    /// Its cells, up to the last that is filled.
    pub cells: Vec<String>,
}

impl Sampled {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn numbers(&self) -> usize {
        self.cells.iter().filter(|cell| is_number(cell)).count()
    }
}

/// The width that occurs most often, and how often.
pub fn commonest(widths: impl Iterator<Item = usize>) -> Option<(usize, usize)> {
    let mut counts = BTreeMap::new();
    widths.for_each(|width| *counts.entry(width).or_insert(0) += 1);
    counts.into_iter().max_by_key(|(_, count)| *count)
}

/// Where the table starts, as places in the sample.
pub struct Start {
    pub header: Option<usize>,
    pub data: usize,
    pub width: usize,
}

/// `given` is the user's `--header`; `otherwise` settles a table that is all text.
pub fn start(sample: &[Sampled], given: Option<usize>, otherwise: bool) -> Result<Start, String> {
    let body = &sample[sample.len() / 2..];
    let (width, _) = commonest(body.iter().map(|row| row.cells.len())).ok_or(NO_ROWS)?;
    let headed = |at: usize| Start {
        header: Some(at),
        data: at + 1,
        width: width.max(sample[at].cells.len()),
    };
    if let Some(line @ 1..) = given {
        return sample
            .first()
            .filter(|row| row.line == line)
            .map(|_| headed(0))
            .ok_or(format!("--header: row {line} is blank"));
    }
    let first = (0..sample.len()).find(|&at| !is_title(&sample[at..], width)).ok_or(NO_ROWS)?;
    let bare = Start { header: None, data: first, width };
    if given == Some(0) {
        return Ok(bare);
    }
    let has_header = is_header(&sample[first], &sample[first + 1..], otherwise)?;
    Ok(if has_header { headed(first) } else { bare })
}

/// Whether the first of `rows` is text above a table of `width` columns.
fn is_title(rows: &[Sampled], width: usize) -> bool {
    let (row, filled) = (&rows[0], rows[0].filled());
    let above_words = rows.get(1).is_some_and(|next| next.numbers() == 0);
    if row.cells.len() < width {
        return row.cells[0].starts_with('#')
            || above_words
            || (2 * row.numbers() <= filled && 2 * filled <= width);
    }
    // A title that reaches the last column has gaps or numbers, where the header below has neither.
    let above_header = matches!(rows, [_, next, data, ..]
        if above_words && next.filled() == width && data.numbers() > 0
            && !next.cells.iter().any(|cell| is_missing(cell)));
    let is_prose = !row.cells[0].is_empty() && !is_number(&row.cells[0]);
    (row.cells[0].starts_with('#') && row.cells.len() > width)
        || (above_header && is_prose && (filled < width || row.numbers() > 0))
}

fn column(rows: &[Sampled], column: usize) -> impl Iterator<Item = &str> + Clone {
    rows.iter().filter_map(move |row| row.cells.get(column)).map(String::as_str)
}

fn is_header(row: &Sampled, below: &[Sampled], otherwise: bool) -> Result<bool, String> {
    if below.is_empty() && !otherwise {
        return Ok(false);
    }
    let is_numeric = |&at: &usize| {
        below.is_empty() || 2 * column(below, at).filter(|it| is_number(it)).count() > below.len()
    };
    let (numeric, text): (Vec<_>, Vec<_>) = (0..row.cells.len()).partition(is_numeric);
    // Names seldom come again in their columns, unless the whole header does.
    let recurs = |&at: &usize| {
        let is_again = |other: &Sampled| other.cells.get(at) == Some(&row.cells[at]);
        !row.cells[at].is_empty() && below.iter().any(|it| is_again(it) && it.cells != row.cells)
    };
    let cells = numeric.iter().map(|&at| (at, row.cells[at].as_str()));
    let words = cells.clone().filter(|(_, cell)| !is_number(cell) && !is_missing(cell));
    let words: Vec<_> = words.map(|(_, cell)| cell).collect();
    let numbers: Vec<_> =
        cells.filter_map(|(at, cell)| Some((at, parse(cell, Decimal::Point)?))).collect();
    // Columns named 0, 1, 2, by year or by wavelength.
    let steps: Vec<_> = numbers.windows(2).map(|pair| pair[1].1 - pair[0].1).collect();
    let counts_up = numbers.iter().all(|(_, number)| number.fract() == 0.0)
        && match steps[..] {
            [] => false,
            [step] => step == 1.0,
            [step, ..] => step > 0.0 && steps.iter().all(|it| *it == step),
        };
    let has_name = words.iter().any(|word| !word.starts_with(|c: char| c.is_ascii_digit()));
    if text.iter().filter(|at| recurs(at)).count() > usize::from(has_name) {
        return Ok(false);
    }
    if 2 * words.len() > numeric.len()
        || (!words.is_empty() && numbers.is_empty())
        || (has_name && counts_up)
    {
        return Ok(true);
    }
    if numeric.is_empty() {
        let is_cut_short = (row.cells.len()..below.first().map_or(0, |it| it.cells.len()))
            .any(|at| is_numeric(&at));
        return Ok(otherwise && !is_cut_short);
    }
    let is_odd = |&(at, number): &(usize, f64)| stands_out(number, column(below, at));
    if counts_up && ((numbers.len() >= 4 && numbers[0].1 == 0.0) || numbers.iter().any(is_odd)) {
        let (line, [first, second]) = (row.line, [numbers[0].1, numbers[1].1]);
        return Err(format!(
            "row {line} counts {first}, {second}, ..., so it may be a header; give --header {line}, or --header 0 if it is data"
        ));
    }
    Ok(false)
}

/// Whether a whole number is unlike the cells below it: far outside their range, or among fractions.
fn stands_out<'a>(number: f64, cells: impl Iterator<Item = &'a str>) -> bool {
    let read = |cell| parse(cell, Decimal::Point).or_else(|| parse(cell, Decimal::Comma));
    let values: Vec<_> = cells.filter_map(read).collect();
    let [low, high] = [f64::min, f64::max].map(|pick| values.iter().copied().fold(f64::NAN, pick));
    let fractions = values.iter().filter(|value| value.fract() != 0.0).count();
    let gap = (low - number).max(number - high);
    values.len() >= 5 && (2.0 * gap > high - low || (gap > 0.0 && 2 * fractions > values.len()))
}
