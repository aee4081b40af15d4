//! Where a driver puts each tensor in memory, and in what format.

use serde_json::{Value, json};

use super::{Circuit, VERSION};
use crate::dataflow::{NodeId, Op, Phase};

pub fn layout(circuit: &Circuit) -> Value {
    let Circuit { graph, dataflow, formats, .. } = circuit;
    let mapping = &circuit.planning.mapping;
    let tensor = |id: NodeId, kind: &str, name: &str| {
        let tensor = &mapping.placement.tensors[id];
        json!({
            "kind": kind,
            "name": name,
            "shape": tensor.shape,
            "offset": mapping.addresses.bases[id],
            "strides": tensor.strides(mapping.geometry.lanes()).0,
            "fraction_bits": formats.0[id],
        })
    };
    let supplied = |phase| {
        let leaves = circuit.assembler().supplied(phase).map(|id| match dataflow.nodes[id].op {
            Op::Field(at) => tensor(id, "field", &graph.fields[at].name),
            Op::Id(at) => tensor(id, "id", &graph.fields[at].name),
            Op::Param(at) => tensor(id, "param", &graph.params[at].name),
            _ => tensor(id, "positions", ""),
        });
        leaves.collect()
    };
    let results = dataflow.results.iter().enumerate().map(|(at, &id)| match graph.params.get(at) {
        Some(param) => tensor(id, "gradient", &param.name),
        None => tensor(id, "loss", "loss"),
    });
    let block = |beats: usize, tensors: Vec<Value>| json!({"words": beats * mapping.geometry.columns, "tensors": tensors});
    json!({
        "version": VERSION,
        "model": block(mapping.addresses.model_beats, supplied(Phase::Prologue)),
        "row": block(mapping.addresses.row_beats, supplied(Phase::Row)),
        "results": block(mapping.addresses.result_beats, results.collect()),
    })
}
