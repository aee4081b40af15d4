//! One run of one rank: a real session, joined to the simulated network as the host agent joins it
//! to sockets.

use std::net::SocketAddrV4;
use std::time::Duration;

use rand::Rng;
use switchsum_protocol::Session;
use switchsum_protocol::control::{Connection, Decoder, Features, FromController, Route, encode};
use switchsum_protocol::limits::MAX_REPLY_BYTES;
use switchsum_protocol::session::{Action, Endpoints, Meeting, Settings, State};

use crate::network::{Input, Network, Node, rank_address, switch_address};
use crate::program::Program;
use crate::tcp::Segment;
use crate::{Job, Report, Trial, Violation};

pub struct Process<'a> {
    pub session: Session,
    pub program: Program<'a>,
    pub is_gone: bool,
    /// The thread that drives its calls is busy elsewhere.
    pub is_held_up: bool,
    /// It has not started before this time.
    start: Duration,
    node: Node,
    address: SocketAddrV4,
    /// The switches that it lists, each with the latest connection to it.
    switches: Vec<(SocketAddrV4, Option<Connection>)>,
    trial: &'a Trial,
    job: &'a Job,
    /// Ends that wait in its listener's queue, until it accepts them.
    backlog: Option<Vec<usize>>,
    packet: Vec<u8>,
}

impl<'a> Process<'a> {
    pub fn launch(
        trial: &'a Trial,
        index: usize,
        program: Program<'a>,
        network: &mut Network,
    ) -> Self {
        let (job_index, rank, start) =
            (program.ending.job, program.ending.rank, program.ending.began);
        let (job, node) = (&trial.scenario.jobs[job_index], Node::Process(index));
        let host = trial.hosts.get(rank).copied().filter(|_| job_index == 0).unwrap_or(rank);
        let mut address = rank_address(job_index, host);
        address.set_port(address.port() + (rank - host) as u16);
        let more = (1..trial.servers.len()).filter(|_| trial.scenario.parents.is_empty());
        let switches: Vec<_> = [job.homes[rank]]
            .into_iter()
            .chain(more)
            .map(|it| (switch_address(it), None))
            .collect();
        let meeting = Some(Meeting::Switch(switches[0].0.to_string()));
        let mut settings =
            Settings::new(&format!("job {job_index}"), rank, job.homes.len(), meeting);
        (settings.pid, settings.algorithm, settings.direct) =
            (index as u32, job.algorithm, trial.direct);
        (settings.timeout, settings.heartbeat_timeout) = (trial.timeout, trial.heartbeat_timeout);
        (settings.window, settings.retains_results) = (trial.window, trial.retains_results);
        settings.more_switches = switches[1..].iter().map(|it| it.0.to_string()).collect();
        if trial.older_ranks.contains(&rank) {
            settings.features = Features::default();
        }
        network.owners.insert(address, node);
        network.wake(node, start);
        Self {
            session: Session::new(settings, start),
            program,
            is_gone: false,
            is_held_up: false,
            start,
            node,
            address,
            switches,
            trial,
            job,
            backlog: Some(Vec::new()),
            packet: Vec::new(),
        }
    }

    pub fn handle(
        &mut self,
        input: Input,
        network: &mut Network,
        report: &mut Report,
    ) -> Result<(), Violation> {
        let now = network.now;
        match input {
            Input::Packet(_, bytes) => {
                if let Some(worker) = self.session.worker().filter(|_| !self.is_held_up) {
                    worker.handle_packet(now, &bytes, &mut self.program.tensors);
                }
            }
            Input::Incoming(end, _) => match &mut self.backlog {
                Some(backlog) => backlog.push(end),
                None => self.accept(end, network),
            },
            Input::Connected(connection) if self.switch_of(connection).is_some() => {
                let switch = self.switch_of(connection).expect("just found");
                let mut endpoints =
                    Endpoints::new(switch, self.address.port(), self.address.port());
                (endpoints.slots, endpoints.lanes, endpoints.max_lanes) =
                    (self.job.slots, self.job.lanes, self.job.lanes);
                endpoints.host = Some(0);
                self.session.handle_controller_open(now, connection, endpoints);
            }
            Input::Connected(connection) => self.session.handle_open(now, connection),
            Input::Bytes(connection, bytes) if self.switch_of(connection).is_some() => {
                self.session.handle_bytes(now, connection, &self.with_small_pool(bytes));
            }
            Input::Bytes(connection, bytes) => self.session.handle_bytes(now, connection, &bytes),
            Input::Closed(connection) => self.session.handle_close(now, connection, "closed"),
            Input::Wake => {}
        }
        if now >= self.start {
            self.run(network, report)?;
        }
        Ok(())
    }

