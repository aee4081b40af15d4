//! Which job a joining rank belongs to, and when a job starts.

use super::conflicts::Held;
use super::explain;
use super::extended::FromController;
use super::job::{Job, Member};
use super::links::Links;
use super::message::{Join, Reply};
use super::root::Root;
use super::tree::above;
use crate::JobId;
use crate::failure::Failure;
use crate::limits::{MAX_CONNECTIONS, MAX_JOBS, MAX_NAME_BYTES, MAX_RANKS, MIN_LANES, MIN_SLOTS};

fn validate(join: &Join) -> Result<(), String> {
    let Join { rank, world_size, .. } = join;
    if join.job.len() > MAX_NAME_BYTES {
        Err(format!("a job's name may have at most {MAX_NAME_BYTES} bytes"))
    } else if join.key.as_ref().is_some_and(|key| key.len() > MAX_NAME_BYTES) {
        Err(format!("a key's digest may have at most {MAX_NAME_BYTES} bytes"))
    } else if *world_size > MAX_RANKS {
        Err(format!("a job may have at most {MAX_RANKS} ranks, not {world_size}"))
    } else if usize::from(rank.0) >= *world_size {
        Err(format!("rank {rank} is outside a world of {world_size}"))
    } else if join.slots < MIN_SLOTS || join.lanes < MIN_LANES {
        Err(format!("a job needs at least {MIN_SLOTS} slots of {MIN_LANES} lanes"))
    } else {
        Ok(())
    }
}

impl Root {
    pub(super) fn job_claimed_by(&self, member: &Member) -> Option<JobId> {
        let found = self.jobs.iter().find(|(_, job)| job.is_claimed_by(member) && !job.is_ending());
        found.map(|(&id, _)| id)
    }

    pub(super) fn join(&mut self, member: Member, links: &mut Links) {
        if let Err(reason) = validate(&member.join) {
            return links.refuse(&member.path, reason);
        }
        if self.held.len() >= MAX_CONNECTIONS || !self.switches.contains_key(above(&member.path)) {
            return links.refuse(&member.path, "the switch cannot take this rank now");
        }
        if member.resume.is_some() {
            self.supersede(&member, links);
        } else {
            // A rank that has heard a rejection and comes again means that the job was restarted.
            let Join { job, key, rank, .. } = &member.join;
            self.rejections.retain(|it| !(it.concerns(job, key) && it.told.contains(rank)));
        }
        self.held.push(Held::new(member, links.now));
        self.admit(links);
    }

    /// A rank that resumes has given up its earlier connection, though we may not have noticed.
    fn supersede(&mut self, member: &Member, links: &mut Links) {
        let mut earlier = None;
        for job in self.jobs.values_mut().filter(|job| job.is_resumed_by(member)) {
            match job.is_forming() {
                true => earlier = job.members.remove(&member.join.rank),
                false => job.is_superseded = true,
            }
        }
        if let Some(earlier) = earlier {
            self.ranks.remove(&earlier.path);
            links.refuse(&earlier.path, "this rank has joined again on another connection");
            self.jobs.retain(|_, job| !job.members.is_empty());
        }
    }

    /// Adds every held rank that conflicts with nobody to its job, starts the jobs that are then
    /// whole, and hands out any memory that was freed.
    pub(super) fn admit(&mut self, links: &mut Links) {
        if links.is_shut_down() {
            return;
        }
        self.plan_again(links);
        for held in std::mem::take(&mut self.held) {
            if let Some(Err(failure)) = held.member.resume.map(|it| self.instances.check(it)) {
                links.deliver(&held.member.path, Reply::Refused(failure));
                continue;
            }
            let id = match self.find_or_create(&held.member, links) {
                Ok(id) => id,
                Err(reason) => {
                    links.refuse(&held.member.path, reason);
                    continue;
                }
            };
            let (job, join) = (self.jobs.get_mut(&id).expect("just found"), &held.member.join);
            if job.key != join.key
                || job.world_size != join.world_size
                || job.members.contains_key(&join.rank)
            {
                self.held.push(held);
                continue;
            }
            let path = held.member.path.clone();
            self.ranks.insert(path.clone(), (id, join.rank));
            job.members.insert(join.rank, held.member);
            links.deliver(&path, self.waiting_to_form(id));
        }
        let is_ready = |job: &Job| {
            job.is_forming()
                && job.members.len() == job.world_size
                && !self.held.iter().any(|it| it.rivals(job))
        };
        let ready: Vec<_> = self.jobs.iter().filter(|it| is_ready(it.1)).map(|it| *it.0).collect();
        for id in ready {
            if let Err(failure) = self.start(id, links) {
                self.abort(id, &failure, links);
            }
        }
    }

