//! One job: its ranks, their progress, and how it ends.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use super::explain;
use super::extended::{Admission, Features, FromController, Introduction, Resume};
use super::links::Links;
use super::message::{Grant, Join, Path, Progress, Reply, Route, Stop};
use super::status::Share;
use super::terms::Terms;
use super::tree::{self, Plan, Switches};
use crate::call::{Algorithm, Call};
use crate::failure::{ErrorKind, Failure};
use crate::limits::HEARTBEAT_TIMEOUT;
use crate::worker::{RING_LANES, RING_SLOTS};
use crate::{Epoch, JobId, Rank, Round};

/// How long the report of a mismatch waits for all ranks to describe their calls.
const MISMATCH_WAIT: Duration = Duration::from_millis(1500);

pub struct Member {
    pub path: Path,
    /// Its address, as the switch that it joined at sees it.
    pub from: SocketAddrV4,
    /// Its host's address, as the root sees it.
    pub host: Ipv4Addr,
    pub join: Join,
    pub features: Features,
    pub heartbeat_timeout: Duration,
    pub direct: bool,
    pub resume: Option<Resume>,
    /// The same for ranks that can share memory.
    pub token: Option<u64>,
    pub spare_slots: usize,
    pub first_round: Option<Round>,
    pub progress: Progress,
    pub heard: Duration,
}

impl Member {
    pub fn new(
        Introduction {
            join,
            features,
            heartbeat_timeout,
            direct,
            resume,
            host: token,
            spare_slots,
            first_round,
        }: Introduction,
        path: Path,
        from: SocketAddrV4,
        host: Ipv4Addr,
        heard: Duration,
    ) -> Self {
        let progress = Progress::default();
        Self {
            path,
            from,
            host,
            join,
            features,
            heartbeat_timeout,
            direct,
            resume,
            token,
            spare_slots,
            first_round,
            progress,
            heard,
        }
    }

    pub fn process(&self) -> String {
        format!("pid {} on {}", self.join.pid, self.host)
    }
}

/// The slots that a job holds.
pub struct Pool {
    pub slots: usize,
    pub lanes: usize,
    /// The switches of its tree, parents first.
    pub switches: Vec<Path>,
}

struct Mismatch {
    number: u64,
    calls: BTreeMap<Rank, Call>,
    deadline: Duration,
}

pub struct Job {
    pub name: String,
    pub key: Option<String>,
    pub world_size: usize,
    pub instance: u64,
    /// Whether its ranks were already running when they joined.
    pub is_resumed: bool,
    /// Whether its ranks have begun to join again.
    pub is_superseded: bool,
    pub created: Duration,
    pub members: BTreeMap<Rank, Member>,
    /// Set once it has started.
    pub terms: Option<Terms>,
    pub pool: Option<Pool>,
    /// A note on the last process that was refused for its key.
    pub refused_key: Option<String>,
    /// As of rank 0's last heartbeat.
    pub shares: Vec<Share>,
    last_call: Option<u64>,
    someone_vanished: bool,
    mismatch: Option<Mismatch>,
}

impl Job {
    pub fn new(first: &Member, instance: u64, now: Duration) -> Self {
        Self {
            name: first.join.job.clone(),
            key: first.join.key.clone(),
            world_size: first.join.world_size,
            instance,
            is_resumed: first.resume.is_some(),
            is_superseded: false,
            created: now,
            members: BTreeMap::new(),
            terms: None,
            pool: None,
            refused_key: None,
            shares: Vec::new(),
            last_call: None,
            someone_vanished: false,
            mismatch: None,
        }
    }

    pub fn is_forming(&self) -> bool {
        self.terms.is_none()
    }

    /// An ending job no longer owns its name, so that it can be restarted at once.
    pub fn is_ending(&self) -> bool {
        self.last_call.is_some() || self.someone_vanished || self.is_superseded
    }

    /// Whether `member` says that it comes back to this run of this job.
    pub fn is_resumed_by(&self, member: &Member) -> bool {
        member.resume.is_some_and(|it| it.instance == self.instance) && member.join.key == self.key
    }

    /// New ranks find their job by its name, and ranks that resume by its instance alone.
    pub fn is_claimed_by(&self, member: &Member) -> bool {
        match self.is_resumed {
            true => self.is_resumed_by(member),
            false => member.resume.is_none() && member.join.job == self.name,
        }
    }

    /// The longest heartbeat timeout of its ranks' connections.
    pub fn heartbeat_timeout(&self) -> Duration {
        let requested = self.members.values().map(|it| it.heartbeat_timeout);
        let granted = self.terms.as_ref().map(|it| it.heartbeat_timeout);
        granted.or_else(|| requested.max()).unwrap_or(HEARTBEAT_TIMEOUT)
    }

    /// Who has not begun call `number`; joining is call 0.
    pub fn late_for(&self, number: u64) -> Vec<Rank> {
        let is_late = |rank: &Rank| match self.members.get(rank) {
            Some(member) => member.progress.started < number,
            None => self.is_forming(),
        };
        (0..self.world_size as u16).map(Rank).filter(is_late).collect()
    }

