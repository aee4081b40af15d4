//! A host's namespaces, and ways into them.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use rustix::fs::CWD;
use rustix::mount::{self, MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};
use rustix::process::Signal;
use rustix::thread::{self, CapabilitySet, LinkNameSpaceType, UnshareFlags};

use super::netlink::Netlink;
use super::signal;

const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);

/// A network and a UTS namespace. They last as long as this does, whatever runs in them.
pub struct Namespace {
    pub network: File,
    pub netlink: Netlink,
    uts: File,
}

/// Namespaces belong to threads, and an init could not return to its caller's network: so each visit has a thread.
fn on_new_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Namespace {
    pub fn create(hostname: &str) -> io::Result<Self> {
        on_new_thread(|| {
            // SAFETY: the table of open files stays shared.
            unsafe { thread::unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWUTS) }?;
            rustix::system::sethostname(hostname.as_bytes())?;
            // These are the new namespace's own settings. A kernel may lack them, or a container hide them.
            // IPv6 would chatter on every link, and netfilter would slow a bridge.
            let _ = fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
            let _ = fs::write("/proc/sys/net/bridge/bridge-nf-call-iptables", "0");
            let group = rustix::process::getegid().as_raw();
            let _ = fs::write("/proc/sys/net/ipv4/ping_group_range", format!("{group} {group}"));
            Ok(Self {
                network: File::open("/proc/thread-self/ns/net")?,
                netlink: Netlink::open()?,
                uts: File::open("/proc/thread-self/ns/uts")?,
            })
        })
    }

    /// Does `work` in this network. Sockets that it opens stay there.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        on_new_thread(|| {
            thread::move_into_link_name_space(
                self.network.as_fd(),
                Some(LinkNameSpaceType::Network),
            )?;
            work()
        })
    }

    /// Moves a child here between fork and exec, into a mount namespace whose `/sys` shows this network.
    fn enter(&self) -> io::Result<()> {
        thread::move_into_link_name_space(self.network.as_fd(), Some(LinkNameSpaceType::Network))?;
        thread::move_into_link_name_space(
            self.uts.as_fd(),
            Some(LinkNameSpaceType::HostNameAndNISDomainName),
        )?;
        // SAFETY: the table of open files is not touched.
        unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
        // Runtimes read their limits from the control groups, which the new mount would hide.
        let whole = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE;
        let groups = mount::open_tree(CWD, c"/sys/fs/cgroup", whole);
        // A container that masks parts of /sys refuses a new one. Programs work without it.
        let mounted = mount::mount(c"sysfs", c"/sys", c"sysfs", INERT, None).or_else(|_| {
            mount::mount(c"sysfs", c"/sys", c"sysfs", INERT | MountFlags::RDONLY, None)
        });
        if let (Ok(groups), Ok(())) = (groups, mounted) {
            let _ = mount::move_mount(
                groups,
                c"",
                CWD,
                c"/sys/fs/cgroup",
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
            );
        }
        Ok(())
    }
}

/// Gives up the controlling terminal, if there is one. A new session would do that too, but the
/// scheduler groups by session, and a rank that yields could then not make way for its switch.
fn leave_terminal() {
    use rustix::fs::{Mode, OFlags, open};
    if let Ok(terminal) = open(c"/dev/tty", OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty()) {
        // SAFETY: the descriptor is open, and this request takes no argument.
        unsafe { libc::ioctl(std::os::fd::AsRawFd::as_raw_fd(&terminal), libc::TIOCNOTTY) };
    }
}

/// Makes `command` run in `namespace`, if any, with no more than `keep` of the init's capabilities.
///
/// It leads a process group with no terminal, unless it is to stay `in_our_group`, and is killed if
/// the thread that spawns it ends.
pub fn confine(
    command: &mut Command,
    namespace: Option<Arc<Namespace>>,
    keep: CapabilitySet,
    in_our_group: bool,
) {
    let prepare = move || {
        if !in_our_group {
            rustix::process::setpgid(None, None)?;
            leave_terminal();
            // One that came for the init's group would stop it here, where nothing continues it.
            signal::discard_pending_stops();
        }
        signal::block_job_signals(false);
        if let Some(namespace) = &namespace {
            namespace.enter()?;
            // What is not inheritable stops being ambient too.
            let mut sets = thread::capabilities(None)?;
            sets.inheritable &= keep;
            thread::set_capabilities(None, sets)?;
        }
        Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: `prepare` makes system calls only: it takes no lock and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}

/// Gives the init's mount namespace the `/proc` of its PID namespace, and this `/etc/hosts`.
pub fn mount_rack_files(hosts: &str) -> io::Result<()> {
    // A container that masks parts of /proc refuses a new one; `/proc/self` still works in the old.
    let _ = mount::mount(c"proc", c"/proc", c"proc", INERT, None);
    // The file lives in memory, so that a killed rack leaves none. Any directory can hold it for a moment.
    mount::mount(c"tmpfs", c"/dev", c"tmpfs", INERT, None)?;
    fs::write("/dev/hosts", hosts)?;
    rustix::fs::chmod(c"/dev/hosts", rustix::fs::Mode::from_raw_mode(0o644))?;
    mount::mount_bind(c"/dev/hosts", c"/etc/hosts")?;
    Ok(mount::unmount(c"/dev", UnmountFlags::DETACH)?)
}
