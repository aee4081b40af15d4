//! Messages, all-to-all, gather and scatter, on every path.

use std::time::Duration;

use switchsum::{DataType, ErrorKind, Group, Op};

use crate::world::{LocalSwitch, direct_config, elements, job, on_every_path};

/// `count` values that name their sender and their receiver.
fn part(from: usize, to: usize, count: usize) -> Vec<i32> {
    (0..count).map(|index| (index * 100 + from * 10 + to) as i32).collect()
}

#[test]
fn parts_of_equal_and_unequal_sizes_reach_their_ranks() {
    on_every_path(3, |group| {
        let rank = group.rank();
        for unit in [0, 1, 40_001] {
            let count = |from: usize, to: usize| unit * ((2 * from + to) % 4);
            let row = |size: &dyn Fn(usize) -> usize| {
                (0..3).flat_map(|to| part(rank, to, size(to))).collect::<Vec<_>>()
            };
            let column = |size: &dyn Fn(usize) -> usize| {
                (0..3).flat_map(|from| part(from, rank, size(from))).collect::<Vec<_>>()
            };
            let (sends, receives) =
                ([0, 1, 2].map(|to| count(rank, to)), [0, 1, 2].map(|from| count(from, rank)));
            let (even_in, even_out) = (row(&|_| unit), column(&|_| unit));
            let (input, expected) = (row(&|to| sends[to]), column(&|from| receives[from]));
            let zeros = |like: &[i32]| vec![0; like.len()];

            let mut output = zeros(&even_out);
            group.all_to_all(&even_in, &mut output).unwrap();
            assert!(output == even_out);
            let handle =
                group.all_to_all_v_async(input.clone(), &sends, zeros(&expected), &receives);
            assert!(handle.wait().unwrap().1 == expected);

            let (mut even, mut uneven) = (zeros(&even_out), zeros(&expected));
            group.gather(&part(rank, 1, unit), &mut even, 1).unwrap();
            group.gather_v(&part(rank, 1, sends[1]), &mut uneven, &receives, 1).unwrap();
            assert!(rank != 1 || (even == even_out && uneven == expected));

            let even = group.scatter_async(even_in, vec![0; unit], 2);
            let mut uneven = vec![0; receives[2]];
            group.scatter_v(&input, &sends, &mut uneven, 2).unwrap();
            assert!(
                even.wait().unwrap().1 == part(2, rank, unit)
                    && uneven == part(2, rank, receives[2])
            );
            // The switch is still in step after calls that passed it by.
            let mut sum = vec![1; 5000];
            group.all_reduce(&mut sum, Op::Sum).unwrap();
            assert_eq!(sum, [3; 5000]);
        }
    });
}

#[test]
fn messages_pair_by_tag_and_keep_their_order() {
    on_every_path(2, |group| {
        for count in [0, 3, 300_000] {
            let message = |index| elements(DataType::U8, index, count);
            if group.rank() == 0 {
                let sends = [(0, 7), (1, 9), (2, 7)]
                    .map(|(index, tag)| group.send_async(message(index), 1, tag));
                sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
                continue;
            }
            for (index, tag) in [(1, 9), (0, 7), (2, 7)] {
                let mut data = vec![0u8; count];
                assert_eq!(group.recv(&mut data, 0, tag).unwrap(), 0);
                assert!(data == message(index));
            }
        }
    });
}

#[test]
fn a_posted_recv_holds_up_neither_a_send_nor_a_collective() {
    on_every_path(3, |group| {
        let (rank, count) = (group.rank(), 2_000_000);
        let incoming = group.recv_async(vec![0; count], None, 0);
        group.barrier().unwrap();
        group.send(&part(rank, 0, count), (rank + 1) % 3, 0).unwrap();
        let (data, sender) = incoming.wait().unwrap();
        assert!(sender == (rank + 2) % 3 && data == part(sender, 0, count));
        group.send(&[5.0], rank, 1).unwrap();
        let mut own = [0.0];
        group.recv(&mut own, rank, 1).unwrap();
        assert_eq!(own, [5.0]);
    });
}

