//! The few routing netlink requests that a rack needs. Layouts are those of `linux/rtnetlink.h`.
//!
//! `netlink-packet-route` has no token bucket, so it would replace only the shortest of these.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use libc::{IFLA_ADDRESS, IFLA_IFNAME, IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_LINKINFO, IFLA_MTU};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_BYTES: usize = 16;
const CREATE: i32 = libc::NLM_F_CREATE | libc::NLM_F_EXCL | libc::NLM_F_ACK;
const VETH_INFO_PEER: u16 = 1;
const IFLA_BR_MCAST_SNOOPING: u16 = 23;
const TCA_TBF_PARMS: u16 = 1;
const TCA_TBF_RATE64: u16 = 4;
const TCA_TBF_PRATE64: u16 = 5;
const TCA_TBF_BURST: u16 = 6;
const TCA_TBF_PBURST: u16 = 7;
const TC_H_ROOT: u32 = u32::MAX;
const TC_LINKLAYER_ETHERNET: u8 = 1;
/// A queue this long holds any offloaded frame, with the headers of all its packets.
const OFFLOADED_QUEUE_BYTES: u32 = 128 << 10;
/// Above every link's rate, in bytes a second.
const PEAK_RATE: u64 = 1 << 38;

/// One attribute, padded to four bytes. Its value may be further attributes.
fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, &[value.as_bytes(), &[0]].concat())
}

fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_ne_bytes())
}

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

/// An `ifinfomsg` for the interface `name`, which sets `flags`.
fn link(name: &str, flags: i32) -> Vec<u8> {
    [words(&[0, 0, flags as u32, flags as u32]), text(IFLA_IFNAME, name)].concat()
}

fn link_kind(kind: &str, data: &[u8]) -> Vec<u8> {
    attribute(
        IFLA_LINKINFO,
        &[text(IFLA_INFO_KIND, kind), attribute(IFLA_INFO_DATA, data)].concat(),
    )
}

/// One end of a veth pair.
pub struct VethEnd<'a> {
    pub name: &'a str,
    pub network: BorrowedFd<'a>,
    pub mac: Option<[u8; 6]>,
}

