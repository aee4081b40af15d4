//! Starts a rack's init as the first process of new namespaces.
//!
//! The namespaces come with the process, because a program cannot enter a user namespace once it
//! has threads, and a Python launcher may have them before any of our code runs.

use std::ffi::{CStr, CString, OsString, c_char};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::MountPropagationFlags;
use rustix::process::{Pid, Signal, WaitOptions, getegid, geteuid};
use rustix::thread::{
    CapabilitySet, capabilities, configure_capability_in_ambient_set, set_capabilities,
};

use super::signal;

/// What an init needs to make hosts and links.
const NEEDED: CapabilitySet =
    CapabilitySet::SYS_ADMIN.union(CapabilitySet::NET_ADMIN).union(CapabilitySet::NET_RAW);

pub enum Failure {
    /// The kernel or its policy does not allow the namespaces.
    Forbidden(io::Error),
    /// This step failed for another reason.
    Failed(Step, io::Error),
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Fork,
    Clone,
    MapUser,
    Mount,
    Exec,
}

impl Step {
    const ALL: [Self; 5] = [Self::Fork, Self::Clone, Self::MapUser, Self::Mount, Self::Exec];

    fn failed(self, error: Errno) -> Failure {
        match (self, error) {
            // A sysctl, seccomp or a security module.
            (Self::Clone | Self::MapUser | Self::Mount, Errno::PERM | Errno::ACCESS)
            // A limit in /proc/sys/user, or a kernel built without these namespaces.
            | (Self::Clone, Errno::NOSPC | Errno::USERS | Errno::INVAL | Errno::NOSYS) => {
                Failure::Forbidden(error.into())
            }
            _ => Failure::Failed(self, error.into()),
        }
    }
}

/// The lines that map the caller's user and group to themselves.
struct IdMaps {
    user: String,
    group: String,
}

/// Runs `command`, if `isolate` in new PID and mount namespaces. It has a session of its own, unless
/// it is to stay `in_our_group`.
pub fn spawn(
    command: &[OsString],
    stdin: BorrowedFd<'_>,
    isolate: bool,
    in_our_group: bool,
) -> Result<Pid, Failure> {
    let words: Result<Vec<_>, _> =
        command.iter().map(|word| CString::new(word.as_bytes())).collect();
    let words = words.map_err(|error| Failure::Failed(Step::Exec, error.into()))?;
    let argv: Vec<*const c_char> =
        words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    let privileged =
        geteuid().is_root() && capabilities(None).is_ok_and(|sets| sets.effective.contains(NEEDED));
    let maps = (isolate && !privileged).then(|| IdMaps {
        user: format!("{0} {0} 1", geteuid().as_raw()),
        group: format!("{0} {0} 1", getegid().as_raw()),
    });
    let flags = libc::SIGCHLD
        | if isolate { libc::CLONE_NEWPID | libc::CLONE_NEWNS } else { 0 }
        | if maps.is_some() { libc::CLONE_NEWUSER } else { 0 };
    let (report, reporter) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)
        .map_err(|error| Step::Fork.failed(error))?;

    // SAFETY: with no stack and no CLONE_VM this is `fork`. The child takes no lock and allocates
    // nothing: it makes system calls until it execs or exits.
    let pid = unsafe {
        libc::syscall(libc::SYS_clone, flags as libc::c_ulong, 0usize, 0usize, 0usize, 0usize)
    };
    if pid == 0 {
        let ready = maps
            .as_ref()
            .map_or(Ok(()), map_user)
            .map_err(|error| (Step::MapUser, error))
            .and_then(|()| match isolate {
                true => keep_mounts_private().map_err(|error| (Step::Mount, error)),
                false => Ok(()),
            });
        let (step, error) =
            ready.err().unwrap_or_else(|| (Step::Exec, exec(&argv, stdin, in_our_group)));
        let _ = rustix::io::write(&reporter, &[step as u8, error.raw_os_error() as u8]);
        // SAFETY: `_exit` runs none of the parent's exit handlers.
        unsafe { libc::_exit(127) }
    }
    let Some(pid) = Pid::from_raw(pid.max(0) as i32) else {
        return Err(if isolate { Step::Clone } else { Step::Fork }.failed(last_error()));
    };
    drop(reporter);
    let mut said = [0; 2];
    if File::from(report).read_exact(&mut said).is_err() {
        return Ok(pid);
    }
    let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
    Err(Step::ALL[usize::from(said[0])].failed(Errno::from_raw_os_error(said[1].into())))
}

fn last_error() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}

/// Makes a new user namespace usable. Some systems grant one and then refuse these steps.
fn map_user(maps: &IdMaps) -> rustix::io::Result<()> {
    let write = |path: &CStr, text: &str| {
        rustix::io::write(
            rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?,
            text.as_bytes(),
        )
    };
    write(c"/proc/self/setgroups", "deny")?;
    write(c"/proc/self/uid_map", &maps.user)?;
    write(c"/proc/self/gid_map", &maps.group)?;
    // Only ambient capabilities outlive an exec by a user who is not root.
    let mut sets = capabilities(None)?;
    sets.inheritable = NEEDED;
    set_capabilities(None, sets)?;
    NEEDED.iter().try_for_each(|capability| configure_capability_in_ambient_set(capability, true))
}

/// Our mounts must not spread to the caller's.
fn keep_mounts_private() -> rustix::io::Result<()> {
    let flags = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    rustix::mount::mount_change(c"/", flags)
}

fn exec(argv: &[*const c_char], stdin: BorrowedFd<'_>, in_our_group: bool) -> Errno {
    // The init acts on its owner's orders, never on what is sent to the owner's process group.
    signal::block_job_signals(true);
    let session = if in_our_group { Ok(()) } else { rustix::process::setsid().map(drop) };
    // An owner that is killed while the rack is stopped must not leave the init stopped.
    let ready = session
        .and_then(|()| rustix::process::set_parent_process_death_signal(Some(Signal::CONT)))
        .and_then(|()| rustix::stdio::dup2_stdin(stdin));
    if let Err(error) = ready {
        return error;
    }
    // SAFETY: `argv` is a null-terminated list of C strings that outlive the call, and the default
    // action is valid for these signals. Ignored, they would stay so in every process of the rack.
    unsafe {
        for signal in [libc::SIGCHLD, libc::SIGINT, libc::SIGTERM] {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::execvp(argv[0], argv.as_ptr());
    }
    last_error()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_counts_as_forbidden() {
        for (step, error, forbidden) in [
            (Step::Clone, Errno::PERM, true),
            (Step::Clone, Errno::NOSPC, true),
            (Step::MapUser, Errno::ACCESS, true),
            (Step::Clone, Errno::AGAIN, false),
            (Step::Clone, Errno::NOMEM, false),
            (Step::MapUser, Errno::NOENT, false),
            (Step::MapUser, Errno::MFILE, false),
            (Step::Mount, Errno::INVAL, false),
            (Step::Exec, Errno::ACCESS, false),
        ] {
            let failure = step.failed(error);
            assert_eq!(matches!(failure, Failure::Forbidden(_)), forbidden, "{step:?}: {error}");
        }
    }
}
