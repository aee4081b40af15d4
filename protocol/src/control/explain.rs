//! The words for disagreements and losses.

use std::collections::BTreeMap;
use std::time::Duration;

use super::job::Member;
use super::message::Loss;
use crate::Rank;
use crate::call::{Call, Collective};
use crate::failure::{ErrorKind, Failure, tabulate};

/// Names the first thing in which the ranks' calls differ.
pub(crate) fn differing_calls(calls: &BTreeMap<Rank, Call>) -> Failure {
    type Show = fn(&Call) -> String;
    let tensor: Show = |call| format!("{} x {}", call.count, call.data_type);
    let collective: Show = |call| call.collective.to_string();
    let root: Show = |call| call.root.map(|root| format!("root {root}")).unwrap_or_default();
    let op: Show = |call| call.reduction.map(|it| it.op.to_string()).unwrap_or_default();
    let operation: Show = |call| match call.reduction {
        Some(it) if it.precise => format!("{}, precise", it.op),
        Some(it) => it.op.to_string(),
        None => String::new(),
    };
    let bits: Show = |call| format!("{} bits", call.packed_bits().unwrap_or_default());
    let aspects: [(&str, Show, Show); 7] = [
        ("the collective", collective, collective),
        ("the type", |call| call.data_type.to_string(), tensor),
        ("the length", |call| call.count.to_string(), tensor),
        ("the operation", op, op),
        ("the operation", operation, operation),
        ("the width", bits, bits),
        ("the root", root, root),
    ];
    let differs = |key: Show| {
        let mut keys = calls.values().map(key);
        keys.next().is_some_and(|first| keys.any(|other| other != first))
    };
    let (what, show) = match aspects.into_iter().find(|(_, key, _)| differs(*key)) {
        Some((what, _, show)) => (what, show),
        None => ("this call, and those that differ did not say how", whole_call as Show),
    };
    let table = tabulate(calls.iter().map(|(&rank, call)| (rank, show(call))));
    Failure::new(ErrorKind::Mismatch, format!("ranks disagree on {what}{table}"))
}

fn whole_call(call: &Call) -> String {
    match call.collective {
        Collective::Barrier => call.collective.to_string(),
        _ => format!("{} of {} x {}", call.collective, call.count, call.data_type),
    }
}

/// Says why processes that gave one job name cannot be one job.
pub(super) fn conflicting_claims(claims: &[&Member]) -> Failure {
    let world_size = claims.first().map(|it| it.join.world_size);
    if claims.iter().any(|it| Some(it.join.world_size) != world_size) {
        let table =
            tabulate(claims.iter().map(|it| (it.join.rank, it.join.world_size.to_string())));
        let message =
            format!("ranks disagree on the world size; give all the same WORLD_SIZE{table}");
        return Failure::new(ErrorKind::Mismatch, message);
    }
    let mut by_rank = BTreeMap::<Rank, Vec<String>>::new();
    for claim in claims {
        by_rank.entry(claim.join.rank).or_default().push(claim.process());
    }
    let (rank, mut processes) =
        by_rank.into_iter().find(|(_, it)| it.len() > 1).unwrap_or_default();
    processes.truncate(2);
    let message = format!(
        "two processes claim rank {rank}: {}; give each process its own RANK, and each job its \
         own SWITCHSUM_JOB",
        processes.join(" and ")
    );
    Failure::new(ErrorKind::Mismatch, message)
}

/// What became of the far end of a connection with this heartbeat `timeout`, to follow its name.
pub(super) fn fate(how: Loss, timeout: Duration) -> String {
    match how {
        Loss::Closed => "died: its connection closed unexpectedly".into(),
        Loss::Silent => format!(
            "has been silent for {} s: it is stopped, or its host or link is down",
            timeout.as_secs_f64()
        ),
        Loss::Garbled => "sent a control message that is not valid".into(),
    }
}

pub(super) fn lost_rank(member: &Member, fate: &str) -> Failure {
    let (rank, process) = (member.join.rank, member.process());
    let message = format!("rank {rank} ({process}) {fate}; see that rank's output");
    Failure::new(ErrorKind::RankLost, message)
}

/// Tells a forming job of a process that gave its name with another key.
pub(super) fn refused_key(member: &Member) -> String {
    format!(
        "rank {} ({}) was refused because it has another key; give all ranks the same SWITCHSUM_KEY",
        member.join.rank,
        member.process()
    )
}

/// Tells the forming job `name` of those among `others` that its missing ranks may have joined.
pub(super) fn similar_jobs<'a>(
    name: &str,
    others: impl Iterator<Item = &'a str>,
) -> Option<String> {
    const MOST_NAMES: usize = 4;
    let is_similar =
        |other: &&str| *other != name && stems(other).any(|a| stems(name).any(|b| a == b));
    let names: Vec<_> =
        others.filter(is_similar).take(MOST_NAMES).map(|it| format!("{it:?}")).collect();
    (!names.is_empty()).then(|| {
        format!(
            "this job is named {name:?}, and other ranks are waiting under {}; if they belong to \
             it, give all ranks the same SWITCHSUM_JOB, which ranks of mixed versions always need",
            names.join(", ")
        )
    })
}

/// What a derived name may have been made from. It is `STEM@QUALIFIER`, or from a rank that knows
/// of no features, `STEM` or `STEM.RESTARTS`.
fn stems(name: &str) -> impl Iterator<Item = &str> {
    let counted = name.rsplit_once('.').filter(|(_, count)| count.parse::<u32>().is_ok());
    match name.rsplit_once('@') {
        Some((stem, _)) => [Some(stem), None],
        None => [Some(name), counted.map(|(stem, _)| stem)],
    }
    .into_iter()
    .flatten()
}

/// What the others hear when they wait for a rank that came to its end.
pub(crate) fn early_exit(rank: Rank, finished: u64) -> Failure {
    let calls = if finished == 1 { "call" } else { "calls" };
    let message = format!(
        "rank {rank} exited after {finished} {calls} and will not make this one; every rank must \
         make the same calls"
    );
    Failure::new(ErrorKind::RankLost, message)
}
