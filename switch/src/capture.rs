//! Writes a pcap file of packets as they are on a wire.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddrV4;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use crate::Error;
use crate::error::{cannot, warn};
use crate::ethernet::{Frame, mac_of, segment};
use crate::threads::lock;

/// pcap 2.4 with nanosecond times, packets of up to 256 KiB, and Ethernet.
const FILE_HEADER: [u32; 6] = [0xa1b2_3c4d, 0x0004_0002, 0, 0, 1 << 18, 1];

/// Only whole records are written, and none is held past the pass that saw it, so the file can be
/// read while it grows and after the switch is killed.
#[derive(Clone)]
pub(crate) struct Capture(Arc<Mutex<Writer>>);

struct Writer {
    path: PathBuf,
    /// `None` once a write has failed.
    file: Option<File>,
    written: u64,
    pending: Vec<u8>,
    scratch: Vec<u8>,
}

impl Capture {
    pub fn create(path: &Path) -> Result<Self, Error> {
        let header = FILE_HEADER.map(u32::to_le_bytes).concat();
        let file = File::create(path)
            .and_then(|mut file| file.write_all(&header).map(|()| file))
            .map_err(cannot(format!("write the capture {}", path.display())))?;
        let (pending, scratch) = Default::default();
        Ok(Self(Arc::new(Mutex::new(Writer {
            path: path.into(),
            file: Some(file),
            written: header.len() as u64,
            pending,
            scratch,
        }))))
    }

    pub fn frame(&self, frame: &Frame<'_>) {
        lock(&self.0).frame(frame);
    }

    /// Packets from a UDP socket, under made-up Ethernet headers.
    pub fn datagram(
        &self,
        from: SocketAddrV4,
        to: SocketAddrV4,
        payload: &[u8],
        packet_bytes: usize,
    ) {
        let ends = [from, to].map(|address| (mac_of(*address.ip()), address));
        self.frame(&Frame::udp(ends[0], ends[1], payload, packet_bytes));
    }

    pub fn flush(&self) {
        lock(&self.0).flush();
    }
}

impl Writer {
    fn frame(&mut self, frame: &Frame<'_>) {
        if self.file.is_none() {
            return;
        }
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        segment(frame, &mut self.scratch, |packet| {
            let length = packet.len() as u32;
            let record = [time.as_secs() as u32, time.subsec_nanos(), length, length];
            self.pending.extend_from_slice(record.map(u32::to_le_bytes).as_flattened());
            self.pending.extend_from_slice(packet);
        });
        if self.pending.len() > 256 << 10 {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let Some(file) = &mut self.file else { return };
        match file.write_all(&self.pending) {
            Ok(()) => self.written += self.pending.len() as u64,
            Err(error) => {
                // A full disk must neither end the jobs nor leave half a packet.
                let _ = file.set_len(self.written);
                warn(format_args!("the capture {} ends here: {error}", self.path.display()));
                self.file = None;
            }
        }
        self.pending.clear();
    }
}
