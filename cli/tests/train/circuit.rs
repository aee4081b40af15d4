//! `circuit`, and `train --device circuit`.

use std::process::Command;

use serde_json::Value;

use super::{Folder, skip, table};

/// Room for two to four processing elements, which compile quickly.
const SMALL_CHIP: &str = "version = 1\nname = 'small'\nfamily = 'ecp5'\ndsps = 16\nluts = 40000\n\
                          flip_flops = 40000\nblock_rams = 50\nbus_bits = 64\n";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("data.csv", table(200));
    folder.write("small.toml", SMALL_CHIP);
    folder
}

fn has_verilator() -> bool {
    let found = Command::new("verilator").arg("--version").output().is_ok();
    if !found {
        skip::skip("Verilator", "verilator is not on PATH");
    }
    found
}

/// Whether a command that may need Verilator succeeded, with its stdout and stderr.
fn simulate(folder: &Folder, line: &str) -> (bool, String, String) {
    let mut command = folder.command(line);
    command.env("PATH", std::env::var_os("PATH").unwrap());
    let output = command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR")).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.success(), stdout, stderr)
}

fn epochs(folder: &Folder, line: &str) -> Vec<Value> {
    let (succeeded, stdout, stderr) = simulate(folder, &format!("{line} --json"));
    assert!(succeeded, "{line}\n{stderr}");
    stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn circuit_needs_no_tool_and_its_test_bench_tells_right_from_wrong() {
    let folder = folder();
    let (json, _) =
        folder.run("circuit svm.model --data data.csv --chip small.toml --output out --json");
    let report: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(report, serde_json::from_slice::<Value>(&folder.read("out/report.json")).unwrap());
    assert!(report["plan"]["resources"]["dsps"].as_u64().unwrap() <= 16);
    assert!(report["plans"].as_array().unwrap().contains(&report["plan"]));
    let layout: Value = serde_json::from_slice(&folder.read("out/layout.json")).unwrap();
    assert_eq!(layout["results"]["tensors"][0]["shape"], serde_json::json!([3]));
    for (file, words) in
        [("report.md", "**chosen**"), ("mapping.svg", "</svg>"), ("program.txt", "pass:")]
    {
        assert!(String::from_utf8(folder.read(&format!("out/{file}"))).unwrap().contains(words));
    }
    if !has_verilator() {
        return;
    }
    let shell = |line: &str| {
        let output =
            Command::new("sh").args(["-c", line]).current_dir(folder.path("out")).output().unwrap();
        (
            output.status.success(),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        )
    };
    let (built, log) = shell(
        "verilator --lint-only -Wall rtl/*.v && verilator --binary -j 0 \
         -MAKEFLAGS 'OPT_FAST=-O0 OPT_GLOBAL=-O0' --top-module switchsum_testbench testbench/*.v rtl/*.v",
    );
    assert!(built, "{log}");
    let (passed, log) = shell("obj_dir/Vswitchsum_testbench");
    assert!(passed && log.contains("PASS"), "{log}");
    let expected = folder.read("out/testbench/expected.hex");
    folder.write("out/testbench/expected.hex", [b"12345678", &expected[8..]].concat());
    let (passed, log) = shell("ulimit -c 0; obj_dir/Vswitchsum_testbench");
    assert!(!passed && log.contains("FAIL: result word 0"), "{log}");
}

#[test]
fn training_follows_the_cpu_resumes_to_the_same_bytes_and_reports_overflow() {
    if !has_verilator() {
        return;
    }
    let folder = folder();
    let equations =
        "prediction = sum[i](w[i] * x[i]) + b\nloss = (prediction - y)^2 - log(100 - b^2)";
    let declarations = "version 1\ninput x[n]\noutput y\nparam w[n]\nparam b";
    folder.write("fenced.model", format!("{declarations}\n{equations}"));
    // Each run has 16 rows a rank and the same model, so one compiled circuit serves them all.
    let on_cpu = "train fenced.model --data data.csv --overwrite";
    let on_circuit = "train fenced.model --device circuit --chip small.toml";
    let alone = format!("{on_circuit} --batch 16 --data data.csv");

    let whole = epochs(&folder, &format!("{alone} --epochs 4 --weights whole"));
    let cpu = folder.epochs(&format!("{on_cpu} --batch 16 --epochs 4 --weights cpu"));
    assert!(
        cpu[0].get("cycles").is_none() && whole.iter().all(|it| it["cycles"].as_u64() > Some(0))
    );
    let assert_near = |ours: &str, theirs: &str| {
        let (ours, theirs) = (folder.tensors(ours), folder.tensors(theirs));
        assert!(
            ours != theirs && ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() < 1e-3),
            "{ours:?}\n{theirs:?}"
        );
    };
    assert_near("whole", "cpu");
    assert_eq!(
        folder.run("predict fenced.model --data data.csv --weights whole").0.lines().count(),
        201
    );

    epochs(&folder, &format!("{alone} --epochs 2 --weights resumed"));
    epochs(&folder, &format!("{alone} --epochs 4 --weights resumed --resume"));
    assert_eq!(folder.read("resumed"), folder.read("whole"));

    for flags in ["", "--local-steps 2"] {
        let rest = format!("--batch 48 --epochs 2 {flags}");
        epochs(
            &folder,
            &format!("run -n 3 -- switchsum {on_circuit} --data data.csv {rest} --weights ranks"),
        );
        epochs(&folder, &format!("run -n 3 -- switchsum {on_cpu} {rest} --weights cpu"));
        assert_near("ranks", "cpu");
    }

    folder.write("outlier.csv", table(200) + "50000,0,0,1\n");
    let rest = "--batch 48 --epochs 2 --data outlier.csv --no-standardize --holdout 0";
    let (succeeded, _, stderr) =
        simulate(&folder, &format!("run -n 3 -- switchsum {on_circuit} {rest}"));
    assert!(succeeded && stderr.contains("doing it again with wider formats"), "{stderr}");

    let (succeeded, _, stderr) =
        simulate(&folder, &format!("{alone} --optimizer sgd --rate 1e9 --weights whole"));
    assert!(
        !succeeded && stderr.contains("overflowed the circuit's fixed point in epoch"),
        "{stderr}"
    );
    assert_eq!(folder.read("resumed"), folder.read("whole"), "the finished checkpoint is put back");
}

#[test]
fn without_verilator_the_error_says_how_to_get_it() {
    let folder = folder();
    let mut command = folder.command("train linear.model --data data.csv --device circuit");
    let output = command
        .env("PATH", folder.path(""))
        .env("XDG_CACHE_HOME", folder.path(""))
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && stderr.contains("apt-get install verilator"), "{stderr}");
    assert!(!folder.path("linear.safetensors").exists());
}

#[test]
fn what_cannot_be_built_is_refused_and_nothing_is_written() {
    let folder = folder();
    folder.write("log.model", "version 1\ninput x[n]\noutput y\nparam w\nloss = w * log(x[0])");
    for (line, words) in [
        ("network.model --set hidden=100000", "block RAMs, and the chip has 208"),
        ("linear.model --chip vu13p", "a chip is ecp5-85, zynq-7020, vu9p"),
        ("linear.model --batch 0", "batches of 1 to 65536 rows"),
        ("log.model", "the gradient of w overflows"),
    ] {
        folder.refuses(&format!("circuit {line} --data data.csv --output out"), words);
        assert!(!folder.path("out").exists());
    }
    folder.refuses("circuit linear.model --data data.csv --output data.csv", "cannot write it");
    folder.refuses(
        "train linear.model --data data.csv --chip vu9p",
        "--chip goes with --device circuit",
    );
}
