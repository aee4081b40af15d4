//! The library's calls, on every path.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use switchsum::{
    Algorithm, Config, DataType, ErrorKind, Group, Op, Operation, Reduction, Tensor, f16,
};
use switchsum_protocol::number::reduce_gathered;

use crate::world::{
    LocalSwitch, assert_is_sum, direct_config, each_rank, elements, fingerprint, gradients, job,
    on_every_path, ring_config,
};

#[test]
fn every_type_and_operation_gives_the_bits_of_a_local_reduction() {
    on_every_path(3, |group| {
        for &data_type in DataType::ALL {
            for count in [0, 1, 700, 1024, 1025, 60_001] {
                let gathered: Vec<_> =
                    (0..3).map(|rank| elements(data_type, rank, count)).collect();
                let reductions = Op::ALL.iter().map(|&op| op.into()).chain([Op::Sum.precise()]);
                for reduction in
                    reductions.filter(|it: &Reduction| it.op != Op::Avg || data_type.is_float())
                {
                    let mut data = gathered[group.rank()].clone();
                    let mut expected = vec![0; data.len()];
                    let due = Reduction::new(reduction.op, reduction.precise || count <= 1024);
                    reduce_gathered(data_type, due, 3, &gathered.concat(), &mut expected);
                    group.all_reduce_bytes(&mut data, data_type, reduction).unwrap();
                    assert!(
                        data == expected,
                        "{count} x {data_type}, {reduction:?}, {:?}",
                        group.info()
                    );
                }
            }
        }
    });
}

#[test]
fn the_promised_corner_cases_hold_in_small_and_large_calls() {
    on_every_path(2, |group| {
        let rank = group.rank();
        for count in [4, 50_000] {
            let padded =
                |values: [[f32; 4]; 2]| [&values[rank][..], &vec![1.0; count - 4]].concat();
            let mut sums = padded([
                [f32::INFINITY, f32::INFINITY, -0.0, 1.5],
                [-1.0, f32::NEG_INFINITY, -0.0, 2.0],
            ]);
            group.all_reduce(&mut sums, Op::Sum).unwrap();
            assert_eq!(
                [0, 1, 2, 3].map(|it| sums[it].to_bits()),
                [0x7f80_0000, 0x7fc0_0000, 0, 0x4060_0000]
            );

            let mut precise = padded([[1e4, 1e-8, 0.0, 0.0]; 2]);
            group.all_reduce(&mut precise, Op::Sum.precise()).unwrap();
            assert_eq!(precise[..2], [2e4, 2e-8]);

            let mut halves = vec![f16::from_f32(60000.0); count];
            group.all_reduce(&mut halves, Op::Avg).unwrap();
            assert_eq!(halves, vec![f16::from_f32(60000.0); count]);

            let mut longs = vec![i64::MAX; count];
            group.all_reduce(&mut longs, Op::Sum).unwrap();
            assert_eq!(longs, vec![-2; count]);

            let mut flags = vec![rank == 1; count];
            group.all_reduce(&mut flags, Op::Sum).unwrap();
            assert_eq!(flags, vec![true; count]);
        }
    });
}

#[test]
fn a_short_tensor_keeps_a_small_element_beside_a_large_one() {
    on_every_path(2, |group| {
        for (count, first) in [(2, 0.002), (1024, 0.002), (1025, 0.0)] {
            let mut metrics = vec![1e7f32; count];
            metrics[0] = 0.001;
            group.all_reduce(&mut metrics, Op::Sum).unwrap();
            assert_eq!(metrics[..2], [first, 2e7]);
        }
    });
}

/// Part of a buffer that other tensors have too, as views of one array do in Python.
struct View(*mut i32, usize);

// SAFETY: the test leaves the buffer alone until every call on it has ended.
#[allow(unsafe_code)]
unsafe impl Send for View {}

impl Tensor for View {
    fn input(&mut self) -> &[u8] {
        self.output()
    }

    #[allow(unsafe_code)]
    fn output(&mut self) -> &mut [u8] {
        // SAFETY: the buffer outlives its views, and the library has one view's bytes at a time.
        unsafe { std::slice::from_raw_parts_mut(self.0.cast(), self.1 * size_of::<i32>()) }
    }
}

#[test]
fn queued_calls_that_share_memory_run_one_after_the_other() {
    on_every_path(2, |group| {
        const PART: usize = 30_000;
        let mut buffer = vec![1; 3 * PART];
        let start = buffer.as_mut_ptr();
        let view =
            |first: usize, parts: usize| View(start.wrapping_add(first * PART), parts * PART);
        let sum = Operation::AllReduce(Op::Sum.into());
        let handles =
            [view(0, 2), view(1, 2), view(0, 1)].map(|it| group.call_async(sum, DataType::I32, it));
        group.call(sum, DataType::I32, &mut view(0, 3)).unwrap();
        assert!(handles.into_iter().all(|it| it.wait().is_ok()));
        assert!(buffer == [[8; PART], [8; PART], [4; PART]].concat());
    });
}

