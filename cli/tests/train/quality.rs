//! Models learn what they should.

use std::path::Path;

use crate::{Folder, noise, present, table};

#[test]
fn public_tables_score_within_two_points_of_scikit_learn() {
    let tables = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/tables");
    if !present(&tables) {
        return;
    }
    let folder = Folder::new();
    std::os::unix::fs::symlink(tables, folder.path("tables")).unwrap();
    for (model, table, metric, reference) in [
        ("logistic.model", "breast-cancer", "accuracy", 0.958),
        ("svm.model", "breast-cancer", "accuracy", 0.972),
        ("linear.model", "diabetes", "r2", 0.359),
        ("network.model --set hidden=64", "digits", "accuracy", 0.971),
    ] {
        let score = folder.score(
            &format!(
                "train {model} --data tables/{table}-train.csv --test tables/{table}-test.csv"
            ),
            metric,
        );
        assert!(score >= reference - 0.02, "{model} on {table}: {score}");
    }
}

#[test]
fn the_network_reaches_86_percent_on_fashion_mnist() {
    let data = "/usr/share/datasets/fashion-mnist";
    if present(Path::new(data)) {
        let files = format!(
            "--data {data}/train-images-idx3-ubyte.gz --test {data}/t10k-images-idx3-ubyte.gz"
        );
        let accuracy =
            Folder::new().score(&format!("train network.model {files} --epochs 4"), "accuracy");
        assert!(accuracy >= 0.86, "{accuracy}");
    }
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
    let predicted: Vec<f64> = folder
        .run("predict linear.model --data new.csv")
        .0
        .lines()
        .skip(1)
        .map(|it| it.parse().unwrap())
        .collect();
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
