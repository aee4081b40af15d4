//! Which reducer gets the next chunks of a spread call. Rank 0 decides, and tells the others.
//!
//! A reducer gets chunks as fast as it sums them, so shares follow the rates with no model of the links.
//! Only near a call's end does the measured pace matter: a slow reducer must not finish last.

use super::flow::Flow;
use super::streams::Streams;
use crate::mesh::Turn;

/// A turn is this part of a window. It is dealt so many windows ahead, to reach the others in time.
const TURNS_A_WINDOW: usize = 4;
const WINDOWS_AHEAD: usize = 2;
/// Shares are of about this many of the latest chunks.
const SHARE_CHUNKS: f64 = 20_000.0;

#[derive(Default)]
pub struct Dealer {
    /// By stream: the chunks that it was given, fading.
    dealt: Vec<f64>,
}

impl Dealer {
    /// `flows` are those of the data streams.
    pub fn next_turn(&mut self, streams: &Streams, flows: &[Flow]) -> Option<Turn> {
        let left = streams.unspread.filter(|_| streams.turns.is_empty())?;
        let unanswered =
            |at: usize| (streams.data[at].length() - streams.data[at].answered) as usize;
        let turn = |stream: usize| Turn {
            stream,
            chunks: flows[stream].window.size().div_ceil(TURNS_A_WINDOW).min(left),
        };
        let end = |at: usize| (unanswered(at) + turn(at).chunks) as f64 * flows[at].window.pace();
        let by_end = |a: &usize, b: &usize| end(*a).total_cmp(&end(*b));
        let all = || 0..flows.len();
        let rate = flows.iter().map(|it| it.window.pace().recip()).sum::<f64>();
        let even_end = (left + all().map(unanswered).sum::<usize>()) as f64 / rate;
        let latest = end(all().min_by(by_end)?).max(even_end);
        let has_room = |&at: &usize| unanswered(at) < (1 + WINDOWS_AHEAD) * flows[at].window.size();
        let turn = turn(all().filter(has_room).min_by(by_end).filter(|&it| end(it) <= latest)?);
        self.dealt.resize(flows.len(), 0.0);
        self.dealt.iter_mut().for_each(|it| *it /= 1.0 + turn.chunks as f64 / SHARE_CHUNKS);
        self.dealt[turn.stream] += turn.chunks as f64;
        Some(turn)
    }

    /// By stream: its share of the latest chunks.
    pub fn shares(&self) -> impl Iterator<Item = f64> {
        let total = self.dealt.iter().sum::<f64>();
        self.dealt.iter().map(move |it| it / total)
    }
}