    fn switch_of(&self, connection: Connection) -> Option<SocketAddrV4> {
        self.switches.iter().find(|it| it.1 == Some(connection)).map(|it| it.0)
    }

    fn connect_to_switch(&mut self, connection: Connection, switch: usize, network: &mut Network) {
        self.switches[switch].1 = Some(connection);
        network.connect(self.node, connection, self.address, self.switches[switch].0);
    }

    fn accept(&mut self, end: usize, network: &mut Network) {
        network.tcp.assign(end, self.node, self.session.handle_accept());
        network.send_segment(end, Duration::ZERO, Segment::Accept);
    }

    /// Gives a grant the scenario's first round, and a ring the job's pool in place of its large one.
    fn with_small_pool(&self, message: Vec<u8>) -> Vec<u8> {
        if !message[size_of::<u32>()..].starts_with(b"{\"grant\"") {
            return message;
        }
        let mut decoder = Decoder::new(MAX_REPLY_BYTES);
        decoder.push(&message);
        let Ok(Some(FromController::Grant(mut admission))) = decoder.next() else { return message };
        admission.grant.first_round = self.trial.scenario.first_round;
        if let Route::Ring { .. } = admission.grant.route {
            (admission.grant.slots, admission.grant.lanes) = (self.job.slots, self.job.lanes);
        }
        encode(&FromController::Grant(admission)).to_vec()
    }

    fn run(&mut self, network: &mut Network, report: &mut Report) -> Result<(), Violation> {
        let (now, mut wake_at) = (network.now, Duration::MAX);
        loop {
            let mut is_busy = false;
            if self.is_held_up {
                self.session.handle_timeout(now);
            } else {
                self.session.advance(now, &mut self.program.tensors);
                while self.program.step(&mut self.session, network, report)? {
                    is_busy = true;
                }
            }
            while let Some(action) = self.session.poll_action() {
                self.act(action, network);
            }
            is_busy |=
                self.transmit(network, &mut wake_at) && self.session.state() != State::Closed;
            if !is_busy {
                break;
            }
        }
        if let Some(worker) = self.session.worker().filter(|_| !self.is_held_up) {
            self.packet.resize(worker.packet_bytes(), 0);
            for (switch, &(to, _)) in self.switches.iter().enumerate() {
                worker.handle_timeout_to(switch, now);
                while let Some(probe) = worker.poll_probe_to(switch) {
                    network.send(self.address, to, &probe);
                }
                while let Some(length) =
                    worker.poll_packet_to(switch, now, &mut self.program.tensors, &mut self.packet)
                {
                    network.send(self.address, to, &self.packet[..length]);
                }
                wake_at = wake_at.min(worker.poll_timeout_to(switch).unwrap_or(wake_at));
            }
        }
        let next_call = Some(self.program.next_call.0).filter(|&at| at > now).unwrap_or(wake_at);
        network.wake(self.node, wake_at.min(next_call).min(self.session.poll_timeout()));
        self.is_gone = self.session.state() == State::Closed;
        Ok(())
    }

    fn act(&mut self, action: Action, network: &mut Network) {
        match action {
            Action::ConnectController(connection) => self.connect_to_switch(connection, 0, network),
            Action::ConnectSwitch(connection, switch) => {
                self.connect_to_switch(connection, switch, network)
            }
            Action::Connect(connection, to) => {
                network.connect(self.node, connection, self.address, to)
            }
            Action::Close(connection) => {
                if let Some(end) = network.tcp.end_of(self.node, connection) {
                    network.close(end, Some(Duration::ZERO));
                }
            }
            Action::StartAccepting => {
                self.backlog.take().into_iter().flatten().for_each(|end| self.accept(end, network))
            }
            Action::Warn(message) => self.program.ending.warnings.push((network.now, message)),
            _ => {}
        }
    }

    /// Says whether anything was written. Brings `wake_at` forward to when more can be.
    fn transmit(&mut self, network: &mut Network, wake_at: &mut Duration) -> bool {
        let written = self.session.transmit(|connection, slices| {
            let Some(end) = network.tcp.end_of(self.node, connection) else { return 0 };
            let mut bytes = slices.iter().fold(Vec::new(), |mut all, it| {
                all.extend_from_slice(it);
                all
            });
            let length = bytes.len();
            if self.switches.iter().any(|it| it.1 == Some(connection)) {
                network.send_segment(end, Duration::ZERO, Segment::Bytes(bytes));
                return length;
            }
            if network.now < network.tcp.ends[end].writable_at {
                *wake_at = network.tcp.ends[end].writable_at.min(*wake_at);
                return 0;
            }
            // A stream takes any part of what it is offered, and cuts frames anywhere.
            let length = network.rng.random_range(1..=8 * length).min(length);
            bytes.truncate(length);
            network.write(end, bytes);
            length
        });
        written > 0
    }
}
