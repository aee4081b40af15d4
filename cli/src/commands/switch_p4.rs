//! `switch --tofino` and `switch --bmv2`: only the controller, for a P4 switch that is running.

use std::error::Error;
use std::net::{SocketAddrV4, TcpListener};
use std::path::PathBuf;
use std::sync::mpsc;

use switchsum_p4::{Connection, Wiring, bmv2, tofino};
use switchsum_switch::{Attachment, Config, Switch};

use super::switch_options::address_with_port;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("p4")
    .args(["tofino", "bmv2"])
    .requires_all(["hosts", "listen"])
    .conflicts_with_all(["port", "switch_memory", "parent", "pcap", "threads"]))]
pub struct P4Options {
    /// Control the Tofino whose bf_switchd serves BF Runtime at HOST[:50052]
    #[arg(long, value_name = "ADDR", value_parser = |it: &str| address_with_port(it, tofino::PORT))]
    tofino: Option<SocketAddrV4>,
    /// Control the simple_switch that serves Thrift at HOST[:9090]
    #[arg(long, value_name = "ADDR", value_parser = |it: &str| address_with_port(it, bmv2::PORT))]
    bmv2: Option<SocketAddrV4>,
    /// With --tofino or --bmv2: a line "ADDRESS MAC PORT" for each host, this one included
    #[arg(long, value_name = "FILE", requires = "p4")]
    hosts: Option<PathBuf>,
}

/// Gets an error's text if the controller stops because its switch is gone.
pub type Loss = mpsc::Receiver<String>;
type Connect = fn(SocketAddrV4, Wiring) -> Result<Connection, switchsum_p4::Error>;

#[cfg(feature = "tofino")]
const TOFINO: Option<Connect> = Some(tofino::connect);
#[cfg(not(feature = "tofino"))]
const TOFINO: Option<Connect> = None;

impl P4Options {
    /// Takes over the P4 switch, if one is given.
    pub fn open(&self, config: &Config) -> Result<Option<(Switch, Loss)>, Box<dyn Error>> {
        let (what, address, connect) = match (self.tofino, self.bmv2) {
            (Some(address), _) => ("BF Runtime", address, TOFINO),
            (_, Some(address)) => ("bmv2", address, Some(bmv2::connect as Connect)),
            (None, None) => return Ok(None),
        };
        let connect = connect.ok_or(
            "this build has no --tofino; install it with `cargo install --locked --path cli --features tofino`",
        )?;
        let (Some(hosts), &Attachment::Listen(listen)) = (&self.hosts, &config.attachment) else {
            unreachable!("clap requires --hosts and --listen")
        };
        let wiring = Wiring::read(hosts, listen)?;
        // Connecting clears the tables, which must not happen under a controller that is running.
        TcpListener::bind(listen).map_err(|error| {
            format!(
                "cannot listen on {listen}: {error}; it must be an address of this host, where no \
                 other controller runs"
            )
        })?;
        let Connection { plane, capacity, pipes, watch, .. } = connect(address, wiring)?;
        let mut config = config.clone();
        config.pipes = Some(pipes);
        let switch = Switch::with_backend(&config, capacity, plane)?;
        let (stopper, (lost, loss)) = (switch.stopper(), mpsc::channel());
        std::thread::Builder::new().spawn(move || {
            if !watch() {
                return;
            }
            let fate = format!("lost its connection to {what} at {address}");
            let _ =
                lost.send(format!("the controller {fate}; start it again once the switch is up"));
            stopper.shut_down(&fate);
        })?;
        Ok(Some((switch, loss)))
    }
}
