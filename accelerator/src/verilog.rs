//! The template's files, with a design's parameters filled in.

use std::fmt::Write;

use crate::design::{Design, Style};
use crate::table::TABLE;

pub const TOP: &str = "switchsum_accelerator";

macro_rules! modules {
    ($($name:literal),*) => {
        [$((concat!("switchsum_", $name), include_str!(concat!("../rtl/switchsum_", $name, ".v")))),*]
    };
}

const MODULES: [(&str, &str); 19] = modules!(
    "accelerator",
    "adder",
    "alu",
    "array",
    "bank",
    "bursts",
    "controller",
    "delay",
    "nonlinear",
    "pe",
    "ram",
    "reader",
    "registers",
    "rotator",
    "sequencer",
    "shared",
    "thread",
    "tree",
    "writer"
);

/// Each file's name and text.
pub fn sources(design: &Design) -> Vec<(String, String)> {
    let Design { geometry, capacity, styles } = design;
    let numbers = [
        ("THREADS", geometry.threads),
        ("ARRAYS", geometry.arrays),
        ("ROWS", geometry.rows),
        ("COLUMNS", geometry.columns),
        ("NONLINEAR", geometry.nonlinear.into()),
        ("LOOPS", capacity.loops),
        ("ADDRESS_BITS", design.address_bits()),
        ("INSTRUCTIONS", capacity.instructions),
        ("DATA_LINES", capacity.data_lines),
        ("SCRATCH_LINES", capacity.scratch_lines),
        ("MODEL_LINES", capacity.model_lines),
        ("SUM_LINES", capacity.sum_lines),
    ];
    let styles = [
        ("PROGRAM_STYLE", styles.program),
        ("DATA_STYLE", styles.data),
        ("SCRATCH_STYLE", styles.scratch),
        ("SHARED_STYLE", styles.shared),
    ];
    let styles = styles.map(|(name, style)| match style {
        Style::Distributed => (name, "\"distributed\""),
        Style::Block => (name, "\"block\""),
        Style::Ultra => (name, "\"ultra\""),
    });
    let source = |(module, text): (&str, &str)| match module {
        TOP => (format!("{module}.v"), with_parameters(&with_parameters(text, &numbers), &styles)),
        _ => (format!("{module}.v"), text.to_owned()),
    };
    MODULES.into_iter().map(source).chain([("switchsum_table.v".to_owned(), table())]).collect()
}

/// `text` with new values for the parameters, each of which has a line of its own.
pub fn with_parameters(text: &str, values: &[(&str, impl std::fmt::Display)]) -> String {
    let mut text = text.to_owned();
    for (name, value) in values {
        let declaration = format!("parameter {name} = ");
        let start =
            text.find(&declaration).expect("the template has each parameter") + declaration.len();
        let length = text[start..].find([',', ';', '\n']).expect("a declaration ends");
        text.replace_range(start..start + length, &value.to_string());
    }
    text
}

fn table() -> String {
    let mut entries = String::new();
    for (at, segment) in TABLE.iter().flatten().enumerate() {
        let (base, slope) = (segment.base & 0xff_ffff, segment.slope & 0x3_ffff);
        let _ = writeln!(entries, "    segments[{at}] = {{24'h{base:06x}, 18'h{slope:05x}}};");
    }
    include_str!("../rtl/switchsum_table.v.in").replace("@SEGMENTS@\n", &entries)
}
