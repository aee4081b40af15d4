//! Files that `reduce` must take.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::formats::{Entry, f32s, npy, npy_with_header, safetensors};
use crate::{Scratch, assert_succeeded};

/// The file that every rank wrote.
#[track_caller]
pub fn reduce(inputs: &[Vec<u8>], flags: &str) -> Vec<u8> {
    let scratch = Scratch::with_inputs(inputs);
    let line = format!("reduce --input in-{{rank}} --output out-{{rank}} {flags}");
    assert_succeeded(&scratch.ranks(inputs.len(), &line));
    let outputs: Vec<_> = scratch.outputs().iter().map(|name| scratch.read(name)).collect();
    assert_eq!(outputs, vec![scratch.read("out-0"); inputs.len()]);
    scratch.read("out-0")
}

#[test]
fn npy_versions_byte_orders_and_fortran_order_mix() {
    let at = |index: usize| (index + 1) as f32;
    let in_c: Vec<_> = (0..24).map(at).collect();
    // Element [i, j, k] of a 2 x 3 x 4 array is number i + 2j + 6k in Fortran order.
    let in_fortran = (0..24).map(|n| at(n % 2 * 12 + n / 2 % 3 * 4 + n / 6));
    let big_endian_fortran: Vec<_> = in_fortran.flat_map(f32::to_be_bytes).collect();
    let big_endian: Vec<_> = in_c.iter().flat_map(|it| it.to_be_bytes()).collect();
    let inputs = [
        npy_with_header(
            2,
            "{'descr': '>f4', 'fortran_order': True, 'shape': (2, 3, 4), }",
            &big_endian_fortran,
        ),
        npy("<f4", "(2, 3, 4)", &f32s(&in_c)),
        npy_with_header(
            3,
            r#"{"shape":(2L,3L,4L,),"fortran_order":False,"descr":">f4"}"#,
            &big_endian,
        ),
    ];
    let sums: Vec<_> = in_c.iter().map(|it| 3.0 * it).collect();
    assert_eq!(reduce(&inputs, ""), npy("<f4", "(2, 3, 4)", &f32s(&sums)));
}

#[test]
fn npy_scalars_and_empty_arrays_of_every_type_keep_their_shape() {
    let cases: [(&str, &[u8], &[u8]); 9] = [
        ("<f2", &[0, 0x3e], &[0, 0x42]),
        ("<f4", &1.5f32.to_le_bytes(), &3f32.to_le_bytes()),
        ("<f8", &0.1f64.to_le_bytes(), &0.2f64.to_le_bytes()),
        ("|i1", &[100], &[200]),
        ("|u1", &[200], &[144]),
        ("<i2", &(-300i16).to_le_bytes(), &(-600i16).to_le_bytes()),
        ("<i4", &i32::MAX.to_le_bytes(), &(-2i32).to_le_bytes()),
        ("<i8", &(1i64 << 60).to_le_bytes(), &(1i64 << 61).to_le_bytes()),
        ("|b1", &[1], &[1]),
    ];
    for ((descr, one, two), shape) in cases.into_iter().zip(["()", "(1,)", "(1, 1)"].iter().cycle())
    {
        assert_eq!(reduce(&vec![npy(descr, shape, one); 2], ""), npy(descr, shape, two));
    }
    let empty =
        npy_with_header(1, "{'descr': '<f8', 'fortran_order': True, 'shape': (3, 0), }", &[]);
    assert_eq!(reduce(&[empty.clone(), empty], ""), npy("<f8", "(3, 0)", &[]));
}

