"""Runs a command as every rank of a Mininet network whose switch is bmv2.

    p4c-bm2-ss -o switchsum.json p4/bmv2/switchsum.p4
    sudo python3 examples/mininet_bmv2.py switchsum.json switchsum bench --size 64K

It needs `simple_switch` and `switchsum` on root's PATH.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from mininet.net import Mininet
from mininet.node import Switch

THRIFT_PORT = 9090
CONTROLLER = "10.0.0.254"


class Bmv2(Switch):  # type: ignore[misc]
    """A `simple_switch` that runs the compiled program `program`."""

    def start(self, controllers: list[Any]) -> None:
        command = ["simple_switch", "--thrift-port", str(THRIFT_PORT), "--log-level", "off"]
        for port, interface in self.intfs.items():
            if interface.name != "lo":
                command += ["-i", f"{port}@{interface.name}"]
        command.append(self.params["program"])
        self.process = self.popen(command, stdout=subprocess.DEVNULL, stderr=None)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", THRIFT_PORT)) == 0:
                    return
            time.sleep(0.1)
        sys.exit("simple_switch ended as it started")

    def stop(self, deleteIntfs: bool = True) -> None:
        if hasattr(self, "process"):
            self.process.terminate()
            self.process.wait()
        super().stop(deleteIntfs)


def run(net: Mininet, program: Path, ranks: int, command: list[str], hosts_file: Path) -> int:
    switch = net.addSwitch("s1", program=str(program))
    hosts = [net.addHost(f"h{rank + 1}") for rank in range(ranks)]
    # The controller must also reach the Thrift port, so it shares the switch's namespace.
    controller = net.addHost("c1", ip=f"{CONTROLLER}/8", inNamespace=False)
    links = [net.addLink(host, switch) for host in [*hosts, controller]]
    net.start()

    lines = []
    for link in links:
        # bmv2 forwards frames as they are, so hosts must finish their checksums and segments.
        for end in (link.intf1, link.intf2):
            end.cmd("ethtool", "--offload", end.name, "tx", "off", "gso", "off", "gro", "off")
        # Otherwise the switch's ports would answer for the controller's address.
        link.intf2.cmd("ip", "link", "set", link.intf2.name, "arp", "off")
        lines.append(f"{link.intf1.IP()} {link.intf1.MAC()} {switch.ports[link.intf2]}\n")
    hosts_file.write_text("".join(lines))

    flags = [
        "--bmv2",
        f"127.0.0.1:{THRIFT_PORT}",
        "--listen",
        CONTROLLER,
        "--hosts",
        str(hosts_file),
    ]
    with subprocess.Popen(["switchsum", "switch", *flags], stdout=subprocess.PIPE) as control:
        try:
            # It prints a line once it is ready.
            if not control.stdout or not control.stdout.readline():
                return 1
            job = os.environ | {
                "SWITCHSUM_SWITCH": CONTROLLER,
                "SWITCHSUM_ALGORITHM": "switch",
                "SWITCHSUM_JOB": "mininet",
                "WORLD_SIZE": str(ranks),
            }
            started = [
                host.popen(command, env=job | {"RANK": str(rank)}, stdout=None, stderr=None)
                for rank, host in enumerate(hosts)
            ]
            failed = [process.wait() != 0 for process in started]
            subprocess.run(["switchsum", "status", "--switch", CONTROLLER], check=True)
            return int(any(failed))
        finally:
            control.terminate()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-n", type=int, default=4, help="the number of ranks; default 4")
    parser.add_argument("program", type=Path, help="the compiled P4 program")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="what each rank runs")
    args = parser.parse_args()
    if not args.command:
        parser.error("give the command that each rank runs")
    net = Mininet(switch=Bmv2, controller=None)
    try:
        with tempfile.TemporaryDirectory() as folder:
            return run(net, args.program, args.n, args.command, Path(folder, "hosts.txt"))
    finally:
        net.stop()


if __name__ == "__main__":
    sys.exit(main())
