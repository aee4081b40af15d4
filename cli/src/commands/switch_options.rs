//! The flags that say which switch to ask, and the reading of switches' addresses.

use std::error::Error;
use std::net::{SocketAddrV4, TcpStream};

use switchsum::Address;
use switchsum_protocol::limits::HEARTBEAT_TIMEOUT;
use switchsum_protocol::wire::DEFAULT_PORT;
use switchsum_testbed::RunningRack;

const SWITCH_VARIABLE: &str = "SWITCHSUM_SWITCH";

#[derive(clap::Args)]
pub struct SwitchOptions {
    /// The switch, as HOST[:PORT]
    #[arg(long, value_name = "ADDR", value_parser = switch_address)]
    switch: Option<SocketAddrV4>,
    /// A running rack: the process id of its `run`
    #[arg(long, value_name = "ID", conflicts_with = "switch")]
    rack: Option<String>,
}

impl SwitchOptions {
    /// A connection to the switch, and what to call it in errors.
    pub fn connect(&self) -> Result<(TcpStream, String), Box<dyn Error>> {
        let variable = std::env::var_os(SWITCH_VARIABLE).filter(|text| !text.is_empty());
        let addresses = match (self.switch, &self.rack, variable) {
            (Some(address), ..) => vec![address],
            (None, None, Some(text)) => {
                let listed = Address::parse_list(&text.to_string_lossy(), DEFAULT_PORT);
                let listed = listed.map_or(vec![None], |it| it.into_iter().map(Some).collect());
                let resolved: Result<_, _> =
                    listed.into_iter().map(|it| resolve(it, DEFAULT_PORT)).collect();
                resolved.map_err(|why| format!("{SWITCH_VARIABLE} is {text:?}: {why}"))?
            }
            (None, Some(id), _) => return of_rack(&RunningRack::find(Some(id))?),
            (None, None, None) => {
                let rack = RunningRack::find(None);
                let hint =
                    |why| format!("{why}\n  for a standing switch, give --switch HOST[:PORT]");
                return of_rack(&rack.map_err(hint)?);
            }
        };
        // Each of a job's switches knows the job, so the first that answers will do.
        let mut errors = Vec::new();
        for address in addresses {
            match TcpStream::connect_timeout(&address.into(), HEARTBEAT_TIMEOUT) {
                Ok(stream) => return Ok((stream, address.to_string())),
                Err(error) => errors.push(format!("{address}: {error}")),
            }
        }
        Err(format!(
            "no switch answers at {}; is `switchsum switch` running there?",
            errors.join(", nor at ")
        )
        .into())
    }
}

fn of_rack(rack: &RunningRack) -> Result<(TcpStream, String), Box<dyn Error>> {
    Ok((rack.connect_to_controller()?, format!("rack {}", rack.id())))
}

/// Resolves `HOST[:PORT]`.
pub fn switch_address(text: &str) -> Result<SocketAddrV4, String> {
    address_with_port(text, DEFAULT_PORT)
}

/// Resolves `HOST[:PORT]`, where the port is `usual` if it is not given.
pub fn address_with_port(text: &str, usual: u16) -> Result<SocketAddrV4, String> {
    resolve(Address::parse(text.trim(), usual), usual)
}

/// Resolves `HOST[:PORT]`, where port 0 means any that is free.
pub fn listen_address(text: &str) -> Result<SocketAddrV4, String> {
    match text.trim().strip_suffix(":0") {
        Some(host) => resolve(Address::parse(host, 0).filter(|it| it.port() == 0), DEFAULT_PORT),
        None => switch_address(text),
    }
}

fn resolve(address: Option<Address>, usual: u16) -> Result<SocketAddrV4, String> {
    // The resolver would read a lone port number as an address.
    let address = address.filter(|it| !it.host().bytes().all(|byte| byte.is_ascii_digit()));
    let address = address
        .ok_or_else(|| format!("give HOST[:PORT] with an IPv4 host, such as 10.0.0.254:{usual}"))?;
    address.resolve().map_err(|error| format!("cannot resolve {:?}: {error}", address.host()))
}
