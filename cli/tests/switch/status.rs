//! `status`.

use std::io::{Read, Write};
use std::net::TcpListener;

use switchsum_protocol::call::{Call, Collective, DataType, Op};
use switchsum_protocol::control::Progress;

use crate::network::isolated;
use crate::rank::{Rank, job, sum_round};
use crate::{Switch, assert_fails_with, eventually, stdout, switchsum};

#[test]
fn status_draws_each_tree_and_names_whom_each_job_waits_for() {
    let spine = Switch::start("--listen 127.0.0.1:0 --name spine");
    let leaf = |name| {
        Switch::start(&format!("--listen 127.0.0.1:0 --name {name} --parent {}", spine.address))
    };
    let (left, right) = (leaf("left"), leaf("right"));
    let mut ranks = job("resnet", &[left.address, left.address, right.address]);
    sum_round(&mut ranks, 0);
    let _early = Rank::join(right.address, "new", 1, 3);
    let (collective, reduction) = (Collective::AllReduce, Some(Op::Sum.into()));
    let call =
        Some(Call { collective, data_type: DataType::F32, count: 256, reduction, root: None });
    *ranks[0].progress.lock().unwrap() = Progress { started: 12, finished: 11, call };
    *ranks[1].progress.lock().unwrap() = Progress { started: 11, finished: 11, call: None };
    *ranks[2].progress.lock().unwrap() = Progress { started: 12, finished: 11, call };
    let expected = r#"switch spine
  memory   135 KiB of 32 MiB in use
  packets  add_in 96, result_out 96
  drops    none

switch left, under spine
  memory   135 KiB of 32 MiB in use
  packets  add_in 96, add_out 48, result_in 48, result_out 96
  drops    none

switch right, under spine
  memory   135 KiB of 32 MiB in use
  packets  add_in 48, add_out 48, result_in 48, result_out 48
  drops    none

job "resnet" (id 0): running, 3 of 3 ranks, path switch, 48 slots of 360 lanes
  waiting for rank 1
  spine
  ├─ left
  │  ├─ rank 0  127.0.0.1  pid 1000  in all_reduce #12 of 256 x f32
  │  └─ rank 1  127.0.0.1  pid 1001  finished call #11  <- late
  └─ right
     └─ rank 2  127.0.0.1  pid 1002  in all_reduce #12 of 256 x f32

job "new" (id 1): forming, 1 of 3 ranks
  waiting for ranks 0, 2 to join
  spine
  └─ right
     └─ rank 1  127.0.0.1  pid 1001  no call yet
"#;
    // Ranks and leaves report once a heartbeat.
    eventually(|| {
        let text = stdout(switchsum("status").env("SWITCHSUM_SWITCH", left.address.to_string()));
        println!("{text}");
        (text == expected).then_some(())
    });
    let json = stdout(&mut switchsum(&format!("status --json --switch {}", right.address)));
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!([0, 1].map(|job| json["jobs"][job]["path"].as_str()), [Some("switch"), None]);
}

#[test]
fn status_finds_a_rack_and_says_when_there_is_none() {
    isolated(&[], || {
        assert_fails_with(&mut switchsum("status"), "give --switch");
        assert_fails_with(&mut switchsum("status --rack 1"), "there is no rack");
        assert_fails_with(
            &mut switchsum("status --switch 127.0.0.1"),
            "no switch answers at 127.0.0.1:7786",
        );
        assert_fails_with(
            switchsum("status").env("SWITCHSUM_SWITCH", "a:b"),
            "SWITCHSUM_SWITCH is \"a:b\"",
        );
        let mut rack = switchsum("run -n 1 -- sleep 60").spawn().unwrap();
        for words in ["status".into(), format!("status --rack {}", rack.id())] {
            let output =
                eventually(|| switchsum(&words).output().ok().filter(|it| it.status.success()));
            assert!(output.stdout.ends_with(b"\nno jobs\n"));
        }
        rack.kill().unwrap();
        rack.wait().unwrap();
    });
}

#[test]
fn server_that_is_no_switch_is_an_error() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let words = format!("status --switch {}", server.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut client = server.accept().unwrap().0;
        client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        client.read_to_end(&mut Vec::new())
    });
    assert_fails_with(&mut switchsum(&words), "it is not a switchsum switch");
}
