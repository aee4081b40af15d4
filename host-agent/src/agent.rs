//! A session with its sockets and its clock. It decides nothing, and runs none of the user's hooks.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use socket2::Socket;
use switchsum_protocol::Session;
use switchsum_protocol::call::Algorithm;
use switchsum_protocol::control::Connection;
use switchsum_protocol::failure::{ErrorKind, Failure};
use switchsum_protocol::session::{Action, Endpoints, Meeting, Settings};
use switchsum_protocol::worker::Tensors;

use crate::config::{Address, Config, Interface};
use crate::rendezvous::Rendezvous;
use crate::server::raise_file_limit;
use crate::shm;
use crate::socket::{self, Waker};
use crate::streams::{Medium, Stage, Streams};
use crate::udp::Udp;

const READ_BYTES: usize = 256 << 10;
/// Above this many ranks, a job has hundreds of connections, and a process in a few dozen groups
/// would pass the usual limit of 1024 open files.
const MANY_RANKS: usize = 16;

/// A socket to wait on after the agent's lock is released.
pub type Watched = (Arc<dyn AsFd + Send + Sync>, PollFlags);

pub struct Agent {
    pub session: Session,
    /// For the thread that next drives a call to show.
    pub warnings: Vec<String>,
    /// By their switches' places in the job's list.
    pub udp: BTreeMap<usize, Udp>,
    pub streams: Streams,
    /// Why rank 0 could not open the rendezvous.
    bind_error: Option<io::Error>,
    pub config: Config,
    interface: Option<Interface>,
    /// Each with what this rank has named to it.
    controllers: Vec<(SocketAddrV4, Option<Endpoints>)>,
    listener: Option<Arc<TcpListener>>,
    /// For the ranks of this host.
    local_listener: Option<Arc<Socket>>,
    is_accepting: bool,
    /// Rank 0 keeps the controller running for as long as it is a member.
    rendezvous: Option<Arc<Rendezvous>>,
    inbox: Box<[u8]>,
    start: Instant,
}

pub fn local_error(what: &str) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::new(ErrorKind::Network, format!("cannot {what}: {error}"))
}

fn settings_of(config: &Config, meeting: Option<Meeting>) -> Result<Settings, Failure> {
    let invalid = |message: &str| Err(Failure::new(ErrorKind::Settings, message));
    if config.switch.is_none() && config.algorithm == Algorithm::Switch {
        return invalid(
            "SWITCHSUM_ALGORITHM is switch, but SWITCHSUM_SWITCH is not set; set it to HOST[:PORT]",
        );
    }
    if meeting.is_none() && config.world_size > 1 {
        return invalid(
            "the ranks have nowhere to meet; set SWITCHSUM_SWITCH, or for a ring set \
             SWITCHSUM_RENDEZVOUS or MASTER_ADDR to rank 0's host",
        );
    }
    let mut settings = Settings::new(&config.job, config.rank, config.world_size, meeting);
    settings.key = config.key.as_ref().map(|key| crate::admin::key_digest(&config.job, key));
    settings.pid = std::process::id();
    (settings.algorithm, settings.direct) = (config.algorithm, config.direct);
    (settings.timeout, settings.heartbeat_timeout) = (config.timeout, config.heartbeat_timeout);
    Ok(settings)
}

