//! Why the switch drops things, and how many of each it has seen.

use std::collections::BTreeMap;
use std::iter::zip;

use switchsum_protocol::control;
use switchsum_protocol::wire::Kind;

macro_rules! reasons {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// Why a packet or a frame went no further.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DropReason { $($(#[$doc])* $variant,)* }

        impl DropReason {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The counter's name in `status` and in metrics.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

reasons! {
    /// Shorter than a header, or of an unknown version or kind.
    Malformed = "malformed",
    /// The job table has no row for this job, epoch and sender.
    UnknownJob = "unknown_job",
    /// It did not come from where this sender joined.
    WrongSource = "wrong_source",
    /// A sender sent what only a switch sends, or floats to a leaf.
    UnexpectedKind = "unexpected_kind",
    /// Not the job's chunk size, or a header-only kind with a chunk.
    BadLength = "bad_length",
    /// The slot is outside the job's pool.
    BadSlot = "bad_slot",
    /// It belongs to a round that the slot is not in.
    StaleRound = "stale_round",
    /// It is already counted, and there is no result to send again.
    Duplicate = "duplicate",
    /// Its Ethernet, IPv4 or UDP header is cut short or contradicts itself.
    BadFrame = "bad_frame",
    /// Its IPv4 or UDP checksum is wrong.
    BadChecksum = "bad_checksum",
    /// An IPv4 fragment for the switch, which does not reassemble.
    Fragment = "fragment",
    /// It claims the address of the switch, or of a connected host on another port.
    Spoofed = "spoofed",
    /// It is addressed to the switch, but to nothing that the switch serves.
    NotServed = "not_served",
    /// It has a VLAN tag, no other port to go to, or a destination that switches keep local.
    Filtered = "filtered",
    /// The outgoing port's queue was full.
    QueueFull = "queue_full",
    /// Larger than the port's MTU or the switch's buffers.
    TooBig = "too_big",
    /// The outgoing port is down or gone, or the kernel refused the frame.
    SendFailed = "send_failed",
    /// The kernel dropped it because the switch did not read fast enough.
    Kernel = "kernel",
}

impl std::fmt::Display for DropReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

/// What a switch has done since it started.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    received: [u64; Kind::ALL.len()],
    sent: [u64; Kind::ALL.len()],
    forwarded: u64,
    replicated: u64,
    drops: [u64; DropReason::ALL.len()],
}

impl Counters {
    /// Counts what [`Pipeline::receive`](crate::Pipeline::receive) returned.
    #[inline]
    pub fn record(&mut self, outcome: Result<Kind, DropReason>) {
        match outcome {
            Ok(kind) => self.received[kind as usize - 1] += 1,
            Err(reason) => self.add_drops(reason, 1),
        }
    }

    /// Counts packets that the pipeline sent.
    #[inline]
    pub fn add_sent(&mut self, kind: Kind, packets: usize) {
        self.sent[kind as usize - 1] += packets as u64;
    }

    /// Counts a frame that passed through.
    pub fn add_forwarded(&mut self) {
        self.forwarded += 1;
    }

    /// Counts packets that left as the kernel's clones, with no copy.
    pub(crate) fn add_replicated(&mut self, packets: u64) {
        self.replicated += packets;
    }

    /// Adds another thread's counts.
    pub(crate) fn add(&mut self, other: &Self) {
        let add = |to: &mut [u64], from: &[u64]| zip(to, from).for_each(|(to, from)| *to += from);
        add(&mut self.received, &other.received);
        add(&mut self.sent, &other.sent);
        add(&mut self.drops, &other.drops);
        self.forwarded += other.forwarded;
        self.replicated += other.replicated;
    }

    /// Counts drops.
    #[inline]
    pub fn add_drops(&mut self, reason: DropReason, count: u64) {
        self.drops[reason as usize] += count;
    }

    /// Drops for one reason.
    pub fn dropped(&self, reason: DropReason) -> u64 {
        self.drops[reason as usize]
    }

    /// The counts by name, zeros included: packets as `add_in`, `result_out` and so on, frames as
    /// `forwarded`, and drops by [`DropReason::name`]. `replicated` is there once it is not zero.
    pub fn report(&self) -> control::Counters {
        let mut packets = BTreeMap::from([("forwarded".to_owned(), self.forwarded)]);
        packets.extend((self.replicated > 0).then(|| ("replicated".to_owned(), self.replicated)));
        for (index, kind) in Kind::ALL.into_iter().enumerate() {
            let name = format!("{kind:?}").to_lowercase();
            packets.insert(format!("{name}_in"), self.received[index]);
            packets.insert(format!("{name}_out"), self.sent[index]);
        }
        let drops = DropReason::ALL.iter().map(|&why| (why.name().into(), self.dropped(why)));
        control::Counters { packets, drops: drops.collect() }
    }
}
