//! What a simulated user does with a session: make calls, check each result, shrink and leave.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use switchsum_protocol::Session;
use switchsum_protocol::call::{Call, Collective, DataType, Op};
use switchsum_protocol::session::State;
use switchsum_protocol::worker::Tensor;

use crate::draw::up_to;
use crate::network::Network;
use crate::work::{Unfinished, Work};
use crate::{Ending, Job, Report, Violation};

/// The calls of one run of a job, with their tensors.
pub type Script = Rc<[Rc<Work>]>;

pub struct Program<'a> {
    pub ending: Ending,
    pub tensors: Unfinished,
    /// When its first call began, and when its latest ended.
    pub active: Option<(Duration, Duration)>,
    /// When the next call may start, and whether it first waits for those before it.
    pub next_call: (Duration, bool),
    job: &'a Job,
    script: Script,
    /// The steps of the script that have been started or passed over.
    position: usize,
    /// By ticket.
    under_way: BTreeMap<u64, Rc<Work>>,
    has_joined: bool,
    shrinks: bool,
}

impl<'a> Program<'a> {
    pub fn new(job: &'a Job, script: Script, shrinks: bool, ending: Ending) -> Self {
        let (tensors, active, next_call, under_way) = Default::default();
        Self {
            ending,
            tensors,
            active,
            next_call,
            job,
            script,
            position: 0,
            under_way,
            has_joined: false,
            shrinks,
        }
    }

    pub fn has_joined(&self) -> bool {
        self.has_joined
    }

    fn pause(&mut self, network: &mut Network) {
        let pause = up_to(&mut network.rng, self.job.pause);
        self.next_call = (network.now + pause, network.rng.random_bool(self.job.blocking));
    }

    /// Takes the next step, if one is due, and says whether it did.
    pub fn step(
        &mut self,
        session: &mut Session,
        network: &mut Network,
        report: &mut Report,
    ) -> Result<bool, Violation> {
        let now = network.now;
        if let Some(finished) = session.poll_finished() {
            self.check(finished.ticket, session.settings().rank)?;
            self.active = self.active.map(|(began, _)| (began, now));
            report.checked += 1;
            if self.ending.shrank_at.is_none() {
                self.ending.finished = session.progress().finished;
                self.ending.finished_at.push(now);
                self.ending.paths.push(session.latest_path());
            }
            return Ok(true);
        }
        match session.state() {
            State::Running if !self.has_joined => self.begin(session, network),
            State::Running if self.position == self.script.len() && self.under_way.is_empty() => {
                self.end(session, now)
            }
            State::Running => return Ok(self.start_next(session, network)),
            State::Broken(breakage) => {
                let failure = breakage.failure.clone();
                match self.ending.shrank_at {
                    None => self.ending.error = Some((now, failure)),
                    Some(_) => drop(self.ending.shrunk.get_or_insert(Err(failure))),
                }
                self.end(session, now);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn begin(&mut self, session: &Session, network: &mut Network) {
        self.has_joined = true;
        self.pause(network);
        if self.ending.shrank_at.is_some() {
            let members: Vec<_> =
                session.terms().former_ranks.iter().map(|it| usize::from(it.0)).collect();
            let sum =
                Call::new(Collective::AllReduce, DataType::F32, 1100).reducing(Op::Sum.into());
            // Every member draws the same tensors.
            let work = Work::draw(&mut SmallRng::seed_from_u64(0), (1, sum), members.len(), true);
            (self.script, self.position) = ([Rc::new(work)].into(), 0);
            self.ending.shrunk = Some(Ok(members));
        }
    }

    fn end(&mut self, session: &mut Session, now: Duration) {
        // From here on, a session that touches a tensor panics.
        (self.tensors, self.under_way) = Default::default();
        if std::mem::take(&mut self.shrinks) && std::mem::take(&mut self.has_joined) {
            self.ending.shrank_at = Some(now);
            match session.shrink(now) {
                Ok(()) => return,
                Err(failure) => self.ending.shrunk = Some(Err(failure)),
            }
        }
        session.leave(now);
    }

    fn start_next(&mut self, session: &mut Session, network: &mut Network) -> bool {
        let is_due =
            network.now >= self.next_call.0 && (!self.next_call.1 || self.under_way.is_empty());
        let Some(work) = self.script.get(self.position).filter(|_| is_due).cloned() else {
            return false;
        };
        self.position += 1;
        let Some(part) = &work.parts[session.settings().rank] else { return true };
        if self.ending.shrank_at.is_none() {
            self.ending.began = network.now;
        }
        // If it cannot start, the session is broken, and says why.
        if let Ok(ticket) = session.start(network.now, part.request.clone()) {
            self.tensors.0.insert(ticket, part.buffers());
            self.under_way.insert(ticket, work.clone());
        }
        self.active.get_or_insert((network.now, network.now));
        self.pause(network);
        true
    }

    fn check(&mut self, ticket: u64, rank: usize) -> Result<(), Violation> {
        let work = self.under_way.remove(&ticket).expect("a finished call was started");
        let mut buffers = self.tensors.0.remove(&ticket).expect("a finished call has a tensor");
        let (mut output, part) = (buffers.output().to_vec(), work.part(rank));
        output.extend_from_slice(buffers.rounding_error().unwrap_or_default());
        let expected = [&part.expected[..], &part.rounding_error].concat();
        let Some(at) = output.iter().zip(&expected).position(|(got, due)| got != due) else {
            return Ok(());
        };
        let (Ending { job, rank, .. }, request) = (&self.ending, &part.request);
        Err(Violation::Wrong(format!(
            "rank {rank} of job {job}, ticket {ticket}, {request:?}: byte {at} is {:x}, not {:x}",
            output[at], expected[at]
        )))
    }
}
