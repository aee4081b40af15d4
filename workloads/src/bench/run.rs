//! Makes, times and checks the calls of one case under one algorithm.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use switchsum::{Algorithm, Group, Handle, Op, Operation, Path, Reduction, Transfer};

use super::data::{Buffers, Data};
use super::{Blocking, Case, Collective, Method, Row, Settings};
use crate::together::{gather, totals};
use crate::{Error, memory};

/// Iterations run back to back, each call on a tensor of its own, while the tensors fit in this.
const BATCH_BYTES: usize = 16 << 20;
/// Memory for a call beside its tensor, if it is queued.
const CALL_BYTES: usize = 512;

pub(super) fn too_large(no_room: memory::NoRoom) -> Error {
    Error::Request(format!("{no_room}; ask for a smaller size, or fewer calls"))
}

/// The calls in a batch of at most `iters` iterations, which are as many on every rank.
pub(super) fn batch_calls(
    case: Case,
    rank: usize,
    iters: usize,
    agg_iters: usize,
) -> Result<usize, Error> {
    let calls = (BATCH_BYTES / agg_iters / case.bytes().max(1)).clamp(1, iters) * agg_iters;
    let bytes = case.memory(rank).saturating_add(CALL_BYTES);
    memory::check(calls.saturating_mul(bytes)).map_err(too_large)?;
    Ok(calls)
}

/// A case's call, as one of the two kinds that a group takes.
enum Request {
    Operation(Operation),
    Transfer(Transfer),
}

/// A call in the background.
enum Queued {
    Operation(Handle<Buffers>),
    Transfer(Handle<(Buffers, Option<usize>)>),
}

impl Queued {
    fn wait(self) -> switchsum::Result<Buffers> {
        match self {
            Self::Operation(handle) => handle.wait(),
            Self::Transfer(handle) => handle.wait().map(|(buffers, _)| buffers),
        }
    }
}

impl Case {
    fn request(self) -> Request {
        let Self { reduction, root, .. } = self;
        match self.collective {
            Collective::AllReduce => Request::Operation(Operation::AllReduce(reduction)),
            Collective::Reduce => Request::Operation(Operation::Reduce(reduction, root)),
            Collective::ReduceScatter => Request::Operation(Operation::ReduceScatter(reduction)),
            Collective::Broadcast => Request::Operation(Operation::Broadcast(root)),
            Collective::AllGather => Request::Operation(Operation::AllGather),
            Collective::AllToAll => {
                Request::Transfer(Transfer::AllToAll { send_counts: None, recv_counts: None })
            }
            Collective::Gather => Request::Transfer(Transfer::Gather { root, counts: None }),
            Collective::Scatter => Request::Transfer(Transfer::Scatter { root, counts: None }),
        }
    }

    fn call(self, group: &mut Group, buffers: &mut Buffers) -> switchsum::Result<()> {
        match self.request() {
            Request::Operation(it) => group.call(it, self.data_type, buffers),
            Request::Transfer(it) => group.transfer(it, self.data_type, buffers).map(drop),
        }
    }

    fn queue(self, group: &mut Group, buffers: Buffers) -> Queued {
        match self.request() {
            Request::Operation(it) => {
                Queued::Operation(group.call_async(it, self.data_type, buffers))
            }
            Request::Transfer(it) => {
                Queued::Transfer(group.transfer_async(it, self.data_type, buffers))
            }
        }
    }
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
    pub data: &'a Data,
    pub tensors: &'a mut [Buffers],
    pub calls: usize,
    pub wrong: u64,
}

/// What this rank saw of some calls.
pub(super) struct Timed {
    nanoseconds: Vec<i64>,
    counters: [u64; 5],
    /// That of the last call.
    path: Path,
}

fn counters(group: &Group) -> [u64; 5] {
    let stats = group.stats();
    [stats.retransmits, stats.probes, stats.kernel_drops, stats.packets_sent, stats.bytes_sent]
}