impl Agent {
    /// `config` must be valid.
    pub fn new(config: &Config) -> Result<Self, Failure> {
        let is_alone = config.switch.is_none() && config.world_size == 1;
        let addresses =
            config.controller_addresses().ok().filter(|_| !is_alone).unwrap_or_default();
        let meeting = |address: &Address| match config.switch {
            Some(_) => Meeting::Switch(address.to_string()),
            None => Meeting::RankZero(address.to_string()),
        };
        let mut settings = settings_of(config, addresses.first().map(meeting))?;
        settings.more_switches = addresses.iter().skip(1).map(Address::to_string).collect();
        let interface = config.interface().map_err(|it| Failure::new(ErrorKind::Settings, it))?;
        let resolved = addresses.iter().map(|address| match address.resolve() {
            Ok(resolved) => Ok((resolved, None)),
            Err(error) => Err(meeting(address).unreachable(&error.to_string())),
        });
        if config.world_size > MANY_RANKS {
            raise_file_limit();
        }
        Ok(Self {
            controllers: resolved.collect::<Result<_, _>>()?,
            session: Session::new(settings, Duration::ZERO),
            warnings: Vec::new(),
            udp: BTreeMap::new(),
            streams: Streams::default(),
            bind_error: None,
            config: config.clone(),
            interface,
            listener: None,
            local_listener: None,
            is_accepting: false,
            rendezvous: None,
            inbox: vec![0; READ_BYTES].into(),
            start: Instant::now(),
        })
    }

    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    /// Lets the session do all that it can without waiting. With no `tensors`, calls stand still.
    pub fn flush(&mut self, mut tensors: Option<&mut dyn Tensors>) {
        loop {
            match &mut tensors {
                Some(tensors) => self.session.advance(self.start.elapsed(), *tensors),
                None => self.session.handle_timeout(self.start.elapsed()),
            }
            let mut has_acted = false;
            while let Some(action) = self.session.poll_action() {
                self.act(action);
                has_acted = true;
            }
            let written =
                self.session.transmit(|connection, slices| self.streams.write(connection, slices));
            if written == 0 && !has_acted {
                return;
            }
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::ConnectController(connection) => self.connect_to_controller(connection, 0),
            Action::ConnectSwitch(connection, switch) => {
                self.connect_to_controller(connection, switch)
            }
            Action::Connect(connection, address) => {
                self.connect(connection, address, Stage::ConnectingToRank)
            }
            Action::Close(connection) => self.streams.close(connection),
            Action::StartAccepting => self.is_accepting = true,
            Action::StopAccepting => (self.listener, self.local_listener) = (None, None),
            Action::Warn(message) => self.warnings.push(message),
            _ => {}
        }
    }

    /// Other hosts may know this one by a better address than the loopback by which it knows itself.
    fn listening_address(&self, own: Ipv4Addr) -> Ipv4Addr {
        if own.is_loopback() && !self.config.is_one_host { Ipv4Addr::UNSPECIFIED } else { own }
    }

    fn open_rendezvous(&mut self, address: SocketAddrV4) {
        if self.config.switch.is_none() && self.config.rank == 0 && self.rendezvous.is_none() {
            let ip = if address.ip().is_loopback() {
                self.listening_address(*address.ip())
            } else {
                Ipv4Addr::UNSPECIFIED
            };
            // If the port is taken, its owner may be a second rank 0, and will say so.
            match Rendezvous::at(SocketAddrV4::new(ip, address.port())) {
                Ok(rendezvous) => (self.rendezvous, self.bind_error) = (Some(rendezvous), None),
                Err(error) => self.bind_error = Some(error),
            }
        }
    }

    fn is_small(&self) -> bool {
        self.config.world_size <= MANY_RANKS
    }

    fn connect_to_controller(&mut self, connection: Connection, switch: usize) {
        let Some(&(address, _)) = self.controllers.get(switch) else { return };
        self.open_rendezvous(address);
        self.connect(connection, address, Stage::ConnectingToController(switch, self.now()));
    }

    fn connect(&mut self, connection: Connection, address: SocketAddrV4, stage: Stage) {
        if stage == Stage::ConnectingToRank
            && self.config.shm
            && let Ok((socket, rings)) = shm::connect(address, self.config.world_size)
        {
            self.session.share_memory(connection, Box::new(rings.places()));
            return self.streams.insert(connection, socket, Medium::Shared(Some(rings)), stage);
        }
        let is_eager = stage != Stage::ConnectingToRank || self.is_small();
        match socket::connect(address, self.interface.as_ref())
            .and_then(|it| socket::prepare(it, is_eager, self.config.heartbeat_timeout))
        {
            Ok(socket) => self.streams.insert(connection, socket.into(), Medium::Tcp, stage),
            Err(error) => self.close(connection, &error),
        }
    }

    fn close(&mut self, connection: Connection, error: &io::Error) {
        self.streams.close(connection);
        self.session.handle_close(self.now(), connection, &error.to_string());
    }

