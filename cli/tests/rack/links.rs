//! What links and switches do to ordinary traffic. Each test runs again as the ranks of its rack.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketType, ipproto};

use crate::support::{eventually, lacks_namespaces, on_ranks, rank};

const TRANSFER_BYTES: usize = 4 << 20;

/// The round trip of one ICMP echo.
fn ping(host: &str) -> Duration {
    let socket: OwnedFd =
        rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, Some(ipproto::ICMP)).unwrap();
    let socket = UdpSocket::from(socket);
    socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    socket.connect((host, 1)).unwrap();
    let (start, mut reply) = (Instant::now(), [0; 64]);
    socket.send(b"\x08\0\0\0\0\0\0\x01are you there").unwrap();
    let length =
        socket.recv(&mut reply).unwrap_or_else(|error| panic!("no echo from {host}: {error}"));
    assert_eq!((reply[0], &reply[8..length]), (0, &b"are you there"[..]));
    start.elapsed()
}

/// A TCP connection between rank 0, which listens, and rank 1.
fn connection(rank: usize) -> TcpStream {
    if rank == 0 {
        return TcpListener::bind("0.0.0.0:5000").unwrap().accept().unwrap().0;
    }
    let mut stream = None;
    eventually("rank 0 listens", || {
        stream = TcpStream::connect("rank0:5000").ok();
        stream.is_some()
    });
    stream.unwrap()
}

/// Sends a pattern from rank 1 to rank 0, which checks it. Returns how long that took rank 1.
fn transfer(rank: usize) -> Duration {
    let pattern: Vec<u8> = (0..TRANSFER_BYTES as u32 / 4).flat_map(u32::to_be_bytes).collect();
    let (mut stream, start) = (connection(rank), Instant::now());
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    if rank == 1 {
        stream.write_all(&pattern).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
    }
    let mut received = Vec::new();
    stream.read_to_end(&mut received).unwrap();
    assert!(
        rank == 1 || received == pattern,
        "the {} bytes received are not those sent",
        received.len()
    );
    start.elapsed()
}

#[test]
fn ping_and_tcp_cross_every_target_and_each_link_counts_the_transfer_once() {
    if let Some(rank) = rank() {
        ping(&format!("rank{}", 1 - rank));
        ping("switch");
        transfer(rank);
        return;
    }
    if lacks_namespaces() {
        return;
    }
    for options in
        ["", "--racks 2", "--mtu 576", "--mtu 9000", "--no-offload", "--target bridge --racks 2"]
    {
        let links = on_ranks(&format!("-n 2 {options}"));
        let hosts: Vec<_> = links.iter().map(|link| link["host"].as_str().unwrap()).collect();
        assert_eq!(
            hosts,
            ["rank0", "rank1", "leaf0", "leaf1"][..if options.contains("racks") { 4 } else { 2 }]
        );
        for (link, (with, against)) in
            links.iter().zip([("bytes_down", "bytes_up"), ("bytes_up", "bytes_down")].repeat(2))
        {
            let transfers = |key| link[key].as_f64().unwrap() / TRANSFER_BYTES as f64;
            assert!(
                (1.0..1.9).contains(&transfers(with)) && transfers(against) < 0.2,
                "{options}: {link}"
            );
        }
    }
}

#[test]
fn tcp_survives_faults_drawn_for_each_of_its_wire_packets() {
    if let Some(rank) = rank() {
        transfer(rank);
        return;
    }
    if lacks_namespaces() {
        return;
    }
    for target in ["emulator", "bridge --no-offload"] {
        let links = on_ranks(&format!(
            "-n 2 --target {target} --loss 1=0.01 --duplicate 1=0.1 --reorder 1=0.02"
        ));
        // The transfer is 2900 wire packets, though it may be under 100 offloaded frames.
        let count = |rank: usize, key| links[rank][key].as_u64().unwrap();
        assert!(
            count(1, "lost") > 10 && count(1, "duplicated") > 200 && count(1, "reordered") > 25,
            "{links:?}"
        );
        assert_eq!(count(0, "lost") + count(0, "duplicated") + count(0, "reordered"), 0);
    }
}

