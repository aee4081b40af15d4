use std::process::Command;

use super::{DESIGNS, bundled, compile, has_verilator};
use crate::chip::Chip;
use crate::dataflow::Dataflow;
use crate::design::{Capacity, Design, Geometry};
use crate::planner::{Bound, Planning};
use crate::verilog;

const BATCH: usize = 1024;

fn chip(name: &str) -> Chip {
    Chip::find(name.as_ref()).unwrap()
}

fn network(features: usize, hidden: usize, classes: usize) -> switchsum_trainer::graph::Graph {
    let source = bundled("network").replace("hidden = 128", &format!("hidden = {hidden}"));
    compile(&source, &[("features", features), ("classes", classes)]).unwrap()
}

#[test]
fn the_bound_is_what_the_multipliers_and_the_port_allow() {
    // Both layers forward and for their weights' gradients, and the second for its input's.
    let products = 2.0 * 784.0 * 784.0 + 3.0 * 784.0 * 10.0;
    let words = 794.0 + 2.0 * (785.0 * 784.0 + 785.0 * 10.0) / BATCH as f64;
    let bound = Bound::new(&network(784, 784, 10), &chip("vu9p"), BATCH);
    assert!((bound.multipliers / (products / 1710.0) - 1.0).abs() < 0.002, "{bound:?}");
    assert_eq!(bound.bandwidth, words / 16.0);
}

#[test]
fn cosmics_shapes_reach_70_percent_of_the_bound_on_the_vu9p() {
    let linear = |name, features| compile(&bundled(name), &[("features", features)]).unwrap();
    let recommender = bundled("collaborative").replace("factors = 16", "factors = 10");
    let graphs = [
        network(784, 784, 10),
        network(351, 1000, 40),
        linear("linear", 8000),
        linear("linear", 16384),
        linear("logistic", 2000),
        linear("logistic", 6033),
        linear("svm", 1740),
        linear("svm", 7129),
        compile(&recommender, &[("users", 20_000), ("items", 10_000)]).unwrap(),
    ];
    for (at, graph) in graphs.iter().enumerate() {
        // In a long batch, the traffic of the weights hides less of the work on rows.
        for batch in [BATCH, 10_000] {
            let plan =
                Planning::new(&Dataflow::new(graph).unwrap(), &chip("vu9p"), batch).unwrap().chosen;
            let share = Bound::new(graph, &chip("vu9p"), batch).cycles() * batch as f64
                / plan.cycles as f64;
            println!("{share:.3} {plan:?}");
            assert!((0.7..=1.0).contains(&share), "shape {at}, batch {batch}: {share}");
            assert!(plan.design.capacity.instructions < 100, "loops keep a program short");
        }
    }
}

#[test]
fn only_a_model_with_tables_and_no_epilogue_gets_several_arrays() {
    let arrays = |source: &str| {
        let graph = compile(source, &[("users", 50), ("items", 30), ("features", 9)]).unwrap();
        let planning = Planning::new(&Dataflow::new(&graph).unwrap(), &chip("ecp5-85"), BATCH);
        planning.unwrap().chosen.design.geometry.arrays
    };
    let recommender = bundled("collaborative").replace("factors = 16", "factors = 2");
    let decayed = recommender.replace("l2 / 2 * size", "l2 * sum[u](user_bias[u]^2)");
    assert!(arrays(&recommender) > 1);
    assert_eq!([arrays(&decayed), arrays(&bundled("linear"))], [1, 1]);
}

#[test]
fn a_model_too_large_is_refused_with_what_it_needs_and_what_the_chip_has() {
    let dataflow = Dataflow::new(&network(784, 784, 10)).unwrap();
    let error = Planning::new(&dataflow, &chip("zynq-7020"), 64).err().unwrap().to_string();
    let (before, after) = error.split_once(" block RAMs, and the chip has ").unwrap();
    let needed: usize = before.rsplit(' ').next().unwrap().parse().unwrap();
    assert!(needed >= 2 * 622_000 * 32 / 18_432 && after.starts_with("280\n"), "{error}");
}

#[test]
fn the_template_passes_lint_at_its_smallest_and_at_odd_sizes() {
    if !has_verilator() {
        return;
    }
    let smallest = Design {
        geometry: Geometry { threads: 1, arrays: 1, rows: 1, columns: 2, nonlinear: false },
        capacity: Capacity {
            loops: 1,
            instructions: 4,
            data_lines: 1,
            scratch_lines: 2,
            model_lines: 2,
            sum_lines: 2,
        },
        ..DESIGNS[0]
    };
    let widest = Design {
        geometry: Geometry { threads: 2, arrays: 2, rows: 1, columns: 32, nonlinear: true },
        ..smallest
    };
    for design in [smallest, widest, DESIGNS[0]] {
        let (folder, sources) = (tempfile::tempdir().unwrap(), verilog::sources(&design));
        sources
            .iter()
            .for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        let mut lint = Command::new("verilator");
        lint.current_dir(&folder)
            .args(["--lint-only", "-Wall"])
            .args(sources.iter().map(|it| &it.0));
        let output = lint.output().unwrap();
        assert!(output.status.success(), "{design:?}\n{}", String::from_utf8_lossy(&output.stderr));
    }
}
