//! Ending a job from outside.

use switchsum_protocol::control::{Cancel, Connection, Join, Reply, ToController, encode};
use switchsum_protocol::failure::ErrorKind::{Aborted, Refused};
use switchsum_protocol::wire::VERSION;

use crate::harness::{ROOT, Rack, capacity, join, modern};
use crate::resume::resuming;

fn cancel(rack: &mut Rack, switch: usize, job: &str, keys: [Option<&str>; 2]) -> Connection {
    let mut cancel = Cancel::new(job, 42);
    [cancel.key, cancel.admin_key] = keys.map(|key| key.map(String::from));
    let asker = rack.open(switch);
    rack.write(asker, &encode(&ToController::Cancel { version: VERSION, cancel }));
    asker
}

#[test]
fn cancelled_job_is_gone_at_once_and_cannot_resume() {
    let mut rack = Rack::roomy();
    let leaf = rack.add_leaf(ROOT, "leaf", capacity(100));
    let ranks = [rack.join(modern("a", 0, 2)), rack.join_at(leaf, modern("a", 1, 2))];
    let asker = cancel(&mut rack, leaf, "a", [None; 2]);
    assert_eq!(rack.replies(asker), [Reply::Bye]);
    let straggler = rack.join(resuming(0, rack.admission(ranks[0]).instance, None));
    for rank in [ranks[0], ranks[1], straggler] {
        rack.assert_refused(rank, Aborted, "cancelled by `switchsum cancel` (pid 42 on 10.0.0.3)");
    }
    assert!(
        rack.switches.iter().all(|it| it.table.is_empty()) && rack.status(ROOT).jobs.is_empty()
    );
}

#[test]
fn job_with_a_key_takes_that_key_or_the_admin_s() {
    for right in [[Some("k"), None], [None, Some("admin")]] {
        let mut rack = Rack::roomy();
        rack.switches[ROOT].controller.set_admin_key("admin".into());
        let forming = rack.join(Join { key: Some("k".into()), ..join("a", 0, 2) });
        for (job, keys, words) in [
            ("a", [None, None], "the job has a key"),
            ("a", [Some("admin"), None], "the job has another key"),
            ("a", [None, Some("k")], "not the switch's admin key"),
            ("b", right, "no job of this name"),
        ] {
            let asker = cancel(&mut rack, ROOT, job, keys);
            rack.assert_refused(asker, Refused, words);
        }
        assert!(!rack.is_closed(forming));
        cancel(&mut rack, ROOT, "a", right);
        rack.assert_refused(forming, Aborted, "cancelled");
    }
}

#[test]
fn released_switch_on_the_way_answers_with_its_status_and_keeps_its_tree() {
    let mut rack = Rack::roomy();
    let leaf = rack.add_leaf(ROOT, "leaf", capacity(100));
    rack.downgrade(leaf);
    let rank = rack.join_at(leaf, join("a", 0, 1));
    let asker = cancel(&mut rack, leaf, "a", [None; 2]);
    assert!(matches!(rack.replies(asker), [Reply::Status(_)]));
    rack.assert_running(&[rank]);
}
