//! Messages, with open files attached, over a Unix socket: a length, then JSON.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

/// Room for the longest command line and environment that Linux takes, as JSON.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// A command's three standard streams.
const MAX_FILES: usize = 3;

/// Puts a connected socket on the current runtime.
pub fn open(socket: impl Into<OwnedFd>) -> io::Result<(Sender, Receiver)> {
    let stream = std::os::unix::net::UnixStream::from(socket.into());
    stream.set_nonblocking(true)?;
    let (read, write) = UnixStream::from_std(stream)?.into_split();
    Ok((Sender(write.into()), Receiver(read)))
}

/// Several tasks may send.
pub struct Sender(tokio::sync::Mutex<OwnedWriteHalf>);

impl Sender {
    pub async fn send(
        &self,
        message: &impl Serialize,
        mut files: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?.to_be_bytes();
        let bytes = [&length[..], &body].concat();
        let half = self.0.lock().await;
        let (stream, mut rest): (&UnixStream, _) = (half.as_ref(), &bytes[..]);
        while !rest.is_empty() {
            let sent = stream.async_io(Interest::WRITABLE, || send(stream, rest, files)).await?;
            (rest, files) = (&rest[sent..], &[]);
        }
        Ok(())
    }
}

fn send(stream: &UnixStream, bytes: &[u8], files: &[BorrowedFd<'_>]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() && !control.push(SendAncillaryMessage::ScmRights(files)) {
        return Err(io::Error::other("too many files for one message"));
    }
    Ok(rustix::net::sendmsg(stream, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
}

pub struct Receiver(OwnedReadHalf);

impl Receiver {
    /// The next message. A closed channel is an error. Cancelling this may lose half a message.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (stream, mut length): (&UnixStream, _) = (self.0.as_ref(), [0; 4]);
        let (received, files) =
            stream.async_io(Interest::READABLE, || receive(stream, &mut length)).await?;
        self.0.read_exact(&mut length[received..]).await?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the message is too long"));
        }
        let mut body = vec![0; length];
        self.0.read_exact(&mut body).await?;
        Ok((serde_json::from_slice(&body)?, files))
    }
}

fn receive(stream: &UnixStream, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let buffers = &mut [IoSliceMut::new(buffer)];
    let received = rustix::net::recvmsg(stream, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let mut files = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(attached) = message {
            files.extend(attached);
        }
    }
    Ok((received.bytes, files))
}
