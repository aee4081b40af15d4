//! Runs one command on every rank of a rack, and watches over it.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::process::Signal;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until, timeout};

use crate::channel::Sender;
use crate::ending::{Ending, Exits};
use crate::environment::{self, RankVariables};
use crate::error::{Context, Error, Result};
use crate::message::{Event, Exit, Order, Program};
use crate::rack::{Init, Rack};
use crate::signals::{Caught, Signals};

/// How long ranks may go on after one has failed, or after Ctrl-C: time to say what they saw.
const GRACE: Duration = Duration::from_secs(3);

/// A command for every rank.
#[non_exhaustive]
pub struct Launch {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Variables to set, over the caller's and the rack's own.
    pub variables: Vec<(OsString, OsString)>,
    /// Whether to leave the other ranks running when one fails.
    pub keep_going: bool,
}

impl Launch {
    /// Runs `command` with the caller's variables and output. Rank 0 has the caller's input.
    pub fn new(command: Vec<OsString>) -> Self {
        Self { command, variables: Vec::new(), keep_going: false }
    }
}

/// Something that the user should hear of while ranks run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// The switch on this host ended. Ranks go on, and find out for themselves.
    SwitchEnded(String, Exit),
    /// These ranks are being killed, because they outstayed a failure or an interrupt.
    Killing(Vec<usize>),
    /// The switch on this host is ready again.
    SwitchRestarted(String),
    /// The switch on this host will not be started again, for this reason.
    SwitchAbandoned(String, String),
    /// This rank failed, and under [`Launch::keep_going`] the others are left running.
    RankFailed(usize, Exit),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let switch = |host: &str| match host {
            "switch" => "the switch".into(),
            host if host.starts_with("server") => host.to_owned(),
            host => format!("the switch {host}"),
        };
        match self {
            Self::SwitchEnded(host, exit) => write!(f, "{} {exit}", switch(host)),
            Self::SwitchRestarted(host) => write!(f, "{} was restarted", switch(host)),
            Self::SwitchAbandoned(host, why) => {
                write!(f, "{} will not be restarted: {why}", switch(host))
            }
            Self::RankFailed(rank, exit) => write!(f, "rank {rank} {exit}; the others go on"),
            Self::Killing(ranks) => {
                let list: Vec<_> = ranks.iter().map(usize::to_string).collect();
                write!(f, "killing the ranks that still run: {}", list.join(", "))
            }
        }
    }
}

impl Rack {
    /// Runs a command once for each rank, and waits for all of them.
    ///
    /// From here on the process catches SIGINT and SIGTERM, and passes them on to ranks that run.
    /// Until this returns, Ctrl-Z stops the whole rack with the process.
    /// After an error, ranks may still run until the rack is dropped.
    pub fn run(&mut self, launch: Launch, notify: impl FnMut(Notice)) -> Result<Ending> {
        let job = format!("rack-{}", self.id());
        let variables =
            RankVariables::new(&self.topology, &self.switches, self.fallback().is_none(), job)
                .to("find a free port on loopback")?;
        let (notices, received) = std::sync::mpsc::channel();
        let watch = Watch {
            init: &self.init,
            orders: &self.orders,
            events: &mut self.events,
            deferred: VecDeque::new(),
            notices,
            running: (0..self.topology.ranks()).collect(),
        };
        let work = async {
            let signals = Signals::catch()?;
            watch.start_ranks(&launch, &variables).await?;
            watch.until_all_end(signals, launch.keep_going).await
        };
        self.event_loop.block_on_while(work, || received.into_iter().for_each(notify))
    }
}

/// The owner's view of one launch.
struct Watch<'a> {
    init: &'a Init,
    orders: &'a Sender,
    events: &'a mut UnboundedReceiver<Event>,
    /// Events that came while the rack was being stopped.
    deferred: VecDeque<Event>,
    notices: std::sync::mpsc::Sender<Notice>,
    running: BTreeSet<usize>,
}

