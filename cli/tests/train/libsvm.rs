//! LIBSVM files as they are published: compressed, and with labels or features left out.

use crate::Folder;

/// A folder whose linear model has learned 2a + b + 5.
fn trained(row: fn(i32, i32) -> String) -> Folder {
    let folder = Folder::new();
    folder.write("data", (0..289).map(|at| row(at / 17 - 8, at % 17 - 8)).collect::<String>());
    folder.run("train linear.model --data data");
    folder
}

#[track_caller]
fn assert_predicts(folder: &Folder, rows: &str, expected: &[f64]) {
    folder.write("new", rows);
    let predicted = folder.predictions("predict linear.model --data new");
    let rounded: Vec<_> = predicted.iter().map(|it| (it * 10.0).round() / 10.0).collect();
    assert_eq!(rounded, expected, "{rows}");
}

#[test]
fn rows_without_a_label_or_a_feature_are_predicted() {
    let folder = trained(|a, b| format!("{} 1:{a} 2:{b}\n", 2 * a + b + 5));
    assert_predicts(&folder, "1:1 2:3\n 2:-1\n", &[10.0, 4.0]);
    assert_predicts(&folder, "1:2\n2:2\n", &[9.0, 7.0]);
    assert_predicts(&folder, "qid:7 1:2\n", &[9.0]);
    assert_predicts(&folder, "0\n1:1 2:3\n3 2:1\n", &[5.0, 10.0, 6.0]);
    assert_predicts(&folder, "5\n5\n", &[5.0, 5.0]);
    folder.write("new", "1:1\n\n2:1\n");
    let (_, notes) = folder.run("predict linear.model --data new");
    assert!(notes.contains("blank lines are not rows") && !notes.contains("scored"), "{notes}");
}

#[test]
fn a_model_trained_on_csv_predicts_rows_without_labels() {
    let folder = trained(|a, b| format!("{a},{b},{}\n", 2 * a + b + 5));
    assert_predicts(&folder, "1:1 2:3\n2:-1\n", &[10.0, 4.0]);
}

#[test]
fn rows_that_cannot_train_are_refused_by_their_cause() {
    let folder = Folder::new();
    for (data, words) in [
        ("1:1 2:3\n1:2 2:1\n", "its rows have no labels"),
        ("1:1\n2:1\n", "its rows have no labels"),
        ("1 1:1 2:3\n1:2 2:1\n", "row 2, the label: \"\" is not a"),
        ("1\n0\n1\n", "a target but no features"),
        ("1,3 1:1 2:3\n2,3 1:2\n0,1 2:1\n", "row 1 has the labels \"1,3\", but multilabel"),
        ("1 1:1 2:3\n2 1:2\n0,1 2:1\n", "row 3 has the labels \"0,1\", but multilabel"),
    ] {
        folder.write("data", data);
        for model in ["linear", "network"] {
            folder.refuses(&format!("train {model}.model --data data"), words);
        }
    }
}

#[test]
fn bzip2_and_xz_files_of_several_streams_train_like_the_plain_file() {
    let folder = Folder::new();
    folder.copy_from("../trainer/tests/0.1.0");
    folder.copy_from("tests/train/compressed");
    let train = "train svm.model --epochs 2 --data";
    folder.run(&format!("{train} svm.data --weights plain"));
    for (file, format) in [("svm.data.bz2", "bzip2"), ("svm.data.xz", "xz")] {
        folder.run(&format!("{train} {file} --weights {format}"));
        assert!(folder.read(format) == folder.read("plain"), "{file}");
        let bytes = folder.read(file);
        folder.write("cut", &bytes[..bytes.len() - 9]);
        folder.refuses(&format!("{train} cut"), &format!("the {format} stream is damaged or cut"));
    }
    for (bytes, words) in [(b"PK\x03\x04", "a zip archive"), (b"\x28\xb5\x2f\xfd", "zstd")] {
        folder.write("other", bytes);
        folder.refuses(&format!("{train} other"), words);
    }
}
