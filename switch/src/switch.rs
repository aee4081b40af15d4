//! A running switch: its first thread, which has the controller, and sleeps until a socket or a timer needs it.

use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use mio::{Events, Poll, Waker};
use switchsum::admin::admin_key_digest;
use switchsum::server::{UPLINK, raise_file_limit};
use switchsum_protocol::control::{Controller, UplinkState};
use switchsum_protocol::job::Capacity;
use switchsum_protocol::wire::{DEFAULT_PORT, lanes_within};

use crate::capture::Capture;
use crate::control::{self, Backend, Foreign, Hosted};
use crate::engine::{Engine, WAKER, random};
use crate::error::{cannot, warn};
use crate::fabric::Fabric;
use crate::listen::Listen;
use crate::metrics::{Metrics, Snapshot};
use crate::stack::Stack;
use crate::threads::EventLoops;
use crate::waiter::Waiter;
use crate::{Attachment, Config, DEFAULT_JOBS_PER_HOST, Error, bind, pipeline, port};

/// How long a leaf that lost its parent keeps trying to tell its ranks.
const ORPHAN_LINGER: Duration = Duration::from_secs(2);
/// The same for a switch that is stopped. It is short, as a successor may be waiting for the port.
const STOP_LINGER: Duration = Duration::from_millis(500);
/// Address space that the switch needs beside its lane registers.
const WORKING_MEMORY: usize = 64 << 20;

/// A switch that is ready for ranks. It serves them while [`Switch::run`] runs.
pub struct Switch {
    poll: Poll,
    events: Events,
    engine: Box<dyn Engine>,
    controller: Controller,
    metrics: Option<Metrics>,
    stopper: Stopper,
    name: String,
    address: SocketAddrV4,
    parent: Option<SocketAddrV4>,
    start: Instant,
    /// When the controller next needs the time.
    timeout: Option<Duration>,
    unfinished: bool,
    waiter: Waiter,
}

/// Ends [`Switch::run`] from another thread.
#[derive(Clone)]
pub struct Stopper {
    /// Set once stopped, to what the ranks are told.
    stopped: Arc<OnceLock<Option<String>>>,
    waker: Arc<Waker>,
}

impl Stopper {
    /// Makes `run` return. To the ranks the switch has died.
    pub fn stop(&self) {
        self.set(None);
    }

    /// Makes `run` tell the ranks and the other switches why, and then return. `fate` follows the
    /// switch's name, as in `was stopped by SIGTERM`.
    pub fn shut_down(&self, fate: &str) {
        self.set(Some(fate.into()));
    }

    fn set(&self, fate: Option<String>) {
        let _ = self.stopped.set(fate);
        let _ = self.waker.wake();
    }
}

/// An engine, and what the controller must know of it.
struct Built {
    engine: Box<dyn Engine>,
    capacity: Capacity,
    address: SocketAddrV4,
    /// Where a leaf's packets come from.
    udp: SocketAddrV4,
}

impl Switch {
    /// Opens the emulator's sockets. A leaf returns once its parent has accepted it.
    pub fn open(config: &Config) -> Result<Self, Error> {
        Self::build(config, |poll, waker, start| {
            check_memory(config.memory)?;
            let mut capacity = pipeline::capacity(config.memory);
            // Last, so that a start that fails leaves an older capture alone.
            let capture = || config.pcap.as_deref().map(Capture::create).transpose();
            let loops = |threads| EventLoops::new(poll, waker, threads, start);
            match config.attachment {
                Attachment::Ports { ref interfaces, address, prefix, driver } => {
                    let found = port::find(interfaces, address, prefix, config.parent)?;
                    if config.threads > found.len() {
                        warn(format_args!(
                            "each port is read by one thread, so the switch uses {}, not {}",
                            found.len(),
                            config.threads
                        ));
                    }
                    let loops = loops(config.threads.min(found.len()))?;
                    let ports = port::open(&found, driver, &loops.all)?;
                    let mtu = ports.iter().map(|port| port.mtu()).min().unwrap_or_default();
                    capacity.max_lanes = lanes_within(mtu);
                    let address = SocketAddrV4::new(address, DEFAULT_PORT);
                    let stack = Stack::new(address, prefix, mtu, config.parent);
                    let ports = found.iter().map(|it| it.index).zip(ports).collect();
                    let fabric = Fabric::start(config, ports, (address, stack), capture()?, loops)?;
                    Ok(Built { engine: Box::new(fabric), capacity, address, udp: address })
                }
                Attachment::Listen(address) => {
                    let (listener, sockets) = bind::tcp_and_udp(address, config.threads)?;
                    let (server, udp) = control::open(listener, config.parent, poll.registry())?;
                    let (address, loops) = (server.address(), loops(config.threads)?);
                    let plane = Listen::start(sockets, udp, config.memory, capture()?, loops)?;
                    Ok(Built { engine: Box::new(Hosted { server, plane }), capacity, address, udp })
                }
            }
        })
    }

