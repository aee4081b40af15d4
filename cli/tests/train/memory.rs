//! Under a limit on memory, a run works or says what has no room.

use std::io::Write;

use crate::{Folder, table};

#[test]
fn sparse_rows_take_the_memory_of_their_values() {
    let folder = Folder::new();
    // Held dense, these rows would take 480 MB.
    let row = |at| format!("{} {}:1 {}:1\n", at % 2, 1 + at % 2, 40_000 - at % 100);
    folder.write("data", (0..3000).map(row).collect::<String>());
    let train = "ulimit-v 400000 train logistic.model --data data --epochs 1";
    assert_eq!(folder.score(train, "accuracy"), 1.0);
    let predicted = folder.predictions("ulimit-v 400000 predict logistic.model --data data");
    assert!(predicted.iter().copied().eq((0..3000).map(|at| f64::from(at % 2))));
}

#[test]
fn a_model_or_batch_that_has_no_room_is_refused() {
    let folder = Folder::new();
    folder.write("data.csv", table(100));
    folder.write("wide", "1 1000000:1\n0 1:1\n".repeat(2));
    for (arguments, words) in [
        ("--data data.csv --set hidden=30000000", "lower --batch or make the model smaller"),
        ("--data data.csv --set hidden=30000000 --batch 1", "no room"),
        ("--data data.csv --set hidden=1000000", "to train 6000002 weights on"),
        ("--data wide", "to train 128000386 weights on"),
    ] {
        folder.refuses(&format!("ulimit-v 1000000 train network.model {arguments}"), words);
    }
}

#[test]
fn a_file_that_has_no_room_is_refused() {
    let folder = Folder::new();
    std::fs::File::create(folder.path("huge")).unwrap().set_len(2 << 30).unwrap();
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    member.write_all(&b"1,2\n".repeat(1 << 18)).unwrap();
    folder.write("huge.gz", member.finish().unwrap().repeat(500));
    folder.write("one-row", ",".repeat(20 << 20));
    for data in ["huge", "huge.gz", "one-row"] {
        let train = format!("ulimit-v 400000 train linear.model --data {data}");
        folder.refuses(&train, &format!("{data}: this host has no room"));
    }
    let predict = "ulimit-v 400000 predict linear.model --data one-row --weights huge";
    folder.refuses(predict, "huge: this host has no room");
}
