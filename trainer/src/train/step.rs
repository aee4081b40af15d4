//! One step of training: forward, backward, average and update.

use switchsum::{Bits, DataType, Group, Op, Operation, Reduction};

use super::buffer::Buffer;
use super::optimizer::Update;
use crate::checkpoint::State;
use crate::cpu::Machine;
use crate::error::Result;
use crate::graph::Graph;
use crate::random::Random;

/// How weights and moments are averaged. Their rounding errors would not be those of one step, but of
/// all that was learnt.
pub const AVERAGE_OF_STATE: Reduction = Op::Avg.with_bits(Bits::Full);

/// What ranks average in a step.
#[derive(Clone, Copy, PartialEq)]
pub enum Average {
    Nothing,
    Gradients,
    /// The weights, after each rank's own update.
    Weights,
}

pub struct Stepper<'g> {
    graph: &'g Graph,
    machine: Machine<'g, f32>,
    order: Vec<usize>,
    /// For each parameter, the buffer that travels.
    buffers: Vec<Buffer>,
}

impl<'g> Stepper<'g> {
    pub fn new(graph: &'g Graph, rows: usize) -> Result<Self> {
        let buffers = vec![Buffer::default(); graph.params.len()];
        Ok(Self {
            graph,
            machine: Machine::new(graph, rows)?,
            order: graph.backward_order(),
            buffers,
        })
    }

    /// Drops the rounding errors and draws new seeds for the rounding. A checkpoint holds
    /// neither, so an epoch must owe nothing to those before it.
    pub fn start_epoch(&mut self, random: &mut Random) {
        for buffer in &mut self.buffers {
            buffer.error.clear();
            buffer.seed = random.bits();
        }
    }

    /// Returns the loss summed over this rank's rows, or 0 if the model has none.
    ///
    /// Each tensor sets off as soon as the backward pass has it, and travels while the next is computed.
    pub fn step(
        &mut self,
        (rows, fields): (usize, &[Vec<f32>]),
        state: &mut State,
        update: &Update,
        average: Average,
        group: &mut Group,
    ) -> Result<f32> {
        let (weights, moments) = state.split_first_mut().expect("a state has weights");
        let mut pass = self.machine.pass(rows, fields, weights);
        let loss = self.graph.loss.map_or(0.0, |loss| pass.value(loss)[0]);
        let mut travelling = Vec::new();
        for &param in &self.order {
            let (gradient, buffer) =
                (pass.value(self.graph.params[param].gradient), &mut self.buffers[param]);
            buffer.values.clear();
            buffer.seed = buffer.seed.wrapping_add(1);
            if average == Average::Weights {
                // The rest of the backward pass still reads the old weights, so a copy takes the step.
                buffer.values.extend_from_slice(&weights[param]);
                update.apply(&mut buffer.values, gradient, moments, param);
            } else {
                buffer.values.extend_from_slice(gradient);
            }
            if average == Average::Gradients && group.info().bits != Bits::Full {
                buffer.feed_error_back();
            }
            let reduction = match average {
                Average::Nothing => None,
                Average::Gradients => Some(Op::Sum.into()),
                Average::Weights => Some(AVERAGE_OF_STATE),
            };
            travelling.push(reduction.map(|it| {
                group.call_async(Operation::AllReduce(it), DataType::F32, std::mem::take(buffer))
            }));
        }
        for (&param, handle) in self.order.iter().zip(travelling) {
            let buffer = &mut self.buffers[param];
            if let Some(handle) = handle {
                *buffer = handle.wait()?;
            }
            match average {
                Average::Weights => std::mem::swap(&mut weights[param], &mut buffer.values),
                _ => update.apply(&mut weights[param], &buffer.values, moments, param),
            }
        }
        Ok(loss)
    }
}
