//! Every process in a rack: starting, signalling, reaping and ending them.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::CapabilitySet;
use tokio::signal::unix::SignalKind;
use tokio::sync::oneshot;

use crate::error::{Context, Result};
use crate::kernel::namespace::{self, Namespace};
use crate::kernel::processes::{Process, descendants};
use crate::kernel::signal::take_pending;
use crate::message::Exit;

/// How long a switch has to finish its capture file.
const SWITCH_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Switch,
    Rank,
    /// Rank 0, when it reads the owner's terminal. It stays in the process group of the owner and the
    /// init, so the kernel stops it on Ctrl-Z and when it reads from the background.
    RankOnTerminal,
    /// Started by `exec`.
    Exec,
}

impl Role {
    pub fn is_rank(self) -> bool {
        matches!(self, Self::Rank | Self::RankOnTerminal)
    }
}

pub struct Child {
    pub pid: Pid,
    exit: oneshot::Receiver<Exit>,
}

impl Child {
    /// Tasks that wait here wake in the order in which their children were reaped.
    pub async fn ended(&mut self) -> Exit {
        (&mut self.exit).await.expect("a child leaves the table only with its exit")
    }
}

pub struct Children {
    running: RefCell<HashMap<Pid, (Role, oneshot::Sender<Exit>)>>,
}

impl Children {
    /// Makes this process adopt the orphans that its children leave.
    pub fn new() -> Result<(Rc<Self>, Reaper)> {
        process::set_child_subreaper(Some(process::getpid())).to("adopt orphans")?;
        let ends = tokio::signal::unix::signal(SignalKind::child()).to("catch SIGCHLD")?;
        let children = Rc::new(Self { running: RefCell::default() });
        Ok((children.clone(), Reaper { children, ends }))
    }

    pub fn spawn(
        &self,
        mut command: Command,
        host: Option<Arc<Namespace>>,
        role: Role,
    ) -> io::Result<Child> {
        let keep = match role.is_rank() {
            true => CapabilitySet::empty(),
            false => CapabilitySet::NET_ADMIN | CapabilitySet::NET_RAW,
        };
        namespace::confine(&mut command, host, keep, role == Role::RankOnTerminal);
        let (pid, (report, exit)) = (Pid::from_child(&command.spawn()?), oneshot::channel());
        self.running.borrow_mut().insert(pid, (role, report));
        Ok(Child { pid, exit })
    }

    /// Signals the process groups of the chosen children, as a terminal would.
    pub fn signal(&self, signal: Signal, chosen: impl Fn(Pid, Role) -> bool) {
        for (&pid, &(role, _)) in self.running.borrow().iter() {
            if !chosen(pid, role) {
                continue;
            }
            if role != Role::RankOnTerminal {
                let _ = process::kill_process_group(pid, signal);
            } else if !take_pending(signal.as_raw()) {
                // Had the signal been sent to its whole group, we would have got it too.
                let _ = process::kill_process(pid, signal);
                let is_below = |it: &Process| it.is_in_our_group && !it.is_child;
                descendants().into_iter().filter(is_below).for_each(|it| it.signal(signal));
            }
        }
    }

    /// Stops every descendant, whatever its group, since the owner got `cause`.
    pub fn stop_all(&self, cause: i32) {
        // One that is handling the same signal would stop itself again after it is continued.
        let group_got_it = take_pending(cause);
        let stops_itself = |it: &Process| group_got_it && it.is_in_our_group && it.catches(cause);
        // A process may fork before it stops, so look until there is no new one.
        let mut stopped = HashSet::new();
        loop {
            let mut found = descendants();
            found.retain(|it| !stops_itself(it) && stopped.insert(it.id));
            if found.is_empty() {
                return;
            }
            found.iter().for_each(|it| it.signal(Signal::STOP));
        }
    }

    pub fn continue_all(&self) {
        // Children first, so that no parent sees its child stopped.
        descendants().iter().rev().for_each(|it| it.signal(Signal::CONT));
    }
}

/// Collects the exits of all of this process's children.
pub struct Reaper {
    children: Rc<Children>,
    ends: tokio::signal::unix::Signal,
}

impl Reaper {
    pub async fn run(&mut self) {
        loop {
            self.reap_next().await;
        }
    }

    async fn reap_next(&mut self) {
        self.ends.recv().await;
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            let exited = Exit::Status(status.exit_status().unwrap_or(0) as u8);
            if let Some((_, report)) = self.children.running.borrow_mut().remove(&pid) {
                let _ = report.send(status.terminating_signal().map_or(exited, Exit::Signal));
            }
        }
    }

    /// Ends every descendant.
    pub async fn end_all(mut self) {
        self.children.signal(Signal::KILL, |_, role| role != Role::Switch);
        for signal in [Signal::TERM, Signal::CONT] {
            self.children.signal(signal, |_, role| role == Role::Switch);
        }
        let all_end = async {
            while !self.children.running.borrow().is_empty() {
                self.reap_next().await;
            }
        };
        let _ = tokio::time::timeout(SWITCH_GRACE, all_end).await;
        // The first process of a PID namespace takes the rest with it. On loopback there is no such
        // help, but the children of each child that we kill become ours.
        while !process::getpid().is_init() {
            let mut killed = descendants();
            killed.retain(|it| it.is_child && process::kill_process(it.id, Signal::KILL).is_ok());
            if killed.is_empty() {
                break;
            }
            for child in killed {
                let _ = process::waitpid(Some(child.id), WaitOptions::empty());
            }
        }
    }
}
