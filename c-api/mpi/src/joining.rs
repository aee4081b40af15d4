//! How the ranks of a communicator agree on a job, through MPI itself.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::{RngCore, TryRngCore};
use switchsum::{Config, Group, ProgressHook, Rendezvous};
use switchsum_protocol::limits::MAX_MESH_RANKS;

use crate::abi::{BYTE, COMM_WORLD, Handle, INT, MIN, Mpi, pmpi};
use crate::communicator::place;
use crate::report::say;
use crate::settings::Settings;

/// Bytes of the user's job name that leave room for a communicator's own part.
const NAME_BYTES: usize = 64;
/// Enough for a name, a host and two settings.
const PROPOSAL_BYTES: usize = 512;

pub struct Job {
    pub group: Group,
    /// Calls of fewer bytes are left to MPI.
    pub min_bytes: usize,
    pub is_fixed_point: bool,
    /// What its ranks are called in `MPI_COMM_WORLD`, if that differs.
    world_ranks: Option<Vec<c_int>>,
    /// It must outlive the group.
    _rendezvous: Option<Arc<Rendezvous>>,
}

impl Job {
    pub fn explain(&self, error: &switchsum::Error) -> String {
        match &self.world_ranks {
            Some(ranks) => {
                format!("{error} (this communicator's ranks are MPI_COMM_WORLD's {ranks:?})")
            }
            None => error.to_string(),
        }
    }
}

/// Joins the job of an intra-communicator, unless it is left to MPI. All its ranks get the same answer.
pub fn join(mpi: &Mpi, comm: Handle, has_room: bool) -> Result<Option<Job>, String> {
    let (rank, size) = place(comm);
    // Sums in rank order need connections between all ranks.
    if !(2..=MAX_MESH_RANKS).contains(&size) {
        return Ok(None);
    }
    let (world_rank, world_size) = place(mpi.constant(COMM_WORLD));
    let settings = Settings::read((rank, size), world_size);
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut hasher = DefaultHasher::new();
    host.hash(&mut hasher);
    let digest = hasher.finish() as c_int;
    let mut facts = vec![c_int::MAX; size];
    facts[rank] = world_rank as c_int;
    facts.extend([settings.is_ok().into(), has_room.into(), digest, !digest]);
    let mut world_ranks = least(mpi, comm, &facts);
    let facts = world_ranks.split_off(size);
    let Settings { mut config, min_bytes, is_fixed_point, has_timeout } =
        settings.map_err(|it| it.to_string())?;
    match facts[..2] {
        [0, _] => return Err("another rank's settings are invalid, and it says why".into()),
        [_, 0] => return Ok(None),
        _ => {}
    }
    let is_one_host = facts[2] == !facts[3];
    let mut proposal = String::new();
    let mut rendezvous = Ok(None);
    if rank == 0 {
        rendezvous = config.switch.is_none().then(|| open(&config, &host, is_one_host)).transpose();
        let stem = &config.job[..config.job.floor_char_boundary(NAME_BYTES)];
        let suffix = rand::rngs::OsRng.unwrap_err().next_u32();
        if let Ok(opened) = &rendezvous {
            let address = opened.as_ref().map_or("", |it| &it.1);
            proposal = format!("{min_bytes} {is_fixed_point} {address} {stem}/{suffix:08x}");
        }
    }
    let proposal = broadcast(mpi, comm, proposal);
    let rendezvous = rendezvous?.map(|it| it.0);
    let [min_bytes, is_fixed_point, address, job] = proposal.splitn(4, ' ').collect::<Vec<_>>()[..]
    else {
        return Err("the first rank cannot open a rendezvous, and it says why".into());
    };
    if address.is_empty() != config.switch.is_some() {
        return Err(
            "only some ranks have SWITCHSUM_SWITCH; pass it to all, as with mpirun's -x".into()
        );
    }
    (config.job, config.rendezvous) =
        (job.into(), Some(address.into()).filter(|_| !address.is_empty()));
    config.progress = Some(progress(comm, rank));
    config.notice = Some(Arc::new(move |warning| warn(rank, warning)));
    let mut group = Group::join(config).map_err(|it| it.to_string())?;
    // MPI lets a rank be late by any time.
    if !has_timeout {
        group.set_timeout(Duration::MAX);
    }
    let is_renumbered = !world_ranks.iter().copied().eq(0..size as c_int);
    Ok(Some(Job {
        group,
        min_bytes: min_bytes.parse().unwrap_or_default(),
        is_fixed_point: is_fixed_point == "true",
        world_ranks: is_renumbered.then_some(world_ranks),
        _rendezvous: rendezvous,
    }))
}

