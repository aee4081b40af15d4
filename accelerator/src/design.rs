//! The template's parameters, and the latencies that follow from them.

use serde::Serialize;

/// The matrix of processing elements.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Geometry {
    pub threads: usize,
    /// The threads are shared out evenly among arrays, each with its own model and sums.
    pub arrays: usize,
    /// Rows of processing elements in a thread. A power of two.
    #[serde(rename = "rows_a_thread")]
    pub rows: usize,
    /// Processing elements in a row, and words in a beat of the bus. A power of two, from 2.
    pub columns: usize,
    /// Whether each thread has a nonlinear unit.
    pub nonlinear: bool,
}

/// The bits that tell `count` things apart.
pub fn bits(count: usize) -> usize {
    count.next_power_of_two().ilog2() as usize
}

impl Geometry {
    /// Processing elements in a thread.
    pub fn lanes(self) -> usize {
        self.rows * self.columns
    }

    pub fn threads_an_array(self) -> usize {
        self.threads / self.arrays
    }

    pub fn elements(self) -> usize {
        self.threads * self.lanes()
    }

    /// The pipeline stage in which a thread has a step's result. `switchsum_array.v` lists the stages.
    pub fn result_stage(self, reduced: bool) -> usize {
        7 + if reduced { bits(self.lanes()) + 1 + 6 * usize::from(self.nonlinear) } else { 0 }
    }

    /// The further stages that take a result through the threads' tree into a shared memory.
    pub fn sharing_stages(self) -> usize {
        bits(self.threads_an_array()) + 2
    }
}

/// The depths of the memories, and the shape of an instruction. A line has a word for each lane.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Capacity {
    pub loops: usize,
    pub instructions: usize,
    pub data_lines: usize,
    pub scratch_lines: usize,
    pub model_lines: usize,
    pub sum_lines: usize,
}

/// A kind of RAM.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Style {
    Distributed,
    Block,
    Ultra,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Styles {
    pub program: Style,
    pub data: Style,
    pub scratch: Style,
    pub shared: Style,
}

/// One circuit. It runs the program of any model whose mapping it has the capacity for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Design {
    #[serde(flatten)]
    pub geometry: Geometry,
    #[serde(flatten)]
    pub capacity: Capacity,
    pub styles: Styles,
}

impl Design {
    pub fn address_bits(&self) -> usize {
        let Capacity { data_lines, scratch_lines, model_lines, sum_lines, .. } = self.capacity;
        bits(data_lines.max(scratch_lines).max(model_lines).max(sum_lines) * self.geometry.lanes())
    }

    pub fn instruction_bits(&self) -> usize {
        let address = self.address_bits();
        130 + bits(self.geometry.lanes()) + address + self.capacity.loops * (2 + 4 * address)
    }
}
