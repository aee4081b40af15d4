//! Applies a checkpoint to new rows.

use std::io::Write;
use std::path::Path;

use switchsum_workloads::memory;

use crate::checkpoint::{self, Checkpoint};
use crate::data::encoding::{Coding, Encoding};
use crate::data::rows::Rows;
use crate::data::{DataFile, Table};
use crate::error::{Error, Result};
use crate::language::Model;
use crate::score::{Score, Tally, batch_bytes, each_batch};

/// What a model predicts for each row of a file.
#[non_exhaustive]
pub struct Predictions {
    /// How well it did, if the file has the target too.
    pub score: Option<Score>,
    /// What the user should hear of.
    pub notes: Vec<String>,
    values: Vec<f32>,
    encoding: Encoding,
}

/// Predicts for every row of `data`, encoded as the training data was.
pub fn predict(mut model: Model, weights: &Path, data: &DataFile) -> Result<Predictions> {
    let bytes = checkpoint::read(weights)?;
    let checkpoint = Checkpoint::parse(weights, &bytes)?;
    let mut notes = model.adopt(&checkpoint.header.constants);
    notes.extend(checkpoint.header.unfinished().map(|it| format!("{}: {it}", weights.display())));
    let graph = model.compile(&checkpoint.header.sizes).map_err(|error| {
        Error::file(
            weights,
            format!("the model does not fit the sizes that it was trained with:\n{error}"),
        )
    })?;
    let Some(prediction) = graph.prediction else {
        return Err(Error::Settings(
            "the model predicts nothing; give it a line \"prediction = ...\" and train it".into(),
        ));
    };
    let params = checkpoint.state((&model, &graph), 1, |note| notes.push(note))?.remove(0);
    let encoding = checkpoint.header.encoding;
    drop(bytes);
    let mut table = Table::open(data, Some(&encoding.table))?;
    let mut columns = encoding.find_in(&table)?;
    notes.append(&mut table.notes);
    notes.extend(encoding.surplus(&table));
    // Targets are only for the score, so blank or new ones must not stand in the way of predicting.
    let mut rows = Rows::encode(&encoding, &table, &columns, |_| true);
    if let Err(error) = &rows
        && columns.len() == graph.fields.len()
    {
        notes.push(format!("not scored: {error}"));
        columns.pop();
        rows = Rows::encode(&encoding, &table, &columns, |_| true);
    }
    let (rows, coding) = (rows?, &encoding.output().coding);
    let count = rows.count * coding.width();
    table.check_memory(
        count * size_of::<f32>(),
        &format!("the predictions of {} rows", rows.count),
    )?;
    let mut values = Vec::with_capacity(count);
    memory::check(batch_bytes(&graph)).map_err(|no_room| {
        Error::Settings(format!("{no_room} to run the model; give the process more memory"))
    })?;
    notes.extend(rows.unseen_note());
    each_batch(&graph, &params, &rows, |pass, _| values.extend_from_slice(pass.value(prediction)))?;
    if let Some(at) = values.iter().position(|value| !value.is_finite()) {
        let (row, value) = (at / coding.width() + 1, values[at]);
        return Err(table.error(format!(
            "the prediction for row {row} of the data is {value}; \
             look there for a value out of range"
        )));
    }
    let tally = (columns.len() == graph.fields.len())
        .then(|| Tally::of(&graph, &params, &rows, coding))
        .transpose()?;
    Ok(Predictions {
        score: tally.and_then(|tally| tally.score(&graph, coding)),
        notes,
        values,
        encoding,
    })
}

impl Predictions {
    /// Writes a header and one line a row: the label, or numbers in the data's units.
    /// With `scores`, a label is followed by the model's own numbers, such as probabilities.
    pub fn write_csv(&self, out: impl Write, scores: bool) -> std::io::Result<()> {
        let coding = &self.encoding.output().coding;
        let mut header = vec!["prediction".to_owned()];
        match coding {
            Coding::Numbers(scales) if scales.len() > 1 => {
                header = (1..=scales.len()).map(|at| format!("prediction_{at}")).collect()
            }
            Coding::OneHot(labels) if scores => {
                header.extend(labels.list.iter().map(|label| format!("score_{label}")))
            }
            Coding::Binary(_) | Coding::Sign(_) if scores => header.push("score".to_owned()),
            _ => {}
        }
        let line = |values: &[f32]| -> Vec<String> {
            if let Coding::Numbers(scales) = coding {
                return values
                    .iter()
                    .zip(scales)
                    .map(|(&value, scale)| scale.restore(value))
                    .collect();
            }
            let label = coding.labels().map(|labels| labels.list[coding.class(values)].clone());
            label.into_iter().chain(values.iter().filter(|_| scores).map(f32::to_string)).collect()
        };
        let mut writer = csv::Writer::from_writer(out);
        for record in [header].into_iter().chain(self.values.chunks(coding.width()).map(line)) {
            // The caller tells a closed pipe from other failures by the error's kind.
            writer.write_record(record).map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => std::io::Error::other(format!("{other:?}")),
            })?;
        }
        writer.flush()
    }
}
