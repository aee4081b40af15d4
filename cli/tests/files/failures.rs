//! What `reduce` must refuse, on every rank, leaving nothing behind.

use crate::formats::{f32s, npy, npy_with_header, safetensors, safetensors_with_header};
use crate::{Scratch, assert_failed};

const REDUCE: &str = "reduce --input in-{rank} --output out-{rank}";

#[track_caller]
fn assert_refused(inputs: &[Vec<u8>], phrases: &[&str]) {
    let scratch = Scratch::with_inputs(inputs);
    assert_failed(&scratch.ranks(inputs.len(), REDUCE), phrases);
    assert_eq!(scratch.outputs(), [""; 0]);
}

fn good() -> Vec<u8> {
    npy("<f4", "(2,)", &f32s(&[1.0, 2.0]))
}

#[test]
fn each_kind_of_bad_file_is_named() {
    let header = |text: &str| npy_with_header(1, text, &[]);
    let table = |shape, offsets, data: &[u8]| {
        let entry =
            format!(r#"{{"w":{{"dtype":"F32","shape":{shape},"data_offsets":{offsets}}}}}"#);
        safetensors_with_header(&entry, data)
    };
    let cases = [
        (vec![], "empty"),
        (b"PK\x03\x04 and so on".into(), "zip archive"),
        (b"version https://git-lfs".into(), "Git LFS"),
        (b"a,b,c\n1,2,3\n".into(), "neither .npy nor .safetensors"),
        (npy("<f4", "(1000000000000000,)", &[0; 8]), "4000000000000000 bytes, but only 8 follow"),
        (npy("<f4", "(4294967296, 4294967296)", &[]), "larger than any array"),
        (npy("<f4", "(-1,)", &[]), "expected a length"),
        ([good(), good()].concat(), "more bytes follow"),
        (npy("<c8", "(1,)", &[0; 8]), "\"<c8\" (complex) is not supported"),
        (npy("<u4", "(1,)", &[0; 4]), "\"<u4\" (unsigned) is not supported"),
        (npy("|O", "(1,)", b"pickle"), "Python objects"),
        (header("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (0,)}"), "structured"),
        (header("{'descr': '<f4', 'shape': (0,)}"), "lacks 'fortran_order'"),
        (header(&"(".repeat(50_000)), "not a dictionary"),
        (npy_with_header(4, "{}", &[]), "version 4.0"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".into(), "4294967295 bytes, but only 1 follow"),
        ([&[0xff; 8][..], b"{}"].concat(), "but only 2 follow"),
        (safetensors_with_header("{\"w\":", &[]), "header is damaged"),
        (safetensors("", &[("w", "U16", &[1], &[0; 2])]), "U16 of \"w\" is not supported"),
        (safetensors("", &[("w", "U8", &[1], &[1]), ("w", "U8", &[1], &[2])]), "header is damaged"),
        (table("[1000000000000]", "[0,4000000000000]", &[0; 4]), "but only 4 follow"),
        (table("[2]", "[0,4]", &[0; 4]), "header is damaged"),
        (table("[1]", "[4,8]", &[0; 8]), "header is damaged"),
        (table("[4611686018427387904,0]", "[0,0]", &[]), "larger than any"),
    ];
    for (file, phrase) in cases {
        assert_refused(&[file], &["cannot read in-0", phrase]);
    }
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    for file in [good(), safetensors("", &[("w", "F32", &[2], &[0; 8])])] {
        for length in (1..13).chain([40, file.len() - 9, file.len() - 8, file.len() - 1]) {
            assert_refused(&[file[..length].into()], &["cut short"]);
        }
    }
}

#[test]
fn one_ranks_bad_file_fails_every_rank() {
    for bad in [0, 2] {
        let mut inputs = vec![good(); 3];
        inputs[bad].pop();
        assert_refused(&inputs, &[&format!("cannot read in-{bad}: it is cut short")]);
    }
    let scratch = Scratch::with_inputs(&[good(), good()]);
    assert_failed(&scratch.ranks(3, REDUCE), &["cannot read in-2: No such file"]);
    assert_eq!(scratch.outputs(), [""; 0]);
}

#[test]
fn every_rank_says_who_differs_and_how() {
    let wide = npy("<f4", "(2, 3)", &[0; 24]);
    assert_refused(
        &[wide.clone(), npy("<f4", "(3, 2)", &[0; 24]), wide.clone()],
        &["ranks 0, 2: type f32, shape [2, 3]", "rank 1: type f32, shape [3, 2]"],
    );
    assert_refused(&[wide.clone(), npy("<i4", "(2, 3)", &[0; 24])], &["rank 1: type i32"]);
    let named = |name| safetensors("", &[("same", "U8", &[1], &[0]), (name, "U8", &[1], &[0])]);
    assert_refused(
        &[named("bias"), named("a longer name")],
        &["tensor \"bias\"\n  rank 0: type u8, shape [1]\n  rank 1: no tensor of this name"],
    );
    assert_refused(&[wide, named("bias")], &["rank 0: .npy", "rank 1: .safetensors"]);

    let ranks = Scratch::with_inputs(&[good(), good()]).ranks_with(2, REDUCE, |rank, command| {
        command.args(["--op", ["sum", "max"][rank]]);
    });
    assert_failed(&ranks, &["the operation\n  rank 0: sum\n  rank 1: max"]);
}

#[test]
fn avg_of_integers_that_differ_names_the_tensor_and_the_element() {
    let file = |last| safetensors("", &[("steps", "I16", &[3], &[1, 0, 2, 0, 3, last])]);
    let scratch = Scratch::with_inputs(&[file(0), file(0), file(1)]);
    let ranks = scratch.ranks(3, &format!("{REDUCE} --op avg"));
    assert_failed(&ranks, &["element 2 of tensor \"steps\"", "equal on all ranks"]);
    assert_eq!(scratch.outputs(), [""; 0]);
}

#[test]
fn an_output_that_one_rank_cannot_write_leaves_the_others_as_they_were() {
    let mut outputs = vec![
        ("missing/out", "there is no directory"),
        (".", "names a directory"),
        ("out.safetensors", "the extension .npy"),
    ];
    if cfg!(target_os = "linux") {
        outputs.push(("/dev/full", "No space left"));
    }
    for (output, phrase) in outputs {
        let scratch = Scratch::with_inputs(&[good(), b"old".into()]);
        let ranks = scratch.ranks_with(2, "reduce --input in-0", |rank, command| {
            command.args(["--output", ["in-1", output][rank]]);
        });
        assert_failed(&ranks, &[phrase]);
        assert_eq!((scratch.read("in-1"), scratch.outputs()), (b"old".into(), vec![]));
    }
}
