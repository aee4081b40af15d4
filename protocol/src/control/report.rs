//! The root's state as a [`Report`].

use super::job::Job;
use super::message::Connection;
use super::root::Root;
use super::status::{JobReport, JobState, JobStatus, RankStatus, Report, SwitchStatus};
use super::tree::above;
use crate::JobId;
use crate::call::Algorithm;
use crate::failure::printable;

impl Root {
    pub fn report(&self) -> Report {
        let switches = self.switches.iter().map(|(path, switch)| SwitchStatus {
            name: switch.name.clone(),
            parent: self.index_of(above(path)).filter(|_| !path.is_empty()),
            memory: switch.capacity.memory,
            memory_used: switch.memory.used(),
            counters: switch.counters.clone(),
        });
        let jobs = self.jobs.iter().map(|(&id, job)| self.report_job(id, job));
        let version = env!("CARGO_PKG_VERSION").into();
        Report { version, switches: switches.collect(), jobs: jobs.collect() }
    }

    fn index_of(&self, switch: &[Connection]) -> Option<usize> {
        self.switches.keys().position(|it| it == switch)
    }

    fn report_job(&self, id: JobId, job: &Job) -> JobReport {
        let ranks = job.members.iter().map(|(&rank, member)| RankStatus {
            rank,
            address: member.host,
            pid: member.join.pid,
            switch: self.index_of(above(&member.path)).unwrap_or(0),
            started: member.progress.started,
            finished: member.progress.finished,
            call: member.progress.call,
        });
        let in_calls = job.members.values().map(|it| it.progress).filter(|it| it.call.is_some());
        let furthest_call = in_calls.map(|it| it.finished.saturating_add(1)).max();
        let pool = job.pool.as_ref();
        let (algorithm, path) = (job.terms.as_ref())
            .map(|terms| match pool {
                Some(_) => (Algorithm::Switch, Algorithm::Switch.name()),
                None => (Algorithm::Ring, terms.path_without_slots()),
            })
            .unzip();
        let tree = pool.iter().flat_map(|it| &it.switches).filter_map(|it| self.index_of(it));
        let status = JobStatus {
            name: printable(&job.name).into(),
            id: id.0,
            state: match (job.is_forming(), job.is_ending()) {
                (true, _) => JobState::Forming,
                (false, false) => JobState::Running,
                (false, true) => JobState::Ending,
            },
            world_size: job.world_size,
            algorithm,
            slots: pool.map_or(0, |it| it.slots),
            lanes: pool.map_or(0, |it| it.lanes),
            tree: tree.collect(),
            ranks: ranks.collect(),
            waiting_for: job.late_for(furthest_call.unwrap_or(0)),
        };
        JobReport { status, path: path.map(String::from), shares: job.shares.clone() }
    }
}
