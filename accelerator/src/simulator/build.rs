//! Compiles a design with Verilator, once.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sha2::{Digest, Sha256};

use crate::design::Design;
use crate::error::{Error, Result};
use crate::planner::MEMORY_LATENCY;
use crate::verilog;

const HARNESS: &str = include_str!("../../sim/harness.cpp");
const HOW_TO_INSTALL: &str =
    "on Debian or Ubuntu: sudo apt-get install verilator g++ make; elsewhere, see verilator.org";
/// The lines of a failed build's output that its error shows.
const SHOWN_LINES: usize = 12;

/// Where simulators are kept between runs.
pub fn default_cache() -> Result<PathBuf> {
    let set = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let base = set.or_else(|| Some(std::env::home_dir()?.join(".cache"))).ok_or_else(|| {
        Error::Simulator(
            "there is no home folder to keep the simulator in; set XDG_CACHE_HOME".into(),
        )
    })?;
    Ok(base.join("switchsum/circuits"))
}

/// The design's simulator. If `cache` lacks it, this calls `on_build` and compiles it.
pub fn executable(design: &Design, cache: &Path, on_build: impl FnOnce()) -> Result<PathBuf> {
    let mut sources = verilog::sources(design);
    sources.push(("harness.cpp".to_owned(), HARNESS.to_owned()));
    let flags = flags(design);
    let digest = Sha256::digest(format!("{:?}", (&sources, &flags, std::env::consts::ARCH)));
    let path =
        cache.join(digest[..16].iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    if path.exists() {
        return Ok(path);
    }
    on_build();
    let unusable = |error| {
        Error::file(cache, format!("cannot keep the simulator here: {error}; set XDG_CACHE_HOME"))
    };
    fs::create_dir_all(cache).map_err(unusable)?;
    // Of the ranks on one host, the first compiles and the others wait for it.
    let lock = File::create(path.with_extension("lock")).map_err(unusable)?;
    lock.lock().map_err(unusable)?;
    if !path.exists() {
        // Verilator's makefiles refuse a folder with a space in its path, as a home folder may have.
        let folder =
            tempfile::tempdir().map_err(|error| Error::file(&std::env::temp_dir(), error))?;
        let built = compile(folder.path(), &sources, &flags)?;
        let copy = tempfile::NamedTempFile::new_in(cache).map_err(unusable)?.into_temp_path();
        fs::copy(built, &copy).map_err(unusable)?;
        copy.persist(&path).map_err(|error| unusable(error.error))?;
    }
    Ok(path)
}

fn flags(design: &Design) -> Vec<String> {
    let fixed = "--cc --exe --build -j 0 -O3 --x-assign fast --x-initial unique -o simulator";
    let defines =
        format!("-DCOLUMNS={} -DMEMORY_LATENCY={MEMORY_LATENCY}", design.geometry.columns);
    let optimisation = "OPT_FAST=-O1 OPT_SLOW=-O0 OPT_GLOBAL=-O0";
    let valued = ["--top-module", verilog::TOP, "-CFLAGS", &defines, "-MAKEFLAGS", optimisation];
    fixed.split(' ').chain(valued).map(str::to_owned).collect()
}

fn compile(folder: &Path, sources: &[(String, String)], flags: &[String]) -> Result<PathBuf> {
    for (name, text) in sources {
        fs::write(folder.join(name), text)
            .map_err(|error| Error::file(&folder.join(name), error))?;
    }
    let mut verilator = Command::new("verilator");
    verilator
        .current_dir(folder)
        .stdin(Stdio::null())
        .args(flags)
        .args(sources.iter().map(|it| &it.0));
    let output = verilator.output().map_err(|error| {
        Error::Simulator(match error.kind() {
            ErrorKind::NotFound => format!(
                "--device circuit needs Verilator 5, which is not on PATH; {HOW_TO_INSTALL}"
            ),
            _ => format!("cannot start Verilator: {error}"),
        })
    })?;
    if !output.status.success() {
        let log = String::from_utf8_lossy(&output.stderr);
        let shown = log.lines().take(SHOWN_LINES).collect::<Vec<_>>().join("\n  ");
        return Err(Error::Simulator(format!(
            "Verilator could not compile the circuit:\n  {shown}\n\
             it needs Verilator 5, make and a C++ compiler; {HOW_TO_INSTALL}"
        )));
    }
    Ok(folder.join("obj_dir/simulator"))
}