    /// Opens the sockets that a rank names when it joins, before it knows which it will use. Connecting
    /// to that `switch` took `round_trip`.
    fn endpoints(
        &mut self,
        local: Ipv4Addr,
        switch: usize,
        round_trip: Duration,
    ) -> Result<Endpoints, Failure> {
        let (controller, mut endpoints) = match (self.controllers[switch], self.controllers[0].1) {
            ((_, Some(endpoints)), _) => return Ok(endpoints),
            ((controller, None), Some(first)) => (controller, first),
            ((controller, None), None) => (controller, self.listen(local, controller)?),
        };
        endpoints.controller = controller;
        if self.config.switch.is_some() {
            let udp = Udp::open(local, (switch, controller), self.interface.as_ref(), self.start);
            let mut udp = udp.map_err(local_error("open a UDP socket"))?;
            endpoints.udp_port = udp.port;
            if self.config.algorithm != Algorithm::Ring {
                udp.ask_for_pool(&self.config, round_trip, &mut endpoints)?;
            }
            self.udp.insert(switch, udp);
        }
        Ok(*self.controllers[switch].1.insert(endpoints))
    }

    /// Opens those on which it takes other ranks' connections.
    fn listen(&mut self, local: Ipv4Addr, controller: SocketAddrV4) -> Result<Endpoints, Failure> {
        let listener = socket::listen(self.listening_address(local), self.config.ports.clone());
        let listener = listener.and_then(|it| Ok((it.local_addr()?.port(), it)));
        let (tcp_port, listener) = listener.map_err(local_error("open a TCP port"))?;
        let mut endpoints = Endpoints::new(controller, 0, tcp_port);
        // Where that cannot be had, TCP does the same more slowly.
        if self.config.shm
            && let Ok((listener, token)) = shm::listen(SocketAddrV4::new(local, tcp_port))
        {
            (self.local_listener, endpoints.host) = (Some(Arc::new(listener)), Some(token));
        }
        self.listener = Some(Arc::new(listener));
        Ok(endpoints)
    }

    fn accepting(&self) -> Option<&Arc<TcpListener>> {
        self.listener.as_ref().filter(|_| self.is_accepting)
    }

    /// The sockets that matter while no call moves.
    pub fn watched(&self) -> Vec<Watched> {
        let streams = self.streams.open.values().map(|it| (it.socket.clone() as _, it.interest()));
        let local =
            self.local_listener.iter().filter(|_| self.is_accepting).map(|it| it.clone() as _);
        let listeners = self.accepting().map(|it| it.clone() as _).into_iter().chain(local);
        streams.chain(listeners.map(|it| (it, PollFlags::IN))).collect()
    }

    /// Sends packets, waits for at most `patience`, and gives the session what came. A call that
    /// `is_blocking` has its thread to itself.
    pub fn wait(
        &mut self,
        mut tensors: Option<&mut dyn Tensors>,
        waker: &Waker,
        patience: Duration,
        is_blocking: bool,
    ) {
        let mut deadline = self.session.poll_timeout().min(self.now() + patience);
        let mut udp = Vec::new();
        for socket in self.udp.values_mut() {
            let Some((tensors, worker)) = tensors.as_mut().zip(self.session.worker()) else {
                break;
            };
            match socket.send(worker, *tensors, is_blocking) {
                Ok(Some(wake_at)) => deadline = deadline.min(wake_at),
                Ok(None) => return,
                Err(failure) => return self.session.fail(self.start.elapsed(), failure),
            }
            if let Some(error) = socket.send_error.take() {
                self.session.handle_send_error(&error.to_string());
            }
            udp.push(&*socket);
        }
        let unused = || waker.poll_fd();
        let mut fds = Vec::with_capacity(3 + udp.len() + self.streams.open.len());
        let listener = self.listener.as_ref().filter(|_| self.is_accepting);
        fds.push(waker.poll_fd());
        fds.push(listener.map_or_else(unused, |it| PollFd::new(it, PollFlags::IN)));
        let local = self.local_listener.as_ref().filter(|_| self.is_accepting);
        fds.push(local.map_or_else(unused, |it| PollFd::new(it, PollFlags::IN)));
        fds.extend(self.streams.open.values().map(|it| PollFd::new(&it.socket, it.interest())));
        fds.extend(udp.into_iter().map(Udp::poll_fd));
        socket::wait(&mut fds, deadline.saturating_sub(self.start.elapsed()));
        let is_readable = |fd: &PollFd<'_>| !(fd.revents() - PollFlags::OUT).is_empty();
        let [is_woken, has_callers, has_local_callers] = [0, 1, 2].map(|at| is_readable(&fds[at]));
        let has_packets: Vec<_> =
            fds[3 + self.streams.open.len()..].iter().map(is_readable).collect();
        let ready = self
            .streams
            .open
            .keys()
            .zip(&fds[3..])
            .map(|(&connection, fd)| (connection, fd.revents()));
        let ready: Vec<_> = ready.filter(|it| !it.1.is_empty()).collect();
        if is_woken {
            waker.clear();
        }
        if let Some((tensors, worker)) = tensors.zip(self.session.worker()) {
            for (socket, has_packets) in self.udp.values_mut().zip(has_packets) {
                socket.receive_and_time(worker, tensors, has_packets);
                self.warnings.extend(socket.warning.take());
            }
        }
        if has_callers || has_local_callers {
            self.accept();
        }
        ready.into_iter().for_each(|(connection, events)| self.serve(connection, events));
    }

