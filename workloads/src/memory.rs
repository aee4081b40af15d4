//! Asks for memory before using it. Rust aborts when an allocation fails, and Linux grants more than
//! it has and then kills the process, so a size that the user chose is checked here first.

/// Left free for stacks, sockets and the small allocations that nobody counts.
const RESERVE: usize = 32 << 20;

/// This process cannot have the memory that it needs.
#[derive(Debug, thiserror::Error)]
#[error("this host has no room for {bytes} bytes{}", if *.limited { " within ulimit -v" } else { "" })]
pub struct NoRoom {
    bytes: usize,
    /// Whether the process has a limit of its own, which refused them.
    limited: bool,
}

/// Fails unless `bytes` more fit in the host's free memory and in this process's limits.
pub fn check(bytes: usize) -> Result<(), NoRoom> {
    if available().is_some_and(|free| bytes > free) {
        return Err(NoRoom { bytes, limited: false });
    }
    // The pages are never touched, so this costs one mapping.
    let mut probe = Vec::<u8>::new();
    let granted = probe.try_reserve_exact(bytes.saturating_add(RESERVE));
    std::hint::black_box(&probe);
    granted.map_err(|_| {
        let limit = rustix::process::getrlimit(rustix::process::Resource::As);
        NoRoom { bytes, limited: limit.current.is_some() }
    })
}

/// An empty vector with room for `count` items.
pub fn with_capacity<T>(count: usize) -> Result<Vec<T>, NoRoom> {
    let bytes = count.saturating_mul(size_of::<T>());
    // A check takes longer than a small allocation, which the reserve covers.
    if bytes > RESERVE / 32 {
        check(bytes)?;
    }
    Ok(Vec::with_capacity(count))
}

/// The host's free memory and swap, if Linux tells.
fn available() -> Option<usize> {
    let report = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = |name| {
        let line = report.lines().find_map(|line| line.strip_prefix(name))?;
        line.trim_end_matches("kB").trim().parse::<usize>().ok()
    };
    Some((kibibytes("MemAvailable:")? + kibibytes("SwapFree:").unwrap_or(0)) * 1024)
}
