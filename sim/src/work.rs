//! The tensors of a call: what each rank brings, and what it must end with.

use std::collections::BTreeMap;

use rand::Rng;
use rand::rngs::SmallRng;
use switchsum_protocol::Rank;
use switchsum_protocol::call::{Call, Collective, DataType, Pattern};
use switchsum_protocol::number::BLOCK;
use switchsum_protocol::work::{Exchange, Message, Work as Request};
use switchsum_protocol::worker::{Tensor, Tensors};

use crate::draw::pick;
use crate::{Transfer, reference, rounding};

/// One call on all ranks.
pub struct Work {
    pub parts: Vec<Option<Part>>,
}

/// What one rank asks for, brings, and must end with.
pub struct Part {
    pub request: Request,
    pub expected: Vec<u8>,
    /// Empty unless the call is packed.
    pub rounding_error: Vec<u8>,
    input: Vec<u8>,
    is_in_place: bool,
}

impl Part {
    pub fn buffers(&self) -> Buffers {
        let output = (!self.is_in_place).then(|| vec![0xa5; self.expected.len()]);
        Buffers { input: self.input.clone(), output, error: vec![0; self.rounding_error.len()] }
    }
}

impl Work {
    /// Released ranks sum short tensors like any other, so that is the caller's to say.
    pub fn draw(
        rng: &mut SmallRng,
        (number, call): (u64, Call),
        world: usize,
        is_short_precise: bool,
    ) -> Self {
        let oddities = pick(rng, &[0, 0, 0, 1, 1 + call.count.min(1000) / 4]);
        // Among many ranks, those would reach most blocks of a call that is for measuring goodput.
        let oddities = if call.count * world > 1 << 27 { 0 } else { oddities };
        let sparse = rng.random::<u64>() | rng.random::<u64>();
        let zeros = pick(rng, &[0, 0, 0, sparse, !sparse, u64::MAX]);
        // Long calls are for measuring goodput, and must send all that they have.
        let zeros = if call.count < 10_000 { zeros } else { 0 };
        let draw = |_| {
            let own = pick(rng, &[0, 0, 0, sparse.rotate_left(7), u64::MAX]);
            draw_input(rng, &call, oddities, if zeros == 0 { 0 } else { zeros | own })
        };
        let inputs: Vec<_> = (0..world).map(draw).collect();
        let mut due = call;
        if let Some(reduction) =
            due.reduction.as_mut().filter(|_| is_short_precise && call.count <= 1024)
        {
            reduction.precise = true;
        }
        let (result, errors) = match (due.reduction, due.packed_bits()) {
            (Some(it), Some(bits)) => {
                rounding::reduce(call.data_type, it.op, bits.count() as i32, number, &inputs)
            }
            _ => (reference::result(&due, &inputs), vec![Vec::new(); world]),
        };
        let is_in_place =
            !matches!(call.collective, Collective::ReduceScatter | Collective::AllGather);
        let part = |rank: usize| {
            let expected = reference::share(&call, rank, &inputs, &result).to_vec();
            Some(Part {
                request: Request::Call(call),
                expected,
                rounding_error: errors[rank].clone(),
                input: inputs[rank].clone(),
                is_in_place,
            })
        };
        Self { parts: (0..world).map(part).collect() }
    }

    /// `tag` must be no other message's.
    pub fn draw_transfer(rng: &mut SmallRng, transfer: Transfer, world: usize, tag: u64) -> Self {
        let elements = |rng: &mut SmallRng, data_type, count| {
            draw_input(rng, &Call::new(Collective::Broadcast, data_type, count), 0, 0)
        };
        let part = |request, input, expected| {
            Some(Part { request, expected, rounding_error: Vec::new(), input, is_in_place: false })
        };
        let mut parts: Vec<_> = (0..world).map(|_| None).collect();
        match transfer {
            Transfer::Message { from, to, data_type, count, names_sender } => {
                let (message, data) =
                    (Message::new(tag, data_type, count), elements(rng, data_type, count));
                let sender = names_sender.then_some(Rank(from as u16));
                parts[from] =
                    part(Request::Send(Rank(to as u16), message), data.clone(), Vec::new());
                parts[to] = part(Request::Receive(sender, message), Vec::new(), data);
            }
            Transfer::Exchange { pattern, root, data_type, most } => {
                let mut between = |from: usize, to: usize| {
                    let is_used = (pattern != Pattern::Gather || to == root)
                        && (pattern != Pattern::Scatter || from == root);
                    let count = if is_used { rng.random_range(0..=most) } else { 0 };
                    elements(rng, data_type, count)
                };
                let sent: Vec<Vec<_>> = (0..world)
                    .map(|from| (0..world).map(|to| between(from, to)).collect())
                    .collect();
                let root = (pattern != Pattern::AllToAll).then_some(Rank(root as u16));
                let counts = |parts: &[Vec<u8>]| {
                    parts.iter().map(|it| it.len() / data_type.size()).collect()
                };
                for (rank, slot) in parts.iter_mut().enumerate() {
                    let received: Vec<_> = sent.iter().map(|row| row[rank].clone()).collect();
                    let exchange = Exchange::new(
                        pattern,
                        data_type,
                        root,
                        counts(&sent[rank]),
                        counts(&received),
                    );
                    *slot =
                        part(Request::Exchange(exchange), sent[rank].concat(), received.concat());
                }
            }
        }
        Self { parts }
    }

