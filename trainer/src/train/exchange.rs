//! Small records that ranks tell each other.

use serde::Serialize;
use serde::de::DeserializeOwned;
use switchsum::Group;
use switchsum_workloads::memory;

use super::settings::difference;
use crate::error::{Error, Result};

/// Every rank's `record`, in the order of the ranks.
pub fn gather<T: Serialize + DeserializeOwned>(group: &mut Group, record: T) -> Result<Vec<T>> {
    if group.world_size() == 1 {
        return Ok(vec![record]);
    }
    let garbled = |error| {
        Error::Settings(format!(
            "ranks do not understand each other; run one version on all: {error}"
        ))
    };
    let mut json = serde_json::to_vec(&record).map_err(garbled)?;
    let mut longest = [json.len() as i64];
    group.all_reduce(&mut longest, switchsum::Op::Max)?;
    // Each rank's record is held as text, and again once parsed.
    check_memory(
        longest[0] as usize * (1 + 3 * group.world_size()),
        "the ranks' columns and labels",
    )?;
    json.resize(longest[0] as usize, b' ');
    let mut all = vec![0; json.len() * group.world_size()];
    group.all_gather(&json, &mut all)?;
    all.chunks(json.len()).map(|json| serde_json::from_slice(json).map_err(garbled)).collect()
}

/// The largest of the ranks' `count`s.
pub fn most(group: &mut Group, count: u64) -> Result<u64> {
    Ok(gather(group, count)?.into_iter().fold(0, u64::max))
}

/// Fails on every rank unless all have the same `record`, naming the first key that differs.
pub fn agree<T: Serialize + DeserializeOwned>(group: &mut Group, record: T) -> Result<()> {
    let all = gather(group, record)?;
    match all.iter().enumerate().find_map(|(rank, other)| Some((rank, difference(&all[0], other)?)))
    {
        Some((rank, (key, first, other))) => Err(Error::Settings(format!(
            "ranks disagree on {key}; give all the same model, data and settings\n  rank 0: {first:.200}\n  rank {rank}: {other:.200}"
        ))),
        None => Ok(()),
    }
}

/// Rank 0's `bytes`, on every rank.
pub fn broadcast(group: &mut Group, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    if group.world_size() > 1 {
        let mut length = [bytes.len() as i64];
        group.broadcast(&mut length, 0)?;
        check_memory(length[0] as usize - bytes.len(), "rank 0's checkpoint")?;
        bytes.resize(length[0] as usize, 0);
        group.broadcast(&mut bytes, 0)?;
    }
    Ok(bytes)
}

fn check_memory(bytes: usize, what: &str) -> Result<()> {
    // Ranks gather a few numbers after every epoch, and those are not worth a check.
    let checked = if bytes > 1 << 20 { memory::check(bytes) } else { Ok(()) };
    checked.map_err(|no_room| {
        Error::Settings(format!("{no_room} for {what}; give the process more memory"))
    })
}
