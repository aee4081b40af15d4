//! A rack's init: the process that builds the rack, starts everything in it, and takes it all down
//! when its socket to its owner closes.
//!
//! Its tasks share one thread. So a child is in the table before it can be reaped, and the thread
//! whose end would kill the children lasts as long as the rack.

mod bmv2;
mod children;
mod network;
mod requests;
mod server;
mod switches;
mod target;

use std::os::fd::AsFd;
use std::rc::Rc;

use rustix::process::{Resource, Rlimit};
use tokio::sync::mpsc;
use tokio::task::LocalSet;

use self::children::Children;
use self::server::Server;
use crate::channel::{self, Receiver, Sender};
use crate::error::{Context, Error, Result};
use crate::event_loop;
use crate::message::Built;

/// The subcommand of the launcher that must call [`init`].
pub const INIT_COMMAND: &str = "rack-init";
/// The init of the largest rack needs about six open files a rank. Ranks inherit the limit, and need
/// a few for each other rank.
const OPEN_FILES: u64 = 4096;

/// Acts as a rack's init, with the socket to its owner as standard input. The process must exit when this returns.
pub fn init() -> Result<()> {
    if rustix::net::sockopt::socket_domain(std::io::stdin()) != Ok(rustix::net::AddressFamily::UNIX)
    {
        return Err(Error::Invalid(format!(
            "{INIT_COMMAND} is a part of `switchsum run`: use that"
        )));
    }
    raise_open_file_limit();
    // The launcher's own thread may belong to another runtime.
    let thread = std::thread::Builder::new().spawn(|| {
        let runtime = event_loop::runtime()?;
        let ended = runtime.block_on(supervise());
        // A build that is under way is not waited for.
        runtime.shutdown_background();
        ended
    });
    thread.to("start a thread")?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

async fn supervise() -> Result<()> {
    let socket = std::io::stdin().as_fd().try_clone_to_owned().and_then(channel::open);
    let (sender, receiver) = socket.to("reach the rack's owner")?;
    let (children, mut reaper) = Children::new()?;
    // The tasks end first, so that none restarts or reports a process that is being ended.
    let tasks = LocalSet::new();
    tokio::select! {
        () = tasks.run_until(serve(sender, receiver, children.clone())) => {}
        () = reaper.run() => {}
    }
    drop(tasks);
    reaper.end_all().await;
    Ok(())
}

/// Returns when there is no owner, even while the rack is being built.
async fn serve(owner: Sender, mut receiver: Receiver, children: Rc<Children>) {
    let Ok((build, _)) = receiver.receive().await else { return };
    let (to_orders, mut orders) = mpsc::channel(1);
    let read_orders = async {
        while let Ok(order) = receiver.receive().await {
            let _ = to_orders.send(order).await;
        }
    };
    let (to_events, mut events) = mpsc::unbounded_channel();
    let work = async {
        let server = match Server::build(build, to_events, children).await {
            Ok(server) => server,
            Err(error) => return drop(owner.send(&Built::Err(error.to_string()), &[]).await),
        };
        let _ = owner.send(&Built::Ok(server.switch_addresses()), &[]).await;
        let carry_out_orders = async {
            while let Some((order, files)) = orders.recv().await {
                server.carry_out(order, files);
                // Lets ranks be reaped in the order in which they end, while others still start.
                tokio::task::yield_now().await;
            }
        };
        let send_events = async {
            while let Some(event) = events.recv().await {
                let _ = owner.send(&event, &[]).await;
            }
        };
        tokio::join!(carry_out_orders, send_events);
    };
    tokio::select! {
        () = read_orders => {}
        () = work => {}
    }
}

fn raise_open_file_limit() {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    let wanted = OPEN_FILES.min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < wanted) {
        let _ =
            rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}
