//! A rank that sends exactly the packets that a test asks for, and never repeats one.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, SocketAddrV4, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex};

use quinn_udp::{Transmit, UdpSocketState};
use switchsum_protocol::call::Algorithm;
use switchsum_protocol::control::{Decoder, Grant, Join, Progress, Reply, Request, Route, encode};
use switchsum_protocol::failure::ErrorKind;
use switchsum_protocol::limits::{HEARTBEAT, MAX_REPLY_BYTES};
use switchsum_protocol::wire::{Header, Kind, VERSION, packet_bytes};
use switchsum_protocol::{Rank as Number, SlotIndex};

use crate::DEADLINE;

pub const SLOTS: u16 = 48;
pub const LANES: usize = 360;
pub const CHECK: u32 = 0xc0ffee;

pub struct Rank {
    pub number: u16,
    pub udp: UdpSocket,
    pub progress: Arc<Mutex<Progress>>,
    pub control: TcpStream,
    decoder: Decoder,
    switch: SocketAddrV4,
    grant: Option<Grant>,
}

/// What a rank puts in a lane: all different, and large enough for sums to wrap.
fn lane(rank: u16, round: u32, slot: u16, lane: usize) -> i32 {
    let index =
        ((round as usize * 100 + usize::from(rank)) * 100 + usize::from(slot)) * LANES + lane;
    (index as i32).wrapping_mul(0x3779_b1c5)
}

impl Rank {
    pub fn join(switch: SocketAddrV4, job: &str, number: u16, world_size: usize) -> Self {
        let mut control = TcpStream::connect_timeout(&switch.into(), DEADLINE).unwrap();
        let udp = UdpSocket::bind((control.local_addr().unwrap().ip(), 0)).unwrap();
        udp.connect(switch).unwrap();
        udp.set_read_timeout(Some(DEADLINE)).unwrap();
        control.set_read_timeout(Some(DEADLINE)).unwrap();
        let join = Join {
            version: VERSION,
            job: job.into(),
            key: None,
            rank: Number(number),
            world_size,
            pid: 1000 + u32::from(number),
            algorithm: Algorithm::Switch,
            slots: SLOTS.into(),
            lanes: LANES,
            max_lanes: LANES,
            udp_port: udp.local_addr().unwrap().port(),
            ring_port: 1,
        };
        control.write_all(&encode(&Request::Join(join))).unwrap();
        let progress = Arc::new(Mutex::new(Progress::default()));
        let (mut beats, said) = (control.try_clone().unwrap(), progress.clone());
        std::thread::spawn(move || {
            let beat = || encode(&Request::Progress(*said.lock().unwrap()));
            std::thread::sleep(HEARTBEAT / 2);
            while beats.write_all(&beat()).is_ok() {
                std::thread::sleep(HEARTBEAT / 2);
            }
        });
        let decoder = Decoder::new(MAX_REPLY_BYTES);
        Self { number, udp, progress, control, decoder, switch, grant: None }
    }

    /// The next reply that is not a sign of life.
    pub fn reply(&mut self) -> Reply {
        loop {
            match self.decoder.next().unwrap() {
                Some(Reply::Heartbeat | Reply::Waiting { .. }) => {}
                Some(reply) => return reply,
                None => {
                    let mut buffer = [0; 4096];
                    let length = self.control.read(&mut buffer).unwrap();
                    assert_ne!(length, 0, "the switch closed the connection");
                    self.decoder.push(&buffer[..length]);
                }
            }
        }
    }

    #[track_caller]
    pub fn assert_refused(&mut self, kind: ErrorKind, words: &str) {
        let reply = self.reply();
        let is_due =
            matches!(&reply, Reply::Refused(it) if it.kind == kind && it.message.contains(words));
        assert!(is_due, "{reply:?}");
    }

    /// The header of this rank's chunk for a slot, `round` rounds into the job.
    pub fn header(&mut self, round: u32, slot: u16) -> Header {
        if self.grant.is_none() {
            let reply = self.reply();
            let Reply::Grant(grant) = reply else { panic!("{reply:?}") };
            self.grant = Some(grant);
        }
        let Some(Grant { job, epoch, first_round, route: Route::Switch { sender, .. }, .. }) =
            self.grant
        else {
            panic!("{:?}", self.grant)
        };
        let (slot, round) = (SlotIndex(slot), first_round.plus(round));
        Header { kind: Kind::Add, job, epoch, sender, slot, round, check: CHECK }
    }

    pub fn packet(&mut self, round: u32, slot: u16) -> Vec<u8> {
        let header = self.header(round, slot).to_bytes();
        let lanes =
            (0..LANES).flat_map(|index| lane(self.number, round, slot, index).to_be_bytes());
        header.into_iter().chain(lanes).collect()
    }

    /// Sends a chunk to every slot, in offloaded batches as a real rank does.
    pub fn send_round(&mut self, round: u32) {
        let packets: Vec<u8> = (0..SLOTS).flat_map(|slot| self.packet(round, slot)).collect();
        send_batches(&self.udp, self.switch.into(), &packets, packet_bytes(LANES));
    }

    pub fn receive(&self) -> (Header, Vec<i32>) {
        let mut buffer = [0; 2048];
        let length = self.udp.recv(&mut buffer).unwrap();
        let (header, chunk) = Header::parse(&buffer[..length]).unwrap();
        (header, chunk.as_chunks().0.iter().map(|&lane| i32::from_be_bytes(lane)).collect())
    }

    /// Expects every slot's sum over `world_size` ranks, in order.
    pub fn expect_round(&mut self, round: u32, world_size: usize) {
        for slot in 0..SLOTS {
            let sum = |index| {
                let terms = (0..world_size as u16).map(|rank| lane(rank, round, slot, index));
                terms.map(i64::from).sum::<i64>() as i32
            };
            let header = Header {
                kind: Kind::Result,
                sender: Default::default(),
                ..self.header(round, slot)
            };
            assert_eq!(self.receive(), (header, (0..LANES).map(sum).collect()));
        }
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = self.control.shutdown(Shutdown::Both);
    }
}

/// Sends `packets` of one size, many to a system call.
pub fn send_batches(
    socket: &UdpSocket,
    destination: SocketAddr,
    packets: &[u8],
    packet_bytes: usize,
) {
    // The helper changes the socket that it is made for, but can send through any.
    let helper = UdpSocketState::new((&UdpSocket::bind("0.0.0.0:0").unwrap()).into()).unwrap();
    for contents in packets.chunks(helper.max_gso_segments().min(44) * packet_bytes) {
        let segment_size = Some(packet_bytes);
        let batch = Transmit { destination, ecn: None, contents, segment_size, src_ip: None };
        helper.try_send(socket.into(), &batch).unwrap();
    }
}

/// All ranks fill all slots, and check the sums.
pub fn sum_round(ranks: &mut [Rank], round: u32) {
    let world_size = ranks.len();
    ranks.iter_mut().for_each(|rank| rank.send_round(round));
    ranks.iter_mut().for_each(|rank| rank.expect_round(round, world_size));
}

/// A job with a rank at each of these addresses.
pub fn job(name: &str, switches: &[SocketAddrV4]) -> Vec<Rank> {
    (0..).zip(switches).map(|(number, &at)| Rank::join(at, name, number, switches.len())).collect()
}
