//! The controller at the top of a tree: it knows every switch, job and rank.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddrV4;
use std::time::Duration;

use super::conflicts::{Held, Rejection};
use super::explain;
use super::extended::ToController;
use super::instances::Instances;
use super::job::{Job, Member};
use super::links::{Event, Links};
use super::message::{Attach, Connection, Path, Reply, Request, Stop};
use super::tree::{Switch, Switches, above, host_of};
use crate::failure::{ErrorKind, Failure, name_ranks, printable};
use crate::hash::mix;
use crate::job::Capacity;
use crate::limits::{MAX_JOBS, MAX_NAME_BYTES, MAX_SWITCHES, MAX_TREE_DEPTH};
use crate::{Epoch, JobId, Rank};

pub struct Root {
    pub switches: Switches,
    pub jobs: BTreeMap<JobId, Job>,
    /// Which rank is at the end of each path.
    pub ranks: BTreeMap<Path, (JobId, Rank)>,
    pub held: Vec<Held>,
    pub rejections: Vec<Rejection>,
    pub instances: Instances,
    /// Who waits for a status.
    pub askers: BTreeSet<Path>,
    pub memory_was_freed: bool,
    pub admin_key: Option<String>,
    pub jobs_per_host: usize,
    seed: u64,
}

impl Root {
    pub fn new(name: &str, capacity: Capacity, seed: u64) -> Self {
        Self {
            switches: [(Path::new(), Switch::new(name, capacity, None))].into(),
            jobs: BTreeMap::new(),
            ranks: BTreeMap::new(),
            held: Vec::new(),
            rejections: Vec::new(),
            instances: Instances::default(),
            askers: BTreeSet::new(),
            memory_was_freed: false,
            admin_key: None,
            jobs_per_host: MAX_JOBS,
            seed,
        }
    }

    /// Only half of each word is given out, since all of one would give the seed away.
    fn draw(&mut self) -> u32 {
        self.seed = self.seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        (mix(self.seed) >> 32) as u32
    }

    pub fn next_epoch(&mut self) -> Epoch {
        Epoch(self.draw())
    }

    pub fn next_instance(&mut self) -> u64 {
        u64::from(self.draw()) << 32 | u64::from(self.draw())
    }

    pub fn handle(&mut self, event: Event, links: &mut Links) {
        match event {
            Event::Said { path, from, request } => self.hear(path, from, request, links),
            Event::Lost { path, how, timeout } => {
                self.lose(&path, &explain::fate(how, timeout), links);
            }
        }
    }

    fn hear(&mut self, path: Path, from: SocketAddrV4, request: ToController, links: &mut Links) {
        use ToController::Released;
        match (request, self.ranks.get(&path), self.switches.get_mut(&path)) {
            (Released(request), Some(&(id, rank)), _) => self.hear_rank(id, rank, request, links),
            (ToController::Shares { progress, mut shares }, Some(&(id, rank)), _) => {
                self.hear_rank(id, rank, Request::Progress(progress), links);
                for name in shares.iter_mut().filter_map(|it| it.switch.as_mut()) {
                    *name = printable(name).into();
                }
                self.jobs.entry(id).and_modify(|job| job.shares = shares);
            }
            (Released(Request::Counters(counters)), _, Some(leaf)) => leaf.counters = counters,
            (Released(Request::Leave { failure: Some(failure), .. }), _, Some(_)) => {
                self.lose(&path, &printable(&failure.message), links);
            }
            (_, Some(_), _) | (_, _, Some(_)) => {}
            (Released(Request::Leave { .. }), ..) => links.deliver(&path, Reply::Bye),
            _ if self.held.iter().any(|it| it.member.path == path) => {}
            (ToController::Join(introduction), ..) => {
                let host = host_of(&self.switches, &path, *from.ip());
                self.join(Member::new(introduction, path, from, host, links.now), links);
            }
            (ToController::Cancel { cancel, .. }, ..) => self.cancel(&path, from, &cancel, links),
            (Released(Request::Attach(attach)), ..) => self.attach(path, from, attach, links),
            (Released(Request::Status { .. }), ..) => drop(self.askers.insert(path)),
            _ => {}
        }
    }

    fn hear_rank(&mut self, id: JobId, rank: Rank, request: Request, links: &mut Links) {
        let job = self.jobs.get_mut(&id).expect("a rank's job exists");
        let member = job.members.get_mut(&rank).expect("a rank is a member of its job");
        member.heard = links.now;
        let path = member.path.clone();
        match request {
            Request::Progress(progress) => {
                member.progress = progress;
                if job.is_forming() {
                    links.deliver(&path, self.waiting_to_form(id));
                } else if progress.started > progress.finished {
                    let number = progress.finished + 1;
                    links.deliver(&path, Reply::Waiting { number, late: job.late_for(number) });
                }
            }
            Request::Mismatch { number, call } if !job.is_forming() => {
                job.report_mismatch(rank, number, call, links);
            }
            Request::Leave { finished, failure } => {
                let failure =
                    failure.map_or_else(|| explain::early_exit(rank, finished), Failure::printable);
                self.remove_rank(&path, Stop { last_call: Some(finished), failure }, links);
                links.deliver(&path, Reply::Bye);
                self.admit(links);
            }
            _ => {}
        }
    }

