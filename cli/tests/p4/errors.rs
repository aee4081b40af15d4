//! What a user hears when a tool, an option or a program is wrong.

use std::os::unix::fs::symlink;

use crate::{Ran, SWITCHSUM, Scratch, lacks_tools};

#[test]
fn missing_tool_is_named_with_where_to_get_it() {
    let scratch = Scratch::new();
    let run = |line| Ran::of(scratch.command(line).env("PATH", scratch.0.path()));
    run("demo --target bmv2").exits(1).complains("https://github.com/p4lang/behavioral-model");
    // It is only looked for, since the compiler is missed first.
    symlink(SWITCHSUM, scratch.0.path().join("simple_switch")).unwrap();
    run("conform --target bmv2").exits(2).complains("https://github.com/p4lang/p4c");
}

#[test]
fn options_that_do_not_go_together_are_refused() {
    let scratch = Scratch::new();
    scratch.run("run -n 1 --program a.p4 -- true").exits(1).complains("needs --target bmv2");
    scratch.run("run -n 1 --target bmv2 --pcap a -- true").exits(1).complains("has no --pcap");
    scratch.run("conform --target emulator --program a.p4").exits(2).complains("--target bmv2");
    scratch.run("conform --target bridge").exits(2).complains("emulator, bmv2");
    scratch.run("conform --target emulator --timeout nan").exits(2).complains("give seconds");
    scratch.run("conform --target emulator --case lanes").exits(2).complains("lanes.add_wraps");
}

#[test]
fn bad_file_or_memory_is_refused() {
    if lacks_tools() {
        return;
    }
    let scratch = Scratch::new();
    scratch.run("conform --target bmv2 --program no.p4").exits(2).complains("P4 program no.p4");
    scratch.run("conform --target bmv2 --program .").exits(2).complains("it is not a file");
    scratch.run("demo --target bmv2 --switch-memory 1G").exits(1).complains("from 1K to 4M");
}

#[test]
fn compile_error_is_shown_with_its_file_and_line_whatever_the_name() {
    if lacks_tools() {
        return;
    }
    let (scratch, name) = (Scratch::new(), "my lab's $HOME/a b;.p4");
    scratch.write(name, "\u{feff}#include <core.p4>\r\n\r\nconst bit<8> oops = ;\r\n");
    let ran = Ran::of(scratch.command("conform --target bmv2 --program").arg(name)).exits(2);
    ran.complains(&format!("{name}(3)"));
    ran.complains("const bit<8> oops = ;");
}

#[test]
fn program_that_lacks_a_table_is_told_which() {
    if lacks_tools() {
        return;
    }
    let scratch = Scratch::with_edit("common/job_table.p4", "sources.apply();", "right_source();");
    let ran = scratch.run("conform --target bmv2 --program bmv2/switchsum.p4").exits(2);
    ran.complains("a table SumIngress.job_table.sources with the exact key (bit<16> job,");
}
