//! Starts racks and looks at what they leave.

#[path = "../common/namespaces.rs"]
pub mod namespaces;
#[path = "../common/skip.rs"]
mod skip;

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

pub use self::namespaces::lacks_namespaces;
pub use self::skip::skip;

pub const SWITCHSUM: &str = env!("CARGO_BIN_EXE_switchsum");

/// `switchsum` with the space-separated `arguments`.
pub fn switchsum(arguments: &str) -> Command {
    let mut command = Command::new(SWITCHSUM);
    command.args(arguments.split_whitespace()).stdin(Stdio::null());
    command
}

/// `switchsum ARGUMENTS -- sh -c SCRIPT`.
pub fn script(arguments: &str, script: &str) -> Command {
    let mut command = switchsum(arguments);
    command.args(["--", "sh", "-c", script]);
    command
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Self { code: status.code(), stdout: text(stdout), stderr: text(stderr) }
    }

    /// The output's lines, sorted, of a command that must have succeeded.
    #[track_caller]
    pub fn lines(&self) -> Vec<&str> {
        assert_eq!(self.code, Some(0), "{self:#?}");
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }

    #[track_caller]
    pub fn assert_failed(&self, code: i32, saying: &str) {
        assert!(
            self.code == Some(code) && self.stderr.contains(saying),
            "no {code} with {saying:?}: {self:#?}"
        );
    }
}

/// A variable that every process of a command inherits, so that they can be found.
pub struct Marker(String);

impl Marker {
    pub fn on(command: &mut Command) -> Self {
        let (process, thread) = (std::process::id(), std::thread::current().id());
        let marker = format!("{process}-{thread:?}-{:?}.", Instant::now());
        command.env("RACK_TEST", &marker);
        Self(marker)
    }

    /// The id and command line of each live process that has it.
    pub fn processes(&self) -> Vec<(Pid, String)> {
        let text = |path: &Path| {
            std::fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).replace('\0', " "))
        };
        let ours = |entry: std::fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let marked = text(&entry.path().join("environ")).ok()?.contains(&self.0);
            marked.then_some((pid, text(&entry.path().join("cmdline")).ok()?))
        };
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(ours).collect()
    }
}

/// A `run` in the background, killed when this is dropped.
pub struct Background {
    child: Child,
    stdout: BufReader<ChildStdout>,
    marker: Marker,
}

impl Background {
    /// Starts `command`, and waits until it has printed a line for each of `ranks`.
    pub fn start(command: &mut Command, ranks: usize) -> Self {
        let marker = Marker::on(command);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut started = Self { child, stdout, marker };
        for _ in 0..ranks {
            if started.stdout.read_line(&mut String::new()).unwrap() == 0 {
                panic!("a rank did not start: {:#?}", started.wait());
            }
        }
        started
    }

    /// A rack whose ranks do nothing.
    pub fn idle(ranks: usize, options: &str) -> Self {
        Self::start(
            &mut script(&format!("run -n {ranks} {options}"), "echo; exec sleep 600"),
            ranks,
        )
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The next line of the tool's messages.
    pub fn message(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.child.stderr.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        line
    }

    pub fn wait(&mut self) -> Ran {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        self.stdout.read_to_string(&mut stdout).unwrap();
        self.child.stderr.as_mut().unwrap().read_to_string(&mut stderr).unwrap();
        Ran { code: self.child.wait().unwrap().code(), stdout, stderr }
    }

    /// Reads the tool's messages up to the first that has `text`, and returns that.
    #[track_caller]
    pub fn wait_for_message(&mut self, text: &str) -> String {
        let mut messages =
            std::iter::repeat_with(|| self.message()).take_while(|it| !it.is_empty());
        messages.find(|message| message.contains(text)).expect(text)
    }

    /// Runs a script on one of its hosts.
    pub fn exec(&self, host: &str, text: &str) -> Ran {
        Ran::of(&mut script(&format!("exec --rack {} {host}", self.id()), text))
    }

    pub fn processes(&self) -> Vec<(Pid, String)> {
        self.marker.processes()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// This process's rank, if it is a test that [`on_ranks`] started.
pub fn rank() -> Option<usize> {
    std::env::var_os("RACK_TEST_RANKS").map(|_| std::env::var("RANK").unwrap().parse().unwrap())
}

/// Runs the calling test again on every rank of a rack, and returns the counters of its links.
pub fn on_ranks(options: &str) -> Vec<serde_json::Value> {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("links.json");
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = switchsum(&format!("run {options} --counters"));
    command.arg(&file).arg("--").arg(std::env::current_exe().unwrap()).args([
        "--exact",
        &test,
        "--nocapture",
    ]);
    let ran = Ran::of(command.env("RACK_TEST_RANKS", "1"));
    assert!(
        ran.code == Some(0) && ran.stdout.contains(" 1 passed"),
        "{options}:\n{}\n{}",
        ran.stdout,
        ran.stderr
    );
    let counters: serde_json::Value =
        serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    assert_eq!(counters["version"], 1);
    counters["links"].as_array().unwrap().clone()
}
