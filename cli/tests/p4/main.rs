//! The P4 targets and `conform`. A test that needs a P4 tool says so if it is not on `PATH`.

mod bf_runtime;
mod bmv2;
mod conform;
mod controller;
mod errors;
mod formats;
mod mininet;
#[path = "../common/namespaces.rs"]
mod namespaces;
mod record;
#[path = "../common/skip.rs"]
mod skip;
mod stand_in;
mod tofino;

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use safetensors::tensor::{Dtype, TensorView};
use tempfile::TempDir;

use self::namespaces::lacks_namespaces;
use self::skip::skip;

const SWITCHSUM: &str = env!("CARGO_BIN_EXE_switchsum");

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A file under `p4/`.
fn source(name: &str) -> String {
    std::fs::read_to_string(repository().join("p4").join(name)).unwrap()
}

fn on_path(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())
}

fn lacks_tools() -> bool {
    let compiler = on_path("p4c-bm2-ss").or(on_path("p4c"));
    let is_missing = compiler.and(on_path("simple_switch")).is_none();
    is_missing.then(|| skip("P4 tools", "p4c or simple_switch is not on PATH")).is_some()
}

fn lacks_bmv2() -> bool {
    lacks_tools() || lacks_namespaces()
}

/// A directory outside the checkout to run commands in.
struct Scratch(TempDir);

#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.stdin(Stdio::null()).output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Self { code: status.code(), stdout: text(stdout), stderr: text(stderr) }
    }

    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn complains(&self, of: &str) {
        assert!(self.stderr.contains(of), "no {of:?} in:\n{}", self.stderr);
    }
}

impl Scratch {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Holds the bmv2 program's main file, and `stage` with `from` replaced by `to`.
    fn with_edit(stage: &str, from: &str, to: &str) -> Self {
        let (scratch, text) = (Self::new(), source(stage));
        assert_eq!(text.matches(from).count(), 1, "{from:?} in {stage}");
        scratch.write("bmv2/switchsum.p4", &source("bmv2/switchsum.p4"));
        scratch.write(stage, &text.replace(from, to));
        scratch
    }

    fn write(&self, name: &str, text: &str) {
        let file = self.0.path().join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, text).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(SWITCHSUM);
        command.args(line.split_whitespace()).current_dir(self.0.path());
        command
    }

    fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    /// Holds a gradient for each of four ranks as `grad-RANK`: tensors of several lengths and scales.
    fn with_gradients() -> Self {
        let scratch = Self::new();
        for rank in 0..4 {
            let tensors = [("weight", 20_000, 1e-3), ("bias", 1500, 0.5), ("loss", 1, 40.0)];
            let tensors = tensors.map(|(name, length, scale)| {
                let value = |index: usize| scale * ((index * 7 + rank * 3) as f32).sin();
                (name, (0..length).map(value).flat_map(f32::to_le_bytes).collect::<Vec<_>>())
            });
            let views = tensors.iter().map(|(name, bytes)| {
                (*name, TensorView::new(Dtype::F32, vec![bytes.len() / 4], bytes).unwrap())
            });
            let file = scratch.0.path().join(format!("grad-{rank}"));
            safetensors::serialize_to_file(views, None, &file).unwrap();
        }
        scratch
    }

    /// Reduces the gradients in a rack with `options`, as a job for each of `ops`, all at once.
    /// Returns the results, job by job and rank by rank.
    fn reduce(&self, options: &str, ops: &[&str]) -> Vec<Vec<u8>> {
        let outputs = TempDir::new_in(self.0.path()).unwrap();
        let script = r#"for op; do
                "$0" reduce --job $op --op $op --input 'grad-{rank}' --output "$OUT/$op-{rank}" &
                started="$started $!"
            done
            for job in $started; do wait $job || exit; done"#;
        let mut command = self.command(&format!("run -n 4 {options} -- sh -c"));
        command.args([script, SWITCHSUM]).args(ops).env("OUT", outputs.path());
        // Otherwise a job that the switch had no room for would pass, on the ring.
        Ran::of(command.env("SWITCHSUM_ALGORITHM", "switch")).exits(0);
        let read = |op, rank| std::fs::read(outputs.path().join(format!("{op}-{rank}"))).unwrap();
        ops.iter().flat_map(|op| (0..4).map(move |rank| read(op, rank))).collect()
    }
}
