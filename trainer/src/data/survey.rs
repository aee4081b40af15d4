//! The first pass over a table: what its columns hold. Surveys of several files merge.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use switchsum_workloads::memory;

use super::encoding::{Coding, Labels, Scale, read_label};
use super::{BadCell, Format, Table};
use crate::error::{Result, quote, some_of};
use crate::language::syntax::{Declaration, Kind};
use crate::limits::MAX_LABELS;

/// Memory for a label beside its text, over the survey, the encoding and a checkpoint's header.
const LABEL_BYTES: usize = 256;
/// Copies of a label's text in those.
const LABEL_COPIES: usize = 8;

/// A column's count, mean and summed squared deviation, kept by Welford's method.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Moments {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Moments {
    fn add(&mut self, x: f64, share: f64) {
        let step = x - self.mean;
        self.count += 1.0;
        self.mean += step * share;
        self.squares += step * (x - self.mean);
    }

    fn merge(self, other: Self) -> Self {
        let (count, step) = (self.count + other.count, other.mean - self.mean);
        let share = other.count / count.max(1.0);
        Self {
            count,
            mean: self.mean + step * share,
            squares: self.squares + other.squares + step * step * self.count * share,
        }
    }

    fn scale(self) -> Scale {
        let deviation = (self.squares / self.count.max(1.0)).sqrt();
        Scale {
            mean: self.mean,
            deviation: if deviation > 1e-12 * self.mean.abs() { deviation } else { 1.0 },
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Seen {
    count: usize,
    first_row: usize,
}

/// What one field's columns hold.
#[derive(Serialize, Deserialize)]
pub enum Summary {
    Numbers(Vec<Moments>),
    Labels(BTreeMap<String, Seen>),
}

#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// Rows to train on, without those held out.
    pub rows: usize,
    /// A checksum of the cells' values, and so the same however the file spells them.
    pub checksum: u32,
    pub fields: Vec<Summary>,
}

impl Survey {
    /// Rows that are `held` out count for their labels, but not for the means.
    pub fn take(
        table: &Table,
        fields: &[&Declaration],
        columns: &[Vec<usize>],
        held: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let empty = |(field, columns): (&&Declaration, &Vec<usize>)| match field.kind {
            Kind::Real => Summary::Numbers(vec![Moments::default(); columns.len()]),
            _ => Summary::Labels(BTreeMap::new()),
        };
        let mut summaries: Vec<_> = fields.iter().zip(columns).map(empty).collect();
        let (mut rows, mut checksum, mut numbers, mut bytes) =
            (0, flate2::Crc::new(), Vec::new(), Vec::new());
        let (mut label_bytes, mut checked) = (0, 1 << 20);
        table.scan(|at, row| {
            let trains = !held(at);
            rows += usize::from(trains);
            for ((summary, columns), field) in summaries.iter_mut().zip(columns).zip(fields) {
                match summary {
                    Summary::Numbers(moments) => {
                        numbers.resize(columns.len(), 0.0);
                        row.numbers(columns, &mut numbers)?;
                        bytes.resize(numbers.len(), [0; 8]);
                        bytes
                            .iter_mut()
                            .zip(&numbers)
                            .for_each(|(bytes, x)| *bytes = (x + 0.0).to_le_bytes());
                        checksum.update(bytes.as_flattened());
                        if trains {
                            let share = 1.0 / rows as f64;
                            moments
                                .iter_mut()
                                .zip(&numbers)
                                .for_each(|(moments, &x)| moments.add(x, share));
                        }
                    }
                    Summary::Labels(labels) => {
                        let label = read_label(row, columns[0], matches!(field.kind, Kind::Id(_)))?;
                        checksum.update(label.as_bytes());
                        let bytes = LABEL_BYTES + LABEL_COPIES * label.len();
                        let first = Seen { count: 0, first_row: row.place() };
                        let seen = labels.entry(label).or_insert(first);
                        label_bytes += if seen.count == 0 { bytes } else { 0 };
                        seen.count += 1;
                        if label_bytes > checked {
                            checked = label_bytes + label_bytes / 8;
                            memory::check(checked).map_err(|no_room| {
                                let why = format!("{no_room} for so many different values");
                                BadCell(
                                    columns[0],
                                    why + "; use fewer, or give the process more memory",
                                )
                            })?;
                        }
                        if labels.len() > MAX_LABELS {
                            return Err(BadCell(
                                columns[0],
                                format!(
                                    "the column is past the limit of {MAX_LABELS} different values"
                                ),
                            ));
                        }
                    }
                }
            }
            Ok(())
        })?;
        Ok(Self { rows, checksum: checksum.sum(), fields: summaries })
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.rows += other.rows;
        self.checksum = self.checksum.rotate_left(1) ^ other.checksum;
        for pair in self.fields.iter_mut().zip(other.fields) {
            match pair {
                (Summary::Numbers(ours), Summary::Numbers(theirs)) => {
                    ours.iter_mut()
                        .zip(theirs)
                        .for_each(|(ours, theirs)| *ours = ours.merge(theirs));
                }
                (Summary::Labels(ours), Summary::Labels(theirs)) => {
                    theirs.into_iter().for_each(|(label, seen)| {
                        ours.entry(label)
                            .and_modify(|ours| ours.count += seen.count)
                            .or_insert(seen);
                    })
                }
                _ => unreachable!("ranks have compared their models"),
            }
        }
        self
    }
}

impl Summary {
    /// A note if two classes look like one class spelled two ways.
    pub fn lookalikes(&self, field: &Declaration) -> Option<String> {
        let (Self::Labels(seen), false) = (self, matches!(field.kind, Kind::Id(_))) else {
            return None;
        };
        let mut letters = BTreeMap::new();
        seen.iter().find_map(|(label, seen)| {
            let key: String = match label.parse::<f64>() {
                Ok(number) => format!("{number:?}"),
                Err(_) => label.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect(),
            };
            let shown = format!("{} (from row {})", quote(label), seen.first_row);
            let other = letters.insert(key, shown.clone())?;
            Some(format!("{other} and {shown} are taken for different labels"))
        })
    }

    /// How to encode the field, or why its column does not suit it.
    pub fn coding(
        self,
        field: &Declaration,
        format: Format,
        standardise: bool,
    ) -> Result<Coding, String> {
        let seen = match self {
            Self::Labels(seen) => seen,
            Self::Numbers(mut moments) => {
                if format == Format::Idx {
                    // Pixels share one scale, or those that are nearly always blank would be magnified.
                    let all = moments.iter().copied().fold(Moments::default(), Moments::merge);
                    moments.fill(all);
                }
                let scale = |moments: Moments| {
                    if standardise { moments.scale() } else { Scale { mean: 0.0, deviation: 1.0 } }
                };
                return Ok(Coding::Numbers(moments.into_iter().map(scale).collect()));
            }
        };
        if !matches!(field.kind, Kind::Id(_)) {
            check_classes(field, &seen)?;
        }
        let labels = Labels::sorted(seen.into_keys().collect());
        Ok(match field.kind {
            Kind::Id(_) => Coding::Id(labels),
            Kind::Binary => Coding::Binary(labels),
            Kind::Sign => Coding::Sign(labels),
            _ => Coding::OneHot(labels),
        })
    }
}

/// Catches a column that is not classes, and a stray cell that would become a class of its own.
fn check_classes(field: &Declaration, seen: &BTreeMap<String, Seen>) -> Result<(), String> {
    let (name, classes, rows) =
        (&field.name.text, seen.len(), seen.values().map(|seen| seen.count).sum::<usize>());
    let words: Vec<_> = seen.iter().filter(|(label, _)| label.parse::<f64>().is_err()).collect();
    let mut rarest: Vec<_> = seen.iter().collect();
    rarest.sort_by_key(|(_, seen)| seen.count);
    let listed = some_of(
        rarest
            .iter()
            .map(|(label, seen)| format!("{} (from row {})", quote(label), seen.first_row)),
    );
    match (&field.kind, &words[..]) {
        (_, [(word, Seen { count: 1, first_row })]) if classes > 2 => Err(format!(
            "row {first_row} has {}, but every other label is a number; correct it",
            quote(word)
        )),
        (Kind::Binary | Kind::Sign, _) if classes != 2 => Err(format!(
            "{name} needs 2 different labels, but there are {classes}: {listed}\n  \
             correct the data, choose another column with --target, \
             or declare {name}[classes]: onehot"
        )),
        _ if classes > 20 && 2 * classes > rows => Err(format!(
            "{classes} different values in {rows} rows are not classes; choose another column with --target, or a regression model"
        )),
        _ => Ok(()),
    }
}
