//! Each communicator is a job, from its first collective until it is freed.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::abi::{COMM_WORLD, Code, Handle, Mpi, SUCCESS, pmpi};
use crate::joining::{self, Job};
use crate::{report, settings};

/// Jobs that a process has at once. Each takes two threads, and a pool in the switch.
const MAX_JOBS: usize = 32;

/// `None` for a communicator that is left to MPI.
static JOBS: Mutex<BTreeMap<Handle, Option<Arc<Mutex<Job>>>>> = Mutex::new(BTreeMap::new());
static IS_FINALIZING: AtomicBool = AtomicBool::new(false);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// This process's rank in `comm`, and its size.
pub fn place(comm: Handle) -> (usize, usize) {
    let (mut rank, mut size) = (0, 0);
    // SAFETY: each writes one `int`.
    unsafe {
        pmpi!(Comm_rank(comm => Handle, &mut rank => *mut c_int));
        pmpi!(Comm_size(comm => Handle, &mut size => *mut c_int));
    }
    (rank as usize, size as usize)
}

/// Whether `comm` is an intra-communicator, and the program has not begun to end.
pub fn is_usable(comm: Handle) -> bool {
    let mut is_inter = 1;
    if !IS_FINALIZING.load(Ordering::Relaxed) {
        // SAFETY: it writes one `int`.
        unsafe { pmpi!(Comm_test_inter(comm => Handle, &mut is_inter => *mut c_int)) };
    }
    is_inter == 0
}

/// The job of `comm`, if it has one. The first time, all its ranks must ask.
pub fn job(mpi: &Mpi, comm: Handle) -> Result<Option<Arc<Mutex<Job>>>, String> {
    let jobs = lock(&JOBS);
    if let Some(known) = jobs.get(&comm) {
        return Ok(known.clone());
    }
    let has_room = jobs.values().flatten().count() < MAX_JOBS;
    drop(jobs);
    let job = joining::join(mpi, comm, has_room)?.map(|it| Arc::new(Mutex::new(it)));
    forget_when_freed(comm);
    lock(&JOBS).insert(comm, job.clone());
    Ok(job)
}

/// MPI gives a freed communicator's handle to the next, and tells an attribute's owner first.
fn forget_when_freed(comm: Handle) {
    type Copy = extern "C" fn(Handle, c_int, usize, usize, usize, &mut c_int) -> Code;
    type Delete = extern "C" fn(Handle, c_int, Handle, usize) -> Code;

    extern "C" fn copy(
        _: Handle,
        _: c_int,
        _: usize,
        _: usize,
        _: usize,
        keep: &mut c_int,
    ) -> Code {
        *keep = 0;
        SUCCESS
    }

    extern "C" fn delete(_: Handle, _: c_int, comm: Handle, _: usize) -> Code {
        let job = lock(&JOBS).remove(&comm);
        let _ = std::panic::catch_unwind(move || drop(job));
        SUCCESS
    }

    static KEY: OnceLock<c_int> = OnceLock::new();
    // SAFETY: the arguments are as MPI's prototypes have them.
    unsafe {
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            pmpi!(Comm_create_keyval(
                copy => Copy, delete => Delete, &mut key => *mut c_int, std::ptr::null() => *const c_void
            ));
            key
        });
        pmpi!(Comm_set_attr(comm => Handle, *key => c_int, comm => Handle));
    }
}

/// Closes every job. Collectives from now on, as in an attribute's callback, are left to MPI.
pub fn finalize(mpi: &Mpi) {
    if IS_FINALIZING.swap(true, Ordering::Relaxed) {
        return;
    }
    let jobs = std::mem::take(&mut *lock(&JOBS));
    drop(jobs);
    if settings::wants_report() == Ok(true) && place(mpi.constant(COMM_WORLD)).0 == 0 {
        report::say(&report::table());
    }
}
