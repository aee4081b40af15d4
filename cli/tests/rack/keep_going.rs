//! `run --keep-going`: the others outlive a rank, and decide the exit status.

use crate::support::{Background, Ran, script};

/// Rank 1 is killed. Once `run` has said so, the others do `then`.
fn after_a_loss(then: &str) -> Ran {
    let directory = tempfile::tempdir().unwrap();
    let ranks =
        format!("[ $RANK != 1 ] || kill -9 $$; until [ -e go ]; do sleep 0.05; done; {then}");
    let mut command = script("run -n 3 --keep-going", &ranks);
    let mut rack = Background::start(command.current_dir(&directory), 0);
    rack.wait_for_message("rank 1 was killed by SIGKILL; the others go on");
    std::fs::write(directory.path().join("go"), "").unwrap();
    rack.wait()
}

#[test]
fn a_job_whose_survivors_succeed_is_a_success_with_a_note() {
    // Longer than the time that they would otherwise have to report.
    let ran = after_a_loss("sleep 4; echo $RANK");
    assert_eq!(ran.lines(), ["0", "2"]);
    assert_eq!(ran.stderr, "switchsum: 1 rank was lost, and the others succeeded\n");
}

#[test]
fn a_job_with_a_survivor_that_fails_is_a_failure() {
    after_a_loss("exit $RANK").assert_failed(2, "the surviving rank 2 exited with status 2");
}

#[test]
fn a_job_with_no_survivor_has_the_status_of_its_first_failure() {
    after_a_loss("exit 1").assert_failed(137, "rank 1 failed first: it was killed by SIGKILL");
}
