//! A built rack, and what it does on its owner's orders.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;

use rustix::process::{Pid, Signal};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tokio::task::spawn_local;

use super::children::{Child, Children, Role};
use super::network::Network;
use super::switches::{self, SwitchState};
use super::{requests, target};
use crate::address::{self, Listener};
use crate::environment;
use crate::error::{Context, Error, Result};
use crate::event_loop::unblock;
use crate::kernel::namespace::Namespace;
use crate::message::{Build, Event, Order, Program};
use crate::topology::Topology;

pub struct Server {
    pub build: Build,
    pub children: Rc<Children>,
    pub topology: Topology,
    /// `None` on loopback.
    pub network: Option<Network>,
    /// The switches that have been started, in the topology's order.
    pub switches: watch::Sender<Vec<SwitchState>>,
    events: UnboundedSender<Event>,
}

impl Server {
    /// Builds the rack, and starts its switches.
    pub async fn build(
        build: Build,
        events: UnboundedSender<Event>,
        children: Rc<Children>,
    ) -> Result<Rc<Self>> {
        let (spec, topology) = (build.spec.clone(), Topology::of(&build.spec));
        let offload = spec.offload && target::takes_offload(spec.target);
        let network = match build.isolated {
            true => {
                Some(unblock(move || Network::build(&spec, &Topology::of(&spec), offload)).await?)
            }
            false => None,
        };
        let switches = watch::Sender::default();
        let server = Rc::new(Self { build, children, topology, network, switches, events });
        switches::start_all(&server).await?;
        // An abstract socket belongs to one network, so each host has a listener of its own.
        for host in server.network.iter().flat_map(|network| &network.hosts) {
            let id = &server.build.id;
            let listener = host.within(|| address::bind(id)).and_then(Listener::new);
            let (listener, server) = (listener.to("open the rack's socket")?, server.clone());
            spawn_local(async move {
                loop {
                    spawn_local(requests::serve(server.clone(), listener.accept().await));
                }
            });
        }
        Ok(server)
    }

    pub fn switch_addresses(&self) -> Vec<Option<SocketAddr>> {
        self.switches.borrow().iter().map(|switch| switch.endpoints.address).collect()
    }

    pub fn namespace(&self, host: usize) -> Option<Arc<Namespace>> {
        self.network.as_ref().map(|network| network.hosts[host].clone())
    }

    pub fn report(&self, event: Event) {
        let _ = self.events.send(event);
    }

    pub fn carry_out(self: &Rc<Self>, order: Order, files: Vec<OwnedFd>) {
        match order {
            Order::StartRank(rank, program) => self.start_rank(rank, program, files),
            Order::SignalRanks(signal) => self.signal(signal, |_, role| role.is_rank()),
            Order::Stop(cause) => {
                self.children.stop_all(cause);
                self.report(Event::Stopped);
            }
            Order::Continue => self.children.continue_all(),
            Order::Serve => {
                for caller in files {
                    spawn_local(requests::serve(self.clone(), caller));
                }
            }
        }
    }

    fn start_rank(self: &Rc<Self>, rank: usize, program: Program, streams: Vec<OwnedFd>) {
        let on_terminal = rank == 0 && self.build.in_owners_group;
        let role = if on_terminal { Role::RankOnTerminal } else { Role::Rank };
        let started = self.spawn(self.topology.index_of_rank(rank), program, streams, role);
        let server = self.clone();
        spawn_local(async move {
            server.report(match started {
                Ok(mut child) => Event::RankEnded(rank, child.ended().await),
                Err(error) => Event::RankNotStarted(error.to_string()),
            });
        });
    }

    pub fn signal(&self, signal: i32, chosen: impl Fn(Pid, Role) -> bool) {
        if let Some(signal) = Signal::from_named_raw(signal) {
            self.children.signal(signal, chosen);
        }
    }

    pub fn spawn(
        &self,
        host: usize,
        program: Program,
        streams: Vec<OwnedFd>,
        role: Role,
    ) -> Result<Child> {
        let (name, arguments) = program
            .arguments
            .split_first()
            .ok_or_else(|| Error::Invalid("the command is empty".into()))?;
        let action = format!("run {name:?} on {}", self.topology.hosts[host].name);
        let streams = <[OwnedFd; 3]>::try_from(streams)
            .map_err(|_| io::Error::from(rustix::io::Errno::MFILE));
        let [stdin, stdout, stderr] = streams.to(&action)?;
        let path = program
            .environment
            .iter()
            .rfind(|(name, _)| name == "PATH")
            .map(|(_, path)| path.clone());
        let path = environment::path_with_launcher(path, Path::new(&self.build.launcher[0]));
        let mut command = Command::new(name);
        command.args(arguments).stdin(stdin).stdout(stdout).stderr(stderr);
        command.env_clear().envs(program.environment).envs(path.map(|path| ("PATH", path)));
        command.env(environment::RACK, &self.build.id);
        // A directory that we are already in may be one whose path we cannot walk.
        let here = std::env::current_dir().ok().map(OsString::from);
        if let Some(directory) =
            program.directory.filter(|directory| Some(directory) != here.as_ref())
        {
            command.current_dir(directory);
        }
        self.children.spawn(command, self.namespace(host), role).to(&action)
    }
}
