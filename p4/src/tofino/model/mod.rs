//! Scripts for `tofino_test_harness`, which runs a compiled program on Intel's model of the chip.
//!
//! A [`Script`] carries out the controller's own writes, sends frames, and says what must come of
//! them. All its hosts are on ports below 64.

mod frame;
mod harness;
mod memory;

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use serde_json::Value;
use switchsum_protocol::JobId;
use switchsum_protocol::job::JobEntry;

pub use self::frame::Datagram;
pub use self::harness::run;
use self::memory::Memory;
use super::{GROUPS, NODES, Operation, Update};
use crate::codes::{DROPS, FORWARDED, OUTCOMES, OUTCOMES_COUNTER, SENT_COUNTER};
use crate::error::cannot;
use crate::json::items;
use crate::writes::SENDERS;
use crate::{Error, Wiring, tofino};

/// The script that runs before any other.
const START: &str = "start";

/// How the switch must count a frame.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Outcome<'a> {
    /// Under its packet's kind.
    Taken,
    /// As passing through.
    Forwarded,
    /// Under this reason, which is one of the emulator's.
    Dropped(&'a str),
}

/// Writes a folder of scripts, one after another. Each can run alone or after the earlier ones.
pub struct Script {
    folder: PathBuf,
    wiring: Wiring,
    memory: Memory,
    text: String,
    /// The files of raw writes so far.
    loads: usize,
    counts: [u64; OUTCOMES],
    jobs: BTreeMap<JobId, Vec<Update>>,
}

fn numbers(list: &Value) -> Vec<u64> {
    items(list).filter_map(Value::as_u64).collect()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn pairs(fields: &Value) -> String {
    let fields = fields.as_object().into_iter().flatten();
    let pair = |(name, value): (_, &Value)| format!("{name}:{:#x}", value.as_u64().unwrap_or(0));
    fields.map(pair).collect::<Vec<_>>().join(" ")
}

impl Script {
    /// Writes `start.stf` in `folder`, for the program that p4c compiled into `compiled`.
    pub fn start(compiled: &Path, folder: &Path, wiring: Wiring) -> Result<Self, Error> {
        let file = compiled.join(harness::PIPE).join("context.json");
        let context = std::fs::read(&file).and_then(|it| Ok(serde_json::from_slice(&it)?));
        let context = context.map_err(cannot(format!(
            "read {}, which `p4c --target tofino -o {}` writes",
            file.display(),
            compiled.display()
        )))?;
        std::fs::create_dir_all(folder).map_err(cannot(format!("make {}", folder.display())))?;
        let (memory, updates) = (Memory::new(context), tofino::start(&wiring));
        let (text, loads, counts, jobs) = Default::default();
        let mut script = Self { folder: folder.into(), wiring, memory, text, loads, counts, jobs };
        script.apply(&updates)?;
        script.finish(START)?;
        Ok(script)
    }

    /// Writes what has been added since the last script as `NAME.stf`, and starts the next.
    pub fn finish(&mut self, name: &str) -> Result<(), Error> {
        self.load()?;
        let text = std::mem::take(&mut self.text) + &harness::end_marker();
        self.save(&format!("{name}.stf"), text.as_bytes())?;
        self.counts = Default::default();
        self.memory.zero_counter(OUTCOMES_COUNTER, OUTCOMES)?;
        self.memory.zero_counter(SENT_COUNTER, OUTCOMES)
    }

    fn save(&self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        let file = self.folder.join(name);
        std::fs::write(&file, bytes).map_err(cannot(format!("write {}", file.display())))
    }

    fn line(&mut self, line: std::fmt::Arguments<'_>) {
        let _ = writeln!(self.text, "{line}");
    }

    /// Has the harness load the raw writes that are waiting.
    fn load(&mut self) -> Result<(), Error> {
        let writes = self.memory.take();
        if writes.is_empty() {
            return Ok(());
        }
        self.loads += 1;
        let name = format!("writes-{}.bin", self.loads);
        self.line(format_args!("load {name}"));
        self.save(&name, &writes)
    }

    fn apply(&mut self, updates: &[Update]) -> Result<(), Error> {
        for update @ Update { table, key, data, .. } in updates {
            let name = table.trim_start_matches("pipe.");
            if let Some(action) = update.action {
                self.load()?;
                self.line(format_args!("add {name} {} {action}({})", pairs(key), pairs(data)));
            } else if update.operation == Operation::Modify {
                // A cell's halves are declared in the order of their names.
                let halves = data.as_object().into_iter().flat_map(|it| it.values());
                let halves: Vec<_> = halves.filter_map(Value::as_u64).collect();
                update.cells().try_for_each(|it| self.memory.set_register(name, it, &halves))?;
            } else if table == GROUPS {
                let copy = |id| {
                    let mut nodes = updates.iter().filter(|it| it.table == NODES);
                    let node = &nodes.find(|it| it.key["$MULTICAST_NODE_ID"] == id)?.data;
                    Some((node["$MULTICAST_RID"].as_u64()?, numbers(&node["$DEV_PORT"])))
                };
                let copies = numbers(&data["$MULTICAST_NODE_ID"]).into_iter().filter_map(copy);
                let group = key["$MGID"].as_u64().unwrap_or(0);
                self.memory.set_group(group, &copies.collect::<Vec<_>>());
            }
        }
        Ok(())
    }

    /// Installs a job, in a row that no script of the folder has used.
    pub fn install(&mut self, entry: &JobEntry) -> Result<(), Error> {
        let mut updates = tofino::install(&self.wiring, entry)?;
        self.apply(&updates)?;
        updates.retain(|update| update.action == Some(SENDERS.action));
        self.jobs.insert(entry.job, updates);
        Ok(())
    }

    /// Removes the rows that let a job's packets in.
    pub fn remove(&mut self, job: JobId) -> Result<(), Error> {
        self.jobs.remove(&job);
        self.memory.clear_table(SENDERS.name)?;
        self.apply(&self.jobs.values().flatten().cloned().collect::<Vec<_>>())
    }

    /// Sends a datagram. The switch must count it as `outcome`, and give out just `copies`, each
    /// to the host at the address beside it.
    pub fn send(
        &mut self,
        sent: &Datagram,
        outcome: Outcome<'_>,
        copies: &[(std::net::Ipv4Addr, Datagram)],
    ) -> Result<(), Error> {
        let index = match outcome {
            Outcome::Taken => sent.payload.get(1).map(|&kind| kind.into()),
            Outcome::Forwarded => Some(FORWARDED),
            Outcome::Dropped(reason) => DROPS.iter().find(|it| it.1 == reason).map(|it| it.0),
        };
        let index = index.filter(|&index| index < OUTCOMES);
        let index = index.ok_or_else(|| Error::Limit(format!("no frame counts as {outcome:?}")))?;
        self.counts[index] += 1;
        self.load()?;
        for (host, copy) in copies {
            let port = self.wiring.locate(std::net::SocketAddrV4::new(*host, 0))?.port;
            let frame = hex(&copy.frame(&self.wiring));
            self.line(format_args!("expect {port} {frame} $"));
        }
        let (port, count) = (self.wiring.locate(sent.from)?.port, self.counts[index]);
        let frame = hex(&sent.frame(&self.wiring));
        self.line(format_args!("packet {port} {frame}\nwait"));
        self.line(format_args!("check_counter {OUTCOMES_COUNTER}({index}) packets = {count}"));
        Ok(())
    }
}
