//! What happens when a joining rank's claim conflicts with another.
//!
//! A conflict may be a restart that has overtaken the news of the old job's end. So a conflicting
//! claim is held until the rival either goes or proves to be alive.

use std::collections::BTreeSet;
use std::time::Duration;

use super::explain;
use super::job::{Job, Member};
use super::links::Links;
use super::message::Reply;
use super::root::Root;
use crate::failure::{ErrorKind, Failure};
use crate::limits::MAX_JOBS;
use crate::{JobId, Rank};

/// A little over a heartbeat. It also gathers the ranks that start at about the same time.
const HOLD: Duration = Duration::from_millis(1200);
const RECHECK: Duration = Duration::from_millis(200);
/// How long after a job failed to form its stragglers are still told why.
const REJECTION_LIFETIME: Duration = Duration::from_secs(10);

/// A claim that is not part of a job yet.
pub struct Held {
    pub member: Member,
    since: Duration,
    deadline: Duration,
}

impl Held {
    pub fn new(member: Member, now: Duration) -> Self {
        Self { member, since: now, deadline: now + HOLD }
    }

    /// Whether this claim has a say in `job`. One without the key has none.
    pub fn rivals(&self, job: &Job) -> bool {
        job.is_claimed_by(&self.member) && self.member.join.key == job.key
    }
}

/// Why a job failed to form, kept for those of its ranks that have yet to come.
pub struct Rejection {
    name: String,
    key: Option<String>,
    pub told: BTreeSet<Rank>,
    failure: Failure,
    expires: Duration,
}

impl Rejection {
    /// It names hosts and processes, so it is only for those who have the job's key.
    pub fn concerns(&self, name: &str, key: &Option<String>) -> bool {
        self.name == name && self.key == *key
    }
}

impl Root {
    pub(super) fn settle_conflicts(&mut self, links: &mut Links) {
        let now = links.now;
        while let Some(index) = self.held.iter().position(|it| now >= it.deadline) {
            let Some(id) = self.job_claimed_by(&self.held[index].member) else {
                self.admit(links);
                continue;
            };
            let (job, held) = (self.jobs.get_mut(&id).expect("just found"), &mut self.held[index]);
            let unproven = job.members.values().any(|it| it.heard <= held.since + RECHECK);
            if unproven && now < held.since + job.heartbeat_timeout() + HOLD {
                held.deadline = now + RECHECK;
            } else if job.is_forming() && held.rivals(job) {
                self.reject(id, links);
            } else {
                let member = self.held.remove(index).member;
                links.deliver(&member.path, Reply::Refused(turn_away(&member, job)));
            }
        }
        self.rejections.retain(|it| now < it.expires);
        while let Some((_, id, rejection)) = self.stragglers().find(|it| now >= it.0) {
            let failure = rejection.failure.clone();
            self.abort(id, &failure, links);
        }
    }

    /// Forming jobs that may be the rest of one that failed, and when to decide that they are.
    fn stragglers(&self) -> std::vec::IntoIter<(Duration, JobId, &Rejection)> {
        let found = self.rejections.iter().filter_map(|rejection| {
            let is_rest = |job: &Job| {
                job.is_forming() && !job.is_resumed && rejection.concerns(&job.name, &job.key)
            };
            let (&id, job) = self.jobs.iter().find(|(_, job)| is_rest(job))?;
            Some((job.created + 2 * HOLD, id, rejection))
        });
        found.collect::<Vec<_>>().into_iter()
    }

    /// Fails a forming job and all that contest it, since nobody can tell which claim is right.
    fn reject(&mut self, id: JobId, links: &mut Links) {
        let job = &self.jobs[&id];
        let rivals: Vec<_> = self.held.extract_if(.., |it| it.rivals(job)).collect();
        let claims: Vec<_> =
            job.members.values().chain(rivals.iter().map(|it| &it.member)).collect();
        let failure = explain::conflicting_claims(&claims);
        if self.rejections.len() < MAX_JOBS && !job.is_resumed {
            self.rejections.push(Rejection {
                name: job.name.clone(),
                key: job.key.clone(),
                told: claims.iter().map(|it| it.join.rank).collect(),
                failure: failure.clone(),
                expires: links.now + REJECTION_LIFETIME,
            });
        }
        for rival in rivals {
            links.deliver(&rival.member.path, Reply::Refused(failure.clone()));
        }
        self.abort(id, &failure, links);
    }

    pub(super) fn conflict_deadline(&self) -> Option<Duration> {
        self.held.iter().map(|it| it.deadline).chain(self.stragglers().map(|it| it.0)).min()
    }
}

/// Why one process is refused while the job goes on.
fn turn_away(member: &Member, job: &mut Job) -> Failure {
    if member.join.key != job.key {
        job.refused_key = Some(explain::refused_key(member));
        return Failure::new(
            ErrorKind::Refused,
            "a job of this name has another key; give all its ranks the same SWITCHSUM_KEY, or \
             choose another SWITCHSUM_JOB",
        );
    }
    let claims: Vec<_> = job.members.values().chain([member]).collect();
    let Failure { kind, message } = explain::conflicting_claims(&claims);
    Failure::new(kind, format!("a job of this name is already running, and {message}"))
}
