//! Ranks and switches of the first release, built from git history, in every mix with today's.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::actor::{Process, Stage, assert_all_fail};
use crate::support::{SWITCHSUM, skip};
use crate::world::{free_address, gradients};

const RELEASE: &str = "eb2920c";

/// The released command, unless the checkout has no history. Cargo builds it only once.
static RELEASED: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(RELEASE);
    let succeeds = |command: &mut Command| command.status().is_ok_and(|it| it.success());
    if !root.exists() {
        let sources = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let archive = sources.path().join("release.tar");
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        succeeds(
            Command::new("git")
                .args(["archive", RELEASE, "-o"])
                .arg(&archive)
                .current_dir(checkout),
        )
        .then_some(())?;
        assert!(succeeds(Command::new("tar").arg("xf").arg(&archive).current_dir(&sources)));
        // Another run of the tests may have been first.
        assert!(std::fs::rename(&sources, &root).is_ok() || root.exists());
    }
    let unoptimised = ["", ".package.switchsum-protocol", ".package.matrixmultiply"]
        .map(|it| format!("--config=profile.dev{it}.opt-level=0"));
    // Other tests run meanwhile, and have deadlines.
    let mut build = Command::new("nice");
    build.args(["-n", "19", env!("CARGO")]);
    build
        .args(["build", "-q", "--locked", "-p", "switchsum-cli", "--target-dir", "target"])
        .args(unoptimised);
    assert!(succeeds(build.current_dir(&root)), "the release does not build");
    Some(root.join("target/debug/switchsum"))
});

/// The released command and today's.
fn commands() -> Option<[&'static Path; 2]> {
    if RELEASED.is_none() {
        skip("git history", &format!("this checkout lacks commit {RELEASE}"));
    }
    Some([RELEASED.as_deref()?, Path::new(SWITCHSUM)])
}

/// It has no deadline, so CI runs it ahead of the others, in time that they leave idle.
#[test]
fn the_release_builds() {
    let Some([old, _]) = commands() else { return };
    assert_eq!(Command::new(old).arg("--version").output().unwrap().stdout, b"switchsum 0.1.0\n");
}

fn start_switch(command: &Path, parent: Option<&str>) -> Stage {
    let mut command = Command::new(command);
    command
        .args(["switch", "--listen", "127.0.0.1:0"])
        .args(parent.iter().flat_map(|it| ["--parent", it]));
    let mut switch = Process::start(&mut command);
    Stage { address: switch.line("listening on "), switch: Some(switch) }
}

/// What two ranks sum a short and a long tensor to, and what each says. Each has its command, and a
/// variable that says where to meet.
fn reduce(ranks: [(&Path, &str, &str); 2]) -> ([Vec<u8>; 2], [String; 2]) {
    let folder = tempfile::tempdir().unwrap();
    let mut processes = [0, 1].map(|rank| {
        let bytes =
            |values: &[f32]| values.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
        let tensors = [("short", bytes(&[0.001, 1e7])), ("long", bytes(&gradients(rank, 20_000)))];
        let views = tensors.iter().map(|(name, it)| {
            (*name, TensorView::new(Dtype::F32, vec![it.len() / 4], it).unwrap())
        });
        safetensors::serialize_to_file(
            views,
            None,
            &folder.path().join(format!("in{rank}.safetensors")),
        )
        .unwrap();
        let (program, variable, address) = ranks[rank];
        let mut command = Command::new(program);
        command.args([
            "reduce",
            "--input",
            "in{rank}.safetensors",
            "--output",
            "out{rank}.safetensors",
        ]);
        command
            .env_clear()
            .env("RANK", rank.to_string())
            .env("WORLD_SIZE", "2")
            .env(variable, address);
        Process::start(command.env("SWITCHSUM_JOB", "mixed").current_dir(&folder))
    });
    let said = processes.each_mut().map(|it| it.assert_succeeds());
    let [first, second] = [0, 1].map(|rank| {
        let file = std::fs::read(folder.path().join(format!("out{rank}.safetensors"))).unwrap();
        ["short", "long"].map(|name| {
            SafeTensors::deserialize(&file).unwrap().tensor(name).unwrap().data().to_vec()
        })
    });
    assert!(first == second, "the ranks have different sums");
    (first, said)
}

