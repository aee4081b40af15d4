//! Which sizes, types and operations a benchmark covers.

use switchsum::{Bits, DataType, Op, Reduction};
use switchsum_protocol::call::{self, Call};

use super::Collective;
use crate::Error;

/// Calls of one size, timed or not. Each call's time is kept.
const MAX_ITERS: usize = 1_000_000;
/// Sizes in one benchmark.
const MAX_SIZES: usize = 10_000;

/// How one size leads to the next.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Multiply by this.
    Factor(usize),
    /// Add this many bytes.
    Bytes(usize),
}

/// What to measure.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The first size.
    pub min_bytes: usize,
    /// No size is greater.
    pub max_bytes: usize,
    /// The way from one size to the next.
    pub step: Step,
    /// The types.
    pub data_types: Vec<DataType>,
    /// The operations. `avg` is left out for the types that have none.
    pub reductions: Vec<Reduction>,
    /// Timed calls of each case.
    pub iters: usize,
    /// Calls before those.
    pub warmup_iters: usize,
}

/// One collective on one size and type of tensor.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub(super) collective: Collective,
    pub(super) data_type: DataType,
    /// Unused by a collective that has none, as is the root.
    pub(super) reduction: Reduction,
    pub(super) root: usize,
    /// Elements in a part.
    pub(super) count: usize,
    /// One for each rank, or one in all if the collective is in place.
    pub(super) parts: usize,
}

impl Case {
    /// Bytes in the tensor, or in the larger of the input and the output.
    pub fn bytes(&self) -> usize {
        self.parts * self.part_bytes()
    }

    pub(super) fn part_bytes(&self) -> usize {
        self.count * self.data_type.size()
    }

    /// The width at which its elements travel, if they are rounded to one.
    pub(super) fn packed_bits(&self) -> Option<Bits> {
        let call = Call::new(call::Collective::AllReduce, self.data_type, self.parts * self.count);
        call.reducing(self.reduction).packed_bits().filter(|_| self.collective.reduces())
    }

    /// Bytes in a rank's input, and in its output unless the call is in place.
    pub(super) fn lengths(&self, rank: usize) -> (usize, Option<usize>) {
        let (whole, part) = (self.bytes(), self.part_bytes());
        let at_root = if rank == self.root { whole } else { 0 };
        match self.collective {
            Collective::AllReduce | Collective::Reduce | Collective::Broadcast => (whole, None),
            Collective::ReduceScatter => (whole, Some(part)),
            Collective::AllGather => (part, Some(whole)),
            Collective::AllToAll => (whole, Some(whole)),
            Collective::Gather => (part, Some(at_root)),
            Collective::Scatter => (at_root, Some(part)),
        }
    }

    /// Bytes that a rank needs for one call.
    pub(super) fn memory(&self, rank: usize) -> usize {
        let (input, output) = self.lengths(rank);
        input.saturating_add(output.unwrap_or(0))
    }
}

impl Plan {
    /// Checks the number of calls at each size, with `agg_iters` of them in an iteration.
    pub(super) fn check_calls(&self, agg_iters: usize) -> Result<(), Error> {
        let most = self.iters.max(self.warmup_iters).saturating_mul(agg_iters);
        if self.iters == 0 || !(1..=MAX_ITERS).contains(&most) {
            return Err(Error::Request(format!(
                "-n takes 1 to {MAX_ITERS} calls, and -w 0 to {MAX_ITERS}; -m multiplies both"
            )));
        }
        Ok(())
    }

    /// The all-reduce cases in order, or what is wrong with the plan.
    pub fn cases(&self) -> Result<Vec<Case>, Error> {
        self.cases_of(Collective::AllReduce, None, 1)
    }

    /// The cases of any collective among `world` ranks. With no `root`, each rank is it in turn.
    pub fn cases_of(
        &self,
        collective: Collective,
        root: Option<usize>,
        world: usize,
    ) -> Result<Vec<Case>, Error> {
        let refuse = |problem: String| Err(Error::Request(problem));
        let last = world.saturating_sub(1);
        let roots = match root {
            _ if !collective.has_root() => 0..=0,
            None => 0..=last,
            Some(root) if root <= last => root..=root,
            Some(root) => return refuse(format!("-r is {root}, but the ranks are 0 to {last}")),
        };
        let parts = if collective.is_in_place() { 1 } else { last + 1 };
        let reductions =
            if collective.reduces() { self.reductions.clone() } else { vec![Op::Sum.into()] };
        let Self { min_bytes, max_bytes, .. } = *self;
        if min_bytes > max_bytes {
            return refuse(format!("-b is {min_bytes} bytes, more than the {max_bytes} of -e"));
        }
        self.check_calls(1)?;
        let next = |&size: &usize| match self.step {
            Step::Factor(_) if size == 0 => Some(1),
            Step::Factor(factor) => size.checked_mul(factor),
            Step::Bytes(bytes) => size.checked_add(bytes),
        };
        let sizes = std::iter::successors(Some(min_bytes), next).take_while(|&it| it <= max_bytes);
        let sizes: Vec<_> = sizes.take(MAX_SIZES + 1).collect();
        if sizes.len() > MAX_SIZES {
            return refuse(format!(
                "that is over {MAX_SIZES} sizes; take larger steps with -f or -i"
            ));
        }

        let mut cases = Vec::new();
        for &data_type in &self.data_types {
            // Sizes round down to whole elements in each part, so several may become one.
            let mut counts: Vec<_> = sizes.iter().map(|it| it / data_type.size() / parts).collect();
            counts.dedup();
            for &reduction in
                reductions.iter().filter(|it| it.op != Op::Avg || data_type.is_float())
            {
                for root in roots.clone() {
                    let case =
                        |&count| Case { collective, data_type, reduction, root, count, parts };
                    cases.extend(counts.iter().map(case));
                }
            }
        }
        if cases.is_empty() {
            return refuse("avg takes floats only; use -o sum, or a float type".into());
        }
        Ok(cases)
    }
}

/// Reads bytes such as `4096`, `64M`, `1.5GiB` or `8kB`. Every prefix is a power of 1024.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_end_matches(|it: char| it.is_ascii_alphabetic());
    let power = match &lower.as_bytes()[number.len()..] {
        [] | [b'b'] => Some(0),
        [prefix] | [prefix, b'b'] | [prefix, b'i'] | [prefix, b'i', b'b'] => {
            b" kmgt".iter().position(|it| it == prefix)
        }
        _ => None,
    };
    match (number.trim_end().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => {
            let bytes = number * 1024f64.powi(power as i32);
            if bytes < isize::MAX as f64 {
                Ok(bytes as usize)
            } else {
                Err("it is too large".into())
            }
        }
        _ => Err("give bytes, with K, M or G for powers of 1024, as in 64M".into()),
    }
}
