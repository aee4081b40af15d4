//! From a configuration to a running engine: reach the controller, wait for the other ranks, and
//! open the road that it grants.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use switchsum_protocol::control::{Grant, Join, Progress, Reply, Request, Route};
use switchsum_protocol::failure::{Failure, name_ranks};
use switchsum_protocol::limits::{HEARTBEAT, MAX_LANES, MIN_LANES, MIN_SLOTS, SILENCE};
use switchsum_protocol::wire::VERSION;
use switchsum_protocol::worker::{RING_LANES, RING_SLOTS};
use switchsum_protocol::{Epoch, JobId, Rank, Round};

use crate::control::{BUSY_BEAT, Board, Channel, Closed, Control, Host, Rendezvous};
use crate::engine::{Engine, for_others};
use crate::socket::{self, Connected};
use crate::transport::{Ring, Transport, Udp, UdpPort};
use crate::watch::{TICK, Warnings, interrupted, timed_out};
use crate::{Address, Algorithm, Config, ErrorKind, Info};

/// A switch that is started together with its ranks gets this long to open its port.
const SWITCH_START: Duration = Duration::from_secs(2);
const NO_SWITCH: &str = "SWITCHSUM_SWITCH is not set";

pub fn local_error(what: &str) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::new(ErrorKind::Network, format!("cannot {what}: {error}"))
}

pub fn join(config: &Config) -> Result<(Engine, Info), Failure> {
    let settings = |message: String| Failure::new(ErrorKind::Settings, message);
    if config.switch.is_none() && config.algorithm == Algorithm::Switch {
        return Err(settings(format!(
            "SWITCHSUM_ALGORITHM is switch, but {NO_SWITCH}; set it to HOST[:PORT]"
        )));
    }
    config.interface().map_err(settings)?;
    if let Some(warning) = config.unnamed_warning()
        && config.switch.is_some()
        && config.world_size > 1
    {
        config.warn(format_args!("{warning}"));
    }
    let board = Arc::new(Board::new().map_err(local_error("open a socket"))?);
    let (transport, control, grant): (Box<dyn Transport>, _, _) = match config.controller_address()
    {
        _ if config.switch.is_none() && config.world_size == 1 => {
            let grant = grant_for_one();
            (Box::new(Ring::alone(&grant)), None, grant)
        }
        Ok(Some(address)) => {
            let (transport, control, grant) = Joining::new(config, address).run(&board)?;
            (transport, Some(control), grant)
        }
        _ => {
            return Err(settings(
                "the ranks have nowhere to meet; set SWITCHSUM_SWITCH, or for a ring set \
                 SWITCHSUM_RENDEZVOUS or MASTER_ADDR to rank 0's host"
                    .into(),
            ));
        }
    };
    let (algorithm, fallback) = match grant.route {
        Route::Switch { .. } => (Algorithm::Switch, None),
        Route::Ring { fallback, .. } if config.switch.is_some() => (Algorithm::Ring, fallback),
        Route::Ring { .. } => {
            (Algorithm::Ring, (config.algorithm == Algorithm::Auto).then(|| NO_SWITCH.into()))
        }
    };
    let Grant { slots, lanes, .. } = grant;
    let info = Info {
        job: config.job.clone(),
        algorithm,
        slots,
        lanes,
        fallback,
        offload: transport.offloads(),
    };
    Ok((Engine::new(config, board, transport, control), info))
}

fn grant_for_one() -> Grant {
    let route = Route::Ring { next: SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0), fallback: None };
    Grant {
        job: JobId(0),
        epoch: Epoch(0),
        slots: RING_SLOTS,
        lanes: RING_LANES,
        first_round: Round(0),
        route,
    }
}

struct Joining<'a> {
    config: &'a Config,
    address: Address,
    host: Host,
    start: Instant,
    warnings: Warnings,
    rendezvous: Option<Arc<Rendezvous>>,
}

/// The sockets that a rank names when it joins, before it knows which it will use.
struct Ports {
    udp: Option<UdpPort>,
    ring: TcpListener,
}

impl<'a> Joining<'a> {
    fn new(config: &'a Config, address: Address) -> Self {
        let host = match config.switch {
            Some(_) => Host::Switch(format!("at {address}")),
            None => Host::RankZero(address.to_string()),
        };
        Self {
            config,
            address,
            host,
            start: Instant::now(),
            warnings: Warnings::default(),
            rendezvous: None,
        }
    }

