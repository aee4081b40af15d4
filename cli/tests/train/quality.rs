//! Models learn what they should.

use crate::{Folder, noise, table};

/// Rows of 8 inputs of unlike sizes, with a signal that is linear in them and some noise, both about 0.
fn noisy_rows(seed: u32, count: usize) -> Vec<(String, f64, f64)> {
    let mut noise = noise(seed).map(|it| 2.0 * it - 1.0);
    let row = |_| {
        let inputs: Vec<_> = (0..8).zip(noise.by_ref()).collect();
        let cell = |&(at, x): &(i32, f64)| format!("{},", (x + 3.0) * 10f64.powi(at - 4));
        let signal = inputs.iter().map(|(at, x)| f64::from(at - 3) * x).sum();
        (inputs.iter().map(cell).collect(), signal, 3.0 * noise.next().unwrap())
    };
    (0..count).map(row).collect()
}

#[test]
fn models_score_within_two_points_of_the_rule_that_made_the_data() {
    let (folder, train, test) = (Folder::new(), noisy_rows(1, 1500), noisy_rows(50_000, 1000));
    let score = |model: &str, metric, target: fn(f64) -> f64| {
        for (name, rows) in [("train.csv", &train), ("test.csv", &test)] {
            let line = |(cells, signal, noise): &(String, f64, f64)| {
                format!("{cells}{}\n", target(signal + noise))
            };
            folder.write(name, rows.iter().map(line).collect::<String>());
        }
        folder.score(&format!("train {model} --data train.csv --test test.csv"), metric)
    };
    let right = test.iter().filter(|(_, signal, noise)| signal * (signal + noise) > 0.0).count();
    for model in ["logistic.model", "svm.model", "network.model --set hidden=4"] {
        let accuracy = score(model, "accuracy", f64::signum);
        assert!((accuracy - right as f64 / 1000.0).abs() < 0.02, "{model}: {accuracy}, {right}");
    }
    let errors: f64 = test.iter().map(|(.., noise)| noise.powi(2)).sum();
    let variation: f64 = test.iter().map(|(_, signal, noise)| (signal + noise).powi(2)).sum();
    let explained = score("linear.model", "r2", |target| target);
    assert!((explained - (1.0 - errors / variation)).abs() < 0.02, "{explained}");
}

#[test]
fn the_network_tells_noisy_images_of_a_row_from_those_of_a_column() {
    let folder = Folder::new();
    // Every pixel is as often lit in one class as in the other, so no linear model can do this.
    for (name, seed, count) in [("train", 1, 1000u32), ("test", 100_000, 200)] {
        let mut noise = noise(seed);
        let mut pixel = |image: u32, at: u32| {
            let lit = [at / 6, at % 6][image as usize % 2] == image / 2 % 6;
            (100.0 * noise.next().unwrap()) as u8 + 150 * u8::from(lit)
        };
        let shape = [count, 6, 6].map(u32::to_be_bytes);
        let mut images = [&[0, 0, 8, 3], shape.as_flattened()].concat();
        images.extend((0..count * 36).map(|at| pixel(at / 36, at % 36)));
        let mut labels = [[0, 0, 8, 1], shape[0]].concat();
        labels.extend((0..count).map(|image| image as u8 % 2));
        folder.write(&format!("{name}-images-idx3-ubyte"), images);
        folder.write(&format!("{name}-labels-idx1-ubyte"), labels);
    }
    let files = "--data train-images-idx3-ubyte --test test-images-idx3-ubyte --epochs 10";
    let [network, linear] = ["network", "logistic"]
        .map(|model| folder.score(&format!("train {model}.model {files}"), "accuracy"));
    assert!(network > 0.98 && linear < 0.7, "{network} and {linear}");
}

