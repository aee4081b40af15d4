//! Stage `bitmap`: decides from who is counted what the packet sets off.

use switchsum_protocol::slot::{SlotCopy, Stage};

use super::job_table::Job;
use super::round_tag::Event;
use crate::DropReason;

/// What to send.
#[derive(Clone, Copy)]
pub(super) enum Response {
    Nothing,
    ResultToAll,
    ResultToSender,
    SendUp,
    Missing,
    Counted,
    CountedAndProbeParent,
}

#[inline]
pub(super) fn apply<const BITS: u32>(
    job: &Job,
    copy: &SlotCopy<BITS>,
    event: Event,
) -> Result<Response, DropReason> {
    Ok(match (event, copy.stage(job.full, job.parent.is_some())) {
        (Event::First | Event::Merge(_), Stage::Filling) => Response::Nothing,
        (Event::First | Event::Merge(_), Stage::Final) => Response::ResultToAll,
        (Event::First | Event::Merge(_) | Event::Repeat, Stage::SentUp) => Response::SendUp,
        (Event::Repeat, Stage::Filling) => return Err(DropReason::Duplicate),
        (Event::Repeat | Event::Probe { counted: true }, Stage::Final) => Response::ResultToSender,
        (Event::Probe { counted: false }, _) => Response::Missing,
        (Event::Probe { counted: true }, Stage::Filling) => Response::Counted,
        (Event::Probe { counted: true }, Stage::SentUp) => Response::CountedAndProbeParent,
        (Event::ParentResult, _) => Response::ResultToAll,
        (Event::ParentCounted, _) => Response::Nothing,
        (Event::ParentMissing, _) => Response::SendUp,
    })
}
