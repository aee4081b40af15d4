//! Which bytes of a direct call go between which ranks.
//!
//! A reduction is cut into *shares* of whole blocks. A share's *owner* gets every rank's elements
//! of it, reduces them and sends the result to the ranks that want it. A broadcast is the same with
//! the root's elements alone, so that no link carries the tensor more than once.

use std::ops::Range;

use crate::call::{Call, Collective, DataType, Reduction};
use crate::number::BLOCK;
use crate::work::{Exchange, Joint};

/// If a rank's input, sent to every other rank, comes to no more than this, it is cheaper to do
/// that than to wait for a second hop.
const SMALL_BYTES: usize = 16 << 10;

/// What one rank does in one call. All ranges count bytes.
pub struct Plan {
    pub data_type: DataType,
    /// By rank: the part of the input to send there.
    pub sends: Vec<Range<usize>>,
    /// By rank: the part of the output that comes from there. With a share, these are the other
    /// owners' results; with none, the other ranks' inputs.
    pub receives: Vec<Range<usize>>,
    pub share: Option<Share>,
}

/// The part of the tensor that this rank owns.
pub struct Share {
    pub range: Range<usize>,
    pub source: Source,
    /// The part of the tensor that is this rank's output.
    pub kept: Range<usize>,
    pub recipients: Vec<usize>,
    /// Other ranks get the same part of the input, and must have it before it is overwritten.
    pub is_also_sent: bool,
}

#[derive(Clone, Copy)]
pub enum Source {
    All(Reduction),
    Root(usize),
}

impl Plan {
    pub fn new(joint: &Joint, rank: usize, world: usize) -> Self {
        match joint {
            Joint::Exchange(exchange) => Self::exchange(exchange),
            Joint::Call(call) => Self::call(call, rank, world),
        }
    }

    /// That of a call whose elements go another way.
    pub fn nothing(world: usize) -> Self {
        Self::copying(DataType::U8, vec![0..0; world], vec![0..0; world])
    }

    fn copying(data_type: DataType, sends: Vec<Range<usize>>, receives: Vec<Range<usize>>) -> Self {
        Self { data_type, sends, receives, share: None }
    }

    fn exchange(exchange: &Exchange) -> Self {
        let parts = |counts: &[usize]| {
            let mut end = 0;
            let next = |count: &usize| {
                let start = end;
                end += count * exchange.data_type.size();
                start..end
            };
            counts.iter().map(next).collect()
        };
        Self::copying(exchange.data_type, parts(&exchange.sends), parts(&exchange.receives))
    }

    fn call(call: &Call, rank: usize, world: usize) -> Self {
        let (data_type, bytes) = (call.data_type, call.count * call.data_type.size());
        let each = |part: &dyn Fn(usize) -> Range<usize>| (0..world).map(part).collect::<Vec<_>>();
        let whole_if = |condition: bool| 0..if condition { bytes } else { 0 };
        let root = call.root.map(|root| usize::from(root.0));
        let is_small = bytes * (world - 1) <= SMALL_BYTES;
        let source = match (call.reduction, root) {
            (Some(reduction), _) => Source::All(reduction),
            (None, Some(root)) if !is_small => Source::Root(root),
            (None, Some(root)) => {
                let sends = each(&|to| whole_if(rank == root && to != root));
                let receives = each(&|from| whole_if(from == root && rank != root));
                return Self::copying(data_type, sends, receives);
            }
            (None, None) => {
                let receives = each(&|from| from * bytes..(from + 1) * bytes);
                return Self::copying(data_type, each(&|_| 0..bytes), receives);
            }
        };
        let kept_by = |rank: usize| match call.collective {
            Collective::ReduceScatter => bytes / world * rank..bytes / world * (rank + 1),
            Collective::Reduce => whole_if(root == Some(rank)),
            _ => whole_if(root != Some(rank)),
        };
        // Where ranks reduce just what they keep, no result travels.
        let is_local = is_small
            || call.collective == Collective::ReduceScatter
            || (call.collective == Collective::Reduce && world == 2);
        let block = BLOCK * data_type.size();
        let owned_by = |owner: usize| {
            let blocks = match (kept_by(owner), root) {
                // A block's scale depends on all of it, also where only a part is kept.
                (kept, _) if is_local && kept.is_empty() => 0..0,
                (kept, _) if is_local => kept.start / block..kept.end.div_ceil(block),
                // The root's link is full without a share.
                (_, Some(root)) if owner == root => 0..0,
                (_, Some(root)) => {
                    even_share(bytes.div_ceil(block), owner - usize::from(owner > root), world - 1)
                }
                (_, None) => even_share(bytes.div_ceil(block), owner, world),
            };
            bytes.min(blocks.start * block)..bytes.min(blocks.end * block)
        };
        let contributes = !matches!(source, Source::Root(root) if root != rank);
        let wants_results = |rank: usize| !is_local && !kept_by(rank).is_empty();
        let from_others =
            |holds: bool| each(&|it| if holds && it != rank { owned_by(it) } else { 0..0 });
        let share = Share {
            range: owned_by(rank),
            source,
            kept: kept_by(rank),
            recipients: (0..world).filter(|&to| to != rank && wants_results(to)).collect(),
            is_also_sent: is_small && call.collective == Collective::AllReduce,
        };
        Self {
            data_type,
            sends: from_others(contributes),
            receives: from_others(wants_results(rank)),
            share: Some(share),
        }
    }

    /// Bytes of input still to come from another rank.
    pub fn inputs_from(&self, rank: usize) -> usize {
        match &self.share {
            None => self.receives[rank].len(),
            Some(Share { source: Source::Root(root), .. }) if *root != rank => 0,
            Some(share) => share.range.len(),
        }
    }

    /// Bytes of input and of results still to come from another rank.
    pub fn bytes_from(&self, rank: usize) -> usize {
        self.inputs_from(rank) + self.share.as_ref().map_or(0, |_| self.receives[rank].len())
    }

    /// Bytes of input and of results still to go to another rank.
    pub fn bytes_to(&self, rank: usize) -> usize {
        let share = self.share.as_ref().filter(|it| it.recipients.binary_search(&rank).is_ok());
        self.sends[rank].len() + share.map_or(0, |it| it.range.len())
    }
}

fn even_share(total: usize, index: usize, shares: usize) -> Range<usize> {
    total * index / shares..total * (index + 1) / shares
}
