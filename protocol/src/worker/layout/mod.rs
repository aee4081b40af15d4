//! How one call is cut into chunks, and in which order they go.
//!
//! Every rank must cut a call the same way, so the cut depends only on the call, the job and
//! results that all ranks see.

mod coding;
mod piece;
mod scales;

use std::collections::VecDeque;
use std::ops::Range;

pub use self::coding::store_bytes;
pub use self::piece::{Owner, Payload, Piece, Role, Span, overlap};
use self::scales::Scales;
use crate::Rank;
use crate::call::{Call, Collective, DataType, Op, Reduction};
use crate::number::{Codec, OwnWidth, Packing, Widening};
use crate::wire::LANE_BYTES;

/// A call is small if all ranks' elements together fit in this many bytes and this many chunks.
const SMALL_BYTES: usize = 16 * 1024;
const SMALL_CHUNKS: usize = 12;
/// Elements of a 64-bit min or max whose upper halves a rank remembers at once.
const HALVES_SEGMENT: usize = 1 << 20;
/// The most chunks in a row that have one owner: enough for a batch. There are fewer if a stream
/// could not hold so many of each owner's, which keeps all their links busy, down to this share of the pool.
const OWNER_CHUNKS: usize = 32;
/// Scales run at most this many times further ahead where blocks are skipped.
const MOST_SPARSE: usize = 16;

/// What a job's ranks and switches all understand. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    /// That of the first release.
    Released,
    /// Blocks of zeros are skipped, and blocks that are not finite travel apart.
    Blocks,
    /// Compact packets: chunks have owners, and exact reductions keep their own width.
    Compact,
    /// One switch hears every rank itself, and so can widen floats.
    Widened,
}

/// The job's part in the cut.
#[derive(Clone, Copy)]
pub struct Shape {
    pub rank: Rank,
    pub world: usize,
    pub lanes: usize,
    pub slots: usize,
    pub dialect: Dialect,
}

impl Shape {
    /// How the finite elements of `call` travel, and how many fit a chunk. For a 64-bit min or max in
    /// two passes, that is the first.
    pub fn format(&self, call: &Call) -> (Payload, usize) {
        let (Call { data_type, .. }, chunk) = (*call, self.lanes * LANE_BYTES);
        let Some(reduction @ Reduction { op, .. }) = call.reduction else {
            return (Payload::Bytes, chunk);
        };
        match OwnWidth::new(data_type, op) {
            Some(keys) if self.dialect >= Dialect::Compact => {
                return (Payload::OwnWidth(keys), chunk / data_type.size());
            }
            Some(_) if data_type.size() == 8 && op != Op::Sum => {
                return (Payload::Upper, self.lanes);
            }
            _ => {}
        }
        let codec = Codec::new(data_type, reduction, self.world, false);
        if let Some(bits) = call.packed_bits() {
            let fields = (i32::BITS / bits.count()) as usize;
            return (Payload::Packed(codec, fields), fields * self.lanes);
        }
        let plain = self.lanes / codec.lanes_per_element();
        match self.widening(call).map(|it| it.elements()) {
            Some(widened) if widened > plain => (Payload::Widened(codec), widened),
            _ => (Payload::Values(codec), plain),
        }
    }

    fn widening(&self, call: &Call) -> Option<Widening> {
        let reduction = call.reduction.filter(|it| Codec::is_scaled(call.data_type, it.op))?;
        (self.dialect == Dialect::Widened)
            .then(|| Widening::new(call.data_type, reduction, self.world, self.lanes * LANE_BYTES))
    }
}

/// The order in which a tensor is sent: a *stripe* of each of its equal shares in turn.
struct Stripes {
    shares: usize,
    share: usize,
    size: usize,
    /// The first one's owner. The next has the next rank.
    owner: Option<Owner>,
}

impl Stripes {
    fn len(&self) -> usize {
        self.shares * self.share.div_ceil(self.size)
    }

