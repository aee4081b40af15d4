//! A rank's connection to one controller: connecting, framing and heartbeats.

use std::io::IoSlice;
use std::time::Duration;

use crate::action::{Action, Actions};
use crate::control::{
    Connection, Decoder, FrameError, FromController, Introduction, Request, ToController, encode,
};
use crate::failure::Failure;
use crate::limits::MAX_REPLY_BYTES;
use crate::outbox::Outbox;
use crate::timer::Timer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Off,
    /// It will connect at this time.
    Resting(Duration),
    Connecting,
    /// The rank has asked to join.
    Joining,
    Admitted,
    /// The rank has said goodbye. Closing with the answer unread would reset the connection, and
    /// might lose that.
    Leaving,
}

pub struct Uplink {
    pub stage: Stage,
    /// When the controller last spoke, or when connecting began.
    pub heard: Duration,
    /// It has put this rank into a job, whose other ranks may therefore have a grant.
    pub is_member: bool,
    /// A count of its switch's packets, and when that last changed.
    pub packets: (u64, Duration),
    /// Its switch is of no use to the job, and is not asked again.
    is_retired: bool,
    /// That switch's place in the job's list.
    switch: usize,
    spoke: Duration,
    connection: Option<Connection>,
    decoder: Decoder,
    outbox: Outbox,
}

impl Uplink {
    pub fn new(switch: usize, stage: Stage) -> Self {
        Self {
            stage,
            is_member: false,
            is_retired: false,
            packets: (0, Duration::ZERO),
            switch,
            heard: Duration::ZERO,
            spoke: Duration::ZERO,
            connection: None,
            decoder: Decoder::new(MAX_REPLY_BYTES),
            outbox: Outbox::default(),
        }
    }

    pub fn owns(&self, connection: Connection) -> bool {
        self.connection == Some(connection)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Joining | Stage::Admitted)
    }

    /// Closes the connection, if there is one, and goes to `stage`.
    pub fn close(&mut self, stage: Stage, actions: &mut Actions) {
        actions.queue.extend(self.connection.map(Action::Close));
        let Self { is_retired, switch, .. } = *self;
        *self =
            Self { is_retired, ..Self::new(switch, if is_retired { Stage::Off } else { stage }) };
    }

    pub fn retire(&mut self, actions: &mut Actions) {
        self.is_retired = true;
        self.close(Stage::Off, actions);
    }

    /// The driver has closed the connection.
    pub fn forget(&mut self) {
        self.connection = None;
    }

    pub fn join(&mut self, introduction: Introduction, now: Duration) {
        (self.stage, self.heard, self.spoke) = (Stage::Joining, now, now);
        self.outbox.push(encode(&ToController::Join(introduction)), None);
    }

    pub fn send(&mut self, request: impl Into<ToController>) {
        if self.is_open() {
            self.outbox.push(encode(&request.into()), None);
        }
    }

    pub fn leave(&mut self, finished: u64, failure: Option<Failure>, actions: &mut Actions) {
        if self.is_open() {
            self.send(Request::Leave { finished, failure });
            self.stage = Stage::Leaving;
        } else if self.stage != Stage::Leaving {
            self.close(Stage::Off, actions);
        }
    }

    pub fn push(&mut self, bytes: &[u8], now: Duration) {
        self.heard = now;
        self.decoder.push(bytes);
    }

    pub fn next(&mut self) -> Result<Option<FromController>, FrameError> {
        self.decoder.next()
    }

    /// Connects if it is time to. Says whether a heartbeat is due, which it is once in `period`.
    pub fn handle_timeout(
        &mut self,
        timer: &mut Timer,
        period: Duration,
        actions: &mut Actions,
    ) -> bool {
        if let Stage::Resting(until) = self.stage
            && timer.has_passed(until, Duration::ZERO)
        {
            let connection = actions.new_connection();
            actions.push(match self.switch {
                0 => Action::ConnectController(connection),
                switch => Action::ConnectSwitch(connection, switch),
            });
            (self.stage, self.connection, self.heard) =
                (Stage::Connecting, Some(connection), timer.now);
        }
        // Heartbeats that the kernel will not take are worth nothing later.
        self.is_open() && timer.is_due(&mut self.spoke, period) && self.outbox.bytes() == 0
    }

    pub fn transmit(
        &mut self,
        write: &mut impl FnMut(Connection, &[IoSlice<'_>]) -> usize,
    ) -> usize {
        self.connection
            .map_or(0, |connection| self.outbox.write(|slices| write(connection, slices)))
    }
}
