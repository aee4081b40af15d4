//! From files to a compiled model and this rank's shard.

use serde_json::json;
use switchsum::{Bits, Group};
use switchsum_workloads::memory;

use super::exchange::{agree, gather};
use super::schedule::Schedule;
use super::settings::{Options, Settings};
use crate::checkpoint::{Header, fingerprint};
use crate::cpu::Machine;
use crate::data::encoding::{Coding, Encoding, FieldEncoding};
use crate::data::roles::{self, Choice, Need};
use crate::data::rows::Rows;
use crate::data::survey::Survey;
use crate::data::{Columns, DataFile, Format, Table};
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::language::syntax::{Declaration, Kind, Size};
use crate::language::{Model, Sizes};
use crate::random::{Purpose, Random};
use crate::score::batch_bytes;

/// The least that a run trains by default, in epochs and in steps.
const LEAST_EPOCHS: usize = 10;
const LEAST_STEPS: usize = 2000;

pub struct Prepared {
    pub graph: Graph,
    pub header: Header,
    pub schedule: Schedule,
    /// Training rows on all ranks.
    pub rows: usize,
    pub shard: Rows,
    pub held_out: Rows,
    pub notes: Vec<String>,
}

impl Prepared {
    /// Values in all parameters.
    pub fn weights(&self) -> usize {
        self.graph.params.iter().map(|param| param.shape.iter().product::<usize>()).sum()
    }

    /// Fails unless there is memory for all that training will allocate, once `freed` bytes are back.
    pub fn check_memory(&self, freed: usize, bits: Bits) -> Result<()> {
        let Self { graph, header, schedule, shard, .. } = self;
        let (weights, rows) = (self.weights(), schedule.most_rows());
        Machine::<f32>::new(graph, rows)?;
        // Beside the optimizer's state, each parameter has a buffer that travels, and its rounding error.
        let copies = header.settings.optimizer.layers() + 1 + usize::from(bits != Bits::Full);
        let values = copies * weights + Machine::<f32>::values(graph, rows);
        let bytes = values * size_of::<f32>()
            + batch_bytes(graph)
            + schedule.bytes(shard.count)
            + header.bytes_to_write();
        memory::check(bytes.saturating_sub(freed)).map_err(|no_room| {
            Error::Settings(format!(
                "{no_room} to train {weights} weights on {rows} rows a step; make the model \
                 smaller, lower --batch, or give --optimizer sgd"
            ))
        })
    }
}

/// A rank's view of a file: all of its own, or its part of one that ranks share.
struct Source {
    table: Table,
    own: bool,
}

impl Source {
    fn open(
        file: &DataFile,
        rank: usize,
        trained: Option<&Columns>,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let own = file.of_rank(rank);
        let table = Table::open(own.as_ref().unwrap_or(file), trained)?;
        notes.extend(table.notes.iter().map(|note| format!("{}: {note}", table.path.display())));
        Ok(Self { table, own: own.is_some() })
    }
}

