//! Makes, times and checks the calls of one case under one algorithm.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use switchsum::{Group, Op, Operation, Reduction};

use super::pattern::Pattern;
use super::{Blocking, Case, Method, Row, Settings};
use crate::together::{Buffer, gather, totals};
use crate::{Error, memory};

/// Iterations run back to back, each call on a tensor of its own, while the tensors fit in this.
const BATCH_BYTES: usize = 16 << 20;
/// Memory for a call beside its tensor, if it is queued.
const CALL_BYTES: usize = 512;

pub(super) fn too_large(no_room: memory::NoRoom) -> Error {
    Error::Request(format!("{no_room}; ask for a smaller size, or fewer calls"))
}

/// The tensors of a batch of at most `iters` iterations.
pub(super) fn tensors(case: Case, iters: usize, agg_iters: usize) -> Result<Vec<Vec<u8>>, Error> {
    let count = (BATCH_BYTES / agg_iters / case.bytes().max(1)).clamp(1, iters) * agg_iters;
    memory::check(count.saturating_mul(case.bytes() + CALL_BYTES)).map_err(too_large)?;
    Ok((0..count).map(|_| vec![0; case.bytes()]).collect())
}

/// When the wait for a call must end. The group's interrupt hook asks.
pub(super) struct Deadline {
    timeout: Option<Duration>,
    waiting_since: Mutex<Option<Instant>>,
}

impl Deadline {
    pub fn new(timeout: Option<Duration>) -> Self {
        Self { timeout, waiting_since: Mutex::new(None) }
    }

    pub fn has_passed(&self) -> bool {
        let since = self.waiting_since.lock().ok().and_then(|since| *since);
        since.zip(self.timeout).is_some_and(|(since, timeout)| since.elapsed() >= timeout)
    }

    fn set(&self, since: Option<Instant>) {
        if let Ok(mut waiting_since) = self.waiting_since.lock() {
            *waiting_since = since;
        }
    }

    /// Runs `wait`, which blocks in the host agent.
    fn within<T>(&self, wait: impl FnOnce() -> switchsum::Result<T>) -> Result<T, Error> {
        let Some(timeout) = self.timeout else { return Ok(wait()?) };
        self.set(Some(Instant::now()));
        let outcome = wait().map_err(|error| match self.has_passed() {
            true => Error::Request(format!(
                "a call took longer than the {} s of -T; raise it, or ask for a smaller size",
                timeout.as_secs_f64()
            )),
            false => error.into(),
        });
        self.set(None);
        outcome
    }
}

pub(super) struct Run<'a> {
    pub group: &'a mut Group,
    pub case: Case,
    pub method: Method,
    pub deadline: &'a Deadline,
    pub pattern: &'a Pattern,
    pub tensors: &'a mut [Vec<u8>],
    pub calls: usize,
    pub wrong: u64,
}

/// What this rank saw of some calls.
pub(super) struct Timed {
    nanoseconds: Vec<i64>,
    counters: [u64; 5],
}

fn counters(group: &Group) -> [u64; 5] {
    let stats = group.stats();
    [stats.retransmits, stats.probes, stats.kernel_drops, stats.packets_sent, stats.bytes_sent]
}

