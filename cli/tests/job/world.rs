//! Jobs whose ranks are threads of the test, and the values that they sum.

use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use switchsum::{Algorithm, Config, DataType, Group, bf16, f16};
use switchsum_switch::{Attachment, Stopper, Switch};

/// A switch on loopback, stopped when this is dropped.
pub struct LocalSwitch {
    pub address: String,
    stopper: Stopper,
}

impl LocalSwitch {
    pub fn with_memory(memory: usize) -> Self {
        let (sender, started) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let listen = Attachment::Listen(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));
            let mut config = switchsum_switch::Config::new(listen);
            config.memory = memory;
            let switch = Switch::open(&config).unwrap();
            sender
                .send(Self { address: switch.address().to_string(), stopper: switch.stopper() })
                .unwrap();
            switch.run().unwrap();
        });
        started.recv().unwrap()
    }

    pub fn new() -> Self {
        Self::with_memory(switchsum_switch::DEFAULT_MEMORY)
    }

    pub fn config(&self, world: usize) -> Config {
        let mut config = patient(world);
        config.switch = Some(self.address.clone());
        config
    }
}

impl Drop for LocalSwitch {
    fn drop(&mut self) {
        self.stopper.stop();
    }
}

/// Its ranks share no memory, as if on hosts of their own.
pub fn patient(world: usize) -> Config {
    let mut config = Config::new(0, world);
    (config.job, config.shm) = ("test".into(), false);
    config.timeout = Duration::from_secs(60);
    config.notice = Some(Arc::new(|_| {}));
    config
}

/// A loopback address at which nothing listens. Its IP is not the one that connections come from,
/// so none of them takes the port meanwhile.
pub fn free_address() -> String {
    TcpListener::bind("127.0.0.77:0").unwrap().local_addr().unwrap().to_string()
}

pub fn direct_config(world: usize) -> Config {
    let mut config = patient(world);
    config.rendezvous = Some(free_address());
    config
}

pub fn ring_config(world: usize) -> Config {
    let mut config = direct_config(world);
    config.algorithm = Algorithm::Ring;
    config
}

/// The warnings of all ranks that have a configuration.
#[derive(Clone, Default)]
pub struct Notices(Arc<Mutex<Vec<String>>>);

impl Notices {
    pub fn of(config: &mut Config) -> Self {
        let notices = Self::default();
        let heard = notices.clone();
        config.notice = Some(Arc::new(move |notice| heard.0.lock().unwrap().push(notice.into())));
        notices
    }

    pub fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

/// Runs `body` with each rank's configuration, and returns the results in rank order.
pub fn each_rank<T: Send>(config: &Config, body: impl Fn(Config) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let spawn = |rank| {
            let (mut config, body) = (config.clone(), &body);
            config.rank = rank;
            scope.spawn(move || body(config))
        };
        let threads: Vec<_> = (0..config.world_size).map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

pub fn job<T: Send>(config: &Config, body: impl Fn(&mut Group) -> T + Sync) -> Vec<T> {
    each_rank(config, |config| body(&mut Group::join(config).unwrap()))
}

/// Runs `body` as a job on a switch with a small pool, as one on a ring, and as one that goes direct.
pub fn on_every_path(world: usize, body: impl Fn(&mut Group) + Sync) {
    let switch = LocalSwitch::new();
    let mut config = switch.config(world);
    (config.slots, config.lanes) = (Some(20), Some(100));
    job(&config, &body);
    job(&ring_config(world), &body);
    job(&direct_config(world), &body);
}

fn noise(rank: usize, index: usize) -> u64 {
    let x =
        ((rank as u64) << 40 | index as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (x ^ (x >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 1
}

/// A value of either sign whose magnitude changes from block to block, and by 2⁸ within one.
pub fn gradient(rank: usize, index: usize) -> f32 {
    let noise = noise(rank, index);
    let exponent = 100 + (index / 256 % 40) as u32 + (noise >> 40) as u32 % 8;
    f32::from_bits((noise >> 20) as u32 & 0x807f_ffff | exponent << 23)
}

pub fn gradients(rank: usize, count: usize) -> Vec<f32> {
    (0..count).map(|index| gradient(rank, index)).collect()
}

/// Checks a sum of [`gradients`] against the promised bound on the true sum.
#[track_caller]
pub fn assert_is_sum(sums: &[f32], world: usize) {
    for (block, sums) in sums.chunks(256).enumerate() {
        let (mut exact, mut largest) = ([0f64; 256], 0f64);
        for rank in 0..world {
            for (offset, exact) in exact[..sums.len()].iter_mut().enumerate() {
                let value = f64::from(gradient(rank, block * 256 + offset));
                *exact += value;
                largest = largest.max(value.abs());
            }
        }
        let bound = (world * world) as f64 * largest / f64::from(1 << 29);
        for (&sum, exact) in sums.iter().zip(exact) {
            let rounding = exact.abs() / f64::from(1 << 24);
            assert!(
                (f64::from(sum) - exact).abs() <= bound + rounding,
                "block {block}: {sum} for {exact}"
            );
        }
    }
}

/// Elements of any type. Floats are finite, but for a few NaNs and infinities in one stretch.
pub fn elements(data_type: DataType, rank: usize, count: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for index in 0..count {
        let value = match (index, noise(rank, index) % 16) {
            (30_000..30_300, 0) => f32::NAN,
            (30_000..30_300, 1) => f32::INFINITY,
            (30_000..30_300, 2) => f32::NEG_INFINITY,
            _ => gradient(rank, index),
        };
        match data_type {
            DataType::F32 => bytes.extend(value.to_ne_bytes()),
            DataType::F16 => bytes.extend(f16::from_f32(value).to_ne_bytes()),
            DataType::Bf16 => bytes.extend(bf16::from_f32(value).to_ne_bytes()),
            DataType::F64 => bytes.extend((f64::from(value) * 1.1).to_ne_bytes()),
            DataType::Bool => bytes.push(u8::from(value > 0.0)),
            // Few upper halves, so that ranks tie on them.
            DataType::I64 => bytes.extend(
                (noise(rank, index) as i64 & 0x1_ffff_ffff ^ -(index as i64 % 2)).to_ne_bytes(),
            ),
            _ => bytes.extend(&(noise(rank, index) >> 24).to_le_bytes()[..data_type.size()]),
        }
    }
    bytes
}

/// FNV-1a over the bits, to compare results between processes.
pub fn fingerprint(values: &[f32]) -> u64 {
    values.iter().fold(0xcbf2_9ce4_8422_2325, |hash, it| {
        (hash ^ u64::from(it.to_bits())).wrapping_mul(0x100_0000_01b3)
    })
}
