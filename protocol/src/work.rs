//! Everything that a rank can ask its session to do.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Rank;
use crate::call::{Call, Collective, DataType, Pattern};
use crate::hash::hash;

/// A collective or a message. Its tensor must have the lengths that it implies.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Work {
    /// A collective that a switch can carry.
    Call(Call),
    /// A collective that always goes from rank to rank.
    Exchange(Exchange),
    /// Sends the input to a rank.
    Send(Rank, Message),
    /// Fills the output with the first message that has the tag, from one rank or from any.
    Receive(Option<Rank>, Message),
}

/// One rank's side of an all-to-all, a gather or a scatter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exchange {
    /// Which of them it is.
    pub pattern: Pattern,
    /// The type of its elements.
    pub data_type: DataType,
    /// The root, if the pattern has one.
    pub root: Option<Rank>,
    /// How many elements of the input go to each rank, in rank order.
    pub sends: Vec<usize>,
    /// How many elements of the output come from each rank.
    pub receives: Vec<usize>,
}

impl Exchange {
    /// An exchange with these fields.
    pub fn new(
        pattern: Pattern,
        data_type: DataType,
        root: Option<Rank>,
        sends: Vec<usize>,
        receives: Vec<usize>,
    ) -> Self {
        Self { pattern, data_type, root, sends, receives }
    }
}

/// What a `send` and its `recv` must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Pairs a `send` with a `recv`. Messages from one rank with one tag keep their order.
    pub tag: u64,
    /// The type of its elements.
    pub data_type: DataType,
    /// How many there are.
    pub count: usize,
}

impl Message {
    /// A message with these fields.
    pub fn new(tag: u64, data_type: DataType, count: usize) -> Self {
        Self { tag, data_type, count }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.count * self.data_type.size()
    }
}

/// Work that all ranks do together.
#[derive(Clone, Debug)]
pub(crate) enum Joint {
    Call(Call),
    Exchange(Exchange),
}

impl Joint {
    pub fn signature(&self) -> Signature {
        match *self {
            Self::Call(call) => Signature::Call(call),
            Self::Exchange(Exchange { pattern, data_type, root, .. }) => {
                Signature::Exchange { pattern, data_type, root }
            }
        }
    }
}

/// What all ranks must agree on in a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Signature {
    Call(Call),
    Exchange { pattern: Pattern, data_type: DataType, root: Option<Rank> },
}

impl Signature {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Call(call) => call.collective.name(),
            Self::Exchange { pattern, .. } => pattern.name(),
        }
    }

    pub fn call(&self) -> Option<Call> {
        match *self {
            Self::Call(call) => Some(call),
            Self::Exchange { .. } => None,
        }
    }

    pub fn check(&self, number: u64) -> u32 {
        match *self {
            Self::Call(call) => call.check(number),
            Self::Exchange { pattern, data_type, root } => {
                let pattern = Collective::ALL.len() as u64 + pattern as u64;
                let root = root.map_or(0, |root| 1 + u64::from(root.0));
                hash([number, pattern, data_type as u64, root]) as u32
            }
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(call) => write!(f, "{}", call.collective),
            Self::Exchange { pattern, data_type, root: None } => {
                write!(f, "{pattern} of {data_type}")
            }
            Self::Exchange { pattern, data_type, root: Some(root) } => {
                write!(f, "{pattern} of {data_type}, root {root}")
            }
        }
    }
}
