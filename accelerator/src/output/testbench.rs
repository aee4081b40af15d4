//! The self-checking test bench, and the files that it reads.

use super::{Circuit, register_writes};
use crate::driver::Image;
use crate::planner::MEMORY_LATENCY;
use crate::verilog::with_parameters;

const TEMPLATE: &str = include_str!("../../sim/switchsum_testbench.v");

pub fn files(
    circuit: &Circuit,
    program_writes: usize,
    image: &Image,
) -> [(&'static str, String); 4] {
    let mut expected = vec![0; image.result_words];
    for (&id, words) in circuit.dataflow.results.iter().zip(&circuit.expected) {
        let places = circuit.assembler().places(id);
        places.into_iter().zip(words).for_each(|(place, &word)| expected[place] = word);
    }
    let mapping = &circuit.planning.mapping;
    let parameters = [
        ("COLUMNS", mapping.geometry.columns),
        ("MEMORY_LATENCY", MEMORY_LATENCY),
        ("PROGRAM_WRITES", program_writes),
        ("BATCH_WRITES", image.writes.len()),
        ("INPUT_WORDS", image.words.len()),
        ("RESULT_WORDS", image.result_words),
        ("PLANNED_CYCLES", mapping.cycles(circuit.sample.rows)),
    ];
    let hex = |words: &[i32]| words.iter().map(|word| format!("{word:08x}\n")).collect();
    [
        ("testbench/switchsum_testbench.v", with_parameters(TEMPLATE, &parameters)),
        ("testbench/batch.hex", register_writes(&image.writes)),
        ("testbench/memory.hex", hex(&image.words)),
        ("testbench/expected.hex", hex(&expected)),
    ]
}