    fn accept(&mut self) {
        while let Some(listener) = self.accepting() {
            let (is_eager, timeout) = (self.is_small(), self.config.heartbeat_timeout);
            let remote = listener.accept().and_then(|it| socket::prepare(it.0, is_eager, timeout));
            let accepted = match (remote, &self.local_listener) {
                (Err(error), Some(local)) if socket::is_transient(&error) => {
                    shm::accept(local).map(|it| (it, Medium::Shared(None)))
                }
                (remote, _) => remote.map(|it| (it.into(), Medium::Tcp)),
            };
            match accepted {
                Ok((socket, medium)) => {
                    self.streams.insert(self.session.handle_accept(), socket, medium, Stage::Open)
                }
                Err(error) if socket::is_transient(&error) => return,
                Err(error)
                    if error.kind() == io::ErrorKind::ConnectionAborted || raise_file_limit() => {}
                Err(error) => {
                    self.warnings.push(format!("cannot accept other ranks' connections: {error}"));
                    (self.listener, self.local_listener) = (None, None);
                }
            }
        }
    }

    fn serve(&mut self, connection: Connection, events: PollFlags) {
        let now = self.now();
        let Some(stream) = self.streams.open.get_mut(&connection) else { return };
        let stage = stream.stage;
        if events != PollFlags::IN {
            stream.stage = Stage::Open;
        }
        match stage {
            Stage::Open | Stage::Full if events == PollFlags::OUT => {}
            Stage::Open | Stage::Full => {
                let places = stream.receive_rings().map(|rings| rings.map(|it| it.places()));
                let read = places.and_then(|places| {
                    places
                        .into_iter()
                        .for_each(|it| self.session.share_memory(connection, Box::new(it)));
                    stream
                        .read(&mut self.inbox, |it| self.session.handle_bytes(now, connection, it))
                });
                match read {
                    Err(error) if !socket::is_transient(&error) => self.close(connection, &error),
                    _ => {}
                }
            }
            _ if matches!(stream.medium, Medium::Shared(_)) => {
                self.session.handle_open(now, connection)
            }
            _ => match (socket::connected(&stream.socket), stage) {
                (Err(error), _) => self.close(connection, &error),
                (Ok(local), Stage::ConnectingToController(switch, since)) => {
                    match self.endpoints(*local.ip(), switch, now - since) {
                        Ok(endpoints) => {
                            self.session.handle_controller_open(now, connection, endpoints)
                        }
                        Err(failure) => self.session.fail(now, failure),
                    }
                }
                _ => self.session.handle_open(now, connection),
            },
        }
    }

    /// `failure` of a join, unless its real cause is that another program has the rendezvous' port.
    pub fn explain_join(&self, failure: Failure) -> Failure {
        match (&self.bind_error, &self.session.settings().meeting, failure.kind) {
            (
                Some(error),
                Some(meeting),
                ErrorKind::Unreachable | ErrorKind::RankLost | ErrorKind::Timeout,
            ) => meeting.unreachable(&error.to_string()),
            _ => failure,
        }
    }

    /// Closes what a session that has left no longer needs.
    pub fn release(&mut self) {
        let connections: Vec<_> = self.streams.open.keys().copied().collect();
        connections.into_iter().for_each(|it| self.streams.close(it));
        (self.listener, self.local_listener, self.udp, self.rendezvous) = Default::default();
    }
}
