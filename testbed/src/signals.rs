//! Catches the signals that a shell sends its jobs, to pass them on to processes in a rack.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::{Context, Result};
use crate::kernel::signal::{INTERRUPTS, STOPS, StopHandlers};

pub enum Caught {
    /// Ctrl-C or SIGTERM.
    Interrupt(i32),
    /// Ctrl-Z, or a use of the terminal from the background.
    Stop(i32),
}

/// Interrupts stay caught for the rest of the process's life; stops, until this is dropped.
pub struct Signals {
    streams: Vec<(i32, Signal)>,
    stops: StopHandlers,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        let listen = |number| Ok((number, signal(SignalKind::from_raw(number))?));
        let all = || INTERRUPTS.into_iter().chain(STOPS).map(listen).collect();
        let (stops, streams) = StopHandlers::install(all).to("catch Ctrl-C and Ctrl-Z")?;
        Ok(Self { streams, stops })
    }

    pub async fn next(&mut self) -> Caught {
        let number = poll_fn(|context| {
            let mut streams = self.streams.iter_mut();
            let ready = streams.find_map(|(number, stream)| {
                matches!(stream.poll_recv(context), Poll::Ready(Some(()))).then_some(*number)
            });
            ready.map_or(Poll::Pending, Poll::Ready)
        });
        match number.await {
            number if STOPS.contains(&number) => Caught::Stop(number),
            number => Caught::Interrupt(number),
        }
    }

    /// Stops this process as Ctrl-Z would have, had it not been caught.
    pub fn stop_until_continued(&mut self) {
        self.stops.raise_uncaught();
        // As in the kernel, being continued cancels the stops that came before.
        let mut context = std::task::Context::from_waker(Waker::noop());
        for (_, stream) in self.streams.iter_mut().filter(|(number, _)| STOPS.contains(number)) {
            let _ = stream.poll_recv(&mut context);
        }
    }
}
