//! How cells become a model's numbers, and predictions become cells. A checkpoint keeps it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::number::{MISSING, is_missing};
use super::{BadCell, Columns, Format, Row, Table};
use crate::error::{Result, quote, some_of};

/// A cell `x` reaches the model as `(x - mean) / deviation`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scale {
    pub mean: f64,
    pub deviation: f64,
}

impl Scale {
    pub fn apply(self, x: f64) -> f32 {
        ((x - self.mean) / self.deviation) as f32
    }

    /// A prediction in the data's units, with the digits that an `f32` on this scale can vouch for.
    pub fn restore(self, value: f32) -> String {
        let restored = f64::from(value) * self.deviation + self.mean;
        if self.mean.abs() < 100.0 * self.deviation {
            (restored as f32).to_string()
        } else {
            restored.to_string()
        }
    }
}

/// Classes or ids, each standing for its place in the list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct Labels {
    pub list: Vec<String>,
    places: HashMap<String, usize>,
}

impl Labels {
    /// Numbers in order, then text in order.
    pub fn sorted(mut list: Vec<String>) -> Self {
        let number = |label: &str| label.parse::<f64>().unwrap_or(f64::INFINITY);
        list.sort_by(|a, b| number(a).total_cmp(&number(b)).then_with(|| a.cmp(b)));
        list.into()
    }

    pub fn place(&self, label: &str) -> Option<usize> {
        self.places.get(label).copied()
    }

    pub fn describe(&self) -> String {
        some_of(self.list.iter().map(|label| quote(label)))
    }
}

impl From<Vec<String>> for Labels {
    fn from(list: Vec<String>) -> Self {
        Self { places: list.iter().cloned().zip(0..).collect(), list }
    }
}

impl From<Labels> for Vec<String> {
    fn from(labels: Labels) -> Self {
        labels.list
    }
}

/// An id as written, or a class in its one spelling.
pub fn read_label(row: &mut dyn Row, column: usize, id: bool) -> Result<String, BadCell> {
    match row.text(column) {
        text if is_missing(&text) => {
            Err(BadCell(column, format!("{} is not a label: {MISSING}", quote(&text))))
        }
        text if id => Ok(text),
        text if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => {
            Ok(text.to_lowercase())
        }
        _ => Ok(row.label(column)),
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Coding {
    Numbers(Vec<Scale>),
    /// The place, or -1 for an id that training never saw.
    Id(Labels),
    /// 0 or 1.
    Binary(Labels),
    /// -1 or 1.
    Sign(Labels),
    OneHot(Labels),
}

impl Coding {
    /// The model's values for one row.
    pub fn width(&self) -> usize {
        match self {
            Self::Numbers(scales) => scales.len(),
            Self::OneHot(labels) => labels.list.len(),
            _ => 1,
        }
    }

    pub fn labels(&self) -> Option<&Labels> {
        match self {
            Self::Numbers(_) => None,
            Self::Id(labels) | Self::Binary(labels) | Self::Sign(labels) | Self::OneHot(labels) => {
                Some(labels)
            }
        }
    }

    /// The class that one row's prediction, or its encoded label, stands for.
    pub fn class(&self, values: &[f32]) -> usize {
        match self {
            Self::Binary(_) => usize::from(values[0] > 0.5),
            Self::Sign(_) => usize::from(values[0] > 0.0),
            _ => (0..values.len())
                .fold(0, |best, at| if values[at] > values[best] { at } else { best }),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldEncoding {
    /// Its columns in the training file, from 0.
    pub columns: Vec<usize>,
    pub coding: Coding,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Encoding {
    /// The training file's columns.
    pub table: Columns,
    /// The inputs, then the output.
    pub fields: Vec<FieldEncoding>,
}

impl Encoding {
    pub fn output(&self) -> &FieldEncoding {
        self.fields.last().expect("a model has an output")
    }

    pub fn columns(&self) -> Vec<Vec<usize>> {
        self.fields.iter().map(|field| field.columns.clone()).collect()
    }

    /// A note if a sparse file has features that the training file lacked.
    pub fn surplus(&self, table: &Table) -> Option<String> {
        let (ours, theirs) = (&self.table, &table.columns);
        let sparse = ours.format == Format::Libsvm && theirs.format == Format::Libsvm;
        let more =
            theirs.count > ours.count || (ours.unused.contains(&1) && !theirs.unused.contains(&1));
        (sparse && more).then(|| {
            format!("{}: features that training never saw are left out", table.path.display())
        })
    }

    /// The columns of another file for each field: by name if both files have names, else by place.
    /// The output is left off if the file lacks it.
    pub fn find_in(&self, table: &Table) -> Result<Vec<Vec<usize>>> {
        let (ours, theirs, mut fields) = (&self.table, &table.columns, self.columns());
        if ours == theirs || (ours.format == Format::Libsvm && theirs.format == Format::Libsvm) {
            if theirs.format == Format::Libsvm && theirs.target.is_none() {
                fields.pop();
            }
            return Ok(fields);
        }
        let target = self.output().columns.clone();
        let (used, trained) = (theirs.used(), ours.used());
        let mut inputs: Vec<_> = fields[..fields.len() - 1].concat();
        inputs.sort_unstable();
        let places: HashMap<usize, usize> = match (&ours.names, &theirs.names, theirs.target) {
            (Some(ours), Some(theirs), _) => {
                let [exact, loose] =
                    [str::to_owned, str::to_lowercase].map(|key| by_name(ours, theirs, key));
                if loose.len() > exact.len() { loose } else { exact }
            }
            (.., Some(label)) if target.len() == 1 && used.len() == inputs.len() + 1 => inputs
                .iter()
                .copied()
                .zip(used.into_iter().filter(|it| *it != label))
                .chain([(target[0], label)])
                .collect(),
            (.., None) if used.len() == inputs.len() => inputs.iter().copied().zip(used).collect(),
            (.., None)
                if used.len() == trained.len()
                    && ours.target.is_some()
                    && theirs.format == Format::Csv =>
            {
                inputs.iter().chain(&target).copied().zip(used).collect()
            }
            (.., None) if used.len() == trained.len() && theirs.format == Format::Csv => {
                trained.into_iter().zip(used).collect()
            }
            _ => {
                let (count, inputs, all) = (used.len(), inputs.len(), trained.len());
                return Err(table.error(format!(
                    "it has {count} columns, but the model was trained on {inputs}, \
                     or {all} with the target"
                )));
            }
        };
        if let Some(&column) = inputs.iter().find(|column| !places.contains_key(column)) {
            return Err(
                table.error(format!("it lacks the training data's {}", ours.describe(column)))
            );
        }
        if !target.iter().all(|column| places.contains_key(column)) {
            fields.pop();
        }
        Ok(fields
            .iter()
            .map(|columns| columns.iter().map(|column| places[column]).collect())
            .collect())
    }
}

/// Pairs our columns with theirs whose names have the same `key`. Namesakes pair off in order.
fn by_name(ours: &[String], theirs: &[String], key: fn(&str) -> String) -> HashMap<usize, usize> {
    let mut free: HashMap<String, Vec<usize>> = HashMap::new();
    for (column, name) in theirs.iter().enumerate().rev() {
        free.entry(key(name)).or_default().push(column);
    }
    let pair = |(column, name): (usize, &String)| Some((column, free.get_mut(&key(name))?.pop()?));
    ours.iter().enumerate().filter_map(pair).collect()
}
