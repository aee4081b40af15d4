//! Ending a job from outside.

use std::net::SocketAddrV4;

use super::extended::Cancel;
use super::links::Links;
use super::message::{Connection, Reply};
use super::root::Root;
use super::tree::host_of;
use crate::failure::{ErrorKind, Failure, printable};

impl Root {
    /// Ends every job of the name that the sender has the right to end, and answers it.
    pub(super) fn cancel(
        &mut self,
        path: &[Connection],
        from: SocketAddrV4,
        cancel: &Cancel,
        links: &mut Links,
    ) {
        let is_admin = cancel.admin_key.is_some() && cancel.admin_key == self.admin_key;
        // The name as `status` shows it will do.
        let is_named = |name: &str| name == cancel.job || printable(name) == cancel.job;
        let is_allowed = |key: &Option<String>| is_admin || key.is_none() || *key == cancel.key;
        let named = || self.jobs.iter().filter(|(_, job)| is_named(&job.name));
        let ids: Vec<_> = named().filter(|it| is_allowed(&it.1.key)).map(|it| *it.0).collect();
        if ids.is_empty() {
            let reason = match (named().next(), &cancel.admin_key, &self.admin_key) {
                (None, ..) => "there is no job of this name; `switchsum status` lists the jobs",
                (_, Some(_), Some(_)) => "that is not the switch's admin key",
                (_, Some(_), None) => "the switch was started with no --admin-key",
                _ if cancel.key.is_some() => "the job has another key",
                _ => "the job has a key; give it with --key, or give the switch's --admin-key",
            };
            return links.refuse(path, reason);
        }
        let (pid, host) = (cancel.pid, host_of(&self.switches, path, *from.ip()));
        let message = format!("the job was cancelled by `switchsum cancel` (pid {pid} on {host})");
        let failure = Failure::new(ErrorKind::Aborted, message);
        for id in ids {
            let job = &self.jobs[&id];
            for held in self.held.extract_if(.., |it| it.rivals(job)) {
                links.deliver(&held.member.path, Reply::Refused(failure.clone()));
            }
            self.instances.cancel(job.instance, &failure);
            self.abort(id, &failure, links);
        }
        links.deliver(path, Reply::Bye);
        self.admit(links);
    }
}