/// Every rank of every communicator would say that it has no switch. Once is enough.
fn warn(rank: usize, warning: &str) {
    static HAS_SAID: AtomicBool = AtomicBool::new(false);
    if !warning.contains("using the ring") || (rank == 0 && !HAS_SAID.swap(true, Ordering::Relaxed))
    {
        say(&format!("warning: switchsum: {warning}\n"));
    }
}

/// A rendezvous, and its address as the other ranks can reach it.
fn open(
    config: &Config,
    host: &str,
    is_one_host: bool,
) -> Result<(Arc<Rendezvous>, String), String> {
    let ip = if is_one_host { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    let chosen = config.source_address().map_err(|it| it.to_string())?;
    let rendezvous =
        Rendezvous::on_free_port(chosen.unwrap_or(ip), config).map_err(|it| it.to_string())?;
    let facing_master = || {
        let probe = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
        // This sends nothing: it only asks the routing table.
        probe.connect(config.controller_address().ok()??.resolve().ok()?).ok()?;
        Some(probe.local_addr().ok()?.ip()).filter(|it| !it.is_loopback())
    };
    let known = chosen.or(is_one_host.then_some(ip)).map(Into::into).or_else(facing_master);
    let address =
        format!("{}:{}", known.map_or(host.into(), |it| it.to_string()), rendezvous.port());
    Ok((rendezvous, address))
}

/// The least of each of the ranks' `values`.
fn least(mpi: &Mpi, comm: Handle, values: &[c_int]) -> Vec<c_int> {
    let mut least = values.to_vec();
    // SAFETY: both buffers have that many `int`s.
    unsafe {
        pmpi!(Allreduce(
            values.as_ptr() => *const c_int, least.as_mut_ptr() => *mut c_int,
            values.len() as c_int => c_int, mpi.constant(INT) => Handle, mpi.constant(MIN) => Handle,
            comm => Handle
        ))
    };
    least
}

/// The first rank's `text`.
fn broadcast(mpi: &Mpi, comm: Handle, text: String) -> String {
    let mut bytes = text.into_bytes();
    bytes.resize(PROPOSAL_BYTES, 0);
    // SAFETY: the buffer has that many bytes.
    unsafe {
        pmpi!(Bcast(
            bytes.as_mut_ptr() => *mut u8, PROPOSAL_BYTES as c_int => c_int,
            mpi.constant(BYTE) => Handle, 0 => c_int, comm => Handle
        ))
    };
    String::from_utf8_lossy(&bytes).trim_end_matches('\0').into()
}

/// Moves MPI's own messages along, by asking for one that never comes: from this rank itself, with the
/// highest tag that every MPI allows. MPICH moves nothing for a communicator of one rank.
fn progress(comm: Handle, rank: usize) -> ProgressHook {
    Arc::new(move || {
        let mut status = [0u64; 8];
        // SAFETY: it writes an `int`, and at most an `MPI_Status`, which is smaller than ours.
        unsafe {
            pmpi!(Iprobe(
                rank as c_int => c_int, 32767 => c_int, comm => Handle, &mut 0 => *mut c_int,
                status.as_mut_ptr() => *mut u64
            ))
        };
    })
}
