//! Which P4 sources last passed with the real tools, so that a machine without them, as in CI, can
//! tell that the sources have changed since.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use crate::repository;

/// The sources in one folder of `p4/` and in those that it includes, as `sha256sum` lists them.
pub struct Record {
    folder: &'static str,
    pub hashes: String,
}

impl Record {
    /// Reads the sources as they are now, before the test that the record is for.
    pub fn of(folders: &[&'static str]) -> Self {
        let mut lines = Vec::new();
        for folder in folders {
            for file in repository().join("p4").join(folder).read_dir().unwrap() {
                let name = format!("{folder}/{}", file.unwrap().file_name().display());
                if name.ends_with(".p4") {
                    let hash = Sha256::digest(crate::source(&name).replace("\r\n", "\n"));
                    lines.push((name, hash));
                }
            }
        }
        lines.sort();
        let hashes = lines.iter().map(|(name, hash)| format!("{hash:x}  {name}\n")).collect();
        Self { folder: folders[0], hashes }
    }

    fn file(&self) -> String {
        format!("{}/passed.sha256", self.folder)
    }

    /// For a test that has passed with the real tools.
    pub fn write(&self) {
        let file = repository().join("p4").join(self.file());
        if std::fs::read_to_string(&file).ok().as_ref() != Some(&self.hashes) {
            std::fs::write(file, &self.hashes).unwrap();
        }
    }

    /// For a test that lacks them.
    #[track_caller]
    pub fn check(&self) {
        let passed = std::fs::read_to_string(repository().join("p4").join(self.file()));
        let changed = differences(&self.hashes, &passed.unwrap_or_default());
        assert!(
            changed.is_empty(),
            "{changed:?} changed since p4/{} last passed; run `cargo test -p switchsum-cli --test \
             p4` with the P4 tools on PATH, and commit p4/{}",
            self.folder,
            self.file()
        );
    }
}

/// The files that the two lists do not agree on.
fn differences(one: &str, other: &str) -> Vec<String> {
    let [one, other] = [one, other].map(|it| it.lines().collect::<BTreeSet<_>>());
    let names = one.symmetric_difference(&other).filter_map(|line| line.split(' ').next_back());
    Vec::from_iter(names.map(String::from).collect::<BTreeSet<_>>())
}

#[test]
fn changed_added_and_removed_files_differ() {
    let changed =
        differences("1  same\n2  changed\n3  added\n", "1  same\n4  changed\n5  removed\n");
    assert_eq!(changed, ["added", "changed", "removed"]);
}