impl Run<'_> {
    pub fn time(&mut self, iters: usize, progress: &mut impl FnMut(usize)) -> Result<Timed, Error> {
        let calls = iters * self.method.agg_iters;
        let path = self.group.info().path;
        let mut timed = Timed { nanoseconds: Vec::with_capacity(calls), counters: [0; 5], path };
        while timed.nanoseconds.len() < calls {
            let batch = self.tensors.len().min(calls - timed.nanoseconds.len());
            for (call, tensor) in (self.calls..).zip(&mut self.tensors[..batch]) {
                self.data.fill(call, tensor);
            }

            // Ranks may share cores. The barriers keep one's filling and checking out of another's time.
            self.deadline.within(|| self.group.barrier())?;
            let before = counters(self.group);
            self.batch(batch, &mut timed)?;
            for ((total, now), before) in
                timed.counters.iter_mut().zip(counters(self.group)).zip(before)
            {
                *total += now - before;
            }
            self.deadline.within(|| self.group.barrier())?;

            for (call, tensor) in (self.calls..).zip(&self.tensors[..batch]) {
                self.wrong += self.data.wrong(call, tensor);
            }
            self.calls += batch;
            progress(batch);
        }
        Ok(timed)
    }

    /// Makes a call on each of the first `calls` tensors. A call's time runs from the end of the one before.
    fn batch(&mut self, calls: usize, timed: &mut Timed) -> Result<(), Error> {
        let Timed { nanoseconds, path, .. } = timed;
        let Self { group, deadline, case, method, .. } = self;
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
                deadline.within(|| case.call(group, tensor))?;
                // Now, as a barrier may take another path.
                *path = group.info().path;
                if method.blocking == Blocking::CallAndBarrier {
                    deadline.within(|| group.barrier())?;
                }
                lap(&mut start);
            } else {
                let queue = |tensor: &mut Buffers| case.queue(group, std::mem::take(tensor));
                let handles: Vec<_> = tensors.iter_mut().map(queue).collect();
                for (tensor, handle) in tensors.iter_mut().zip(handles) {
                    *tensor = deadline.within(|| handle.wait())?;
                    lap(&mut start);
                }
                *path = group.refresh_info().path;
            }
            if method.blocking == Blocking::IterationAndBarrier {
                deadline.within(|| group.barrier())?;
                start = Instant::now();
            }
        }
        Ok(())
    }

    pub fn into_row(self, timed: Timed, warmup_iters: usize) -> Result<Row, Error> {
        let Self { group, case, method, .. } = self;
        let Timed { mut nanoseconds, counters, path } = timed;
        let info = group.refresh_info().clone();
        let path = match case.request() {
            Request::Operation(_) => path,
            // These go from rank to rank, whatever path the job's other calls take.
            Request::Transfer(_) if path == Path::SharedMemory => path,
            Request::Transfer(_) => Path::Direct,
        };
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

        let (calls, collective) = (nanoseconds.len(), case.collective);
        let mean = nanoseconds.iter().sum::<i64>().max(1) as f64 / calls as f64;
        let algbw = case.bytes() as f64 / mean;
        let Reduction { op: redop, precise, bits, .. } = case.reduction;
        Ok(Row {
            collective,
            size: case.bytes(),
            count: case.count,
            data_type: case.data_type,
            redop,
            redop_name: if collective.reduces() { redop.name() } else { "none" },
            precise,
            bits: bits.unwrap_or_default().count(),
            root: collective.has_root().then_some(case.root),
            algorithm: if path == Path::Switch { Algorithm::Switch } else { Algorithm::Ring },
            path,
            time_us: mean / 1e3,
            algbw,
            busbw: algbw * collective.bus_factor(world_size),
            wrong,
            retransmits,
            probes,
            kernel_drops,
            packets_sent,
            bytes_sent,
            times_us: nanoseconds.iter().map(|&it| it as f64 / 1e3).collect(),
            settings: Settings {
                world_size,
                hosts: info.hosts,
                iters: calls / method.agg_iters,
                warmup_iters,
                method,
                slots: info.slots,
                lanes: info.lanes,
                offload: info.offload,
                fallback: info.fallback,
                version: env!("CARGO_PKG_VERSION"),
                format_version: 1,
            },
        })
    }
}
