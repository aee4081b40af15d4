//! `reduce` reads, reduces and writes a piece at a time, with many calls in flight.

use std::fs::File;
use std::io::{PipeReader, Write};
use std::process::Command;

use crate::formats::{Entry, f32s, npy, npy_with_header, safetensors};
use crate::reduce::reduce;
use crate::{SWITCHSUM, Scratch, assert_failed, assert_succeeded};

const FROM_PIPES: &str = "reduce --input /dev/stdin --output out-{rank}";

/// A pipe that holds `bytes`, which must be few.
fn pipe(bytes: &[u8]) -> PipeReader {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(bytes).unwrap();
    reader
}

#[test]
fn a_rank_sends_hundreds_of_tensors_before_any_result_is_back() {
    let file = |value: f32| {
        let (names, elements): (Vec<_>, _) =
            ((0..500).map(|at| format!("t{at}")).collect(), f32s(&[value; 500]));
        let entries: Vec<Entry> =
            names.iter().map(|name| (&name[..], "F32", &[500][..], &elements[..])).collect();
        safetensors("", &entries)
    };
    let (scratch, input) = (Scratch::with_inputs(&[]), file(1.5));
    let [(first, mut to_first), (second, mut to_second)] = [0; 2].map(|_| std::io::pipe().unwrap());
    let feeder = std::thread::spawn(move || {
        // Rank 1 gets no element until rank 0 has read all but what fits in a pipe.
        let (header, elements) = input.split_at(input.len() - 500 * 2000);
        to_second.write_all(header).unwrap();
        to_first.write_all(&input).unwrap();
        to_second.write_all(elements).unwrap();
    });
    assert_succeeded(&scratch.ranks_with(2, FROM_PIPES, |rank, command| {
        command.stdin([&first, &second][rank].try_clone().unwrap());
    }));
    feeder.join().unwrap();
    assert!(scratch.read("out-0") == file(3.0));
}

#[test]
fn a_file_may_be_larger_than_the_memory() {
    let header = npy("<i8", "(40000000,)", &[]);
    let scratch = Scratch::with_inputs(std::slice::from_ref(&header));
    let input = File::options().write(true).open(scratch.0.path().join("in-0")).unwrap();
    input.set_len(header.len() as u64 + 320_000_000).unwrap();
    let script = r#"ulimit -v 300000; { "$0" "$@" || echo failed >&2; } | wc -c"#;
    let line = "reduce --input in-0 --output /dev/stdout --rank 0 --world-size 1 --algorithm ring";
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, SWITCHSUM]).args(line.split(' ')).current_dir(scratch.0.path());
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.lines().all(|line| line.starts_with("reducing ")), "{stderr}");
    assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), "320000128");
}

#[test]
fn a_long_tensors_last_elements_share_their_blocks_scale() {
    // 1e-8 is lost beside 1e4 in any block of a long tensor, and would be kept in a short call.
    let file = |pair: [f32; 2]| npy("<f4", "(524290,)", &f32s(&pair.repeat(262_145)));
    assert!(reduce(&vec![file([1e4, 1e-8]); 2], "") == file([2e4, 0.0]));
}

#[test]
fn a_long_array_in_fortran_order_comes_out_in_c_order() {
    let (rows, columns) = (701, 401);
    let by_columns: Vec<_> =
        (0..rows * columns).map(|at| (at % rows * columns + at / rows) as f32).collect();
    let header = "{'descr': '<f4', 'fortran_order': True, 'shape': (701, 401), }";
    let by_rows: Vec<_> = (0..rows * columns).map(|at| at as f32).collect();
    let input = npy_with_header(1, header, &f32s(&by_columns));
    assert!(reduce(&[input], "--op max") == npy("<f4", "(701, 401)", &f32s(&by_rows)));
}

#[test]
fn a_pipe_may_hold_its_tensors_in_another_order() {
    let [a, b]: [Entry; 2] = [("a", "U8", &[2], &[1, 2]), ("b", "U8", &[1], &[30])];
    let (scratch, inputs) = (Scratch::with_inputs(&[]), [[a, b], [b, a]]);
    assert_succeeded(&scratch.ranks_with(2, FROM_PIPES, |rank, command| {
        command.stdin(pipe(&safetensors("", &inputs[rank])));
    }));
    let sums = safetensors("", &[("a", "U8", &[2], &[2, 4]), ("b", "U8", &[1], &[60])]);
    assert_eq!(scratch.read("out-1"), sums);
}

#[test]
fn a_pipe_that_ends_early_or_late_fails_every_rank_and_leaves_nothing() {
    for (length, phrase) in [(3, "4 bytes, but only 3 follow"), (5, "more bytes follow")] {
        let scratch = Scratch::with_inputs(&[]);
        let ranks = scratch.ranks_with(2, FROM_PIPES, |rank, command| {
            command.stdin(pipe(&npy("|u1", "(4,)", &[7; 5][..[4, length][rank]])));
        });
        assert_failed(&ranks, &[phrase]);
        assert_eq!(scratch.outputs(), [""; 0]);
    }
}
