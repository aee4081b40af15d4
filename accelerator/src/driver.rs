//! The host's side of a circuit: its registers, and a batch as it lies in memory.

use crate::dataflow::{Inputs, NodeId, Op, Phase};
use crate::design::Design;
use crate::error::{Error, Result};
use crate::instruction::Assembler;

/// The addresses in `switchsum_registers.v`.
#[derive(Clone, Copy, Debug)]
pub enum Register {
    Control = 0x04,
    Status = 0x08,
    CyclesLow = 0x0c,
    CyclesHigh = 0x10,
    ModelAddress = 0x14,
    DataAddress = 0x18,
    ResultAddress = 0x1c,
    DataBeats = 0x20,
    ModelBeats = 0x24,
    RowBeats = 0x28,
    ResultBeats = 0x2c,
    ClearLines = 0x30,
    PassEntry = 0x34,
    EpilogueEntry = 0x38,
    ProgramWord = 0x3c,
    ProgramStore = 0x40,
}

/// The bit of [`Register::Control`] that starts a batch.
pub const START: u32 = 1;
/// The bit of [`Register::Status`] that says a result is invalid.
pub const OVERFLOW: u32 = 1 << 2;

pub type Write = (Register, u32);

/// One batch in memory: the model from address 0, then the rows, then room for the results.
pub struct Image {
    pub words: Vec<i32>,
    pub result_words: usize,
    /// What tells the circuit of it, and starts it.
    pub writes: [Write; 5],
}

impl Assembler<'_> {
    /// The writes that load the program.
    pub fn program(self, design: &Design) -> Vec<Write> {
        let mut writes = Vec::new();
        for (at, instruction) in (0..).zip(self.instructions()) {
            let words = instruction.encode(design).into_iter().rev();
            writes.extend(words.map(|word| (Register::ProgramWord, word)));
            writes.push((Register::ProgramStore, at));
        }
        let (addresses, [prologue, pass, _]) =
            (&self.mapping.addresses, &self.mapping.schedule.phases);
        let settings = [
            (Register::ModelBeats, addresses.model_beats),
            (Register::RowBeats, addresses.row_beats),
            (Register::ResultBeats, addresses.result_beats),
            (Register::ClearLines, addresses.clear_lines),
            (Register::PassEntry, prologue.len()),
            (Register::EpilogueEntry, prologue.len() + pass.len()),
        ];
        writes.extend(settings.map(|(register, value)| (register, value as u32)));
        writes
    }

    /// The leaves that the host supplies, for each row or for each batch.
    pub fn supplied(self, phase: Phase) -> impl Iterator<Item = NodeId> {
        (0..self.dataflow.nodes.len()).filter(move |&id| {
            let node = &self.dataflow.nodes[id];
            node.phase == phase && node.operands.is_empty() && !matches!(node.op, Op::Const(_))
        })
    }

    pub fn image(self, inputs: Inputs) -> Result<Image> {
        let (addresses, columns) = (&self.mapping.addresses, self.mapping.geometry.columns);
        let (model_words, row_words) =
            (addresses.model_beats * columns, addresses.row_beats * columns);
        let (length, result_words) =
            (model_words + inputs.rows * row_words, addresses.result_beats * columns);
        if u32::try_from(4 * (length + result_words)).is_err() {
            return Err(Error::TooLarge(format!(
                "a batch of {} rows is past the 4 GiB that the circuit can address; lower --batch",
                inputs.rows
            )));
        }
        let mut words = vec![0; length];
        let (model, rows) = words.split_at_mut(model_words);
        for (phase, block, size) in
            [(Phase::Prologue, model, model_words), (Phase::Row, rows, row_words)]
        {
            for id in self.supplied(phase) {
                let places = self.places(id);
                for (row, record) in block.chunks_mut(size).enumerate() {
                    let values = inputs.leaf(&self.dataflow.nodes[id], row).into_iter().flatten();
                    for (&place, value) in places.iter().zip(values) {
                        record[place] = self.formats.quantise(id, value);
                    }
                }
            }
        }
        let writes = [
            (Register::ModelAddress, 0),
            (Register::DataAddress, 4 * model_words as u32),
            (Register::DataBeats, (inputs.rows * addresses.row_beats) as u32),
            (Register::ResultAddress, 4 * length as u32),
            (Register::Control, START),
        ];
        Ok(Image { words, result_words, writes })
    }

    /// Each result in C order, from the words that the circuit wrote.
    pub fn unpack(self, words: &[i32]) -> Vec<Vec<i32>> {
        let result = |&id: &NodeId| self.places(id).into_iter().map(|place| words[place]).collect();
        self.dataflow.results.iter().map(result).collect()
    }

    /// The address of each of a node's elements, in C order.
    pub fn places(self, id: NodeId) -> Vec<usize> {
        let tensor = &self.mapping.placement.tensors[id];
        let (strides, _) = tensor.strides(self.mapping.geometry.lanes());
        let mut places = vec![self.mapping.addresses.bases[id]];
        for (&length, stride) in tensor.shape.iter().zip(strides) {
            places =
                places.iter().flat_map(|at| (0..length).map(move |n| at + n * stride)).collect();
        }
        places
    }
}