#[test]
fn a_recv_that_waits_for_long_or_in_vain_fails_no_collective() {
    let switch = LocalSwitch::new();
    let mut config = switch.config(2);
    // With this, ranks that are all in a call blame the network after 5 s.
    config.heartbeat_timeout = Duration::from_secs(3);
    job(&config, |group| {
        let _unanswered = group.recv_async([0], 1 - group.rank(), 0);
        std::thread::sleep(Duration::from_secs(6));
        let mut sum = vec![1; 1 << 20];
        group.all_reduce(&mut sum, Op::Sum).unwrap();
        assert!(sum == vec![2; 1 << 20]);
    });
}

#[test]
fn many_short_messages_need_no_recv_to_be_waiting() {
    job(&direct_config(2), |group| {
        for index in 0..5000 {
            let mut data = [index; 200];
            match group.rank() {
                0 => group.send(&data, 1, 0).unwrap(),
                _ => drop(group.recv(&mut data, 0, 0).unwrap()),
            }
            assert_eq!(data, [index; 200]);
        }
    });
}

#[test]
fn ranks_that_disagree_are_named() {
    type Call = fn(&mut Group) -> switchsum::Result<()>;
    let cases: [(Call, Call, &str); 4] = [
        (
            |it| it.all_to_all(&[1; 2], &mut [0; 2]),
            |it| it.all_reduce(&mut [1; 2], Op::Sum),
            "rank 0: all_to_all of i32\n  rank 1: all_reduce",
        ),
        (
            |it| it.gather(&[1], &mut [0; 2], 0),
            |it| it.gather(&[1], &mut [0; 2], 1),
            "gather of i32, root 1",
        ),
        (
            |it| it.gather(&[1], &mut [0; 2], 0),
            |it| it.gather(&[1, 2], &mut [], 0),
            "rank 1 sends 2 x i32 to rank 0, which expects 1",
        ),
        (
            |it| it.send(&[1; 3], 1, 4),
            |it| it.recv(&mut [0f32; 3], 0, 4).map(drop),
            "rank 0 sends 3 x i32 with tag 4, and rank 1 expects 3 x f32",
        ),
    ];
    for (first, second, words) in cases {
        on_every_path(2, |group| {
            // A rank that only sends hears of it in its next call.
            let error =
                [first, second][group.rank()](group).and_then(|()| group.barrier()).unwrap_err();
            assert!(
                error.kind() == ErrorKind::Mismatch && error.to_string().contains(words),
                "{error}"
            );
        });
    }
}

#[test]
fn invalid_counts_and_ranks_are_refused() {
    type Mistake = fn(&mut Group) -> switchsum::Result<()>;
    let mistakes: [(Mistake, &str); 5] = [
        (
            |it| it.all_to_all(&[1; 3], &mut [0; 3]),
            "3 elements, which 2 ranks cannot share equally",
        ),
        (
            |it| it.all_to_all_v(&[1; 3], &[3], &mut [0; 3], &[1, 2]),
            "needs one for each of 2 ranks",
        ),
        (
            |it| it.all_to_all_v(&[1; 3], &[usize::MAX, 4], &mut [0; 3], &[1, 2]),
            "and it has 3 elements",
        ),
        (
            |it| it.all_to_all(&[1; 2], &mut [0; 4]),
            "own part has 1 elements in the input and 2 in the output",
        ),
        (|it| it.send(&[1], 2, 0), "the receiver is 2, and must be from 0 to 1"),
    ];
    for (mistake, words) in mistakes {
        job(&direct_config(2), |group| {
            let error = mistake(group).unwrap_err();
            assert!(
                error.kind() == ErrorKind::Argument && error.to_string().contains(words),
                "{error}"
            );
        });
    }
}

#[test]
fn a_recv_fails_when_its_sender_has_left_or_its_group_is_closed() {
    let switch = LocalSwitch::new();
    let handles = job(&switch.config(2), |group| group.recv_async([0], None, 0));
    for handle in handles {
        let error = handle.wait().unwrap_err().to_string();
        assert!(
            error.contains("closed before the message came") || error.contains("exited"),
            "{error}"
        );
    }
    job(&switch.config(2), |group| {
        if group.rank() == 0 {
            let error = group.recv(&mut [0], 1, 0).unwrap_err();
            assert!(
                error.kind() == ErrorKind::RankLost && error.to_string().contains("rank 1 exited"),
                "{error}"
            );
        }
    });
}
