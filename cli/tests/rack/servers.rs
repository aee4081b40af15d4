//! `--servers`.

use crate::support::{Background, Ran, lacks_namespaces, script, switchsum};

#[test]
fn every_rank_is_given_all_servers() {
    if lacks_namespaces() {
        return;
    }
    let ran = Ran::of(&mut script("run -n 2 --racks 2 --servers 2", "echo $SWITCHSUM_SWITCH"));
    assert_eq!(ran.lines(), ["10.77.3.1:7786,10.77.3.2:7786"; 2]);
}

#[test]
fn a_servers_link_takes_its_own_options_and_is_counted() {
    if lacks_namespaces() {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    let options = "--duplicate servers=1 --duplicate server1=0 --counters links.json";
    let ask = "for server in server0 server1; do switchsum status --switch $server || exit; done";
    Ran::of(script(&format!("run -n 1 --servers 2 {options}"), ask).current_dir(&directory))
        .lines();
    let counters = std::fs::read(directory.path().join("links.json")).unwrap();
    let counters: serde_json::Value = serde_json::from_slice(&counters).unwrap();
    let links = counters["links"].as_array().unwrap().iter();
    let seen: Vec<_> = links
        .map(|link| {
            (link["host"].as_str().unwrap(), link["bytes_up"] != 0, link["duplicated"] != 0)
        })
        .collect();
    assert_eq!(seen, [("rank0", true, false), ("server0", true, true), ("server1", true, false)]);
}

#[test]
fn a_dead_server_leaves_the_rack_running_and_is_restarted_on_request() {
    if lacks_namespaces() {
        return;
    }
    for (option, message, asked) in [
        ("", "server0 was killed by SIGKILL", "server1"),
        ("--restart-switch", "server0 was restarted", "server0"),
    ] {
        let mut rack = Background::idle(1, &format!("--servers 2 {option}"));
        rack.exec("server0", "kill -9 $SWITCHSUM_SWITCH_PID").lines();
        rack.wait_for_message(message);
        let status = Ran::of(&mut switchsum(&format!("status --rack {}", rack.id())));
        assert!(status.stdout.contains(asked), "{status:#?}");
    }
}

#[test]
fn servers_that_cannot_be_are_refused() {
    for (options, saying) in [
        ("--servers 17", "at most 16"),
        ("--servers 1 --target emulator", "--servers needs --target bridge"),
        ("--servers 2 --rate server2=1gbit", "the last is server1"),
        ("--loss servers=0.1", "give --servers"),
        ("--servers 2 --rate server0=1gbit --queue server1=1M", "--queue needs a --rate"),
    ] {
        Ran::of(&mut script(&format!("run -n 2 {options}"), "true")).assert_failed(1, saying);
    }
}
