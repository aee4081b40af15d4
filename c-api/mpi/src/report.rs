//! What the library tells the user, and the counts for `SWITCHSUM_MPI_REPORT`.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use switchsum::Collective;

#[derive(Default)]
struct Counts {
    taken: AtomicUsize,
    bytes: AtomicUsize,
    in_rank_order: AtomicUsize,
    passed: AtomicUsize,
}

fn counts(collective: Collective) -> &'static Counts {
    static COUNTS: std::sync::OnceLock<[Counts; Collective::ALL.len()]> =
        std::sync::OnceLock::new();
    &COUNTS.get_or_init(Default::default)[collective as usize]
}

/// Of the call's `bytes`, `in_rank_order` were summed in floating point.
pub fn count_taken(collective: Collective, bytes: usize, in_rank_order: usize) {
    let counts = counts(collective);
    counts.taken.fetch_add(1, Relaxed);
    counts.bytes.fetch_add(bytes, Relaxed);
    counts.in_rank_order.fetch_add(in_rank_order, Relaxed);
}

pub fn count_passed(collective: Collective) {
    counts(collective).passed.fetch_add(1, Relaxed);
}

/// In one write, so that the lines of ranks do not interleave. Unlike `eprint!`, it cannot panic.
pub fn say(lines: &str) {
    let _ = std::io::stderr().write_all(lines.as_bytes());
}

pub fn table() -> String {
    let row = |name: &str, [a, b, c, d]: [&dyn std::fmt::Display; 4]| {
        format!("switchsum: {name:<14} {a:>10} {b:>14} {c:>19} {d:>11}\n")
    };
    let mut table =
        row("on rank 0", [&"taken over", &"their bytes", &"bytes in rank order", &"left to MPI"]);
    for &collective in Collective::ALL {
        let Counts { taken, bytes, in_rank_order, passed } = counts(collective);
        let [a, b, c, d] = [taken, bytes, in_rank_order, passed].map(|it| it.load(Relaxed));
        table += &row(collective.name(), [&a, &b, &c, &d]);
    }
    table
}
