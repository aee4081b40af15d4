//! `cancel`, and the limit on one host's jobs.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Stdio;

use switchsum_protocol::control::{Decoder, Reply, Request, Status, encode};
use switchsum_protocol::failure::ErrorKind::{Aborted, Refused};
use switchsum_protocol::limits::MAX_REQUEST_BYTES;

use crate::rank::{Rank, job, sum_round};
use crate::{Switch, assert_fails_with, eventually, stdout, switchsum};

#[test]
fn cancel_frees_a_host_that_is_at_its_limit_of_jobs() {
    let switch = Switch::start("--listen 127.0.0.1:0 --jobs-per-host 1");
    let cancel = || switchsum(&format!("cancel idle --json --switch {}", switch.address));
    let mut idle = job("idle", &[switch.address; 2]);
    sum_round(&mut idle, 0);
    Rank::join(switch.address, "next", 0, 1).assert_refused(Refused, "--jobs-per-host");
    assert_eq!(stdout(&mut cancel()), "{\"cancelled\":\"idle\"}\n");
    idle.iter_mut().for_each(|rank| rank.assert_refused(Aborted, "cancelled"));
    assert_fails_with(&mut cancel(), "there is no job of this name");
    sum_round(&mut job("next", &[switch.address]), 0);
}

#[test]
fn real_rank_s_key_or_the_admin_key_cancels_its_job() {
    let switch = Switch::start("--listen 127.0.0.1:0 --admin-key sesame");
    let cancel = |flags| switchsum(&format!("cancel a --switch {} {flags}", switch.address));
    for flags in ["--key secret", "--admin-key sesame"] {
        let mut rank = switchsum("bench");
        rank.env("SWITCHSUM_SWITCH", switch.address.to_string()).stderr(Stdio::piped());
        rank.envs([
            ("RANK", "0"),
            ("WORLD_SIZE", "2"),
            ("SWITCHSUM_JOB", "a"),
            ("SWITCHSUM_KEY", "secret"),
        ]);
        let rank = rank.spawn().unwrap();
        eventually(|| switch.status().jobs.pop());
        assert_fails_with(&mut cancel("--key sesame"), "the job has another key");
        assert_fails_with(&mut cancel("--admin-key secret"), "not the switch's admin key");
        assert_eq!(stdout(&mut cancel(flags)), "cancelled job \"a\"\n");
        let error = String::from_utf8(rank.wait_with_output().unwrap().stderr).unwrap();
        assert!(error.contains("the job was cancelled"), "{error}");
    }
}

#[test]
fn switch_that_takes_it_for_a_request_for_its_status_is_called_too_old() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let words = format!("cancel a --switch {}", server.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut client, mut decoder) =
            (server.accept().unwrap().0, Decoder::new(MAX_REQUEST_BYTES));
        while !matches!(decoder.next().unwrap(), Some(Request::Status { .. })) {
            let mut byte = [0];
            client.read_exact(&mut byte).unwrap();
            decoder.push(&byte);
        }
        let status = Status { version: "0.1.0".into(), switches: Vec::new(), jobs: Vec::new() };
        client.write_all(&encode(&Reply::Status(status)))
    });
    assert_fails_with(&mut switchsum(&words), "too old to cancel jobs");
}
