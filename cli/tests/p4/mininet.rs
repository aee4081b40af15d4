//! `switch --bmv2`, on a `simple_switch` that Mininet started.

use std::path::Path;
use std::process::Command;

use crate::{Ran, SWITCHSUM, Scratch, lacks_bmv2, on_path, repository, skip};

/// Runs a shell script as root of namespaces that end with it.
fn isolated(scratch: &Scratch, script: &str) -> Ran {
    let program = switchsum_p4::bmv2::compile(None, None).unwrap();
    scratch.write("switchsum.json", &program.json);
    let folder = Path::new(SWITCHSUM).parent().unwrap().display();
    let mut command = Command::new("unshare");
    command.args("--user --map-root-user --net --pid --fork --mount-proc sh -ec".split(' '));
    command.arg(format!("ip link set lo up\n{script}")).current_dir(scratch.0.path());
    command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    Ran::of(command.env("EXAMPLE", repository().join("examples/mininet_bmv2.py")))
}

#[test]
fn four_hosts_sum_to_the_bytes_of_the_emulator() {
    if lacks_bmv2() {
        return;
    }
    if on_path("mn").is_none() {
        return skip("P4 tools", "Mininet is not installed");
    }
    let scratch = Scratch::with_gradients();
    // Mininet is a module of the Python that runs `mn`.
    let script = r#"$(sed -n '1s/^#!//p' "$(command -v mn)") "$EXAMPLE" switchsum.json \
        switchsum reduce --input 'grad-{rank}' --output 'sum-{rank}'"#;
    isolated(&scratch, script).exits(0);
    let sums: Vec<_> = (0..4).map(|rank| scratch.read(&format!("sum-{rank}"))).collect();
    assert!(sums == scratch.reduce("--target emulator", &["sum"]));
}

#[test]
fn successor_takes_over_from_a_killed_controller_and_names_a_lost_switch() {
    if lacks_bmv2() {
        return;
    }
    // With no ports, the job gets its slots and then waits. bmv2 refuses an entry that it has, so
    // the successor can install the same job only if it has removed the first one's.
    let script = r#"echo 127.0.0.1 02:00:00:00:00:01 1 > hosts
        export SWITCHSUM_SWITCH=127.0.0.1 SWITCHSUM_ALGORITHM=switch RANK=0 WORLD_SIZE=1
        await() { for try in $(seq 1200); do eval "$1" 2>/dev/null && return; sleep 0.1; done; exit 9; }
        simple_switch --log-level off switchsum.json > /dev/null & bmv2=$!
        await 'grep -q ":2382 .* 0A " /proc/net/tcp*'
        for turn in first second; do
            [ $turn = first ] || { kill -9 $controller $rank; wait $controller || true; }
            switchsum switch --bmv2 127.0.0.1 --listen 127.0.0.1 --hosts hosts > $turn & controller=$!
            await "grep -q listening $turn"
            switchsum reduce --job $turn --input grad-0 --output sum 2> /dev/null & rank=$!
            await "switchsum status --json | grep -q running"
        done
        kill -9 $bmv2
        wait $controller"#;
    let ran = isolated(&Scratch::with_gradients(), script).exits(1);
    ran.complains("the controller lost its connection to bmv2 at 127.0.0.1:9090");
}
