//! bmv2 as a rack's switch. Its controller is a thread of the init, and listens on the kernel's TCP
//! behind a port of its own.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;
use rustix::process::Signal;
use switchsum_p4::bmv2::{self, Program, Runtime};
use switchsum_p4::{DataPlane, Host, Wiring};
use switchsum_protocol::wire::DEFAULT_PORT;
use switchsum_switch::{Attachment, Config, Stopper};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::children::Role;
use super::target::{Endpoints, Output, Process, STARTUP, Site, print_under};
use crate::error::{Context, Error, Result};
use crate::event_loop::unblock;
use crate::kernel::ethtool;
use crate::kernel::namespace::Namespace;
use crate::kernel::netlink::VethEnd;
use crate::topology::PREFIX;

/// The ends of the controller's link: its own, and bmv2's port 0.
const CONTROLLER: &str = "eth0";
const CONTROLLER_PORT: &str = "controller";
/// The default of `simple_switch_CLI`, so that `exec switch -- simple_switch_CLI` just works.
const THRIFT: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, bmv2::PORT);
const NOTIFICATIONS: &str = "--notifications-addr";
const RETRY: Duration = Duration::from_millis(20);

pub struct Controller {
    stopper: Stopper,
    task: JoinHandle<()>,
}

impl Controller {
    /// Returns once it has closed its sockets.
    pub async fn stop(self) {
        self.stopper.stop();
        let _ = self.task.await;
    }
}

pub async fn start(site: &Site<'_>) -> Result<(Endpoints, Process)> {
    let (Some(namespace), Some(program)) = (&site.namespace, site.p4) else {
        return Err(Error::Invalid("bmv2 needs namespaces and a compiled program".into()));
    };
    let ports = [&[CONTROLLER_PORT], &site.ports[..]].concat();
    if site.restarts == 0 {
        plug_in(site, namespace, &ports).to("plug the controller into bmv2")?;
    }

    let (mut output, theirs) = Output::pipe().to("start bmv2")?;
    let mut command = command(site, program, &ports).await?;
    // bmv2 prints its reason for not starting among its greetings, which are otherwise not shown.
    let mut printed = file_in_memory().to("start bmv2")?;
    command.stdout(printed.try_clone().to("start bmv2")?).stderr(theirs);
    let spawned = site.children.spawn(command, site.namespace.clone(), Role::Switch);
    let mut child = spawned.to("start simple_switch")?;
    let (pid, children) = (child.pid, site.children.clone());
    let kill = move || children.signal(Signal::KILL, |child, _| child == pid);

    let address = SocketAddrV4::new(site.host.address, DEFAULT_PORT);
    let wiring = Wiring { address, hosts: hosts(site, &ports) };
    let deadline = Instant::now() + STARTUP;
    let runtime = loop {
        let (stream, program, wiring) =
            (namespace.within(|| TcpStream::connect(THRIFT)), program.clone(), wiring.clone());
        match unblock(move || Runtime::start(stream?, &program, wiring)).await {
            Ok(runtime) => break runtime,
            Err(error) if Instant::now() > deadline => {
                kill();
                return Err(error).to("program bmv2");
            }
            Err(_) => {}
        }
        if let Ok(exit) = timeout(RETRY, child.ended()).await {
            let mut bytes = Vec::new();
            let read = printed.rewind().and_then(|()| printed.read_to_end(&mut bytes));
            read.to("read what bmv2 printed")?;
            let printed = String::from_utf8_lossy(&bytes);
            let printed = printed.lines().take_while(|line| !line.starts_with("Usage:"));
            let mut said: String = printed.map(|line| format!("\n{}", line.trim_end())).collect();
            while let Some(line) = output.next_line().await {
                said += &format!("\n{line}");
            }
            return Err(Error::Failed(format!("simple_switch {exit} as it started{said}")));
        }
    };
    site.pass_on(Vec::new(), output);

    let mut config = Config::new(Attachment::Listen(address));
    config.name = Some(site.host.name.clone());
    config.metrics = site.spec.metrics.map(|_| (Ipv4Addr::LOCALHOST, 0).into());
    let tables = DataPlane::from(runtime);
    let open = || {
        switchsum_switch::Switch::with_backend(&config, program.capacity.clone(), tables)
            .map_err(io::Error::other)
    };
    let controller =
        namespace.within(open).inspect_err(|_| kill()).to("start bmv2's controller")?;
    let endpoints =
        Endpoints { address: Some(address.into()), metrics: controller.metrics_address() };
    let (name, stopper) = (site.host.name.clone(), controller.stopper());
    let task = tokio::task::spawn_local(async move {
        if let Err(error) = unblock(|| controller.run()).await {
            print_under(&name, &error.to_string()).await;
        }
        // A switch without its controller is no use, and its end is how the owner hears of this.
        kill();
    });
    Ok((endpoints, Process { child, controller: Some(Controller { stopper, task }) }))
}

