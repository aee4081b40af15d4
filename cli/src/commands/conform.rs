use std::error::Error;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use switchsum_testbed::conform::{self, Effect, Options, Report, Step, Verdict};
use switchsum_testbed::{RackSpec, Target};

use super::{Outcome, rack_options};
use crate::progress;

const JSON_VERSION: u32 = 1;
const FAILED: u8 = 1;
const COULD_NOT_RUN: u8 = 2;
/// Of a long case, the text shows only the last packets.
const SHOWN_STEPS: usize = 10;

/// Send the protocol's cases to a switch, packet by packet, and say which it passes
///
/// The exit status is 0 if all pass, 1 if a case fails, and 2 if the suite could not run.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  switchsum conform --target emulator
  switchsum conform --target bmv2 --program p4/exercise/switchsum.p4 --case 'round_tag.*'
  switchsum conform --target bmv2 --program student.p4 --json > marks.json
  switchsum conform --tofino-model target/tofino")]
pub struct Args {
    /// The switch to test
    #[arg(long, value_parser = targets(), required_unless_present = "tofino_model")]
    target: Option<Target>,
    /// Test the program that p4c compiled into this folder, on Intel's model of Tofino
    #[arg(long, value_name = "DIR", conflicts_with_all = ["target", "program", "timeout", "verbose"])]
    tofino_model: Option<PathBuf>,
    /// With --tofino-model: only write the cases to this folder, as scripts for the model's harness
    #[arg(long, value_name = "DIR", requires = "tofino_model", conflicts_with_all = ["target", "json"])]
    write: Option<PathBuf>,
    /// With --target bmv2: test this P4 program in place of the built-in one
    #[arg(long, value_name = "FILE.p4")]
    program: Option<PathBuf>,
    /// Run only the cases whose names match, with * and ?; may be repeated
    #[arg(long, value_name = "GLOB", default_value = "*")]
    case: Vec<String>,
    /// Seconds to wait for anything that the switch owes
    #[arg(long, value_name = "S", default_value = "5", value_parser = seconds)]
    timeout: Duration,
    /// The seed of the random case
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Show the packets of cases that pass too
    #[arg(short, long, conflicts_with = "json")]
    verbose: bool,
    /// Print one JSON object, with every packet
    #[arg(long)]
    json: bool,
}

fn targets() -> impl TypedValueParser<Value = Target> {
    let summing = Target::ALL.iter().filter(|target| target.sums());
    PossibleValuesParser::new(summing.map(|target| target.name())).try_map(|name| name.parse())
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give seconds, from 0.01 to 3600")
}

impl Args {
    pub fn run(self, launcher: &[OsString]) -> Outcome {
        // Any other command's error is status 1, which here would read as a failed case.
        Ok(self.grade(launcher).unwrap_or_else(|error| {
            let _ = io::stderr().write_all(format!("error: {error}\n").as_bytes());
            COULD_NOT_RUN
        }))
    }

    fn grade(self, launcher: &[OsString]) -> Result<u8, Box<dyn Error>> {
        if let Some(glob) = self.case.iter().find(|glob| conform::cases(glob).next().is_none()) {
            let names: String = conform::cases("*").map(|it| format!("\n  {}", it.name)).collect();
            return Err(format!("no case matches {glob:?}; the cases are:{names}").into());
        }
        let chosen = || self.case.iter().flat_map(|glob| conform::cases(glob));
        let cases: Vec<_> =
            conform::cases("*").filter(|case| chosen().any(|it| it.name == case.name)).collect();
        let mut options = Options::default();
        (options.timeout, options.seed) = (self.timeout, self.seed);
        if let (Some(compiled), Some(folder)) = (&self.tofino_model, &self.write) {
            conform::write_scripts(compiled, folder, &cases, &options)?;
            let _ = writeln!(io::stdout(), "wrote {} cases to {}", cases.len(), folder.display());
            return Ok(0);
        }

        let start = |target| {
            let mut spec = RackSpec::new(conform::RANKS);
            (spec.target, spec.program) = (target, self.program.clone().map(Into::into));
            rack_options::start(&spec, launcher)
        };
        let rack = self.target.map(start).transpose()?;
        let bar = progress::bar(0, "testing", cases.len() as u64);
        let (mut reports, mut printed) = (Vec::new(), Ok(()));
        let report = |report| {
            if !self.json && printed.is_ok() {
                printed = bar.suspend(|| print(&mut io::stdout().lock(), &report, self.verbose));
            }
            reports.push(report);
            bar.inc(1);
        };
        match (&rack, &self.tofino_model) {
            (Some(rack), _) => conform::run(rack, &cases, &options, report)?,
            (None, Some(compiled)) => {
                let folder = tempfile::Builder::new().prefix("switchsum-conform-").tempdir()?;
                conform::run_on_model(compiled, folder.path(), &cases, &options, report)?;
            }
            (None, None) => unreachable!("clap requires --target or --tofino-model"),
        }
        drop((bar, rack));

        let target = self.target.map_or("tofino-model", Target::name);
        let [passed, failed, skipped] = [Verdict::Pass, Verdict::Fail, Verdict::Skip]
            .map(|verdict| reports.iter().filter(|report| report.verdict == verdict).count());
        let summary = if self.json {
            let json = serde_json::json!({
                "version": JSON_VERSION, "target": target, "seed": self.seed,
                "passed": passed, "failed": failed, "skipped": skipped, "cases": reports,
            });
            json.to_string()
        } else {
            format!("\n{passed} passed, {failed} failed, {skipped} skipped on {target}")
        };
        match printed.and_then(|()| writeln!(io::stdout(), "{summary}")) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(format!("cannot write the results: {error}").into())
            }
            _ => Ok(if failed > 0 { FAILED } else { 0 }),
        }
    }
}

fn print(out: &mut impl Write, report: &Report, verbose: bool) -> io::Result<()> {
    let verdict = match report.verdict {
        Verdict::Pass => "pass",
        Verdict::Fail => "FAIL",
        Verdict::Skip => "skip",
    };
    let reason = report.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    writeln!(out, "{verdict}  {}{reason}", report.name)?;
    if report.verdict != Verdict::Fail && !verbose {
        return Ok(());
    }
    let steps = (1..).zip(&report.steps).skip(report.steps.len().saturating_sub(SHOWN_STEPS));
    for (number, Step { sent, expected, actual, .. }) in steps {
        writeln!(out, "{number:>6}. sent      {sent}")?;
        if expected == actual {
            print_effect(out, "as due", actual)?;
        } else {
            print_effect(out, "expected", expected)?;
            print_effect(out, "actual", actual)?;
        }
    }
    Ok(())
}

fn print_effect(out: &mut impl Write, label: &str, effect: &Effect) -> io::Result<()> {
    let sequel = if effect.packets.is_empty() { "no packet" } else { "and delivered:" };
    writeln!(out, "        {label:<9} {}, {sequel}", effect.outcome)?;
    effect.packets.iter().try_for_each(|packet| writeln!(out, "{:18}{packet}", ""))
}
