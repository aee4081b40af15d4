//! The v1model program: compiling it, and driving the `simple_switch` that runs it.

mod contract;
mod runtime;
mod thrift;

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use switchsum_protocol::job::Capacity;

pub use self::runtime::{PORT, Runtime, connect};
use crate::error::cannot;
use crate::{Error, sources};

/// bmv2 spends about a hundred bytes on each register cell.
const MEMORY: std::ops::RangeInclusive<usize> = 1 << 10..=4 << 20;
/// A link to the folder of the user's program, under a name that no message has for other reasons.
const USER_FOLDER: &str = "switchsum_user_folder";
const STAND_IN: &str = "switchsum.p4";
const OUTPUT: &str = "switchsum.json";

/// A compiled program that has all that the controller needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Program {
    /// What `simple_switch` loads.
    pub json: String,
    /// What the program's registers hold.
    pub capacity: Capacity,
    /// What the compiler printed.
    pub warnings: String,
}

fn on_path(name: &str) -> Option<PathBuf> {
    let runs = |file: &PathBuf| {
        file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|directory| directory.join(name)).find(runs)
}

/// Finds `simple_switch` on `PATH`.
pub fn simple_switch() -> Result<PathBuf, Error> {
    let (program, home) = ("simple_switch", "https://github.com/p4lang/behavioral-model");
    on_path(program).ok_or(Error::Missing { program, home })
}

/// Compiles `program`, or the built-in one, with `memory` bytes of lane registers or its default.
///
/// An `#include` that is not found beside the file is looked up among the built-in ones, so a
/// program need only bring the stages that it changes.
pub fn compile(program: Option<&Path>, memory: Option<usize>) -> Result<Program, Error> {
    if let Some(bytes) = memory.filter(|bytes| !MEMORY.contains(bytes)) {
        let (least, most) = (MEMORY.start() >> 10, MEMORY.end() >> 20);
        return Err(Error::Limit(format!(
            "--switch-memory on bmv2 must be from {least}K to {most}M, not {bytes} bytes"
        )));
    }
    let directory = tempfile::Builder::new().prefix("switchsum-p4-").tempdir();
    let directory = directory.map_err(cannot("make a temporary directory"))?;
    let here = directory.path();
    sources::unpack(here).map_err(cannot("write out the P4 program"))?;
    let main = program.map_or_else(|| Ok(sources::MAIN.into()), |file| stand_in(file, here))?;

    // The compiler hands its arguments to a shell, so it sees only names of ours.
    let mut command = compiler()?;
    command
        .args(["-I", sources::FOLDER])
        .args(memory.map(|bytes| format!("-DMEMORY_BYTES={bytes}")));
    let ran = command.arg(&main).current_dir(here).stdin(Stdio::null()).output();
    let ran = ran.map_err(cannot(format!("run {}", command.get_program().display())))?;
    let mut said =
        String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).trim_end().to_owned();
    if let Some(file) = program {
        said = said.replace(USER_FOLDER, &folder_of(file).to_string_lossy());
    }
    let name = program.unwrap_or(sources::MAIN.as_ref());
    if !ran.status.success() {
        let said =
            if said.is_empty() { format!("the compiler ended with {}", ran.status) } else { said };
        return Err(Error::Compile { program: name.into(), said });
    }
    let json = std::fs::read_to_string(here.join(OUTPUT))
        .map_err(|_| Error::Contract("a `V1Switch` package called `main`".into()))?;
    Ok(Program { capacity: contract::check(&json)?, json, warnings: said })
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes a main file in `directory` that includes the user's, and returns its name.
fn stand_in(file: &Path, directory: &Path) -> Result<OsString, Error> {
    let unreadable = || cannot(format!("read the P4 program {}", file.display()));
    if !file.metadata().map_err(unreadable())?.is_file() {
        return Err(unreadable()(std::io::Error::other("it is not a file")));
    }
    let name = file.file_name().and_then(|name| name.to_str());
    let name = name.filter(|name| !name.contains(|it: char| it == '"' || it.is_control()));
    let name = name.ok_or_else(|| {
        Error::Limit(format!("the P4 compiler cannot take the file name of {file:?}; rename it"))
    })?;
    let folder = std::path::absolute(folder_of(file)).map_err(unreadable())?;
    std::os::unix::fs::symlink(folder, directory.join(USER_FOLDER))
        .and_then(|()| {
            std::fs::write(directory.join(STAND_IN), format!("#include \"{USER_FOLDER}/{name}\"\n"))
        })
        .map_err(cannot("write out the P4 program"))?;
    Ok(STAND_IN.into())
}

/// A command that compiles to [`OUTPUT`]. The `p4c` driver takes that name from the main file's.
fn compiler() -> Result<Command, Error> {
    let found =
        |name| on_path(name).and_then(|file| std::path::absolute(file).ok()).map(Command::new);
    if let Some(mut command) = found("p4c-bm2-ss") {
        command.args(["-o", OUTPUT]);
        return Ok(command);
    }
    let (program, home) = ("p4c or p4c-bm2-ss", "https://github.com/p4lang/p4c");
    let mut command = found("p4c").ok_or(Error::Missing { program, home })?;
    command.args(["--target", "bmv2", "--arch", "v1model"]);
    Ok(command)
}