impl Watch<'_> {
    async fn start_ranks(&self, launch: &Launch, variables: &RankVariables<'_>) -> Result<()> {
        let null = File::open("/dev/null").to("open /dev/null")?;
        let (stdin, stdout, stderr) = (std::io::stdin(), std::io::stdout(), std::io::stderr());
        for &rank in &self.running {
            let mut environment = environment::inherited();
            environment.extend(variables.of(rank).chain(launch.variables.iter().cloned()));
            let program =
                Program { arguments: launch.command.clone(), environment, directory: None };
            let input = if rank == 0 { stdin.as_fd() } else { null.as_fd() };
            let streams = [input, stdout.as_fd(), stderr.as_fd()];
            let sent = self.orders.send(&Order::StartRank(rank, program), &streams).await;
            sent.to(format_args!("start rank {rank}"))?;
        }
        Ok(())
    }

    async fn until_all_end(mut self, mut signals: Signals, keep_going: bool) -> Result<Ending> {
        let mut exits = Exits::default();
        // Once the ending is decided, ranks have only the grace period left.
        let (mut decided, mut kill_at) = (None, None);
        while !self.running.is_empty() {
            let was_decided = decided.is_some();
            tokio::select! {
                biased;
                // First, because rank 0 may get the terminal's Ctrl-C when we do, and exit at once.
                caught = signals.next() => match caught {
                    Caught::Stop(signal) => self.stop_until_continued(&mut signals, signal).await?,
                    Caught::Interrupt(_) if was_decided => kill_at = Some(Instant::now()),
                    Caught::Interrupt(signal) => {
                        self.order(Order::SignalRanks(signal)).await?;
                        decided = Some(Ending::Interrupted(signal));
                    }
                },
                event = self.next_event() => if let Some((rank, exit)) = self.handle(event?)? {
                    exits.record(rank, exit);
                    if exit != Exit::Status(0) && !was_decided {
                        if !keep_going {
                            decided = Some(Ending::Failed(rank, exit));
                        } else if !self.running.is_empty() {
                            self.notify(Notice::RankFailed(rank, exit));
                        }
                    }
                },
                () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => {
                    self.notify(Notice::Killing(self.running.iter().copied().collect()));
                    self.order(Order::SignalRanks(libc::SIGKILL)).await?;
                    kill_at = None;
                }
            }
            if decided.is_some() && !was_decided {
                kill_at = Some(Instant::now() + GRACE);
            }
        }
        Ok(decided.unwrap_or_else(|| exits.ending()))
    }

    async fn next_event(&mut self) -> Result<Event> {
        match self.deferred.pop_front() {
            Some(event) => Ok(event),
            None => self.events.recv().await.ok_or(Error::Ended),
        }
    }

    /// Returns the rank that ended, if that is the event.
    fn handle(&mut self, event: Event) -> Result<Option<(usize, Exit)>> {
        match event {
            Event::RankEnded(rank, exit) => {
                self.running.remove(&rank);
                return Ok(Some((rank, exit)));
            }
            Event::RankNotStarted(why) => return Err(Error::Failed(why)),
            Event::SwitchEnded(host, exit) => self.notify(Notice::SwitchEnded(host, exit)),
            Event::SwitchRestarted(host) => self.notify(Notice::SwitchRestarted(host)),
            Event::SwitchAbandoned(host, why) => self.notify(Notice::SwitchAbandoned(host, why)),
            Event::Stopped => {}
        }
        Ok(None)
    }

    /// Stops switches and the init too, whose threads carry faulty links and bmv2's controller:
    /// anything that ran on would take the others' silence for their death.
    async fn stop_until_continued(&mut self, signals: &mut Signals, signal: i32) -> Result<()> {
        self.order(Order::Stop(signal)).await?;
        let all_stop = async {
            while let Some(event) = self.events.recv().await {
                match event {
                    Event::Stopped => break,
                    event => self.deferred.push_back(event),
                }
            }
        };
        // The init cannot answer while it waits for a rank 0 that was stopped between fork and exec.
        let _ = timeout(GRACE, all_stop).await;
        self.init.signal(Signal::STOP);
        signals.stop_until_continued();
        self.init.signal(Signal::CONT);
        self.order(Order::Continue).await
    }

    async fn order(&self, order: Order) -> Result<()> {
        self.orders.send(&order, &[]).await.map_err(|_| Error::Ended)
    }

    fn notify(&self, notice: Notice) {
        let _ = self.notices.send(notice);
    }
}
