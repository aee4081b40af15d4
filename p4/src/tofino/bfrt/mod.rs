//! Carries out the controller's writes on a running Tofino, over BF Runtime.

mod client;
mod messages;
mod schema;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use serde_json::json;
use switchsum_protocol::control::Counters;
use switchsum_protocol::job::{JobEntry, slot_bytes};
use switchsum_protocol::{Epoch, JobId, Round};

use self::client::Client;
use self::messages::{DELETE, Entity, Entry, Flags, Update};
use self::schema::Schema;
use super::{CAPACITY, GROUPS, LANES, NODE_BITS, NODES, PORT_BITS, in_pipe};
use crate::backend::Tables;
use crate::codes::{self, OUTCOMES, OUTCOMES_COUNTER, SENT_COUNTER, is_our_group};
use crate::writes::{TABLES, lane_name};
use crate::{Connection, DataPlane, Error, Host, Wiring, tofino};

const PORTS_OF_A_PIPE: u16 = 72;
const PACKETS: &str = "$COUNTER_SPEC_PKTS";

struct Runtime {
    client: Client,
    schema: Schema,
    wiring: Wiring,
    /// What removes each job.
    jobs: BTreeMap<JobId, Vec<Update>>,
}

/// Binds the TNA program on the `bf_switchd` at `address`, removes what an earlier controller left,
/// and makes the switch forward. A program that lacks something is refused before any write.
pub fn connect(address: SocketAddrV4, wiring: Wiring) -> Result<Connection, Error> {
    let is_no_port = |host: &&Host| host.port % (1 << PORT_BITS) >= PORTS_OF_A_PIPE;
    if let Some(Host { address, port, .. }) = wiring.hosts.iter().find(is_no_port) {
        return Err(Error::Limit(format!(
            "Tofino has no port {port}, which the hosts file gives {address}; give its device \
             port, the D_P of `pm show`"
        )));
    }
    let client = Client::connect(address)?;
    let watch = Box::new(client.subscribe()?);
    let (name, schema) = find_program(&client)?;
    let start = schema.encode(&tofino::start(&wiring))?;
    check(&schema, &wiring)?;
    client.bind(&name)?;
    let pipes = wiring.pipes(PORT_BITS);
    let runtime = Runtime { client, schema, wiring, jobs: BTreeMap::new() };
    runtime.client.write(&[runtime.leftovers()?, start].concat())?;
    // Later reads that fail would only leave the counts standing.
    runtime.read_counters()?;
    Ok(Connection { plane: DataPlane::new(runtime), capacity: CAPACITY, pipes, watch })
}

/// The name of the program that has our tables, and those with the driver's.
fn find_program(client: &Client) -> Result<(String, Schema), Error> {
    let parse = |json: &[u8]| {
        let schema = serde_json::from_slice::<Schema>(json);
        schema.map_err(|why| Error::Switch(format!("cannot read the switch's bfrt.json: {why}")))
    };
    let config = client.programs()?;
    for program in &config.programs {
        let mut schema = parse(&program.schema)?;
        if TABLES.iter().any(|table| schema.table(&in_pipe(table.name)).is_ok()) {
            let driver = config.driver.as_ref().map(|it| parse(&it.schema)).transpose()?;
            schema.tables.extend(driver.unwrap_or_default().tables);
            return Ok((program.name.clone(), schema));
        }
    }
    let names: Vec<_> = config.programs.iter().map(|program| &program.name).collect();
    Err(Error::Switch(format!(
        "none of the switch's programs, {names:?}, has the table {}; start bf_switchd with \
         p4/tofino/switchsum.p4",
        in_pipe(TABLES[0].name)
    )))
}

