//! The description of one collective call, on which all ranks must agree.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Rank;
use crate::hash::hash;
use crate::number::Codec;
use crate::wire::CHECKS_DIFFER;

/// A float sum or average of at most this many elements is always precise.
pub const MAX_SHORT_ELEMENTS: usize = 1024;

/// A word that names none of a fixed set of choices.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{given:?} is not {what}; use one of {choices}")]
pub struct UnknownName {
    given: String,
    what: &'static str,
    choices: String,
}

/// Declares an enum whose variants have names that users type and read.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($(#[$vdoc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$vdoc])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            /// Every choice.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that users type and read.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $name {
            type Err = UnknownName;

            fn from_str(text: &str) -> Result<Self, UnknownName> {
                let found = Self::ALL.iter().find(|it| it.name().eq_ignore_ascii_case(text));
                found.copied().ok_or_else(|| UnknownName {
                    given: text.into(),
                    what: $what,
                    choices: [$($text),*].join(", "),
                })
            }
        }
    };
}

named!(
    /// The type of a tensor's elements.
    DataType, "a type" {
        /// IEEE 754 single precision.
        F32 = "f32",
        /// IEEE 754 half precision.
        F16 = "f16",
        /// The upper half of an `f32`.
        Bf16 = "bf16",
        /// IEEE 754 double precision.
        F64 = "f64",
        /// Signed, 8 bits.
        I8 = "i8",
        /// Unsigned, 8 bits. Also plain bytes, for calls that only move data.
        U8 = "u8",
        /// Signed, 16 bits.
        I16 = "i16",
        /// Signed, 32 bits.
        I32 = "i32",
        /// Signed, 64 bits.
        I64 = "i64",
        /// One byte, 0 or 1.
        Bool = "bool",
    }
);

named!(
    /// How a reduction merges the ranks' elements.
    Op, "an operation" {
        /// The sum. It wraps for integers, and is logical or for `bool`.
        Sum = "sum",
        /// The sum divided by the number of ranks. Floats only.
        Avg = "avg",
        /// The least value, or NaN if there is one.
        Min = "min",
        /// The greatest value, or NaN if there is one.
        Max = "max",
    }
);

named!(
    /// What a call does.
    Collective, "a collective" {
        /// Every rank gets the reduction.
        AllReduce = "all_reduce",
        /// The root gets the reduction.
        Reduce = "reduce",
        /// Each rank gets its share of the reduction.
        ReduceScatter = "reduce_scatter",
        /// Every rank gets the root's elements.
        Broadcast = "broadcast",
        /// Every rank gets all ranks' elements, in rank order.
        AllGather = "all_gather",
        /// Every rank waits for all others.
        Barrier = "barrier",
    }
);

named!(
    /// How a job's chunks are summed.
    Algorithm, "an algorithm" {
        /// The switch if it has room, else the ring.
        Auto = "auto",
        /// In the switch.
        Switch = "switch",
        /// Round a ring of TCP connections.
        Ring = "ring",
    }
);

named!(
    /// The way that a call's elements travel.
    #[non_exhaustive]
    Path, "a path" {
        /// Through the switch, which sums them.
        Switch = "switch",
        /// Round a ring of TCP connections.
        Ring = "ring",
        /// From rank to rank, each of which reduces a share.
        Direct = "direct",
        /// The same through shared memory, as all ranks are on one host.
        SharedMemory = "shm",
    }
);

named!(
    /// The width at which an element travels in a sum or average of `f32`, `f16` or `bf16`.
    #[non_exhaustive]
    #[derive(Default)]
    Bits, "a width" {
        /// As exact as ever.
        #[default]
        Full = "32",
        /// Half of that, rounded at random.
        Sixteen = "16",
        /// A quarter, for at most 8 ranks.
        Eight = "8",
    }
);

impl Bits {
    /// A field keeps at least so many bits beside its sign and its headroom.
    const LEAST_KEPT: u32 = 4;

    /// 32, 16 or 8.
    pub const fn count(self) -> u32 {
        match self {
            Self::Full => 32,
            Self::Sixteen => 16,
            Self::Eight => 8,
        }
    }

