//! What the emulator takes in compact packets, or is spared, bmv2 sums in lanes to the same bytes.

use safetensors::tensor::{Dtype, TensorView};
use serde_json::Value;

use crate::{Ran, SWITCHSUM, Scratch, lacks_bmv2};

const ELEMENTS: usize = 32 * 256;
/// After each step, rank 0 saves the switch's counts.
const STEPS: &str = r#"
    count() { [ $RANK != 0 ] || "$0" status --json > $OUT/$1.json; }
    reduce() { "$0" reduce --job $1 --input $2-$RANK --output $OUT/$1-$RANK --bits $3; count $1; }
    reduce f32 dense 32
    reduce bits dense 16
    reduce zeros sparse 32
    reduce bf16 bf16 32
    "$0" bench --collective all_gather -b 32K -e 32K -n 1 -w 0 --json > $OUT/gather-$RANK"#;
const SUMS: [&str; 4] = ["f32", "bits", "zeros", "bf16"];

fn with_tensors() -> Scratch {
    let scratch = Scratch::new();
    for rank in 0..4 {
        let value = |index: usize| ((index * 7 + rank * 3) as f32).sin();
        // Of each eight blocks, all ranks fill one, and rank 0 alone another.
        let is_filled = |index: usize| index / 256 % 8 <= usize::from(rank == 0);
        let sparse = |index| if is_filled(index) { value(index) } else { 0.0 };
        let bf16 = |index| ((value(index).to_bits() >> 16) as u16).to_le_bytes();
        let tensors: [(_, _, Vec<u8>); 3] = [
            ("dense", Dtype::F32, (0..ELEMENTS).map(value).flat_map(f32::to_le_bytes).collect()),
            ("sparse", Dtype::F32, (0..ELEMENTS).map(sparse).flat_map(f32::to_le_bytes).collect()),
            ("bf16", Dtype::BF16, (0..ELEMENTS).flat_map(bf16).collect()),
        ];
        for (name, dtype, bytes) in tensors {
            let view = TensorView::new(dtype, vec![ELEMENTS], &bytes).unwrap();
            let file = scratch.0.path().join(format!("{name}-{rank}"));
            safetensors::serialize_to_file([("weight", view)], None, &file).unwrap();
        }
    }
    scratch
}

fn json(text: &[u8]) -> Value {
    serde_json::from_slice(text).unwrap()
}

#[test]
fn bf16_all_gather_zero_blocks_and_16_bits_give_the_bytes_of_the_emulator() {
    if lacks_bmv2() {
        return;
    }
    let scratch = with_tensors();
    for target in ["emulator", "bmv2"] {
        std::fs::create_dir(scratch.0.path().join(target)).unwrap();
        let mut command =
            scratch.command(&format!("run -n 4 --target {target} --loss 0.01 -- sh -ec"));
        command.args([STEPS, SWITCHSUM]).env("OUT", target).env("SWITCHSUM_ALGORITHM", "switch");
        Ran::of(&mut command).exits(0);
        // `bench` compares every rank's result with the ranks' inputs.
        let gathered = json(&scratch.read(&format!("{target}/gather-0")));
        assert_eq!((&gathered["wrong"], &gathered["path"]), (&0.into(), &"switch".into()));
    }
    for file in SUMS.iter().flat_map(|sum| (0..4).map(move |rank| format!("{sum}-{rank}"))) {
        let [ours, theirs] = ["bmv2", "emulator"].map(|it| scratch.read(&format!("{it}/{file}")));
        assert!(ours == theirs, "{file} differs");
    }
    assert!(scratch.read("bmv2/bits-0") != scratch.read("bmv2/f32-0"));

    let [f32, bits, zeros, _] = SUMS.map(|sum| {
        let status = json(&scratch.read(&format!("bmv2/{sum}.json")));
        status["switches"][0]["counters"]["packets"]["add_in"].as_f64().unwrap()
    });
    let shares = [(bits - f32) / f32, (zeros - bits) / f32];
    assert!((0.45..0.6).contains(&shares[0]) && (0.2..0.35).contains(&shares[1]), "{shares:?}");
}

#[test]
fn auto_sends_bf16_round_bmv2_and_f32_through_it() {
    if lacks_bmv2() {
        return;
    }
    let scratch = Scratch::new();
    for (data_type, path) in [("bf16", "direct"), ("f32", "switch")] {
        let bench = format!("bench -b 32K -e 32K -n 1 -w 0 -d {data_type} --json");
        let mut command = scratch.command("run -n 4 --target bmv2 --");
        let ran = Ran::of(command.arg(SWITCHSUM).args(bench.split(' '))).exits(0);
        assert!(ran.stdout.contains(&format!(r#""path":"{path}""#)), "{ran:#?}");
        assert!(!ran.stderr.contains("warn"), "{ran:#?}");
    }
}
