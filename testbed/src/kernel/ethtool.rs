//! An interface's offload settings.

use std::ffi::c_char;
use std::io;
use std::os::fd::AsRawFd;

use rustix::net::{AddressFamily, SocketFlags, SocketType};

const ETHTOOL_STXCSUM: u32 = 0x17;
const ETHTOOL_SGSO: u32 = 0x24;
const ETHTOOL_SGRO: u32 = 0x2c;

/// Makes the kernel fill in the checksums of what leaves `interface`.
pub fn disable_checksum_offload(interface: &str) -> io::Result<()> {
    disable(interface, ETHTOOL_STXCSUM)
}

/// Makes `interface` declare that it neither segments nor joins frames.
pub fn disable_segmentation(interface: &str) -> io::Result<()> {
    [ETHTOOL_SGSO, ETHTOOL_SGRO].into_iter().try_for_each(|feature| disable(interface, feature))
}

fn disable(interface: &str, feature: u32) -> io::Result<()> {
    let socket = rustix::net::socket_with(
        AddressFamily::INET,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let mut command = [feature, 0];
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(interface.bytes()) {
        *to = from as c_char;
    }
    request.ifr_ifru.ifru_data = command.as_mut_ptr().cast();
    // SAFETY: `request` has a terminated name, and points to an `ethtool_value` that outlives the call.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
