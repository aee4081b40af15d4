//! The handle of a rack's owner.

use std::ffi::OsString;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use rustix::process::{Pid, Signal, WaitOptions};
use switchsum_p4::bmv2;
use tokio::sync::mpsc;

use crate::address::{self, Listener};
use crate::channel::{self, Sender};
use crate::error::{Context, Error, Result};
use crate::event_loop::EventLoop;
use crate::init::INIT_COMMAND;
use crate::kernel::clone::{self, Failure, Step};
use crate::kernel::signal;
use crate::link::LinkCounters;
use crate::message::{Build, Built, Event, Order};
use crate::metrics;
use crate::running::RunningRack;
use crate::spec::{RackSpec, Target};
use crate::topology::Topology;

const HOW_TO_ALLOW: &str = "\
To allow them:
  in Docker:       docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined ...
  on Ubuntu 24.04: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
  elsewhere:       sudo sysctl user.max_user_namespaces=10000";

/// The rack's first process. It ends the rack when our socket to it closes, as it does if we are killed.
pub(crate) struct Init {
    pid: Pid,
    socket: UnixStream,
}

impl Init {
    pub fn signal(&self, signal: Signal) {
        let _ = rustix::process::kill_process(self.pid, signal);
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        // Unlike closing, this works even if a fork of ours holds the socket too.
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = rustix::io::retry_on_intr(|| {
            rustix::process::waitpid(Some(self.pid), WaitOptions::empty())
        });
    }
}

/// A running rack. Dropping it ends every process in it, and waits until they are gone.
pub struct Rack {
    // First, so that no one finds a rack that is being taken down.
    pub(crate) event_loop: EventLoop,
    pub(crate) init: Init,
    pub(crate) orders: Arc<Sender>,
    pub(crate) events: mpsc::UnboundedReceiver<Event>,
    pub(crate) running: RunningRack,
    pub(crate) topology: Topology,
    pub(crate) switches: Vec<Option<SocketAddr>>,
    metrics: Vec<SocketAddr>,
    fallback: Option<String>,
    warnings: Option<String>,
}

impl Rack {
    /// Builds a rack and starts its switches. `launcher` is a command line that starts `switchsum`.
    ///
    /// Where namespaces are forbidden, the rack is on loopback if `spec` allows: see [`Self::fallback`].
    pub fn start(spec: &RackSpec, launcher: &[OsString]) -> Result<Self> {
        spec.validate()?;
        // Here, because the init reaps every child of its own, a compiler too.
        let p4 = (spec.target == Target::Bmv2).then(|| compile(spec)).transpose()?;
        let warnings = p4.as_ref().map(|p4| p4.warnings.clone()).filter(|text| !text.is_empty());
        let topology = Topology::of(spec);
        let (id, listener) = address::claim_id()?;
        let running = RunningRack { id: id.clone() };
        let event_loop = EventLoop::start()?;
        let serve = |first| event_loop.block_on(metrics::serve(first, &topology, &running));
        let metrics = spec.metrics.map(serve).transpose()?.unwrap_or_default();
        let in_owners_group = signal::input_is_controlling_terminal();
        let (init, fallback) = start_init(spec, launcher, in_owners_group)?;

        let build = Build {
            id,
            spec: spec.clone(),
            launcher: launcher.to_vec(),
            isolated: fallback.is_none(),
            in_owners_group,
            p4,
        };
        let (to_events, events) = mpsc::unbounded_channel();
        let (orders, switches) = event_loop.block_on(async {
            let socket = init.socket.try_clone().and_then(channel::open);
            let (orders, mut receiver) = socket.to("reach the rack's init")?;
            let ended = |_| Error::Failed("the rack's init ended before it built the rack".into());
            orders.send(&build, &[]).await.map_err(ended)?;
            let (built, _) = receiver.receive::<Built>().await.map_err(ended)?;
            let (orders, switches) = (Arc::new(orders), built.map_err(Error::Failed)?);
            tokio::spawn(async move {
                while let Ok((event, _)) = receiver.receive().await {
                    let _ = to_events.send(event);
                }
            });
            hand_callers_on(listener, orders.clone())?;
            Ok((orders, switches))
        })?;
        Ok(Self {
            event_loop,
            init,
            orders,
            events,
            running,
            topology,
            switches,
            metrics,
            fallback,
            warnings,
        })
    }

    /// The name by which [`crate::RunningRack::find`] knows this rack.
    pub fn id(&self) -> &str {
        self.running.id()
    }

    /// If the rack is on loopback: why namespaces could not be made, and how to allow them.
    pub fn fallback(&self) -> Option<&str> {
        self.fallback.as_deref()
    }

    /// What the P4 compiler had to say of a program that it accepted.
    pub fn compiler_warnings(&self) -> Option<&str> {
        self.warnings.as_deref()
    }

    /// Each switch's name, and where the caller reaches its metrics.
    pub fn metrics(&self) -> impl Iterator<Item = (&str, SocketAddr)> {
        self.topology.hosts[self.topology.summing()]
            .iter()
            .zip(&self.metrics)
            .map(|(host, address)| (host.name.as_str(), *address))
    }

    /// The counters of the ranks' links, then of the uplinks and the servers'. A rack on loopback has none.
    pub fn links(&self) -> Result<Vec<LinkCounters>> {
        self.running.links()
    }
}

/// Callers are checked here and not by the init, in whose user namespace all strangers look like `nobody`.
fn hand_callers_on(listener: UnixListener, init: Arc<Sender>) -> Result<()> {
    let listener = Listener::new(listener).to("open the rack's socket")?;
    tokio::spawn(async move {
        loop {
            let caller = listener.accept().await;
            let _ = init.send(&Order::Serve, &[caller.as_fd()]).await;
        }
    });
    Ok(())
}

fn compile(spec: &RackSpec) -> Result<bmv2::Program> {
    bmv2::simple_switch()?;
    Ok(bmv2::compile(spec.program.as_deref().map(AsRef::as_ref), spec.switch_memory)?)
}

/// Starts an init in namespaces or, failing that, without: then it also returns why.
fn start_init(
    spec: &RackSpec,
    launcher: &[OsString],
    in_our_group: bool,
) -> Result<(Init, Option<String>)> {
    let program = launcher
        .first()
        .ok_or_else(|| Error::Invalid("the launcher's command line is empty".into()))?;
    let command = [launcher, &[INIT_COMMAND.into()]].concat();
    let (ours, theirs) = UnixStream::pair().to("make a socket pair")?;
    let mut fallback = None;
    let pid = loop {
        match clone::spawn(&command, theirs.as_fd(), fallback.is_none(), in_our_group) {
            Ok(pid) => break pid,
            Err(Failure::Failed(step, error)) => {
                return Err(error).to(match step {
                    Step::Fork | Step::Exec => format!("start {}", program.display()),
                    Step::Clone => "make the rack's namespaces".into(),
                    Step::MapUser => "map the rack's user through /proc/self/uid_map".into(),
                    Step::Mount => "give the rack its own mounts of /".into(),
                });
            }
            Err(Failure::Forbidden(error)) => {
                let why = format!("this system forbids user namespaces: {error}\n{HOW_TO_ALLOW}");
                if let Some(option) = spec.needs_namespaces() {
                    return Err(Error::NeedsNamespaces { option, why });
                }
                fallback = Some(why);
            }
        }
    };
    Ok((Init { pid, socket: ours }, fallback))
}
