//! What a case can do to a switch, whether that runs in a rack or reads a script.

use std::net::{Ipv4Addr, SocketAddrV4};

use switchsum_protocol::Round;
use switchsum_switch::DropReason;

use super::Packet;
use super::job::Job;
use crate::Error;

pub const TAKEN: &str = "taken";

/// Why a case stopped early.
pub enum Halt {
    Differs(String),
    /// The controller cannot be reached through the switch.
    Unreachable(String),
    Skip(&'static str),
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub type Done = Result<(), Halt>;

/// One case's hosts and jobs.
pub trait Bench {
    /// The seed of the random case.
    fn seed(&self) -> u64;

    /// Opens a UDP port on a rank's host, and returns it. Port 0 picks one.
    fn bind(&mut self, rank: usize, port: u16) -> Result<u16, Halt>;

    /// A rank's address, where its frames cross the switch.
    fn address(&self, rank: usize) -> Result<Ipv4Addr, Halt>;

    /// Starts a job whose slots begin in `first_round`.
    fn join_at(&mut self, senders: usize, first_round: Round) -> Result<Job, Halt>;

    fn leave(&mut self, job: &Job) -> Done;

    /// Sends a packet that the switch must count as `outcome`, and answer with `replies`.
    fn expect(&mut self, sent: Packet, outcome: &str, replies: Vec<Packet>) -> Done;

    /// Sends a packet to another address than the switch's, where it must arrive as `copies`.
    fn forwards(&mut self, sent: Packet, to: SocketAddrV4, copies: Vec<Packet>) -> Done;
}

impl dyn Bench + '_ {
    pub fn join(&mut self, senders: usize) -> Result<Job, Halt> {
        self.join_at(senders, Round(0))
    }

    /// Sends a packet that the switch must take, and answer with `replies`.
    pub fn takes(&mut self, packet: Packet, replies: impl Into<Vec<Packet>>) -> Done {
        self.expect(packet, TAKEN, replies.into())
    }

    /// Sends a packet that the switch must drop, and count under `reason`.
    pub fn drops(&mut self, packet: Packet, reason: DropReason) -> Done {
        self.expect(packet, reason.name(), Vec::new())
    }
}
