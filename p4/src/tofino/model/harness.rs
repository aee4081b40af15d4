//! Runs scripts in the test harness, and reads its verdict from what it prints: its exit status
//! does not show a wrong frame that came before a `wait`.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use super::START;
use crate::Error;
use crate::codes::{OUTCOMES, SENT_COUNTER};
use crate::error::cannot;

const HARNESS: &str = "tofino_test_harness";
/// The folder of the compiler's output that holds the binary.
pub const PIPE: &str = "pipe";
/// How the lines start in which the harness reports a wrong frame.
const WRONG_FRAME: [&str; 4] =
    ["mismatch from", "shorter than", "longer than", "unexpected packet"];

/// The harness has no `echo`, but it prints a counter that is given no value to check.
pub fn end_marker() -> String {
    format!("check_counter {SENT_COUNTER}({})\n", OUTCOMES - 1)
}

/// Runs the scripts `names` of `folder` on one model. As each ends, `report` gets its index, and
/// the harness's first complaint about it.
pub fn run(
    compiled: &Path,
    folder: &Path,
    names: &[&str],
    mut report: impl FnMut(usize, Option<String>),
) -> Result<(), Error> {
    let failed = || cannot(format!("run {HARNESS}"));
    let program = std::path::absolute(compiled.join(PIPE)).map_err(failed())?;
    let scripts: Vec<_> = [START].iter().chain(names).map(|name| format!("{name}.stf")).collect();
    let (output, theirs) = io::pipe().map_err(failed())?;
    // Without `-r`, each `load` would add the program's constant entries again.
    let spawned = Command::new(HARNESS)
        .args(["-l0".as_ref(), program.as_os_str(), "-r".as_ref()])
        .args(&scripts)
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(theirs.try_clone().map_err(failed())?)
        .stderr(theirs)
        .spawn();
    let mut child = spawned.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::Limit(format!(
            "Intel's model needs {HARNESS} on PATH; build it from \
             https://github.com/p4lang/open-p4studio, or only write the scripts, with --write"
        )),
        _ => failed()(error),
    })?;
    let marker = format!("counter {SENT_COUNTER}(virtual");
    let (mut ended, mut complaint, mut last) = (0, None, String::new());
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).trim().to_owned();
        if line.starts_with(&marker) {
            // What goes wrong while the program loads is a fault of the first case.
            if ended > 0 {
                report(ended - 1, complaint.take());
            }
            ended += 1;
        } else if is_complaint(&line) {
            complaint.get_or_insert(line);
        } else if !line.is_empty() {
            last = line;
        }
    }
    let status = child.wait().map_err(failed())?;
    match scripts.get(ended) {
        None => Ok(()),
        Some(script) => Err(Error::Switch(format!(
            "{HARNESS} ended in {script}, with {status}: {}",
            complaint.unwrap_or(last)
        ))),
    }
}

fn is_complaint(line: &str) -> bool {
    // The harness does not count these two as errors. An unwritten counter is 0.
    let is_warning = line.contains("but 0 is ok") || line.contains("will match against 0");
    let names_a_script = line.contains(".stf:") || line.starts_with("<tbl-cfg>:");
    (names_a_script && !is_warning) || WRONG_FRAME.iter().any(|start| line.starts_with(start))
}
