//! The cycles that a batch takes, and the least that any circuit on the chip could take.

use serde::Serialize;
use switchsum_trainer::graph::{Binary, Graph, Op, volume};

use super::resources::DSPS_A_MULTIPLIER;
use crate::chip::Chip;
use crate::design::bits;
use crate::mapper::Mapping;

/// The memory that is planned for and simulated answers after this many cycles, and then moves a beat
/// in every cycle.
pub const MEMORY_LATENCY: usize = 20;
/// From the controller's choice of a phase to its first step, and from its last to the next choice.
const PHASE_OVERHEAD: usize = 4;
/// From the first read of the results, through the writer's queue, to the status register.
const STORE_OVERHEAD: usize = 4;

impl Mapping {
    /// The cycles from the start of a batch of `rows` to its interrupt.
    pub fn cycles(&self, rows: usize) -> usize {
        let (addresses, threads) = (&self.addresses, self.geometry.threads);
        let [prologue, pass, epilogue] =
            self.schedule.cycles().map(|cycles| cycles + PHASE_OVERHEAD);
        let mut computed =
            (MEMORY_LATENCY + addresses.model_beats).max(addresses.clear_lines) + prologue;
        // The request for the rows leaves two cycles after that for the model, at the earliest.
        let mut loaded = MEMORY_LATENCY + addresses.model_beats.max(2);
        let mut released = [0; 2];
        for (turn, first) in (0..rows).step_by(threads).enumerate() {
            loaded =
                loaded.max(released[turn % 2]) + threads.min(rows - first) * addresses.row_beats;
            computed = computed.max(loaded).saturating_add(pass);
            released[turn % 2] = computed;
        }
        let stored = bits(self.geometry.arrays) + addresses.result_beats + MEMORY_LATENCY;
        computed + epilogue + stored + STORE_OVERHEAD
    }
}

/// What the chip's multipliers and its port to memory allow, in cycles a row.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bound {
    /// The model's own multiplications, over all the multipliers that the chip's DSP blocks make.
    pub multipliers: f64,
    /// The rows, the weights and the gradients with no padding, over the width of the port.
    pub bandwidth: f64,
}

impl Bound {
    pub fn new(graph: &Graph, chip: &Chip, batch: usize) -> Self {
        let products =
            graph.nodes.iter().filter(|it| matches!(it.op, Op::Dot | Op::Binary(Binary::Mul)));
        let multiplications: f64 = products.map(|node| volume(&node.loops, batch) as f64).sum();
        let size = |shape: &[usize]| shape.iter().product::<usize>() as f64;
        let row: f64 = graph.fields.iter().map(|field| size(&field.shape)).sum();
        let weights: f64 = graph.params.iter().map(|param| size(&param.shape)).sum();
        let multipliers = (chip.resources().dsps / DSPS_A_MULTIPLIER) as f64;
        Self {
            multipliers: multiplications / batch as f64 / multipliers,
            bandwidth: (row + 2.0 * weights / batch as f64) / chip.bus_words() as f64,
        }
    }

    pub fn cycles(self) -> f64 {
        self.multipliers.max(self.bandwidth)
    }
}
