//! The control messages with their optional keys.
//!
//! On the wire each is a message of [`super::message`] with more keys, which a peer that does not
//! know them ignores and a leaf that does not know them drops. No message has a new name, as that
//! would end such a peer's connection.

use std::collections::BTreeSet;
use std::net::SocketAddrV4;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::message::{Connection, Grant, Join, Progress, Reply, Request};
use super::places::Places;
use super::status::{Report, Share};
use crate::limits::HEARTBEAT_TIMEOUT;
use crate::{Rank, Round};

/// What a rank or a switch can do beyond the first version of the protocol.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Features(BTreeSet<String>);

impl Features {
    /// Short float sums are always precise.
    pub const PRECISE_SHORT: &str = "precise_short";
    /// A job chooses its heartbeat timeout.
    pub const HEARTBEAT_TIMEOUT: &str = "heartbeat_timeout";
    /// Every rank connects to every other.
    pub const MESH: &str = "mesh";
    /// Blocks of zeros are skipped, blocks that are not finite travel apart, and sums may be packed.
    pub const BLOCKS: &str = "blocks";
    /// Packets may be compact. A switch passes this on only if its data plane takes them.
    pub const COMPACT_PACKETS: &str = "compact_packets";

    /// Every feature of this version.
    pub fn all() -> Self {
        let portable = [Self::PRECISE_SHORT, Self::HEARTBEAT_TIMEOUT, Self::MESH, Self::BLOCKS];
        // A switch reads floats as they lie in a rank's memory.
        let compact = cfg!(target_endian = "little").then_some(Self::COMPACT_PACKETS);
        portable.into_iter().chain(compact).collect()
    }

    /// Whether `name` is one of them.
    pub fn contains(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Their names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Those that both have.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.0.intersection(&other.0).collect()
    }

    /// All but `name`.
    #[must_use]
    pub fn without(mut self, name: &str) -> Self {
        self.0.remove(name);
        self
    }
}

impl<S: Into<String>> FromIterator<S> for Features {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        Self(names.into_iter().map(Into::into).collect())
    }
}

/// A [`Join`] with its optional keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Introduction {
    /// What every version says.
    #[serde(flatten)]
    pub join: Join,
    /// What the rank, and every leaf on its way, can do.
    #[serde(default, skip_serializing_if = "Features::is_empty")]
    pub features: Features,
    /// The heartbeat timeout that the rank asks for.
    #[serde(rename = "heartbeat_timeout_ms", with = "timeout")]
    #[serde(default = "timeout::default", skip_serializing_if = "timeout::is_default")]
    pub heartbeat_timeout: Duration,
    /// Whether it asks for `direct`. [`Join::algorithm`] is then the ring.
    #[serde(default, skip_serializing_if = "is_default")]
    pub direct: bool,
    /// Set if the rank's job is already running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume: Option<Resume>,
    /// A token that is the same for processes that can share memory, if this rank would.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<u64>,
    /// Slots beyond [`Join::slots`] that a long path could use. They come only out of plenty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spare_slots: usize,
    /// The round in which the job's slots should start, so that a test can reach the wrap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_round: Option<Round>,
}

impl From<Join> for Introduction {
    fn from(join: Join) -> Self {
        let (features, direct, resume, host, spare_slots, first_round) = Default::default();
        Self {
            join,
            features,
            heartbeat_timeout: HEARTBEAT_TIMEOUT,
            direct,
            resume,
            host,
            spare_slots,
            first_round,
        }
    }
}

/// The running job that a rank joins again for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Resume {
    /// [`Admission::instance`], or what the survivors of a job have named their smaller one.
    pub instance: u64,
    /// The instance of which these ranks are exactly half. Only one half is ever admitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub half_of: Option<u64>,
}

impl Resume {
    /// A claim to be part of `instance`.
    pub fn new(instance: u64, half_of: Option<u64>) -> Self {
        Self { instance, half_of }
    }
}

/// A [`Grant`] with its optional keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Admission {
    /// What every version says.
    #[serde(flatten)]
    pub grant: Grant,
    /// What all ranks and switches of the job share. `None` if a switch on the way knows of none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub features: Option<Features>,
    /// Who lacks features that other ranks have, such as `ranks 1, 3`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub older: Option<String>,
    /// The job's heartbeat timeout.
    #[serde(rename = "heartbeat_timeout_ms", with = "timeout")]
    #[serde(default = "timeout::default", skip_serializing_if = "timeout::is_default")]
    pub heartbeat_timeout: Duration,
    /// Whether some rank asked for `direct`, and the job has [`Features::MESH`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub direct: bool,
    /// A random name for this run of the job, which it keeps when it resumes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: u64,
    /// Where the receiver reaches each rank. Empty without [`Features::MESH`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<SocketAddrV4>,
    /// Which ranks share memory and links. Empty without [`Features::MESH`].
    #[serde(default, skip_serializing_if = "Places::is_empty")]
    pub places: Places,
    /// Whether each call takes its fastest path, as no rank has asked for one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_auto: bool,
    /// Whether the switch is a host, which all ranks reach over its one link.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_server: bool,
    /// What the user should know of this grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl From<Grant> for Admission {
    fn from(grant: Grant) -> Self {
        let (features, older, direct, instance, peers, places, is_auto, is_server, warning) =
            Default::default();
        let heartbeat_timeout = HEARTBEAT_TIMEOUT;
        Self {
            grant,
            features,
            older,
            heartbeat_timeout,
            direct,
            instance,
            peers,
            places,
            is_auto,
            is_server,
            warning,
        }
    }
}

