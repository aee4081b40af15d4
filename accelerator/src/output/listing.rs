//! The program, for people to read.

use crate::dataflow::Op;
use crate::instruction::{Assembler, Instruction, Port};
use crate::mapper::{Action, Memory, Task};

pub const PHASES: [&str; 3] = ["prologue", "pass", "epilogue"];

const LEGEND: &str = "\
# memory[n:] is a word for each lane from address n; memory[n] is one word. >> n shifts a term.
# Of the loops, * marks the one that runs across the lanes, and + those that are reduced.
";

pub fn listing(assembler: Assembler) -> String {
    let (mut text, mut instructions) = (LEGEND.to_owned(), assembler.instructions().enumerate());
    for (name, slots) in PHASES.iter().zip(&assembler.mapping.schedule.phases) {
        text += &format!("\n{name}:\n{:>6} {:>5} {:>9}\n", "", "delay", "steps");
        for (slot, (at, instruction)) in slots.iter().zip(instructions.by_ref()) {
            text +=
                &format!("{at:>6} {:>5} {:>9}  {}\n", slot.delay, slot.steps, line(&instruction));
        }
    }
    text
}

pub fn mnemonic(task: &Task) -> String {
    match task.action {
        Action::Copy => "copy".into(),
        Action::Index { .. } => "index".into(),
        Action::Compute(Op::Gather { .. }) => "gather".into(),
        Action::Compute(Op::Scatter { .. }) => "scatter".into(),
        Action::Compute(Op::Test(signs)) => {
            format!("test {}0", ["", "<", "==", "<=", ">", "!=", ">="][usize::from(signs.0)])
        }
        Action::Compute(Op::Function(function)) => format!("{function:?}").to_lowercase(),
        Action::Compute(op) => format!("{op:?}").to_lowercase(),
    }
}

pub fn loops(task: &Task) -> String {
    let described = task.loops.iter().enumerate().map(|(at, length)| {
        let lanes = if task.lane_loop == Some(at) { "*" } else { "" };
        format!("{}{length}{lanes}", if at < task.rank { "" } else { "+" })
    });
    format!("[{}]", described.collect::<Vec<_>>().join(", "))
}

fn line(instruction: &Instruction) -> String {
    let Some(task) = instruction.task else { return "end".into() };
    let [a, b, result] = instruction.ports.each_ref().map(port);
    let offset = instruction.index_register.filter(|_| task.is_indexed());
    let offset = offset.map_or(String::new(), |register| format!(" at index[{register}]"));
    format!("{:<10} {result} <- {a}, {b}{offset}  {}", mnemonic(task), loops(task))
}

fn port(&Port { memory, vector, base, shift, .. }: &Port) -> String {
    let place = match memory {
        Memory::Immediate => base.to_string(),
        Memory::Index(register) => format!("index[{register}]"),
        _ => format!("{memory:?}[{base}{}]", if vector { ":" } else { "" }).to_lowercase(),
    };
    if shift == 0 { place } else { format!("{place} >> {shift}") }
}
