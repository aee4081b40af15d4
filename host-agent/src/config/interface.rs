//! This host's addresses, and what `SWITCHSUM_IFNAME` means for a socket.

use std::io;
use std::net::Ipv4Addr;

/// What to bind a socket to.
///
/// The name of an interface says which address to use, and leaves the device that sends to the
/// routing table: a label such as `eth0:1` is no device, and a dummy device sends nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// For `SO_BINDTODEVICE`, where the address alone would not lead to the named device.
    pub device: Option<String>,
    /// The source address. A device may have none of its own.
    pub address: Option<Ipv4Addr>,
}

/// An address of this host.
pub struct Held {
    /// Its label, which is its device's name unless it was given another.
    label: String,
    pub ip: Ipv4Addr,
    netmask: Ipv4Addr,
}

impl Held {
    pub fn is_on_link(&self, other: Ipv4Addr) -> bool {
        self.ip & self.netmask == other & self.netmask
    }
}

pub fn held_addresses() -> io::Result<Vec<Held>> {
    let ipv4 = |it: if_addrs::Interface| match it.addr {
        if_addrs::IfAddr::V4(v4) => Some(Held { label: it.name, ip: v4.ip, netmask: v4.netmask }),
        if_addrs::IfAddr::V6(_) => None,
    };
    Ok(if_addrs::get_if_addrs()?.into_iter().filter_map(ipv4).collect())
}

/// The interface called `name`, for reaching `peer` and the hosts around it.
pub fn find(name: &str, peer: Option<Ipv4Addr>) -> io::Result<Interface> {
    let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
    let device = name.split_once(':').map_or(name, |(device, _)| device);
    let address = choose_address(&held_addresses()?, name, peer);
    let is_listed = |line: &str| line.split_once(':').is_some_and(|it| it.0.trim() == name);
    if address.is_none() && !read("/proc/thread-self/net/dev").lines().any(is_listed) {
        return Err(rustix::io::Errno::NODEV.into());
    }
    // A VRF's routes apply only to sockets that are bound to it or to one of its devices.
    let is_vrf = |file| read(&format!("/sys/class/net/{device}/{file}")).contains("DEVTYPE=vrf");
    let needs_device = address.is_none()
        || is_vrf("uevent")
        || is_vrf("master/uevent")
        || peer
            .is_some_and(|it| is_one_of_equals(&read("/proc/thread-self/net/route"), device, it));
    Ok(Interface { device: needs_device.then(|| device.into()), address })
}

/// Prefers an address on `peer`'s subnet, and then one that other hosts can reach.
fn choose_address(held: &[Held], label: &str, peer: Option<Ipv4Addr>) -> Option<Ipv4Addr> {
    let order = |it: &&Held| (!peer.is_some_and(|peer| it.is_on_link(peer)), it.ip.is_loopback());
    held.iter().filter(|it| it.label == label).min_by_key(order).map(|it| it.ip)
}

/// Whether `device` and another device both have the most specific route to `peer`, as two cards
/// on one subnet do. The kernel would then take the first, whatever the source address.
fn is_one_of_equals(routes: &str, device: &str, peer: Ipv4Addr) -> bool {
    // The file gives addresses as hexadecimal words, read from network byte order.
    let bits = u32::from_ne_bytes(peer.octets());
    let matching = routes.lines().filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let word = |at: usize| u32::from_str_radix(fields.get(at)?, 16).ok();
        let (destination, mask) = (word(1)?, word(7)?);
        (bits & mask == destination).then(|| (mask.count_ones(), fields[0] == device))
    });
    let matching: Vec<_> = matching.collect();
    let longest = matching.iter().map(|it| it.0).max().unwrap_or(0);
    !peer.is_loopback() && [true, false].iter().all(|own| matching.contains(&(longest, *own)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_the_address_that_it_holds() {
        let held = [
            ("lo", [127, 0, 0, 1], 8),
            ("lo", [10, 9, 9, 9], 32),
            ("eth0", [10, 0, 0, 1], 24),
            ("eth0", [10, 0, 1, 1], 24),
            ("eth0:1", [10, 0, 2, 1], 24),
        ]
        .map(|(label, ip, prefix)| Held {
            label: label.into(),
            ip: ip.into(),
            netmask: (u32::MAX << (32 - prefix)).into(),
        });
        for (label, peer, expected) in [
            ("eth0:1", [10, 0, 0, 7], [10, 0, 2, 1]),
            ("eth0", [10, 0, 1, 7], [10, 0, 1, 1]),
            ("eth0", [10, 5, 5, 5], [10, 0, 0, 1]),
            ("lo", [10, 0, 0, 7], [10, 9, 9, 9]),
            ("lo", [127, 0, 0, 1], [127, 0, 0, 1]),
        ] {
            assert_eq!(choose_address(&held, label, Some(peer.into())), Some(expected.into()));
        }
    }

    #[test]
    #[cfg(target_endian = "little")]
    fn the_device_is_bound_only_to_choose_among_equal_routes() {
        let routes = "Iface Destination Gateway Flags RefCnt Use Metric Mask\n\
                      eth0 00000000 FE00000A 0003 0 0 0 00000000\n\
                      eth0 0000000A 00000000 0001 0 0 0 00FFFFFF\n\
                      eth1 0000000A 00000000 0001 0 0 0 00FFFFFF\n\
                      eth2 0001000A 00000000 0001 0 0 0 00FFFFFF\n";
        let is_bound = |device, peer: [u8; 4]| is_one_of_equals(routes, device, peer.into());
        assert!(is_bound("eth1", [10, 0, 0, 7]));
        assert!(!is_bound("eth2", [10, 0, 1, 7]));
        assert!(!is_bound("eth0", [10, 0, 1, 7]));
        assert!(!is_bound("dummy0", [10, 0, 0, 7]));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn loopback_is_found_and_an_unknown_name_is_not() {
        let address = Some(Ipv4Addr::LOCALHOST);
        assert_eq!(find("lo", address).unwrap(), Interface { device: None, address });
        assert!(find("lo:absent", address).is_err());
    }
}
