//! `--pcap` and the Wireshark dissector, read back with tshark.

use std::mem::offset_of;
use std::path::Path;
use std::process::Command;

use switchsum_protocol::call::{DataType, Op};
use switchsum_protocol::wire::{Encoding, Header, Kind, Packet, RawHeader};

use crate::network::{ADDRESS, Host, isolated, job_on};
use crate::ports::transfer;
use crate::rank::{job, sum_round};
use crate::{Switch, have, stdout, switchsum};

/// tshark with the dissector, verifying every checksum.
fn tshark(capture: &Path, flags: &str) -> String {
    let script =
        concat!("lua_script:", env!("CARGO_MANIFEST_DIR"), "/../switch/wireshark/switchsum.lua");
    let mut command = Command::new("tshark");
    command.args(["-n", "-X", script, "-r"]).arg(capture).args(flags.split_whitespace());
    stdout(command.args(["ip", "udp", "tcp"].map(|layer| format!("-o{layer}.check_checksum:TRUE"))))
}

fn capturing(flags: &str, file: &Path) -> Switch {
    Switch::spawn(switchsum(&format!("switch {flags} --pcap")).arg(file))
}

#[test]
fn capture_of_a_killed_switch_holds_wire_packets_with_right_checksums() {
    isolated(&["tshark"], || {
        let (hosts, file) = (Host::many::<2>(), tempfile::NamedTempFile::new().unwrap());
        let switch = capturing(&format!("--port p0 p1 {ADDRESS}"), file.path());
        let mut ranks = job_on(&hosts, &switch);
        sum_round(&mut ranks, 0);
        transfer(&hosts[0], &hosts[1], 300_000);
        // The switch answers only after it has written all that came before.
        hosts[0].enter(|| switch.status());
        drop(switch);
        let fields = "-Tfields -eframe.len -eip.checksum.status -eudp.checksum.status -etcp.checksum.status \
                      -eswitchsum.kind -eswitchsum.lanes -eswitchsum_control.type -etcp.nxtseq";
        let text = tshark(file.path(), &format!("-Y ip {fields}"));
        let rows: Vec<Vec<&str>> = text.lines().map(|line| line.split('\t').collect()).collect();
        for row in &rows {
            assert!(
                row[0].parse::<usize>().unwrap() <= 1514 && row[1..4].concat() == "11",
                "{row:?}"
            );
        }
        let count = |column: usize, value| {
            rows.iter().filter(|row| row[column].split(',').any(|it| it == value)).count()
        };
        assert_eq!([count(4, "1"), count(4, "4"), count(5, "360")], [96, 96, 192]);
        assert!(count(6, "join") >= 2 && count(6, "grant") >= 2, "{text}");
        // The transfer's last byte has the right sequence number.
        assert!(count(7, "300001") >= 1);
    });
}

#[test]
fn dissector_reads_each_field_where_the_protocol_puts_it() {
    if !have(&["tshark"]) {
        return;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let switch = capturing("--listen 127.0.0.1:0", file.path());
    let mut ranks = job("job", &[switch.address; 2]);
    let header = ranks[1].header(5, 7);
    for kind in Kind::ALL {
        let chunk: &[u8] =
            if kind.has_chunk() { &[0, 0, 1, 2, 0xff, 0xff, 0xff, 0xfd] } else { &[] };
        ranks[1].udp.send(&[&Header { kind, ..header }.to_bytes(), chunk].concat()).unwrap();
    }
    ranks[1].udp.send(b"short").unwrap();
    let mut compact = Packet::new(Header { kind: Kind::Add, ..header }, &[]);
    (compact.encoding, compact.declines) = (Encoding::Floats(DataType::Bf16, Op::Avg.into()), true);
    ranks[1].udp.send(&compact.to_vec()).unwrap();
    sum_round(&mut ranks, 0);
    switch.status();
    let decode = format!("-c8 -dudp.port=={},switchsum", switch.address.port());

    let details = tshark(file.path(), &format!("{decode} -Tpdml"));
    let Header { job, epoch, sender, slot, round, check, .. } = header;
    macro_rules! field {
        ($name:ident, $bytes:expr) => {
            (stringify!($name), offset_of!(RawHeader, $name), $bytes.to_be_bytes().to_vec())
        };
    }
    for (name, offset, bytes) in [
        field!(version, 1u8),
        field!(kind, 1u8),
        field!(job, job.0),
        field!(epoch, epoch.0),
        field!(sender, sender.0),
        field!(slot, slot.0),
        field!(round, round.0),
        field!(check, check),
    ] {
        let line = details
            .lines()
            .find(|line| line.contains(&format!("name=\"switchsum.{name}\"")))
            .unwrap();
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let place = format!("size=\"{}\" pos=\"{}\"", bytes.len(), 42 + offset);
        assert!(line.contains(&place) && line.contains(&format!("value=\"{hex}\"")), "{line}");
    }

    let summary =
        tshark(file.path(), &format!("{decode} -Tfields -e_ws.col.Info -eswitchsum.lane"));
    let expected = Kind::ALL.map(|kind| {
        let sender = if kind == Kind::Result { String::new() } else { format!(" sender={sender}") };
        let (name, lanes) =
            (format!("{kind:?}").to_lowercase(), if kind.has_chunk() { "258,-3" } else { "" });
        format!("{name} job={job}{sender} slot=7 round={round}\t{lanes}\n")
    });
    let compact = format!(
        "add job={job} sender={sender} slot=7 round={round} [bf16 avg] [no chunk] [declines]\t\n"
    );
    assert_eq!(summary, expected.concat() + "malformed: shorter than a header\t\n" + &compact);
}