#[test]
fn an_offloaded_udp_frame_loses_single_packets() {
    const BATCHES: u8 = 50;
    const BATCH: u8 = 40;
    const BYTES: usize = 100;
    if let Some(rank) = rank() {
        let socket = UdpSocket::bind("0.0.0.0:5001").unwrap();
        // After each batch the ranks take turns over TCP, which follows it through the same queues.
        let mut turns = connection(rank);
        turns.set_nodelay(true).unwrap();
        if rank == 1 {
            let state = quinn_udp::UdpSocketState::new((&socket).into()).unwrap();
            let destination = "10.77.1.1:5001".parse().unwrap();
            for batch in 0..BATCHES {
                let contents: Vec<u8> =
                    (0..BATCH).flat_map(|packet| [batch, packet].repeat(BYTES / 2)).collect();
                let transmit = quinn_udp::Transmit {
                    destination,
                    ecn: None,
                    contents: &contents,
                    segment_size: Some(BYTES),
                    src_ip: None,
                };
                state.try_send((&socket).into(), &transmit).unwrap();
                turns.write_all(&[0]).and_then(|()| turns.read_exact(&mut [0])).unwrap();
            }
            return;
        }
        socket.set_nonblocking(true).unwrap();
        let (mut arrived, mut packet) = (BTreeSet::new(), [0; 2 * BYTES]);
        for batch in 0..BATCHES {
            turns.read_exact(&mut [0]).unwrap();
            while let Ok(length) = socket.recv(&mut packet) {
                assert_eq!(packet[..length], packet[..2].repeat(BYTES / 2));
                assert!(arrived.insert((packet[0], packet[1])));
            }
            assert!(arrived.range((batch, 0)..).count() > 25, "most of batch {batch} is lost");
            turns.write_all(&[0]).unwrap();
        }
        // 5% of 2000 is 100, and five standard deviations are 49.
        return assert!(arrived.len().abs_diff(1900) < 50, "{} arrived", arrived.len());
    }
    if !lacks_namespaces() {
        on_ranks("-n 2 --target bridge --loss 1=0.05");
    }
}

#[test]
fn no_transfer_beats_the_rate_of_its_slowest_link_in_either_direction() {
    if let Some(rank) = rank() {
        let (time, past_the_burst) = (transfer(rank), TRANSFER_BYTES - (256 << 10));
        return assert!(
            rank == 0 || time.as_secs_f64() > past_the_burst as f64 * 8.0 / 100e6,
            "{time:?}"
        );
    }
    if lacks_namespaces() {
        return;
    }
    for options in [
        "--rate 0=100mbit",
        "--rate 1=100mbit",
        "--racks 2 --rate 100mbit --rate 0=10gbit --rate 1=10gbit",
    ] {
        on_ranks(&format!("-n 2 {options}"));
    }
}

#[test]
fn delay_applies_to_both_directions_of_every_link_uplinks_too() {
    if let Some(rank) = rank() {
        return assert!(ping(&format!("rank{}", 1 - rank)) >= Duration::from_millis(8 * 20));
    }
    if !lacks_namespaces() {
        on_ranks("-n 2 --racks 2 --delay 20ms");
    }
}

#[test]
fn a_short_queue_drops_a_burst_that_the_default_holds_and_still_passes_offloaded_frames() {
    const PACKETS: usize = 800;
    if let Some(rank) = rank() {
        if rank == 1 {
            let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
            (0..PACKETS).for_each(|_| drop(socket.send_to(&[0; 1400], "rank0:9")));
        }
        transfer(rank);
        return;
    }
    if lacks_namespaces() {
        return;
    }
    // The queue is at the bridge's port to rank 0. What rank 1 sent and rank 0 did not get, it dropped.
    let dropped = |queue| {
        let links = on_ranks(&format!("-n 2 --target bridge --rate 0=20mbit {queue}"));
        links[1]["bytes_up"].as_i64().unwrap() - links[0]["bytes_down"].as_i64().unwrap()
    };
    let (default, short) = (dropped(""), dropped("--queue 0=32K"));
    assert!(default < 10_000 && short > 100_000, "{default} and {short} bytes");
}

#[test]
fn all_of_128_ranks_connect_to_each_other_without_arp() {
    const RANKS: usize = 128;
    if let Some(rank) = rank() {
        let neighbours = std::fs::read_to_string("/proc/net/arp").unwrap();
        assert_eq!(neighbours.lines().filter(|line| line.contains(" 0x6 ")).count(), RANKS - 1);
        let listener = TcpListener::bind("0.0.0.0:5000").unwrap();
        let mut mesh = Vec::new();
        for lower in 0..rank {
            let address = format!("10.77.1.{}:5000", lower + 1);
            eventually(&address, || TcpStream::connect(&address).map(|it| mesh.push(it)).is_ok());
        }
        mesh.extend(listener.incoming().take(RANKS - 1 - rank).map(Result::unwrap));
        mesh.iter().for_each(|mut stream| stream.write_all(&[rank as u8]).unwrap());
        let peer = |mut stream: &TcpStream| {
            let mut byte = [0];
            stream.read_exact(&mut byte).map(|()| usize::from(byte[0])).unwrap()
        };
        let peers: BTreeSet<_> = mesh.iter().map(peer).collect();
        return assert!(peers.into_iter().eq((0..RANKS).filter(|&other| other != rank)));
    }
    if !lacks_namespaces() {
        assert_eq!(on_ranks("-n 128 --racks 8").len(), RANKS + 8);
    }
}
