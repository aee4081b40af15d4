//! How many chunks of one stream may be in flight: enough to fill the path, and little more.
//!
//! Once a *flight*, which is the time from a chunk to its result, the window moves towards the size at
//! which chunks queue for [`TARGET_QUEUE`]. Loss that looks like a full queue cuts it.

use std::time::Duration;

/// Long enough to ride out a time slice in which a rank or a switch is not running.
const TARGET_QUEUE: Duration = Duration::from_millis(15);
/// The smallest window, and a server's first: all ranks' chunks meet in the queue of its one link.
const LEAST: f64 = 16.0;
/// What is left of the window after a loss.
const BACK_OFF: f64 = 0.6;
/// After a loss the window grows by one chunk a flight, and by this much more in each next.
const STEP_GROWTH: f64 = 1.1;
/// A full queue drops so many chunks in a row, which a noisy link hardly does.
const BURST_LOSSES: u32 = 4;
/// Or, where several ranks' chunks interleave in it, so many of so many.
const SCATTERED_LOSSES: (u32, u32) = (6, 200);
const STARVED_FLIGHTS: u32 = 8;
/// The weight of the past in the measured pace, at each flight.
const PACE_MEMORY: f64 = 0.75;

/// What sums a stream's chunks.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A switch with a port for each rank, which starts with this window. So much queues only in the
    /// rank's own socket, so delay alone never takes it lower.
    Switch(usize),
    /// A switch behind one link.
    Server,
    /// The ranks. Their chunks cross the ranks' links twice, so where those are full, their window
    /// gives way to the servers'.
    Ranks,
}

#[derive(Default)]
struct Flight {
    start: Duration,
    results: u32,
    /// Its shortest round trip, which is the one that waited least for other ranks.
    shortest: Option<Duration>,
    /// The most chunks that were in flight.
    peak: usize,
}

pub struct Window {
    kind: Kind,
    size: f64,
    most: f64,
    /// The most by which it may grow in a flight.
    step: f64,
    in_flight: usize,
    /// By slot, for the chunks that are timed.
    sent_at: Vec<Option<Duration>>,
    flight: Flight,
    /// The round trip with no queue.
    base: Duration,
    /// The last flight queued for too long. One alone may have waited for a late rank.
    was_slow: bool,
    /// Flights in a row that had about all the slots in use, and yet met no queue.
    starved: u32,
    /// Losses of chunks sent before this have been answered.
    cut_at: Duration,
    /// The ordinal of the last chunk that was lost, and how many in a row that made.
    burst: (u64, u32),
    /// Losses, and results since the first of them.
    scattered: (u32, u32),
    /// Seconds with chunks in flight and results in them, both fading.
    busy: (f64, f64),
}

impl Window {
    pub fn new(kind: Kind, slots: usize) -> Self {
        let most = slots as f64;
        Self {
            kind,
            size: most.min(Self::first_size(kind)),
            most,
            step: f64::INFINITY,
            in_flight: 0,
            sent_at: vec![None; slots],
            flight: Flight::default(),
            base: Duration::MAX,
            was_slow: false,
            starved: 0,
            cut_at: Duration::ZERO,
            burst: (0, 0),
            scattered: (0, 0),
            busy: (1e-3, LEAST),
        }
    }

    fn first_size(kind: Kind) -> f64 {
        if let Kind::Switch(chunks) = kind { LEAST.max(chunks as f64) } else { LEAST }
    }

    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// The most chunks to send in one batch. A queue takes or drops a batch whole.
    pub fn batch(&self) -> usize {
        if self.step.is_finite() { self.size().div_ceil(4) } else { usize::MAX }
    }

    /// Whether the path would carry more if there were more slots.
    pub fn lacks_slots(&self) -> bool {
        self.starved >= STARVED_FLIGHTS
    }

    /// Seconds for each result, while chunks are in flight.
    pub fn pace(&self) -> f64 {
        self.busy.0 / self.busy.1
    }

