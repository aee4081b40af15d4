//! Job control: the actions and masks of the signals that a terminal or a shell sends.

use std::io;
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use libc::{c_int, sigaction, sigset_t};

pub const INTERRUPTS: [c_int; 2] = [libc::SIGINT, libc::SIGTERM];
pub const STOPS: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
const FATAL: [c_int; 2] = [libc::SIGHUP, libc::SIGQUIT];

/// Whether standard input is the terminal that controls this process, so that the kernel lets only
/// the foreground process group read it.
pub fn input_is_controlling_terminal() -> bool {
    // SAFETY: this takes no pointer.
    unsafe { libc::tcgetsid(libc::STDIN_FILENO) >= 0 }
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: zeros are the empty set, and `sigaddset` writes only within it.
    unsafe {
        let mut set = zeroed();
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Blocks all that is sent to a shell's job and nothing else, so that SIGCHLD gets through, or
/// unblocks it. It may be called between fork and exec.
pub fn block_job_signals(block: bool) {
    let set = set_of(INTERRUPTS.into_iter().chain(STOPS).chain(FATAL));
    let how = if block { libc::SIG_SETMASK } else { libc::SIG_UNBLOCK };
    // SAFETY: `set` is valid, and the old mask is not asked for.
    unsafe { libc::sigprocmask(how, &set, null_mut()) };
}

/// Whether this blocked signal has been sent since the last call.
pub fn take_pending(signal: c_int) -> bool {
    // SAFETY: the set and the timeout of zero are valid, and no details are asked for.
    unsafe { libc::sigtimedwait(&set_of([signal]), null_mut(), &zeroed()) == signal }
}

/// Forgets the blocked [`STOPS`] that have come.
pub fn discard_pending_stops() {
    for signal in STOPS {
        take_pending(signal);
    }
}

/// Sets the action for `signal`, if one is given, and returns the former one.
fn replace_action(signal: c_int, action: Option<&sigaction>) -> sigaction {
    // SAFETY: zeros are a valid `sigaction`, and callers pass only actions that this has returned.
    unsafe {
        let mut former = zeroed();
        libc::sigaction(signal, action.map_or(null(), std::ptr::from_ref), &mut former);
        former
    }
}

/// The actions for [`STOPS`] that are not in force, and how many [`StopHandlers`] there are.
struct Spare {
    actions: Option<[sigaction; STOPS.len()]>,
    users: usize,
}

impl Spare {
    fn lock() -> MutexGuard<'static, Self> {
        static SPARE: Mutex<Spare> = Mutex::new(Spare { actions: None, users: 0 });
        SPARE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn swap(&mut self) {
        for (signal, action) in STOPS.into_iter().zip(self.actions.iter_mut().flatten()) {
            *action = replace_action(signal, Some(action));
        }
    }
}

/// Keeps tokio's handlers for [`STOPS`] in force. tokio never removes a handler, so without this a
/// program that has once run a rack could not be stopped again.
pub struct StopHandlers(());

impl StopHandlers {
    /// `register` must have tokio catch all of [`STOPS`].
    pub fn install<T>(register: impl FnOnce() -> io::Result<T>) -> io::Result<(Self, T)> {
        let mut spare = Spare::lock();
        let own = STOPS.map(|signal| replace_action(signal, None));
        let registered = register()?;
        match spare.actions {
            None => spare.actions = Some(own),
            Some(_) if spare.users == 0 => spare.swap(),
            Some(_) => {}
        }
        spare.users += 1;
        Ok((Self(()), registered))
    }

    /// Raises SIGTSTP under the program's own action: as a rule, that stops the process.
    ///
    /// The other two stay caught, since after `bg` they may come before this thread runs again.
    pub fn raise_uncaught(&self) {
        if let Some([own, ..]) = &Spare::lock().actions {
            let handler = replace_action(libc::SIGTSTP, Some(own));
            let _ = signal_hook::low_level::raise(libc::SIGTSTP);
            replace_action(libc::SIGTSTP, Some(&handler));
        }
    }
}

impl Drop for StopHandlers {
    fn drop(&mut self) {
        let mut spare = Spare::lock();
        spare.users -= 1;
        if spare.users == 0 {
            spare.swap();
        }
    }
}
