//! The Verilog under Verilator, against the fixed-point reference and the CPU.
//!
//! A program is data, so three compiled designs serve every model here.

mod models;
mod planning;
mod random;
#[path = "../../../cli/tests/common/skip.rs"]
mod skip;

use std::process::Command;
use std::rc::Rc;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use switchsum_trainer::cpu::Machine;
use switchsum_trainer::graph::Graph;
use switchsum_trainer::{Model, Sizes};

use crate::dataflow::{Dataflow, Inputs};
use crate::design::{Capacity, Design, Geometry, Style, Styles};
use crate::formats::Formats;
use crate::instruction::Assembler;
use crate::mapper::{Mapping, Placement};
use crate::ranges::Ranges;
use crate::simulator::{self, Outcome, Simulator};
use crate::{accuracy, reference};

/// The error that the docs state: of a gradient's element, as a share of the largest.
const STATED_ERROR: f64 = 5e-3;

const fn design(threads: usize, arrays: usize, rows: usize, columns: usize) -> Design {
    use Style::Block;
    Design {
        geometry: Geometry { threads, arrays, rows, columns, nonlinear: true },
        capacity: Capacity {
            loops: 8,
            instructions: 2048,
            data_lines: 100,
            scratch_lines: 8000,
            model_lines: 3000,
            sum_lines: 3000,
        },
        styles: Styles { program: Block, data: Block, scratch: Block, shared: Block },
    }
}

/// Several threads, not a power of two, of several rows; and the least of each, on a wider bus.
const DESIGNS: [Design; 2] = [design(3, 1, 2, 2), design(1, 1, 1, 8)];
/// Several arrays, not a power of two, of several threads. It runs only models with no epilogue.
const DIVIDED: Design = design(6, 3, 1, 2);

fn has_verilator() -> bool {
    let found = Command::new("verilator").arg("--version").output().is_ok();
    if !found {
        skip::skip("Verilator", "verilator is not on PATH");
    }
    found
}

struct Board {
    design: Design,
    simulator: Simulator,
}

impl Board {
    /// One for each design, or none without Verilator.
    fn all() -> Vec<Self> {
        Self::start(&DESIGNS)
    }

    fn start(designs: &[Design]) -> Vec<Self> {
        let cache = std::env::current_exe().unwrap().with_file_name("circuits");
        let start = |&design: &Design| {
            let executable = simulator::executable(&design, &cache, || ()).unwrap();
            Self { design, simulator: Simulator::start(&executable).unwrap() }
        };
        if has_verilator() { designs.iter().map(start).collect() } else { Vec::new() }
    }

    fn map(&self, case: &Case) -> Mapping {
        let geometry = self.design.geometry;
        let placement = Placement::new(&case.dataflow, geometry, case.rows.max(1));
        let mapping = Mapping::new(&case.dataflow, Rc::new(placement), geometry);
        let sizes = |it: Capacity| {
            [
                it.loops,
                it.instructions,
                it.data_lines,
                it.scratch_lines,
                it.model_lines,
                it.sum_lines,
            ]
        };
        let (needed, present) = (sizes(mapping.capacity()), sizes(self.design.capacity));
        assert!(needed.iter().zip(present).all(|(&it, most)| it <= most), "it needs {needed:?}");
        mapping
    }

    fn run(
        &mut self,
        case: &Case,
        mapping: &Mapping,
        formats: &Formats,
    ) -> (Vec<Vec<i32>>, Outcome) {
        let assembler = Assembler { dataflow: &case.dataflow, mapping, formats };
        self.simulator.load(&assembler.program(&self.design)).unwrap();
        let image = assembler.image(case.inputs()).unwrap();
        let outcome = self.simulator.run(&image, mapping.cycles(case.rows)).unwrap();
        (assembler.unpack(&outcome.words), outcome)
    }

