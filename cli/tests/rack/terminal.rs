//! Job control, as a user meets it: `run` under an interactive shell on a pseudo-terminal.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use switchsum::{Config, Group, Op};

use crate::support::{Background, Marker, SWITCHSUM, eventually, rank};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
/// Rank 0 reports two lines of its terminal. Rank 1 lasts as long, in a child with its own session.
const READER: &str = r#"if [ $RANK = 1 ]; then exec setsid -w sh -c 'until [ -e done ]; do sleep 0.1; done'; fi
    [ -t 0 ] && echo rank 0 has a terminal
    for turn in 1 2; do read line; echo "rank 0 read <$line>"; done; touch done"#;

/// bash on a pseudo-terminal, in a directory of its own. `$SCRIPT` holds a script for ranks.
struct Terminal {
    child: Child,
    output: Receiver<Vec<u8>>,
    unread: String,
    marker: Marker,
    directory: tempfile::TempDir,
}

impl Terminal {
    fn open(script: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new("script");
        command.args(["-qc", "exec bash --norc --noediting -ib", "/dev/null"]);
        command.envs([
            ("SWITCHSUM", SWITCHSUM),
            ("SCRIPT", script),
            ("HISTFILE", ""),
            ("LC_ALL", "C"),
        ]);
        command.current_dir(&directory).stdin(Stdio::piped()).stdout(Stdio::piped());
        let marker = Marker::on(&mut command);
        let mut child = command.spawn().expect("util-linux's `script` makes the terminal");
        let ((sender, output), mut screen) = (channel(), child.stdout.take().unwrap());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut bytes) {
                let _ = sender.send(bytes[..length].to_vec());
            }
        });
        Self { child, output, unread: String::new(), marker, directory }
    }

    fn send(&mut self, keys: &str) {
        self.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text`, and returns what came before it.
    #[track_caller]
    fn expect(&mut self, text: &str) -> String {
        loop {
            if let Some((before, after)) = self.unread.clone().split_once(text) {
                self.unread = after.into();
                return before.into();
            }
            match self.output.recv_timeout(Duration::from_secs(60)) {
                Ok(bytes) => self.unread += &String::from_utf8_lossy(&bytes),
                Err(_) => panic!("no {text:?} in:\n{}", self.unread),
            }
        }
    }

    #[track_caller]
    fn assert_the_shell_gets_input(&mut self) {
        self.send("echo shell $((6 * 7))\n");
        assert!(!self.expect("shell 42").contains("rank 0 read"));
    }

    /// Every process but the terminal's own two.
    fn job(&self) -> Vec<Pid> {
        let all = self.marker.processes().into_iter();
        all.filter(|(_, command)| !command.contains("bash --norc")).map(|(pid, _)| pid).collect()
    }

    #[track_caller]
    fn expect_all_to_stop(&mut self) {
        self.expect("Stopped");
        assert!(self.job().len() >= 5, "run, its init, a switch and two ranks are there");
        eventually("all are stopped", || !self.job().into_iter().any(runs));
    }

    fn resume(&mut self) {
        self.send("fg; echo status $?.\n");
        eventually("all run", || !self.job().into_iter().any(|pid| state(pid) == Some('T')));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        for (pid, _) in self.marker.processes() {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        let _ = self.child.wait();
    }
}

fn state(pid: Pid) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

/// A shell whose child is stopped between `vfork` and `exec` waits in state D, and does not run either.
fn runs(pid: Pid) -> bool {
    matches!(state(pid), Some('R' | 'S'))
}

#[test]
fn ctrl_z_stops_the_rack_and_rank_0_reads_only_in_the_foreground() {
    let mut terminal = Terminal::open(READER);
    terminal.send("$SWITCHSUM run -n 2 -- sh -c \"$SCRIPT\"\n");
    terminal.expect("rank 0 has a terminal");
    terminal.send("one\n");
    terminal.expect("rank 0 read <one>");
    terminal.send(CTRL_Z);
    terminal.expect_all_to_stop();
    terminal.assert_the_shell_gets_input();
    // As any job does that reads from the background, it stops again.
    terminal.send("bg\n");
    terminal.expect_all_to_stop();
    terminal.assert_the_shell_gets_input();
    terminal.resume();
    terminal.send("two\n");
    terminal.expect("rank 0 read <two>");
    terminal.expect("status 0.");
}

#[test]
fn a_rack_started_in_the_background_runs_until_rank_0_reads() {
    let mut terminal = Terminal::open(&format!("until [ -e go ]; do sleep 0.1; done; {READER}"));
    terminal.send("$SWITCHSUM run -n 2 -- sh -c \"$SCRIPT\" &\n");
    terminal.expect("is up");
    terminal.assert_the_shell_gets_input();
    terminal.send("touch go\n");
    terminal.expect_all_to_stop();
    terminal.assert_the_shell_gets_input();
    terminal.resume();
    terminal.send("one\ntwo\n");
    terminal.expect("rank 0 read <two>");
    terminal.expect("status 0.");
}

#[test]
fn ctrl_c_and_a_signal_to_run_alone_reach_each_rank_once() {
    let counter = "trap 'echo $RANK >> caught' INT; touch up$RANK; \
                   until grep -qs $RANK caught; do sleep 0.1; done; sleep 1";
    for by_key in [true, false] {
        let mut terminal = Terminal::open(counter);
        terminal.send("$SWITCHSUM run -n 2 -- sh -c \"$SCRIPT\"; echo status $?.\n");
        terminal.expect("rack ");
        let run = Pid::from_raw(terminal.expect(" is up").parse().unwrap()).unwrap();
        let directory = terminal.directory.path().to_owned();
        eventually("both are up", || ["up0", "up1"].iter().all(|it| directory.join(it).exists()));
        match by_key {
            true => terminal.send(CTRL_C),
            false => rustix::process::kill_process(run, Signal::INT).unwrap(),
        }
        terminal.expect("status 130.");
        let caught = std::fs::read_to_string(directory.join("caught")).unwrap();
        assert!(["0\n1\n", "1\n0\n"].contains(&caught.as_str()), "{caught:?}");
    }
}

#[test]
fn a_job_outlives_a_stop_longer_than_the_heartbeat_timeout() {
    if let Some(rank) = rank() {
        let mut group = Group::join(Config::from_env().unwrap()).unwrap();
        let mut sum = vec![0i32; 100_000];
        println!("rank {rank} sums");
        while sum[0] == 0 {
            sum.fill(1);
            sum[0] = Path::new("done").exists().into();
            group.all_reduce(&mut sum, Op::Sum).unwrap();
            assert!(sum[1..].iter().all(|&lane| lane == 2));
        }
        return;
    }
    let mut terminal = Terminal::open(std::env::current_exe().unwrap().to_str().unwrap());
    let test = std::thread::current().name().unwrap().to_owned();
    terminal.send("RACK_TEST_RANKS=1 $SWITCHSUM run -n 2 --racks 2 --algorithm switch ");
    terminal.send(&format!("-- \"$SCRIPT\" --exact {test} --nocapture\n"));
    terminal.expect(" sums");
    terminal.expect(" sums");
    terminal.send(CTRL_Z);
    terminal.expect_all_to_stop();
    std::thread::sleep(Duration::from_secs(8));
    terminal.send("touch done; fg; echo status $?.\n");
    terminal.expect("status 0.");
}

#[test]
fn exec_stops_with_its_command() {
    let rack = Background::idle(1, "");
    let mut terminal = Terminal::open(r#"echo reading; read line; echo "rank 0 read <$line>""#);
    terminal.send(&format!("$SWITCHSUM exec --rack {} rank0 -- sh -c \"$SCRIPT\"\n", rack.id()));
    terminal.expect("reading");
    terminal.send(CTRL_Z);
    terminal.expect("Stopped");
    eventually("both are stopped", || !terminal.job().into_iter().any(runs));
    terminal.assert_the_shell_gets_input();
    terminal.resume();
    terminal.send("one\n");
    terminal.expect("rank 0 read <one>");
}

#[test]
fn a_stopped_run_that_is_killed_leaves_nothing() {
    let mut terminal = Terminal::open(READER);
    terminal.send("$SWITCHSUM run -n 2 -- sh -c \"$SCRIPT\"\n");
    terminal.expect("rank 0 has a terminal");
    terminal.send(CTRL_Z);
    terminal.expect_all_to_stop();
    terminal.send("kill -9 $(jobs -p)\n");
    eventually("nothing is left", || terminal.job().is_empty());
}
