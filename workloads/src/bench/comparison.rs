//! Which algorithm wins at which sizes.

use std::fmt;

use super::{Collective, Row};

/// Times closer than this ratio are a tie: one run cannot tell them apart.
const TIE: f64 = 1.05;
const NAMES: [&str; 4] = ["switch", "shm", "direct", "ring"];

/// A run of sizes with one winner. It prints as a sentence.
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    subject: String,
    outcome: Outcome,
    /// The least and the greatest size.
    sizes: [usize; 2],
    /// The least and the greatest ratio of the runner-up's time to the winner's.
    ratios: [f64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Winner(&'static str),
    /// The two fastest, in the order of [`NAMES`].
    Tie([&'static str; 2]),
}

/// Compares the rows of each case. A case that ran in only one way is left out.
pub fn comparisons(cases: &[Vec<Row>]) -> Vec<Comparison> {
    let races = cases.iter().filter_map(|rows| {
        let time = |name| Some((name, rows.iter().find(|row| row.path.name() == name)?.time_us));
        let first = rows.first()?;
        Some((subject(first), first.size, NAMES.into_iter().filter_map(time).collect()))
    });
    compare(races)
}

/// Such as `f32 sum`, `i8 all_gather` or `f32 max reduce, root 2`.
fn subject(Row { collective, data_type, redop, root, .. }: &Row) -> String {
    let calls = match collective {
        Collective::AllReduce => redop.to_string(),
        _ if collective.reduces() => format!("{redop} {}", collective.name()),
        _ => collective.name().into(),
    };
    let root = root.map(|root| format!(", root {root}")).unwrap_or_default();
    format!("{data_type} {calls}{root}")
}

/// What was measured, its size, and each algorithm's time.
type Race = (String, usize, Vec<(&'static str, f64)>);

fn compare(races: impl Iterator<Item = Race>) -> Vec<Comparison> {
    let mut runs: Vec<Comparison> = Vec::new();
    for (subject, size, mut times) in races {
        times.sort_by(|a, b| a.1.total_cmp(&b.1));
        let [(first, best), (second, next), ..] = times[..] else { continue };
        let (ratio, mut both) = (next / best, [first, second]);
        both.sort_by_key(|name| NAMES.iter().position(|it| it == name));
        let outcome = if ratio >= TIE { Outcome::Winner(first) } else { Outcome::Tie(both) };
        match runs.last_mut() {
            Some(last) if last.subject == subject && last.outcome == outcome => {
                last.sizes[1] = size;
                last.ratios = [last.ratios[0].min(ratio), last.ratios[1].max(ratio)];
            }
            _ => runs.push(Comparison { subject, outcome, sizes: [size; 2], ratios: [ratio; 2] }),
        }
    }
    runs
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span =
            |[from, to]: [String; 2]| if from == to { from } else { format!("{from} to {to}") };
        write!(f, "{}, {}: ", self.subject, span(self.sizes.map(whole_units)))?;
        match self.outcome {
            Outcome::Winner(winner) => {
                write!(f, "{winner} wins, by {}", span(self.ratios.map(|it| format!("{it:.2}x"))))
            }
            Outcome::Tie([a, b]) => {
                write!(f, "{a} and {b} tie, within {:.0}%", (TIE - 1.0) * 100.0)
            }
        }
    }
}

/// A size in the largest unit that divides it.
fn whole_units(bytes: usize) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(3) };
    format!("{} {}", bytes >> (10 * power), ["B", "KiB", "MiB", "GiB"][power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_sizes_with_one_winner_share_a_sentence() {
        let races = [(0, 3.0), (1536, 2.0), (4096, 1.02), (8192, 0.97), (64 << 20, 0.8)];
        let races = races.into_iter().map(|(size, ratio)| {
            ("f32 sum".to_owned(), size, vec![("switch", 1.0), ("ring", ratio)])
        });
        let three = ("i8 max".to_owned(), 1, vec![("switch", 3.0), ("direct", 2.0), ("ring", 8.0)]);
        assert_eq!(
            compare(races.chain([three])).iter().map(Comparison::to_string).collect::<Vec<_>>(),
            [
                "f32 sum, 0 B to 1536 B: switch wins, by 2.00x to 3.00x",
                "f32 sum, 4 KiB to 8 KiB: switch and ring tie, within 5%",
                "f32 sum, 64 MiB: ring wins, by 1.25x",
                "i8 max, 1 B: direct wins, by 1.50x",
            ]
        );
    }
}
