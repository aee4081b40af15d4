//! What `run` gives ranks, and what it says of them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::{Ran, lacks_namespaces, script, switchsum};

#[test]
fn each_rank_is_a_host_with_its_own_name_interface_and_variables() {
    if lacks_namespaces() {
        return;
    }
    let report = "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $NODE_RANK $(uname -n) $(ls /sys/class/net) $GLOO_SOCKET_IFNAME \
                  $MASTER_ADDR:$MASTER_PORT $(cat /sys/class/net/eth0/mtu) ${SWITCHSUM_SWITCH-none}";
    let ran = Ran::of(
        script("run -n 2 --target bridge --mtu 9000", report).env("SWITCHSUM_SWITCH", "stale"),
    );
    assert_eq!(
        ran.lines(),
        [
            "0/2 0/1 0 rank0 eth0 lo eth0 10.77.1.1:29500 9000 none",
            "1/2 0/1 1 rank1 eth0 lo eth0 10.77.1.1:29500 9000 none"
        ]
    );
    assert_eq!(ran.stderr, "");
}

#[test]
fn neighbouring_ranks_share_a_host_that_answers_to_their_names() {
    if lacks_namespaces() {
        return;
    }
    let report = "echo $RANK $LOCAL_RANK/$LOCAL_WORLD_SIZE $NODE_RANK $(uname -n) ${SWITCHSUM_SWITCH%:*} \
                  $(switchsum exec rank$RANK uname -n) $(getent ahostsv4 rank$RANK | head -c 9)";
    assert_eq!(
        Ran::of(&mut script("run -n 5 --hosts 2 --racks 2", report)).lines(),
        [
            "0 0/3 0 host0 10.77.0.2 host0 10.77.1.1",
            "1 1/3 0 host0 10.77.0.2 host0 10.77.1.1",
            "2 2/3 0 host0 10.77.0.2 host0 10.77.1.1",
            "3 0/2 1 host1 10.77.0.3 host1 10.77.1.2",
            "4 1/2 1 host1 10.77.0.3 host1 10.77.1.2",
        ]
    );
}

#[test]
fn ranks_that_share_hosts_sum_through_the_switch() {
    if lacks_namespaces() {
        return;
    }
    let ran = Ran::of(&mut switchsum("demo -n 4 --hosts 2 --rate 10mbit"));
    assert!(ran.stdout.contains("host1") && ran.stdout.contains("Both sums are right"), "{ran:#?}");
}

#[test]
fn a_hosts_mapped_address_has_a_name() {
    if lacks_namespaces() {
        return;
    }
    let ran = Ran::of(&mut script("run -n 1", "echo $(getent hosts ::ffff:$MASTER_ADDR)"));
    assert_eq!(ran.lines(), ["::ffff:10.77.1.1 rank0-mapped"]);
}

#[test]
fn each_rank_of_uneven_racks_is_given_its_own_leaf() {
    if lacks_namespaces() {
        return;
    }
    let ran = Ran::of(&mut script(
        "run -n 3 --racks 2",
        r#"echo $RANK $(grep "^${SWITCHSUM_SWITCH%:*} " /etc/hosts)"#,
    ));
    assert_eq!(ran.lines(), ["0 10.77.0.2 leaf0", "1 10.77.0.2 leaf0", "2 10.77.0.3 leaf1"]);
}

#[test]
fn settings_given_as_flags_override_the_callers_variables() {
    let flags = "run -n 1 --job a$b --algorithm ring --slots 8 --lanes 32 --timeout 1.5";
    let report = "echo $SWITCHSUM_JOB $SWITCHSUM_ALGORITHM $SWITCHSUM_SLOTS $SWITCHSUM_LANES $SWITCHSUM_TIMEOUT $SWITCHSUM_KEY";
    let ran =
        Ran::of(script(flags, report).env("SWITCHSUM_SLOTS", "99").env("SWITCHSUM_KEY", "kept"));
    assert_eq!(ran.lines(), ["a$b ring 8 32 1.5 kept"]);
}

#[test]
fn ranks_find_switchsum_though_it_is_not_on_the_callers_path() {
    let ran = Ran::of(script("run -n 1", "switchsum --version").env("PATH", "/usr/bin:/bin"));
    assert_eq!(ran.lines(), [concat!("switchsum ", env!("CARGO_PKG_VERSION"))]);
}