    fn find_or_create(&mut self, member: &Member, links: &Links) -> Result<JobId, String> {
        let claimed = self.job_claimed_by(member);
        let (host, limit) = (member.host, self.jobs_per_host);
        // A job that resumes does not count twice.
        let others = self.jobs.iter().filter(|&(&id, job)| {
            Some(id) != claimed
                && !job.is_resumed_by(member)
                && job.members.values().any(|it| it.host == host)
        });
        if limit < MAX_JOBS && others.count() >= limit {
            return Err(format!(
                "host {host} is at the switch's limit of {limit} jobs a host; end one with \
                 `switchsum cancel`, or raise the switch's --jobs-per-host"
            ));
        }
        if let Some(id) = claimed {
            return Ok(id);
        }
        let free = (0..MAX_JOBS as u16).map(JobId).find(|id| !self.jobs.contains_key(id));
        let id = free.ok_or_else(|| {
            format!(
                "the switch is at its limit of {MAX_JOBS} jobs; end one with `switchsum cancel`"
            )
        })?;
        let instance = member.resume.map_or_else(|| self.next_instance(), |it| it.instance);
        self.jobs.insert(id, Job::new(member, instance, links.now));
        Ok(id)
    }

    fn start(&mut self, id: JobId, links: &mut Links) -> Result<(), Failure> {
        let epoch = self.next_epoch();
        let Some(job) = self.jobs.get_mut(&id) else { return Ok(()) };
        if !job.is_resumed {
            self.rejections.retain(|it| !it.concerns(&job.name, &job.key));
        }
        job.start(id, epoch, &mut self.switches, links)?;
        let whole = job.members.values().find_map(|it| it.resume?.half_of);
        self.instances.grant(job.instance, whole);
        // The other half may be forming at the same time.
        let forming = self.jobs.iter().filter(|(_, job)| whole.is_some() && job.is_forming());
        let refused = forming.filter_map(|(&id, job)| {
            let mut resumes = job.members.values().filter_map(|it| it.resume);
            Some((id, resumes.find_map(|it| self.instances.check(it).err())?))
        });
        for (id, failure) in refused.collect::<Vec<_>>() {
            self.abort(id, &failure, links);
        }
        Ok(())
    }

    /// Offers freed memory to the running jobs that can move onto the switch, oldest first.
    fn plan_again(&mut self, links: &mut Links) {
        if !std::mem::take(&mut self.memory_was_freed) {
            return;
        }
        let waiting = self.jobs.iter().filter(|(_, job)| job.waits_for_slots());
        let mut waiting: Vec<_> = waiting.map(|(&id, job)| (job.created, id)).collect();
        waiting.sort_unstable();
        for (_, id) in waiting {
            let epoch = self.next_epoch();
            let job = self.jobs.get_mut(&id).expect("just found");
            job.plan_again(id, epoch, &mut self.switches, links);
        }
    }

    /// Whom a forming job waits for, and what may be keeping them.
    pub(super) fn waiting_to_form(&self, id: JobId) -> FromController {
        let job = &self.jobs[&id];
        let is_new = |job: &Job| job.is_forming() && !job.is_resumed;
        let others = self.jobs.values().filter(|it| is_new(job) && is_new(it));
        let similar = explain::similar_jobs(&job.name, others.map(|it| &it.name[..]));
        let notes = job.refused_key.iter().cloned().chain(similar).collect();
        FromController::Waiting { number: 0, late: job.late_for(0), notes }
    }
}
