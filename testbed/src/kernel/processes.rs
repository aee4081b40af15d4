//! This process's descendants, as `/proc` lists them.

use std::fs::{self, File};

use rustix::process::{Pid, Signal};

/// Ids are those of `/proc`, which in a container may belong to an outer PID namespace.
#[derive(Clone, Copy)]
pub struct Process {
    pub id: Pid,
    parent: i32,
    group: i32,
    /// The signals that it has handlers for.
    caught: u64,
    pub is_child: bool,
    pub is_in_our_group: bool,
}

impl Process {
    fn read(name: &str) -> Option<Self> {
        let stat = fs::read(format!("/proc/{name}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The second field is the name, in brackets, which may hold anything. Fields count from 1.
        let rest: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let field = |number: usize| rest.get(number - 3);
        Some(Self {
            id: Pid::from_raw(stat.split_once(' ')?.0.parse().ok()?)?,
            parent: field(4)?.parse().ok()?,
            group: field(5)?.parse().ok()?,
            caught: field(34)?.parse().ok()?,
            is_child: false,
            is_in_our_group: false,
        })
    }

    pub fn catches(&self, signal: i32) -> bool {
        self.caught >> (signal - 1) & 1 != 0
    }

    pub fn signal(&self, signal: Signal) {
        // The folder names the process whichever PID namespace `/proc` shows.
        if let Ok(folder) = File::open(format!("/proc/{}", self.id.as_raw_nonzero())) {
            let _ = rustix::process::pidfd_send_signal(folder, signal);
        }
    }
}

/// Parents come before their children.
pub fn descendants() -> Vec<Process> {
    let Some(us) = Process::read("self") else { return Vec::new() };
    let names = fs::read_dir("/proc").into_iter().flatten().flatten();
    let names = names.filter_map(|entry| entry.file_name().into_string().ok());
    let numbered = names.filter(|name| name.parse::<u32>().is_ok());
    let all: Vec<_> = numbered.filter_map(|name| Process::read(&name)).collect();
    let (mut found, mut next) = (vec![us], 0);
    while let Some(parent) = found.get(next).map(|process| process.id.as_raw_nonzero().get()) {
        found.extend(all.iter().filter(|process| process.parent == parent).map(|process| {
            Process { is_child: next == 0, is_in_our_group: process.group == us.group, ..*process }
        }));
        next += 1;
    }
    found.split_off(1)
}
