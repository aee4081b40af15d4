use std::io::{self, Write};

use switchsum::{Algorithm, DataType, Group, Op, Reduction};
use switchsum_workloads::bench::{Bench, Case, Plan, Row, Step, parse_size, verdicts};

use super::Outcome;
use super::settings::{AlgorithmSetting, JobSettings, PlaceSettings, RankSettings};
use crate::progress;

/// The size when none is given, as in nccl-tests.
const DEFAULT_BYTES: usize = 32 << 20;
/// What a call costs beside its bytes, so that the progress bar moves at small sizes too.
const CALL_COST: u64 = 16 << 10;

/// Time and check all-reduce, as one rank, with the flags and columns of nccl-tests
///
/// Rank 0 prints. Sizes are bytes, and take K, M and G for powers of 1024. Every result is checked,
/// and a wrong one makes every rank exit with 1.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  switchsum run -n 4 --rate 1gbit -- switchsum bench -b 64M -e 64M -n 5 -w 1
  switchsum run -n 4 -- switchsum bench -b 4 -e 16M -f 4 --algorithm switch,ring
  mpirun -n 8 switchsum bench --switch 10.0.0.1 -b 1M -e 1M -d all -o all --json")]
pub struct Args {
    /// The first size [default: 32M, or -e if that is less]
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = parse_size)]
    minbytes: Option<usize>,
    /// The greatest size [default: 32M, or -b if that is more]
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = parse_size)]
    maxbytes: Option<usize>,
    /// Multiply the size by this at each step [default: 2, unless -i is given]
    #[arg(short = 'f', long, value_name = "FACTOR")]
    stepfactor: Option<std::num::NonZeroUsize>,
    /// Add this to the size at each step, if -f is absent or 1 [default: 1M]
    #[arg(short = 'i', long, value_name = "SIZE", value_parser = parse_size)]
    stepbytes: Option<usize>,
    /// f32, f16, bf16, f64, i8, u8, i16, i32, i64, bool or all; or float, half, int32, ...
    #[arg(short = 'd', long, value_name = "TYPE", default_value = "f32", value_parser = parse_type)]
    datatype: Choice<DataType>,
    /// sum, avg, min, max or all
    #[arg(short = 'o', long, default_value = "sum", value_parser = parse_op)]
    op: Choice<Op>,
    /// Sum floats with the error bound of f64, for three times the traffic
    #[arg(long)]
    precise: bool,
    /// Timed calls at each size
    #[arg(short = 'n', long, default_value_t = 20)]
    iters: usize,
    /// Untimed calls before those
    #[arg(short = 'w', long, alias = "warmup_iters", value_name = "ITERS", default_value_t = 5)]
    warmup_iters: usize,
    /// auto, switch or ring; switch,ring races both and says which wins [SWITCHSUM_ALGORITHM]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    algorithm: Vec<Algorithm>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Taken so that command lines of nccl-tests work. A rank is one device, so only 1 will do.
    #[arg(short = 'g', long, hide = true, value_parser = ["1"])]
    ngpus: Option<String>,
    /// Likewise. Results are always checked, at no cost to the times.
    #[arg(short = 'c', long, hide = true)]
    check: Option<usize>,
    #[command(flatten)]
    place: PlaceSettings,
    #[command(flatten)]
    job: JobSettings,
}

/// One value, or all of them.
#[derive(Clone)]
struct Choice<T>(Vec<T>);

fn parse_type(text: &str) -> Result<Choice<DataType>, String> {
    let text = text.to_ascii_lowercase();
    let name = match &text[..] {
        "all" => return Ok(Choice(DataType::ALL.into())),
        "float" | "float32" => "f32",
        "half" | "float16" => "f16",
        "bfloat16" => "bf16",
        "double" | "float64" => "f64",
        "int8" | "char" => "i8",
        "uint8" => "u8",
        "int16" => "i16",
        "int32" | "int" => "i32",
        "int64" => "i64",
        ours => ours,
    };
    name.parse().map(|it| Choice(vec![it])).map_err(|error| format!("{error}, or all"))
}

fn parse_op(text: &str) -> Result<Choice<Op>, String> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(Choice(Op::ALL.into()));
    }
    text.parse().map(|it| Choice(vec![it])).map_err(|error| format!("{error}, or all"))
}

