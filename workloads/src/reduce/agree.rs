//! Ranks compare what their files hold before they reduce any of it. Calls alone would miss a
//! tensor that is renamed or transposed.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use serde::{Deserialize, Serialize};
use switchsum::{Group, Reduction};

use super::pieces::Cutting;
use crate::file::{Format, PARSED_SIZE, Tensor, TensorFile};
use crate::together::{gather, or_abort};
use crate::{Error, memory};

/// Differences that an error spells out.
const SHOWN: usize = 5;

/// What one rank is about to do.
#[derive(Serialize, Deserialize)]
struct Manifest {
    format: Format,
    reduction: Reduction,
    tensors: Vec<Tensor>,
    /// The `reduce` of switchsum 0.1.0 neither sends this nor minds it.
    #[serde(default)]
    short_calls: bool,
}

/// Returns rank 0's tensors if all ranks have the same, in any order, and how all can cut them into
/// calls. Otherwise every rank gets the same error.
pub(super) fn on_tensors(
    group: &mut Group,
    file: &TensorFile,
    reduction: Reduction,
) -> Result<(Vec<Tensor>, Cutting), Error> {
    let own = Manifest {
        format: file.format,
        reduction,
        tensors: file.tensors.clone(),
        short_calls: true,
    };
    let mut own = serde_json::to_vec(&own).expect("names and numbers always serialise");
    let longest = gather(group, own.len() as u64)?.into_iter().fold(1, u64::max) as usize;
    let needed = memory::check(longest * group.world_size() * PARSED_SIZE).map_err(|no_room| {
        Error::Request(format!("{no_room} to compare the ranks' tensors; split the files"))
    });
    or_abort(group, needed)?;
    own.resize(longest, b' ');
    let mut all = vec![0; longest * group.world_size()];
    group.all_gather(&own, &mut all)?;

    let parse = |(rank, text)| {
        serde_json::from_slice(text).map_err(|_| {
            Error::Mismatch(format!(
                "rank {rank} is not running this version of `switchsum reduce`"
            ))
        })
    };
    let mut manifests =
        all.chunks(longest).enumerate().map(parse).collect::<Result<Vec<_>, _>>()?;
    let short_calls = manifests.iter().all(|it: &Manifest| it.short_calls);
    let cutting = if short_calls { Cutting::Short } else { Cutting::Long };
    match differences(&manifests) {
        Some(text) => Err(Error::Mismatch(text)),
        None => Ok((manifests.swap_remove(0).tensors, cutting)),
    }
}

/// How a message calls the tensor of this name.
pub(super) fn subject(name: &str) -> String {
    if name.is_empty() { "the array".into() } else { format!("tensor {name:?}") }
}

fn differences(manifests: &[Manifest]) -> Option<String> {
    let formats = manifests.iter().map(|it| format!(".{}", it.format.extension()));
    let reductions = manifests.iter().map(|Manifest { reduction, .. }| {
        format!("{}{}", reduction.op, if reduction.precise { " --precise" } else { "" })
    });
    let general = disagreement("the input's format", formats);
    if let Some(text) = general.or_else(|| disagreement("the operation", reductions)) {
        return Some(text);
    }

    let tables: Vec<HashMap<_, _>> =
        manifests.iter().map(|it| it.tensors.iter().map(|it| (&it.name, it)).collect()).collect();
    let names: BTreeSet<_> = tables.iter().flat_map(HashMap::keys).collect();
    let mut differences = names.into_iter().filter_map(|name| {
        let describe = |table: &HashMap<_, &Tensor>| match table.get(name) {
            Some(tensor) => format!("type {}, shape {:?}", tensor.data_type, tensor.shape),
            None => "no tensor of this name".into(),
        };
        disagreement(&subject(name), tables.iter().map(describe))
    });
    let mut text = differences.by_ref().take(SHOWN).reduce(|text, next| text + "\n" + &next)?;
    if let more @ 1.. = differences.count() {
        let _ = write!(text, "\nand on {more} more");
    }
    Some(text + "\nevery rank's file must hold the same names, types and shapes")
}

/// Says which ranks hold which view, unless all hold the same.
fn disagreement(subject: &str, views: impl Iterator<Item = String>) -> Option<String> {
    let mut camps: Vec<(String, Vec<String>)> = Vec::new();
    for (rank, view) in views.enumerate() {
        match camps.iter_mut().find(|camp| camp.0 == view) {
            Some((_, ranks)) => ranks.push(rank.to_string()),
            None => camps.push((view, vec![rank.to_string()])),
        }
    }
    if camps.len() == 1 {
        return None;
    }
    let mut text = format!("ranks disagree on {subject}");
    for (view, ranks) in camps {
        let plural = if ranks.len() == 1 { "" } else { "s" };
        let _ = write!(text, "\n  rank{plural} {}: {view}", ranks.join(", "));
    }
    Some(text)
}
