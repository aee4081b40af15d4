//! Killing, resuming, and not losing work.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::{Folder, table};

/// Kills a run part way, resumes it, and compares its checkpoint with that of a run left alone.
pub fn assert_resumes(launcher: &str, flags: &str) {
    let folder = Folder::new();
    folder.write("data.csv", table(200));
    let train = format!("{launcher} train network.model --data data.csv");
    let flags = format!("--set hidden=8 --seed 3 --batch 32 {flags}");
    let mut endless = folder.command(&format!("{train} {flags} --epochs 1000000000 --json"));
    let mut child = endless.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.by_ref().take(3).count(), 3);
    child.kill().unwrap();
    child.wait().unwrap();
    // The pipe ends when the last rank has gone. The checkpoint is at most one epoch past the last line.
    let epochs = 3 + lines.count().min(5000) + 4;

    folder.refuses(&format!("{train} {flags}"), "give --resume to go on");
    let resumed = folder.epochs(&format!("{train} --resume --epochs {epochs}"));
    assert!(resumed[0]["epoch"].as_u64().unwrap() > 1);
    folder.run(&format!("{train} {flags} --epochs {epochs} --weights whole.safetensors"));
    assert!(folder.read("network.safetensors") == folder.read("whole.safetensors"));
}

#[test]
fn a_killed_run_resumes_to_the_same_bytes() {
    assert_resumes("", "");
}

#[test]
fn resuming_with_other_data_settings_or_equations_is_refused() {
    let folder = Folder::new();
    folder.write("data.csv", table(50));
    folder.write("other.csv", table(51));
    let (_, notes) = folder.run("train svm.model --data data.csv --epochs 2 --resume");
    assert!(notes.contains("starting afresh"), "{notes}");
    let saved = folder.read("svm.safetensors");
    let resume = "--weights svm.safetensors --resume --data";
    folder.refuses(&format!("train svm.model {resume} other.csv"), "trained on other data");
    folder.refuses(
        &format!("train svm.model {resume} data.csv --batch 8"),
        "the checkpoint has batch 64, not 8",
    );
    folder.refuses(&format!("train svm.model {resume} data.csv --epochs 1"), "less than the 2");
    folder.refuses(
        &format!("train svm.model {resume} data.csv --set l2=1"),
        "other equations or constants",
    );
    folder.refuses(
        "predict logistic.model --weights svm.safetensors --data data.csv",
        "other equations or constants",
    );
    folder.refuses("train svm.model --data data.csv --weights other.csv", "is not a checkpoint");
    assert!(folder.epochs(&format!("train svm.model {resume} data.csv")).is_empty());
    assert!(
        folder.read("svm.safetensors") == saved && folder.read("other.csv") == table(51).as_bytes()
    );
}

#[test]
fn a_damaged_or_later_checkpoint_is_refused() {
    let folder = Folder::new();
    folder.write("data.csv", table(50));
    folder.run("train svm.model --data data.csv --epochs 1");
    let saved = folder.read("svm.safetensors");
    let edited = |from: &str, to: &str| {
        let at = saved.windows(from.len()).position(|window| window == from.as_bytes()).unwrap();
        [&saved[..at], to.as_bytes(), &saved[at + from.len()..]].concat()
    };
    for (bytes, words) in [
        (saved[..saved.len() - 1].to_vec(), "damaged"),
        (
            edited(r#"version\":1"#, r#"version\":2"#),
            "is version 2, but this switchsum reads version 1",
        ),
        (edited("[0,1,2]", "[0,1,9]"), "its encoding does not fit"),
        ([&saved[..saved.len() - 4], &f32::NAN.to_le_bytes()].concat(), "w holds NaN"),
    ] {
        folder.write("svm.safetensors", bytes);
        folder.refuses("predict svm.model --data data.csv", words);
    }
}

#[test]
fn a_loss_that_turns_nan_stops_the_run_and_spares_the_checkpoint() {
    let folder = Folder::new();
    folder.write("data.csv", "1,2\n2,3\n");
    // Each step takes 1 from w, so the fourth has the logarithm of -0.5.
    folder.write(
        "log.model",
        "version 1\ninput x\noutput y\nparam w = 2.5\nloss = log(w)\ngradient w = 1",
    );
    let flags = "--data data.csv --holdout 0 --optimizer sgd --decay 0";
    folder.refuses(
        &format!("train log.model {flags} --rate 1"),
        "the loss became NaN in epoch 4, step 1",
    );
    assert!([1.5, 0.5, -0.5].contains(&folder.tensors("log.safetensors")[0]));
    folder.write("blind.model", "version 1\ninput x\noutput y\nparam w\ngradient w = 1 / w");
    folder.refuses(&format!("train blind.model {flags}"), "the param w had become -inf in epoch 1");
    assert!(!folder.path("blind.safetensors").exists());
}

#[test]
fn a_run_that_diverges_puts_back_the_finished_checkpoint_that_it_replaced() {
    let folder = Folder::new();
    folder.write("data.csv", table(50));
    let (train, wild) = ("train linear.model --data data.csv", "--optimizer sgd --rate 30");
    folder.run(&format!("{train} --epochs 3"));
    let good = folder.read("linear.safetensors");
    folder.refuses(&format!("{train} {wild}"), "lower --rate");
    assert!(folder.read("linear.safetensors") == good);

    folder.refuses(&format!("{train} {wild} --weights wild"), "--overwrite");
    let (_, notes) = folder.run("predict linear.model --data data.csv --weights wild");
    assert!(notes.contains("a run stopped after epoch 1 of"), "{notes}");
}

#[test]
fn a_closed_stdout_loses_nothing() {
    let folder = Folder::new();
    folder.write("data.csv", table(50));
    for line in ["train svm.model --data data.csv --epochs 3", "predict svm.model --data data.csv"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = folder.command(line).stdout(writer).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn a_checkpoint_is_written_through_a_link_but_not_over_a_read_only_file() {
    let folder = Folder::new();
    folder.write("data.csv", table(50));
    std::os::unix::fs::symlink("real", folder.path("svm.safetensors")).unwrap();
    folder.run("train svm.model --data data.csv --epochs 1");
    assert!(folder.path("svm.safetensors").is_symlink());
    assert_eq!(folder.tensors("real").len(), 12);
    std::fs::set_permissions(folder.path("real"), PermissionsExt::from_mode(0o444)).unwrap();
    folder.refuses("train svm.model --data data.csv --epochs 1", "read-only");
}

#[test]
fn a_checkpoint_keeps_its_permissions() {
    let folder = Folder::new();
    folder.write("data.csv", table(50));
    let (train, path) = ("train linear.model --data data.csv", folder.path("linear.safetensors"));
    folder.run(&format!("{train} --epochs 1"));
    for (mode, flags) in [
        (0o600, "--resume --epochs 2"),
        (0o666, "--epochs 1"),
        (0o640, "--optimizer sgd --rate 30"),
    ] {
        std::fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
        let status = folder.command(&format!("{train} {flags}")).output().unwrap().status;
        // The last run diverges, and puts the old checkpoint back.
        assert_eq!(status.success(), mode != 0o640);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, mode, "{flags}");
    }
}
