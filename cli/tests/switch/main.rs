//! The `switch`, `status` and `cancel` commands, against ranks that the tests play by hand.

mod cancel;
mod capture;
mod listen;
mod metrics;
mod network;
mod ports;
mod rank;
mod replication;
mod restart;
#[path = "../common/skip.rs"]
mod skip;
mod status;
mod stray;
mod threads;

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddrV4;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use switchsum_protocol::control::Status;

use self::skip::skip;

/// Long enough for a loaded machine. No test waits this long unless it fails.
const DEADLINE: Duration = Duration::from_secs(30);

/// `switchsum` with these words, outside any rack.
fn switchsum(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_switchsum"));
    command
        .args(words.split_whitespace())
        .env_remove("SWITCHSUM_SWITCH")
        .env_remove("SWITCHSUM_RACK")
        .env_remove("SWITCHSUM_KEY")
        .env_remove("SWITCHSUM_ADMIN_KEY");
    command
}

/// The same, under these limits of the shell's `ulimit`.
fn limited(limits: &str, words: &str) -> Command {
    let mut command = Command::new("sh");
    command.args([
        "-c",
        &format!("ulimit {limits} && exec \"$0\" {words}"),
        env!("CARGO_BIN_EXE_switchsum"),
    ]);
    command
}

fn stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
fn assert_fails_with(command: &mut Command, message: &str) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{command:?}: {stderr}");
    assert!(stderr.contains(message) && output.stdout.is_empty(), "{command:?}: {stderr}");
}

fn test_name() -> String {
    std::thread::current().name().unwrap().into()
}

/// Whether all these programs are installed. If not, the test is reported as skipped.
fn have(programs: &[&str]) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_missing = |name: &&&str| !std::env::split_paths(&path).any(|it| it.join(name).is_file());
    programs
        .iter()
        .find(is_missing)
        .inspect(|name| skip(name, &format!("{name} is not installed")))
        .is_none()
}

#[track_caller]
fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let end = Instant::now() + DEADLINE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < end, "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A running `switchsum switch`, killed when dropped.
struct Switch {
    process: Child,
    address: SocketAddrV4,
}

impl Switch {
    fn start(flags: &str) -> Self {
        Self::spawn(&mut switchsum(&format!("switch {flags}")))
    }

    fn spawn(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let Some(line) = line else { panic!("{:?}", process.wait_with_output()) };
        Self {
            process,
            address: line.unwrap().strip_prefix("listening on ").unwrap().parse().unwrap(),
        }
    }

    fn status(&self) -> Status {
        serde_json::from_str(&stdout(&mut switchsum(&format!(
            "status --json --switch {}",
            self.address
        ))))
        .unwrap()
    }

    fn dropped(&self, reason: &str) -> u64 {
        self.status().switches[0].counters.drops[reason]
    }

    /// Waits for the switch to end by itself, and returns its error.
    fn error(mut self) -> String {
        assert_eq!(eventually(|| self.process.try_wait().unwrap()).code(), Some(1));
        let mut text = String::new();
        self.process.stderr.take().unwrap().read_to_string(&mut text).unwrap();
        text
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// The next line of its standard error.
    fn logged(&mut self) -> String {
        BufReader::new(self.process.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap()
    }

    /// A number from the process's `/proc` status.
    fn accounted(&self, key: &str) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        value.trim_matches(|it: char| !it.is_ascii_digit()).parse().unwrap()
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
