//! The conformance suite: cases from the protocol's description, sent as packets to a rack's switch.
//!
//! A case joins jobs through the controller, as ranks do, and sends one packet at a time. The
//! switch's counters say when it has dealt with a packet and how, so no case waits out a silence.
//! For Intel's model of Tofino, the same cases are written out as scripts.

mod bench;
mod cases;
mod compact;
mod job;
mod live;
mod model;
mod packet;
mod random;

use std::time::Duration;

use serde::Serialize;

use self::bench::{Bench, Halt};
use self::live::Live;
pub use self::model::{run_on_model, write_scripts};
pub use self::packet::Packet;
use crate::{Error, Rack, Result};

/// The ranks that a rack must have for the suite.
pub const RANKS: usize = 3;

/// How to run the suite.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How long to wait for anything that the switch owes.
    pub timeout: Duration,
    /// The seed of the random case.
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(5), seed: 0 }
    }
}

/// One case of the suite.
#[derive(Clone, Copy)]
pub struct Case {
    /// The stage under test, a dot, and the behaviour. Names are stable.
    pub name: &'static str,
    body: fn(&mut dyn Bench) -> Result<(), Halt>,
}

/// How a case went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The switch did all that was expected.
    Pass,
    /// It did not.
    Fail,
    /// This rack cannot show it.
    Skip,
}

/// What a switch made of one packet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Effect {
    /// `taken`, `forwarded`, the reason for a drop, or `uncounted`.
    pub outcome: String,
    /// What arrived, in the order of hosts.
    pub packets: Vec<Packet>,
}

/// One packet of a case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// What was sent.
    pub sent: Packet,
    /// What the protocol says.
    pub expected: Effect,
    /// What the switch did.
    pub actual: Effect,
}

/// A case that has run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The case's name.
    pub name: &'static str,
    /// How it went.
    pub verdict: Verdict,
    /// Why it failed or was skipped.
    pub reason: Option<String>,
    /// Its packets, up to the first that went wrong.
    pub steps: Vec<Step>,
}

/// The cases whose names match `glob`, in which `*` is any text and `?` any one character.
pub fn cases(glob: &str) -> impl Iterator<Item = Case> {
    cases::ALL.iter().copied().filter(move |case| matches(glob, case.name))
}

fn matches(glob: &str, name: &str) -> bool {
    // Whether the glob so far can end after each of the name's prefixes.
    let mut ends: Vec<_> = (0..=name.len()).map(|length| length == 0).collect();
    for wanted in glob.bytes() {
        let fits = |at: usize| wanted == b'?' || wanted == name.as_bytes()[at];
        let after = |end: usize| match wanted {
            b'*' => ends[..=end].contains(&true),
            _ => end > 0 && ends[end - 1] && fits(end - 1),
        };
        ends = (0..=name.len()).map(after).collect();
    }
    ends[name.len()]
}

/// Runs `cases` on a rack of [`RANKS`] ranks that nothing else uses, and reports each as it ends.
pub fn run(
    rack: &Rack,
    cases: &[Case],
    options: &Options,
    mut report: impl FnMut(Report),
) -> Result<()> {
    if rack.topology.rank_hosts().len() < RANKS || rack.topology.switches().len() > 1 {
        return Err(Error::Invalid(format!("the suite needs {RANKS} ranks on one switch")));
    }
    let mut unreachable = None;
    for &Case { name, body } in cases {
        let mut bench = Live::new(rack, name, options)?;
        // A program that forwards nothing would otherwise cost a timeout for every case.
        let ending = match unreachable.take() {
            Some(why) => Err(Halt::Unreachable(why)),
            None => body(&mut bench).and_then(|()| bench.finish()),
        };
        let (verdict, reason) = match ending {
            Ok(()) => (Verdict::Pass, None),
            Err(Halt::Differs(why)) => (Verdict::Fail, Some(why)),
            Err(Halt::Unreachable(why)) => (Verdict::Fail, Some(unreachable.insert(why).clone())),
            Err(Halt::Skip(why)) => (Verdict::Skip, Some(why.into())),
            Err(Halt::Error(error)) => return Err(error),
        };
        report(Report { name, verdict, reason, steps: std::mem::take(&mut bench.steps) });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn glob_matches_whole_names() {
        let globs =
            ["lanes.max", "*", "l*.*x", "lanes.ma?", "**max*", "lanes", "?lanes.max", "", "é"];
        let expected = [true, true, true, true, true, false, false, false, false];
        assert_eq!(globs.map(|glob| matches(glob, "lanes.max")), expected);
    }
}