#[test]
fn safetensors_of_mixed_types_in_any_order_take_rank_zeros_order_and_metadata() {
    let file = |author, reversed, [mask, weight, half, step]: [&[u8]; 4]| {
        let mut tensors: [Entry; 6] = [
            ("mask", "BOOL", &[3], mask),
            ("wéight", "F32", &[1, 2], weight),
            ("none", "F16", &[0, 4], &[]),
            ("also none", "I8", &[0], &[]),
            ("half", "BF16", &[1], half),
            ("step", "I64", &[], step),
        ];
        if reversed {
            tensors.reverse();
        }
        safetensors(author, &tensors)
    };
    let inputs = [
        file("zero", false, [&[1, 0, 0], &f32s(&[1.0, 2.0]), &[0x80, 0x3f], &5i64.to_le_bytes()]),
        file("rank one", true, [&[1, 1, 0], &f32s(&[0.5, -4.0]), &[0, 0x40], &7i64.to_le_bytes()]),
    ];
    let sums =
        file("zero", false, [&[1, 1, 0], &f32s(&[1.5, -2.0]), &[0x40, 0x40], &12i64.to_le_bytes()]);
    assert_eq!(reduce(&inputs, ""), sums);
    assert_eq!(reduce(&[safetensors("a", &[]), safetensors("b", &[])], ""), safetensors("a", &[]));
}

#[test]
fn each_tensor_has_blocks_of_its_own() {
    let file = |large: f32, small: f32| {
        safetensors("", &[("a", "F32", &[1], &f32s(&[large])), ("b", "F32", &[1], &f32s(&[small]))])
    };
    assert_eq!(reduce(&vec![file(1e20, 1e-20); 2], ""), file(2e20, 2e-20));
}

#[test]
fn op_and_precise_choose_the_reduction() {
    // A shorter tensor would be precise anyway.
    let file = |values: [f32; 2]| npy("<f4", "(2000,)", &f32s(&values.repeat(1000)));
    let inputs = [file([1e4, 1e-8]), file([3e4, 1e-8])];
    assert_eq!(reduce(&inputs, "--op avg"), file([2e4, 0.0]));
    assert_eq!(reduce(&inputs, "--precise"), file([4e4, 2e-8]));
    assert_eq!(reduce(&inputs, "--op min"), inputs[0]);
    assert_eq!(reduce(&inputs, "--op max"), inputs[1]);
}

#[test]
fn avg_keeps_integers_that_are_equal_on_all_ranks() {
    let file = |weight| {
        let (weight, steps) = (f32s(&[weight]), (i64::MAX - 1).to_le_bytes());
        let mask = ("mask", "BOOL", &[2][..], &[1, 0][..]);
        safetensors("", &[("steps", "I64", &[], &steps), ("weight", "F32", &[1], &weight), mask])
    };
    for flags in ["--op avg", "--op avg --precise"] {
        assert_eq!(reduce(&[file(1.0), file(2.0), file(6.0)], flags), file(3.0));
    }
}

#[test]
fn ranks_may_share_one_path_even_the_inputs() {
    let scratch = Scratch::with_inputs(&[npy("|u1", "(100000,)", &[3; 100_000])]);
    assert_succeeded(&scratch.ranks(4, "reduce --input in-0 --output in-0"));
    assert_eq!(scratch.read("in-0"), npy("|u1", "(100000,)", &[12; 100_000]));
    assert_eq!(scratch.outputs(), [""; 0]);
}

