//! Checkpoints that switchsum 0.1.0 wrote, and what it predicted from them.

use crate::Folder;

const MODELS: [&str; 5] = ["linear", "logistic", "svm", "network", "collaborative"];

fn released() -> Folder {
    let folder = Folder::new();
    folder.copy_from("../trainer/tests/0.1.0");
    folder
}

/// Labels must be equal. Numbers may differ in their last digits, as the CPU picks the kernels.
fn assert_predicts(folder: &Folder, model: &str, file: &str) {
    let (printed, _) = folder.run(&format!("predict {model}.model --data {model}.data --scores"));
    let expected = String::from_utf8(folder.read(&format!("{model}.{file}"))).unwrap();
    let [printed, expected] =
        [&printed, &expected].map(|text| text.split([',', '\n']).collect::<Vec<_>>());
    assert_eq!(printed.len(), expected.len(), "{model}");
    for (printed, expected) in printed.into_iter().zip(expected) {
        let same = match (printed.parse::<f64>(), expected.parse::<f64>()) {
            (Ok(printed), Ok(expected)) => (printed - expected).abs() < 1e-4,
            _ => printed == expected,
        };
        assert!(same, "{model}: {printed} for {expected}");
    }
}

#[test]
fn each_models_checkpoint_predicts_and_resumes_as_it_did() {
    let folder = released();
    for model in MODELS {
        assert_predicts(&folder, model, "predicted");
        let resume = format!("train {model}.model --data {model}.data --resume --epochs 6");
        assert_eq!(folder.epochs(&resume)[0]["epoch"], 4);
        assert_predicts(&folder, model, "resumed");
    }
}

#[test]
fn an_old_checkpoint_refuses_other_equations_but_not_other_names() {
    let folder = released();
    let svm = String::from_utf8(folder.read("svm.model")).unwrap();
    folder.write("svm.model", svm.replace("[i]", "[k]"));
    assert_predicts(&folder, "svm", "predicted");
    folder.write("svm.model", svm.replace("1 - y", "2 - y"));
    folder.refuses("predict svm.model --data svm.data", "other equations or constants");
}

#[test]
fn a_new_checkpoint_opens_although_its_graph_would_print_otherwise() {
    let folder = released();
    folder.run("train svm.model --data svm.data --resume --epochs 6");
    let mut bytes = folder.read("svm.safetensors");
    let key = br#"model\":"#;
    let digit = bytes.windows(key.len()).position(|it| it == key).unwrap() + key.len() + 5;
    bytes[digit] ^= 1;
    folder.write("svm.safetensors", bytes);
    assert_predicts(&folder, "svm", "resumed");
}
