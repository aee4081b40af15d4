//! What one rank brings to each call of a case, and what it must get back.

use switchsum::{Op, Tensor};

use super::pattern::Pattern;
use super::zeros::Zeros;
use super::{Case, Collective};

/// Where elements are only moved, all ranks draw on one pattern, and start this far apart in it.
const RANK_STRIDE: usize = 1031;

/// The memory of one call.
#[derive(Default)]
pub(super) struct Buffers {
    input: Vec<u8>,
    /// `None` if the result replaces the input.
    output: Option<Vec<u8>>,
}

impl Tensor for Buffers {
    fn input(&mut self) -> &[u8] {
        &self.input
    }

    fn output(&mut self) -> &mut [u8] {
        self.output.as_mut().unwrap_or(&mut self.input)
    }
}

pub(super) struct Data {
    case: Case,
    rank: usize,
    pattern: Pattern,
    zeros: Zeros,
}

impl Data {
    pub fn new(case: Case, rank: usize, world: usize, zeros: f64) -> Self {
        let pattern = match case.collective.reduces() {
            true => {
                Pattern::new(case.data_type, case.reduction.op, case.packed_bits(), rank, world)
            }
            false => Pattern::new(case.data_type, Op::Sum, None, 0, 1),
        };
        let zeros = Zeros(if case.collective.reduces() { zeros } else { 0.0 });
        Self { case, rank, pattern, zeros }
    }

    pub fn buffers(&self) -> Buffers {
        let (input, output) = self.case.lengths(self.rank);
        Buffers { input: vec![0; input], output: output.map(|bytes| vec![0; bytes]) }
    }

    /// Where in the pattern a rank's input starts. Each call starts elsewhere, so a stale result shows.
    fn start(&self, call: usize, rank: usize) -> usize {
        if self.case.collective.reduces() { call } else { call + rank * RANK_STRIDE }
    }

    pub fn fill(&self, call: usize, buffers: &mut Buffers) {
        let size = self.case.data_type.size();
        for (run, is_zero) in self.zeros.runs(call, 0..buffers.input.len() / size) {
            let elements = &mut buffers.input[run.start * size..run.end * size];
            match is_zero {
                true => elements.fill(0),
                false => self.pattern.fill(self.start(call, self.rank) + run.start, elements),
            }
        }
        if let Some(output) = &mut buffers.output {
            // It may hold the right result already, from the algorithm that ran before.
            output.fill(0xff);
        }
    }

    /// Counts the elements that differ from this rank's result of a call.
    pub fn wrong(&self, call: usize, buffers: &Buffers) -> u64 {
        let Self { case, rank, pattern, zeros } = self;
        let output = buffers.output.as_ref().unwrap_or(&buffers.input);
        let own_part = rank * case.count;
        let from_root = |skip| pattern.wrong(self.start(call, case.root) + skip, output);
        let from_each = |skip: usize| -> u64 {
            let parts = output.chunks(case.part_bytes().max(1)).enumerate();
            parts.map(|(sender, part)| pattern.wrong(self.start(call, sender) + skip, part)).sum()
        };
        let size = case.data_type.size();
        let reduced = |first: usize, wrong: fn(&Pattern, usize, &[u8]) -> u64| -> u64 {
            let runs = zeros.runs(call, first..first + case.count).map(|(run, is_zero)| {
                let found = &output[(run.start - first) * size..(run.end - first) * size];
                match is_zero {
                    true => pattern.not_zero(found),
                    false => wrong(pattern, call + run.start, found),
                }
            });
            runs.sum()
        };
        match case.collective {
            Collective::Reduce if *rank != case.root => reduced(0, Pattern::changed),
            Collective::AllReduce | Collective::Reduce => reduced(0, Pattern::wrong),
            Collective::ReduceScatter => reduced(own_part, Pattern::wrong),
            Collective::Broadcast => from_root(0),
            Collective::Scatter => from_root(own_part),
            Collective::AllGather | Collective::Gather => from_each(0),
            Collective::AllToAll => from_each(own_part),
        }
    }
}

#[cfg(test)]
mod tests {
    use switchsum::DataType;

    use super::*;

    /// The second of three ranks is the root, and a part has 100 elements.
    fn filled(collective: Collective, rank: usize) -> (Data, Buffers) {
        let (data_type, reduction) = (DataType::I64, Op::Sum.into());
        let parts = if collective.is_in_place() { 1 } else { 3 };
        let case = Case { collective, data_type, reduction, root: 1, count: 100, parts };
        let data = Data::new(case, rank, 3, 0.0);
        let mut buffers = data.buffers();
        data.fill(5, &mut buffers);
        (data, buffers)
    }

    #[test]
    fn a_call_that_does_nothing_gets_every_element_that_it_owes_wrong() {
        let wrong = |&collective: &Collective| {
            [0, 1].map(|rank| {
                let (data, buffers) = filled(collective, rank);
                data.wrong(5, &buffers)
            })
        };
        assert_eq!(
            Collective::ALL.iter().map(wrong).collect::<Vec<_>>(),
            [[100; 2], [0, 100], [100; 2], [100, 0], [300; 2], [300; 2], [0, 300], [100; 2]]
        );
    }

    #[test]
    fn the_asked_share_of_blocks_is_zero_and_must_come_back_zero() {
        let (collective, data_type, reduction) =
            (Collective::AllReduce, DataType::I64, Op::Sum.into());
        let case = Case { collective, data_type, reduction, root: 0, count: 25_600, parts: 1 };
        let data = Data::new(case, 0, 1, 0.9);
        let mut buffers = data.buffers();
        data.fill(5, &mut buffers);
        let is_zero = |block: &[u8]| block.iter().all(|&byte| byte == 0);
        assert_eq!(buffers.input.chunks(8 * 256).filter(|block| is_zero(block)).count(), 90);
        assert_eq!(data.wrong(5, &buffers), 0);
        buffers.input.chunks_mut(8 * 256).for_each(|block| block[9] ^= 1);
        assert_eq!(data.wrong(5, &buffers), 100);
    }

    #[test]
    fn parts_from_the_wrong_rank_or_for_another_count_as_wrong() {
        let part = |(from, to): (usize, usize)| {
            filled(Collective::AllToAll, from).1.input[800 * to..][..800].to_vec()
        };
        let wrong = |parts: [(usize, usize); 3]| {
            let (data, mut buffers) = filled(Collective::AllToAll, 2);
            buffers.output = Some(parts.map(part).concat());
            data.wrong(5, &buffers)
        };
        assert_eq!(wrong([(0, 2), (1, 2), (2, 2)]), 0);
        assert_eq!(wrong([(1, 2), (0, 2), (2, 2)]), 200);
        assert_eq!(wrong([(0, 1), (1, 2), (2, 2)]), 100);
    }
}
