//! The progress bar of a command that is one rank.

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar on stderr that clears itself when dropped. Ranks share a terminal, so only rank 0's shows.
pub fn bar(rank: usize, what: &'static str, total: u64) -> ProgressBar {
    if rank != 0 {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}%, {eta} left");
    ProgressBar::new(total)
        .with_style(style.expect("the template is well formed"))
        .with_message(what)
        .with_finish(ProgressFinish::AndClear)
}

/// Rank 0's progress as lines, where stderr is not a terminal, as under `mpirun` and `srun`.
pub struct Log {
    /// When the next line is due. Other ranks have none.
    due: Option<Instant>,
}

impl Log {
    const INTERVAL: Duration = Duration::from_secs(5);

    pub fn new(rank: usize) -> Self {
        Self { due: (rank == 0).then(|| Instant::now() + Self::INTERVAL) }
    }

    pub fn update(&mut self, bar: &ProgressBar) {
        if let Some(line) = self.line(bar, Instant::now()) {
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }

    fn line(&mut self, bar: &ProgressBar, now: Instant) -> Option<String> {
        self.due.filter(|due| now >= *due && bar.is_hidden())?;
        self.due = Some(now + Self::INTERVAL);
        let percent = 100.0 * bar.position() as f64 / bar.length()? as f64;
        Some(format!("{} {percent:.0}%\n", bar.message()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_terminal_rank_zero_prints_a_line_at_each_interval() {
        let bar = ProgressBar::hidden().with_message("reducing").with_position(50);
        bar.set_length(200);
        let (start, mut log) = (Instant::now(), Log::new(0));
        let later = Instant::now() + Log::INTERVAL;
        assert_eq!(log.line(&bar, start), None);
        assert_eq!(log.line(&bar, later).unwrap(), "reducing 25%\n");
        assert_eq!(log.line(&bar, later), None);
        assert_eq!(Log::new(1).line(&bar, later + Log::INTERVAL), None);
    }
}