/// Whether the program takes the largest job, so that none fails once it has been granted.
fn check(schema: &Schema, wiring: &Wiring) -> Result<(), Error> {
    let host = Host { address: Ipv4Addr::BROADCAST, mac: [0xfe; 6], port: 455 };
    let entry = JobEntry {
        job: JobId(255),
        epoch: Epoch(u32::MAX),
        base: CAPACITY.memory - slot_bytes(LANES),
        slots: 1,
        lanes: LANES,
        first_round: Round(0),
        senders: vec![SocketAddrV4::new(host.address, u16::MAX); CAPACITY.max_senders],
        parent: None,
    };
    schema.encode(&tofino::install(&Wiring { hosts: vec![host], ..wiring.clone() }, &entry)?)?;
    let lane = |lane| schema.table(&in_pipe(&format!("{}.values", lane_name(lane))));
    if lane(LANES - 1).is_err() || lane(LANES).is_ok() {
        return Err(Error::Contract(format!("just {LANES} lanes")));
    }
    Ok(())
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The value of an entry's first key field.
fn index(entry: &Entry) -> Option<u64> {
    Some(number(&entry.key.as_ref()?.fields.first()?.exact.value))
}

impl Runtime {
    /// What removes an earlier controller's entries, and zeroes the counters.
    fn leftovers(&self) -> Result<Vec<Update>, Error> {
        let names = TABLES.iter().map(|table| table.name).chain([OUTCOMES_COUNTER, SENT_COUNTER]);
        let whole = |name| Ok(self.schema.table(&in_pipe(name))?.whole());
        let mut entries = names.map(whole).collect::<Result<Vec<_>, Error>>()?;
        // The multicast tables cannot be cleared, and other programs share them.
        for (table, shift) in [(GROUPS, 0), (NODES, NODE_BITS)] {
            let all = self.client.read(vec![self.schema.table(table)?.whole()])?.into_iter();
            let ours = all.filter(|it| index(it).is_some_and(|id| is_our_group(id >> shift)));
            entries.extend(ours.map(|entry| Entry { data: None, flags: None, ..entry }));
        }
        let delete = |entry| Update { operation: DELETE, entity: Entity { entry } };
        Ok(entries.into_iter().map(delete).collect())
    }

    fn read_counters(&self) -> Result<Counters, Error> {
        let read = |name| {
            let table = self.schema.table(&in_pipe(name))?;
            let cell = |index| {
                let key = Some(table.key(&json!({ "$COUNTER_INDEX": index }))?);
                // The driver's own copy is only as new as its last sweep.
                Ok(Entry { key, flags: Some(Flags { from_hardware: true }), ..table.whole() })
            };
            let cells = (0..OUTCOMES).map(cell).collect::<Result<_, Error>>()?;
            let (packets, mut counts) = (table.data_id(PACKETS)?, [0; OUTCOMES]);
            for entry in self.client.read(cells)? {
                let count = index(&entry).and_then(|index| counts.get_mut(index as usize));
                let mut fields = entry.data.into_iter().flat_map(|data| data.fields);
                let bytes = fields.find(|field| field.id == packets).and_then(|it| it.bytes);
                if let Some((count, bytes)) = count.zip(bytes) {
                    *count = number(&bytes);
                }
            }
            Ok::<_, Error>(counts)
        };
        let (outcomes, sent) = (read(OUTCOMES_COUNTER)?, read(SENT_COUNTER)?);
        codes::counters(|name, index| Ok(if name == SENT_COUNTER { sent } else { outcomes }[index]))
    }
}

impl Tables for Runtime {
    fn install(&mut self, entry: &JobEntry) -> io::Result<()> {
        self.remove(entry.job)?;
        let encode = |updates: Result<Vec<_>, _>| self.schema.encode(&updates?);
        let install = encode(tofino::install(&self.wiring, entry)).map_err(io::Error::other)?;
        let remove = encode(tofino::remove(&self.wiring, entry)).map_err(io::Error::other)?;
        self.client.write(&install).map_err(io::Error::other)?;
        self.jobs.insert(entry.job, remove);
        Ok(())
    }

    fn remove(&mut self, job: JobId) -> io::Result<()> {
        self.client.write(&self.jobs.remove(&job).unwrap_or_default()).map_err(io::Error::other)
    }

    fn counters(&mut self) -> io::Result<Counters> {
        self.read_counters().map_err(io::Error::other)
    }
}
