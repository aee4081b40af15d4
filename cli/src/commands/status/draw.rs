//! A status as text for people.

use std::collections::BTreeMap;

use switchsum_protocol::call::Collective;
use switchsum_protocol::control::{
    JobReport, JobState, JobStatus, RankStatus, Report, Share, SwitchStatus,
};
use switchsum_protocol::failure::{name_ranks, printable};

pub fn status(status: &Report) -> String {
    let mut lines = Vec::new();
    for switch in &status.switches {
        let parent = switch.parent.and_then(|index| status.switches.get(index));
        let under = parent.map(|it| format!(", under {}", printable(&it.name))).unwrap_or_default();
        lines.push(format!("switch {}{under}", printable(&switch.name)));
        lines.push(format!(
            "  memory   {} of {} in use",
            size(switch.memory_used),
            size(switch.memory)
        ));
        lines.push(format!("  packets  {}", counts(&switch.counters.packets)));
        lines.push(format!("  drops    {}", counts(&switch.counters.drops)));
        lines.push(String::new());
    }
    for job in &status.jobs {
        draw_job(job, &status.switches, &mut lines);
        lines.push(String::new());
    }
    if status.jobs.is_empty() {
        lines.push("no jobs\n".into());
    }
    lines.join("\n")
}

fn size(bytes: usize) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(3);
    let number = format!("{:.1}", bytes as f64 / f64::from(1 << (10 * power)));
    format!("{} {}", number.trim_end_matches(".0"), ["B", "KiB", "MiB", "GiB"][power as usize])
}

fn counts(counts: &BTreeMap<String, u64>) -> String {
    let seen = counts.iter().filter(|&(_, &count)| count > 0);
    let seen: Vec<_> = seen.map(|(name, count)| format!("{} {count}", printable(name))).collect();
    if seen.is_empty() { "none".into() } else { seen.join(", ") }
}

fn draw_job(
    JobReport { status: job, path, shares, .. }: &JobReport,
    switches: &[SwitchStatus],
    lines: &mut Vec<String>,
) {
    let state = match job.state {
        JobState::Forming => "forming",
        JobState::Running => "running",
        JobState::Ending => "ending",
    };
    let how = match path.as_deref() {
        Some("switch") => format!(", path switch, {} slots of {} lanes", job.slots, job.lanes),
        Some(path) => format!(", path {}", printable(path)),
        None => String::new(),
    };
    let (name, id, ranks, world_size) =
        (printable(&job.name), job.id, job.ranks.len(), job.world_size);
    lines.push(format!("job \"{name}\" (id {id}): {state}, {ranks} of {world_size} ranks{how}"));
    if !job.waiting_for.is_empty() {
        let to = if job.state == JobState::Forming { " to join" } else { "" };
        lines.push(format!("  waiting for {}{to}", name_ranks(job.waiting_for.iter().copied())));
    }
    for (index, Share { switch, share, .. }) in shares.iter().enumerate() {
        let (label, who) =
            (if index == 0 { "shares" } else { "" }, switch.as_deref().unwrap_or("the ranks"));
        lines.push(format!("  {label:6} {:3.0}%  {}", 100.0 * share, printable(who)));
    }
    // A job that holds no slots has no tree of its own: show how its ranks reach the root.
    let top = job.tree.first().copied().unwrap_or(0);
    let tree = Tree { job, switches };
    if let Some(switch) = switches.get(top) {
        lines.push(format!("  {}", printable(&switch.name)));
        tree.draw_below(top, "  ", lines);
    }
}

struct Tree<'a> {
    job: &'a JobStatus,
    switches: &'a [SwitchStatus],
}

impl Tree<'_> {
    /// Leaves come after their parents, so even a false status holds no cycle to follow.
    fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        let later = parent + 1..self.switches.len();
        later.filter(move |&index| self.switches[index].parent == Some(parent))
    }

    fn takes_part(&self, switch: usize) -> bool {
        self.job.tree.contains(&switch)
            || self.job.ranks.iter().any(|rank| rank.switch == switch)
            || self.children(switch).any(|child| self.takes_part(child))
    }

    fn draw_below(&self, switch: usize, indent: &str, lines: &mut Vec<String>) {
        let ranks = self.job.ranks.iter().filter(|rank| rank.switch == switch);
        let leaves = self.children(switch).filter(|&leaf| self.takes_part(leaf));
        let ranks = ranks.map(|rank| (self.describe(rank), None));
        let leaves =
            leaves.map(|leaf| (printable(&self.switches[leaf].name).into_owned(), Some(leaf)));
        let mut branches = ranks.chain(leaves).peekable();
        while let Some((label, leaf)) = branches.next() {
            let (fork, trunk) =
                if branches.peek().is_some() { ("├─", "│ ") } else { ("└─", "  ") };
            lines.push(format!("{indent}{fork} {label}"));
            if let Some(leaf) = leaf {
                self.draw_below(leaf, &format!("{indent}{trunk} "), lines);
            }
        }
    }

    fn describe(&self, rank: &RankStatus) -> String {
        let number = rank.finished.saturating_add(1);
        let doing = match (rank.call, rank.finished) {
            (Some(call), _) if call.collective == Collective::Barrier => {
                format!("in barrier #{number}")
            }
            (Some(call), _) => {
                format!("in {} #{number} of {} x {}", call.collective, call.count, call.data_type)
            }
            (None, 0) => "no call yet".into(),
            (None, finished) => format!("finished call #{finished}"),
        };
        let late = if self.job.waiting_for.contains(&rank.rank) { "  <- late" } else { "" };
        let width = self.job.world_size.saturating_sub(1).to_string().len();
        format!("rank {:<width$}  {}  pid {}  {doing}{late}", rank.rank, rank.address, rank.pid)
    }
}
