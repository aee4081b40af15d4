//! Brings each switch's metrics endpoint out of its namespace, to the caller's own network.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::address::ACCEPT_RETRY;
use crate::error::{Context, Error, Result};
use crate::message::Request;
use crate::running::RunningRack;
use crate::topology::Topology;

/// Connections passed on at once, over all switches. Each takes two of the usual 1024 open files.
const CONNECTIONS: usize = 256;
/// How long a connection may last.
const DEADLINE: Duration = Duration::from_secs(30);

/// Passes connections on to each switch, from ports that count up from `first`'s, or with port 0
/// from any. Returns those addresses, which serve for as long as the current runtime runs.
pub async fn serve(
    first: SocketAddr,
    topology: &Topology,
    rack: &RunningRack,
) -> Result<Vec<SocketAddr>> {
    let (mut addresses, permits) = (Vec::new(), Arc::new(Semaphore::new(CONNECTIONS)));
    for (step, switch) in (0..).zip(topology.summing()) {
        let host = &topology.hosts[switch];
        let step = if first.port() == 0 { 0 } else { step };
        let port = first.port().checked_add(step).ok_or_else(|| {
            Error::Invalid(format!(
                "--metrics {first} leaves no port for {}: choose a lower one",
                host.name
            ))
        })?;
        let wanted = SocketAddr::new(first.ip(), port);
        let action = format!("serve the metrics of {} on {wanted}", host.name);
        let listener = TcpListener::bind(wanted).await.to(&action)?;
        addresses.push(listener.local_addr().to(&action)?);
        tokio::spawn(accept(listener, rack.clone(), switch, permits.clone()));
    }
    Ok(addresses)
}

async fn accept(listener: TcpListener, rack: RunningRack, switch: usize, permits: Arc<Semaphore>) {
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((client, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        let rack = rack.clone();
        tokio::spawn(async move {
            let _ = timeout(DEADLINE, proxy(client, rack, switch)).await;
            drop(permit);
        });
    }
}

async fn proxy(mut client: TcpStream, rack: RunningRack, switch: usize) -> io::Result<()> {
    let server = rack.socket(&Request::ConnectToMetrics { switch }).await;
    let server = std::net::TcpStream::from(server.map_err(io::Error::other)?);
    server.set_nonblocking(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::from_std(server)?).await.map(drop)
}
