//! What sits in a switch's namespace. A new target is one more arm in [`start`] and [`takes_offload`].

use std::ffi::OsString;
use std::io::{self, PipeWriter, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader, Split};
use tokio::net::unix::pipe;
use tokio::time::timeout;

use super::bmv2;
use super::children::{Child, Children, Role};
use crate::error::{Context, Error, Result};
use crate::event_loop::unblock;
use crate::kernel::namespace::Namespace;
use crate::spec::{RackSpec, Target};
use crate::topology::{Host, PREFIX, Topology};

pub const STARTUP: Duration = Duration::from_secs(60);

/// A place for one switch, with its links up.
pub struct Site<'a> {
    pub spec: &'a RackSpec,
    pub launcher: &'a [OsString],
    pub children: &'a Rc<Children>,
    pub p4: Option<&'a switchsum_p4::bmv2::Program>,
    pub topology: &'a Topology,
    pub host: &'a Host,
    /// `None` on loopback, where there are no ports either.
    pub namespace: Option<Arc<Namespace>>,
    pub ports: Vec<&'a str>,
    /// Where the switch above listens. It is already running.
    pub parent: Option<SocketAddr>,
    /// Where this switch listened before it died, and must listen again.
    pub former_address: Option<SocketAddr>,
    /// How many times it has died.
    pub restarts: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Endpoints {
    /// Where ranks reach it, if it sums.
    pub address: Option<SocketAddr>,
    /// Where it serves metrics, in its own namespace.
    pub metrics: Option<SocketAddr>,
}

/// What runs a switch.
pub struct Process {
    pub child: Child,
    /// Its controller, if that is not a part of the child.
    pub controller: Option<bmv2::Controller>,
}

impl Process {
    /// Ends what outlives the child, so that another switch can take its place.
    pub async fn release_address(self) {
        if let Some(controller) = self.controller {
            controller.stop().await;
        }
    }
}

/// Whether the target reads frames longer than the MTU, with their checksums unfinished.
pub fn takes_offload(target: Target) -> bool {
    match target {
        Target::Emulator | Target::Bridge => true,
        Target::Bmv2 => false,
    }
}

/// Starts a switch, and returns when it is ready. A bridge has neither endpoints nor a process.
pub async fn start(site: &Site<'_>) -> Result<Option<(Endpoints, Process)>> {
    match site.spec.target {
        Target::Emulator => emulator(site).await.map(Some),
        Target::Bmv2 if site.parent.is_some() => emulator(site).await.map(Some),
        Target::Bmv2 => bmv2::start(site).await.map(Some),
        Target::Bridge if site.host.server.is_some() => emulator(site).await.map(Some),
        Target::Bridge => bridge(site).map(|()| None),
    }
}

fn bridge(site: &Site<'_>) -> Result<()> {
    const NAME: &str = "br0";
    let namespace = site
        .namespace
        .as_ref()
        .ok_or_else(|| Error::Invalid("a bridge needs namespaces".into()))?;
    let netlink = &namespace.netlink;
    let build = || {
        netlink.add_bridge(NAME, site.host.mac(), &site.ports)?;
        netlink.add_address(NAME, site.host.address, PREFIX)?;
        netlink.set_up(NAME)?;
        netlink.wait_until_running(NAME)
    };
    build().to("make a bridge, which needs the kernel module bridge")
}

async fn emulator(site: &Site<'_>) -> Result<(Endpoints, Process)> {
    let Site { spec, host, .. } = site;
    let mut command = Command::new(&site.launcher[0]);
    command.args(&site.launcher[1..]).args(["switch", "--name", &host.name]);
    if host.server.is_some() {
        command.arg(format!("--listen={}", host.address));
    } else if site.namespace.is_some() {
        command.args(site.ports.iter().flat_map(|port| ["--port", port]));
        command.arg(format!("--address={}/{PREFIX}", host.address));
    } else {
        let address = site.former_address.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
        command.arg(format!("--listen={address}"));
    }
    command.args(spec.metrics.map(|_| "--metrics=127.0.0.1:0"));
    command.args(site.parent.map(|address| format!("--parent={address}")));
    command.args(spec.switch_memory.map(|bytes| format!("--switch-memory={bytes}")));
    command.args(spec.switch_threads.map(|threads| format!("--threads={threads}")));
    if let Some(file) = &spec.pcap {
        let mut flag = OsString::from("--pcap=");
        flag.push(capture_file(Path::new(file), host, site.restarts));
        command.arg(flag);
    }
    site.spawn_until_listening(command).await
}