/// A request to end a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cancel {
    /// The job's name.
    pub job: String,
    /// A digest of the job's key, as in [`Join::key`].
    pub key: Option<String>,
    /// A digest of the switch's admin key.
    pub admin_key: Option<String>,
    /// The process that asks, for messages.
    pub pid: u32,
}

impl Cancel {
    /// A request with no key, from the process `pid`.
    pub fn new(job: impl Into<String>, pid: u32) -> Self {
        Self { job: job.into(), key: None, admin_key: None, pid }
    }
}

/// Any message to the controller. One that has a variant of its own is read as that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", expecting = "it is no request of this protocol")]
#[non_exhaustive]
pub enum ToController {
    /// A rank's first message.
    Join(Introduction),
    /// The only message of a connection that ends a job. The answer is [`Reply::Bye`] or a refusal.
    /// It travels as a request for the status, which is what a switch that cannot cancel answers.
    #[serde(rename = "status")]
    Cancel {
        /// [`crate::wire::VERSION`].
        version: u8,
        /// Which job, and by what right.
        cancel: Cancel,
    },
    /// Rank 0's heartbeat, while several reducers share its job.
    #[serde(rename = "progress")]
    Shares {
        /// What every heartbeat says.
        #[serde(flatten)]
        progress: Progress,
        /// Who has summed how much of late.
        shares: Vec<Share>,
    },
    /// A leaf passes on what one of its own connections said.
    Relayed {
        /// The way from the leaf to the speaker.
        path: Vec<Connection>,
        /// The speaker's address.
        from: SocketAddrV4,
        /// What it said.
        request: Box<ToController>,
    },
    /// A message that has no optional keys.
    #[serde(untagged)]
    Released(Request),
}

impl From<Request> for ToController {
    fn from(request: Request) -> Self {
        Self::Released(request)
    }
}

/// Any message from the controller. One that has a variant of its own is read as that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", expecting = "it is no reply of this protocol")]
#[non_exhaustive]
pub enum FromController {
    /// All ranks have joined. A job with [`Features::MESH`] that waits for slots gets a second.
    Grant(Admission),
    /// The ranks that have not begun call `number`. Joining counts as call 0.
    Waiting {
        /// The call that the receiver is in.
        number: u64,
        /// Who holds it up. Empty if all are in it.
        late: Vec<Rank>,
        /// What may explain why ranks have not joined.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        notes: Vec<String>,
    },
    /// The answer to [`Request::Status`]. Ends the connection.
    Status(Report),
    /// To a leaf: pass this on.
    Relay {
        /// The way from the leaf to the receiver.
        path: Vec<Connection>,
        /// What to say.
        reply: Box<FromController>,
    },
    /// A message that has no optional keys.
    #[serde(untagged)]
    Released(Reply),
}

impl FromController {
    pub(super) fn ends_connection(&self) -> bool {
        matches!(
            self,
            Self::Status(_) | Self::Released(Reply::Refused(_) | Reply::Bye | Reply::Status(_))
        )
    }
}

impl From<Reply> for FromController {
    fn from(reply: Reply) -> Self {
        Self::Released(reply)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A heartbeat timeout travels in milliseconds, and is brought within its limits when it is read.
mod timeout {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    use crate::limits::{HEARTBEAT_TIMEOUT, MAX_HEARTBEAT_TIMEOUT, MIN_HEARTBEAT_TIMEOUT};

    pub fn default() -> Duration {
        HEARTBEAT_TIMEOUT
    }

    pub fn is_default(timeout: &Duration) -> bool {
        *timeout == HEARTBEAT_TIMEOUT
    }

    pub fn serialize<S: Serializer>(timeout: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(timeout.as_millis().try_into().unwrap_or(u64::MAX))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Duration, D::Error> {
        let timeout = Duration::from_millis(u64::deserialize(from)?);
        Ok(timeout.clamp(MIN_HEARTBEAT_TIMEOUT, MAX_HEARTBEAT_TIMEOUT))
    }
}
