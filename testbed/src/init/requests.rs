//! Answers those who reach a rack through its socket: `exec`, `status` and the conformance suite.

use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::process::Signal;

use super::children::Role;
use super::server::Server;
use crate::channel::{self, Receiver};
use crate::environment::SWITCH_PID;
use crate::error::{Context, Error, Result};
use crate::event_loop::unblock;
use crate::message::{Build, Exit, Program, Reply, Request};

const CONNECT: Duration = Duration::from_secs(5);

/// Answers the one request of a connection.
pub async fn serve(server: Rc<Server>, caller: OwnedFd) {
    let Ok((sender, receiver)) = channel::open(caller) else { return };
    let answer = answer(&server, receiver).await;
    let (reply, socket) = answer.unwrap_or_else(|error| (Reply::Failed(error.to_string()), None));
    let _ = sender.send(&reply, socket.as_ref().map(AsFd::as_fd).as_slice()).await;
}

async fn answer(server: &Server, mut caller: Receiver) -> Result<(Reply, Option<OwnedFd>)> {
    let (request, files) = caller.receive().await.to("read the request")?;
    let endpoints = |switch: usize| server.switches.borrow().get(switch).map(|it| it.endpoints);
    let socket = match request {
        Request::Exec { host, program } => {
            return Ok((Reply::Ended(exec(server, caller, &host, program, files).await?), None));
        }
        Request::Counters => {
            let links = server.network.as_ref().map(|network| network.counters(&server.topology));
            return Ok((Reply::Counters(links.transpose()?.unwrap_or_default()), None));
        }
        Request::ConnectToController => connect_to_controller(server).await?,
        Request::ConnectFromRank { rank } => {
            let host = host_of(server, rank)?;
            let switch = server.topology.switches_of(rank).find_map(|up| endpoints(up)?.address);
            let switch = switch.ok_or_else(|| Error::Invalid("the rack has no switch".into()))?;
            connect(server, host, switch).await?
        }
        Request::BindOnRank { rank, port } => {
            let socket = match server.namespace(host_of(server, rank)?) {
                Some(host) => host.within(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port))),
                None => UdpSocket::bind((Ipv4Addr::LOCALHOST, port)),
            };
            socket.to("open a UDP socket")?.into()
        }
        Request::ConnectToMetrics { switch } => {
            let address = endpoints(switch).and_then(|endpoints| endpoints.metrics);
            let address =
                address.ok_or_else(|| Error::Invalid("that switch serves no metrics".into()))?;
            connect(server, switch, address).await?
        }
    };
    Ok((Reply::Connected, Some(socket)))
}

/// Runs a command, passes the caller's signals on to it, and kills it if the caller goes.
async fn exec(
    server: &Server,
    mut caller: Receiver,
    host: &str,
    mut program: Program,
    streams: Vec<OwnedFd>,
) -> Result<Exit> {
    let host = server.topology.find(host).map_err(Error::NotFound)?;
    if let Some(pid) = server.switches.borrow().get(host).and_then(|switch| switch.pid) {
        program.environment.push((SWITCH_PID.into(), pid.as_raw_nonzero().to_string().into()));
    }
    let mut child = server.spawn(host, program, streams, Role::Exec)?;
    let command = child.pid;
    let forward = async {
        while let Ok((signal, _)) = caller.receive().await {
            server.signal(signal, |pid, _| pid == command);
        }
        server.children.signal(Signal::KILL, |pid, _| pid == command);
    };
    tokio::select! {
        exit = child.ended() => Ok(exit),
        () = forward => Ok(Exit::Signal(libc::SIGKILL)),
    }
}

fn host_of(server: &Server, rank: usize) -> Result<usize> {
    let host = (rank < server.topology.ranks()).then(|| server.topology.index_of_rank(rank));
    host.ok_or_else(|| Error::NotFound(format!("the rack has no rank {rank}")))
}

async fn connect_to_controller(server: &Server) -> Result<OwnedFd> {
    let Build { id, spec, .. } = &server.build;
    let no_controller = || format!("rack {id} has no switch to ask: its target is {}", spec.target);
    let is_alive = |index: &usize| server.switches.borrow()[*index].pid.is_some();
    let first = server.topology.servers().find(is_alive).unwrap_or(server.topology.summing().start);
    let address =
        server.switch_addresses()[first].ok_or_else(|| Error::NotFound(no_controller()))?;
    // A switch's own namespace has no address on the subnet, so ask from the rank with the best link.
    let badness = |rank: &usize| {
        let faults = spec.faults_of(server.topology.host_of(*rank));
        (faults.loss.to_bits(), faults.delay)
    };
    let rank = (0..spec.ranks).min_by_key(badness).unwrap_or(0);
    connect(server, server.topology.index_of_rank(rank), address).await
}

async fn connect(server: &Server, from: usize, to: SocketAddr) -> Result<OwnedFd> {
    let (namespace, connect) =
        (server.namespace(from), move || TcpStream::connect_timeout(&to, CONNECT));
    let stream = unblock(move || namespace.map_or_else(connect, |it| it.within(connect))).await;
    Ok(stream.to(format_args!("reach the switch of rack {} at {to}", server.build.id))?.into())
}