    fn get(&self, index: usize) -> (Range<usize>, Option<Owner>) {
        let (row, share) = (index / self.shares, index % self.shares);
        let edge = |row: usize| share * self.share + self.share.min(row * self.size);
        (edge(row)..edge(row + 1), self.owner.map(|it| Owner { rank: it.rank + share, ..it }))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// One pass with nothing to agree on first. Its first chunk is the call's lead.
    Plain,
    /// The same, after an empty lead: ranks in different calls meet only in a chunk with no owner.
    Owned,
    /// A lead chunk of scales for each segment, whose result says how to send the segment.
    Scaled,
    /// The switch has no 64-bit max: each stripe sends upper halves, then lower halves.
    Halves,
}

/// One unfinished call.
pub struct Layout {
    pub number: u64,
    pub call: Call,
    pub check: u32,
    /// Its data is shared among several reducers.
    pub is_spread: bool,
    /// Chunks given to a stream, sent, and answered.
    pub dealt: usize,
    pub sent: usize,
    answered: usize,
    shape: Shape,
    method: Method,
    payload: Payload,
    per_chunk: usize,
    stripes: Stripes,
    /// The stripes before these have had their leads dealt, and have been dealt themselves.
    led: usize,
    spanned: usize,
    /// What is left to deal of the last of those.
    spans: VecDeque<Span>,
    /// About how many chunks a stripe takes.
    stripe_chunks: usize,
    scales: Scales,
    packing: Option<Packing>,
    widening: Option<Widening>,
    /// Every rank's raw elements, in a small call.
    gathered: Vec<u8>,
    upper_halves: Vec<i32>,
    scratch: [Vec<u8>; 2],
}

impl Layout {
    pub fn new(number: u64, call: Call, shape: Shape) -> Self {
        let (Call { collective, data_type, count, .. }, world) = (call, shape.world);
        let (own, chunk) = (count * data_type.size(), shape.lanes * LANE_BYTES);
        let op = call.reduction.map_or(Op::Max, |it| it.op);
        let (mut payload, mut per_chunk) = shape.format(&call);
        let mut method = match payload {
            Payload::Upper => Method::Halves,
            _ if Codec::is_scaled(data_type, op) => Method::Scaled,
            _ => Method::Plain,
        };
        let mut total = match (payload, collective) {
            (Payload::Bytes, Collective::AllGather) => own * world,
            (Payload::Bytes, _) => own,
            _ => count,
        };
        let packing = call
            .packed_bits()
            .map(|it| Packing::new((data_type, op, it), world, number, shape.rank));
        // Cheaper than a second round trip: every rank gets all elements and reduces them itself.
        let is_gathered = method != Method::Plain
            && packing.is_none()
            && own * world <= SMALL_BYTES.min(SMALL_CHUNKS * chunk);
        if count == 0 {
            (method, payload, total) = (Method::Plain, Payload::Empty, 1);
        } else if is_gathered {
            (method, payload, per_chunk, total) =
                (Method::Plain, Payload::Bytes, chunk, own * world);
        }
        let scaled = if method == Method::Scaled { count } else { 0 };
        let scales = Scales::new(scaled, shape.lanes, shape.dialect >= Dialect::Blocks);
        let size = match method {
            Method::Scaled => scales.segment_size(),
            Method::Halves => HALVES_SEGMENT,
            _ => total,
        };
        let mut stripes = Stripes { shares: 1, share: total, size, owner: None };
        if let Some(owner) = first_owner(&call).filter(|_| shape.dialect >= Dialect::Compact) {
            let shares = if owner.is_root { 1 } else { world };
            if total / shares > per_chunk && !is_gathered {
                let chunks = (shape.slots / (4 * world).min(OWNER_CHUNKS)).clamp(1, OWNER_CHUNKS);
                let size = if shares == 1 { size } else { chunks * per_chunk };
                stripes = Stripes { shares, share: total / shares, size, owner: Some(owner) };
                method = if method == Method::Plain { Method::Owned } else { method };
            }
        }
        Self {
            number,
            call,
            check: call.check(number),
            is_spread: false,
            dealt: 0,
            sent: 0,
            answered: 0,
            shape,
            method,
            payload,
            per_chunk,
            stripe_chunks: stripes.get(0).0.len().div_ceil(per_chunk),
            stripes,
            led: 0,
            spanned: 0,
            spans: VecDeque::new(),
            scales,
            packing,
            widening: shape.widening(&call),
            gathered: vec![0; if is_gathered { own * world } else { 0 }],
            upper_halves: vec![0; if method == Method::Halves { count.min(size) } else { 0 }],
            scratch: Default::default(),
        }
    }

    fn reduction(&self) -> Reduction {
        self.call.reduction.unwrap_or(Op::Sum.into())
    }

    /// That of its chunks' owners, if they have any.
    pub fn role(&self) -> Option<Role> {
        self.stripes.owner.map(|it| it.role)
    }

    /// Whether its data has gone ahead of its only lead chunk. That must then not wait for the data,
    /// which stands still if another rank is in a different call.
    pub fn is_lead_overdue(&self) -> bool {
        self.method != Method::Scaled && self.spanned > 0
    }

    pub fn has_leads(&self) -> bool {
        self.led < self.stripes.len()
    }

    pub fn has_spans(&self) -> bool {
        self.spanned < self.stripes.len() || !self.spans.is_empty()
    }