    fn run(mut self, board: &Arc<Board>) -> Result<(Box<dyn Transport>, Control, Grant), Failure> {
        let config = self.config;
        let (channel, ports, controller, grant) = loop {
            let Connected { stream, local, peer: controller } = self.connect()?;
            let ports = self.open_ports(*local.ip(), controller)?;
            let mut channel = Channel::new(stream);
            channel.outbox().send(&Request::Join(self.introduction(&ports)?));
            match self.await_grant(&mut channel)? {
                Some(grant) => break (channel, ports, controller, grant),
                None => self.pause(&[Rank(0)], "joined")?,
            }
        };
        if let Route::Switch { name, .. } = &grant.route
            && *name != controller.to_string()
        {
            self.host = Host::Switch(format!("{name:?} at {}", self.address));
        }
        let control = Control::spawn(channel, self.host, board.clone(), self.rendezvous);
        let control = control.map_err(local_error("start a thread"))?;
        let transport: Result<Box<dyn Transport>, _> = match (&grant.route, ports.udp) {
            _ if grant.slots < MIN_SLOTS || grant.lanes < MIN_LANES => {
                Err(Failure::new(ErrorKind::Refused, "the controller granted an empty pool"))
            }
            (&Route::Switch { sender, .. }, Some(port)) => {
                Ok(Box::new(Udp::new(port, &grant, sender, config)))
            }
            (Route::Switch { .. }, None) => Err(Failure::new(
                ErrorKind::Settings,
                "SWITCHSUM_RENDEZVOUS is a switch's address; set SWITCHSUM_SWITCH to it instead",
            )),
            (&Route::Ring { mut next, .. }, _) => {
                // A rank that reached the controller over loopback is on the controller's host.
                if next.ip().is_loopback() && !controller.ip().is_loopback() {
                    next.set_ip(*controller.ip());
                }
                Ring::connect(&grant, next, &ports.ring, config, board).map(|it| Box::new(it) as _)
            }
        };
        match transport {
            Ok(transport) => Ok((transport, control, grant)),
            Err(failure) => {
                control.leave(0, Some(failure.clone()));
                Err(failure)
            }
        }
    }

    /// Waits a tick for `late` ranks, with warnings, unless it is time to give up.
    fn pause(&mut self, late: &[Rank], undone: &str) -> Result<(), Failure> {
        self.check_patience(late, undone)?;
        std::thread::sleep(TICK.min(self.start.elapsed()));
        Ok(())
    }

    fn check_patience(&mut self, late: &[Rank], undone: &str) -> Result<(), Failure> {
        let (waited, timeout) = (self.start.elapsed(), self.config.timeout);
        if self.config.is_interrupted() {
            return Err(interrupted());
        }
        if waited >= timeout {
            return Err(timed_out(timeout, late, undone));
        }
        if !late.is_empty() && self.warnings.is_due(waited, timeout) {
            let (seconds, late) = (waited.as_secs(), name_ranks(late.iter().copied()));
            self.config.warn(format_args!("waited {seconds} s for {late}, not yet {undone}"));
        }
        Ok(())
    }

    fn connect(&mut self) -> Result<Connected, Failure> {
        let (config, address) = (self.config, self.address.clone());
        let (is_switch, is_host) =
            (config.switch.is_some(), config.switch.is_none() && config.rank == 0);
        let unreachable = |cause: &dyn std::fmt::Display| {
            let message = match is_switch {
                true => format!(
                    "no switch answers at {address} ({cause}); start one with `switchsum switch`, \
                     or correct SWITCHSUM_SWITCH"
                ),
                false => format!(
                    "cannot meet at {address} ({cause}); SWITCHSUM_RENDEZVOUS or MASTER_ADDR must \
                     name rank 0's host, and a port that is free there"
                ),
            };
            Failure::new(ErrorKind::Unreachable, message)
        };
        let target = address.resolve().map_err(|error| unreachable(&error))?;
        loop {
            // If the port is taken, its owner may be a second rank 0, and will say so.
            let mut bind_error = None;
            if is_host && self.rendezvous.is_none() {
                let ip =
                    if address.is_always_loopback() { *target.ip() } else { Ipv4Addr::UNSPECIFIED };
                let bound = Rendezvous::at(SocketAddrV4::new(ip, address.port()));
                self.rendezvous = bound.map_err(|error| bind_error = Some(error)).ok();
            }
            let deadline = Instant::now() + SILENCE.min(config.timeout);
            let mut was_interrupted = false;
            let go_on = || {
                was_interrupted = config.is_interrupted();
                !was_interrupted && Instant::now() < deadline
            };
            let error = match socket::connect(target, config, go_on) {
                Ok(Some(connected)) => return Ok(connected),
                Ok(None) if was_interrupted => return Err(interrupted()),
                Ok(None) => io::ErrorKind::TimedOut.into(),
                Err(error) => bind_error.unwrap_or(error),
            };
            if is_switch || is_host {
                if self.start.elapsed() + TICK >= SWITCH_START.min(config.timeout) {
                    return Err(unreachable(&error));
                }
                self.pause(&[], "")?;
            } else {
                self.pause(&[Rank(0)], &format!("opened the rendezvous at {address}"))?;
            }
        }
    }

