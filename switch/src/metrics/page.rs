//! The metrics as text.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use switchsum_protocol::control::{Counters, JobState, JobStatus, Status, SwitchStatus};
use switchsum_protocol::failure::printable;

/// What the switch's thread hands over for one scrape.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub name: String,
    pub counters: Counters,
    /// Only a root has one.
    pub status: Option<Status>,
}

type Labels = Vec<(&'static str, String)>;

pub(super) fn render(snapshot: &Snapshot) -> String {
    let mut registry = Registry::with_prefix("switchsum");
    let (switches, jobs) = match &snapshot.status {
        Some(status) => (&status.switches[..], &status.jobs[..]),
        None => (&[][..], &[][..]),
    };
    // A root's own counters are fresher than the copy in its status.
    let leaves = switches.iter().skip(1).map(|leaf| (&leaf.name, &leaf.counters));
    let [packets, drops] = [(); 2].map(|()| Family::<Labels, Counter>::default());
    for (name, counters) in [(&snapshot.name, &snapshot.counters)].into_iter().chain(leaves) {
        for (family, label, counts) in
            [(&packets, "kind", &counters.packets), (&drops, "reason", &counters.drops)]
        {
            for (key, &count) in counts {
                family
                    .get_or_create(&vec![("switch", name.clone()), (label, printable(key).into())])
                    .inc_by(count);
            }
        }
    }
    registry.register("packets", "Packets handled, by kind and direction", packets);
    registry.register("drops", "Packets dropped, by reason", drops);

    let mut gauge = |name, help, rows: Vec<(Labels, u64)>| {
        let family = Family::<Labels, Gauge>::default();
        // Of rows with one name, as after a restart, the last stands.
        for (labels, value) in rows {
            family.get_or_create(&labels).set(value as i64);
        }
        registry.register(name, help, family);
    };
    let by_switch = |value: fn(&SwitchStatus) -> usize| {
        switches.iter().map(|it| (vec![("switch", it.name.clone())], value(it) as u64)).collect()
    };
    let mut jobs: Vec<_> = jobs.iter().collect();
    jobs.sort_by_key(|job| (job.state != JobState::Ending, job.state == JobState::Running));
    // Prometheus keeps the label `job` for itself.
    let by_job = |value: fn(&JobStatus) -> u64| {
        jobs.iter().map(|it| (vec![("name", it.name.clone())], value(it))).collect()
    };
    if snapshot.status.is_some() {
        gauge("memory_bytes", "Lane registers", by_switch(|it| it.memory));
        gauge("memory_used_bytes", "Lane registers that jobs hold", by_switch(|it| it.memory_used));
        gauge(
            "jobs",
            "Jobs that are forming, running or ending",
            vec![(Vec::new(), jobs.len() as u64)],
        );
        gauge("job_world_size", "Ranks in the job", by_job(|it| it.world_size as u64));
        gauge("job_ranks", "Ranks that are connected", by_job(|it| it.ranks.len() as u64));
        gauge(
            "job_late_ranks",
            "Ranks that the job waits for",
            by_job(|it| it.waiting_for.len() as u64),
        );
        gauge("job_slots", "Slots that the job holds", by_job(|it| it.slots as u64));
        let calls = |it: &JobStatus| it.ranks.iter().map(|rank| rank.finished).min().unwrap_or(0);
        gauge("job_calls", "Calls that every connected rank has finished", by_job(calls));
    }
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}
