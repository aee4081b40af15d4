//! Real ranks on bmv2.

use crate::{Scratch, lacks_bmv2};

#[test]
fn demo_passes() {
    if lacks_bmv2() {
        return;
    }
    let ran = Scratch::new().run("demo --target bmv2").exits(0);
    assert!(ran.stdout.contains("bmv2") && ran.stdout.contains("same bits"), "{ran:#?}");
    assert!(ran.stdout.contains("It shows that the program is right"), "{ran:#?}");
    assert!(!ran.stderr.contains("warn"), "{ran:#?}");
}

#[test]
fn demo_passes_with_bmv2_as_a_spine() {
    if lacks_bmv2() {
        return;
    }
    let ran = Scratch::new().run("demo --target bmv2 -n 5 --racks 2 --switch-memory 64K").exits(0);
    assert!(ran.stdout.contains("leaf1") && ran.stdout.contains("same bits"), "{ran:#?}");
}

fn gives_the_bytes_of_the_emulator(faults: &str, ops: &[&str]) {
    if lacks_bmv2() {
        return;
    }
    let scratch = Scratch::with_gradients();
    let on_bmv2 = scratch.reduce(&format!("--target bmv2 {faults}"), ops);
    assert!(on_bmv2 == scratch.reduce("--target emulator", ops));
    assert!(on_bmv2[0] != scratch.read("grad-0"));
}

#[test]
fn gradients_sum_to_the_bytes_of_the_emulator() {
    gives_the_bytes_of_the_emulator("", &["sum"]);
}

#[test]
fn two_jobs_at_once_over_faulty_links_give_the_bytes_of_the_emulator() {
    gives_the_bytes_of_the_emulator("--loss 0.01 --duplicate 0.01", &["sum", "max"]);
}
