//! The file that tells a controller each host's address, MAC address and port.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddrV4;
use std::path::Path;

use switchsum_protocol::wire::DEFAULT_PORT;

use crate::error::cannot;
use crate::{Error, Host, Wiring};

/// The size of the table `hosts`.
pub const MAX_HOSTS: usize = 1024;
const MAX_BYTES: usize = 1 << 20;
/// Of the file's format. A file that names none has this one.
const VERSION: &str = "1";
/// A port has 9 bits, and on bmv2 the last one drops.
const MAX_PORT: u16 = 510;

impl Wiring {
    /// Reads a file with a line `ADDRESS MAC PORT` for each host, in which `#` starts a comment.
    /// The controller's host, at `address`, must be one of them. It may have a line `version 1`.
    pub fn read(file: &Path, address: SocketAddrV4) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        File::open(file)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(cannot(format!("read the hosts file {}", file.display())))?;
        let wrong = |why| Error::Limit(format!("the hosts file {} {why}", file.display()));
        let hosts = parse(&bytes).map_err(wrong)?;
        if !hosts.iter().any(|host| host.address == *address.ip()) {
            return Err(wrong(format!(
                "has no line for {}; --listen must be this host's address on the ranks' network, \
                 and the switch needs its port too",
                address.ip()
            )));
        }
        if address.port() != DEFAULT_PORT {
            return Err(Error::Limit(format!(
                "the P4 programs take packets only at port {DEFAULT_PORT}; give --listen {}",
                address.ip()
            )));
        }
        Ok(Self { address, hosts })
    }
}

/// The error follows the file's name.
fn parse(bytes: &[u8]) -> Result<Vec<Host>, String> {
    if bytes.len() > MAX_BYTES {
        return Err(format!("is larger than the limit of {} MiB", MAX_BYTES >> 20));
    }
    if bytes.contains(&0) {
        return Err("is not plain text; save it as UTF-8".into());
    }
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let mut hosts = Vec::<Host>::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').split(['\n', '\r'])) {
        let line = line.split('#').next().unwrap_or(line);
        let words = line.split(|it: char| it.is_whitespace() || ",;\"".contains(it));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let host = match words[..] {
            [] | ["version", VERSION] => continue,
            ["version", other] => Err(format!(
                "this switchsum reads version {VERSION}, not {other:?}; use a newer one"
            )),
            _ => host(&words).and_then(|host| check(host, &hosts)),
        };
        hosts.push(host.map_err(|why| format!("is wrong in line {number}: {why}"))?);
    }
    Ok(hosts)
}

fn host(words: &[&str]) -> Result<Host, String> {
    let [address, mac, port] = words else {
        return Err("give ADDRESS MAC PORT, as in `10.0.0.2 02:00:00:00:00:02 4`, or start a \
                    comment with #"
            .into());
    };
    let not = |word: &str, what: &str| format!("{word:?} is not {what}");
    let number = port.parse().ok().filter(|&port| port <= MAX_PORT);
    Ok(Host {
        address: address.parse().map_err(|_| not(address, "an IPv4 address such as 10.0.0.2"))?,
        mac: parse_mac(mac).ok_or_else(|| not(mac, "a host's MAC, such as 02:00:00:00:00:02"))?,
        port: number.ok_or_else(|| not(port, &format!("a port from 0 to {MAX_PORT}")))?,
    })
}

fn parse_mac(text: &str) -> Option<[u8; 6]> {
    let bytes = text.split([':', '-']).map(|byte| u8::from_str_radix(byte, 16).ok());
    let mac: [u8; 6] = bytes.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    let is_multicast = mac[0] & 1 == 1;
    (!is_multicast).then_some(mac)
}

/// Hosts may share a port, and one interface may have several addresses.
fn check(host: Host, earlier: &[Host]) -> Result<Host, String> {
    if earlier.len() == MAX_HOSTS {
        Err(format!("a switch takes at most {MAX_HOSTS} hosts"))
    } else if earlier.iter().any(|it| it.address == host.address) {
        Err(format!("{} already has a line", host.address))
    } else if let Some(other) = earlier.iter().find(|it| it.mac == host.mac && it.port != host.port)
    {
        Err(format!("{} has the same MAC, on port {}", other.address, other.port))
    } else {
        Ok(host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_reads_the_same_however_it_was_saved() {
        let hosts = [
            Host { address: [10, 0, 0, 1].into(), mac: [2, 0, 0, 0, 0, 0xab], port: 0 },
            Host { address: [10, 0, 0, 2].into(), mac: [2, 0, 0, 0, 0, 2], port: 510 },
        ];
        let files: [&[u8]; 4] = [
            b"version 1\n10.0.0.1 02:00:00:00:00:ab 0\n10.0.0.2 02:00:00:00:00:02 510\n",
            b"\xef\xbb\xbf10.0.0.1,02-00-00-00-00-AB,0\r\n,,\r\n\"10.0.0.2\";2:0:0:0:0:2;510",
            b"# caf\xe9\r10.0.0.1\t02:00:00:00:00:ab\t0 # ours\r\r 10.0.0.2 2:0:0:0:0:2 510\r",
            "10.0.0.1\u{a0}02:00:00:00:00:ab 000\n\n10.0.0.2   2:0:0:0:0:2 510  \n\n".as_bytes(),
        ];
        for file in files {
            assert_eq!(parse(file).as_deref(), Ok(&hosts[..]), "{}", file.escape_ascii());
        }
    }

    #[test]
    fn wrong_line_is_named_with_its_fault() {
        let faults = [
            ("10.0.0.2 02:00:00:00:00:02", "give ADDRESS MAC PORT"),
            ("version 2", "reads version 1, not \"2\""),
            ("node2 02:00:00:00:00:02 1", "\"node2\" is not an IPv4 address"),
            ("10.0.0.2 02:00:00:00:02 1", "is not a host's MAC"),
            ("10.0.0.2 ff:ff:ff:ff:ff:ff 1", "is not a host's MAC"),
            ("10.0.0.2 02:00:00:00:00:02 511", "is not a port from 0 to 510"),
            ("10.0.0.2 02:00:00:00:00:02 1/0", "is not a port"),
            ("10.0.0.1 02:00:00:00:00:02 1", "10.0.0.1 already has a line"),
            ("10.0.0.2 02:00:00:00:00:01 1", "10.0.0.1 has the same MAC, on port 0"),
        ];
        for (line, fault) in faults {
            let why = parse(format!("10.0.0.1 02:00:00:00:00:01 0\r\n\r\n{line}").as_bytes());
            let why = why.unwrap_err();
            assert!(why.contains("line 3") && why.contains(fault), "{why}");
        }
    }
}
