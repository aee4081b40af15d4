use std::error::Error;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::time::Duration;

use switchsum::{Bits, Config, DataType, Op, Path, Reduction};
use switchsum_workloads::bench::{
    Average, Bench, Blocking, Case, Collective, Method, Plan, Row, Step, comparisons, parse_size,
};

use super::Outcome;
use super::predict::say;
use super::settings::{AlgorithmSetting, JobSettings, PlaceSettings, RankSettings, algorithm_name};
use crate::progress;

/// The size when none is given, as in nccl-tests.
const DEFAULT_BYTES: usize = 32 << 20;
/// What a call costs beside its bytes, so that the progress bar moves at small sizes too.
const CALL_COST: u64 = 16 << 10;

/// Time and check a collective, as one rank, with the flags and columns of nccl-tests
///
/// Rank 0 prints. Sizes are bytes, and take K, M and G for powers of 1024. Every result is checked,
/// and a wrong one makes every rank exit with 1.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  switchsum run -n 4 --rate 1gbit -- switchsum bench -b 64M -e 64M -n 5 -w 1
  switchsum run -n 4 -- switchsum bench -b 4 -e 16M -f 4 --algorithm switch,ring
  switchsum run -n 4 -- switchsum bench -b 1M -e 1M --collective broadcast -r all
  mpirun -n 8 switchsum bench --switch 10.0.0.1 -b 1M -e 1M -d all -o all --json")]
pub struct Args {
    /// all_reduce, reduce, reduce_scatter, broadcast, all_gather, all_to_all, gather or scatter
    #[arg(long, value_name = "NAME", default_value = "all_reduce", value_parser = parse_collective)]
    collective: Collective,
    /// The root of reduce, broadcast, gather and scatter: a rank, or all for each in turn
    #[arg(short = 'r', long, value_name = "RANK", default_value = "0", value_parser = parse_root)]
    root: Root,
    /// The first size [default: 32M, or -e if that is less]
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = parse_size)]
    minbytes: Option<usize>,
    /// The greatest size [default: 32M, or -b if that is more]
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = parse_size)]
    maxbytes: Option<usize>,
    /// Multiply the size by this at each step [default: 2, unless -i is given]
    #[arg(short = 'f', long, value_name = "FACTOR")]
    stepfactor: Option<NonZeroUsize>,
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
    /// The share of a reduction's blocks that are zero on all ranks, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.0)]
    zeros: f64,
    /// Timed iterations at each size
    #[arg(short = 'n', long, default_value_t = 20)]
    iters: usize,
    /// Untimed iterations before those
    #[arg(short = 'w', long, alias = "warmup_iters", value_name = "ITERS", default_value_t = 5)]
    warmup_iters: usize,
    /// Calls in an iteration; they are queued together unless -z is 1 or 2
    #[arg(short = 'm', long, alias = "agg_iters", value_name = "CALLS", default_value = "1")]
    agg_iters: NonZeroUsize,
    /// 0: queue all calls; 1: wait and barrier after each call; 2: wait after each call; 3: wait and
    /// barrier after each iteration [default: 2, or 0 with -m above 1]
    #[arg(short = 'z', long, value_name = "0-3", value_parser = clap::value_parser!(u8).range(..4))]
    blocking: Option<u8>,
    /// Whose time to report. 0: rank 0's; 1: the mean; 2: the fastest rank's; 3: the slowest rank's
    #[arg(short = 'a', long, value_name = "0-3", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u8).range(..4))]
    average: u8,
    /// Run and print all sizes this many times; 0 is for ever
    #[arg(short = 'N', long, alias = "run_cycles", value_name = "CYCLES", default_value_t = 1)]
    run_cycles: u64,
    /// Threads in this process, each a rank of its own
    #[arg(short = 't', long, value_name = "THREADS", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    nthreads: u16,
    /// Fail if a call takes longer than this; 0 is no limit
    #[arg(short = 'T', value_name = "SECONDS", default_value_t = 0)]
    call_timeout: u32,
    /// auto, switch, ring or direct; a list races them and says which wins [SWITCHSUM_ALGORITHM]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = algorithm_name)]
    algorithm: Vec<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Taken so that command lines of nccl-tests work. A rank is one device, so only 1 will do.
    #[arg(short = 'g', long, hide = true, value_parser = ["1"])]
    ngpus: Option<String>,
    /// Likewise. Results are always checked, at no cost to the times.
    #[arg(short = 'c', long, hide = true)]
    check: Option<usize>,
    /// Likewise. Threads always join in parallel.
    #[arg(short = 'p', long, alias = "parallel_init", hide = true, value_parser = ["0", "1"])]
    parallel_init: Option<String>,
    #[command(flatten)]
    place: PlaceSettings,
    #[command(flatten)]
    job: JobSettings,
}

