//! What a session asks of whoever owns its sockets.

use std::collections::VecDeque;
use std::net::SocketAddrV4;

use crate::control::Connection;

/// Something for a session's driver to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Connect to the controller, and report that to `Session::handle_controller_open` or
    /// `Session::handle_close`.
    ConnectController(Connection),
    /// The same for the switch at this place in the job's list, where the controller is the first.
    ConnectSwitch(Connection, usize),
    /// Connect to another rank, and report that to `Session::handle_open` or
    /// `Session::handle_close`.
    Connect(Connection, SocketAddrV4),
    /// Close a connection. The session has forgotten it.
    Close(Connection),
    /// Start to accept other ranks' connections.
    StartAccepting,
    /// All of those have come: close the listener.
    StopAccepting,
    /// Show this to the user.
    Warn(String),
}

/// The actions that wait for the driver, and the numbering of connections.
#[derive(Default)]
pub struct Actions {
    pub queue: VecDeque<Action>,
    connections: u64,
}

impl Actions {
    pub fn push(&mut self, action: Action) {
        self.queue.push_back(action);
    }

    pub fn warn(&mut self, message: String) {
        self.push(Action::Warn(message));
    }

    pub fn new_connection(&mut self) -> Connection {
        self.connections += 1;
        Connection(self.connections)
    }

    pub fn connect(&mut self, address: SocketAddrV4) -> Connection {
        let connection = self.new_connection();
        self.push(Action::Connect(connection, address));
        connection
    }
}