    /// Checks the bits, with and without stalls, and the cycles. Returns the error against the CPU.
    fn check(&mut self, case: &Case) -> f64 {
        let (mapping, formats, source) = (self.map(case), case.formats(), &case.source);
        let expected = reference::results(&case.dataflow, &formats, case.inputs());
        let planned = mapping.cycles(case.rows) as u64;
        for stalls in [60, 0] {
            self.simulator.stall(stalls, planned as u32).unwrap();
            let (results, outcome) = self.run(case, &mapping, &formats);
            assert_eq!(results, expected, "{stalls}% stalls, {:?}\n{source}", mapping.geometry);
            assert!(!outcome.overflow, "{source}");
            assert_eq!(
                outcome.cycles == planned,
                stalls == 0,
                "{} for {planned}\n{source}",
                outcome.cycles
            );
        }
        let (fixed, cpu) = (accuracy::restore(&case.dataflow, &formats, &expected), case.on_cpu());
        let error = accuracy::deviation(&case.graph, &fixed, &cpu);
        assert!(error <= STATED_ERROR, "off by {error}\n{source}\n{fixed:?}\n{cpu:?}");
        if case.graph.loss.is_some() {
            let (fixed, cpu) = (fixed.last().unwrap()[0], cpu.last().unwrap()[0]);
            assert!(
                (fixed - cpu).abs() <= STATED_ERROR * cpu.abs().max(1.0),
                "{fixed} {cpu}\n{source}"
            );
        }
        error
    }
}

/// A model, with random rows and weights.
struct Case {
    source: String,
    graph: Graph,
    dataflow: Dataflow,
    rows: usize,
    fields: Vec<Vec<f32>>,
    weights: Vec<Vec<f32>>,
}

fn compile(source: &str, sizes: &[(&str, usize)]) -> Option<Graph> {
    let sizes: Sizes = sizes.iter().map(|&(name, size)| (name.to_owned(), size)).collect();
    Model::parse("test", source).unwrap_or_else(|error| panic!("{error}")).compile(&sizes).ok()
}

fn bundled(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/../trainer/models/{name}.model",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

impl Case {
    fn new(source: &str, graph: Graph, rows: usize, seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut draw = |shape: &[usize], times: usize, ids: Option<usize>, spread: f32| {
            let value = |_| match ids {
                Some(ids) => random.random_range(-1..ids as i32) as f32,
                None => random.random_range(-spread..spread),
            };
            (0..shape.iter().product::<usize>() * times).map(value).collect()
        };
        let fields = graph.fields.iter().map(|it| draw(&it.shape, rows, it.ids, 2.0)).collect();
        let weights = graph.params.iter().map(|it| draw(&it.shape, 1, None, 0.7)).collect();
        let dataflow = Dataflow::new(&graph).unwrap();
        Self { source: source.to_owned(), graph, dataflow, rows, fields, weights }
    }

    /// `lines` are all of a model but its version.
    fn of(lines: &str, rows: usize) -> Self {
        let source = format!("version 1\n{lines}");
        Self::new(&source, compile(&source, &[]).unwrap(), rows, 0)
    }

    fn inputs(&self) -> Inputs<'_> {
        Inputs::new(self.rows, &self.fields, &self.weights)
    }

    fn formats(&self) -> Formats {
        Formats::choose(
            &self.dataflow,
            &Ranges::measure(&self.dataflow, self.inputs(), self.rows).0,
        )
    }

    /// The results of the trainer's own back end, which never sees the dataflow.
    fn on_cpu(&self) -> Vec<Vec<f64>> {
        let mut machine = Machine::<f32>::new(&self.graph, self.rows).unwrap();
        let mut pass = machine.pass(self.rows, &self.fields, &self.weights);
        let roots = self.graph.params.iter().map(|param| param.gradient).chain(self.graph.loss);
        roots.map(|root| pass.value(root).iter().map(|&it| f64::from(it)).collect()).collect()
    }
}
