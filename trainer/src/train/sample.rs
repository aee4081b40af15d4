//! A look at a run without the run, for a back end that plans ahead.

use switchsum::{Algorithm, Config, Group};

use super::optimizer::{self, Update};
use super::prepare::{self, Prepared};
use super::settings::{Options, Settings};
use super::step::{Average, Stepper};
use crate::error::Result;
use crate::graph::Graph;
use crate::language::Model;

/// A model compiled for its data, with typical values for its fields and its parameters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// The compiled model.
    pub graph: Graph,
    /// The rows taken.
    pub rows: usize,
    /// Each field's values for those rows, as the model sees them.
    pub fields: Vec<Vec<f32>>,
    /// The weights after one step on those rows. The first weights are often all zero.
    pub weights: Vec<Vec<f32>>,
    /// What the user should hear of.
    pub notes: Vec<String>,
}

impl Sample {
    /// Reads the data as training would, and takes up to `most_rows`, evenly spread. It touches no checkpoint.
    pub fn take(mut model: Model, options: &Options, most_rows: usize) -> Result<Self> {
        options.constants.iter().try_for_each(|(name, value)| model.set(name, *value))?;
        let mut alone = Config::new(0, 1);
        alone.algorithm = Algorithm::Ring;
        let (mut group, settings) = (Group::join(alone)?, Settings::resolve(options, None)?);
        let settings = Settings { batch: most_rows.max(1), ..settings };
        let prepared = prepare::prepare(&model, options, settings, false, &mut group)?;
        prepared.check_memory(0, switchsum::Bits::Full)?;
        let Prepared { graph, header, shard, schedule, notes, .. } = prepared;

        let (rows, mut fields) = (schedule.batch, Vec::new());
        shard.gather((0..rows).map(|row| row * shard.count / rows), &mut fields);
        let mut state = optimizer::first_state(&graph, &header.settings);
        let update = Update::new(&header.settings, 0, rows as f64);
        Stepper::new(&graph, rows)?.step(
            (rows, &fields),
            &mut state,
            &update,
            Average::Nothing,
            &mut group,
        )?;
        Ok(Self { graph, rows, fields, weights: state.swap_remove(0), notes })
    }
}
