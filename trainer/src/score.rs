//! Runs a model over rows without training it, and scores what it predicts.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::cpu::{Machine, Pass};
use crate::data::encoding::Coding;
use crate::data::rows::Rows;
use crate::error::Result;
use crate::graph::{Graph, Op, volume};

/// How well a model does on rows whose targets are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Score {
    /// The rows scored.
    pub rows: usize,
    /// The mean loss, if the model has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loss: Option<f64>,
    /// For classes: the share of rows predicted rightly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// For numbers that vary: the coefficient of determination, averaged over the outputs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r2: Option<f64>,
    /// For numbers: the root of the mean squared error, in the data's units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rmse: Option<f64>,
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            ("loss", self.loss),
            ("accuracy", self.accuracy),
            ("R²", self.r2),
            ("RMSE", self.rmse),
        ];
        let parts: Vec<_> = parts
            .iter()
            .filter_map(|(name, value)| Some(format!("{name} {:.4}", (*value)?)))
            .collect();
        f.write_str(&parts.join(", "))
    }
}

/// As many rows as keep the matrix library busy, unless they would take more than 16 MiB.
fn batch_rows(graph: &Graph) -> usize {
    ((1 << 22) / Machine::<f32>::values(graph, 1).max(1)).clamp(1, 256)
}

/// The memory that [`each_batch`] takes to find the loss and the prediction.
pub fn batch_bytes(graph: &Graph) -> usize {
    let (mut needed, mut values) = (vec![false; graph.nodes.len()], 0);
    graph.loss.iter().chain(&graph.prediction).for_each(|root| needed[*root] = true);
    let rows = batch_rows(graph);
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        if needed[id] && !matches!(node.op, Op::Param(_)) {
            node.operands.iter().for_each(|operand| needed[operand.node] = true);
            values += volume(node.shape(), rows);
        }
    }
    values * size_of::<f32>()
}

/// Calls `visit` with each batch of `rows` and its fields.
pub fn each_batch(
    graph: &Graph,
    params: &[Vec<f32>],
    rows: &Rows,
    mut visit: impl FnMut(&mut Pass<f32>, &[Vec<f32>]),
) -> Result<()> {
    let size = batch_rows(graph);
    let (mut machine, mut batch) = (Machine::new(graph, size)?, Vec::new());
    for start in (0..rows.count).step_by(size) {
        let chosen = start..rows.count.min(start + size);
        rows.gather(chosen.clone(), &mut batch);
        visit(&mut machine.pass(chosen.len(), &batch, params), &batch);
    }
    Ok(())
}

/// Sums over rows, which add up across ranks.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    rows: usize,
    loss: f64,
    right: usize,
    /// For each output: the sums of the target, its square and the squared error.
    outputs: Vec<[f64; 3]>,
}

impl Tally {
    pub fn of(graph: &Graph, params: &[Vec<f32>], rows: &Rows, coding: &Coding) -> Result<Self> {
        let width = coding.width();
        let outputs = vec![[0.0; 3]; if coding.labels().is_none() { width } else { 0 }];
        let mut tally = Self { rows: rows.count, outputs, ..Self::default() };
        each_batch(graph, params, rows, |pass, fields| {
            tally.loss += graph.loss.map_or(0.0, |loss| pass.value(loss)[0].into());
            let (Some(prediction), Some(targets)) = (graph.prediction, fields.last()) else {
                return;
            };
            for (predicted, target) in
                pass.value(prediction).chunks(width).zip(targets.chunks(width))
            {
                let finite = predicted.iter().all(|value| value.is_finite());
                tally.right +=
                    usize::from(finite && coding.class(predicted) == coding.class(target));
                for ((sums, &predicted), &target) in
                    tally.outputs.iter_mut().zip(predicted).zip(target)
                {
                    let (target, error) =
                        (f64::from(target), f64::from(predicted) - f64::from(target));
                    *sums = [sums[0] + target, sums[1] + target * target, sums[2] + error * error];
                }
            }
        })?;
        Ok(tally)
    }

    /// The sums that must be finite for a score to mean anything.
    pub fn sums(&self) -> impl Iterator<Item = f64> {
        self.outputs.iter().flatten().copied().chain([self.loss])
    }

    pub fn merge(mut self, other: Self) -> Self {
        (self.rows, self.loss, self.right) =
            (self.rows + other.rows, self.loss + other.loss, self.right + other.right);
        self.outputs
            .as_flattened_mut()
            .iter_mut()
            .zip(other.outputs.as_flattened())
            .for_each(|(sum, more)| *sum += more);
        self
    }

    pub fn score(&self, graph: &Graph, coding: &Coding) -> Option<Score> {
        if self.rows == 0 || graph.loss.or(graph.prediction).is_none() {
            return None;
        }
        let (rows, outputs) = (self.rows as f64, self.outputs.len() as f64);
        let mut score = Score {
            rows: self.rows,
            loss: graph.loss.map(|_| self.loss / rows),
            ..Score::default()
        };
        match coding {
            _ if graph.prediction.is_none() => {}
            Coding::Numbers(scales) => {
                let squares = self
                    .outputs
                    .iter()
                    .zip(scales)
                    .map(|([.., errors], scale)| errors * scale.deviation.powi(2));
                score.rmse = Some((squares.sum::<f64>() / rows / outputs).sqrt());
                let explained = |[sum, squares, errors]: &[f64; 3]| {
                    let variation = squares - sum * sum / rows;
                    (variation > 1e-12 * squares).then(|| (1.0 - errors / variation) / outputs)
                };
                score.r2 = self.outputs.iter().map(explained).sum();
            }
            _ => score.accuracy = Some(self.right as f64 / rows),
        }
        Some(score)
    }
}
