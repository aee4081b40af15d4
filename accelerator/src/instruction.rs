//! A task as the bits that `switchsum_sequencer.v` decodes.

use crate::dataflow::{Dataflow, Function, Op, Phase};
use crate::design::{Design, bits};
use crate::formats::{ARGUMENT_FORMAT, Formats, UNIT_FORMAT};
use crate::mapper::{Action, Mapping, Memory, Task, TensorId};

/// A larger shift would also give zero.
const MAX_SHIFT: i32 = 63;

/// An operand or the result.
#[derive(Clone, Debug)]
pub struct Port {
    pub memory: Memory,
    /// Whether each lane has its own word.
    pub vector: bool,
    /// The first address, or an immediate.
    pub base: i32,
    /// The right shift of the term that it starts.
    pub shift: i32,
    /// How far a step of each of the task's loops moves it.
    pub strides: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Instruction<'a> {
    /// With none, it ends its phase.
    pub task: Option<&'a Task>,
    pub delay: usize,
    /// Both operands, then the result.
    pub ports: [Port; 3],
    /// The nonlinear unit's alignment and exponent.
    pub scaling: [i32; 2],
    pub index_register: Option<usize>,
}

/// What the instructions of one program have in common.
#[derive(Clone, Copy)]
pub struct Assembler<'a> {
    pub dataflow: &'a Dataflow,
    pub mapping: &'a Mapping,
    pub formats: &'a Formats,
}

impl<'a> Assembler<'a> {
    pub fn instructions(self) -> impl Iterator<Item = Instruction<'a>> {
        self.mapping.schedule.phases.iter().flatten().map(move |slot| {
            let task = slot.task.map(|task| &self.mapping.placement.tasks[task]);
            Instruction {
                task,
                delay: slot.delay,
                ports: task.map_or([0; 3].map(immediate), |task| self.ports(task)),
                scaling: task.map_or([0; 2], |task| self.scaling(task)),
                index_register: task.and_then(|task| self.mapping.placement.index_register(task)),
            }
        })
    }

    fn format(self, tensor: TensorId) -> i32 {
        self.formats.0[self.mapping.placement.tensors[tensor].node]
    }

    fn port(self, task: &Task, id: TensorId, axes: &[usize], shift: i32) -> Port {
        let (tensor, lanes) = (&self.mapping.placement.tensors[id], self.mapping.geometry.lanes());
        let mut strides = vec![0; task.loops.len()];
        for (&at, stride) in axes.iter().zip(tensor.strides(lanes).0) {
            strides[at] = if Some(at) == task.lane_loop { lanes } else { stride };
        }
        Port {
            memory: tensor.memory,
            vector: task.lane_loop.is_some_and(|at| axes.contains(&at)),
            base: match (self.dataflow.nodes[tensor.node].op, tensor.memory) {
                (Op::Const(bits), _) => self.formats.quantise(tensor.node, f64::from_bits(bits)),
                (_, Memory::Index(register)) => register as i32,
                _ => self.mapping.addresses.bases[id] as i32,
            },
            shift: shift.min(MAX_SHIFT),
            strides,
        }
    }

    fn ports(self, task: &Task) -> [Port; 3] {
        let operand = |side: usize, shift| {
            self.port(task, task.operands[side].node, &task.operands[side].axes, shift)
        };
        let (from, to) =
            (|side: usize| self.format(task.operands[side].node), self.format(task.result));
        let term = |side| operand(side, from(side) + UNIT_FORMAT - to);
        let one = immediate(1 << UNIT_FORMAT);
        let [a, b] = match task.action {
            Action::Compute(Op::Product | Op::Gate) => {
                [operand(0, from(0) + from(1) - to), operand(1, 0)]
            }
            Action::Compute(Op::Add | Op::Subtract) => [term(0), term(1)],
            Action::Compute(Op::Test(_)) => [immediate(0), operand(0, 0)],
            Action::Compute(Op::Function(_)) => [operand(0, UNIT_FORMAT), one],
            Action::Compute(_) | Action::Copy => [term(0), one],
            Action::Index { table, axis } => {
                let table = &self.mapping.placement.tensors[table];
                [
                    operand(0, 0),
                    immediate(table.strides(self.mapping.geometry.lanes()).0[axis] as i32),
                ]
            }
        };
        [a, b, self.port(task, task.result, &Vec::from_iter(0..task.rank), 0)]
    }

    fn scaling(self, task: &Task) -> [i32; 2] {
        let Action::Compute(Op::Function(function)) = task.action else { return [0; 2] };
        let (from, to) = (self.format(task.operands[0].node), self.format(task.result));
        let exponent = match function {
            Function::Exp2 => UNIT_FORMAT - to,
            Function::Log2 => -from,
            Function::Reciprocal => UNIT_FORMAT - to - from,
            Function::Sine => 0,
        };
        [(ARGUMENT_FORMAT - from).clamp(0, 31), exponent]
    }
}

