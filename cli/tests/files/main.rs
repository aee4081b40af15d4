//! `reduce` and `bench`, run as users run them. The tests build their own files, byte by byte.

mod bench;
mod failures;
mod formats;
mod reduce;
mod streaming;

use std::ffi::OsStr;
use std::net::TcpListener;
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

const SWITCHSUM: &str = env!("CARGO_BIN_EXE_switchsum");

/// A directory to run commands in.
struct Scratch(TempDir);

impl Scratch {
    /// Holds `in-0`, `in-1` and so on.
    fn with_inputs(inputs: &[Vec<u8>]) -> Self {
        let scratch = Self(TempDir::new().unwrap());
        for (rank, input) in inputs.iter().enumerate() {
            std::fs::write(scratch.0.path().join(format!("in-{rank}")), input).unwrap();
        }
        scratch
    }

    fn read(&self, name: impl AsRef<std::path::Path>) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    /// The names of all files but the inputs, hidden ones too.
    fn outputs(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<String> =
            entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into()).collect();
        names.retain(|name| !name.starts_with("in-"));
        names.sort();
        names
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(SWITCHSUM);
        command.args(line.split_whitespace()).current_dir(self.0.path()).env_clear();
        command.env("SWITCHSUM_TIMEOUT", "60").stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs `world` ranks in a rack with a switch.
    fn rack(&self, world: usize, line: &str) -> Output {
        let mut command = self.command(&format!("run -n {world} --"));
        command.arg(SWITCHSUM).args(line.split_whitespace()).output().unwrap()
    }

    /// Runs `world` ranks on loopback, where each one's status and messages can be told apart.
    fn ranks(&self, world: usize, line: &str) -> Vec<Output> {
        self.ranks_with(world, line, |_, _| {})
    }

    fn ranks_with(
        &self,
        world: usize,
        line: &str,
        adjust: impl Fn(usize, &mut Command),
    ) -> Vec<Output> {
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let start = |rank| {
            let place = format!("--rank {rank} --world-size {world} --rendezvous {free}");
            let mut command = self.command(&format!("{line} {place}"));
            command.args([OsStr::new("--job"), self.0.path().file_name().unwrap()]);
            adjust(rank, &mut command);
            command.spawn().unwrap()
        };
        let children: Vec<_> = (0..world).map(start).collect();
        children.into_iter().map(|child| child.wait_with_output().unwrap()).collect()
    }
}

#[track_caller]
fn assert_succeeded(ranks: &[Output]) {
    for rank in ranks {
        assert!(rank.status.success(), "{}", String::from_utf8_lossy(&rank.stderr));
    }
}

/// Every rank ends with an error, not a panic, and says all of `phrases`.
#[track_caller]
fn assert_failed(ranks: &[Output], phrases: &[&str]) {
    for rank in ranks {
        let stderr = String::from_utf8_lossy(&rank.stderr);
        assert!(matches!(rank.status.code(), Some(1 | 2)), "{}: {stderr}", rank.status);
        for phrase in phrases {
            assert!(stderr.contains(phrase), "{phrase:?} is not in: {stderr}");
        }
    }
}
