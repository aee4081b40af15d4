//! The event loop: it launches jobs, carries events to their nodes, and watches for stalls.

mod harm;
mod reach;

use std::rc::Rc;
use std::time::Duration;

use rand::Rng;
use switchsum_protocol::failure::ErrorKind;
use switchsum_protocol::limits::HEARTBEAT_TIMEOUT;

use self::harm::Damage;
use crate::draw::up_to;
use crate::network::{Event, Input, Network, Node};
use crate::process::Process;
use crate::program::{Program, Script};
use crate::switch::Switch;
use crate::work::Work;
use crate::{Ending, Outcome, Trial, Violation};

/// So long with no result on any rank is a stall. It is far past any pause or held packet, and
/// gives hundreds of tries to a probe that must cross six lossy links.
const STALL: Duration = Duration::from_secs(200);
/// So many events with no result are a stall too, even if time stands still.
const STALL_EVENTS: u64 = 2_000_000;

/// One run of one job.
struct Run {
    /// Runs of the job before this one.
    restarts: usize,
    /// The index of rank 0's process. The others follow it.
    first: usize,
    script: Script,
}

pub struct World<'a, const BITS: u32> {
    trial: &'a Trial,
    network: Network,
    /// `None` while it is dead.
    switches: Vec<Option<Switch<BITS>>>,
    processes: Vec<Process<'a>>,
    /// The latest of each job.
    runs: Vec<Run>,
    damage: Damage,
    outcome: Outcome,
    /// The time and the count of events when a rank last had a result.
    moved: (Duration, u64),
}

impl<'a, const BITS: u32> World<'a, BITS> {
    pub fn new(trial: &'a Trial) -> Self {
        let scenario = &trial.scenario;
        let mut network = Network::new(scenario.link, trial.servers.clone(), scenario.seed);
        let switches = (0..trial.switches())
            .map(|index| Some(Switch::start(index, trial, &mut network)))
            .collect();
        let (processes, runs, damage, outcome, moved) = Default::default();
        Self { trial, network, switches, processes, runs, damage, outcome, moved }
    }

    pub fn run(mut self) -> Result<Outcome, Violation> {
        let trace = self.trial.scenario.trace;
        if trace {
            eprintln!("{:#?}", self.trial);
        }
        self.runs = (0..self.trial.scenario.jobs.len()).map(|job| self.launch(job, 0)).collect();
        while self.processes.iter().any(|it| !it.is_gone) || self.holds_anything() {
            let Some(event) = self.network.next() else { return Err(self.stall()) };
            let now = self.network.now;
            self.outcome.report.events += 1;
            if now > self.moved.0 + STALL
                || self.outcome.report.events > self.moved.1 + STALL_EVENTS
            {
                return Err(self.stall());
            }
            if trace {
                eprintln!("{:13.9} {}{event}", now.as_secs_f64(), self.describe_ends(&event));
            }
            match event {
                Event::Forward { from, to, bytes } => self.network.forward(from, to, bytes),
                Event::Packet { from, to, bytes } if !self.is_cut(from, to) => {
                    self.deliver(self.network.owners[&to], Input::Packet(from, bytes))?;
                }
                Event::Packet { .. } => {}
                Event::Segment(end, segment) => self.carry(end, Some(segment))?,
                Event::Retransmit(end) => self.carry(end, None)?,
                Event::Wake(node) => self.deliver(node, Input::Wake)?,
                Event::Recover(index) => self.recover(index)?,
                Event::Strike => self.strike(),
            }
            self.consider_striking();
        }
        Ok(self.summarize())
    }

    /// Whether the controller still has a job or its slots. After harm it may take until a timeout
    /// to notice that they have gone.
    fn holds_anything(&self) -> bool {
        let switches = self.switches.iter().flatten().filter(|_| self.outcome.struck_at.is_empty());
        switches
            .filter_map(|it| it.controller.status())
            .any(|it| !it.jobs.is_empty() || it.switches.iter().any(|it| it.memory_used > 0))
    }

