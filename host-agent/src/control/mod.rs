//! A rank's connection to its controller, and the thread that keeps it alive between calls.

mod board;
mod channel;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use switchsum_protocol::control::{Reply, Request, Stop};
use switchsum_protocol::failure::Failure;
use switchsum_protocol::limits::{HEARTBEAT, SILENCE};

pub use self::board::{Board, News};
pub use self::channel::{Channel, Closed, Outbox};
use crate::ErrorKind;
pub use crate::rendezvous::Rendezvous;

/// How often a rank that is in a call reports, so that a late rank is known soon.
pub const BUSY_BEAT: Duration = Duration::from_millis(250);
/// How long a leaving rank waits to hear that its farewell arrived.
const FAREWELL_WAIT: Duration = Duration::from_millis(500);

/// Who runs the controller, for the words when it goes.
#[derive(Clone)]
pub enum Host {
    Switch(String),
    RankZero(String),
}

impl Host {
    fn lost(&self, fate: &str) -> Failure {
        match self {
            Self::Switch(which) => Failure::new(
                ErrorKind::SwitchLost,
                format!("the switch {which} {fate}; restart it, then the job"),
            ),
            Self::RankZero(address) => Failure::new(
                ErrorKind::RankLost,
                format!("rank 0 (the rendezvous at {address}) {fate}; see that rank's output"),
            ),
        }
    }

    pub fn closed(&self, closed: &Closed) -> Failure {
        match closed {
            Closed::Eof => self.lost("died: its connection closed without a farewell"),
            Closed::Garbled(error) => self.lost(&format!("does not speak this protocol: {error}")),
        }
    }

    pub fn silent(&self) -> Failure {
        let seconds = SILENCE.as_secs();
        self.lost(&format!(
            "has been silent for {seconds} s: it is dead or stopped, or a link is down"
        ))
    }
}

pub struct Control {
    outbox: Outbox,
    board: Arc<Board>,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
    /// Rank 0 keeps the controller running for as long as it is a member.
    _rendezvous: Option<Arc<Rendezvous>>,
}

impl Control {
    pub fn spawn(
        mut connection: Channel,
        host: Host,
        board: Arc<Board>,
        rendezvous: Option<Arc<Rendezvous>>,
    ) -> std::io::Result<Self> {
        let (running, ended) = channel();
        let control = Self {
            outbox: connection.outbox(),
            board: board.clone(),
            ended,
            _rendezvous: rendezvous,
        };
        std::thread::Builder::new().name("switchsum-ctl".into()).spawn(move || {
            listen(&mut connection, &host, &board);
            drop(running);
        })?;
        Ok(control)
    }

    pub fn send(&self, request: &Request) {
        self.outbox.send(request);
    }

    pub fn leave(self, finished: u64, failure: Option<Failure>) {
        self.board.mark_leaving();
        self.send(&Request::Leave { finished, failure });
        // Closing with bytes unread would reset the connection and might lose the farewell.
        let _ = self.ended.recv_timeout(FAREWELL_WAIT);
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.outbox.close();
    }
}

fn listen(connection: &mut Channel, host: &Host, board: &Board) {
    let outbox = connection.outbox();
    let (mut woke, mut spoke) = (Instant::now(), Instant::now());
    let mut host_has_left = false;
    board.expect_heartbeats(Some(host.silent()));
    loop {
        let reply = connection.receive(BUSY_BEAT);
        let now = Instant::now();
        // After this process was stopped, the silence was not the controller's doing.
        if matches!(reply, Ok(Some(_))) || now - woke > 3 * HEARTBEAT {
            board.heard(now);
        }
        woke = now;
        let failure = match reply {
            Ok(Some(Reply::Waiting { number, late })) => {
                board.set_late(number, late);
                None
            }
            Ok(Some(Reply::Stop(stop))) => {
                board.add_stop(stop);
                None
            }
            Ok(Some(Reply::Bye)) if board.is_leaving() => return,
            Ok(Some(Reply::Bye)) => {
                host_has_left = true;
                None
            }
            Ok(Some(Reply::Refused(failure))) => Some(failure),
            Ok(_) => None,
            Err(_) if host_has_left => return board.expect_heartbeats(None),
            Err(closed) => Some(host.closed(&closed)),
        };
        if let Some(failure) = failure {
            return board.add_stop(Stop { last_call: None, failure });
        }
        let (progress, _) = board.published();
        let in_call = progress.started > progress.finished;
        if now - spoke >= if in_call { BUSY_BEAT } else { HEARTBEAT - BUSY_BEAT } {
            spoke = now;
            outbox.send(&Request::Progress(progress));
        }
    }
}
