//! Finds and reaches running racks.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::process::Signal;

use crate::channel::{self, Receiver, Sender};
use crate::error::{Context, Error, Result};
use crate::event_loop::EventLoop;
use crate::link::LinkCounters;
use crate::message::{Exit, Program, Reply, Request};
use crate::signals::{Caught, Signals};
use crate::{address, environment};

/// A rack that one of the caller's processes has started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunningRack {
    pub(crate) id: String,
}

impl RunningRack {
    /// The caller's racks. From inside a rack's namespaces, only that rack is seen.
    pub fn list() -> Result<Vec<Self>> {
        let ids = address::bound_ids().to("list the running racks in /proc/net/unix")?;
        Ok(ids.into_iter().filter_map(Self::if_running).collect())
    }

    fn if_running(id: String) -> Option<Self> {
        address::connect(&id).map(|_| Self { id })
    }

    /// The rack called `id`. With `None`: the rack that the caller is in, else the caller's only rack.
    pub fn find(id: Option<&str>) -> Result<Self> {
        let own = std::env::var(environment::RACK).ok().filter(|id| !id.is_empty());
        let id = id.or(own.as_deref());
        if let Some(rack) = id.and_then(|id| Self::if_running(id.into())) {
            return Ok(rack);
        }
        let racks = Self::list()?;
        let ids = racks.iter().map(Self::id).collect::<Vec<_>>().join(", ");
        Err(Error::NotFound(match (id, racks.as_slice()) {
            (None, [only]) => return Ok(only.clone()),
            (None, []) => {
                "you have no running rack; start one with `switchsum run -n 2 -- sleep infinity`"
                    .into()
            }
            (None, _) => format!("you have several running racks; choose one with --rack: {ids}"),
            (Some(id), []) => format!("there is no rack {id:?}: you have no running rack"),
            (Some(id), _) => format!("there is no rack {id:?}; your running racks are: {ids}"),
        }))
    }

    /// The rack's id: as a rule, the process id of its `run`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A TCP connection to the controller of the rack's root switch, or of its first live server.
    pub fn connect_to_controller(&self) -> Result<TcpStream> {
        self.connect_inside(&Request::ConnectToController)
    }

    /// The counters of the ranks' links, then of the uplinks and the servers'. A rack on loopback has none.
    pub fn links(&self) -> Result<Vec<LinkCounters>> {
        match EventLoop::start()?.block_on(self.ask(&Request::Counters))? {
            (Reply::Counters(links), _) => Ok(links),
            _ => Err(unexpected_reply()),
        }
    }

    /// Runs `command` on `host` with the caller's streams, directory and variables, but for a rank's.
    ///
    /// From here on the process catches SIGINT and SIGTERM, and passes them on to the command.
    /// Ctrl-Z stops both.
    pub fn exec(&self, host: &str, command: Vec<OsString>) -> Result<Exit> {
        let directory = std::env::current_dir().to("find the current directory")?.into();
        let program = Program {
            arguments: command,
            environment: environment::inherited(),
            directory: Some(directory),
        };
        let request = Request::Exec { host: host.into(), program };
        EventLoop::start()?.block_on(async {
            let mut signals = Signals::catch()?;
            let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
            let streams = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
            let (sender, receiver) = self.send(&request, &streams).await?;
            tokio::select! {
                reply = reply(receiver) => match reply? {
                    (Reply::Ended(exit), _) => Ok(exit),
                    _ => Err(unexpected_reply()),
                },
                never = forward(&mut signals, &sender) => match never {},
            }
        })
    }

    pub(crate) fn connect_inside<S: From<OwnedFd>>(&self, request: &Request) -> Result<S> {
        EventLoop::start()?.block_on(self.socket(request)).map(S::from)
    }

    /// The socket that the rack opens for `request`.
    pub(crate) async fn socket(&self, request: &Request) -> Result<OwnedFd> {
        let (_, mut files) = self.ask(request).await?;
        files.pop().ok_or_else(unexpected_reply)
    }

    async fn ask(&self, request: &Request) -> Result<(Reply, Vec<OwnedFd>)> {
        let (_sender, receiver) = self.send(request, &[]).await?;
        reply(receiver).await
    }

    async fn send(
        &self,
        request: &Request,
        files: &[BorrowedFd<'_>],
    ) -> Result<(Sender, Receiver)> {
        let stream = address::connect(&self.id).ok_or(Error::Ended)?;
        let (sender, receiver) = channel::open(stream).to("reach the rack")?;
        sender.send(request, files).await.map_err(|_| Error::Ended)?;
        Ok((sender, receiver))
    }
}

/// Passes this process's signals on to the command of an `exec`.
async fn forward(signals: &mut Signals, command: &Sender) -> Infallible {
    let send = async |signal: i32| drop(command.send(&signal, &[]).await);
    loop {
        match signals.next().await {
            Caught::Interrupt(signal) => send(signal).await,
            Caught::Stop(_) => {
                send(Signal::STOP.as_raw()).await;
                signals.stop_until_continued();
                send(Signal::CONT.as_raw()).await;
            }
        }
    }
}

async fn reply(mut receiver: Receiver) -> Result<(Reply, Vec<OwnedFd>)> {
    match receiver.receive().await.map_err(|_| Error::Ended)? {
        (Reply::Failed(why), _) => Err(Error::Failed(why)),
        reply => Ok(reply),
    }
}

fn unexpected_reply() -> Error {
    Error::Failed(
        "the rack's answer makes no sense; did another version of switchsum start it?".into(),
    )
}
