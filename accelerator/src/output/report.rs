//! What the planner chose, and why.

use std::fmt;

use serde::Serialize;

use super::{Circuit, VERSION};
use crate::chip::Chip;
use crate::design::Geometry;
use crate::planner::{Bound, Plan, Resources, best};

/// A circuit's speed and size, and the plans that it was chosen from. It prints as a summary, and
/// serialises as `report.json`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    version: u32,
    chip: Chip,
    batch: usize,
    /// With the model's way in and the gradients' way out.
    cycles_a_row: f64,
    /// What one more row costs in a long batch.
    cycles_a_further_row: f64,
    bound: Bound,
    share_of_bound: f64,
    /// How many times faster it is than the best plan with one thread.
    gain_over_one_thread: f64,
    gradient_error: f64,
    plan: Plan,
    plans: Vec<Plan>,
}

impl Report {
    pub(super) fn new(circuit: &Circuit) -> Self {
        let Circuit { graph, chip, batch, planning, .. } = circuit;
        let (plan, mapping) = (planning.chosen.clone(), &planning.mapping);
        let (cycles_a_row, bound) =
            (plan.cycles as f64 / *batch as f64, Bound::new(graph, chip, *batch));
        let threads = mapping.geometry.threads;
        let further_pass = mapping.cycles(8 * threads) - mapping.cycles(7 * threads);
        let single = planning.considered.iter().filter(|plan| plan.design.geometry.threads == 1);
        let single = single.filter(|plan| plan.fits).map(|plan| plan.cycles).min();
        Self {
            version: VERSION,
            chip: Chip::clone(chip),
            batch: *batch,
            cycles_a_row,
            cycles_a_further_row: further_pass as f64 / threads as f64,
            bound,
            share_of_bound: bound.cycles() / cycles_a_row,
            gain_over_one_thread: single.unwrap_or(plan.cycles) as f64 / plan.cycles as f64,
            gradient_error: circuit.deviation,
            plan,
            plans: planning.considered.clone(),
        }
    }

    pub(super) fn markdown(&self) -> String {
        let mut text = format!("# Circuit\n\n```\n{self}\n```\n\n![The mapping](mapping.svg)\n\n");
        text += &format!(
            "## Plans\n\nOf the {} plans in `report.json`, these are, for each size of thread: one thread, \
             the best number, and the first that does not fit.\n\n\
             | Threads | Arrays | Rows × columns | Cycles a row | {} | |\n|{}\n",
            self.plans.len(),
            Resources::NAMES.join(" | "),
            "---|".repeat(10)
        );
        let lanes = |plan: &Plan| plan.design.geometry.lanes();
        for plans in self.plans.chunk_by(|a, b| lanes(a) == lanes(b)) {
            let best = best(plans).map(|plan| plan.design);
            for plan in plans {
                let Geometry { threads, arrays, rows, columns, .. } = plan.design.geometry;
                let note = match plan.fits {
                    true if plan.design == self.plan.design => "**chosen**",
                    true if threads == 1 || best == Some(plan.design) => "",
                    false if arrays == best.map_or(1, |it| it.geometry.arrays) => "does not fit",
                    _ => continue,
                };
                let amounts = plan.resources.amounts().map(|it| it.to_string()).join(" | ");
                let cycles = plan.cycles as f64 / self.batch as f64;
                text += &format!(
                    "| {threads} | {arrays} | {rows} × {columns} | {cycles:.1} | {amounts} | {note} |\n"
                );
            }
        }
        text
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { chip, batch, cycles_a_row, cycles_a_further_row, bound, plan, .. } = self;
        let Geometry { threads, arrays, rows, columns, .. } = plan.design.geometry;
        let limit =
            if bound.multipliers > bound.bandwidth { "multipliers" } else { "memory bandwidth" };
        writeln!(f, "chip            {}", chip.name.escape_debug())?;
        writeln!(f, "threads         {threads}, each of {rows} × {columns} processing elements")?;
        if arrays > 1 {
            writeln!(f, "arrays          {arrays}, each with its own copy of the model")?;
        }
        writeln!(f, "program         {} instructions", plan.design.capacity.instructions)?;
        writeln!(
            f,
            "cycles a row    {cycles_a_row:.1} in batches of {batch}; {cycles_a_further_row:.1} for each further row"
        )?;
        writeln!(
            f,
            "bound           {:.1}, set by {limit}; this reaches {:.0}%",
            bound.cycles(),
            100.0 * self.share_of_bound
        )?;
        writeln!(
            f,
            "threads' gain   {:.2} times the best plan with one",
            self.gain_over_one_thread
        )?;
        write!(f, "gradient error  {:.1e} of its largest element", self.gradient_error)?;
        let amounts = plan.resources.amounts().into_iter().zip(chip.resources().amounts());
        for (name, (used, present)) in Resources::NAMES.iter().zip(amounts).filter(|it| it.1.1 > 0)
        {
            write!(
                f,
                "\n{name:<15} {used} of {present} ({:.0}%)",
                100.0 * used as f64 / present as f64
            )?;
        }
        Ok(())
    }
}
