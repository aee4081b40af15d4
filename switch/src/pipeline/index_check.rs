//! Stage `index_check`: keeps a job inside its own pool.

use switchsum_protocol::wire::Header;

use super::job_table::Job;
use crate::DropReason;

/// The packet's slot.
#[inline]
pub(super) fn apply(job: &Job, header: &Header) -> Result<usize, DropReason> {
    let slot = usize::from(header.slot.0);
    (slot < job.slots).then_some(slot).ok_or(DropReason::BadSlot)
}