#[test]
fn every_mix_gives_the_released_bits_and_one_warning() {
    let Some(commands @ [old, new]) = commands() else { return };
    let address = free_address();
    let ([short, long], _) = reduce([(old, "SWITCHSUM_RENDEZVOUS", &address); 2]);
    assert_eq!(short, [0f32, 2e7].map(f32::to_le_bytes).concat());
    let roots = commands.map(|it| (it == new, start_switch(it, None)));
    let mut leaves = Vec::new();
    // Whether all its switches are new, and where each rank joins.
    let mut networks = vec![(true, "SWITCHSUM_RENDEZVOUS", [address.clone(), address])];
    for (is_new, root) in &roots {
        networks.push((*is_new, "SWITCHSUM_SWITCH", [root.address.clone(), root.address.clone()]));
        for command in commands {
            let leaf = start_switch(command, Some(&root.address));
            networks.push((
                *is_new && command == new,
                "SWITCHSUM_SWITCH",
                [root.address.clone(), leaf.address.clone()],
            ));
            leaves.push(leaf);
        }
    }
    for (is_network_new, variable, addresses) in &networks {
        for mix in [[old, old], [old, new], [new, old], [new, new]] {
            let (sums, said) =
                reduce([0, 1].map(|rank| (mix[rank], *variable, addresses[rank].as_str())));
            let is_all_new = *is_network_new && mix == [new, new];
            let precise = [0.002f32, 2e7].map(f32::to_le_bytes).concat();
            assert!(
                sums[0] == *if is_all_new { &precise } else { &short } && sums[1] == long,
                "{mix:?} at {addresses:?}"
            );
            for (command, said) in mix.iter().zip(said) {
                assert_eq!(
                    said.matches("older release").count(),
                    usize::from(*command == new && !is_all_new),
                    "{said}"
                );
            }
        }
    }
}

#[test]
fn a_released_switch_in_a_list_costs_a_warning() {
    let Some([old, _]) = commands() else { return };
    let (old, new) = (start_switch(old, None), Stage::switch());
    for (first, second, words) in
        [(&new, &old, "gets no share"), (&old, &new, "only its first switch")]
    {
        let list = format!("{},{}", first.address, second.address);
        let start = |rank| {
            Process::start(new.command(rank, 2, "sum 400000").env("SWITCHSUM_SWITCH", &list))
        };
        for mut rank in [0, 1].map(start) {
            let said = rank.assert_succeeds();
            assert!(said.contains(words) && said.contains("older release"), "{said}");
        }
    }
}

#[test]
fn a_call_that_needs_more_is_refused_and_names_the_old_party() {
    let Some([old, _]) = commands() else { return };
    let stage = start_switch(old, None);
    let words =
        ["Refused: all_to_all #2", "the switch, or one in its tree, is of an older release"];
    assert_all_fail(&mut stage.ranks(&["sum 5000, all-to-all 2"; 2]), &words);
    let packed =
        |rank| Process::start(stage.command(rank, 2, "sum 5000").env("SWITCHSUM_BITS", "8"));
    assert_all_fail(&mut [0, 1].map(packed), &["cannot sum in 8 bits", words[1]]);

    let stage = Stage::switch();
    let mut bench = Command::new(old);
    bench
        .arg("bench")
        .envs(stage.command(1, 2, "").get_envs().filter_map(|(name, value)| Some((name, value?))));
    let _old_rank = Process::start(&mut bench);
    assert_all_fail(
        &mut [stage.rank(0, 2, "all-to-all 2")],
        &["Refused", "an older release runs on rank 1"],
    );
}
