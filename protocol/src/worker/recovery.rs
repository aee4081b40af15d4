//! The recovery rule: when to ask the switch about a chunk, and when to send it again.
//!
//! One lost packet is a gap in the results on every rank. If all resent, 1% loss would resend half
//! the chunks of 64 ranks. So a gap or a timeout only sends a header-only probe, and a chunk goes
//! again only when the switch answers that it is missing.

use std::collections::VecDeque;
use std::time::Duration;

use crate::SlotIndex;

/// A gap is this many results in a row that overtake a chunk. One alone proves nothing: a chunk
/// that was late, and so the last of its slot, is answered ahead of all that wait for a slower rank.
const GAP_RESULTS: usize = 4;
const FIRST_ROUND_TRIP: Duration = Duration::from_millis(10);
/// Above a scheduler's time slice, so that a rank that is merely not running draws few probes.
const MIN_TIMEOUT: Duration = Duration::from_millis(5);
/// The back-off's ceiling on short links. It is how often a rank wakes while it waits for another.
const IDLE_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_TIMEOUT: Duration = Duration::from_secs(2);
const HURRIED_TIMEOUT: Duration = Duration::from_millis(40);
/// Probes at the first timeout, and four times as many at each next, until a result comes unasked.
const FIRST_PROBES: usize = 16;

/// What the switch has said since the last result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Silence {
    /// Answers that this rank's chunk is in.
    pub counted: u64,
    /// Answers that it is not.
    pub missing: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Idle,
    Sent,
    Suspect,
    Probed,
    Counted,
    Missing,
}

#[derive(Clone, Copy)]
struct Flight {
    phase: Phase,
    /// The serial numbers of the chunk's last packet, and of its last packet or probe.
    chunk: u64,
    latest: u64,
    /// How many chunks were sent before its last packet.
    ordinal: u64,
    /// When that went, or else the first probe after it. A round trip must not count the wait for a
    /// loss to be noticed, or each loss would make the next wait longer.
    timed_from: Duration,
    is_probed: bool,
}

pub struct Recovery {
    flights: Vec<Flight>,
    pub outstanding: usize,
    /// Packets and probes in the order sent. An entry is dead unless it is its slot's latest.
    order: VecDeque<(u64, SlotIndex)>,
    suspects: VecDeque<SlotIndex>,
    missing: VecDeque<SlotIndex>,
    serial: u64,
    chunks: u64,
    /// The packets that the last few results answered.
    recent: [u64; GAP_RESULTS],
    /// Packets before this one have been overtaken.
    overtaken: u64,
    /// Packets up to this one waited for a late rank, so they say nothing about the link.
    held_up: u64,
    round_trip: Duration,
    timer_start: Duration,
    /// The time of the latest result or timeout.
    now: Duration,
    backoff: u32,
    /// At the next timeout.
    probes: usize,
    hurried: bool,
    pub silence: Silence,
    /// The switch's answers of any kind.
    pub answers: u64,
}

impl Recovery {
    pub fn new(slots: usize) -> Self {
        let idle = Flight {
            phase: Phase::Idle,
            chunk: 0,
            latest: 0,
            ordinal: 0,
            timed_from: Duration::ZERO,
            is_probed: false,
        };
        Self {
            flights: vec![idle; slots],
            outstanding: 0,
            order: VecDeque::with_capacity(2 * slots),
            suspects: VecDeque::new(),
            missing: VecDeque::new(),
            serial: 0,
            chunks: 0,
            recent: [0; GAP_RESULTS],
            overtaken: 0,
            held_up: 0,
            round_trip: FIRST_ROUND_TRIP,
            timer_start: Duration::ZERO,
            now: Duration::ZERO,
            backoff: 0,
            probes: FIRST_PROBES,
            hurried: false,
            silence: Silence::default(),
            answers: 0,
        }
    }

    fn flight(&mut self, slot: SlotIndex) -> &mut Flight {
        &mut self.flights[usize::from(slot.0)]
    }

    fn record(&mut self, slot: SlotIndex, phase: Phase) -> &mut Flight {
        self.serial += 1;
        self.order.push_back((self.serial, slot));
        let flight = &mut self.flights[usize::from(slot.0)];
        (flight.phase, flight.latest) = (phase, self.serial);
        flight
    }

    /// Whether the chunk in a slot has been sent, and has no result yet.
    pub fn is_outstanding(&self, slot: SlotIndex) -> bool {
        self.flights[usize::from(slot.0)].phase != Phase::Idle
    }

    pub fn chunk_sent(&mut self, now: Duration, slot: SlotIndex) {
        if self.flight(slot).phase == Phase::Idle {
            if self.outstanding == 0 {
                self.timer_start = now;
            }
            self.outstanding += 1;
        }
        let ordinal = self.chunks;
        self.chunks += 1;
        let flight = self.record(slot, Phase::Sent);
        (flight.chunk, flight.ordinal) = (flight.latest, ordinal);
        (flight.timed_from, flight.is_probed) = (now, false);
    }