pub fn prepare(
    model: &Model,
    options: &Options,
    mut settings: Settings,
    on_device: bool,
    group: &mut Group,
) -> Result<Prepared> {
    let (rank, ranks, fields, mut notes) =
        (group.rank(), group.world_size(), model.fields(), Vec::new());
    let Source { mut table, own } = Source::open(&options.data, rank, None, &mut notes)?;
    agree(group, json!({"whether each has a file of its own": own}))?;
    if own {
        widen_sparse(&mut table.columns, group)?;
        table.check_columns()?;
    }
    let needs = fields.iter().map(|field| Need::of(model, field)).collect::<Result<Vec<_>>>()?;
    let choice = Choice { target: &settings.target, ignore: &settings.ignore };
    let (columns, mut sizes) =
        roles::assign(&needs, &table.columns, choice).map_err(|message| table.error(message))?;
    let real: Vec<_> = fields.iter().map(|field| matches!(field.kind, Kind::Real)).collect();
    agree(group, settings.clone())?;
    let layout = json!({
        "the header": table.columns.names,
        "the model's fields": (real, &columns),
    });
    agree(group, layout)?;

    let (seed, share) = (settings.seed, settings.holdout);
    // The first row always trains, so that there is one.
    let held =
        |row: usize| row > 0 && Random::new(Purpose::HoldOut, &[seed, row as u64]).unit() < share;
    let mut survey = Survey::take(&table, &fields, &columns, held)?;
    let own_rows = survey.rows;
    if own {
        survey =
            gather(group, survey)?.into_iter().reduce(Survey::merge).expect("a job has a rank");
    }
    let mut encoding = Encoding { table: table.columns.clone(), fields: Vec::new() };
    for ((summary, field), columns) in survey.fields.into_iter().zip(&fields).zip(&columns) {
        notes.extend(summary.lookalikes(field));
        let unsuited = |why| table.error(format!("{}: {why}", table.columns.describe(columns[0])));
        let coding =
            summary.coding(field, table.columns.format, settings.standardize).map_err(unsuited)?;
        count_labels(model, field, &coding, &mut sizes)?.map_err(unsuited)?;
        encoding.fields.push(FieldEncoding { columns: columns.clone(), coding });
    }
    let graph = model.compile(&sizes)?;
    let (model_sum, data_sum) = (fingerprint::of_graph(&graph), survey.checksum);
    let first_values: Vec<_> =
        graph.params.iter().map(|param| format!("{:?}", param.init)).collect();
    let test = options.test.as_ref().map(|file| file.of_rank(rank).is_some());
    let contents = json!({
        "the data's checksum": data_sum,
        "the model's checksum": model_sum,
        "the first values": first_values,
        "--test": test,
        "--bits": Some(group.info().bits).filter(|&it| it != Bits::Full),
        // Null for the CPU, as it is from a rank too old to have devices.
        "--device": on_device.then_some("not the CPU"),
    });
    agree(group, contents)?;

    let mut schedule = Schedule::new(survey.rows, settings.batch);
    let rows = if own { own_rows } else { survey.rows.div_ceil(ranks) };
    table.check_memory(schedule.bytes(rows), &format!("the order of {rows} rows"))?;
    settings.epochs.get_or_insert(LEAST_EPOCHS.max(LEAST_STEPS.div_ceil(schedule.steps)) as u64);
    let mut training_rows = 0..;
    let shard = Rows::encode(&encoding, &table, &columns, |row| {
        if own && !held(row) {
            schedule.push(0, rank);
        }
        !held(row)
            && (own || training_rows.next().is_some_and(|row| schedule.claim(row, rank, ranks)))
    })?;
    let held_out = match &options.test {
        None => Rows::encode(&encoding, &table, &columns, |row| {
            held(row) && (own || row % ranks == rank)
        })?,
        Some(file) => {
            drop(table);
            let Source { table, own } =
                Source::open(file, rank, Some(&encoding.table), &mut notes)?;
            let columns = encoding.find_in(&table)?;
            if columns.len() < fields.len() {
                return Err(table.error(
                    "it has no target to score against; for IDX data, give --test-labels FILE",
                ));
            }
            notes.extend(encoding.surplus(&table));
            Rows::encode(&encoding, &table, &columns, |row| own || row % ranks == rank)?
        }
    };
    notes.extend(held_out.unseen_note().map(|note| format!("held out on rank {rank}: {note}")));
    let header = Header {
        model: model_sum,
        source: Some(fingerprint::of_source(model)),
        data: data_sum,
        constants: model.constants(),
        sizes,
        settings,
        epoch: 0,
        encoding,
    };
    Ok(Prepared { graph, header, schedule, rows: survey.rows, shard, held_out, notes })
}

/// Settles the size that a field's labels stand for, or says why they do not fit it.
fn count_labels(
    model: &Model,
    field: &Declaration,
    coding: &Coding,
    sizes: &mut Sizes,
) -> Result<Result<(), String>> {
    let (size, labels) = match (&field.kind, coding) {
        (Kind::Id(size), Coding::Id(labels)) => (size, labels),
        (_, Coding::OneHot(labels)) => (&field.shape[0], labels),
        _ => return Ok(Ok(())),
    };
    let (count, name) = (labels.list.len(), &field.name.text);
    let length = match (model.length(size)?, size) {
        (None, Size::Named(size)) => *sizes.entry(size.text.clone()).or_insert(count),
        (length, _) => length.unwrap_or(count),
    };
    // A table of ids may have rows to spare, but each place of a one-hot vector must have a label.
    let fits = length == count || (length > count && matches!(coding, Coding::Id(_)));
    let listed = labels.describe();
    Ok(fits.then_some(()).ok_or(format!(
        "shape error: {name} has {length} places, but the data has {count} labels: {listed}"
    )))
}

/// Gives each rank's sparse file the features of all: it ends at the last that it happens to use.
fn widen_sparse(columns: &mut Columns, group: &mut Group) -> Result<()> {
    for other in gather(group, columns.clone())? {
        if (columns.format, other.format) == (Format::Libsvm, Format::Libsvm) {
            columns.count = columns.count.max(other.count);
            columns.unused.retain(|column| other.unused.contains(column));
        }
    }
    Ok(())
}