    /// Opens only a controller, on the kernel's TCP, for a data plane that runs elsewhere.
    ///
    /// `config.attachment` must be [`Attachment::Listen`], and the data plane must take packets
    /// at that address. `capacity` stands in for `config.memory`, and there is no capture.
    pub fn with_backend(
        config: &Config,
        capacity: Capacity,
        backend: impl Backend + 'static,
    ) -> Result<Self, Error> {
        Self::build(config, |poll, _, _| {
            let (&Attachment::Listen(address), None) = (&config.attachment, &config.pcap) else {
                return Err(Error::Config("only the emulator has ports and a capture".into()));
            };
            let (server, udp) = control::open(bind::tcp(address)?, config.parent, poll.registry())?;
            let address = server.address();
            let engine = Box::new(Hosted { server, plane: Foreign(backend) });
            Ok(Built { engine, capacity, address, udp })
        })
    }

    fn build(
        config: &Config,
        engine: impl FnOnce(&Poll, &Arc<Waker>, Instant) -> Result<Built, Error>,
    ) -> Result<Self, Error> {
        config.check()?;
        // The usual soft limit of 1024 files is below the limit on control connections.
        raise_file_limit();
        let poll = Poll::new().map_err(cannot("start the event loop"))?;
        let waker = Waker::new(poll.registry(), WAKER).map_err(cannot("start the event loop"))?;
        let waker = Arc::new(waker);
        let metrics = config.metrics.map(|at| Metrics::serve(at, waker.clone())).transpose()?;
        let start = Instant::now();
        let Built { engine, capacity, address, udp } = engine(&poll, &waker, start)?;
        let name = config.name.clone().unwrap_or_else(|| default_name(address));
        let mut controller = match config.parent {
            Some(parent) => Controller::leaf(&name, capacity, UPLINK, parent, udp, Duration::ZERO),
            None => Controller::new(&name, capacity, random()),
        };
        if engine.takes_compact_packets() {
            controller.announce_compact_packets();
        }
        if matches!(config.attachment, Attachment::Listen(_)) && engine.takes_compact_packets() {
            controller.announce_server();
        }
        controller.set_jobs_per_host(config.jobs_per_host);
        if let Some(pipes) = &config.pipes {
            controller.set_pipes(pipes.clone());
        }
        if let Some(key) = &config.admin_key {
            controller.set_admin_key(admin_key_digest(key));
        }
        if config.parent.is_some()
            && (config.admin_key.is_some() || config.jobs_per_host != DEFAULT_JOBS_PER_HOST)
        {
            warn("a leaf ignores --admin-key and --jobs-per-host; give them to the tree's root");
        }
        let mut switch = Self {
            poll,
            events: Events::with_capacity(512),
            engine,
            controller,
            metrics,
            stopper: Stopper { stopped: Arc::default(), waker },
            name,
            address,
            parent: config.parent,
            start,
            timeout: Some(Duration::ZERO),
            unfinished: true,
            waiter: Waiter::new(),
        };
        while switch.controller.uplink_state() != UplinkState::Attached {
            switch.turn(None)?;
            switch.check_parent()?;
        }
        Ok(switch)
    }

