//! Several ranks, through the switch.

use crate::checkpoints::assert_resumes;
use crate::{Folder, noise, table};

const FOUR: &str = "run -n 4 -- switchsum";

#[test]
fn four_ranks_follow_one_ranks_loss_curve() {
    let folder = Folder::new();
    folder.write("data.csv", table(203));
    // A batch of 3 leaves one rank with no rows at all.
    for flags in [
        "network.model --epochs 8 --batch 30",
        "logistic.model --epochs 1 --batch 3 --optimizer sgd",
    ] {
        let [one, four] = ["", FOUR]
            .map(|launcher| folder.epochs(&format!("{launcher} train {flags} --data data.csv")));
        assert!(!one.is_empty() && one.len() == four.len());
        for (one, four) in one.iter().zip(&four) {
            for key in ["/loss", "/held_out/loss", "/held_out/rows"] {
                let [one, four] =
                    [one, four].map(|epoch| epoch.pointer(key).unwrap().as_f64().unwrap());
                assert!(
                    (one - four).abs() < 1e-4 * one,
                    "{flags}: {key} is {one} alone and {four} on four ranks"
                );
            }
        }
    }
}

#[test]
fn ranks_with_files_of_their_own_share_one_encoding() {
    let folder = Folder::new();
    let whole = table(120);
    // Sorted by class and cut unevenly: no rank sees the whole's means, and three see one label only.
    let mut rows: Vec<_> = whole.lines().skip(1).collect();
    rows.sort_by_key(|row| row.ends_with('1'));
    for (rank, part) in [0..5, 5..40, 40..100, 100..120].into_iter().enumerate() {
        folder
            .write(&format!("part{rank}.csv"), format!("a,b,c,target\n{}", rows[part].join("\n")));
    }
    folder.write("whole.csv", &whole);
    let train = "train logistic.model --batch 120 --holdout 0 --epochs 10 --data";
    folder.run(&format!("{train} whole.csv --weights one"));
    folder.run(&format!("{FOUR} {train} part{{rank}}.csv --weights four"));
    for (one, four) in folder.tensors("one").into_iter().zip(folder.tensors("four")) {
        assert!((one - four).abs() < 1e-5, "{one} and {four}");
    }
}

#[test]
fn local_steps_average_the_ranks_own_models() {
    let folder = Folder::new();
    folder
        .write("one.model", "version 1\ninput x\noutput y\nparam w\ngradient w = (w * x - y) * x");
    folder.write("data.csv", "1,4\n2,2\n1,4\n2,2\n");
    let flags =
        "--holdout 0 --no-standardize --optimizer sgd --rate 0.25 --decay 0 --batch 2 --epochs 1";
    folder.run(&format!(
        "run -n 2 -- switchsum train one.model --data data.csv {flags} --local-steps 2"
    ));
    // Rank 0 goes 0, 1, 1.75 and rank 1 goes 0, 1, 1.
    assert_eq!(folder.tensors("one.safetensors"), [1.375]);
}

#[test]
fn four_killed_ranks_resume_to_the_same_bytes() {
    assert_resumes(FOUR, "");
    assert_resumes(FOUR, "--local-steps 4");
}

#[test]
fn a_run_in_fewer_bits_resumes_to_the_same_bytes() {
    let folder = Folder::new();
    folder.write("data.csv", table(200));
    // Only a tensor of over 1,024 elements is rounded.
    let train = format!("{FOUR} train network.model --data data.csv --set hidden=400");
    folder.run(&format!("{train} --bits 8 --epochs 1 --weights resumed"));
    folder.run(&format!("{train} --bits 8 --epochs 3 --weights resumed --resume"));
    folder.run(&format!("{train} --bits 8 --epochs 3 --weights whole"));
    folder.run(&format!("{train} --epochs 3 --weights full"));
    assert!(folder.read("resumed") == folder.read("whole"));
    assert!(folder.read("full") != folder.read("whole"));
}

#[test]
fn rounding_errors_are_carried_over_and_weights_are_never_rounded() {
    let folder = Folder::new();
    let model = "version 1\ninput x[n]\noutput y\nparam w[n]\ngradient w[i] = x[i] * y";
    folder.write("steady.model", model);
    let gradient: Vec<_> = noise(1).take(2000).map(|it| format!("{:.3}", 0.9 * it)).collect();
    folder.write("data.csv", format!("{},1\n", gradient.join(",")).repeat(200));
    let worst_error = |flags: &str| {
        folder.run(&format!(
            "run -n 2 -- switchsum train steady.model --data data.csv --holdout 0 --no-standardize \
             --optimizer sgd --rate 1 --decay 0 --batch 2 --epochs 1 --bits 8 {flags}"
        ));
        let pairs = folder.tensors("steady.safetensors").into_iter().zip(&gradient);
        pairs.map(|(w, x)| (w + 100.0 * x.parse::<f32>().unwrap()).abs()).fold(0.0, f32::max)
    };
    // A field of two ranks counts in 64ths here. After 100 steps the weights lack only the last
    // step's errors, where independent ones would have added up to about 0.15.
    let carried = worst_error("");
    assert!((0.005..0.017).contains(&carried), "{carried}");
    assert!(worst_error("--local-steps 10") < 0.001);
}

#[test]
fn one_ranks_bad_file_stops_all_and_is_named() {
    let folder = Folder::new();
    let train = "run -n 2 -- switchsum train svm.model --data part{rank}.csv";
    folder.write("part0.csv", table(20));
    folder.write("part1.csv", table(20) + "1,oops,3,1\n");
    folder.refuses(train, "rank 1 gave up: part1.csv: row 22, column 2");
    folder.write("part1.csv", table(20).replace("a,b", "b,a"));
    folder.refuses(train, "ranks disagree on the header");
}