fn immediate(base: i32) -> Port {
    Port { memory: Memory::Immediate, vector: false, base, shift: 0, strides: Vec::new() }
}

/// Words filled from the least significant bit up.
#[derive(Default)]
struct Bits {
    words: Vec<u32>,
    length: usize,
}

impl Bits {
    /// Appends the low `width` bits of `value`.
    fn push(&mut self, value: i64, width: usize) {
        self.words.resize((self.length + width).div_ceil(32), 0);
        for (bit, at) in (self.length..self.length + width).enumerate() {
            self.words[at / 32] |= ((value >> bit & 1) as u32) << (at % 32);
        }
        self.length += width;
    }

    fn flags(&mut self, flags: impl IntoIterator<Item = bool>) {
        flags.into_iter().for_each(|flag| self.push(flag.into(), 1));
    }
}

impl Instruction<'_> {
    /// Its words, the least significant first.
    pub fn encode(&self, design: &Design) -> Vec<u32> {
        let mut out = Bits::default();
        out.flags([self.task.is_none()]);
        out.push(self.delay as i64, 7);
        if let Some(task) = self.task {
            self.encode_operation(task, &mut out);
            self.encode_ports(task, design, &mut out);
            self.encode_loops(task, design, &mut out);
            debug_assert_eq!(out.length, design.instruction_bits());
        }
        out.words.resize(design.instruction_bits().div_ceil(32), 0);
        out.words
    }

    fn encode_operation(&self, task: &Task, out: &mut Bits) {
        let op = if let Action::Compute(op) = task.action { op } else { Op::Product };
        out.flags([
            self.index_register == Some(1),
            matches!(op, Op::Scatter { .. }),
            matches!(op, Op::Gather { .. }),
            op == Op::Max,
        ]);
        out.flags([task.is_reduced(), op == Op::Gate, op == Op::Subtract, task.adds()]);
        out.push(if let Op::Test(signs) = op { signs.0.into() } else { 0 }, 3);
        let [alignment, exponent] = self.scaling;
        out.push(exponent.into(), 10);
        out.push(alignment.into(), 5);
        out.push(if let Op::Function(function) = op { 0b100 | function as i64 } else { 0 }, 3);
    }

    fn encode_ports(&self, task: &Task, design: &Design, out: &mut Bits) {
        use Memory::{Data, Index, Model, Scratch, Sums};
        let [a, b, result] = &self.ports;
        for operand in [a, b] {
            out.flags([operand.vector]);
            out.flags([Data, Scratch, Model, Sums].map(|memory| operand.memory == memory));
            out.push(operand.shift.into(), 6);
            out.push(operand.base.into(), 32);
        }
        let index = Index(self.index_register.unwrap_or(0));
        out.flags([task.phase == Phase::Summed, result.vector]);
        out.flags([Scratch, index, Model, Sums].map(|memory| result.memory == memory));
        out.push(result.base.into(), design.address_bits());
    }

    fn encode_loops(&self, task: &Task, design: &Design, out: &mut Bits) {
        let (lanes, address_bits) = (design.geometry.lanes(), design.address_bits());
        let tail = match task.lane_loop {
            Some(at) => (task.loops[at] - 1) % lanes + 1,
            None if task.is_scalar() => 1,
            None => lanes,
        };
        out.push(tail as i64, bits(lanes) + 1);

        // The hardware's loops go from the inside out. Those that it has to spare run once.
        let counts: Vec<_> = task.counts(lanes).collect();
        let mut nest: Vec<_> =
            (0..counts.len()).rev().filter(|&at| counts[at] > 1).map(Some).collect();
        nest.resize(design.capacity.loops, None);
        out.flags(nest.iter().map(|at| at.is_some_and(|at| at >= task.rank)));
        out.flags(nest.iter().map(|&at| at.is_some() && at == task.lane_loop));
        // A loop's step also takes back the way that the loops inside it have come.
        let mut travelled = [0; 3];
        for at in nest {
            let last = at.map_or(0, |at| counts[at] as i64 - 1);
            out.push(last, address_bits);
            for (port, travelled) in self.ports.iter().zip(&mut travelled) {
                let stride = at.and_then(|at| port.strides.get(at)).map_or(0, |&it| it as i64);
                out.push(stride - *travelled, address_bits);
                *travelled += stride * last;
            }
        }
    }
}
