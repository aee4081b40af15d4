//! A planned circuit, and the folder that describes it.

mod layout;
mod listing;
mod picture;
mod report;
mod testbench;

use std::fs;
use std::io::Write as _;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use switchsum_trainer::graph::Graph;

use crate::chip::Chip;
use crate::dataflow::{Dataflow, Inputs};
use crate::driver::Write;
use crate::error::{Error, Result};
use crate::formats::Formats;
use crate::instruction::Assembler;
use crate::planner::Planning;
use crate::ranges::Ranges;
use crate::{accuracy, reference, verilog};
pub use report::Report;

/// The version of `program.hex`, `layout.json` and `report.json`.
const VERSION: u32 = 1;

/// An accelerator for one model on one chip.
pub struct Circuit<'a> {
    graph: &'a Graph,
    chip: &'a Chip,
    batch: usize,
    dataflow: Dataflow,
    planning: Planning,
    formats: Formats,
    /// The rows that chose the formats, which are also the test bench's.
    sample: Inputs<'a>,
    expected: Vec<Vec<i32>>,
    deviation: f64,
}

impl<'a> Circuit<'a> {
    /// Plans for batches of `batch` rows, with formats that suit the `sample`.
    ///
    /// # Panics
    /// If the sample lacks values for a field or a parameter, or an id in it is past its axis.
    pub fn plan(
        graph: &'a Graph,
        chip: &'a Chip,
        batch: usize,
        sample: Inputs<'a>,
    ) -> Result<Self> {
        let dataflow = Dataflow::new(graph)?;
        let planning = Planning::new(&dataflow, chip, batch)?;
        let (ranges, floats) = Ranges::measure(&dataflow, sample, batch);
        let formats = Formats::choose(&dataflow, &ranges);
        let expected = reference::results(&dataflow, &formats, sample);
        if let Some(at) = accuracy::first_invalid(&expected) {
            return Err(Error::Overflow(accuracy::result_name(graph, at)));
        }
        let fixed = accuracy::restore(&dataflow, &formats, &expected);
        let deviation = accuracy::deviation(graph, &fixed, &floats);
        Ok(Self { graph, chip, batch, dataflow, planning, formats, sample, expected, deviation })
    }

    /// What was planned, and how well it does.
    pub fn report(&self) -> Report {
        Report::new(self)
    }

    /// What the user should hear of, if fixed point serves this model badly.
    pub fn warning(&self) -> Option<String> {
        accuracy::warning(self.deviation)
    }

    /// Writes the Verilog, the program, the test bench and the report. Other files in `folder` stay.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let (design, report) = (&self.planning.chosen.design, self.report());
        let program = self.assembler().program(design);
        let image = self.assembler().image(self.sample)?;
        let rtl =
            verilog::sources(design).into_iter().map(|(name, text)| (format!("rtl/{name}"), text));
        let described = [
            ("program.hex", register_writes(&program)),
            ("program.txt", listing::listing(self.assembler())),
            ("layout.json", format!("{:#}\n", layout::layout(self))),
            ("mapping.svg", picture::picture(self)),
            ("report.md", report.markdown()),
            (
                "report.json",
                serde_json::to_string_pretty(&report).expect("a report is plain data") + "\n",
            ),
        ];
        let others = described.into_iter().chain(testbench::files(self, program.len(), &image));
        rtl.chain(others.map(|(name, text)| (name.to_owned(), text))).try_for_each(
            |(name, text)| {
                let path = folder.join(name);
                replace(&path, &text)
                    .map_err(|error| Error::file(&path, format!("cannot write it: {error}")))
            },
        )
    }

    fn assembler(&self) -> Assembler<'_> {
        Assembler {
            dataflow: &self.dataflow,
            mapping: &self.planning.mapping,
            formats: &self.formats,
        }
    }
}

/// A file for `$readmemh`.
fn register_writes(writes: &[Write]) -> String {
    let lines =
        writes.iter().map(|&(register, word)| format!("{:02x}_{word:08x}\n", register as u8));
    format!("// Version {VERSION}. Writes to the control registers, in order: ADDRESS_WORD.\n")
        + &lines.collect::<String>()
}

/// Leaves the old file or the new one, whatever happens.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let folder = path.parent().expect("the path has a file's name");
    fs::create_dir_all(folder)?;
    let readable = fs::Permissions::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