fn plug_in(site: &Site<'_>, namespace: &Namespace, ports: &[&str]) -> io::Result<()> {
    let netlink = &namespace.netlink;
    let end = |name, mac| VethEnd { name, network: namespace.network.as_fd(), mac };
    let ends = [end(CONTROLLER, Some(site.host.mac())), end(CONTROLLER_PORT, None)];
    netlink.add_veth(ends, site.spec.link_mtu(), false)?;
    for name in [CONTROLLER, CONTROLLER_PORT] {
        namespace.within(|| ethtool::disable_checksum_offload(name))?;
        netlink.set_up(name)?;
    }
    // On a port with offloads, libpcap makes room for 64 KiB frames, and so holds only 32.
    namespace.within(|| ports.iter().try_for_each(|port| ethtool::disable_segmentation(port)))?;
    ports.iter().try_for_each(|port| netlink.disable_arp(port))?;
    netlink.add_address(CONTROLLER, site.host.address, PREFIX)?;
    [CONTROLLER, CONTROLLER_PORT].iter().try_for_each(|name| netlink.wait_until_running(name))
}

fn file_in_memory() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("bmv2", MemfdFlags::CLOEXEC)?.into())
}

/// Whether this build of bmv2 lists `option` in its help.
async fn has_option(site: &Site<'_>, option: &str) -> Result<bool> {
    let (help, theirs) = io::pipe().to("start bmv2")?;
    let mut command = Command::new(bmv2::simple_switch()?);
    command.arg("--help").stdin(Stdio::null()).stdout(theirs).stderr(Stdio::null());
    let spawned = site.children.spawn(command, site.namespace.clone(), Role::Switch);
    spawned.to("start simple_switch")?;
    Ok(unblock(|| io::read_to_string(help)).await.to("read bmv2's help")?.contains(option))
}

async fn command(site: &Site<'_>, program: &Program, ports: &[&str]) -> Result<Command> {
    // The program and the notification socket live in memory, so that a killed rack leaves no file.
    let mut json = file_in_memory().to("start bmv2")?;
    json.write_all(program.json.as_bytes()).to("start bmv2")?;
    let mut command = Command::new(bmv2::simple_switch()?);
    for (number, name) in ports.iter().enumerate() {
        command.arg("-i").arg(format!("{number}@{name}"));
    }
    command.args(["--thrift-port", &THRIFT.port().to_string(), "--log-level", "off"]);
    // Only a build with nanomsg has that socket.
    if has_option(site, NOTIFICATIONS).await? {
        command.args([NOTIFICATIONS, "inproc://unused"]);
    }
    command.arg("/proc/self/fd/0").stdin(json);
    Ok(command)
}

/// Every host of the rack, with the port that leads to it.
fn hosts(site: &Site<'_>, ports: &[&str]) -> Vec<Host> {
    let all = &site.topology.hosts;
    let locate = |host: &crate::topology::Host| {
        let mut way_up = std::iter::successors(Some(host), |host| host.parent.map(|up| &all[up]));
        let port = way_up.find_map(|host| ports.iter().position(|port| *port == host.name));
        let is_leaf = host.is_switch() && host.parent.is_some();
        let mac = if is_leaf { switchsum_switch::mac_of(host.address) } else { host.mac() };
        Host { address: host.address, mac, port: port.unwrap_or(0) as u16 }
    };
    all.iter().map(locate).collect()
}
