//! The system calls of packet sockets that no safe wrapper has.

use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::os::fd::AsRawFd;

use libc::{c_int, iovec, mmsghdr};
use socket2::Socket;

use super::BURST;

fn check(result: c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

fn set<T>(socket: &Socket, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (value, size) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel reads `size` bytes, which `value` has.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, size) }).map(drop)
}

/// Reads an option that is a row of counters.
fn counters<const N: usize>(socket: &Socket, level: c_int, name: c_int) -> [u32; N] {
    let mut row = [0u32; N];
    let mut size = size_of_val(&row) as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes, which `row` has. On failure it stays zero.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, name, row.as_mut_ptr().cast(), &mut size)
    };
    row
}

/// Turns a `SOL_PACKET` option on.
pub fn enable(socket: &Socket, name: c_int) -> io::Result<()> {
    set::<c_int>(socket, libc::SOL_PACKET, name, &1)
}

/// Takes frames for all addresses, for as long as the socket is open.
pub fn set_promiscuous(socket: &Socket, interface: u32) -> io::Result<()> {
    let request = libc::packet_mreq {
        mr_ifindex: interface as c_int,
        mr_type: libc::PACKET_MR_PROMISC as u16,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    set(socket, libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &request)
}

/// Deals the packets for a port among its `SO_REUSEPORT` sockets by job and sender. The kernel's own
/// hash would often give one thread most of a small job.
pub fn steer_by_sender(socket: &Socket, threads: usize) -> io::Result<()> {
    use libc::{BPF_ABS, BPF_ADD, BPF_ALU, BPF_H, BPF_LD, BPF_MISC, BPF_MOD, BPF_RET, BPF_X};
    const JOB_OFFSET: u32 = 2;
    const SENDER_OFFSET: u32 = 8;
    const BPF_A: u32 = 0x10;
    const BPF_TAX: u32 = 0;
    let mut code = [
        (BPF_LD | BPF_H | BPF_ABS, JOB_OFFSET),
        (BPF_MISC | BPF_TAX, 0),
        (BPF_LD | BPF_H | BPF_ABS, SENDER_OFFSET),
        (BPF_ALU | BPF_ADD | BPF_X, 0),
        (BPF_ALU | BPF_MOD, threads as u32),
        (BPF_RET | BPF_A, 0),
    ]
    .map(|(code, k)| libc::sock_filter { code: code as u16, jt: 0, jf: 0, k });
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    set(socket, libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, &program)
}

/// Ties a socket to an interface. With `protocol` 0 it receives nothing.
pub fn bind(socket: &Socket, interface: u32, protocol: u16) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: protocol.to_be(),
        sll_ifindex: interface as c_int,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let size = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the kernel reads `size` bytes, which `address` has.
    check(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size) }).map(drop)
}

pub fn mtu(socket: &Socket, interface: &str) -> io::Result<usize> {
    // SAFETY: zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { zeroed() };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(interface.bytes()) {
        *to = from as libc::c_char;
    }
    // SAFETY: SIOCGIFMTU takes an `ifreq`, and fills in its `ifru_mtu`.
    unsafe {
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &mut request))?;
        Ok(request.ifr_ifru.ifru_mtu as usize)
    }
}

/// Frames that did not fit a packet socket's buffer, since the last call.
pub fn take_packet_drops(socket: &Socket) -> u64 {
    let [_, drops] = counters(socket, libc::SOL_PACKET, libc::PACKET_STATISTICS);
    drops.into()
}

/// Datagrams that did not fit a UDP socket's buffer, since it was opened.
pub fn udp_drops(socket: &Socket) -> u64 {
    let [.., drops] = counters::<9>(socket, libc::SOL_SOCKET, libc::SO_MEMINFO);
    drops.into()
}

/// What `PACKET_AUXDATA` puts in a message's control buffer.
#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    data: libc::tpacket_auxdata,
}

/// Reads a frame into each buffer while there are frames, and returns how many. `each` gets a
/// frame's bytes, its full length and its `TP_STATUS` bits. The socket must have `PACKET_AUXDATA`.
pub fn receive<'a>(
    socket: &Socket,
    buffers: impl Iterator<Item = &'a mut [u8]>,
    mut each: impl FnMut(&[u8], usize, u32),
) -> io::Result<usize> {
    // SAFETY: zeros are valid for these C structs.
    let (mut messages, mut vectors, mut controls): (
        [mmsghdr; BURST],
        [iovec; BURST],
        [Control; BURST],
    ) = unsafe { zeroed() };
    let mut offered = 0;
    for (((message, vector), control), buffer) in
        messages.iter_mut().zip(&mut vectors).zip(&mut controls).zip(buffers)
    {
        *vector = iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        message.msg_hdr.msg_iov = vector;
        message.msg_hdr.msg_iovlen = 1;
        message.msg_hdr.msg_control = std::ptr::from_mut(control).cast();
        message.msg_hdr.msg_controllen = size_of::<Control>() as _;
        offered += 1;
    }
    let (fd, flags) = (socket.as_raw_fd(), libc::MSG_DONTWAIT | libc::MSG_TRUNC);
    // SAFETY: the first `offered` messages point to buffers that are borrowed for this call.
    let count = check(unsafe {
        libc::recvmmsg(fd, messages.as_mut_ptr(), offered, flags as _, std::ptr::null_mut())
    })?;
    for index in 0..count {
        let (length, vector) = (messages[index].msg_len as usize, vectors[index]);
        // SAFETY: this is the start of one of the buffers, which are still borrowed.
        let bytes = unsafe {
            std::slice::from_raw_parts(vector.iov_base.cast(), length.min(vector.iov_len))
        };
        each(bytes, length, controls[index].data.tp_status);
    }
    Ok(count)
}

/// Sends up to [`BURST`] frames of three parts each, and returns how many went.
pub fn send<'a>(socket: &Socket, frames: impl Iterator<Item = [&'a [u8]; 3]>) -> io::Result<usize> {
    let mut messages = [const { MaybeUninit::<mmsghdr>::uninit() }; BURST];
    let mut vectors = [const { MaybeUninit::<[iovec; 3]>::uninit() }; BURST];
    let mut count = 0;
    for ((message, vector), parts) in messages.iter_mut().zip(&mut vectors).zip(frames) {
        let part =
            |part: &[u8]| iovec { iov_base: part.as_ptr().cast_mut().cast(), iov_len: part.len() };
        // SAFETY: zeros are a valid `mmsghdr`.
        let message = message.write(unsafe { zeroed() });
        message.msg_hdr.msg_iov = vector.write(parts.map(part)).as_mut_ptr();
        message.msg_hdr.msg_iovlen = 3;
        count += 1;
    }
    let (fd, messages) = (socket.as_raw_fd(), messages.as_mut_ptr().cast());
    // SAFETY: the first `count` messages are written, and the kernel only reads what they point to.
    check(unsafe { libc::sendmmsg(fd, messages, count, libc::MSG_DONTWAIT as _) })
}
