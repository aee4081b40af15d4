//! Starts racks and looks at what they leave.

#[path = "../common/skip.rs"]
mod skip;

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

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

/// Whether the calling test must be skipped, because this system forbids namespaces.
pub fn lacks_namespaces() -> bool {
    static FORBIDDEN: OnceLock<bool> = OnceLock::new();
    let probe = || {
        Ran::of(&mut script("run -n 1 --target bridge", "true"))
            .stderr
            .contains("forbids user namespaces")
    };
    let forbidden = *FORBIDDEN.get_or_init(probe);
    if forbidden {
        skip("namespaces", "this system forbids user namespaces");
    }
    forbidden
}

/// A `run` in the background, killed when this is dropped.
pub struct Background {
    child: Child,
    stdout: BufReader<ChildStdout>,
    marker: String,
}

impl Background {
    /// Starts `command`, and waits until it has printed a line for each of `ranks`.
    pub fn start(command: &mut Command, ranks: usize) -> Self {
        // Every process of the rack inherits this, and so can be found.
        let marker = format!(
            "{}-{:?}-{:?}.",
            std::process::id(),
            std::thread::current().id(),
            Instant::now()
        );
        let mut child = command
            .env("RACK_TEST", &marker)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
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

    /// The id and command line of each live process that came from this `run`.
    pub fn processes(&self) -> Vec<(Pid, String)> {
        let text = |path: &Path| {
            std::fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).replace('\0', " "))
        };
        let ours = |entry: std::fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let marked = text(&entry.path().join("environ")).ok()?.contains(&self.marker);
            marked.then_some((pid, text(&entry.path().join("cmdline")).ok()?))
        };
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(ours).collect()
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