/// Configures the network namespace in which it was opened.
pub struct Netlink(OwnedFd);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        Ok(Self(rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            None,
        )?))
    }

    /// Sends one request, and returns the body of its one answer.
    fn request(&self, kind: u16, flags: i32, parts: &[Vec<u8>]) -> io::Result<Vec<u8>> {
        let body = parts.concat();
        let length = ((HEADER_BYTES + body.len()) as u32).to_ne_bytes();
        let flags = ((flags | libc::NLM_F_REQUEST) as u16).to_ne_bytes();
        let message = [&length[..], &kind.to_ne_bytes(), &flags, &[0; 8], &body].concat();
        rustix::net::send(&self.0, &message, SendFlags::empty())?;
        // Only the start of an answer matters, and the kernel drops the rest.
        let mut answer = [0; 64];
        rustix::net::recv(&self.0, &mut answer, RecvFlags::empty())?;
        let is_status = i32::from(u16::from_ne_bytes([answer[4], answer[5]])) == libc::NLMSG_ERROR;
        match i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]]) {
            status if is_status && status != 0 => Err(io::Error::from_raw_os_error(-status)),
            _ => Ok(answer[HEADER_BYTES..].to_vec()),
        }
    }

    pub fn index(&self, name: &str) -> io::Result<u32> {
        Ok(rustix::net::netdevice::name_to_index(&self.0, name)?)
    }

    /// Makes a veth pair. Without `offload`, the kernel segments frames into wire packets before they leave an end.
    pub fn add_veth(&self, ends: [VethEnd<'_>; 2], mtu: u32, offload: bool) -> io::Result<()> {
        let [first, second] = ends.map(|end| {
            let mut bytes = link(end.name, 0);
            bytes.extend(number(IFLA_MTU, mtu));
            bytes.extend(number(libc::IFLA_NET_NS_FD, end.network.as_raw_fd() as u32));
            bytes.extend(end.mac.iter().flat_map(|mac| attribute(IFLA_ADDRESS, mac)));
            if !offload {
                bytes.extend(number(libc::IFLA_GSO_MAX_SEGS, 1));
            }
            bytes
        });
        let kind = link_kind("veth", &attribute(VETH_INFO_PEER, &second));
        self.request(libc::RTM_NEWLINK, CREATE, &[first, kind]).map(drop)
    }

    /// Makes a bridge of `ports`.
    pub fn add_bridge(&self, name: &str, mac: [u8; 6], ports: &[&str]) -> io::Result<()> {
        // A bridge that snoops sends IGMP reports of its own.
        let kind = link_kind("bridge", &attribute(IFLA_BR_MCAST_SNOOPING, &[0]));
        self.request(
            libc::RTM_NEWLINK,
            CREATE,
            &[link(name, 0), attribute(IFLA_ADDRESS, &mac), kind],
        )?;
        let master = number(libc::IFLA_MASTER, self.index(name)?);
        for port in ports {
            self.request(libc::RTM_SETLINK, libc::NLM_F_ACK, &[link(port, 0), master.clone()])?;
        }
        Ok(())
    }

    pub fn set_up(&self, name: &str) -> io::Result<()> {
        self.request(libc::RTM_SETLINK, libc::NLM_F_ACK, &[link(name, libc::IFF_UP)]).map(drop)
    }

    /// Stops the kernel from answering ARP on `name`, as it does for any address of its host.
    pub fn disable_arp(&self, name: &str) -> io::Result<()> {
        self.request(libc::RTM_SETLINK, libc::NLM_F_ACK, &[link(name, libc::IFF_NOARP)]).map(drop)
    }

    /// The kernel notices a carrier a little later, and until then drops what is sent.
    pub fn wait_until_running(&self, name: &str) -> io::Result<()> {
        let deadline = Instant::now() + Duration::from_secs(10);
        while Instant::now() < deadline {
            let info = self.request(libc::RTM_GETLINK, 0, &[link(name, 0)])?;
            if i32::from_ne_bytes([info[8], info[9], info[10], info[11]]) & libc::IFF_RUNNING != 0 {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("{name} has no carrier")))
    }

    pub fn add_address(&self, name: &str, address: Ipv4Addr, prefix: u8) -> io::Result<()> {
        let broadcast = address.to_bits() | u32::MAX >> prefix;
        let parts = [
            vec![libc::AF_INET as u8, prefix, 0, 0],
            words(&[self.index(name)?]),
            attribute(libc::IFA_LOCAL, &address.octets()),
            attribute(libc::IFA_BROADCAST, &broadcast.to_be_bytes()),
        ];
        self.request(libc::RTM_NEWADDR, CREATE, &parts).map(drop)
    }

    /// Adds a neighbour that never expires.
    pub fn add_neighbour(&self, interface: u32, address: Ipv4Addr, mac: [u8; 6]) -> io::Result<()> {
        let parts = [
            vec![libc::AF_INET as u8, 0, 0, 0],
            words(&[interface]),
            [libc::NUD_PERMANENT.to_ne_bytes(), [0; 2]].concat(),
            attribute(libc::NDA_DST, &address.octets()),
            attribute(libc::NDA_LLADDR, &mac),
        ];
        self.request(libc::RTM_NEWNEIGH, CREATE, &parts).map(drop)
    }

    /// Limits what leaves `name` with a token bucket. All sizes are bytes.
    pub fn shape(&self, name: &str, per_second: u64, burst: u32, queue: u32) -> io::Result<()> {
        // A shorter queue would drop a long frame every time. The shaper segments a frame that is
        // longer than the bucket of its peak rate, so such a queue gets one.
        let peak = if queue < OFFLOADED_QUEUE_BYTES { PEAK_RATE } else { 0 };
        let rate_spec = |rate: u64| {
            let rate = u32::try_from(rate).unwrap_or(u32::MAX);
            [vec![0, TC_LINKLAYER_ETHERNET, 0, 0], words(&[0, rate])].concat()
        };
        // A `tc_tbf_qopt` ends with two times, which the sizes of the buckets replace.
        let parameters = [rate_spec(per_second), rate_spec(peak), words(&[queue, 0, 0])].concat();
        let options = [
            attribute(TCA_TBF_PARMS, &parameters),
            attribute(TCA_TBF_RATE64, &per_second.to_ne_bytes()),
            number(TCA_TBF_BURST, burst),
            attribute(TCA_TBF_PRATE64, &peak.to_ne_bytes()),
            number(TCA_TBF_PBURST, queue),
        ];
        let parts = [
            words(&[0, self.index(name)?, 0, TC_H_ROOT, 0]),
            text(libc::TCA_KIND, "tbf"),
            attribute(libc::TCA_OPTIONS, &options.concat()),
        ];
        self.request(libc::RTM_NEWQDISC, CREATE, &parts).map(drop)
    }
}