impl Run<'_> {
    pub fn time(&mut self, iters: usize, progress: &mut impl FnMut(usize)) -> Result<Timed, Error> {
        let calls = iters * self.method.agg_iters;
        let mut timed = Timed { nanoseconds: Vec::with_capacity(calls), counters: [0; 5] };
        while timed.nanoseconds.len() < calls {
            let batch = self.tensors.len().min(calls - timed.nanoseconds.len());
            for (call, tensor) in (self.calls..).zip(&mut self.tensors[..batch]) {
                self.pattern.fill(call, tensor);
            }

            // Ranks may share cores. The barriers keep one's filling and checking out of another's time.
            self.deadline.within(|| self.group.barrier())?;
            let before = counters(self.group);
            self.batch(batch, &mut timed.nanoseconds)?;
            for ((total, now), before) in
                timed.counters.iter_mut().zip(counters(self.group)).zip(before)
            {
                *total += now - before;
            }
            self.deadline.within(|| self.group.barrier())?;

            for (call, tensor) in (self.calls..).zip(&self.tensors[..batch]) {
                self.wrong += self.pattern.wrong(call, tensor);
            }
            self.calls += batch;
            progress(batch);
        }
        Ok(timed)
    }

    /// Reduces the first `calls` tensors. A call's time runs from the end of the one before.
    fn batch(&mut self, calls: usize, nanoseconds: &mut Vec<i64>) -> Result<(), Error> {
        let Self { group, deadline, case: Case { data_type, reduction, .. }, method, .. } = self;
        let together = match method.blocking {
            Blocking::Never => calls,
            Blocking::IterationAndBarrier => method.agg_iters,
            Blocking::Call | Blocking::CallAndBarrier => 1,
        };
        let mut lap = |start: &mut Instant| {
            let end = Instant::now();
            nanoseconds.push((end - std::mem::replace(start, end)).as_nanos() as i64);
        };
        let mut start = Instant::now();
        for tensors in self.tensors[..calls].chunks_mut(together) {
            if let [tensor] = tensors {
                deadline.within(|| group.all_reduce_bytes(tensor, *data_type, *reduction))?;
                if method.blocking == Blocking::CallAndBarrier {
                    deadline.within(|| group.barrier())?;
                }
                lap(&mut start);
            } else {
                let queue = |tensor: &mut Vec<u8>| {
                    let buffer = Buffer(std::mem::take(tensor));
                    group.call_async(Operation::AllReduce(*reduction), *data_type, buffer)
                };
                let handles: Vec<_> = tensors.iter_mut().map(queue).collect();
                for (tensor, handle) in tensors.iter_mut().zip(handles) {
                    *tensor = deadline.within(|| handle.wait())?.0;
                    lap(&mut start);
                }
            }
            if method.blocking == Blocking::IterationAndBarrier {
                deadline.within(|| group.barrier())?;
                start = Instant::now();
            }
        }
        Ok(())
    }

    pub fn into_row(self, timed: Timed, warmup_iters: usize, direct: bool) -> Result<Row, Error> {
        let Self { group, case, method, .. } = self;
        let Timed { mut nanoseconds, counters } = timed;
        let sums = gather(group, nanoseconds.iter().sum::<i64>() as u64)?;
        let world_size = group.world_size();
        if let Some(rank) = method.average.rank(&sums) {
            group.broadcast(&mut nanoseconds, rank)?;
        } else {
            group.all_reduce(&mut nanoseconds, Op::Sum)?;
            nanoseconds.iter_mut().for_each(|sum| *sum /= world_size as i64);
        }
        let [retransmits, probes, kernel_drops, packets_sent, bytes_sent] =
            totals(group, counters)?;
        let [wrong] = totals(group, [self.wrong])?;

        let (calls, info) = (nanoseconds.len(), group.info());
        let mean = nanoseconds.iter().sum::<i64>().max(1) as f64 / calls as f64;
        let algbw = case.bytes() as f64 / mean;
        let Reduction { op: redop, precise, .. } = case.reduction;
        Ok(Row {
            size: case.bytes(),
            count: case.count,
            data_type: case.data_type,
            redop,
            precise,
            algorithm: info.algorithm,
            time_us: mean / 1e3,
            algbw,
            busbw: algbw * 2.0 * (world_size - 1) as f64 / world_size as f64,
            wrong,
            retransmits,
            probes,
            kernel_drops,
            packets_sent,
            bytes_sent,
            times_us: nanoseconds.iter().map(|&it| it as f64 / 1e3).collect(),
            settings: Settings {
                world_size,
                iters: calls / method.agg_iters,
                warmup_iters,
                method,
                direct,
                slots: info.slots,
                lanes: info.lanes,
                offload: info.offload,
                fallback: info.fallback.clone(),
                version: env!("CARGO_PKG_VERSION"),
                format_version: 1,
            },
        })
    }
}