impl Args {
    pub fn run(self) -> Outcome {
        let plan = self.plan();
        let cases = plan.cases()?;
        let mut algorithms = self.algorithm;
        let mut seen = std::collections::HashSet::new();
        algorithms.retain(|algorithm| seen.insert(*algorithm));
        let algorithm = AlgorithmSetting { algorithm: algorithms.first().map(ToString::to_string) };
        let config = RankSettings { place: self.place, job: self.job, algorithm }.config()?;
        let mut bench = Bench::join(&config, &algorithms, &plan)?;

        let cost = |case: &Case, calls: usize| {
            (case.bytes() as u64 + CALL_COST).saturating_mul(calls as u64)
        };
        let calls = (plan.iters + plan.warmup_iters) * bench.groups().len();
        let total = cases.iter().map(|case| cost(case, calls)).fold(0, u64::saturating_add);
        let bar = progress::bar(config.rank, "measuring", total);
        let print = |bench: &mut Bench, text: String| {
            if config.rank != 0 {
                return Ok(());
            }
            let written = bar.suspend(|| io::stdout().write_all(text.as_bytes()));
            written
                .map_err(|error| format!("cannot print the results: {error}"))
                .inspect_err(|reason| bench.abort(reason))
        };

        if !self.json {
            let heading = heading(&plan, bench.groups());
            print(&mut bench, heading)?;
        }
        let mut results = Vec::new();
        for case in cases {
            let mut rows = bench.measure(case, |calls| bar.inc(cost(&case, calls)))?;
            for row in &mut rows {
                print(
                    &mut bench,
                    if self.json { serde_json::to_string(row)? + "\n" } else { line(row) },
                )?;
                row.times_us = Vec::new();
            }
            results.push(rows);
        }

        let wrong: u64 = results.iter().flatten().map(|row| row.wrong).sum();
        let verdicts: String = verdicts(&results).iter().map(|it| format!("# {it}\n")).collect();
        if !self.json {
            print(&mut bench, footing(&results, wrong) + &verdicts)?;
        } else if config.rank == 0 {
            // Every line of stdout stays a measurement.
            let _ = bar.suspend(|| io::stderr().write_all(verdicts.as_bytes()));
        }
        match wrong {
            0 => Ok(0),
            _ => {
                Err(format!("{wrong} elements came back wrong; the switch or a link is faulty")
                    .into())
            }
        }
    }

    fn plan(&self) -> Plan {
        let min_bytes =
            self.minbytes.unwrap_or(self.maxbytes.unwrap_or(usize::MAX).min(DEFAULT_BYTES));
        Plan {
            min_bytes,
            max_bytes: self.maxbytes.unwrap_or(min_bytes.max(DEFAULT_BYTES)),
            step: match (self.stepfactor.map(usize::from), self.stepbytes) {
                (Some(factor @ 2..), _) => Step::Factor(factor),
                (None, None) => Step::Factor(2),
                (_, bytes) => Step::Bytes(bytes.unwrap_or(1 << 20)),
            },
            data_types: self.datatype.0.clone(),
            reductions: self.op.0.iter().map(|&op| Reduction::new(op, self.precise)).collect(),
            iters: self.iters,
            warmup_iters: self.warmup_iters,
        }
    }
}

fn heading(plan: &Plan, groups: &[Group]) -> String {
    let mut text = format!(
        "# switchsum {} all_reduce, in place; ranks: {}, warmup iters: {}, iters: {}{}\n",
        env!("CARGO_PKG_VERSION"),
        groups[0].world_size(),
        plan.warmup_iters,
        plan.iters,
        if plan.reductions.iter().any(|it| it.precise) { ", precise" } else { "" },
    );
    for info in groups.iter().map(Group::info) {
        text += &match (info.algorithm, &info.fallback) {
            (Algorithm::Switch, _) => {
                let offload = if info.offload { "on" } else { "off" };
                format!(
                    "# switch: {} slots of {} lanes, offload {offload}\n",
                    info.slots, info.lanes
                )
            }
            (_, Some(reason)) => {
                format!("# ring, in place of the switch: {}\n", reason.escape_debug())
            }
            (_, None) => "# ring: over TCP\n".into(),
        };
    }
    text + "#
#       size         count      type   redop    root        time    algbw    busbw  #wrong  algorithm
#        (B)    (elements)                                  (us)   (GB/s)   (GB/s)
"
}

fn line(row: &Row) -> String {
    let Row { size, count, data_type, redop, time_us, algbw, busbw, wrong, algorithm, .. } = row;
    // An all-reduce has no root, which nccl-tests prints as -1.
    format!(
        "{size:12} {count:13} {data_type:>9} {redop:>7}      -1 {time_us:11.1} {algbw:8.4} {busbw:8.4} \
         {wrong:7} {algorithm:>10}\n"
    )
}

fn footing(results: &[Vec<Row>], wrong: u64) -> String {
    let mut text =
        format!("# Out of bounds values : {wrong} {}\n", if wrong == 0 { "OK" } else { "FAILED" });
    let first = results.first().map_or(&[][..], Vec::as_slice);
    for (index, row) in first.iter().enumerate() {
        let mean = results.iter().map(|rows| rows[index].busbw).sum::<f64>() / results.len() as f64;
        let label = if first.len() > 1 { format!(" ({})", row.algorithm) } else { String::new() };
        text += &format!("# Avg bus bandwidth    : {mean:.4}{label}\n");
    }
    text
}
