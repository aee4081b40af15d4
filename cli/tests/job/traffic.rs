//! How many bytes each kind of call sends through a switch.

use switchsum::{Algorithm, DataType, Group, Op};

use crate::world::{LocalSwitch, assert_is_sum, gradients, job};

const BYTES: usize = 1 << 21;
const COUNT: usize = BYTES / 4;

/// Checks that each of four ranks sends its share of [`BYTES`], and little more.
#[track_caller]
fn assert_sends(shares: [f64; 4], call: impl Fn(&mut Group) + Sync) {
    let switch = LocalSwitch::new();
    let mut config = switch.config(4);
    (config.algorithm, config.lanes) = (Algorithm::Switch, Some(360));
    let sent = job(&config, |group| {
        call(group);
        let stats = group.stats();
        (stats.bytes_sent - 1460 * stats.retransmits) as f64 / BYTES as f64
    });
    let is_near = |(sent, share): (&f64, f64)| (share..share + 0.06).contains(sent);
    assert!(sent.iter().zip(shares).all(is_near), "{sent:?}, not {shares:?}");
}

#[test]
fn every_type_travels_at_its_own_width() {
    for &data_type in DataType::ALL {
        for op in [Op::Sum, Op::Max] {
            assert_sends([1.0; 4], |group| {
                let mut data = vec![1; BYTES];
                group.all_reduce_bytes(&mut data, data_type, op).unwrap();
            });
        }
    }
}

#[test]
fn other_collectives_send_only_what_is_needed() {
    let part = |group: &Group, count| gradients(group.rank(), count);
    assert_sends([0.25; 4], |group| {
        group.all_gather(&part(group, COUNT / 4), &mut vec![0.0; COUNT]).unwrap()
    });
    assert_sends([0.75; 4], |group| {
        group.reduce_scatter(&part(group, COUNT), &mut vec![0.0; COUNT / 4], Op::Sum).unwrap()
    });
    assert_sends([0.0, 1.0, 0.0, 0.0], |group| {
        group.broadcast(&mut part(group, COUNT), 1).unwrap()
    });
    assert_sends([1.0, 1.0, 0.0, 1.0], |group| {
        group.reduce(&mut part(group, COUNT), Op::Sum, 2).unwrap()
    });
}

#[test]
fn blocks_that_are_zero_on_all_ranks_are_skipped() {
    assert_sends([0.1; 4], |group| {
        let mut data = gradients(group.rank(), COUNT);
        let mut dense = data.clone();
        let blocks = data.chunks_mut(256).enumerate();
        blocks.filter(|it| it.0 % 10 != 0).for_each(|it| it.1.fill(-0.0));
        group.all_reduce(&mut data, Op::Sum).unwrap();
        for (index, (sums, dense)) in data.chunks(256).zip(dense.chunks_mut(256)).enumerate() {
            assert!(index % 10 == 0 || sums.iter().all(|it| it.to_bits() == 0));
            assert!(index % 10 != 0 || sums != dense);
        }
    });
}

#[test]
fn a_rank_that_has_only_zeros_sends_headers() {
    assert_sends([1.0, 0.0, 0.0, 0.0], |group| {
        let mut data = if group.rank() == 0 { gradients(0, COUNT) } else { vec![0.0; COUNT] };
        group.all_reduce(&mut data, Op::Sum).unwrap();
        let mut own = gradients(0, COUNT).into_iter().zip(data);
        assert!(own.all(|(own, sum)| (sum / own - 1.0).abs() < 1e-5));
    });
}

#[test]
fn a_nan_costs_only_its_own_block() {
    assert_sends([1.0; 4], |group| {
        let mut data = gradients(group.rank(), COUNT);
        data.iter_mut().skip(20_000).step_by(40_000).for_each(|it| *it = f32::NAN);
        group.all_reduce(&mut data, Op::Sum).unwrap();
        assert_is_sum(&data[..19_968], 4);
        assert_eq!(data.iter().filter(|it| it.is_nan()).count(), 13);
    });
}