/// The root writes `sum.pcap`, and a leaf `sum.leaf0.pcap`. After its first restart that leaf writes
/// `sum.leaf0.1.pcap`, which spares the capture of its death.
fn capture_file(file: &Path, host: &Host, restarts: u32) -> PathBuf {
    let leaf = host.parent.map(|_| host.name.clone());
    let tags: Vec<_> =
        leaf.into_iter().chain((restarts > 0).then(|| restarts.to_string())).collect();
    if tags.is_empty() {
        return file.into();
    }
    file.with_extension(tags.join(".")).with_added_extension(file.extension().unwrap_or_default())
}

impl Site<'_> {
    /// Starts a process of this switch, and waits for it to print `listening on ADDRESS`.
    /// Whatever else it prints is passed on under the switch's name.
    async fn spawn_until_listening(&self, mut command: Command) -> Result<(Endpoints, Process)> {
        let what = self.host.server.map_or(self.spec.target.name(), |_| "switch");
        let action = format!("start the {what} on {}", self.host.name);
        let (mut output, theirs) = Output::pipe().to(&action)?;
        command.stdin(Stdio::null()).stdout(theirs.try_clone().to(&action)?).stderr(theirs);
        let child =
            self.children.spawn(command, self.namespace.clone(), Role::Switch).to(&action)?;

        let (mut endpoints, mut said) = (Endpoints::default(), Vec::new());
        while endpoints.address.is_none() {
            let Ok(Some(line)) = timeout(STARTUP, output.next_line()).await else {
                self.children.signal(Signal::KILL, |pid, _| pid == child.pid);
                let why =
                    if said.is_empty() { "it never became ready".into() } else { said.join("\n") };
                return Err(Error::Failed(format!(
                    "cannot {action}: {}",
                    why.trim_start_matches("error: ")
                )));
            };
            if let Some(address) = line.strip_prefix("listening on ") {
                endpoints.address = address.parse().ok();
            } else if let Some(address) = line.strip_prefix("metrics at http://") {
                endpoints.metrics = address.trim_end_matches("/metrics").parse().ok();
            } else if !line.starts_with("note: ") {
                // A note asks for privileges, and every rack without root would print one.
                said.push(line);
            }
        }
        self.pass_on(said, output);
        Ok((endpoints, Process { child, controller: None }))
    }

    /// Prints what the switch has `said`, then the rest of its output as it comes.
    pub fn pass_on(&self, said: Vec<String>, mut output: Output) {
        let name = self.host.name.clone();
        tokio::task::spawn_local(async move {
            for line in said {
                print_under(&name, &line).await;
            }
            while let Some(line) = output.next_line().await {
                print_under(&name, &line).await;
            }
        });
    }
}

/// Prints a line under a switch's name. A full pipe holds up only the caller.
pub async fn print_under(name: &str, line: &str) {
    let line = format!("{name}: {line}\n");
    let _ = unblock(move || io::stderr().write_all(line.as_bytes())).await;
}

/// What a child prints.
pub struct Output(Split<BufReader<pipe::Receiver>>);

impl Output {
    pub fn pipe() -> io::Result<(Self, PipeWriter)> {
        let (ours, theirs) = io::pipe()?;
        let ours = pipe::Receiver::from_owned_fd(ours.into())?;
        Ok((Self(BufReader::new(ours).split(b'\n')), theirs))
    }

    pub async fn next_line(&mut self) -> Option<String> {
        let line = self.0.next_segment().await.ok()??;
        Some(String::from_utf8_lossy(&line).trim_end().into())
    }
}
