//! A rank's side of the protocol: calls in, packets out, results back into the tensors.
//!
//! [`SwitchWorker`] and [`RingWorker`] send the same chunks by different paths, and so give the
//! same bits, as do the calls that go direct. None owns a tensor: each step borrows them through [`Tensors`].

mod batches;
mod dealer;
mod direct;
mod flow;
mod host;
mod layout;
mod messages;
mod partial;
mod recovery;
mod relay;
mod ring;
mod schedule;
mod sharing;
mod stand_in;
mod stream;
mod streams;
mod switch;
mod window;

pub(crate) use self::batches::Frames;
pub use self::direct::PIECE_BYTES;
pub(crate) use self::direct::{Direct, DirectError, WINDOW_BYTES};
pub(crate) use self::flow::Seat;
pub(crate) use self::layout::{Dialect, Payload, Shape};
pub(crate) use self::messages::{Messages, Waiting};
pub use self::recovery::Silence;
pub use self::ring::{RING_LANES, RING_SLOTS, RingError, RingWorker};
pub use self::schedule::Schedule;
pub(crate) use self::sharing::Granted;
pub(crate) use self::stand_in::StandIn;
pub use self::switch::{FIRST_WINDOW_BYTES, SwitchWorker};

/// A call's elements, in native byte order and of any alignment. For a call that works in place,
/// input and output are the same bytes. Their lengths must not change during the call.
pub trait Tensor {
    /// What this rank brings.
    fn input(&mut self) -> &[u8];
    /// Where its result goes.
    fn output(&mut self) -> &mut [u8];
    /// Where to put what rounding to fewer [`Bits`](crate::call::Bits) took from each element of the
    /// input: as many elements of the same type, apart from both. A call writes only those that it rounds.
    fn rounding_error(&mut self) -> Option<&mut [u8]> {
        None
    }
    /// What seeds that rounding in place of the call's number, so that another job can repeat it.
    /// Give each call a different one.
    fn rounding_seed(&self) -> Option<u64> {
        None
    }
}

/// The tensors of the unfinished calls.
pub trait Tensors {
    /// The tensor of call `number`.
    fn get(&mut self, number: u64) -> &mut dyn Tensor;
}

/// What a worker has sent and received.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Packets with a chunk that were sent, retransmits included.
    pub packets_sent: u64,
    /// Their bytes, without the headers of UDP or TCP.
    pub bytes_sent: u64,
    /// Packets with a chunk that were received.
    pub packets_received: u64,
    /// Chunks sent again because the switch had not seen them.
    pub retransmits: u64,
    /// Header-only questions to the switch.
    pub probes: u64,
}

impl std::ops::AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.packets_sent += other.packets_sent;
        self.bytes_sent += other.bytes_sent;
        self.packets_received += other.packets_received;
        self.retransmits += other.retransmits;
        self.probes += other.probes;
    }
}
