//! LIBSVM's sparse text: `label index:value index:value ...`.
//!
//! The label is column 0 and feature `k` is column `k + 1`, whether the file counts from 0 or from 1.

use super::number::{self, Decimal};
use super::{BadCell, Columns, Format, Opened, Reader, Row, Stop, Visit};
use crate::error::quote;
use crate::limits::MAX_COLUMNS;

struct Libsvm(String);

/// Each line that is not blank: its number, its label or else "", and its features.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str, impl Iterator<Item = &str>)> {
    text.lines().enumerate().filter_map(|(at, line)| {
        let mut words = line.split('#').next()?.split_whitespace().peekable();
        let first = *words.peek()?;
        let label = words.next_if(|_| feature(first).is_none() && !first.starts_with("qid:"));
        Some((at + 1, label.unwrap_or(""), words.filter(|word| !word.starts_with("qid:"))))
    })
}

fn feature(word: &str) -> Option<(usize, &str)> {
    let (index, value) = word.split_once(':')?;
    Some((index.parse().ok()?, value))
}

fn is_feature(word: &str) -> bool {
    feature(word).is_some_and(|(_, value)| value.parse::<f64>().is_ok())
}

/// Whether a label is a list of classes, such as `3,17`.
fn is_multilabel(label: &str) -> bool {
    label.contains(',') && label.split(',').all(|class| class.parse::<i64>().is_ok())
}

/// `trained` is the training file's columns, if this is another file.
pub fn recognise(text: &str, trained: Option<&Columns>) -> bool {
    const ROWS: usize = 20;
    // A title such as "Exported 12:30" has the form too, so most rows must agree.
    let vote = |label: &str, first: &str, second: Option<&str>| match (label, second) {
        _ if !is_feature(first) => false,
        // One word, such as 12:30, is a cell to a model that was trained on one column of CSV.
        ("", None) => trained.is_none_or(|it| it.format == Format::Libsvm || it.count > 2),
        ("", Some(second)) => is_feature(second),
        _ => true,
    };
    let votes = lines(text)
        .filter_map(|(_, label, mut words)| Some(vote(label, words.next()?, words.next())));
    let votes: Vec<_> = votes.take(ROWS).collect();
    if votes.is_empty() {
        // Labels alone are rows of zeros, unless they can be the values of a model's one input.
        return trained.is_some_and(|it| it.format == Format::Libsvm && it.used().len() > 2)
            && lines(text).take(ROWS).all(|(_, label, _)| label.parse::<f64>().is_ok());
    }
    let is_separated = |line: &&str| {
        let rest = line.trim().split_once([' ', '\t']).filter(|(label, _)| is_multilabel(label));
        rest.map_or(*line, |(_, rest)| rest).contains([',', ';'])
    };
    let separated = text.lines().filter(|line| !line.contains('#')).take(ROWS).filter(is_separated);
    2 * votes.iter().filter(|vote| **vote).count() > votes.len() && separated.count() < 2
}

pub fn open(text: String, notes: &mut Vec<String>) -> Result<Opened, String> {
    if let Some((line, label, _)) = lines(&text).find(|(_, label, _)| is_multilabel(label)) {
        return Err(format!(
            "row {line} has the labels {}, but multilabel data is not supported; keep one label a \
             row, or use CSV with a column for each label and give --target for each",
            quote(label)
        ));
    }
    let (mut from_zero, mut last, mut indices) = (false, 0, Vec::new());
    let (mut has_labels, mut has_features) = (false, false);
    for (line, label, words) in lines(&text) {
        indices.clear();
        for (at, word) in words.enumerate() {
            let column = at + 1 + usize::from(!label.is_empty());
            let bad = || format!("row {line}, column {column}: {} is not index:value", quote(word));
            indices.push(feature(word).ok_or_else(bad)?.0);
        }
        indices.sort_unstable();
        if let Some(pair) = indices.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(format!("row {line} gives feature {} twice", pair[0]));
        }
        has_labels |= !label.is_empty();
        has_features |= !indices.is_empty();
        from_zero |= indices.first() == Some(&0);
        last = last.max(indices.last().copied().unwrap_or(0));
        if last > MAX_COLUMNS - 2 {
            return Err(format!(
                "row {line}: feature {last} is past the limit of {MAX_COLUMNS} columns"
            ));
        }
    }
    if !has_features {
        notes.push("no row has a feature, so each is taken for a label and zeros".into());
    }
    if !has_labels && text.trim().lines().any(|line| line.trim().is_empty()) {
        notes.push("blank lines are not rows; write a row of zeros as 1:0".into());
    }
    let unused = (0..2).filter(|&column| ![has_labels, from_zero][column]).collect();
    let target = has_labels.then_some(0);
    Ok((
        Columns { format: Format::Libsvm, count: last + 2, names: None, target, unused },
        Box::new(Libsvm(text)),
    ))
}

impl Reader for Libsvm {
    fn scan(&self, visit: Visit) -> Result<(), Stop> {
        let mut row = SparseRow { line: 0, cells: Vec::new() };
        for (line, label, words) in lines(&self.0) {
            row.line = line;
            row.cells.clear();
            row.cells.push((0, label));
            row.cells.extend(words.filter_map(feature).map(|(index, value)| (index + 1, value)));
            row.cells.sort_unstable();
            visit(&mut row)?;
        }
        Ok(())
    }
}

struct SparseRow<'a> {
    line: usize,
    /// In the order of their columns.
    cells: Vec<(usize, &'a str)>,
}

impl SparseRow<'_> {
    fn cell(&self, column: usize) -> Option<&str> {
        self.cells
            .binary_search_by_key(&column, |(column, _)| *column)
            .ok()
            .map(|at| self.cells[at].1)
    }
}

impl Row for SparseRow<'_> {
    fn place(&self) -> usize {
        self.line
    }

    fn numbers(&mut self, columns: &[usize], out: &mut [f64]) -> Result<(), BadCell> {
        out.fill(0.0);
        for &(column, cell) in &self.cells {
            if let Ok(at) = columns.binary_search(&column) {
                out[at] =
                    number::usable(cell, Decimal::Point).map_err(|why| BadCell(column, why))?;
            }
        }
        Ok(())
    }

    fn listed(&self) -> Vec<usize> {
        self.cells.iter().map(|(column, _)| *column).collect()
    }

    fn text(&self, column: usize) -> String {
        self.cell(column).unwrap_or("0").to_owned()
    }
}
