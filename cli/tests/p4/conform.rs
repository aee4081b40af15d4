//! The suite passes what is right, and names what is not.

use serde_json::Value;

use crate::record::Record;
use crate::{Scratch, lacks_bmv2, lacks_namespaces, source};

/// A loaded machine must not fail a case.
const CONFORM: &str = "conform --timeout 30";
pub const CASES: usize = 38;

pub fn names(report: &Value, verdict: &str) -> Vec<String> {
    let cases =
        report["cases"].as_array().unwrap().iter().filter(|case| case["verdict"] == verdict);
    cases.map(|case| case["name"].as_str().unwrap().into()).collect()
}

fn passes(target: &str) {
    let ran = Scratch::new().run(&format!("{CONFORM} --target {target} --json")).exits(0);
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let skipped = if lacks_namespaces() { 2 } else { 0 };
    assert_eq!((names(&report, "pass").len(), &report["version"]), (CASES - skipped, &1.into()));

    // The random case is only worth what it reaches.
    let steps = report["cases"][CASES - 1]["steps"].as_array().unwrap();
    let actual: String = steps.iter().map(|step| step["actual"].to_string()).collect();
    let reached = "malformed unknown_job wrong_source unexpected_kind bad_length bad_slot \
                   stale_round duplicate result counted missing round=6";
    for word in reached.split(' ') {
        assert!(actual.contains(word), "the random case never met {word}");
    }
}

#[test]
fn emulator_passes() {
    passes("emulator");
}

#[test]
fn bmv2_passes() {
    let record = Record::of(&["bmv2", "common"]);
    if lacks_bmv2() {
        return record.check();
    }
    passes("bmv2");
    record.write();
}

#[test]
fn chosen_cases_run_alone_and_show_their_packets() {
    let ran =
        Scratch::new().run(&format!("{CONFORM} --target emulator --case *.add_w* -v")).exits(0);
    assert!(ran.stdout.starts_with("pass  lanes.add_wraps\n"), "{ran:#?}");
    assert!(ran.stdout.contains("[-2147483648 0 2147483647 -2147483648 ...]"), "{ran:#?}");
    assert!(ran.stdout.ends_with("1 passed, 0 failed, 0 skipped on emulator\n"), "{ran:#?}");
}

fn broken_copy_fails(
    stage: &str,
    [from, to]: [&str; 2],
    case: &str,
    [expected, actual]: [&str; 2],
) {
    if lacks_bmv2() {
        return;
    }
    let line = format!("{CONFORM} --target bmv2 --program bmv2/switchsum.p4");
    let ran = Scratch::with_edit(stage, from, to).run(&line).exits(1);
    let failure = format!("FAIL  {case}");
    let contrast = format!("expected  {expected}, no packet\n        actual    {actual},");
    for words in [&failure, &contrast, "FAIL  random.", "pass  lanes.add_wraps"] {
        assert!(ran.stdout.contains(words), "no {words:?} in:\n{}", ran.stdout);
    }
}

#[test]
fn program_without_a_duplicate_check_fails() {
    let edit = ["meta.repeat = seen & meta.own_bit;", "meta.repeat = 0;"];
    let case = "bitmap.repeat_while_filling_is_dropped";
    broken_copy_fails("bmv2/bitmap.p4", edit, case, ["duplicate", "taken"]);
}

#[test]
fn program_without_a_round_check_fails() {
    let edit = ["meta.round = ROUND_STALE;", "meta.round = ROUND_SAME;"];
    let case = "round_tag.duplicate_two_rounds_late_is_dropped";
    broken_copy_fails("bmv2/round_tag.p4", edit, case, ["stale_round", "taken"]);
}

#[test]
fn program_without_an_index_check_fails() {
    let edit = ["meta.room = slots |-| hdr.switchsum.slot;", "meta.room = slots;"];
    let case = "index_check.slot_past_the_pool_is_dropped";
    // The packet gets as far as a copy outside the pool, which is in another round.
    broken_copy_fails("common/index_check.p4", edit, case, ["bad_slot", "stale_round"]);
}

#[test]
fn each_stage_of_the_lab_makes_pass_the_cases_that_its_page_says() {
    let record = Record::of(&["exercise", "bmv2", "common"]);
    if lacks_bmv2() {
        return record.check();
    }
    let (scratch, page) = (Scratch::new(), source("exercise/README.md"));
    let stages = ["common/index_check.p4", "bmv2/round_tag.p4", "bmv2/bitmap.p4", "bmv2/lanes.p4"];
    let file = |stage: &str| format!("exercise/{}", stage.split_once('/').unwrap().1);
    for name in stages.map(file).into_iter().chain(["exercise/switchsum.p4".into()]) {
        scratch.write(&name, &source(&name));
    }
    let rows = page.lines().filter(|line| line.starts_with("| ")).skip(1);
    let globs = rows.map(|row| row.rsplit('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    let globs: Vec<Vec<_>> = globs.map(Iterator::collect).collect();
    assert_eq!(globs.len(), 1 + stages.len());
    // With the last stage filled in too, it is the program that `bmv2_passes` tests.
    for (done, stage) in stages.into_iter().enumerate() {
        let next = &globs[done + 1];
        let chosen = globs[..=done + 1].concat().join(" --case ");
        let line = format!("{CONFORM} --target bmv2 --program exercise/switchsum.p4 --json");
        let ran = scratch.run(&format!("{line} --case {chosen}")).exits(1);
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        let is_next =
            |name: &String| next.iter().any(|it| name.starts_with(it.trim_end_matches('*')));
        let (passed, failed) = (names(&report, "pass"), names(&report, "fail"));
        assert!(!passed.iter().any(is_next), "before {stage}, these pass: {passed:#?}");
        assert!(failed.iter().all(is_next), "before {stage}, these fail: {failed:#?}");
        scratch.write(&file(stage), &source(stage));
    }
    record.write();
}
