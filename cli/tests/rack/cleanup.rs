//! However a `run` ends, nothing of its rack is left.

use std::process::Command;

use rustix::process::Signal;

use crate::support::{Background, Ran, eventually, lacks_namespaces, script};

/// Each rank leaves a process that has its own session and no parent, and ignores signals.
pub const STUBBORN: &str = "trap '' INT TERM HUP; (setsid sleep 601 &); echo; exec sleep 600";

/// Kills a `run` of two [`STUBBORN`] ranks, and checks that all it made goes with it.
pub fn assert_sigkill_leaves_nothing(command: &mut Command) {
    let rack = Background::start(command, 2);
    let orphans =
        || rack.processes().iter().filter(|(_, command)| command.starts_with("sleep 601")).count();
    eventually("both orphans run", || orphans() == 2);
    let socket = format!("/{}\n", rack.id());
    let listens =
        || String::from_utf8_lossy(&std::fs::read("/proc/net/unix").unwrap()).contains(&socket);
    assert!(listens());
    rack.signal(Signal::KILL);
    eventually("no process is left", || rack.processes().is_empty());
    eventually("the rack's socket has gone", || !listens());
}

#[test]
fn sigkill_of_run_leaves_nothing_and_the_same_job_starts_again_at_once() {
    if lacks_namespaces() {
        return;
    }
    // A namespace with no process lives on only through a mount, or an interface would show it.
    let system = || {
        let interfaces = std::fs::read_dir("/sys/class/net").unwrap().count();
        let files = ["/proc/self/mountinfo", "/etc/hosts"]
            .map(|file| std::fs::read_to_string(file).unwrap());
        (interfaces, files)
    };
    let (before, run) = (system(), "run -n 2 --racks 2 --rate 1gbit --loss 0.01");
    assert_sigkill_leaves_nothing(&mut script(run, STUBBORN));
    assert_eq!(system(), before);
    assert_eq!(Ran::of(&mut script(run, "echo $RANK")).lines(), ["0", "1"]);
}

#[test]
fn what_ranks_leave_running_has_gone_when_run_returns() {
    let mut rack =
        Background::start(&mut script("run -n 2", "(setsid sleep 600 >/dev/null 2>&1 &); echo"), 2);
    assert_eq!(rack.wait().code, Some(0));
    assert_eq!(rack.processes(), []);
}

#[test]
fn ctrl_c_reaches_every_rank_and_ends_the_run() {
    let ranks = "trap 'echo stopped $RANK; exit' INT; echo; while :; do sleep 1; done";
    let mut rack = Background::start(&mut script("run -n 2", ranks), 2);
    rack.signal(Signal::INT);
    let ran = rack.wait();
    ran.assert_failed(130, "interrupted");
    assert!(ran.stdout.contains("stopped 0") && ran.stdout.contains("stopped 1"), "{ran:#?}");
    assert!(!ran.stderr.contains("killing"), "{ran:#?}");
}

#[test]
fn ranks_that_ignore_sigterm_are_killed() {
    let mut rack = Background::start(&mut script("run -n 2", STUBBORN), 2);
    rack.signal(Signal::TERM);
    rack.wait().assert_failed(143, "killing the ranks that still run: 0, 1");
    assert_eq!(rack.processes(), []);
}