#[test]
fn arguments_that_are_not_utf8_reach_the_rank() {
    let mut command = script("run -n 1", r#"printf %s "$0""#);
    assert_eq!(command.arg(OsStr::from_bytes(b"a\xff b")).output().unwrap().stdout, b"a\xff b");
}

#[test]
fn rank_0_alone_reads_the_callers_input() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, b"hello").unwrap();
    drop(writer);
    assert_eq!(
        Ran::of(script("run -n 2", "echo $RANK:$(cat)").stdin(reader)).lines(),
        ["0:hello", "1:"]
    );
}

#[test]
fn the_first_rank_to_fail_is_named_and_the_others_get_time_to_report_before_they_are_killed() {
    let ranks =
        "case $RANK in 0) sleep 1; echo saw it; exit 1;; 1) exec sleep 600;; 2) exit 7;; esac";
    let ran = Ran::of(&mut script("run -n 3", ranks));
    ran.assert_failed(7, "rank 2 failed first: it exited with status 7");
    ran.assert_failed(7, "killing the ranks that still run: 1\n");
    assert_eq!(ran.stdout, "saw it\n");
}

#[test]
fn a_rank_that_aborts_the_job_exits_before_those_that_hear_of_it() {
    let ranks = "case $RANK in 3) exec switchsum reduce --input /no/such --output /dev/null;; \
                 *) exec switchsum bench -e 4;; esac";
    for _ in 0..5 {
        Ran::of(&mut script("run -n 4", ranks)).assert_failed(1, "rank 3 failed first");
    }
}

#[test]
fn a_rank_killed_by_a_signal_is_named_with_the_signal() {
    let ran = Ran::of(&mut script("run -n 2", "[ $RANK = 0 ] || kill -9 $$"));
    ran.assert_failed(137, "rank 1 failed first: it was killed by SIGKILL");
}

#[test]
fn a_missing_program_is_named_once() {
    let ran = Ran::of(&mut switchsum("run -n 4 -- no-such-program"));
    ran.assert_failed(1, r#"cannot run "no-such-program" on rank0: No such file"#);
    assert_eq!(ran.stderr.matches("no-such-program").count(), 1);
}

#[test]
fn racks_that_cannot_be_built_are_refused_with_the_reason() {
    for (options, code, saying) in [
        ("-n 0", 1, "from 1 to 256"),
        ("-n 18446744073709551615", 1, "from 1 to 256"),
        ("-n 65", 1, "needs --racks from 2 to 64"),
        ("-n 2 --racks 3", 1, "needs --racks from 1 to 2"),
        ("-n 2 --racks 0", 1, "needs --racks from 1 to 2"),
        ("-n 2 --hosts 0", 1, "--hosts must be from 1 to 2"),
        ("-n 4 --racks 3 --hosts 2", 1, "--hosts must be from 3 to 4"),
        ("-n 128 --racks 2 --hosts 3", 1, "puts 86 ranks on one switch"),
        ("-n 2 --queue 1M", 1, "--queue needs a --rate"),
        ("-n 2 --rate 0=1gbit --queue 1=1M", 1, "--queue needs a --rate"),
        ("-n 2 --rate 1gbit --queue 1K", 1, "from 16K to 1G"),
        ("-n 2 --target bridge --restart-switch", 1, "--target bridge has no --restart-switch"),
        ("-n 2 --mtu 575", 1, "from 576 to 9000"),
        ("-n 2 --loss 2=0.1", 1, "--loss names rank 2, but the ranks are 0 to 1"),
        ("-n 2 --target bridge --pcap x", 1, "--target bridge has no --pcap"),
        ("-n 2 --counters /no/such/directory/x", 1, "cannot write /no/such/directory/x"),
        ("-n 2 --pcap /no/such/directory/x", 1, "/no/such/directory/x"),
        ("-n 2 --slots 1", 1, "SWITCHSUM_SLOTS is 1"),
        ("-n 2 --rate 100", 2, "such as 100mbit"),
        ("-n 2 --rate x=1gbit", 2, "is not a rank's number"),
        ("-n 2 --loss 5", 2, "from 0 to 1"),
    ] {
        let ran = Ran::of(&mut script(&format!("run {options}"), "echo ran"));
        ran.assert_failed(code, saying);
        assert_eq!(ran.stdout, "", "{options}");
    }
}
