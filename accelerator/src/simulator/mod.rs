//! A design running under Verilator, in a child process. `sim/harness.cpp` is the other end.

mod build;

use std::io::{self, BufWriter, Read, Write as _};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use crate::driver::{Image, OVERFLOW, Register, Write};
use crate::error::{Error, Result};
pub use build::{default_cache, executable};

/// A batch that takes this many times its planned cycles has hung, even on a bus that stalls.
const CYCLE_LIMIT_FACTOR: u64 = 100;

#[derive(Clone, Copy)]
enum Request {
    WriteRegister = 0,
    ReadRegister = 1,
    WriteMemory = 2,
    ReadMemory = 3,
    Wait = 4,
    #[cfg(test)]
    Stall = 5,
}

/// What the circuit made of a batch.
pub struct Outcome {
    pub words: Vec<i32>,
    pub overflow: bool,
    pub cycles: u64,
}

pub struct Simulator {
    child: Child,
    requests: BufWriter<ChildStdin>,
    answers: ChildStdout,
}

impl Simulator {
    pub fn start(executable: &Path) -> Result<Self> {
        let mut command = Command::new(executable);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| {
            Error::file(
                executable,
                format!("cannot run it: {error}; remove it, or set XDG_CACHE_HOME"),
            )
        })?;
        let (requests, answers) =
            child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        Ok(Self { child, requests: BufWriter::new(requests), answers })
    }

    /// Makes every AXI channel stall at random, in this share of its cycles.
    #[cfg(test)]
    pub fn stall(&mut self, percent: u32, seed: u32) -> Result<()> {
        self.send(Request::Stall, percent, seed).map_err(|error| self.failure(&error))
    }

    pub fn load(&mut self, program: &[Write]) -> Result<()> {
        self.write_registers(program).map_err(|error| self.failure(&error))
    }

    pub fn run(&mut self, image: &Image, planned_cycles: usize) -> Result<Outcome> {
        let limit = (planned_cycles as u64).saturating_mul(CYCLE_LIMIT_FACTOR);
        self.exchange(image, limit).map_err(|error| self.failure(&error))
    }

    fn exchange(&mut self, image: &Image, most_cycles: u64) -> io::Result<Outcome> {
        let (length, results) = (image.words.len() as u32, image.result_words as u32);
        self.send(Request::WriteMemory, length, results)?;
        self.requests
            .write_all(&Vec::from_iter(image.words.iter().flat_map(|it| it.to_ne_bytes())))?;
        self.write_registers(&image.writes)?;
        self.send(Request::Wait, most_cycles as u32, (most_cycles >> 32) as u32)?;
        for register in [Register::Status, Register::CyclesLow, Register::CyclesHigh] {
            self.send(Request::ReadRegister, register as u32, 0)?;
        }
        self.send(Request::ReadMemory, length, results)?;
        self.requests.flush()?;

        let mut bytes = vec![0; 4 * (3 + image.result_words)];
        self.answers.read_exact(&mut bytes)?;
        let (registers, words) = bytes.as_chunks().0.split_at(3);
        let [status, low, high] = [0, 1, 2].map(|at| u32::from_ne_bytes(registers[at]));
        Ok(Outcome {
            words: words.iter().map(|&word| i32::from_ne_bytes(word)).collect(),
            overflow: status & OVERFLOW != 0,
            cycles: u64::from(high) << 32 | u64::from(low),
        })
    }

    fn write_registers(&mut self, writes: &[Write]) -> io::Result<()> {
        writes.iter().try_for_each(|&(register, value)| {
            self.send(Request::WriteRegister, register as u32, value)
        })
    }

    fn send(&mut self, request: Request, first: u32, second: u32) -> io::Result<()> {
        self.requests
            .write_all([request as u32, first, second].map(u32::to_ne_bytes).as_flattened())
    }

    /// A pipe breaks when the child ends, so its last words are the cause.
    fn failure(&mut self, error: &io::Error) -> Error {
        let _ = self.child.kill();
        let said =
            self.child.stderr.take().and_then(|it| io::read_to_string(it).ok()).unwrap_or_default();
        let ending = self.child.wait().map_or(error.to_string(), |status| status.to_string());
        Error::Simulator(
            format!("the circuit's simulator stopped ({ending}) {said}").trim_end().to_owned(),
        )
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
