//! Training on the circuit, as Verilator simulates it.

use switchsum::{Group, Op};
use switchsum_trainer::device::{Device, Gradients, Load, Step};
use switchsum_trainer::graph::Graph;
use switchsum_trainer::{Error as TrainerError, Result as TrainerResult};

use crate::accuracy;
use crate::chip::Chip;
use crate::dataflow::{Dataflow, Inputs};
use crate::design::Geometry;
use crate::error::{Error, Result};
use crate::formats::Formats;
use crate::instruction::Assembler;
use crate::planner::Planning;
use crate::ranges::Ranges;
use crate::simulator::{self, Simulator};

/// A [`Device`] whose gradients come from the Verilog planned for a chip. Ranks sum them as integers.
///
/// Formats are chosen at each epoch's first step, from its rows and weights. A step that overflows
/// is reported, widens them, and is done again.
pub struct Simulation {
    chip: Chip,
    board: Option<Board>,
}

impl Simulation {
    /// Nothing is planned or compiled until training starts.
    pub fn new(chip: Chip) -> Self {
        Self { chip, board: None }
    }
}

impl From<Error> for TrainerError {
    fn from(error: Error) -> Self {
        Self::Device(error.to_string())
    }
}

impl Device for Simulation {
    fn start(
        &mut self,
        graph: &Graph,
        load: Load,
        note: &mut dyn FnMut(&str),
    ) -> TrainerResult<()> {
        let dataflow = Dataflow::new(graph)?;
        let planning = Planning::new(&dataflow, &self.chip, load.rows)?;
        let Geometry { threads, rows, columns, .. } = planning.mapping.geometry;
        note(&format!(
            "simulating the chip {:?}: {threads} × {rows} × {columns} processing elements, as threads × rows × columns",
            self.chip.name
        ));
        let on_build = || note("compiling the circuit with Verilator; later runs will reuse it");
        let executable =
            simulator::executable(&planning.chosen.design, &simulator::default_cache()?, on_build)?;
        self.board = Some(Board {
            simulator: Simulator::start(&executable)?,
            dataflow,
            planning,
            load,
            ranges: Ranges(Vec::new()),
            formats: Formats(Vec::new()),
            has_warned: false,
        });
        Ok(())
    }

    fn gradients(
        &mut self,
        step: Step,
        mut group: Option<&mut Group>,
        note: &mut dyn FnMut(&str),
    ) -> TrainerResult<Gradients> {
        let board = self.board.as_mut().expect("the trainer starts a device first");
        let (inputs, mut gradients) =
            (Inputs::new(step.rows, step.fields, step.weights), Gradients::default());
        let mut floats = None;
        if step.step == 1 {
            let (ranges, results) = board.measure(inputs, group.as_deref_mut())?;
            (board.ranges, floats) = (ranges, Some(results));
            board.program()?;
        }
        loop {
            let (own, cycles) = board.run(inputs)?;
            gradients.cycles += cycles;
            let at = match sum(&own, step.graph.params.len(), group.as_deref_mut())? {
                Ok(sums) => {
                    let [own, sums] = [own, sums]
                        .map(|it| accuracy::restore(&board.dataflow, &board.formats, &it));
                    let deviation =
                        floats.map_or(0.0, |floats| accuracy::deviation(step.graph, &own, &floats));
                    if let Some(warning) =
                        accuracy::warning(deviation).filter(|_| !board.has_warned)
                    {
                        note(&warning);
                        board.has_warned = true;
                    }
                    gradients.loss = own.get(sums.len()).map_or(0.0, |loss| loss[0] as f32);
                    gradients.params =
                        sums.iter().map(|sum| sum.iter().map(|&it| it as f32).collect()).collect();
                    return Ok(gradients);
                }
                Err(at) => at,
            };
            let what = format!(
                "{} overflowed the circuit's fixed point",
                accuracy::result_name(step.graph, at)
            );
            let (ranges, _) = board.measure(inputs, group.as_deref_mut())?;
            board.ranges.widen(&ranges);
            if !board.program()? {
                return Err(TrainerError::Diverged { what, epoch: step.epoch, step: step.step });
            }
            note(&format!(
                "{what} in epoch {}, step {}; doing it again with wider formats",
                step.epoch, step.step
            ));
        }
    }
}

/// The sums over the ranks of the first `gradients` results. Or, on every rank alike, the first
/// result that overflowed on any.
fn sum(
    own: &[Vec<i32>],
    gradients: usize,
    group: Option<&mut Group>,
) -> switchsum::Result<Result<Vec<Vec<i32>>, usize>> {
    // The switch's sums wrap, so each rank keeps to its share of the range. An invalid word is past any.
    let limit =
        i32::MAX.unsigned_abs() / group.as_ref().map_or(1, |group| group.world_size() as u32);
    let flags =
        own.iter().map(|words| i32::from(words.iter().any(|word| word.unsigned_abs() > limit)));
    let mut message: Vec<_> = flags.chain(own[..gradients].iter().flatten().copied()).collect();
    if let Some(group) = group {
        group.all_reduce(&mut message, Op::Sum)?;
    }
    let mut message = message.into_iter();
    let flags: Vec<_> = message.by_ref().take(own.len()).collect();
    Ok(match flags.iter().position(|&ranks| ranks > 0) {
        Some(at) => Err(at),
        None => Ok(own[..gradients]
            .iter()
            .map(|it| message.by_ref().take(it.len()).collect())
            .collect()),
    })
}

struct Board {
    simulator: Simulator,
    dataflow: Dataflow,
    planning: Planning,
    load: Load,
    /// Of this epoch's measured steps, on all ranks.
    ranges: Ranges,
    /// Those of the program that is loaded.
    formats: Formats,
    has_warned: bool,
}

impl Board {
    /// The ranges on all ranks, and this rank's results in floating point.
    fn measure(
        &self,
        inputs: Inputs,
        group: Option<&mut Group>,
    ) -> switchsum::Result<(Ranges, Vec<Vec<f64>>)> {
        let (mut ranges, results) = Ranges::measure(&self.dataflow, inputs, self.load.summed_rows);
        if let Some(group) = group {
            group.all_reduce(&mut ranges.0, Op::Max)?;
        }
        Ok((ranges, results))
    }

    /// Loads the program whose formats suit the ranges. Says whether that is a new one.
    fn program(&mut self) -> Result<bool> {
        let formats = Formats::choose(&self.dataflow, &self.ranges);
        if formats == self.formats {
            return Ok(false);
        }
        self.formats = formats;
        let program = self.assembler().program(&self.planning.chosen.design);
        self.simulator.load(&program).map(|()| true)
    }

    /// The words of each result, and the cycles that they took.
    fn run(&mut self, inputs: Inputs) -> Result<(Vec<Vec<i32>>, u64)> {
        let image = self.assembler().image(inputs)?;
        let outcome = self.simulator.run(&image, self.planning.mapping.cycles(inputs.rows))?;
        let results = self.assembler().unpack(&outcome.words);
        if outcome.overflow != accuracy::first_invalid(&results).is_some() {
            return Err(Error::Simulator("the circuit's status disagrees with its results".into()));
        }
        Ok((results, outcome.cycles))
    }

    fn assembler(&self) -> Assembler<'_> {
        Assembler {
            dataflow: &self.dataflow,
            mapping: &self.planning.mapping,
            formats: &self.formats,
        }
    }
}