    /// The next chunk for the lead slots.
    pub fn next_lead(&mut self) -> Option<Span> {
        let (stripe, _) = self.has_leads().then(|| self.stripes.get(self.led))?;
        let (payload, range) = match self.method {
            Method::Plain => (self.payload, 0..stripe.end.min(self.per_chunk)),
            Method::Owned | Method::Halves => (Payload::Empty, 0..1),
            Method::Scaled => {
                let (segment, lanes) = self.scales.deal(&stripe)?;
                (Payload::Scales(lanes), segment)
            }
        };
        while self.has_leads()
            && (self.method != Method::Scaled
                || self.scales.are_dealt(&self.stripes.get(self.led).0))
        {
            self.led += 1;
        }
        self.dealt += 1;
        let count = range.len();
        Some(Span::new(Piece::new(self.number, payload, range, None), count))
    }

    /// The next chunks for the data slots, up to `most`, if all that they depend on has come.
    pub fn next_span(&mut self, most: usize) -> Option<Span> {
        // Upper halves are remembered for one stripe, and must all have come before its lower ones go.
        let awaits_halves = |this: &Self| {
            let is_lower = |it: &Span| matches!(it.whole.payload, Payload::Lower);
            let is_between = this.spanned > 0 && this.spans.front().is_none_or(is_lower);
            this.method == Method::Halves && is_between && !this.is_idle()
        };
        while !awaits_halves(self) && self.spans.is_empty() && self.has_spans() {
            self.cut_stripe()?;
        }
        if most == 0 || awaits_halves(self) {
            return None;
        }
        let mut span = self.spans.pop_front()?;
        if span.chunks() > most {
            self.spans.push_front(span.split_off(most));
        }
        self.dealt += span.chunks();
        Some(span)
    }

    fn cut_stripe(&mut self) -> Option<()> {
        let (mut stripe, owner) = self.stripes.get(self.spanned);
        if self.method == Method::Scaled && !self.scales.are_merged(&stripe) {
            return None;
        }
        self.spanned += 1;
        let (number, per_chunk) = (self.number, self.per_chunk);
        let span =
            |payload, stripe| Span::new(Piece::new(number, payload, stripe, owner), per_chunk);
        match self.method {
            Method::Plain => {
                stripe.start = stripe.end.min(per_chunk);
                self.spans.push_back(span(self.payload, stripe));
            }
            Method::Owned => self.spans.push_back(span(self.payload, stripe)),
            Method::Halves => {
                self.spans.extend([self.payload, Payload::Lower].map(|it| span(it, stripe.clone())))
            }
            Method::Scaled => {
                let dense = stripe.len().div_ceil(per_chunk);
                let [finite, others] = self.scales.sort(stripe);
                self.spans.push_back(Span::new(
                    Piece::of_runs(number, self.payload, finite, owner),
                    per_chunk,
                ));
                if others.len() > 0 {
                    let Self { call: Call { data_type, .. }, shape, .. } = *self;
                    let codec = Codec::new(data_type, self.reduction(), shape.world, true);
                    let whole = Piece::of_runs(number, Payload::Values(codec), others, owner);
                    self.spans.push_back(Span::new(whole, shape.lanes / codec.lanes_per_element()));
                }
                let chunks = self.spans.iter().map(Span::chunks).sum::<usize>();
                self.stripe_chunks = chunks.max(dense.div_ceil(MOST_SPARSE));
            }
        }
        self.spans.retain(|it| it.chunks() > 0);
        Some(())
    }

    /// If it is spread and has chunks that could be dealt: about how many it has left.
    pub fn chunks_left(&self) -> Option<usize> {
        let cut = self.spans.iter().map(Span::chunks).sum::<usize>();
        (self.is_spread && cut > 0)
            .then(|| cut + (self.stripes.len() - self.spanned) * self.stripe_chunks)
    }

    /// About how many data chunks wait for scales that have been dealt.
    pub fn chunks_awaiting_scales(&self) -> usize {
        match self.method {
            Method::Scaled => self.led.saturating_sub(self.spanned) * self.stripe_chunks,
            _ => 0,
        }
    }

    pub fn is_dealt(&self) -> bool {
        !self.has_leads() && !self.has_spans()
    }

    /// Whether every chunk that it has dealt has been answered.
    pub fn is_idle(&self) -> bool {
        self.answered == self.dealt
    }

    pub fn is_answered(&self) -> bool {
        self.is_idle() && self.is_dealt()
    }

    fn data_type(&self) -> DataType {
        self.call.data_type
    }
}

fn first_owner(call: &Call) -> Option<Owner> {
    let role = match call.collective {
        Collective::AllGather | Collective::Broadcast => Role::Source,
        Collective::ReduceScatter | Collective::Reduce => Role::Sink,
        Collective::AllReduce | Collective::Barrier => return None,
    };
    Some(Owner { rank: call.root.map_or(0, |it| it.0.into()), role, is_root: call.root.is_some() })
}