    fn open_ports(&self, local: Ipv4Addr, controller: SocketAddrV4) -> Result<Ports, Failure> {
        let udp =
            self.config.switch.as_ref().map(|_| UdpPort::open(local, controller, self.config));
        // Other hosts cannot reach the loopback address by which this one knows its own name.
        let is_private_name = local.is_loopback() && !self.address.is_always_loopback();
        let ring =
            SocketAddrV4::new(if is_private_name { Ipv4Addr::UNSPECIFIED } else { local }, 0);
        Ok(Ports {
            udp: udp.transpose().map_err(local_error("open a UDP socket"))?,
            ring: socket::listen(ring).map_err(local_error("open a TCP port"))?,
        })
    }

    fn introduction(&self, ports: &Ports) -> Result<Join, Failure> {
        let config = self.config;
        let (slots, lanes, max_lanes) = match &ports.udp {
            Some(udp) if config.algorithm != Algorithm::Ring => udp.pool(config)?,
            _ => (MIN_SLOTS, MIN_LANES, MAX_LANES),
        };
        Ok(Join {
            version: VERSION,
            job: config.job.clone(),
            key: config.key.as_ref().map(|key| crate::admin::key_digest(&config.job, key)),
            rank: Rank(config.rank as u16),
            world_size: config.world_size,
            pid: std::process::id(),
            algorithm: config.algorithm,
            slots,
            lanes,
            max_lanes,
            udp_port: ports.udp.as_ref().map_or(0, |udp| udp.port),
            ring_port: ports.ring.local_addr().map_err(local_error("open a TCP port"))?.port(),
        })
    }

    /// Gives `None` if the controller was that of an earlier rank 0, which has now gone.
    fn await_grant(&mut self, channel: &mut Channel) -> Result<Option<Grant>, Failure> {
        let (mut heard, mut spoke) = (Instant::now(), Instant::now());
        let mut late = None::<Vec<Rank>>;
        loop {
            let asleep = Instant::now();
            let reply = channel.receive(TICK);
            if matches!(reply, Ok(Some(_))) || asleep.elapsed() > 3 * HEARTBEAT {
                heard = Instant::now();
            }
            let awaits_host = self.config.switch.is_none()
                && late.as_ref().is_none_or(|it| it.contains(&Rank(0)));
            match reply {
                Ok(Some(Reply::Grant(grant))) => return Ok(Some(grant)),
                Ok(Some(Reply::Refused(failure))) => return Err(failure),
                Ok(Some(Reply::Waiting { late: ranks, .. })) => late = Some(ranks),
                Ok(_) => {}
                Err(Closed::Eof) if awaits_host => return Ok(None),
                Err(closed) => return Err(self.host.closed(&closed)),
            }
            if heard.elapsed() >= SILENCE {
                return Err(self.host.silent());
            }
            if spoke.elapsed() >= BUSY_BEAT {
                spoke = Instant::now();
                channel.outbox().send(&Request::Progress(Progress::default()));
            }
            if let Err(failure) = self.check_patience(late.as_deref().unwrap_or_default(), "joined")
            {
                let told = for_others(self.config, &failure);
                channel.outbox().send(&Request::Leave { finished: 0, failure: Some(told) });
                // The controller answers once it has told the others.
                let deadline = Instant::now() + BUSY_BEAT;
                while channel.receive(TICK).is_ok() && Instant::now() < deadline {}
                return Err(failure);
            }
        }
    }
}
