//! Asks a switch for its status, or to cancel a job. Each takes a new connection to the switch.
//!
//! ```no_run
//! let switch = std::net::TcpStream::connect("10.0.0.254:7786")?;
//! for job in switchsum::admin::status(switch)?.jobs {
//!     println!("{} waits for {:?}", job.status.name, job.status.waiting_for);
//! }
//! # Ok::<(), std::io::Error>(())
//! ```

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use sha2::{Digest, Sha256};
use switchsum_protocol::control::{
    Cancel, Decoder, FromController, Reply, Report, Request, ToController, encode,
};
use switchsum_protocol::limits::{HEARTBEAT_TIMEOUT, MAX_REPLY_BYTES};
use switchsum_protocol::wire::VERSION;

/// The state of the whole tree that the switch is part of.
pub fn status(switch: TcpStream) -> io::Result<Report> {
    let FromController::Status(mut report) =
        ask(switch, Request::Status { version: VERSION }.into())?
    else {
        return Err(io::Error::other("it is shutting down"));
    };
    // A switch that names no path has only the switch and the ring.
    for job in report.jobs.iter_mut().filter(|job| job.path.is_none()) {
        job.path = job.status.algorithm.map(|it| it.to_string());
    }
    Ok(report)
}

/// Ends the job named `job`. One that has a key takes that `key`, or the switch's `admin_key`.
pub fn cancel(
    switch: TcpStream,
    job: &str,
    key: Option<&str>,
    admin_key: Option<&str>,
) -> io::Result<()> {
    let mut cancel = Cancel::new(job, std::process::id());
    cancel.key = key.map(|key| key_digest(job, key));
    cancel.admin_key = admin_key.map(admin_key_digest);
    match ask(switch, ToController::Cancel { version: VERSION, cancel })? {
        FromController::Status(_) => Err(io::Error::new(
            ErrorKind::Unsupported,
            "the switch, or one above it, is too old to cancel jobs; upgrade it, or end the job's \
             processes",
        )),
        _ => Ok(()),
    }
}

/// What stands for a job's key on the wire.
pub(crate) fn key_digest(job: &str, key: &str) -> String {
    let digest = Sha256::new().chain_update(job).chain_update([0]).chain_update(key).finalize();
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What stands for a switch's admin key on the wire.
pub fn admin_key_digest(key: &str) -> String {
    // No job has an empty name.
    key_digest("", key)
}

/// Gives the status or the `Bye` that answers `request`. A refusal is an error.
fn ask(mut switch: TcpStream, request: ToController) -> io::Result<FromController> {
    switch.write_all(&encode(&request))?;
    let (end, mut decoder) = (Instant::now() + HEARTBEAT_TIMEOUT, Decoder::new(MAX_REPLY_BYTES));
    let mut buffer = [0; 16 << 10];
    loop {
        let reply = decoder.next();
        match reply
            .map_err(|why| io::Error::other(format!("it is not a switchsum switch: {why}")))?
        {
            Some(answer @ (FromController::Status(_) | FromController::Released(Reply::Bye))) => {
                return Ok(answer);
            }
            Some(FromController::Released(Reply::Refused(failure))) => {
                return Err(io::Error::other(failure.printable().message));
            }
            Some(_) => continue,
            None => {}
        }
        let left = end.saturating_duration_since(Instant::now());
        if left.is_zero() {
            let message = format!("it did not answer within {} s", HEARTBEAT_TIMEOUT.as_secs());
            return Err(io::Error::new(ErrorKind::TimedOut, message));
        }
        switch.set_read_timeout(Some(left))?;
        match switch.read(&mut buffer) {
            Ok(0) => return Err(io::Error::other("it closed the connection")),
            Ok(length) => decoder.push(&buffer[..length]),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
    }
}