#[test]
fn regression_predicts_in_the_datas_own_units() {
    let folder = Folder::new();
    let rows = noise(1).zip(noise(500)).take(200).map(|(a, b)| (1e9 + 1000.0 * a, b / 1000.0));
    let rows: String =
        rows.map(|(a, b)| format!("{a},7,{b},{}\n", 3.0 * (a - 1e9) - 2e6 * b + 50.0)).collect();
    folder.write("data.csv", format!("a,same,b,price\n{rows}"));
    folder.run("train linear.model --data data.csv");
    folder.write("new.csv", "b,note,same,a\n0.0005,first,7,1000000500\n0,second,7,1000000100\n");
    let predicted = folder.predictions("predict linear.model --data new.csv");
    assert!(
        (predicted[0] - 550.0).abs() < 1.0 && (predicted[1] - 350.0).abs() < 1.0,
        "{predicted:?}"
    );
}

#[test]
fn steps_are_those_worked_out_by_hand() {
    let folder = Folder::new();
    folder.write(
        "one.model",
        "version 1\ninput x\noutput y\nparam w = 1\ngradient w = (w * x - y) * x",
    );
    folder.write("data.csv", "1,3\n2,6\n");
    let train = "train one.model --data data.csv --holdout 0 --no-standardize --rate 0.1";
    // The mean gradient is 2.5 w - 7.5, and the second step's rate is half the first's.
    folder.run(&format!("{train} --optimizer sgd --decay 1 --epochs 2"));
    assert!((folder.tensors("one.safetensors")[0] - (1.5 + 0.05 * 3.75)).abs() < 1e-6);
    // Adam's first step is the rate, whatever the gradient. Its moments are stored first.
    folder.run(&format!("{train} --epochs 1"));
    for (stored, expected) in folder.tensors("one.safetensors").into_iter().zip([-0.5, 0.025, 1.1])
    {
        assert!((stored - expected).abs() < 1e-6, "{stored} for {expected}");
    }
}

#[test]
fn collaborative_filtering_finds_hidden_tastes_and_copes_with_a_new_user() {
    let folder = Folder::new();
    let tastes: Vec<_> = noise(1).take(200).map(|it| 2.0 * it - 1.0).collect();
    let rating = |user: usize, item: usize| {
        3.0 + tastes[user] * tastes[50 + item] + tastes[100 + user] * tastes[150 + item]
    };
    let rated = (0..2500)
        .zip(noise(999))
        .filter(|(_, draw)| *draw < 0.7)
        .map(|(pair, _)| (pair / 50, pair % 50));
    let rows: String =
        rated.map(|(user, item)| format!("u{user},{item},{}\n", rating(user, item))).collect();
    folder.write("ratings.csv", format!("user,item,rating\n{rows}"));
    let explained = folder.score("train collaborative.model --data ratings.csv", "r2");
    assert!(explained > 0.9, "{explained}");
    folder.write("new.csv", "user,item\nstranger,3\n");
    let (stdout, stderr) = folder.run("predict collaborative.model --data new.csv");
    assert!((stdout.lines().nth(1).unwrap().parse::<f64>().unwrap() - 3.0).abs() < 0.3, "{stdout}");
    assert!(stderr.contains("1 of 1 rows have an id that training never saw"), "{stderr}");
}

#[test]
fn predictions_are_the_datas_own_labels() {
    let folder = Folder::new();
    folder.write(
        "data.csv",
        table(300).replace(",0\n", ",\"low, \"\"very\"\"\"\n").replace(",1\n", ",high\n"),
    );
    folder.write("new.csv", "4,2,0\n0,-2,4\n");
    for model in ["logistic", "svm", "network"] {
        folder.run(&format!("train {model}.model --data data.csv --epochs 20"));
        assert_eq!(
            folder.run(&format!("predict {model}.model --data new.csv")).0,
            "prediction\nhigh\n\"low, \"\"very\"\"\"\n"
        );
    }
    let scores = folder.run("predict network.model --data new.csv --scores").0;
    assert!(scores.starts_with("prediction,score_high,") && scores.contains("\nhigh,"), "{scores}");
    folder.write("blank.csv", "a,b,c,target\n4,2,0,\n");
    assert_eq!(folder.run("predict svm.model --data blank.csv").0, "prediction\nhigh\n");
}
