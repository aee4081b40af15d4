//! The mapping as SVG: the matrix and its threads, and what a thread's lanes do in each cycle.
//! It holds numbers and fixed words only, and none of a user's text.

use std::fmt::Display;

use super::Circuit;
use super::listing::{PHASES, loops, mnemonic};
use crate::design::Geometry;
use crate::mapper::{Mapping, Task};

const WIDTH: f64 = 960.0;
const MARGIN: f64 = 20.0;
const LINE: f64 = 18.0;
/// The room for an instruction's name, left of its bar.
const LABEL: f64 = 250.0;
/// A phase's instructions after these are left to the listing.
const MOST_BARS: usize = 120;
const THREAD_COLOURS: [&str; 2] = ["#4477aa", "#99bbdd"];
/// By how an instruction uses its thread.
const USES: [(&str, &str); 4] = [
    ("across the lanes", "#4477aa"),
    ("added by the tree", "#228833"),
    ("a word at a time", "#ccbb44"),
    ("threads in turn", "#aa3377"),
];

/// A drawing that grows downwards.
struct Canvas {
    shapes: String,
    y: f64,
}

pub fn picture(circuit: &Circuit) -> String {
    let mapping = &circuit.planning.mapping;
    let mut canvas = Canvas { shapes: String::new(), y: MARGIN };
    canvas.matrix(mapping.geometry);
    canvas.heading(
        "Each bar is an instruction. Its height is the share of the lanes that it keeps busy.",
    );
    for (at, (name, colour)) in USES.iter().enumerate() {
        let x = MARGIN + 170.0 * at as f64;
        canvas.rectangle([x, canvas.y + 3.0, 12.0, 12.0], colour);
        canvas.text(x + 18.0, name);
    }
    canvas.y += LINE;
    (0..PHASES.len()).for_each(|phase| canvas.timeline(mapping, phase));
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{:.0}\" \
         font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}</svg>\n",
        canvas.y + MARGIN,
        canvas.shapes
    )
}

impl Canvas {
    fn text(&mut self, x: f64, text: impl Display) {
        let text = text.to_string().replace('<', "&lt;");
        self.shapes += &format!("<text x=\"{x:.1}\" y=\"{:.1}\">{text}</text>\n", self.y + 13.0);
    }

    fn heading(&mut self, text: impl Display) {
        self.y += LINE / 2.0;
        self.text(MARGIN, text);
        self.y += 1.3 * LINE;
    }

    fn rectangle(&mut self, [x, y, width, height]: [f64; 4], colour: &str) {
        self.shapes += &format!(
            "<rect x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" fill=\"{colour}\"/>\n"
        );
    }

    fn matrix(&mut self, geometry: Geometry) {
        let Geometry { threads, arrays, rows, columns, .. } = geometry;
        self.heading(format!(
            "Threads: {threads}, each of {rows} × {columns} processing elements. Each takes its own row of data."
        ));
        let shaded_together = if arrays > 1 {
            self.heading(format!(
                "Arrays: {arrays}, in alternate shades. Each has its own copy of the model."
            ));
            geometry.threads_an_array()
        } else {
            1
        };
        let cell = if threads * rows * columns > 256 { 6.0 } else { 14.0 };
        let (width, height) = ((columns + 1) as f64 * cell, (rows + 1) as f64 * cell);
        let across = ((WIDTH - 2.0 * MARGIN) / width) as usize;
        for thread in 0..threads {
            let left = MARGIN + (thread % across) as f64 * width;
            let top = self.y + (thread / across) as f64 * height;
            for lane in 0..rows * columns {
                let (x, y) =
                    (left + (lane % columns) as f64 * cell, top + (lane / columns) as f64 * cell);
                self.rectangle(
                    [x, y, cell - 1.0, cell - 1.0],
                    THREAD_COLOURS[thread / shaded_together % 2],
                );
            }
        }
        self.y += threads.div_ceil(across) as f64 * height;
    }

    fn timeline(&mut self, mapping: &Mapping, phase: usize) {
        let (slots, cycles) = (&mapping.schedule.phases[phase], mapping.schedule.cycles()[phase]);
        if slots.len() == 1 {
            return;
        }
        self.heading(format!("The {}: {cycles} cycles, from left to right", PHASES[phase]));
        let (scale, mut now) = ((WIDTH - LABEL - MARGIN) / cycles as f64, 0);
        for slot in slots.iter().take(MOST_BARS) {
            let Some(task) = slot.task.map(|task| &mapping.placement.tasks[task]) else { break };
            let height = (busy_share(task, mapping.geometry.lanes()) * (LINE - 3.0)).max(2.0);
            let (x, width) = (LABEL + (now + slot.delay) as f64 * scale, slot.steps as f64 * scale);
            self.text(MARGIN, format!("{} {}", mnemonic(task), loops(task)));
            self.rectangle([LABEL, self.y + 1.0, WIDTH - LABEL - MARGIN, LINE - 3.0], "#f0f0f0");
            self.rectangle([x, self.y + LINE - 2.0 - height, width.max(1.0), height], colour(task));
            (now, self.y) = (now + slot.delay + slot.steps, self.y + LINE);
        }
        if slots.len() - 1 > MOST_BARS {
            self.heading(format!("and {} more, in program.txt", slots.len() - 1 - MOST_BARS));
        }
    }
}

fn busy_share(task: &Task, lanes: usize) -> f64 {
    let length = task.lane_loop.map_or(1, |at| task.loops[at]);
    length as f64 / length.next_multiple_of(lanes) as f64
}

fn colour(task: &Task) -> &'static str {
    let [across, added, single, in_turn] = USES.map(|(_, colour)| colour);
    match task.lane_loop {
        _ if task.is_indexed() => in_turn,
        None => single,
        Some(_) if task.is_reduced() => added,
        Some(_) => across,
    }
}
