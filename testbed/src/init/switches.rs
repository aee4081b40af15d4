//! Starts a rack's switches, reports their ends, and starts them again if the rack asks for that.

use std::rc::Rc;
use std::time::Duration;

use rustix::process::Pid;
use tokio::time::{Instant, sleep};

use super::server::Server;
use super::target::{self, Endpoints, Process, Site};
use crate::error::Result;
use crate::message::Event;

/// A switch that ends sooner than this after its start has had a short life.
const SHORT_LIFE: Duration = Duration::from_secs(1);
/// After this many short lives in a row, a switch stays dead.
const MAX_SHORT_LIVES: u32 = 30;
/// Each short life in a row puts the next start off by this much more.
const BACKOFF_STEP: Duration = Duration::from_millis(10);

/// What the rest of the init knows of a switch.
#[derive(Default)]
pub struct SwitchState {
    pub endpoints: Endpoints,
    /// Its process, while that runs and is ready.
    pub pid: Option<Pid>,
}

/// Returns when all are ready. The root comes first, since a leaf needs its parent to start.
pub async fn start_all(server: &Rc<Server>) -> Result<()> {
    for index in 0..server.topology.switches().len() {
        server.switches.send_modify(|all| all.push(SwitchState::default()));
        if let Some(process) = start(server, index, 0).await? {
            tokio::task::spawn_local(supervise(server.clone(), index, process));
        }
    }
    Ok(())
}

/// Returns the switch's process, if its target has one.
async fn start(server: &Server, index: usize, restarts: u32) -> Result<Option<Process>> {
    let (host, addresses) = (&server.topology.hosts[index], server.switch_addresses());
    let site = Site {
        spec: &server.build.spec,
        launcher: &server.build.launcher,
        children: &server.children,
        p4: server.build.p4.as_ref(),
        topology: &server.topology,
        host,
        namespace: server.namespace(index),
        ports: server.topology.ports(index),
        parent: host.parent.and_then(|parent| addresses[parent]),
        former_address: addresses[index],
        restarts,
    };
    let Some((endpoints, process)) = target::start(&site).await? else { return Ok(None) };
    let state = SwitchState { endpoints, pid: Some(process.child.pid) };
    server.switches.send_modify(|all| all[index] = state);
    Ok(Some(process))
}

async fn supervise(server: Rc<Server>, index: usize, mut process: Process) {
    let host = &server.topology.hosts[index];
    let (mut restarts, mut short_lives) = (0, 0);
    loop {
        let started = Instant::now();
        let exit = process.child.ended().await;
        server.switches.send_modify(|all| all[index].pid = None);
        server.report(Event::SwitchEnded(host.name.clone(), exit));
        if !server.build.spec.restart_switch {
            return;
        }
        process.release_address().await;
        short_lives = if started.elapsed() < SHORT_LIFE { short_lives + 1 } else { 0 };
        restarts += 1;
        let mut last_failure = format!("it {exit}");
        process = loop {
            if short_lives == MAX_SHORT_LIVES {
                let why = format!(
                    "it ended at once {MAX_SHORT_LIVES} times in a row; the last time, {last_failure}"
                );
                return server.report(Event::SwitchAbandoned(host.name.clone(), why));
            }
            sleep(BACKOFF_STEP * short_lives).await;
            if let Some(parent) = host.parent.filter(|_| host.is_switch()) {
                let _ = server.switches.subscribe().wait_for(|all| all[parent].pid.is_some()).await;
            }
            match start(&server, index, restarts).await {
                Ok(Some(process)) => break process,
                Ok(None) => return,
                Err(error) => (short_lives, last_failure) = (short_lives + 1, error.to_string()),
            }
        };
        server.report(Event::SwitchRestarted(host.name.clone()));
    }
}