    pub fn is_collective(&self) -> bool {
        matches!(
            &self.parts[0],
            Some(Part { request: Request::Call(_) | Request::Exchange(_), .. })
        )
    }

    pub fn part(&self, rank: usize) -> &Part {
        self.parts[rank].as_ref().expect("the rank has a part")
    }
}

/// Random elements, of which `oddities` are infinite, NaN, zero or extreme. The other elements of
/// the blocks in the bitmap `zeros` are zero.
fn draw_input(rng: &mut SmallRng, call: &Call, oddities: usize, zeros: u64) -> Vec<u8> {
    let size = call.data_type.size();
    let sign = 1u64 << (8 * size - 1);
    let fraction_bits = match call.data_type {
        DataType::Bool => return (0..call.count).map(|_| rng.random_bool(0.3).into()).collect(),
        DataType::F16 => Some(10),
        DataType::Bf16 => Some(7),
        DataType::F32 => Some(23),
        DataType::F64 => Some(52),
        _ => None,
    };
    let infinity = fraction_bits.map_or(sign - 1, |bits| (sign - 1) >> bits << bits);
    let mut input = vec![0; call.count * size];
    let blocks = input.chunks_mut(BLOCK * size).zip(0..);
    for (block, _) in blocks.filter(|it| zeros.rotate_right(it.1) & 1 == 0) {
        let (fixed, free) = match fraction_bits {
            // Upper halves that tie, so that a 64-bit min or max turns on the lower ones.
            _ if size == 8 && rng.random_bool(0.5) => (sign >> 1, sign | (u64::MAX >> 31)),
            // Exponents near each other on all ranks, so that every rank shows in the sum, yet
            // different from block to block, so that a misplaced scale shows too.
            Some(bits) => {
                let exponent = (sign >> 1) - (rng.random_range(0..8) << bits);
                (exponent, sign | ((2 << bits) - 1))
            }
            None => (0, u64::MAX),
        };
        for element in block.chunks_exact_mut(size) {
            reference::store(fixed ^ (rng.random::<u64>() & free), element);
        }
    }
    for _ in 0..oddities.min(call.count) {
        let magnitude = pick(rng, &[0, 1, infinity - 1, infinity, infinity | 1, sign - 1]);
        let at = rng.random_range(0..call.count) * size;
        reference::store(magnitude | pick(rng, &[0, sign]), &mut input[at..at + size]);
    }
    input
}

/// One rank's tensor in one call.
pub struct Buffers {
    input: Vec<u8>,
    /// Absent if the call works in place.
    output: Option<Vec<u8>>,
    error: Vec<u8>,
}

impl Tensor for Buffers {
    fn input(&mut self) -> &[u8] {
        &self.input
    }

    fn output(&mut self) -> &mut [u8] {
        self.output.as_mut().unwrap_or(&mut self.input)
    }

    fn rounding_error(&mut self) -> Option<&mut [u8]> {
        Some(&mut self.error[..]).filter(|it| !it.is_empty())
    }
}

/// A rank's unfinished calls, by ticket.
#[derive(Default)]
pub struct Unfinished(pub BTreeMap<u64, Buffers>);

impl Tensors for Unfinished {
    fn get(&mut self, number: u64) -> &mut dyn Tensor {
        self.0.get_mut(&number).expect("a worker touches only the tensors of unfinished calls")
    }
}