    fn attach(&mut self, path: Path, from: SocketAddrV4, attach: Attach, links: &mut Links) {
        let Attach { name, capacity, mut udp, parent, .. } = attach;
        if name.len() > MAX_NAME_BYTES
            || path.len() > MAX_TREE_DEPTH
            || self.switches.len() >= MAX_SWITCHES
            || !self.switches.contains_key(above(&path))
        {
            let reason = format!(
                "a tree has at most {MAX_SWITCHES} switches, {MAX_TREE_DEPTH} levels below its \
                 root, and names of {MAX_NAME_BYTES} bytes"
            );
            return links.refuse(&path, reason);
        }
        if udp.ip().is_unspecified() {
            udp.set_ip(*from.ip());
        }
        links.deliver(&path, Reply::Attached);
        self.switches.insert(path, Switch::new(&name, capacity, Some((udp, parent))));
    }

    /// Forgets whatever was at the end of `path`: a rank, or a leaf and everything under it.
    /// `fate` follows its name in the words for the other ranks.
    fn lose(&mut self, path: &[Connection], fate: &str, links: &mut Links) {
        self.held.retain(|it| !it.member.path.starts_with(path));
        self.askers.retain(|it| !it.starts_with(path));
        let lost = self.ranks.iter().filter(|(to_rank, _)| to_rank.starts_with(path));
        let lost: Vec<_> = lost.map(|(to_rank, &who)| (to_rank.clone(), who)).collect();
        for (to_rank, (id, rank)) in &lost {
            let Some(member) = self.jobs.get(id).and_then(|job| job.members.get(rank)) else {
                continue;
            };
            let failure = match self.switches.get(path) {
                None => explain::lost_rank(member, fate),
                Some(leaf) => {
                    let behind = lost.iter().filter(|(_, who)| who.0 == *id);
                    let behind = name_ranks(behind.map(|(_, who)| who.1));
                    let message = format!("switch {:?}, which serves {behind}, {fate}", leaf.name);
                    Failure::new(ErrorKind::SwitchLost, message)
                }
            };
            self.remove_rank(to_rank, Stop { last_call: None, failure }, links);
        }
        self.switches.retain(|below, _| !below.starts_with(path));
        self.admit(links);
    }

    fn remove_rank(&mut self, path: &[Connection], stop: Stop, links: &mut Links) {
        let Some((id, rank)) = self.ranks.remove(path) else { return };
        let job = self.jobs.get_mut(&id).expect("a rank's job exists");
        job.members.remove(&rank);
        let is_replaced = |it: &Held| it.rivals(job) && it.member.join.rank == rank;
        if job.members.is_empty() {
            self.abort(id, &stop.failure, links);
        } else if !job.is_forming() {
            // The slots stay until the last rank goes: the others may still need results from them.
            job.stop(stop, links);
        } else if !job.is_resumed && !self.held.iter().any(is_replaced) {
            // Ranks that resume watch each other, and one whose connection broke will try again.
            self.abort(id, &stop.failure, links);
        }
    }

    /// Ends a job at once: refuses the ranks that are left, and frees its row and slots.
    pub(super) fn abort(&mut self, id: JobId, failure: &Failure, links: &mut Links) {
        let Some(job) = self.jobs.remove(&id) else { return };
        // Rank 0 hears last: it may host this controller, and exit on the news.
        for member in job.members.values().rev() {
            self.ranks.remove(&member.path);
            links.deliver(&member.path, Reply::Refused(failure.clone()));
        }
        for path in job.pool.iter().flat_map(|it| &it.switches) {
            if let Some(switch) = self.switches.get_mut(path) {
                switch.memory.release(id);
                links.deliver(path, Reply::Remove(id));
                self.memory_was_freed = true;
            }
        }
        if !job.is_forming() {
            self.instances.end(job.instance, |it| self.jobs.values().any(|job| job.instance == it));
        }
    }

    pub fn tick(&mut self, links: &mut Links) {
        self.jobs.values_mut().for_each(|job| job.tick(links));
        self.settle_conflicts(links);
        self.admit(links);
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.jobs.values().filter_map(Job::deadline).chain(self.conflict_deadline()).min()
    }
}
