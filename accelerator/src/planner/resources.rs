//! What a design takes of a chip. The costs of logic are fitted to Yosys's; `benches/circuit` checks them.

use std::ops::{Add, Mul};

use serde::Serialize;

use crate::chip::Family;
use crate::design::{Design, Style, bits};

/// A product of two 32-bit words takes four DSP blocks, in each family.
pub const DSPS_A_MULTIPLIER: usize = 4;
/// The share of the look-up tables that a plan may take. A fuller chip is unlikely to route.
const ROUTABLE_PERCENT: usize = 90;
/// The widths that an 18-kilobit block can have, and its depth at each.
const BLOCK_SHAPES: [(usize, usize); 6] =
    [(36, 512), (18, 1024), (9, 2048), (4, 4096), (2, 8192), (1, 16384)];
/// An UltraRAM has 4,096 lines of 72 bits, and Yosys packs two words into each.
const ULTRA_SHAPE: (usize, usize) = (36, 8192);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Resources {
    pub dsps: usize,
    /// With those that serve as distributed RAM.
    pub luts: usize,
    pub flip_flops: usize,
    /// Of 18 kilobits.
    pub block_rams: usize,
    pub ultra_rams: usize,
}

impl Resources {
    pub const NAMES: [&str; 5] =
        ["DSP blocks", "look-up tables", "flip-flops", "block RAMs", "UltraRAMs"];

    pub fn amounts(self) -> [usize; 5] {
        [self.dsps, self.luts, self.flip_flops, self.block_rams, self.ultra_rams]
    }

    fn from_amounts([dsps, luts, flip_flops, block_rams, ultra_rams]: [usize; 5]) -> Self {
        Self { dsps, luts, flip_flops, block_rams, ultra_rams }
    }

    /// What a plan may take of a chip that has these.
    pub fn usable(self) -> Self {
        Self { luts: self.luts * ROUTABLE_PERCENT / 100, ..self }
    }

    /// The share of each of `available` that these are.
    pub fn shares(self, available: Self) -> [f64; 5] {
        let (used, available) = (self.amounts(), available.amounts());
        std::array::from_fn(|at| {
            if used[at] == 0 { 0.0 } else { used[at] as f64 / available[at] as f64 }
        })
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_amounts(std::array::from_fn(|at| {
            self.amounts()[at].saturating_add(other.amounts()[at])
        }))
    }
}

impl Mul<usize> for Resources {
    type Output = Self;

    fn mul(self, count: usize) -> Self {
        Self::from_amounts(self.amounts().map(|amount| amount.saturating_mul(count)))
    }
}

/// The look-up tables and flip-flops of each part of the template, memories apart.
struct Costs {
    /// A processing element, with its share of its thread's buses and of both trees.
    element: (usize, usize),
    nonlinear: (usize, usize),
    /// A lane of the shared memories, without its rotators.
    shared_lane: (usize, usize),
    /// An adder of the tree over the arrays.
    adder: (usize, usize),
    /// A lane of one stage of the three rotators.
    rotator_stage: usize,
    /// The sequencer, for each bit of an instruction.
    instruction_bit: (usize, usize),
    /// The AXI ports and the controller.
    fixed: (usize, usize),
    /// A distributed RAM's width and depth, and the look-up tables that it takes.
    distributed: (usize, usize, usize),
    /// The words that one look-up table chooses among, for each bit.
    multiplexer: usize,
}

impl Family {
    fn costs(self) -> Costs {
        let xilinx = Costs {
            element: (680, 265),
            nonlinear: (560, 280),
            shared_lane: (330, 200),
            adder: (80, 32),
            rotator_stage: 56,
            instruction_bit: (2, 2),
            fixed: (900, 1100),
            distributed: (7, 64, 8),
            multiplexer: 3,
        };
        match self {
            Self::UltraScalePlus => xilinx,
            Self::Series7 => Costs { distributed: (3, 64, 4), ..xilinx },
            Self::Ecp5 => Costs {
                element: (930, 290),
                nonlinear: (750, 400),
                shared_lane: (350, 200),
                adder: (90, 32),
                rotator_stage: 96,
                instruction_bit: (2, 2),
                fixed: (1200, 1100),
                distributed: (4, 16, 6),
                multiplexer: 1,
            },
        }
    }
}

fn logic((luts, flip_flops): (usize, usize)) -> Resources {
    Resources { luts, flip_flops, ..Resources::default() }
}

impl Costs {
    fn memory(&self, style: Style, width: usize, depth: usize) -> Resources {
        // The blocks of one shape, and the multiplexer that chooses among those stacked in depth.
        let tile = |(block_width, block_depth): (usize, usize)| {
            let stacked = depth.div_ceil(block_depth);
            (
                stacked * width.div_ceil(block_width),
                width * (stacked - 1).div_ceil(self.multiplexer),
            )
        };
        match style {
            Style::Distributed => {
                let (block_width, block_depth, luts) = self.distributed;
                let (blocks, multiplexer) = tile((block_width, block_depth));
                logic((blocks * luts + multiplexer, width))
            }
            Style::Block => {
                let (block_rams, luts) =
                    BLOCK_SHAPES.map(tile).into_iter().min().unwrap_or_default();
                Resources { block_rams, ..logic((luts, 0)) }
            }
            Style::Ultra => {
                let (ultra_rams, luts) = tile(ULTRA_SHAPE);
                Resources { ultra_rams, ..logic((luts, 0)) }
            }
        }
    }
}

impl Design {
    pub fn resources(&self, family: Family) -> Resources {
        let (costs, Self { geometry, capacity, styles }) = (family.costs(), self);
        let words = |style, depth| costs.memory(style, 32, depth);
        let element = Resources { dsps: DSPS_A_MULTIPLIER, ..logic(costs.element) }
            + words(styles.data, 2 * capacity.data_lines)
            + words(styles.scratch, capacity.scratch_lines) * 2;
        let nonlinear = Resources { dsps: 1, block_rams: 3, ..logic(costs.nonlinear) };
        let shared_lane = logic(costs.shared_lane)
            + logic((costs.rotator_stage, 0)) * bits(geometry.lanes())
            + words(styles.shared, capacity.model_lines)
            + words(styles.shared, capacity.sum_lines);
        let sequencer = logic(costs.instruction_bit) * self.instruction_bits()
            + costs.memory(styles.program, self.instruction_bits(), capacity.instructions);
        element * geometry.elements()
            + nonlinear * (geometry.threads * usize::from(geometry.nonlinear))
            + (shared_lane * geometry.lanes() + sequencer) * geometry.arrays
            + logic(costs.adder) * (geometry.columns * (geometry.arrays - 1))
            + logic(costs.fixed)
    }
}
