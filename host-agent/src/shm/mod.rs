//! Connections between ranks of one host, whose bytes go through shared memory.
//!
//! Beside its TCP port a rank listens on an abstract Unix socket of the same name, which only its own
//! network namespace can reach. A rank that connects there passes a file that has no name, so the
//! kernel frees it however the two end. The socket then carries only wake-ups, and its end is the
//! connection's.

mod mapping;
mod places;
mod rings;

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddrV4;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use sha2::{Digest, Sha256};
use socket2::{Domain, SockAddr, Socket, Type};

pub use self::rings::Rings;

fn open(address: SocketAddrV4) -> io::Result<(Socket, SockAddr)> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok((socket, SockAddr::unix(format!("\0switchsum/{address}"))?))
}

/// Listens for the ranks that would connect to `address`. Also gives a token that just the processes
/// which can do so have too.
pub fn listen(address: SocketAddrV4) -> io::Result<(Socket, u64)> {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id")?;
    let namespace = std::fs::metadata("/proc/thread-self/ns/net")?.ino();
    let user = rustix::process::geteuid().as_raw();
    let digest =
        Sha256::digest([&boot[..], &namespace.to_be_bytes(), &user.to_be_bytes()].concat());
    let (socket, name) = open(address)?;
    socket.bind(&name)?;
    socket.listen(1024)?;
    Ok((socket, digest.first_chunk().copied().map_or(0, u64::from_be_bytes)))
}

/// Anyone may take an abstract name or connect to one, and memory is shared only with oneself.
fn check_user(socket: &Socket) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if rustix::net::sockopt::socket_peercred(socket)?.uid == rustix::process::geteuid() {
        return Ok(());
    }
    Err(io::ErrorKind::ConnectionAborted.into())
}

/// Connects to the rank that listens at `address`, if it is on this host. The job has `world` ranks.
pub fn connect(address: SocketAddrV4, world: usize) -> io::Result<(Socket, Rings)> {
    let (socket, name) = open(address)?;
    socket.connect(&name)?;
    check_user(&socket)?;
    let (file, rings) = Rings::create(world)?;
    let (files, mut space) =
        ([file.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let flags = SendFlags::from_bits_retain(libc::MSG_NOSIGNAL as _);
    rustix::net::sendmsg(&socket, &[IoSlice::new(&[0])], &mut control, flags)?;
    Ok((socket, rings))
}

pub fn accept(listener: &Socket) -> io::Result<Socket> {
    let (socket, _) = listener.accept()?;
    check_user(&socket)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Takes the memory that an accepted connection opens with.
pub fn receive_rings(socket: &Socket) -> io::Result<Rings> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::empty(),
    )?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    Rings::adopt(&File::from(file.ok_or(io::ErrorKind::UnexpectedEof)?))
}
