//! The planner: tries each way to divide a chip into threads, and keeps the fastest that fits.

mod resources;
mod timing;

use std::rc::Rc;

use serde::Serialize;

use crate::chip::Chip;
use crate::dataflow::Dataflow;
use crate::design::{Design, Geometry, Style, Styles};
use crate::error::{Error, Result};
use crate::mapper::{Mapping, Placement};
use resources::DSPS_A_MULTIPLIER;
pub use resources::Resources;
pub use timing::{Bound, MEMORY_LATENCY};

/// A plan this much slower than the fastest is as good, and the smallest such is chosen.
const TOLERANCE: f64 = 1.01;
/// A sum over more rows would leave each row's term too few bits.
const MAX_BATCH: usize = 1 << 16;
/// The writer's queue hides the latency of a tree over this many.
const MAX_ARRAYS: usize = 16;
/// An address is the low bits of an operand's word.
const MAX_ADDRESS_BITS: usize = 30;

#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    #[serde(flatten)]
    pub design: Design,
    /// For a batch.
    pub cycles: usize,
    pub resources: Resources,
    pub fits: bool,
    /// The share that it takes of the resource that it has least to spare of.
    #[serde(skip)]
    load: f64,
}

impl Plan {
    /// Gives each memory the kind of RAM that leaves the chip with most to spare.
    fn new(mapping: &Mapping, chip: &Chip, batch: usize) -> Self {
        use Style::{Block, Distributed, Ultra};
        let (geometry, capacity, cycles) =
            (mapping.geometry, mapping.capacity(), mapping.cycles(batch));
        let mut choices = Vec::new();
        for program in [Block, Distributed] {
            for data in [Block, Distributed, Ultra] {
                for scratch in [Block, Distributed, Ultra] {
                    for shared in [Block, Distributed, Ultra] {
                        let styles = Styles { program, data, scratch, shared };
                        let design = Design { geometry, capacity, styles };
                        let resources = design.resources(chip.family);
                        let shares = resources.shares(chip.resources().usable());
                        let load = shares.into_iter().fold(0.0, f64::max);
                        let fits = load <= 1.0 && design.address_bits() <= MAX_ADDRESS_BITS;
                        choices.push((
                            shares.iter().sum::<f64>(),
                            Self { design, cycles, resources, fits, load },
                        ));
                    }
                }
            }
        }
        let least = choices
            .into_iter()
            .min_by(|a, b| a.1.load.total_cmp(&b.1.load).then(a.0.total_cmp(&b.0)));
        least.expect("there are styles to choose from").1
    }
}

pub struct Planning {
    pub chosen: Plan,
    pub mapping: Mapping,
    pub considered: Vec<Plan>,
}

impl Planning {
    pub fn new(dataflow: &Dataflow, chip: &Chip, batch: usize) -> Result<Self> {
        if !(1..=MAX_BATCH).contains(&batch) {
            let limit = format!("a circuit takes batches of 1 to {MAX_BATCH} rows, not {batch}");
            return Err(Error::TooLarge(limit + "; give another --batch"));
        }
        let multipliers = (chip.resources().dsps / DSPS_A_MULTIPLIER).max(2);
        let longest = dataflow.nodes.iter().flat_map(|node| &node.loops).fold(1, |a, &b| a.max(b));
        // Lanes beyond the longest loop would be idle, but they can still widen the bus.
        let most_lanes = multipliers.min(longest.next_power_of_two().max(chip.bus_words()));
        // All that more arrays gain is that fewer threads take turns at each copy of a table.
        let has_tables = dataflow.nodes.iter().any(|node| node.op.picked().is_some());
        let most_arrays = if has_tables && dataflow.is_divisible() { MAX_ARRAYS } else { 1 };
        let (mut considered, mut placements) = (Vec::new(), Vec::new());
        for lanes in (1..=most_lanes.ilog2()).map(|bits| 1 << bits) {
            let (columns, threads) = (chip.bus_words().min(lanes), batch.min(multipliers / lanes));
            let widest = Geometry {
                threads,
                arrays: 1,
                rows: lanes / columns,
                columns,
                nonlinear: dataflow.is_nonlinear(),
            };
            let placement = Rc::new(Placement::new(dataflow, widest, batch));
            for arrays in 1..=most_arrays.min(threads) {
                for each in thread_counts(batch.div_ceil(arrays), threads / arrays) {
                    let geometry = Geometry { threads: arrays * each, arrays, ..widest };
                    let mapping = Mapping::new(dataflow, placement.clone(), geometry);
                    considered.push(Plan::new(&mapping, chip, batch));
                    if considered.last().is_some_and(|plan| !plan.fits) {
                        break;
                    }
                }
            }
            placements.push(placement);
        }
        let chosen = best(&considered).ok_or_else(|| refusal(&considered, chip))?.clone();
        let geometry = chosen.design.geometry;
        let placement = placements.swap_remove(geometry.lanes().ilog2() as usize - 1);
        Ok(Self { chosen, mapping: Mapping::new(dataflow, placement, geometry), considered })
    }
}

/// The smallest of the fastest plans that fit.
pub fn best<'a>(plans: impl IntoIterator<Item = &'a Plan, IntoIter: Clone>) -> Option<&'a Plan> {
    let fitting = plans.into_iter().filter(|plan| plan.fits);
    let fastest = fitting.clone().map(|plan| plan.cycles).min()?;
    let good = fitting.filter(|plan| plan.cycles as f64 <= fastest as f64 * TOLERANCE);
    good.min_by_key(|plan| {
        (plan.design.geometry.elements(), plan.design.geometry.arrays, plan.cycles)
    })
}

/// The numbers of threads, up to `most`, that take fewer passes over a batch than one thread less.
fn thread_counts(batch: usize, most: usize) -> impl Iterator<Item = usize> {
    (1..=most).filter(move |&threads| {
        threads == 1 || batch.div_ceil(threads) < batch.div_ceil(threads - 1)
    })
}

fn refusal(plans: &[Plan], chip: &Chip) -> Error {
    let nearest =
        plans.iter().min_by(|a, b| a.load.total_cmp(&b.load)).expect("two lanes are tried");
    // That plan spreads its memories over whatever is left. In their usual places they show what is short.
    let shared = if chip.resources().ultra_rams > 0 { Style::Ultra } else { Style::Block };
    let styles =
        Styles { program: Style::Block, data: Style::Block, scratch: Style::Block, shared };
    let needed = Design { styles, ..nearest.design }.resources(chip.family).amounts();
    let present = chip.resources().amounts();
    let usable = chip.resources().usable().amounts();
    let mut message =
        format!("the model does not fit the chip {:?}: the nearest plan needs", chip.name);
    for (at, name) in
        Resources::NAMES.iter().enumerate().filter(|(at, _)| needed[*at] > usable[*at])
    {
        message += &format!("\n  {} {name}, and the chip has {}", needed[at], present[at]);
        if usable[at] < present[at] {
            message += &format!(", of which {} can be routed", usable[at]);
        }
    }
    let address_bits = nearest.design.address_bits();
    if address_bits > MAX_ADDRESS_BITS {
        message += &format!(
            "\n  addresses of {address_bits} bits, and the template has {MAX_ADDRESS_BITS}"
        );
    }
    Error::TooLarge(message + "\n  make the model smaller, or give a larger --chip")
}
