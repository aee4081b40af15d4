//! The runs of jobs that this controller has granted, for ranks that come back to one.

use std::collections::VecDeque;

use super::extended::Resume;
use crate::failure::{ErrorKind, Failure};
use crate::limits::MAX_REMEMBERED_JOBS;

struct Record {
    instance: u64,
    /// The one half of it that was let go on.
    half: Option<u64>,
    cancelled: Option<Failure>,
}

/// The least recently granted comes first.
#[derive(Default)]
pub struct Instances(VecDeque<Record>);

impl Instances {
    fn find(&self, instance: u64) -> Option<&Record> {
        self.0.iter().rfind(|it| it.instance == instance)
    }

    /// Moves the record to the back, or makes it there.
    fn touch(&mut self, instance: u64) -> &mut Record {
        let known = self.0.iter().rposition(|it| it.instance == instance);
        let known = known.and_then(|index| self.0.remove(index));
        self.0.push_back(known.unwrap_or(Record { instance, half: None, cancelled: None }));
        self.0.back_mut().expect("just pushed")
    }

    pub fn grant(&mut self, instance: u64, half_of: Option<u64>) {
        self.touch(instance);
        if let Some(whole) = half_of {
            self.touch(whole).half = Some(instance);
        }
    }

    /// Notes a job's end, and forgets the oldest that are not `running` once there are too many.
    pub fn end(&mut self, instance: u64, running: impl Fn(u64) -> bool) {
        self.touch(instance);
        while self.0.len() > MAX_REMEMBERED_JOBS
            && let Some(oldest) = self.0.iter().position(|it| !running(it.instance))
        {
            self.0.remove(oldest);
        }
    }

    pub fn cancel(&mut self, instance: u64, failure: &Failure) {
        if let Some(record) = self.0.iter_mut().rfind(|it| it.instance == instance) {
            record.cancelled = Some(failure.clone());
        }
    }

    /// Why ranks may not resume as they ask, if so.
    pub fn check(&self, Resume { instance, half_of }: Resume) -> Result<(), Failure> {
        let mut records = [Some(instance), half_of].into_iter().filter_map(|it| self.find(it?));
        if let Some(failure) = records.find_map(|it| it.cancelled.clone()) {
            return Err(failure);
        }
        let reason = match half_of.map(|whole| self.find(whole)) {
            Some(None) => {
                "the controller has no record of the job, as after a restart, so the other half \
                 may be running"
            }
            Some(Some(whole)) if whole.half.is_some_and(|half| half != instance) => {
                "the controller has let the other half go on"
            }
            _ => return Ok(()),
        };
        let message = format!("only half of the job's ranks are left, and {reason}");
        Err(Failure::new(ErrorKind::Refused, message))
    }
}
