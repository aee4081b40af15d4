//! Why a job failed, in a form that travels between ranks.

use std::borrow::Cow;
use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::Rank;

/// The kind of an error, for programs. Its message is for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A variable, flag or field of the configuration is missing or invalid.
    Settings,
    /// A call's arguments are invalid.
    Argument,
    /// Nothing answers at the switch's or the rendezvous address.
    Unreachable,
    /// The controller turned this rank away: a wrong key, a name in use, or a limit.
    Refused,
    /// The switch cannot take the job, and the settings forbid the ring.
    NoRoom,
    /// Ranks disagree on a call, on the world size or on who is who.
    Mismatch,
    /// A rank died, fell silent or left too early.
    RankLost,
    /// A switch died or fell silent.
    SwitchLost,
    /// Everyone is alive, but packets do not get through.
    Network,
    /// A rank was later than the timeout allows.
    Timeout,
    /// A rank was interrupted, as by Ctrl-C.
    Interrupted,
    /// A rank gave up for a reason of its own.
    Aborted,
    /// A kind that a later version added.
    #[serde(other)]
    Other,
}

/// An error's kind and its explanation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// What went wrong.
    pub kind: ErrorKind,
    /// Who, what, and what to do next.
    pub message: String,
}

impl Failure {
    /// A failure of `kind`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// This failure with its message made [`printable`]. The indented lines of a table stay lines.
    #[must_use]
    pub fn printable(self) -> Self {
        let lines: Vec<_> = self.message.split("\n  ").map(printable).collect();
        Self::new(self.kind, lines.join("\n  "))
    }
}

/// `text` with every character that could steer a terminal, start a line or reorder one written
/// as an escape, such as `\n` or `\u{1b}`. Doing it twice changes nothing more.
pub fn printable(text: &str) -> Cow<'_, str> {
    // Unicode's line and paragraph separators, and its Bidi_Control characters.
    let steers = |it: char| {
        it.is_control()
            || matches!(it, '\u{61c}' | '\u{200e}' | '\u{200f}')
            || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(steers) {
        return text.into();
    }
    let show = |it: char| if steers(it) { it.escape_default().to_string() } else { it.into() };
    text.chars().map(show).collect::<String>().into()
}

/// Names ranks as people would: `rank 2`, `ranks 0, 1, 3`, `ranks 0-62`.
pub fn name_ranks(ranks: impl IntoIterator<Item = Rank>) -> String {
    const MOST_RUNS: usize = 24;
    let mut ranks: Vec<u32> = ranks.into_iter().map(|rank| rank.0.into()).collect();
    ranks.sort_unstable();
    ranks.dedup();
    let mut text = String::from(if ranks.len() == 1 { "rank" } else { "ranks" });
    let mut named = 0;
    for run in ranks.chunk_by(|a, b| a + 1 == *b).take(MOST_RUNS) {
        text += if named == 0 { " " } else { ", " };
        named += run.len();
        let _ = match run {
            [first, _, _, _, .., last] => write!(text, "{first}-{last}"),
            _ => write!(text, "{}", run.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")),
        };
    }
    if named < ranks.len() {
        let _ = write!(text, " and {} more", ranks.len() - named);
    }
    text
}

/// One indented line for each value, with the ranks that hold it; the commonest comes first.
pub fn tabulate(claims: impl IntoIterator<Item = (Rank, String)>) -> String {
    const MOST_LINES: usize = 16;
    let mut groups: Vec<(String, Vec<Rank>)> = Vec::new();
    for (rank, value) in claims {
        match groups.iter_mut().find(|(known, _)| *known == value) {
            Some((_, ranks)) => ranks.push(rank),
            None => groups.push((value, vec![rank])),
        }
    }
    groups.sort_by_key(|(_, ranks)| std::cmp::Reverse(ranks.len()));
    let hidden = groups.len().saturating_sub(MOST_LINES);
    let lines: Vec<_> = groups
        .into_iter()
        .take(MOST_LINES)
        .map(|(value, ranks)| (name_ranks(ranks) + ":", value))
        .collect();
    let width = lines.iter().map(|(who, _)| who.len()).max().unwrap_or(0);
    let mut text = String::new();
    for (who, value) in lines {
        let _ = write!(text, "\n  {who:width$} {value}");
    }
    if hidden > 0 {
        let _ = write!(text, "\n  and {hidden} more");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_runs_of_ranks_become_ranges() {
        assert_eq!(name_ranks([Rank(2)]), "rank 2");
        assert_eq!(name_ranks([3, 0, 1].map(Rank)), "ranks 0, 1, 3");
        assert_eq!(name_ranks((0..63).chain([70]).map(Rank)), "ranks 0-62, 70");
        assert!(name_ranks((0..100).step_by(2).map(Rank)).ends_with("44, 46 and 26 more"));
    }

    #[test]
    fn only_what_could_steer_a_terminal_is_escaped() {
        assert_eq!(printable("naïve \"作业\" a\\b"), "naïve \"作业\" a\\b");
        assert_eq!(printable("a\n\x1b[2J\u{9b}\u{202e}b"), r"a\n\u{1b}[2J\u{9b}\u{202e}b");
        let failure = Failure::new(ErrorKind::Aborted, "a\r\n  rank 0: b\nerror: c");
        assert_eq!(failure.printable().message, "a\\r\n  rank 0: b\\nerror: c");
    }

    #[test]
    fn table_lines_up_and_starts_with_the_majority() {
        let claims = [(0, "a"), (1, "b"), (2, "b")].map(|(rank, it)| (Rank(rank), it.to_owned()));
        assert_eq!(tabulate(claims), "\n  ranks 1, 2: b\n  rank 0:     a");
    }
}