#[test]
fn an_existing_output_keeps_its_link_and_its_mode() {
    let scratch = Scratch::with_inputs(&[npy("|u1", "()", &[3]), b"old".into()]);
    let (link, target) = (scratch.0.path().join("link"), scratch.0.path().join("in-1"));
    symlink("in-1", &link).unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    assert_succeeded(&scratch.ranks(1, "reduce --input in-0 --output link"));
    assert!(link.is_symlink());
    assert_eq!(scratch.read("in-1"), scratch.read("in-0"));
    assert_eq!(fs::metadata(target).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn an_output_is_created_through_a_link_that_dangles() {
    let scratch = Scratch::with_inputs(&[npy("|u1", "()", &[3])]);
    symlink("new", scratch.0.path().join("link")).unwrap();
    assert_succeeded(&scratch.ranks(1, "reduce --input in-0 --output link"));
    assert_eq!(scratch.read("new"), scratch.read("in-0"));
}

#[test]
fn input_and_output_may_be_pipes() {
    let file = npy("<f4", "(1,)", &f32s(&[2.5]));
    let ranks = Scratch::with_inputs(&[]).ranks_with(
        1,
        "reduce --input /dev/stdin --output /dev/stdout",
        |_, command| {
            let (reader, mut writer) = std::io::pipe().unwrap();
            writer.write_all(&file).unwrap();
            command.stdin(reader);
        },
    );
    assert_succeeded(&ranks);
    assert_eq!(ranks[0].stdout, file);
}

#[test]
fn output_to_a_redirected_stdout_keeps_what_the_file_held() {
    let scratch = Scratch::with_inputs(&[npy("|u1", "()", &[3]), b"old".into()]);
    assert_succeeded(&scratch.ranks_with(
        1,
        "reduce --input in-0 --output /dev/stdout",
        |_, command| {
            command.stdout(
                fs::File::options().append(true).open(scratch.0.path().join("in-1")).unwrap(),
            );
        },
    ));
    assert_eq!(scratch.read("in-1"), [b"old".into(), scratch.read("in-0")].concat());
}

#[cfg(target_os = "linux")]
#[test]
fn paths_need_not_be_utf8() {
    let scratch = Scratch::with_inputs(&[npy("|u1", "()", &[3])]);
    assert_succeeded(&scratch.ranks_with(2, "reduce --input in-0", |_, command| {
        command.arg("--output").arg(OsStr::from_bytes(b"\xff{rank}-{rank}"));
    }));
    assert_eq!(scratch.read(OsStr::from_bytes(b"\xff1-1")), npy("|u1", "()", &[6]));
}

#[test]
fn gradients_through_a_switch_are_within_the_bound_of_an_f64_sum() {
    // As in real gradients, most values are far below their neighbours' largest.
    let gradient = |seed: u32, count: u32, scale: f32| {
        let value = |at: u32| ((seed * 7919 + at) as f32).sin().powi(9) * scale;
        f32s(&(0..count).map(value).collect::<Vec<_>>())
    };
    let file = |rank| {
        let (weight, bias) = (gradient(rank, 21_000, 1e-4), gradient(rank + 4, 70, 3.0));
        safetensors("", &[("weight", "F32", &[70, 300], &weight), ("bias", "F32", &[70], &bias)])
    };
    let inputs = [0, 1, 2, 3].map(file);
    let scratch = Scratch::with_inputs(&inputs);
    assert_succeeded(&[
        scratch.rack(4, "reduce --input in-{rank} --output sum-{rank} --algorithm switch")
    ]);
    let output = scratch.read("sum-0");
    assert!((1..4).all(|rank| scratch.read(format!("sum-{rank}")) == output));

    let tensors = |file| ::safetensors::SafeTensors::deserialize(file).unwrap();
    let (output, inputs) =
        (tensors(&output), inputs.iter().map(|it| tensors(it)).collect::<Vec<_>>());
    let values = |bytes: &[u8]| -> Vec<f64> {
        bytes.as_chunks().0.iter().map(|it| f32::from_le_bytes(*it).into()).collect()
    };
    let mut checked = 0;
    for (name, sums) in output.iter() {
        let ranks: Vec<_> = inputs.iter().map(|it| it.tensor(name).unwrap()).collect();
        assert_eq!((sums.dtype(), sums.shape()), (ranks[0].dtype(), ranks[0].shape()));
        let ranks: Vec<_> = ranks.iter().map(|it| values(it.data())).collect();
        for (block, sums) in values(sums.data()).chunks(256).enumerate() {
            let ranks: Vec<_> = ranks.iter().map(|it| &it[block * 256..][..sums.len()]).collect();
            let largest = ranks.concat().into_iter().map(f64::abs).fold(0.0, f64::max);
            for (index, sum) in sums.iter().enumerate() {
                let truth: f64 = ranks.iter().map(|it| it[index]).sum();
                let bound = 16.0 * largest / 2f64.powi(29) + sum.abs() / 2f64.powi(24);
                assert!((sum - truth).abs() <= bound, "{name}: {sum} for {truth}");
                checked += 1;
            }
        }
    }
    assert_eq!(checked, 21_070);
}