#[test]
fn a_64_bit_max_spans_many_segments() {
    let value = |rank: usize, index: usize| {
        (index as i64 - 1_100_000) * 3_000_000_019 + ((index + rank) % 2) as i64
    };
    job(&ring_config(2), |group| {
        let mut data: Vec<i64> = (0..2_200_000).map(|index| value(group.rank(), index)).collect();
        group.all_reduce(&mut data, Op::Max).unwrap();
        assert!(
            data.iter().enumerate().all(|(index, &it)| it == value(0, index).max(value(1, index)))
        );
    });
}

#[test]
fn reduce_and_reduce_scatter_give_their_part_of_the_all_reduce() {
    on_every_path(3, |group| {
        let rank = group.rank();
        for share in [0, 1, 100, 20_001] {
            let input = gradients(rank, 3 * share);
            let mut whole = input.clone();
            group.all_reduce(&mut whole, Op::Sum).unwrap();
            assert_is_sum(&whole, 3);

            let mut reduced = input.clone();
            group.reduce(&mut reduced, Op::Sum, 1).unwrap();
            assert!(reduced == *if rank == 1 { &whole } else { &input });

            let mut part = vec![0.0; share];
            group.reduce_scatter(&input, &mut part, Op::Sum).unwrap();
            assert!(part == whole[rank * share..][..share]);

            let longs: Vec<i64> =
                (0..3 * share).map(|index| (index as i64) << 31 | rank as i64).collect();
            let mut least = vec![0; share];
            group.reduce_scatter(&longs, &mut least, Op::Min).unwrap();
            assert!(
                least
                    .into_iter()
                    .eq((rank * share..(rank + 1) * share).map(|index| (index as i64) << 31))
            );
        }
    });
}

#[test]
fn broadcast_and_all_gather_keep_every_bit() {
    on_every_path(3, |group| {
        for count in [0, 1, 3, 401, 100_003] {
            let of = |rank| elements(DataType::U8, rank, count);
            let mut data = of(group.rank());
            let mut all = vec![0; 3 * count];
            group.all_gather(&data, &mut all).unwrap();
            assert!(all == [of(0), of(1), of(2)].concat());
            group.broadcast(&mut data, 2).unwrap();
            assert!(data == of(2));
        }
        let mut odd_nan = [f32::from_bits(0xffa0_0001 * u32::from(group.rank() == 0))];
        group.broadcast(&mut odd_nan, 0).unwrap();
        assert_eq!(odd_nan[0].to_bits(), 0xffa0_0001);
    });
}

#[test]
fn barrier_waits_for_the_last_rank() {
    let arrived = [(); 3].map(|()| AtomicBool::new(false));
    on_every_path(3, |group| {
        let arrived = &arrived[group.info().path as usize];
        if group.rank() == 2 {
            std::thread::sleep(Duration::from_millis(200));
            arrived.store(true, Ordering::SeqCst);
        }
        group.barrier().unwrap();
        assert!(arrived.load(Ordering::SeqCst));
    });
}

