//! The one way to skip a test. Each test binary includes this file with `#[path]`.

use std::io::Write;

/// What CI may lack: no package has the P4 tools, and CI need not run as root.
const OPTIONAL: [&str; 2] = ["P4 tools", "root"];

/// Says that the calling test is skipped for want of `what`. Where `FAIL_ON_SKIP` is set, as it
/// is in CI, the test fails instead, unless `what` is [`OPTIONAL`].
#[track_caller]
pub fn skip(what: &str, why: &str) {
    let is_strict = std::env::var_os("FAIL_ON_SKIP").is_some_and(|it| !it.is_empty());
    assert!(!is_strict || OPTIONAL.contains(&what), "CI must not skip for want of {what}: {why}");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    // The harness captures `eprintln!`, and would hide the note of a test that passes.
    std::io::stderr().write_all(format!("skipped: {test}: {why}\n").as_bytes()).unwrap();
}
