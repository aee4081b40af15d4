//! Gradients that are computed elsewhere than on the CPU.

use switchsum::Group;

use super::optimizer::Update;
use super::step::{AVERAGE_OF_STATE, Average};
use crate::checkpoint::State;
use crate::error::Result;
use crate::graph::Graph;

/// Computes a rank's gradients, and sums them with the other ranks' in whatever form suits it.
/// The trainer keeps the data, the optimizer, the scores and the checkpoints.
pub trait Device {
    /// Called once, on every rank, before the first step.
    fn start(&mut self, graph: &Graph, load: Load, note: &mut dyn FnMut(&str)) -> Result<()>;

    /// The gradients for one step, summed over the ranks of `group` if there is one.
    fn gradients(
        &mut self,
        step: Step,
        group: Option<&mut Group>,
        note: &mut dyn FnMut(&str),
    ) -> Result<Gradients>;
}

/// How large steps get. It is the same on every rank.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Load {
    /// The most rows that any rank takes in a step.
    pub rows: usize,
    /// The most rows that a gradient is the sum of.
    pub summed_rows: usize,
}

/// One rank's part of a step. Tensors follow the graph's lists, each in C order.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Step<'a> {
    /// The graph that the device was started with.
    pub graph: &'a Graph,
    /// The epoch, from 1. A run can be resumed at the start of any, so a device carries nothing
    /// across that would change its results.
    pub epoch: u64,
    /// The step of that epoch, from 1.
    pub step: u64,
    /// This rank's rows. There may be none.
    pub rows: usize,
    /// Their values.
    pub fields: &'a [Vec<f32>],
    /// The parameters' values.
    pub weights: &'a [Vec<f32>],
}

/// What a device made of a step.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Gradients {
    /// For each parameter, its gradient summed over the rows.
    pub params: Vec<Vec<f32>>,
    /// The loss summed over this rank's rows, or 0 if the model has none.
    pub loss: f32,
    /// The clock cycles that this rank's device took.
    pub cycles: u64,
}

impl Gradients {
    pub(super) fn apply(
        &self,
        state: &mut State,
        update: &Update,
        average: Average,
        group: &mut Group,
    ) -> Result<()> {
        let (weights, moments) = state.split_first_mut().expect("a state has weights");
        for (param, (weights, gradient)) in weights.iter_mut().zip(&self.params).enumerate() {
            update.apply(weights, gradient, moments, param);
            if average == Average::Weights {
                group.all_reduce(weights, AVERAGE_OF_STATE)?;
            }
        }
        Ok(())
    }
}