    /// Where ranks reach the switch.
    pub fn address(&self) -> SocketAddrV4 {
        self.address
    }

    /// Where metrics are served.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics.as_ref().map(Metrics::address)
    }

    /// A handle that ends [`Switch::run`].
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Serves until it is stopped, or until a leaf loses its parent.
    pub fn run(mut self) -> Result<(), Error> {
        while self.stopper.stopped.get().is_none() {
            self.turn(None)?;
            self.check_parent()?;
        }
        let Some(Some(fate)) = self.stopper.stopped.get() else { return Ok(()) };
        let now = self.start.elapsed();
        self.controller.shut_down(now, fate);
        self.apply_actions(now)?;
        self.linger(STOP_LINGER)
    }

    /// Goes on until every connection's last message has been taken, or `time` is up.
    fn linger(&mut self, time: Duration) -> Result<(), Error> {
        let end = self.start.elapsed() + time;
        while self.engine.has_connections() && self.start.elapsed() < end {
            self.turn(Some(end))?;
        }
        Ok(())
    }

    fn check_parent(&mut self) -> Result<(), Error> {
        let UplinkState::Lost(reason) = self.controller.uplink_state() else { return Ok(()) };
        if let (Some(parent), Some(why)) = (self.parent, self.engine.parent_unreached()) {
            return Err(Error::NoParent { parent, why: why.into() });
        }
        self.linger(ORPHAN_LINGER)?;
        Err(Error::ParentLost(reason))
    }

    fn apply_actions(&mut self, now: Duration) -> Result<(), Error> {
        if self.controller.wants_counters() {
            self.controller.set_counters(self.engine.counters());
        }
        while let Some(action) = self.controller.poll_action() {
            self.engine.act(now, action)?;
            self.unfinished = true;
        }
        self.timeout = self.controller.poll_timeout();
        Ok(())
    }

    /// Waits for work, no longer than `until`, and does one pass of it.
    fn turn(&mut self, until: Option<Duration>) -> Result<(), Error> {
        let wake = [self.timeout, self.engine.deadline(), until].into_iter().flatten().min();
        let wait = match self.unfinished {
            true => Some(Duration::ZERO),
            false => wake.map(|wake| wake.saturating_sub(self.start.elapsed())),
        };
        match self.waiter.wait(&mut self.poll, &mut self.events, wait) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            outcome => outcome.map_err(|error| cannot("wait for packets")(error))?,
        }
        let mut woken = false;
        for event in &self.events {
            woken |= event.token() == WAKER;
            self.engine.ready(event);
        }
        let now = self.start.elapsed();
        let pass = self.engine.pass(now, &mut self.controller);
        self.unfinished = pass.unfinished;
        let timed_out = self.timeout.is_some_and(|timeout| timeout <= now);
        if timed_out {
            self.controller.handle_timeout(now);
        }
        if timed_out || pass.told_controller {
            self.apply_actions(now)?;
        }
        if woken && let Some(metrics) = &self.metrics {
            metrics.answer(|| Snapshot {
                name: self.name.clone(),
                counters: self.engine.counters(),
                status: self.controller.status(),
            });
        }
        Ok(())
    }
}

/// An allocation that fails would abort the process, so this asks first. It touches no page.
fn check_memory(bytes: usize) -> Result<(), Error> {
    let mut trial = Vec::<u8>::new();
    let outcome = trial.try_reserve_exact(bytes + WORKING_MEMORY);
    std::hint::black_box(trial);
    outcome.map_err(|_| {
        Error::Config(format!(
            "the system refuses {bytes} bytes of switch memory; lower --switch-memory, or raise \
             `ulimit -v`"
        ))
    })
}

fn default_name(address: SocketAddrV4) -> String {
    if address.ip().is_unspecified() {
        let host = rustix::system::uname();
        return format!("{}:{}", host.nodename().to_string_lossy(), address.port());
    }
    address.to_string()
}
