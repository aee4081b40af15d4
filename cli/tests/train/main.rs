//! `train` and `predict`, run as a user runs them.

mod checkpoints;
mod circuit;
mod files;
mod libsvm;
mod memory;
mod quality;
mod ranks;
mod released;
#[path = "../common/skip.rs"]
mod skip;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

const SWITCHSUM: &str = env!("CARGO_BIN_EXE_switchsum");

/// A scratch folder that holds the five models, in which commands run.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.copy_from("../trainer/models");
        folder
    }

    /// Copies in the files of a folder of the repository.
    fn copy_from(&self, source: &str) {
        for file in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(source)).unwrap() {
            let file = file.unwrap();
            std::fs::copy(file.path(), self.0.path().join(file.file_name())).unwrap();
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// `line` is cut at spaces, and the word `switchsum` in it is the binary. If it starts with
    /// `ulimit-v KIB`, that limits the command's memory.
    fn command(&self, line: &str) -> Command {
        let (mut command, line) = match line.strip_prefix("ulimit-v ") {
            None => (Command::new(SWITCHSUM), line),
            Some(rest) => {
                let (limit, line) = rest.split_once(' ').unwrap();
                let mut shell = Command::new("/bin/sh");
                shell.args(["-c", r#"ulimit -v "$0" && exec "$@""#, limit, SWITCHSUM]);
                (shell, line)
            }
        };
        let words =
            line.split_whitespace().map(|word| if word == "switchsum" { SWITCHSUM } else { word });
        command.args(words).current_dir(self.0.path()).env_clear();
        command
    }

    /// The numbers that a `predict` command prints.
    fn predictions(&self, line: &str) -> Vec<f64> {
        self.run(line).0.lines().skip(1).map(|line| line.parse().unwrap()).collect()
    }

    /// The stdout and stderr of a command that must succeed.
    fn run(&self, line: &str) -> (String, String) {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(status.success(), "{line}: {status}\n{stderr}");
        (stdout, stderr)
    }

    /// Asserts that a command fails cleanly, with `words` in its message.
    #[track_caller]
    fn refuses(&self, line: &str, words: &str) {
        let output = self.command(line).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code().is_some_and(|code| code != 0) && !stderr.contains("panicked"),
            "{line}: {}\n{stderr}",
            output.status
        );
        assert!(stderr.contains(words), "{line}: expected {words:?} in:\n{stderr}");
    }

    /// Each epoch of a training command.
    fn epochs(&self, line: &str) -> Vec<Value> {
        self.run(&format!("{line} --json"))
            .0
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// A training command's last held-out `metric`.
    fn score(&self, line: &str, metric: &str) -> f64 {
        self.epochs(line).last().unwrap()["held_out"][metric].as_f64().unwrap()
    }

    /// A checkpoint's tensors, as they are stored after its header.
    fn tensors(&self, name: &str) -> Vec<f32> {
        let bytes = self.read(name);
        let header = u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
        bytes[8 + header..].as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect()
    }
}

/// Irregular numbers in [0, 1), the same on every run.
fn noise(seed: u32) -> impl Iterator<Item = f64> {
    (seed..).map(|at| (f64::from(at).sin() * 43_758.545_3).rem_euclid(1.0))
}

/// A clean table of three inputs, and a class that is 1 where a + b > c.
fn table(rows: usize) -> String {
    let mut noise = noise(1);
    let row = |_| {
        let [a, b, c] = [0; 3].map(|_| (noise.next().unwrap() * 400.0).round() / 100.0);
        format!("{a},{},{},{}\n", b - 2.0, c, u8::from(a + b > c + 2.0))
    };
    "a,b,c,target\n".to_owned() + &(0..rows).map(row).collect::<String>()
}
