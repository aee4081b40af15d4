//! Ranks as processes that can be killed and stopped. Each is this test binary, running a script.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use switchsum::{Group, Op, Path};

use crate::support::switchsum;
use crate::world::{assert_is_sum, fingerprint, free_address, gradients};

const SCRIPT: &str = "ACTOR_SCRIPT";
/// What follows the test binary's path on a rank's command line.
const ARGUMENTS: [&str; 4] = ["--exact", "actor::act", "--ignored", "--nocapture"];

/// Makes sums, and checks them, until a rank has seen the job on `path`.
fn sum_until(group: &mut Group, count: usize, path: Path) -> switchsum::Result<()> {
    let mut is_there = [false];
    while !is_there[0] {
        let mut data = gradients(group.rank(), count);
        group.all_reduce(&mut data, Op::Sum)?;
        assert_is_sum(&data, group.world_size());
        is_there = [group.info().path == path];
        group.all_reduce(&mut is_there, Op::Max)?;
    }
    Ok(())
}

fn perform(script: &str) -> switchsum::Result<()> {
    let mut group = Group::from_env()?;
    for step in script.split(',') {
        let (rank, world) = (group.rank(), group.world_size());
        let (verb, number) = step.trim().split_once(' ').unwrap_or((step.trim(), "0"));
        let number: usize = number.parse().unwrap();
        match verb {
            "sum" | "last-sum" => {
                let mut data = gradients(rank, number);
                group.all_reduce(&mut data, Op::Sum)?;
                if verb == "last-sum" {
                    std::process::exit(0);
                }
                // The others need only have the same bits.
                if rank == 0 {
                    assert_is_sum(&data, world);
                }
                let line = format!(
                    "\n> {} {number} {:016x}\n",
                    group.info().algorithm,
                    fingerprint(&data)
                );
                std::io::stdout().write_all(line.as_bytes()).unwrap();
            }
            "max" => group.all_reduce(&mut vec![0f32; number], Op::Max)?,
            "ints" => group.all_reduce(&mut vec![0i32; number], Op::Sum)?,
            "barrier" => group.barrier()?,
            "sleep" => std::thread::sleep(Duration::from_secs(number as u64)),
            "forever" => loop {
                group.all_reduce(&mut vec![0f32; number], Op::Sum)?;
            },
            "last-broadcast" => {
                group.broadcast(&mut vec![0u8; number], 0)?;
                std::process::exit(0);
            }
            "all-to-all" => group.all_to_all(&vec![0u8; number], &mut vec![0; number])?,
            "until-broken" => while group.all_reduce(&mut vec![0f32; number], Op::Sum).is_ok() {},
            "until-switch" => sum_until(&mut group, number, Path::Switch)?,
            "leave-and-return" => {
                sum_until(&mut group, number, Path::Direct)?;
                sum_until(&mut group, number, Path::Switch)?;
            }
            "shrink" => {
                group = group.shrink()?;
                println!("\nshrunk to {} of {:?}", group.rank(), group.info().former_ranks);
            }
            _ => panic!("no step {verb}"),
        }
    }
    Ok(())
}

#[test]
#[ignore = "the body of the ranks that other tests start"]
fn act() {
    let Ok(script) = std::env::var(SCRIPT) else { return };
    if let Err(error) = perform(&script) {
        let line = format!("error: {:?}: {error}\n", error.kind());
        std::io::stderr().write_all(line.as_bytes()).unwrap();
        std::process::exit(1);
    }
}

/// `switchsum run OPTIONS`, with every rank running `script`.
pub fn in_rack(options: &str, script: &str) -> Command {
    let mut command = switchsum(&format!("run {options} --"));
    command.arg(std::env::current_exe().unwrap()).args(ARGUMENTS).env(SCRIPT, script);
    command
}

/// A child process, killed when this is dropped.
pub struct Process {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// The rest of the next line that starts with `prefix`.
    pub fn line(&mut self, prefix: &str) -> String {
        let found = (&mut self.stdout)
            .lines()
            .find_map(|line| Some(line.unwrap().strip_prefix(prefix)?.to_owned()));
        found.unwrap_or_else(|| panic!("no line starts with {prefix:?}: {:?}", self.end()))
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Instant {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
        Instant::now()
    }

    /// Whether it succeeded, and its stderr.
    pub fn end(&mut self) -> (bool, String) {
        let mut stderr = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        (self.child.wait().unwrap().success(), stderr)
    }

    #[track_caller]
    pub fn assert_succeeds(&mut self) -> String {
        let (succeeded, stderr) = self.end();
        assert!(succeeded, "{stderr}");
        stderr
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Where the ranks of a test meet.
pub struct Stage {
    pub switch: Option<Process>,
    pub address: String,
}

impl Stage {
    pub fn switch() -> Self {
        let mut switch = Process::start(&mut switchsum("switch --listen 127.0.0.1:0"));
        Self { address: switch.line("listening on "), switch: Some(switch) }
    }

    pub fn ring() -> Self {
        Self { switch: None, address: free_address() }
    }

    /// Runs `test` with a switch and without, side by side.
    pub fn both(test: impl Fn(Self) + Sync) {
        std::thread::scope(|scope| {
            scope.spawn(|| test(Self::switch()));
            test(Self::ring());
        });
    }

    pub fn command(&self, rank: usize, world: usize, script: &str) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let variable =
            if self.switch.is_some() { "SWITCHSUM_SWITCH" } else { "SWITCHSUM_RENDEZVOUS" };
        command.args(ARGUMENTS).env_clear().env(SCRIPT, script).env(variable, &self.address);
        command
            .env("RANK", rank.to_string())
            .env("WORLD_SIZE", world.to_string())
            .env("SWITCHSUM_SHM", "0")
            .env("SWITCHSUM_TIMEOUT", "60");
        command
    }

    pub fn rank(&self, rank: usize, world: usize, script: &str) -> Process {
        Process::start(&mut self.command(rank, world, script))
    }

    /// One rank for each script.
    pub fn ranks(&self, scripts: &[&str]) -> Vec<Process> {
        scripts
            .iter()
            .enumerate()
            .map(|(rank, script)| self.rank(rank, scripts.len(), script))
            .collect()
    }
}

/// Checks that every process fails with all of `words`.
#[track_caller]
pub fn assert_all_fail(processes: &mut [Process], words: &[&str]) {
    for process in processes {
        let (succeeded, stderr) = process.end();
        assert!(
            !succeeded && words.iter().all(|word| stderr.contains(word)),
            "not all of {words:?} in:\n{stderr}"
        );
    }
}