#[test]
fn chunk_size_pool_and_algorithm_change_no_bit() {
    let switch = LocalSwitch::new();
    let pools = [(2, 4), (3, 33), (64, 256), (500, 2232)].map(|(slots, lanes)| {
        let mut config = switch.config(4);
        (config.slots, config.lanes) = (Some(slots), Some(lanes));
        config
    });
    let sum = |group: &mut Group| {
        [300, 20_000].map(|count| {
            let mut data = gradients(group.rank(), count);
            group.all_reduce(&mut data, Op::Sum).unwrap();
            assert_is_sum(&data, 4);
            fingerprint(&data)
        })
    };
    let on_ring = job(&ring_config(4), sum);
    assert_eq!(on_ring, [on_ring[0]; 4]);
    for config in pools.into_iter().chain([direct_config(4)]) {
        assert_eq!(job(&config, sum), on_ring, "{config:?}");
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) = (Waker::from(Arc::new(Unpark(std::thread::current()))), pin!(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}

#[test]
fn background_calls_mix_with_blocking_ones_and_can_be_awaited() {
    on_every_path(3, |group| {
        let rank = group.rank();
        let counts = [70_000, 0, 5, 300, 90_000, 1, 40_000];
        // Whether a call blocks is each rank's own business.
        if rank == 0 {
            for count in counts {
                group.all_reduce(&mut gradients(0, count), Op::Sum).unwrap();
            }
        } else {
            let handles =
                counts.map(|count| group.all_reduce_async(gradients(rank, count), Op::Sum));
            handles.into_iter().rev().for_each(|handle| assert_is_sum(&handle.wait().unwrap(), 3));
        }
        let own = rank as i32;
        let reduced = group.reduce_async(vec![own; 2], Op::Sum, 0);
        let scattered = group.reduce_scatter_async([own, 10, 20], [0], Op::Sum);
        let broadcast = group.broadcast_async([own], 1);
        drop(group.barrier_async());
        let gathered = group.all_gather_async([own], vec![0; 3]);
        group.barrier().unwrap();
        assert!(gathered.is_finished());
        block_on(async {
            assert_eq!(reduced.await.unwrap(), [[3, 1, 2][rank]; 2]);
            assert_eq!(scattered.await.unwrap().1, [[3, 30, 60][rank]]);
            assert_eq!(broadcast.await.unwrap(), [1]);
            assert_eq!(gathered.await.unwrap().1, [0, 1, 2]);
            assert_eq!(group.all_reduce_async([1u8], Op::Sum).await.unwrap(), [3]);
        });
    });
}

#[test]
fn a_world_of_one_needs_no_network() {
    let mut config = Config::new(0, 1);
    config.algorithm = Algorithm::Ring;
    let mut group = Group::join(config).unwrap();
    let mut data = gradients(0, 3_000_000);
    group.all_reduce(&mut data, Op::Sum).unwrap();
    assert_is_sum(&data, 1);
}

#[test]
fn invalid_arguments_break_the_group_on_every_rank() {
    type Mistake = fn(&mut Group) -> switchsum::Result<()>;
    let mistakes: [(Mistake, &str); 4] = [
        (|group| group.all_reduce(&mut [1], Op::Avg), "avg needs a float type, not i32"),
        (
            |group| group.broadcast_async([1], 2).wait().map(drop),
            "the root is 2, and must be from 0 to 1",
        ),
        (
            |group| group.all_gather(&[1], &mut [0; 3]),
            "the output must be world size times the input",
        ),
        (
            |group| group.all_reduce_bytes(&mut [0; 3], DataType::F16, Op::Sum),
            "3 bytes are not a whole number",
        ),
    ];
    for (mistake, words) in mistakes {
        on_every_path(2, |group| {
            let error =
                if group.rank() == 1 { mistake(group) } else { group.barrier() }.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Argument);
            assert!(error.to_string().contains(words), "{error}");
            assert_eq!(error.to_string().contains("rank 1 gave up"), group.rank() == 0, "{error}");
            for later in [group.barrier(), group.barrier_async().wait()] {
                let later = later.unwrap_err().to_string();
                assert!(
                    later.contains("broke in an earlier call") && later.contains(words),
                    "{later}"
                );
            }
        });
    }
}

#[test]
fn the_interrupt_hook_stops_a_blocked_call_a_handle_and_a_join() {
    let switch = LocalSwitch::new();
    for blocked in ["call", "handle", "join"] {
        let mut config = switch.config(2);
        config.job = blocked.into();
        let is_done = AtomicBool::new(false);
        each_rank(&config, |mut config| {
            if config.rank == 1 {
                let _group = (blocked != "join").then(|| Group::join(config).unwrap());
                return crate::support::eventually("rank 0 stops", || {
                    is_done.load(Ordering::SeqCst)
                });
            }
            let pressed = Instant::now() + Duration::from_secs(1);
            config.interrupt = Some(Arc::new(move || Instant::now() >= pressed));
            let outcome = Group::join(config).and_then(|mut group| match blocked {
                "call" => group.barrier(),
                _ => group.barrier_async().wait(),
            });
            is_done.store(true, Ordering::SeqCst);
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Interrupted);
        });
    }
}

#[test]
fn a_hook_that_panics_breaks_the_group() {
    let switch = LocalSwitch::new();
    let is_done = AtomicBool::new(false);
    each_rank(&switch.config(2), |mut config| {
        let joined = Arc::new(AtomicBool::new(false));
        let is_armed = joined.clone();
        config.interrupt = Some(Arc::new(move || {
            assert!(!is_armed.load(Ordering::SeqCst), "on purpose");
            false
        }));
        let mut group = Group::join(config).unwrap();
        if group.rank() == 1 {
            return crate::support::eventually("rank 0 is done", || is_done.load(Ordering::SeqCst));
        }
        joined.store(true, Ordering::SeqCst);
        let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| group.barrier()));
        let later = group.barrier();
        is_done.store(true, Ordering::SeqCst);
        assert!(panicked.is_err());
        assert_eq!(later.unwrap_err().kind(), ErrorKind::Aborted);
    });
}

#[test]
fn an_abort_from_inside_a_call_keeps_its_reason_and_no_control_character() {
    let switch = LocalSwitch::new();
    each_rank(&switch.config(2), |mut config| {
        let aborter = Arc::new(std::sync::OnceLock::<switchsum::Aborter>::new());
        let handler = aborter.clone();
        config.interrupt =
            Some(Arc::new(move || handler.get().inspect(|it| it.abort("why\x1b[2J")).is_some()));
        let mut group = Group::join(config).unwrap();
        let error = match group.rank() {
            0 => aborter.set(group.aborter()).map(|()| group.barrier()).unwrap(),
            _ => group.recv(&mut [0], 0, 0).map(drop),
        };
        let error = error.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Aborted && error.to_string().ends_with(r"why\u{1b}[2J"),
            "{error}"
        );
    });
}
