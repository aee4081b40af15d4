//! A switch that is stopped, and one that takes its place.

use std::io::{ErrorKind, Read};
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use switchsum_protocol::failure::ErrorKind::SwitchLost;

use crate::Switch;
use crate::network::{ADDRESS, Host, isolated, job_on};
use crate::rank::{job, sum_round};

#[test]
fn stopped_switch_names_the_signal_and_its_port_is_taken_over_at_once() {
    isolated(&[], || {
        let start = || Switch::start("--listen 127.0.0.1 --metrics 9786 --name s");
        let mut switch = start();
        for (signal, name) in
            [(Signal::TERM, "SIGTERM"), (Signal::INT, "SIGINT"), (Signal::KILL, "")]
        {
            let mut ranks = job("job", &[switch.address; 2]);
            sum_round(&mut ranks, 0);
            switch.signal(signal);
            for rank in ranks.iter_mut().filter(|_| signal != Signal::KILL) {
                rank.assert_refused(SwitchLost, &format!("switch \"s\" was stopped by {name}"));
            }
            let mut old = std::mem::replace(&mut switch, start());
            assert_eq!(old.process.wait().unwrap().signal(), Some(signal.as_raw()));
        }
        sum_round(&mut job("job", &[switch.address; 2]), 0);
    });
}

#[test]
fn switch_on_ports_resets_its_predecessor_s_connections_and_says_when_it_is_stopped() {
    isolated(&[], || {
        let hosts = Host::many::<2>();
        let start = || Switch::start(&format!("--port p0 p1 {ADDRESS}"));
        let first = start();
        let mut orphans = job_on(&hosts, &first);
        sum_round(&mut orphans, 0);
        drop(first);
        let second = start();
        for orphan in &mut orphans {
            // If the rank's heartbeat took the error, the connection has simply ended.
            let end = orphan.control.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
            assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
        }
        let mut ranks = job_on(&hosts, &second);
        sum_round(&mut ranks, 0);
        second.signal(Signal::TERM);
        ranks.iter_mut().for_each(|rank| rank.assert_refused(SwitchLost, "stopped by SIGTERM"));
    });
}
