//! How the circuit's results compare with floating point's.

use switchsum_trainer::graph::Graph;

use crate::dataflow::Dataflow;
use crate::formats::{Formats, INVALID};

/// A larger [`deviation`] is worth a warning.
const NOTABLE_DEVIATION: f64 = 0.01;

/// The numbers that the words of each of the dataflow's results stand for.
pub fn restore(dataflow: &Dataflow, formats: &Formats, results: &[Vec<i32>]) -> Vec<Vec<f64>> {
    let results = dataflow.results.iter().zip(results);
    results.map(|(&id, words)| words.iter().map(|&it| formats.restore(id, it)).collect()).collect()
}

/// The largest error in any gradient, as a share of the largest element of any.
pub fn deviation(graph: &Graph, fixed: &[Vec<f64>], float: &[Vec<f64>]) -> f64 {
    let [fixed, float] = [fixed, float].map(|it| it[..graph.params.len()].iter().flatten());
    let error = fixed.zip(float.clone()).fold(0.0, |most, (a, b)| (a - b).abs().max(most));
    let largest = float.fold(0.0, |most, value| value.abs().max(most));
    if largest == 0.0 { error } else { error / largest }
}

pub fn warning(deviation: f64) -> Option<String> {
    (deviation > NOTABLE_DEVIATION).then(|| {
        format!(
            "warning: the circuit's gradient is off by {:.1}% of its largest element; some tensor \
             spans more orders of magnitude than 32 bits of fixed point hold, so rescale the data \
             or the model",
            100.0 * deviation
        )
    })
}

/// The first result that has an invalid word.
pub fn first_invalid(results: &[Vec<i32>]) -> Option<usize> {
    results.iter().position(|words| words.contains(&INVALID))
}

/// What a user calls the dataflow's result at this place.
pub fn result_name(graph: &Graph, at: usize) -> String {
    graph
        .params
        .get(at)
        .map_or("the loss".into(), |param| format!("the gradient of {}", param.name))
}