    /// Picks the switch or the ring for the whole job, and tells every rank.
    pub fn start(
        &mut self,
        job: JobId,
        epoch: Epoch,
        switches: &mut Switches,
        links: &mut Links,
    ) -> Result<(), Failure> {
        let terms = Terms::negotiate(&self.members)?;
        let plan = match terms.algorithm {
            Algorithm::Ring => Err(None),
            algorithm => {
                let insists = algorithm == Algorithm::Switch;
                match tree::plan(switches, job, epoch, &self.members, &terms.places, insists) {
                    Err(reason) if insists => {
                        let message =
                            format!("{reason} (SWITCHSUM_ALGORITHM=auto would use the ring)");
                        return Err(Failure::new(ErrorKind::NoRoom, message));
                    }
                    plan => plan.map_err(Some),
                }
            }
        };
        self.terms = Some(terms);
        self.grant(job, epoch, plan, switches, links);
        Ok(())
    }

    /// Whether it found no room, and can move onto the switch while it runs.
    pub fn waits_for_slots(&self) -> bool {
        let can_move = |terms: &Terms| terms.has_mesh() && terms.algorithm == Algorithm::Auto;
        self.pool.is_none() && !self.is_ending() && self.terms.as_ref().is_some_and(can_move)
    }

    /// Grants it slots, if there is room now.
    pub fn plan_again(
        &mut self,
        job: JobId,
        epoch: Epoch,
        switches: &mut Switches,
        links: &mut Links,
    ) {
        let Some(Terms { places, .. }) = &self.terms else { return };
        if let Ok(plan) = tree::plan(switches, job, epoch, &self.members, places, false) {
            self.grant(job, epoch, Ok(plan), switches, links);
        }
    }

    /// Tells the switches and the ranks the plan, or the ranks why there is none.
    fn grant(
        &mut self,
        job: JobId,
        epoch: Epoch,
        plan: Result<Plan, Option<String>>,
        switches: &Switches,
        links: &mut Links,
    ) {
        let terms = self.terms.as_ref().expect("the ranks have agreed");
        let (slots, lanes) =
            plan.as_ref().map_or((RING_SLOTS, RING_LANES), |it| (it.slots, it.lanes));
        let is_server = links.is_server && self.members.values().all(|it| it.path.len() == 1);
        let first_round = plan.as_ref().map_or(Round(0), |it| it.entries[0].1.first_round);
        // Each row travels ahead of the grants on the same connection, so no packet overtakes it.
        for (path, entry) in plan.iter().flat_map(|it| &it.entries) {
            links.deliver(path, Reply::Install(entry.clone()));
        }
        for (&rank, member) in self.members.iter().rev() {
            let address = |peer| tree::peer_address(switches, member, peer);
            let route = match &plan {
                Ok(plan) => Route::Switch {
                    name: switches[tree::above(&member.path)].name.clone(),
                    sender: plan.senders[&rank],
                },
                Err(fallback) => {
                    let next = address(&self.members[&Rank((rank.0 + 1) % self.world_size as u16)]);
                    Route::Ring { next, fallback: fallback.clone() }
                }
            };
            let admission = Admission {
                grant: Grant { job, epoch, slots, lanes, first_round, route },
                features: Some(terms.features.clone()),
                older: terms.older.clone(),
                heartbeat_timeout: terms.heartbeat_timeout,
                direct: terms.direct,
                instance: self.instance,
                peers: self.members.values().filter(|_| terms.has_mesh()).map(address).collect(),
                places: terms.places.clone(),
                is_auto: terms.algorithm == Algorithm::Auto && terms.has_mesh(),
                is_server,
                warning: plan.as_ref().ok().and_then(|it| it.shortage.clone()),
            };
            links.deliver(&member.path, FromController::Grant(admission));
        }
        self.pool = plan.ok().map(|plan| {
            let switches = plan.entries.into_iter().map(|(path, _)| path).collect();
            Pool { slots, lanes, switches }
        });
    }

    /// Tells all ranks, unless they already know of an end that is no later.
    pub fn stop(&mut self, stop: Stop, links: &mut Links) {
        match stop.last_call {
            Some(last) if self.last_call.is_some_and(|known| known <= last) => return,
            Some(last) => self.last_call = Some(last),
            None if self.someone_vanished => return,
            None => self.someone_vanished = true,
        }
        // Rank 0 hears last: it may host this controller, and exit on the news.
        for member in self.members.values().rev() {
            links.deliver(&member.path, Reply::Stop(stop.clone()));
        }
    }

    pub fn report_mismatch(&mut self, rank: Rank, number: u64, call: Call, links: &mut Links) {
        let deadline = links.now + MISMATCH_WAIT;
        let mismatch =
            self.mismatch.get_or_insert(Mismatch { number, calls: BTreeMap::new(), deadline });
        mismatch.calls.insert(rank, call);
        if mismatch.calls.len() == self.world_size {
            mismatch.deadline = links.now;
        }
        self.tick(links);
    }

    pub fn tick(&mut self, links: &mut Links) {
        if let Some(mut mismatch) = self.mismatch.take_if(|it| links.now >= it.deadline) {
            let last_call = mismatch.number.saturating_sub(1);
            // A rank whose result is still on its way has named its call in its heartbeats.
            for (&rank, member) in &self.members {
                if let Some(call) = member.progress.call
                    && member.progress.finished == last_call
                {
                    mismatch.calls.entry(rank).or_insert(call);
                }
            }
            let failure = explain::differing_calls(&mismatch.calls);
            self.stop(Stop { last_call: Some(last_call), failure }, links);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.mismatch.as_ref().map(|it| it.deadline)
    }
}