/// One value, or all of them.
#[derive(Clone)]
struct Choice<T>(Vec<T>);

/// One rank, or each in turn.
#[derive(Clone)]
struct Root(Option<usize>);

fn parse_root(text: &str) -> Result<Root, &'static str> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(Root(None));
    }
    text.parse().map(|rank| Root(Some(rank))).map_err(|_| "give a rank, or all")
}

fn parse_collective(text: &str) -> Result<Collective, String> {
    // nccl-tests writes alltoall beside all_gather, and people write all-reduce.
    let letters = |name: &str| name.replace(['_', '-'], "").to_ascii_lowercase();
    let found = Collective::ALL.iter().find(|it| letters(it.name()) == letters(text));
    found.copied().ok_or_else(|| {
        let names: Vec<_> = Collective::ALL.iter().map(|it| it.name()).collect();
        format!("use one of {}", names.join(", "))
    })
}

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
    pub fn run(mut self) -> Outcome {
        let mut seen = std::collections::HashSet::new();
        self.algorithm.retain(|algorithm| seen.insert(algorithm.to_ascii_lowercase()));
        let algorithm = AlgorithmSetting { algorithm: self.algorithm.first().cloned() };
        let (place, job) = (self.place.clone(), self.job.clone());
        let config = RankSettings { place, job, algorithm }.config()?;

        let threads = usize::from(self.nthreads);
        let world = config.world_size.saturating_mul(threads);
        let cases = self.plan().cases_of(self.collective, self.root.0, world)?;
        let rank = |thread: usize| {
            let mut config = config.clone();
            (config.rank, config.world_size) = (config.rank * threads + thread, world);
            self.run_rank(&config, &cases)
        };
        std::thread::scope(|scope| {
            let mut others = Vec::new();
            for thread in 1..threads {
                let started = std::thread::Builder::new().spawn_scoped(scope, move || rank(thread));
                // The threads that did start would wait for this one until the timeout.
                others.push(started.unwrap_or_else(|error| {
                    say(format_args!("error: cannot start thread {thread}: {error}; lower -t"));
                    std::process::exit(1)
                }));
            }
            let first = rank(0);
            let others = others.into_iter().map(|it| it.join().expect("a rank does not panic"));
            others.fold(first, Result::and)
        })
        .map_err(|error| error.to_string())?;
        Ok(0)
    }

    fn run_rank(
        &self,
        config: &Config,
        cases: &[Case],
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        let (plan, method) = (self.plan(), self.method());
        let mut bench = Bench::join_with(config, &self.algorithm, &plan, method)?;
        bench.check_memory(cases)?;

        let cost = |case: &Case, calls: usize| {
            (case.bytes() as u64 + CALL_COST).saturating_mul(calls as u64)
        };
        let calls = (plan.iters + plan.warmup_iters) * method.agg_iters * bench.groups().len();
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
            let heading = heading(self.collective, &plan, method, &bench);
            print(&mut bench, heading)?;
        }
        // Each case's rows, averaged over the cycles.
        let (mut results, mut wrong): (Vec<Vec<Row>>, u64) = (Vec::new(), 0);
        for cycle in 1.. {
            bar.reset();
            for (at, &case) in cases.iter().enumerate() {
                let mut rows = bench.measure(case, |calls| bar.inc(cost(&case, calls)))?;
                for row in &mut rows {
                    let text =
                        if self.json { serde_json::to_string(row)? + "\n" } else { line(row) };
                    print(&mut bench, text)?;
                    row.times_us = Vec::new();
                    wrong += row.wrong;
                }
                match results.get_mut(at) {
                    Some(means) => means
                        .iter_mut()
                        .zip(&rows)
                        .for_each(|(mean, row)| mean.average_with(row, cycle)),
                    None => results.push(rows),
                }
            }
            if cycle == self.run_cycles || wrong > 0 {
                break;
            }
        }

        let winners: String = comparisons(&results).iter().map(|it| format!("# {it}\n")).collect();
        if !self.json {
            print(&mut bench, footing(&results, wrong) + &winners)?;
        } else if config.rank == 0 {
            // Every line of stdout stays a measurement.
            let _ = bar.suspend(|| io::stderr().write_all(winners.as_bytes()));
        }
        match wrong {
            0 => Ok(()),
            _ => {
                Err(format!("{wrong} elements came back wrong; the switch or a link is faulty")
                    .into())
            }
        }
    }

    fn method(&self) -> Method {
        use Blocking::{Call, CallAndBarrier, IterationAndBarrier, Never};
        let mut method = Method::default();
        method.agg_iters = self.agg_iters.get();
        method.zeros = self.zeros;
        let blocking = self.blocking.unwrap_or(if method.agg_iters > 1 { 0 } else { 2 });
        method.blocking = [Never, CallAndBarrier, Call, IterationAndBarrier][usize::from(blocking)];
        method.average =
            [Average::First, Average::Mean, Average::Min, Average::Max][usize::from(self.average)];
        method.timeout =
            (self.call_timeout > 0).then(|| Duration::from_secs(self.call_timeout.into()));
        method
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

fn heading(collective: Collective, plan: &Plan, method: Method, bench: &Bench) -> String {
    let groups = bench.groups();
    let mut text = format!(
        "# switchsum {} {}, {}; ranks: {}, warmup iters: {}, iters: {}, agg iters: {}{}\n",
        env!("CARGO_PKG_VERSION"),
        collective.name(),
        if collective.is_in_place() { "in place" } else { "out of place" },
        groups[0].world_size(),
        plan.warmup_iters,
        plan.iters,
        method.agg_iters,
        match groups[0].info().bits {
            _ if !collective.reduces() => String::new(),
            _ if plan.reductions.iter().any(|it| it.precise) => ", precise".into(),
            Bits::Full => String::new(),
            bits => format!(", {bits} bits"),
        },
    );
    for info in groups.iter().map(|group| group.info()) {
        text += &match (info.path, &info.fallback) {
            (Path::Switch, _) => {
                let offload = if info.offload { "on" } else { "off" };
                format!(
                    "# switch: {} slots of {} lanes, offload {offload}\n",
                    info.slots, info.lanes
                )
            }
            (name @ Path::SharedMemory, _) => format!("# {name}: all ranks are on one host\n"),
            (name, Some(reason)) => {
                format!("# {name}, in place of the switch: {}\n", reason.escape_debug())
            }
            (name, None) => format!("# {name}: over TCP\n"),
        };
    }
    text + "#
#       size         count      type   redop    root        time    algbw    busbw  #wrong  algorithm
#        (B)    (elements)                                  (us)   (GB/s)   (GB/s)
"
}

fn line(row: &Row) -> String {
    let Row { size, count, data_type, redop_name, time_us, algbw, busbw, wrong, path, .. } = row;
    // nccl-tests prints -1 where there is no root.
    let root = row.root.map_or(-1, |root| root as i64);
    format!(
        "{size:12} {count:13} {data_type:>9} {redop_name:>7} {root:7} {time_us:11.1} {algbw:8.4} \
         {busbw:8.4} {wrong:7} {path:>10}\n"
    )
}

fn footing(results: &[Vec<Row>], wrong: u64) -> String {
    let mut text =
        format!("# Out of bounds values : {wrong} {}\n", if wrong == 0 { "OK" } else { "FAILED" });
    let first = results.first().map_or(&[][..], Vec::as_slice);
    for (index, row) in first.iter().enumerate() {
        let mean = results.iter().map(|rows| rows[index].busbw).sum::<f64>() / results.len() as f64;
        let label = if first.len() > 1 { format!(" ({})", row.path) } else { String::new() };
        text += &format!("# Avg bus bandwidth    : {mean:.4}{label}\n");
    }
    text
}