    /// A slot's chunk has gone for the first time. It `is_timed` unless this rank serves it.
    pub fn sent(&mut self, now: Duration, slot: usize, is_timed: bool) {
        if self.in_flight == 0 {
            self.flight.start = now;
        }
        self.in_flight += 1;
        self.flight.peak = self.flight.peak.max(self.in_flight);
        self.sent_at[slot] = is_timed.then_some(now);
    }

    pub fn answered(&mut self, now: Duration, slot: usize) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.flight.results += 1;
        self.scattered.1 = self.scattered.1.saturating_add(1);
        let sent_at = self.sent_at[slot].take();
        if let Some(round_trip) = sent_at.map(|it| now.saturating_sub(it)) {
            self.flight.shortest = Some(round_trip.min(self.flight.shortest.unwrap_or(round_trip)));
        }
        // Past the results of its first batch, which all come at once.
        if self.in_flight == 0 || sent_at.is_some_and(|it| it > self.flight.start) {
            self.end_flight(now);
        }
    }

    fn end_flight(&mut self, now: Duration) {
        let Flight { start, results, shortest, peak } =
            std::mem::replace(&mut self.flight, Flight { start: now, ..Flight::default() });
        let seconds = now.saturating_sub(start).as_secs_f64();
        self.busy =
            (PACE_MEMORY * self.busy.0 + seconds, PACE_MEMORY * self.busy.1 + f64::from(results));
        let Some(shortest) = shortest else { return };
        self.base = self.base.min(shortest);
        let is_starved = peak as f64 > 0.8 * self.most && shortest < self.base + self.base / 2;
        self.starved = if is_starved { self.starved.saturating_add(1) } else { 0 };
        let target = (self.base + TARGET_QUEUE).as_secs_f64();
        // A flight at the start of a call meets no queue, however large the window. Its rate shows more.
        let needed = target / self.pace().min(seconds / f64::from(results));
        let (is_slow, was_slow) =
            (shortest.as_secs_f64() > target, std::mem::take(&mut self.was_slow));
        if is_slow && !was_slow {
            self.was_slow = true;
        } else if is_slow {
            let floor = Self::first_size(self.kind).min(self.size);
            // With so little in flight, the queue is someone else's or the path has changed.
            if self.size <= floor && self.kind != Kind::Ranks {
                self.base = shortest;
            }
            self.size = floor.max(self.size * (target / shortest.as_secs_f64()).max(0.5));
        } else if peak >= self.size() {
            let grown = (self.size + self.step.min(self.size)).min(needed).min(self.most);
            (self.size, self.step) = (self.size.max(grown), self.step * STEP_GROWTH);
        }
    }

    /// The switch has not had the chunk in a slot, which was the stream's `ordinal`th.
    pub fn lost(&mut self, now: Duration, slot: usize, ordinal: u64) {
        if self.note_loss(now, slot, ordinal) && self.kind == Kind::Server {
            let (losses, results) = self.scattered;
            self.scattered =
                if results < SCATTERED_LOSSES.1 { (losses + 1, results) } else { (1, 0) };
            if self.scattered.0 >= SCATTERED_LOSSES.0 {
                self.back_off(now);
            }
        }
    }

    /// Its result came only when asked for. A server's own queue holds a copy for every rank.
    pub fn lost_result(&mut self, now: Duration, slot: usize, ordinal: u64) {
        if self.kind == Kind::Server {
            self.note_loss(now, slot, ordinal);
        }
    }

    /// Backs off at a burst. Says whether the loss is still unanswered.
    fn note_loss(&mut self, now: Duration, slot: usize, ordinal: u64) -> bool {
        if self.sent_at[slot].take().is_none_or(|it| it < self.cut_at) {
            return false;
        }
        self.burst = (ordinal, if ordinal == self.burst.0 + 1 { self.burst.1 + 1 } else { 1 });
        if self.burst.1 >= BURST_LOSSES {
            self.back_off(now);
        }
        self.burst.1 < BURST_LOSSES
    }

    fn back_off(&mut self, now: Duration) {
        self.size = LEAST.min(self.size).max(self.size * BACK_OFF);
        (self.step, self.cut_at, self.scattered) = (1.0, now, (0, 0));
    }
}
