//! What ranks say to each other. A frame is two big-endian 32-bit lengths, a JSON head of the first
//! length, and a payload of the second.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::buffer::Buffer;
use crate::call::DataType;
use crate::control::Stop;
use crate::failure::Failure;
use crate::work::Signature;
use crate::{Epoch, Rank};

const PREFIX: usize = 2 * size_of::<u32>();
/// Room for the rounds of the largest pool.
const MAX_HEAD_BYTES: usize = 256 << 10;
pub const MAX_PAYLOAD_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Head {
    /// The sender is alive.
    Heartbeat,
    /// The sender has a connection to every rank.
    Ready { pid: u32 },
    /// The sender lacks a connection, so the calls up to this one stay on the switch.
    Unready(u64),
    /// The calls that the sender has begun. Ranks say it while they have no controller to ask.
    Began(u64),

    /// The first frame of a direct call.
    Begin(Begin),
    /// A piece of the sender's input to the call of this number.
    Input(u64),
    /// A piece of that call's result.
    Output(u64),
    /// A frame whose payload of so many bytes is at this place in shared memory.
    Shared(usize, usize, Box<Head>),
    /// So many bytes of the receiver's inputs have been used.
    Credit(usize),
    /// All that the receiver sends in the call of this number has come.
    Received(u64),

    /// A message, whose elements are the payload if it is short.
    Offer(Offer),
    /// The message of this number has met its `recv`: send its elements.
    Accept(u64),
    /// A piece of that message.
    Body(u64),
    /// A message that came whole, and counted for so many bytes, has met its `recv`.
    Delivered(usize),

    /// The sender has lost the controller, which is the job's `count`th such loss.
    Detached { count: u64, cause: Option<Failure> },
    /// The sender takes no more results from the switch.
    Abandon(Abandon),
    /// From rank 0: where the next chunks of spread calls go.
    Deal(Deal),
    /// Packets that ranks merge or pass on themselves.
    Packets(Channel),

    /// The ranks are in different calls, and this is the sender's.
    Disagree { number: u64, call: Signature },
    /// The sender has heard nothing from this rank for the heartbeat timeout.
    Silent(Rank),
    /// The sender has heard nothing from the receiver for that long, and no longer listens.
    Dropped,
    /// The sender's group is broken.
    Stop(Stop),
    /// The answer to [`Head::Stop`].
    Noted,
    /// The sender is closing its group, having finished so many calls.
    Leave(u64),
    /// The answer to [`Head::Leave`]: the sender needs nothing more from the receiver.
    Done,

    /// The ranks that the sender would shrink to.
    View(Vec<Rank>),
    /// All of these ranks have that view, and the sender will join no other.
    Commit(Vec<Rank>),
    /// All have committed. Later frames belong to the new group.
    Formed,
}

/// Whom some packets are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Channel {
    /// A switch's pool, or else the ranks' own.
    pub pool: Option<u32>,
    pub hop: Hop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hop {
    /// Between a leader and another rank of its host.
    Host,
    /// Between leaders.
    Leaders,
    /// Between any ranks, once the pool's switches are given up.
    AfterLoss,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deal {
    pub pool: Epoch,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub openings: Vec<Opening>,
    pub turns: Vec<Turn>,
}

/// A new stream of so many slots, in the pool of this epoch, or else served by the ranks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    pub epoch: Option<Epoch>,
    pub slots: usize,
}

/// The next so many chunks go to this data stream.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub stream: usize,
    pub chunks: usize,
}

impl Channel {
    /// That between the leaders of a pool.
    pub fn of(pool: Option<Epoch>) -> Self {
        Self { pool: pool.map(|it| it.0), hop: Hop::Leaders }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Begin {
    pub number: u64,
    pub check: u32,
    /// Bytes of input that the receiver will get.
    pub bytes: usize,
    /// A pool that the sender has been granted. If all offer it, it carries the next call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offer: Option<Epoch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub number: u64,
    pub tag: u64,
    pub data_type: DataType,
    pub bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Abandon {
    pub epoch: Epoch,
    /// The last call that the sender gave to the pool.
    pub last_call: u64,
    /// How many results it has had from each slot.
    pub rounds: Vec<u32>,
}

/// One frame's bytes. Its payload is the `parts` together.
pub fn encode(head: &Head, parts: &[&[u8]]) -> Bytes {
    let mut frame = Frame::new(head, parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| frame.push(part));
    frame.finish()
}

/// A frame whose payload is being written.
pub struct Frame {
    bytes: Buffer,
    head: usize,
}

impl Frame {
    /// With room for so many bytes of `payload`.
    pub fn new(head: &Head, payload: usize) -> Self {
        let mut bytes = Buffer::with_room(PREFIX + 96 + payload);
        bytes.resize(PREFIX, 0);
        serde_json::to_writer(&mut *bytes, head).expect("heads have only string keys");
        Self { head: bytes.len() - PREFIX, bytes }
    }

    pub fn payload_bytes(&self) -> usize {
        self.bytes.len() - PREFIX - self.head
    }

    pub fn push(&mut self, part: &[u8]) {
        self.bytes.extend_from_slice(part);
    }

    pub fn finish(mut self) -> Bytes {
        let lengths = [self.head, self.payload_bytes()].map(|it| (it as u32).to_be_bytes());
        self.bytes[..PREFIX].copy_from_slice(lengths.as_flattened());
        Bytes::from_owner(self.bytes)
    }
}

/// The stream is not this protocol.
#[derive(Debug)]
pub struct Garbled;

/// Cuts a stream into frames.
#[derive(Default)]
pub struct Decoder {
    /// The prefix and the head, as far as they have come.
    start: Vec<u8>,
    payload: Buffer,
}

impl Decoder {
    pub fn is_in_payload(&self) -> bool {
        !self.payload.is_empty()
    }

    /// Takes bytes from the front of `bytes`, up to the end of the next frame.
    pub fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<(Head, Bytes)>, Garbled> {
        if !fill(&mut self.start, PREFIX, bytes) {
            return Ok(None);
        }
        let lengths = self.start.as_chunks().0;
        let [head, payload] = [0, 1].map(|at| u32::from_be_bytes(lengths[at]) as usize);
        if head > MAX_HEAD_BYTES || payload > MAX_PAYLOAD_BYTES {
            return Err(Garbled);
        }
        if self.payload.capacity() < payload {
            self.payload = Buffer::with_room(payload);
        }
        if !(fill(&mut self.start, PREFIX + head, bytes) && fill(&mut self.payload, payload, bytes))
        {
            return Ok(None);
        }
        let head = serde_json::from_slice(&self.start[PREFIX..]).map_err(|_| Garbled)?;
        self.start.clear();
        let payload = std::mem::take(&mut self.payload);
        Ok(Some((head, if payload.is_empty() { Bytes::new() } else { Bytes::from_owner(payload) })))
    }
}

/// Moves bytes into `buffer` until it has `length`, and says whether it has.
pub fn fill(buffer: &mut Vec<u8>, length: usize, bytes: &mut &[u8]) -> bool {
    let missing = length.saturating_sub(buffer.len());
    buffer.reserve_exact(missing);
    buffer.extend_from_slice(bytes.split_off(..missing.min(bytes.len())).unwrap_or_default());
    buffer.len() >= length
}
