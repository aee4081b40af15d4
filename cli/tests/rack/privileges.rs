//! Racks for an ordinary user, and where namespaces are forbidden.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::cleanup::{STUBBORN, assert_sigkill_leaves_nothing};
use crate::support::namespaces::are_forbidden;
use crate::support::{Background, Ran, SWITCHSUM, lacks_namespaces, script, skip, switchsum};

const USER: u32 = 54321;

/// Any other user runs all the tests without privileges anyway.
#[test]
fn an_ordinary_user_has_racks_of_their_own_whose_ranks_gain_no_privilege() {
    if !rustix::process::geteuid().is_root() {
        return skip("root", "only root can become another user");
    }
    let directory =
        tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir().unwrap();
    let program = directory.path().join("switchsum");
    // By another process: a file that we held open for writing could not be run while other tests fork.
    assert!(Command::new("install").arg(SWITCHSUM).arg(&program).status().unwrap().success());
    let user_runs = |program: &str| {
        let mut command = Command::new(program);
        command.uid(USER).gid(USER).current_dir("/");
        command
    };
    let program = program.to_str().unwrap();
    if are_forbidden(program, user_runs) {
        return skip("namespaces", "this system forbids user namespaces");
    }
    let as_user = |arguments: &str, ranks: &str| {
        let mut command = user_runs(program);
        command.args(script(arguments, ranks).get_args());
        command
    };
    let run = "run -n 2 --racks 2 --rate 1gbit --loss 0.01";
    let ran =
        Ran::of(&mut as_user(run, "echo $(uname -n) $(id -u) $(grep CapEff /proc/self/status)"));
    assert_eq!(
        ran.lines(),
        ["rank0 54321 CapEff: 0000000000000000", "rank1 54321 CapEff: 0000000000000000"]
    );

    let rack = Background::start(&mut as_user(run, "echo; exec sleep 600"), 2);
    let exec = format!("exec --rack {} rank1", rack.id());
    assert_eq!(Ran::of(&mut as_user(&exec, "uname -n")).lines(), ["rank1"]);
    Ran::of(&mut script(&exec, "uname -n")).assert_failed(1, "there is no rack");
    assert_sigkill_leaves_nothing(&mut as_user(run, STUBBORN));

    let demo =
        Ran::of(user_runs(program).args(["demo", "-n", "2", "--rate", "1gbit"]).env("PATH", ""));
    assert!(demo.code == Some(0) && demo.stdout.contains("Both sums are right"), "{demo:#?}");
}

/// `switchsum` in a user namespace of its own whose limits allow no further namespaces.
pub fn forbidden(switchsum: Command) -> Command {
    let forbid =
        "for kind in user pid net; do echo 0 > /proc/sys/user/max_${kind}_namespaces || exit; done";
    after(forbid, switchsum)
}

/// `switchsum` in user and mount namespaces of its own, once the script `setup` has run there.
fn after(setup: &str, switchsum: Command) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--mount", "sh", "-c"]);
    command.args([&format!(r#"{setup} && exec "$@""#), "sh", SWITCHSUM]).stdin(Stdio::null());
    command.args(switchsum.get_args());
    command
}

pub fn cannot_forbid() -> bool {
    let works =
        forbidden(switchsum("--version")).output().is_ok_and(|output| output.status.success());
    if !works {
        skip("namespaces", "it needs unshare, and a user namespace whose limits it can set");
    }
    !works
}

#[test]
fn without_namespaces_ranks_run_over_loopback_and_are_told_how_to_allow_them() {
    if lacks_namespaces() || cannot_forbid() {
        return;
    }
    let ran = Ran::of(&mut forbidden(script(
        "run -n 2 --racks 2",
        "echo $RANK $LOCAL_RANK/$LOCAL_WORLD_SIZE $NODE_RANK ${SWITCHSUM_SWITCH%:*} $MASTER_ADDR",
    )));
    assert_eq!(ran.lines(), ["0 0/2 0 127.0.0.1 127.0.0.1", "1 1/2 0 127.0.0.1 127.0.0.1"]);
    assert!(
        ran.stderr.contains("running over loopback, unshaped") && ran.stderr.contains("sysctl"),
        "{ran:#?}"
    );
    assert_sigkill_leaves_nothing(&mut forbidden(script("run -n 2", STUBBORN)));
}

#[test]
fn without_namespaces_an_option_that_needs_them_is_an_error() {
    if lacks_namespaces() || cannot_forbid() {
        return;
    }
    for (option, value) in [
        ("--rate", "1gbit"),
        ("--loss", "0.1"),
        ("--mtu", "9000"),
        ("--hosts", "2"),
        ("--target bridge", ""),
    ] {
        let ran =
            Ran::of(&mut forbidden(script(&format!("run -n 2 {option} {value}"), "echo ran")));
        ran.assert_failed(1, &format!("{option} needs network namespaces"));
        assert_eq!(ran.stdout, "");
    }
}

#[test]
fn without_namespaces_the_demo_gives_up_its_own_rate_but_not_the_users() {
    if lacks_namespaces() || cannot_forbid() {
        return;
    }
    let ran = Ran::of(&mut forbidden(switchsum("demo -n 2")));
    assert!(
        ran.stdout.contains("on loopback") && ran.stdout.contains("Both sums are right"),
        "{ran:#?}"
    );
    Ran::of(&mut forbidden(switchsum("demo --rate 1gbit")))
        .assert_failed(1, "--rate needs network namespaces");
}

#[test]
fn a_rack_that_fails_for_another_reason_gives_that_reason_and_does_not_fall_back() {
    if lacks_namespaces() {
        return;
    }
    // A root with no capabilities needs a user namespace, and without /proc cannot map its user.
    let setup = r#"mount -t tmpfs none /proc && set -- setpriv --bounding-set=-all "$@""#;
    let ran = Ran::of(&mut after(setup, script("run -n 1", "echo ran")));
    ran.assert_failed(1, "cannot map the rack's user through /proc/self/uid_map: No such file");
    assert!(ran.stdout.is_empty() && !ran.stderr.contains("forbids"), "{ran:#?}");
}
