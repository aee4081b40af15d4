//! Tells a system that forbids namespaces from a rack that is broken. Include it beside `skip`.

use std::process::{Command, Stdio};
use std::sync::OnceLock;

use super::skip::skip;

/// Whether the calling test must be skipped, because this system forbids namespaces.
pub fn lacks_namespaces() -> bool {
    static FORBIDDEN: OnceLock<bool> = OnceLock::new();
    let probe = || are_forbidden(env!("CARGO_BIN_EXE_switchsum"), |program| Command::new(program));
    let forbidden = *FORBIDDEN.get_or_init(probe);
    if forbidden {
        skip("namespaces", "this system forbids user namespaces");
    }
    forbidden
}

/// Tries a rack, with programs that `command` starts. Its word that namespaces are forbidden counts
/// only if `unshare` is refused them too. Any other failure is the calling test's.
pub fn are_forbidden(switchsum: &str, command: impl Fn(&str) -> Command) -> bool {
    let failure = |program, arguments: &str| {
        let ran = command(program).args(arguments.split(' ')).stdin(Stdio::null()).output();
        let ran = ran.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
        let said = String::from_utf8_lossy(&ran.stderr);
        (!ran.status.success()).then(|| format!("{}: {said}", ran.status))
    };
    let Some(why) = failure(switchsum, "run -n 1 --target bridge -- true") else { return false };
    assert!(why.contains("forbids user namespaces"), "the rack is broken: {why}");
    let unshare = failure("unshare", "--user --map-root-user --pid --mount --net --fork true");
    assert!(unshare.is_some(), "`unshare` gets namespaces, but the rack does not: {why}");
    true
}