    fn launch(&mut self, index: usize, restarts: usize) -> Run {
        let (trial, first) = (self.trial, self.processes.len());
        let (job, rng) = (&trial.scenario.jobs[index], &mut self.network.rng);
        let (world, is_new) = (job.homes.len(), trial.older_ranks.is_empty());
        let mut script = Vec::new();
        for position in 0..=job.calls.len() {
            for (tag, &(_, transfer)) in
                trial.transfers.iter().enumerate().filter(|it| it.1.0 == position)
            {
                script.push(Work::draw_transfer(rng, transfer, world, tag as u64));
            }
            let Some(&call) = job.calls.get(position) else { break };
            let number = 1 + script.iter().filter(|it| it.is_collective()).count() as u64;
            let mut work = Work::draw(rng, (number, call), world, is_new);
            for rank in (0..world).filter(|&rank| job.call(position, rank) != call) {
                work.parts[rank] =
                    Work::draw(rng, (number, job.call(position, rank)), world, is_new).parts[rank]
                        .take();
            }
            script.push(work);
        }
        let script: Script = script.into_iter().map(Rc::new).collect();
        (0..world).for_each(|rank| {
            self.launch_rank(Ending { job: index, rank, ..Ending::default() }, &script)
        });
        Run { restarts, first, script }
    }

    fn launch_rank(&mut self, mut ending: Ending, script: &Script) {
        let job = &self.trial.scenario.jobs[ending.job];
        ending.began = self.network.now + up_to(&mut self.network.rng, job.pause);
        let program = Program::new(job, script.clone(), self.trial.shrinks, ending);
        self.processes.push(Process::launch(
            self.trial,
            self.processes.len(),
            program,
            &mut self.network,
        ));
    }

    fn deliver(&mut self, node: Node, input: Input) -> Result<(), Violation> {
        if let Some(queue) = self.damage.stopped.get_mut(&node) {
            queue.push(input);
            return Ok(());
        }
        match node {
            Node::Switch(index) => {
                let Some(switch) = &mut self.switches[index] else { return Ok(()) };
                switch.handle(
                    input,
                    &self.trial.scenario,
                    &mut self.network,
                    &mut self.outcome.report,
                )?;
                if switch.is_orphan() {
                    self.restart_orphan(index);
                }
                Ok(())
            }
            Node::Process(index) if self.processes[index].is_gone => Ok(()),
            Node::Process(index) => self.step(index, input),
        }
    }

    fn step(&mut self, index: usize, input: Input) -> Result<(), Violation> {
        let process = &mut self.processes[index];
        let results = |it: &Process| it.session.traffic().packets_received;
        let before = (results(process), self.outcome.report.checked);
        process.handle(input, &mut self.network, &mut self.outcome.report)?;
        let has_finished = self.outcome.report.checked > before.1;
        let results = results(process);
        if results != before.0 || has_finished {
            self.moved = (self.network.now, self.outcome.report.events);
        }
        let (&Ending { job, rank, .. }, has_joined, is_gone) =
            (&process.program.ending, process.program.has_joined(), process.is_gone);
        self.note_progress(has_joined, has_finished);
        let Run { restarts, first, .. } = self.runs[job];
        if let Some(&fatal) = self.trial.scenario.jobs[job].restarts.get(restarts)
            && rank == 0
            && ((has_joined && results >= fatal) || is_gone)
        {
            // The news of the deaths is late, or never comes, so the restart overtakes it.
            let is_silent = self.network.rng.random_bool(0.2)
                && self.trial.heartbeat_timeout == HEARTBEAT_TIMEOUT;
            for process in first..first + self.trial.scenario.jobs[job].homes.len() {
                let delay = up_to(&mut self.network.rng, Duration::from_secs(2));
                self.kill(Node::Process(process), (!is_silent).then_some(delay));
            }
            self.runs[job] = self.launch(job, restarts + 1);
        }
        Ok(())
    }

    fn stall(&self) -> Violation {
        let waiting = self.processes.iter().find(|it| !it.is_gone).map(|process| {
            let (Ending { job, rank, finished, .. }, state) =
                (&process.program.ending, process.session.state());
            format!("rank {rank} of job {job}, {state:?} after {finished} calls")
        });
        let who = waiting.unwrap_or("the controller, with a job that has left".into());
        Violation::Stall(format!("{who}, since {:?}", self.moved.0))
    }

    fn summarize(mut self) -> Outcome {
        let report = &mut self.outcome.report;
        let active = || self.processes.iter().filter_map(|it| it.program.active);
        let (began, ended) = (active().map(|it| it.0).min(), active().map(|it| it.1).max());
        report.elapsed = ended.unwrap_or_default() - began.unwrap_or_default();
        for Process { session, program: Program { ending, .. }, .. } in self.processes {
            report.traffic += session.traffic();
            report.mismatched +=
                u64::from(ending.error.as_ref().is_some_and(|it| it.1.kind == ErrorKind::Mismatch));
            report.fallbacks +=
                u64::from(ending.warnings.iter().any(|it| it.1.contains("has no room")));
            self.outcome.endings.push(ending);
        }
        self.outcome
    }
}
