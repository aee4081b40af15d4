//! `HOST[:PORT]`, as users give it.

use std::fmt;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, ToSocketAddrs};

/// A host's name or IPv4 address, and a port.
///
/// ```
/// let address = switchsum::Address::parse("10.0.0.254", 7787).unwrap();
/// assert_eq!(address.to_string(), "10.0.0.254:7787");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    /// Reads `HOST` or `HOST:PORT`, where the port is from 1 to 65535. It looks nothing up.
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (host, port) = match text.split_once(':') {
            Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)?),
            None => (text, default_port),
        };
        let is_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        (!host.is_empty() && host.chars().all(is_name)).then(|| Self { host: host.into(), port })
    }

    /// Reads one or more with commas between, and any spaces around those.
    pub fn parse_list(text: &str, default_port: u16) -> Option<Vec<Self>> {
        let items = text.trim_end().strip_suffix(',').unwrap_or(text).split(',');
        items.map(|it| Self::parse(it.trim(), default_port)).collect()
    }

    /// The host, as it was given.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port that was given, or else the default.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Looks the host up, which may block, and gives its first IPv4 address.
    pub fn resolve(&self) -> io::Result<SocketAddrV4> {
        let ipv4 = |address| match address {
            SocketAddr::V4(address) => Some(address),
            SocketAddr::V6(_) => None,
        };
        let mut addresses = (self.host.as_str(), self.port).to_socket_addrs()?;
        addresses.find_map(ipv4).ok_or_else(|| io::Error::other("it has no IPv4 address"))
    }

    /// Whether it means loopback on every host. A host's own name often does on that host alone.
    pub fn is_always_loopback(&self) -> bool {
        ["localhost", "localhost.localdomain"].iter().any(|it| self.host.eq_ignore_ascii_case(it))
            || self.host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_loopback())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
