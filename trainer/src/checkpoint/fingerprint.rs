//! Tells whether a checkpoint was trained with a given model.
//!
//! A checkpoint has two checksums, and either one matching is enough. That of the source holds under
//! any compiler. That of the graph also lets a user rename an index or change a first value, and is
//! the only one in checkpoints of switchsum 0.1.0.

use super::Header;
use crate::data::encoding::Coding;
use crate::graph::Graph;
use crate::language::syntax::Kind;
use crate::language::{Model, Sizes};

/// A model that uses every part of the language and each of the compiler's rewrites.
const PROBE: &str = include_str!("probe.model");
/// The checksum that switchsum 0.1.0 gives the probe's graph. Neither may ever change.
const PROBE_IN_0_1_0: u32 = 3_081_467_936;

#[derive(Debug, PartialEq)]
pub enum Comparison {
    Same,
    /// All that the checkpoint says of its model fits, but it says nothing usable of the equations.
    SameOutline,
    Different,
}

fn checksum(text: &str) -> u32 {
    let mut checksum = flate2::Crc::new();
    checksum.update(text.as_bytes());
    checksum.sum()
}

/// The CRC-32 of the graph as it prints. It changes with the compiler.
pub fn of_graph(graph: &Graph) -> u32 {
    checksum(&graph.to_string())
}

/// The CRC-32 of the model's words, without comments and layout, and of its constants' values.
pub fn of_source(model: &Model) -> u32 {
    checksum(&model.canonical())
}

pub fn compare(saved: &Header, model: &Model, graph: &Graph) -> Comparison {
    compare_under(saved, model, of_graph(graph), compiles_as_0_1_0)
}

fn compare_under(
    saved: &Header,
    model: &Model,
    graph: u32,
    compiles_as_0_1_0: fn() -> bool,
) -> Comparison {
    if saved.model == graph || saved.source == Some(of_source(model)) {
        Comparison::Same
    } else if saved.source.is_none() && same_outline(saved, model) && !compiles_as_0_1_0() {
        Comparison::SameOutline
    } else {
        Comparison::Different
    }
}

/// Whether a graph that differs from one of switchsum 0.1.0 shows that the model differs.
fn compiles_as_0_1_0() -> bool {
    let graph = Model::parse("probe", PROBE).and_then(|probe| probe.compile(&Sizes::new()));
    graph.is_ok_and(|graph| of_graph(&graph) == PROBE_IN_0_1_0)
}

/// Compares the constants and the kinds of the fields. Loading compares the parameters.
fn same_outline(saved: &Header, model: &Model) -> bool {
    let (fields, encoded) = (model.fields(), &saved.encoding.fields);
    let same_kinds = fields.iter().zip(encoded).all(|(field, encoded)| {
        matches!(
            (&field.kind, &encoded.coding),
            (Kind::Real, Coding::Numbers(_))
                | (Kind::Id(_), Coding::Id(_))
                | (Kind::Binary, Coding::Binary(_))
                | (Kind::Sign, Coding::Sign(_))
                | (Kind::OneHot, Coding::OneHot(_))
        )
    });
    saved.constants == model.constants() && fields.len() == encoded.len() && same_kinds
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::Comparison::{Different, Same, SameOutline};
    use super::*;
    use crate::checkpoint::{Checkpoint, read};

    const MODELS: [&str; 5] = ["linear", "logistic", "svm", "network", "collaborative"];
    /// Stands for the graph of a compiler that has changed.
    const LATER_GRAPH: u32 = 0;

    fn source(name: &str) -> String {
        let path = format!("{}/models/{name}.model", env!("CARGO_MANIFEST_DIR"));
        std::fs::read_to_string(path).unwrap()
    }

    fn released(name: &str) -> Header {
        let path = format!("{}/tests/0.1.0/{name}.safetensors", env!("CARGO_MANIFEST_DIR"));
        let path = Path::new(&path);
        Checkpoint::parse(path, &read(path).unwrap()).unwrap().header
    }

    fn under_a_later_compiler(saved: &Header, source: &str) -> Comparison {
        let mut model = Model::parse("test", source).unwrap();
        model.adopt(&saved.constants);
        compare_under(saved, &model, LATER_GRAPH, || false)
    }

    #[test]
    fn a_later_compiler_takes_each_old_checkpoint_for_its_own_model_alone() {
        for trained in MODELS {
            for given in MODELS {
                let expected = if given == trained { SameOutline } else { Different };
                let found = under_a_later_compiler(&released(trained), &source(given));
                assert_eq!(found, expected, "{given} for {trained}");
            }
        }
    }

    #[test]
    fn a_later_compiler_tells_a_new_checkpoints_equations_from_others() {
        let text = source("svm");
        let checksum = of_source(&Model::parse("test", &text).unwrap());
        let saved = Header { source: Some(checksum), ..released("svm") };
        let laid_out = text.replace(" + ", " +  # and\n  ").replace("max(0,", "max( 0.0 ,");
        assert_eq!(under_a_later_compiler(&saved, &laid_out), Same);
        assert_eq!(under_a_later_compiler(&saved, &text.replace("1 - y", "2 - y")), Different);
    }

    #[test]
    fn the_sources_checksum_never_changes() {
        let text = "version 1\n\nconst c = 9 # set\ninput x\noutput y\nparam w\nloss=c*w-2";
        let mut model = Model::parse("test", text).unwrap();
        model.set("c", -0.5).unwrap();
        let canonical = "version 3ff0000000000000\ninput x\noutput y\nparam w\n\
                         loss = c * w - 4000000000000000\nconst c = bfe0000000000000\n";
        assert_eq!(model.canonical(), canonical);
        // From zlib's crc32.
        assert_eq!(of_source(&model), 2_732_879_310);
    }
}
