use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{emulate_default_handler, signal_name};
use switchsum_switch::{Attachment, Config, DEFAULT_JOBS_PER_HOST, Driver, Switch};
use switchsum_workloads::bench::parse_size;

use super::Outcome;
use super::switch_options::{listen_address, switch_address};
use super::switch_p4::P4Options;

/// Run a standing switch, between real interfaces or on a UDP socket
///
/// When it is ready for ranks it prints "listening on IP:PORT". It runs until it is killed, or, as
/// a leaf, until it loses its parent. With --tofino or --bmv2 it is only the controller of a P4
/// switch, and ends if it loses that. On SIGTERM or SIGINT it first tells its ranks.
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("attachment").required(true).args(["port", "listen"]),
    after_help = "Examples:
  switchsum switch --port eth1 eth2 eth3 eth4 --address 10.0.0.254/24
  switchsum switch --listen 0.0.0.0 --metrics 9786
  switchsum switch --listen 0.0.0.0 --name rack-a --parent spine.example.org
  switchsum switch --tofino localhost --listen 10.0.0.254 --hosts hosts.txt"
)]
pub struct Args {
    /// The Ethernet interfaces to switch between; needs CAP_NET_RAW
    #[arg(long, value_name = "IF", num_args = 1.., value_delimiter = ',', requires = "address")]
    port: Vec<String>,
    /// With --port: the switch's own address, free on the ranks' network, such as 10.0.0.254/24
    #[arg(long, value_name = "CIDR", value_parser = cidr, conflicts_with = "listen")]
    address: Option<(Ipv4Addr, u8)>,
    /// With --port: how frames reach the interfaces
    #[arg(long, value_enum, default_value_t, conflicts_with = "listen")]
    driver: DriverName,
    /// With --port: write a copy of each result to each port, and load no BPF program to clone it
    #[arg(long, conflicts_with = "listen")]
    no_replication: bool,
    /// Serve at HOST[:PORT] over UDP and TCP, with no privileges; port 0 picks a free one
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    listen: Option<SocketAddrV4>,
    /// Slot memory, shared by all jobs, in bytes, K, M or G
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "32M")]
    switch_memory: usize,
    /// Move and sum packets on N threads; each port, or with --listen each rank, has one of them
    #[arg(long, value_name = "N", default_value_t = 1)]
    threads: usize,
    /// Be a leaf under the switch at HOST[:PORT]
    #[arg(long, value_name = "ADDR", value_parser = switch_address)]
    parent: Option<SocketAddrV4>,
    /// Serve Prometheus metrics at IP:PORT, or at a PORT on loopback
    #[arg(long, value_name = "ADDR", value_parser = metrics_address)]
    metrics: Option<SocketAddr>,
    /// Write every packet that the switch receives or makes to a pcap file
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// The switch's name in status and in errors [default: its address]
    #[arg(long)]
    name: Option<String>,
    /// A secret with which `cancel` ends any job
    #[arg(long, value_name = "KEY", env = "SWITCHSUM_ADMIN_KEY", hide_env_values = true)]
    admin_key: Option<String>,
    /// The most jobs in which one host may have ranks; each PyTorch process group is a job
    #[arg(long, value_name = "N", default_value_t = DEFAULT_JOBS_PER_HOST)]
    jobs_per_host: usize,
    #[command(flatten)]
    p4: P4Options,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum DriverName {
    /// The first of the others that this system has
    #[default]
    Auto,
    /// Raw sockets that move many packets as one frame; Linux 6.2 and later
    Offload,
    /// Raw sockets that write batches of single frames; Linux
    Batch,
    /// pnet, one frame a system call; hosts on virtual links must have their offloads off
    Portable,
}

impl Args {
    pub fn run(self) -> Outcome {
        let driver = match self.driver {
            DriverName::Auto => Driver::Auto,
            DriverName::Offload => Driver::Offload,
            DriverName::Batch => Driver::Batch,
            DriverName::Portable => Driver::Portable,
        };
        let mut config = Config::new(match (self.listen, self.address) {
            (Some(address), _) => Attachment::Listen(address),
            (None, Some((address, prefix))) => {
                Attachment::Ports { interfaces: self.port, address, prefix, driver }
            }
            (None, None) => unreachable!("clap requires --listen, or --port with --address"),
        });
        config.memory = self.switch_memory;
        config.threads = self.threads;
        config.replication = !self.no_replication;
        config.parent = self.parent;
        config.metrics = self.metrics;
        config.pcap = self.pcap;
        config.name = self.name;
        config.admin_key =
            self.admin_key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        config.jobs_per_host = self.jobs_per_host;
        let (switch, loss) = match self.p4.open(&config)? {
            Some((switch, loss)) => (switch, Some(loss)),
            None => (Switch::open(&config)?, None),
        };
        let (mut signals, stopper) = (Signals::new([SIGINT, SIGTERM])?, switch.stopper());
        let watcher = std::thread::Builder::new().spawn(move || {
            signals.forever().next().inspect(|&signal| {
                let name = signal_name(signal).unwrap_or("a signal");
                stopper.shut_down(&format!("was stopped by {name}"));
            })
        })?;
        // Whoever started the switch may have stopped reading, and ranks need it all the same.
        if let Some(address) = switch.metrics_address() {
            let line = format!("metrics at http://{address}/metrics\n");
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
        let _ = writeln!(std::io::stdout(), "listening on {}", switch.address());
        let ran = switch.run();
        // It is the cause of whatever else failed.
        if let Some(lost) = loss.and_then(|loss| loss.try_recv().ok()) {
            return Err(lost.into());
        }
        ran?;
        // A supervisor tells a stop from a failure by the signal that the process died of.
        if let Ok(Some(signal)) = watcher.join() {
            emulate_default_handler(signal)?;
        }
        Ok(0)
    }
}

fn cidr(text: &str) -> Result<(Ipv4Addr, u8), &'static str> {
    let parts = text.split_once('/');
    parts
        .and_then(|(address, prefix)| address.parse().ok().zip(prefix.parse().ok()))
        .ok_or("give an IPv4 address and its prefix, such as 10.0.0.254/24")
}

/// Reads `IP:PORT`, or a `PORT` on loopback.
pub fn metrics_address(text: &str) -> Result<SocketAddr, &'static str> {
    match text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text).parse() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.parse().map_err(|_| "give a port, or an address such as 127.0.0.1:9786"),
    }
}