    /// If a probe seems to have fetched it, says how many chunks were sent before its own.
    pub fn result(&mut self, now: Duration, slot: SlotIndex) -> Option<u64> {
        let Flight { chunk, timed_from, phase, ordinal, .. } = *self.flight(slot);
        self.now = now;
        self.flight(slot).phase = Phase::Idle;
        (self.outstanding, self.answers) = (self.outstanding - 1, self.answers + 1);
        self.recent.copy_within(1.., 0);
        self.recent[GAP_RESULTS - 1] = chunk;
        self.overtaken = self.overtaken.max(self.recent.into_iter().fold(chunk, u64::min));
        if chunk > self.held_up {
            // Quick to fall and slow to rise, since a sample includes the wait for other ranks.
            let sample =
                now.saturating_sub(timed_from).max(MIN_TIMEOUT / 4).min(2 * self.round_trip);
            self.round_trip = match sample < self.round_trip {
                true => (self.round_trip + sample) / 2,
                false => (7 * self.round_trip + sample) / 8,
            };
        }
        (self.timer_start, self.backoff, self.silence) = (now, 0, Silence::default());
        if phase != Phase::Probed {
            self.probes = FIRST_PROBES;
        }
        (phase == Phase::Probed).then_some(ordinal)
    }

    pub fn counted(&mut self, slot: SlotIndex) {
        (self.silence.counted, self.answers) = (self.silence.counted + 1, self.answers + 1);
        // Another rank is mending this slot about now. A probe that crossed its resend would fetch
        // a second copy of the result, so the wait starts again from this answer.
        if self.flight(slot).phase == Phase::Probed {
            self.record(slot, Phase::Counted);
        }
        if self.backoff > 0 {
            self.held_up = self.serial;
        }
    }

    /// If that is news, says how many chunks were sent before the missing one.
    pub fn missing(&mut self, slot: SlotIndex) -> Option<u64> {
        // Only once for each probe, or a duplicated answer would resend twice.
        matches!(self.flight(slot).phase, Phase::Probed | Phase::Suspect).then(|| {
            (self.silence.missing, self.answers) = (self.silence.missing + 1, self.answers + 1);
            self.flight(slot).phase = Phase::Missing;
            self.missing.push_back(slot);
            self.flight(slot).ordinal
        })
    }

    /// Marks the chunk that has gone longest without a word, if that was before `serial`.
    fn suspect_oldest(&mut self, serial: u64) -> bool {
        while let Some(&(sent, slot)) = self.order.front() {
            let flight = &mut self.flights[usize::from(slot.0)];
            let is_live = flight.latest == sent
                && matches!(flight.phase, Phase::Sent | Phase::Probed | Phase::Counted);
            if is_live && sent >= serial {
                break;
            }
            self.order.pop_front();
            if is_live {
                flight.phase = Phase::Suspect;
                self.suspects.push_back(slot);
                return true;
            }
        }
        false
    }

    pub fn next_probe(&mut self) -> Option<SlotIndex> {
        loop {
            if self.suspects.is_empty() {
                self.suspect_oldest(self.overtaken);
            }
            let slot = self.suspects.pop_front()?;
            if self.flight(slot).phase == Phase::Suspect {
                let (now, flight) = (self.now, self.record(slot, Phase::Probed));
                if !std::mem::replace(&mut flight.is_probed, true) {
                    flight.timed_from = flight.timed_from.max(now);
                }
                return Some(slot);
            }
        }
    }

    pub fn next_resend(&mut self) -> Option<SlotIndex> {
        loop {
            let slot = self.missing.pop_front()?;
            if self.flight(slot).phase == Phase::Missing {
                return Some(slot);
            }
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        let base = (2 * self.round_trip).clamp(MIN_TIMEOUT, MAX_TIMEOUT);
        let ceiling = if self.hurried { HURRIED_TIMEOUT } else { base.max(IDLE_TIMEOUT) };
        (self.outstanding > 0).then(|| self.timer_start + (base * (1 << self.backoff)).min(ceiling))
    }

    pub fn handle_timeout(&mut self, now: Duration) {
        if self.deadline().is_some_and(|deadline| now >= deadline) {
            (self.now, self.probes) = (now, self.probes.saturating_mul(4));
            for _ in 0..self.probes / 4 {
                if !self.suspect_oldest(u64::MAX) {
                    break;
                }
            }
            (self.timer_start, self.backoff) = (now, (self.backoff + 1).min(6));
        }
    }

    pub fn hurry(&mut self) {
        self.hurried = true;
    }
}