    /// Says why a sum over `world` ranks cannot have this width, if it cannot.
    pub fn refusal(self, world: usize) -> Option<String> {
        let most = 1 << (self.count() - 1 - Self::LEAST_KEPT);
        (world > most).then(|| {
            format!("{self} bits hold the sum of at most {most} ranks, not {world}; use 16 or 32")
        })
    }
}

named!(
    /// Who sends to whom in a collective that only moves parts of tensors.
    #[non_exhaustive]
    Pattern, "an exchange" {
        /// Every rank sends a part to every rank.
        AllToAll = "all_to_all",
        /// Every rank sends to the root.
        Gather = "gather",
        /// The root sends a part to every rank.
        Scatter = "scatter",
    }
);

impl DataType {
    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::Bf16 | Self::I16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// Whether it is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16 | Self::F64)
    }
}

/// An operation and the precision to do it with. A plain [`Op`] converts into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reduction {
    /// The operation.
    pub op: Op,
    /// Whether a float sum takes three lanes an element, as `f64` always does.
    pub precise: bool,
    /// The width of an element on the wire. With none, the group's setting holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bits: Option<Bits>,
}

impl Reduction {
    /// `op`, with or without the extra precision.
    pub const fn new(op: Op, precise: bool) -> Self {
        Self { op, precise, bits: None }
    }

    /// This reduction at a width of its own. Only sums and averages of `f32`, `f16` and `bf16` that
    /// are not precise heed it.
    #[must_use]
    pub const fn with_bits(self, bits: Bits) -> Self {
        Self { bits: Some(bits), ..self }
    }
}

impl Op {
    /// This operation with the error bound of `f64`, for three times the traffic.
    pub const fn precise(self) -> Reduction {
        Reduction::new(self, true)
    }

    /// See [`Reduction::with_bits`].
    pub const fn with_bits(self, bits: Bits) -> Reduction {
        Reduction::new(self, false).with_bits(bits)
    }
}

impl From<Op> for Reduction {
    fn from(op: Op) -> Self {
        Self::new(op, false)
    }
}

/// Everything about a call that must be the same on all ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    /// What the call does.
    pub collective: Collective,
    /// The type of its elements.
    pub data_type: DataType,
    /// Elements in each rank's input.
    pub count: usize,
    /// The reduction, for the collectives that have one.
    pub reduction: Option<Reduction>,
    /// The root, for the collectives that have one.
    pub root: Option<Rank>,
}

impl Call {
    /// A call with no reduction and no root.
    pub fn new(collective: Collective, data_type: DataType, count: usize) -> Self {
        Self { collective, data_type, count, reduction: None, root: None }
    }

    /// This call with a reduction. `precise` and `bits` are dropped where they change nothing, so
    /// that they are no cause for disagreement there.
    #[must_use]
    pub fn reducing(self, Reduction { op, precise, bits }: Reduction) -> Self {
        let matters = Codec::is_scaled(self.data_type, op) && self.data_type != DataType::F64;
        let bits = bits.filter(|&it| matters && !precise && it != Bits::Full);
        Self { reduction: Some(Reduction { op, precise: precise && matters, bits }), ..self }
    }

    /// The width of its elements, if they are rounded and packed.
    pub fn packed_bits(&self) -> Option<Bits> {
        self.reducing(self.reduction?).reduction?.bits
    }

    /// This call as a job makes it whose ranks all know that short tensors are precise. They hold
    /// losses and counts, which differ by many orders of magnitude.
    #[must_use]
    pub fn precise_if_short(self) -> Self {
        match self.reduction {
            Some(it) if self.count <= MAX_SHORT_ELEMENTS => self.reducing(it.op.precise()),
            _ => self,
        }
    }

    /// The check that every packet of call `number` carries.
    pub fn check(&self, number: u64) -> u32 {
        let words = [
            number,
            self.collective as u64,
            self.data_type as u64,
            self.count as u64,
            self.reduction.map_or(0, |it| 1 + 2 * it.op as u64 + u64::from(it.precise)),
            self.root.map_or(0, |root| 1 + u64::from(root.0)),
        ];
        let bits = self.packed_bits().map(|it| it.count().into());
        (hash(words.into_iter().chain(bits)) as u32).max(CHECKS_DIFFER + 1)
    }
}
