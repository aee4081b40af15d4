//! Data as people save it, and data that is wrong.

use std::io::Write;

use crate::{Folder, table};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn each_line(text: &str, change: impl Fn(usize, &str) -> String) -> String {
    text.lines().enumerate().map(|(at, line)| change(at, line) + "\n").collect()
}

fn weights(folder: &Folder, data: impl AsRef<[u8]>, flags: &str) -> Vec<f32> {
    folder.write("data", data);
    folder.run(&format!("train logistic.model --data data --epochs 2 {flags}"));
    folder.tensors("logistic.safetensors")
}

#[test]
fn a_table_however_it_is_saved_trains_to_the_same_bits() {
    let (folder, clean) = (Folder::new(), table(60));
    let (header, body) = clean.split_once('\n').unwrap();
    let european = clean.replace(',', ";").replace('.', ",");
    let quoted = |text: &str, delimiter| {
        each_line(text, |_, line| format!("\"{}\"", line.replace(delimiter, "\",\"")))
    };
    let worded = european.replace(";0\n", ";bénin\n").replace(";1\n", ";\"malin; sûr\"\n");
    let sparse = |first: usize| {
        each_line(body, |_, line| {
            let (cells, label) = line.rsplit_once(',').unwrap();
            let features = cells.split(',').zip(first..).filter(|(cell, _)| *cell != "0");
            features.fold(if label == "1" { "+1" } else { "-1" }.to_owned(), |line, (cell, at)| {
                format!("{line} {at}:{cell}")
            })
        })
    };
    let forms: [(&str, Vec<u8>); 28] = [
        (
            "R's write.table",
            each_line(
                &clean,
                |at, line| if at == 0 { line.into() } else { format!("\"{at}\",{line}") },
            )
            .into(),
        ),
        ("accents spelled two ways", worded.replacen('é', "e\u{301}", 1).into()),
        ("semicolons", clean.replace(',', ";").into()),
        ("decimal commas", european.clone().into()),
        ("double colons", clean.replace(',', "::").into()),
        ("double colons and decimal commas", european.replace(';', "::").into()),
        ("tabs", clean.replace(',', "\t").into()),
        ("aligned with spaces", clean.replace(',', "   ").into()),
        ("spaces after commas", quoted(&clean, ',').replace(',', ", ").into()),
        ("quoted decimal commas", quoted(&european, ';').into()),
        ("BOM and CRLF", format!("\u{feff}{}", clean.replace('\n', "\r\n")).into()),
        ("CR", clean.replace('\n', "\r").into()),
        ("blank rows", format!("\n{}", clean.replace(",1\n", ",1\n\n,,,\n  \n")).into()),
        ("a title", format!("Survey of 2024, final\nExported,12.5,,\n\n{clean}").into()),
        ("a title as wide as the table", format!("Survey,,,exported today\n{clean}").into()),
        ("a title with a year", format!("Survey, Oslo, spring, 2024\n{clean}").into()),
        ("spaces and decimal commas", european.replace(';', " ").into()),
        ("no header", body.into()),
        ("a title and no header", format!("Survey\n{body}").into()),
        (
            "row numbers",
            each_line(
                &clean,
                |at, line| if at == 0 { format!(",{line}") } else { format!("{at},{line}") },
            )
            .into(),
        ),
        ("trailing delimiters", clean.replace('\n', ",,\n").into()),
        ("a repeated header", clean.replacen(",1\n", &format!(",1.0\n{header}\n"), 1).into()),
        (
            "all at once",
            format!("\u{feff}sep=;\nÉtude;;;\n\n{worded}\n").replace('\n', "\r\n").into(),
        ),
        ("Windows-1252", worded.chars().map(|c| c as u8).collect()),
        ("UTF-16", format!("\u{feff}{worded}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("gzip", gzip(clean.as_bytes())),
        ("LIBSVM", sparse(1).into()),
        ("LIBSVM from 0, gzipped", gzip(sparse(0).as_bytes())),
    ];
    let expected = weights(&folder, &clean, "");
    assert!(expected.iter().all(|value| *value != 0.0));
    for (form, bytes) in forms {
        println!("{form}");
        assert_eq!(weights(&folder, bytes, ""), expected, "{form}");
    }
    let moved = each_line(&clean.replace("target", "kind"), |at, line| {
        let (inputs, target) = line.rsplit_once(',').unwrap();
        format!("{target},name{at},{inputs}")
    });
    assert_eq!(weights(&folder, moved, "--target kind --ignore 2"), expected);
    for (first, last) in [
        ("x", "Action|Comedy"),
        ("x", "red;blue"),
        ("fe80::1", "a::b::3"),
        ("# 12", ""),
        ("x", "\"to\na, b, c, d, e, f\""),
    ] {
        let noted = each_line(&clean, |at, line| match at {
            0 => format!("tag,{line},note"),
            _ if last.is_empty() && at % 4 > 0 => format!("{first},{line},seen"),
            _ => format!("{first},{line},{last}"),
        });
        assert_eq!(weights(&folder, noted, "--ignore tag --ignore note"), expected, "{last}");
    }
    assert_eq!(weights(&folder, worded.replace("target", "bénin"), ""), expected);
}

#[test]
fn idx_trains_like_the_same_numbers_in_csv() {
    let folder = Folder::new();
    let (pixels, labels) = ([0u8, 200, 7, 90, 255, 3, 1, 80, 9, 9, 130, 4], [1u8, 0, 1]);
    let rows = pixels
        .chunks(4)
        .zip(labels)
        .map(|(row, label)| format!("{},{},{},{},{label}\n", row[0], row[1], row[2], row[3]));
    let expected = weights(&folder, rows.collect::<String>(), "--no-standardize");
    folder.write("labels", gzip(&[&[0, 0, 8, 1, 0, 0, 0, 3][..], &labels].concat()));
    let header = |kind| [0, 0, kind, 3, 0, 0, 0, 3, 0, 0, 0, 2, 0, 0, 0, 2];
    let floats = pixels.map(|pixel| f32::from(pixel).to_be_bytes());
    for images in
        [[&header(0x0d)[..], floats.as_flattened()].concat(), [&header(8)[..], &pixels].concat()]
    {
        assert_eq!(weights(&folder, images, "--no-standardize --labels labels"), expected);
    }
    folder.refuses("train logistic.model --data data", "give --labels FILE");
    folder.write("data", [&header(8)[..], &pixels[..11]].concat());
    folder.refuses(
        "train logistic.model --data data --labels labels",
        "needs 12 bytes, but 11 follow",
    );
}

#[test]
fn a_bad_cell_is_named_by_row_and_column() {
    let (folder, clean) = (Folder::new(), table(30));
    let with = |row: usize, cells: &str| {
        each_line(&clean, |at, line| if at + 1 == row { cells } else { line }.to_owned())
    };
    let cases = [
        (with(7, "1,oops,3,1"), "row 7, column 2 (\"b\"): \"oops\" is not a number"),
        (with(2, "oops,2,3,1"), "row 2, column 1 (\"a\")"),
        (
            format!("Title\r\n\r\n{}", with(7, "\n\n1,2,,1").replace('\n', "\r\n")),
            "row 11, column 3 (\"c\"): \"\" is not a number",
        ),
        (with(2, "1,oops,3,1").split_once('\n').unwrap().1.to_owned(), "row 1, column 2: \"oops\""),
        (
            with(9, "NaN,2,3,1"),
            "row 9, column 1 (\"a\"): \"NaN\" is not a number: the value is missing",
        ),
        (with(9, "1e39,2,3,1"), "row 9, column 1 (\"a\"): \"1e39\" is not a finite"),
        (
            with(9, "\"1,5\",2,3,1"),
            "row 9, column 1 (\"a\"): \"1,5\" is not a number in a file with a decimal point",
        ),
        (with(31, "1,2,3"), "row 31, column 4 (\"target\")"),
        (with(9, "1,2,3,l"), "column 4 (\"target\"): row 9 has \"l\""),
        (with(9, "1,2,3,2"), "needs 2 different labels, but there are 3: \"2\" (from row 9)"),
        (with(9, "1,2,3,4,1"), "row 9 has 5 cells"),
        (with(9, "1,2,3,\"1"), "row 9, column 4 (\"target\"): a quote opens here"),
        ("a;target\n1,234;0\n2,345;1\n".to_owned(), "give --decimal point or --decimal comma"),
        ("0,1,2,3\n5,3,8,1\n4,4,2,0\n".to_owned(), "give --header 1, or --header 0"),
        (with(1, "2021,2022,2023,2024"), "row 1 counts 2021, 2022, ..., so it may be a header"),
        ("1,2,4 stars\n3,1,0\n2,2,1\n".to_owned(), "\"4 stars\""),
        ("a\ttarget\n990\t0\n1.010\t1\n".to_owned(), "give --decimal point or --decimal comma"),
        ("1 1:2 2:3\n0 1:4 2:x\n".to_owned(), "row 2, feature 2: \"x\" is not a number"),
        ("1 1:2\n0 1:4 99999999999:1\n".to_owned(), "past the limit of 1048576 columns"),
        ("a,b,target\n".to_owned(), "no rows of data"),
        (with(1, "a,b,target"), "the header in row 1 has 3 names, but the table has 4 columns"),
        (String::new(), "no rows of data"),
    ];
    for (data, words) in cases {
        folder.write("data.csv", data);
        folder.refuses("train logistic.model --data data.csv", words);
    }
    folder.write("data.gz", &gzip(clean.as_bytes())[..100]);
    folder.refuses("train logistic.model --data data.gz", "damaged or cut short");
    assert!(!folder.path("logistic.safetensors").exists());
}

#[test]
fn data_and_settings_that_do_not_suit_the_model_are_refused() {
    let folder = Folder::new();
    folder.write("data.csv", table(200));
    folder.write("wide.model", "version 1\ninput x[5]\noutput y\nparam w\nloss = w * y");
    for (arguments, words) in [
        (
            "wide.model",
            "shape error: the model's inputs take 5 columns, but beside the target the data has 3",
        ),
        ("network.model --target a", "are not classes"),
        ("network.model --target nope", "there is no column \"nope\""),
        ("network.model --set hiden=3", "has no const \"hiden\"; it has hidden"),
        ("network.model --set hidden=1e8", "past the limit of 268435456 values"),
        ("network.model --set hidden=0", "network.model:8:10: a size is a whole number from 1"),
        ("svm.model --batch 0", "--batch must be at least 1"),
        ("svm.model --epochs 18446744073709551615", "--epochs must be from 1"),
        ("svm.model --rate nan", "--rate must be"),
        ("svm.model --holdout 1", "--holdout must be"),
        ("svm.model --weights missing/w", "/missing; create it"),
        ("missing.model", "missing.model: cannot open it"),
    ] {
        folder.refuses(&format!("train {arguments} --data data.csv"), words);
    }
}

#[test]
fn a_label_spelled_two_ways_is_pointed_out() {
    let folder = Folder::new();
    folder.write("data.csv", "x,kind\n1,cat\n2,dog\n3,Dog.\n4,cat\n");
    let (_, notes) = folder.run("train network.model --data data.csv --epochs 1");
    assert!(notes.contains("\"Dog.\" (from row 4) and \"dog\" (from row 3) are taken"), "{notes}");
    assert!(!notes.contains("warning"), "{notes}");
}

#[test]
fn a_header_of_wavelengths_and_one_name_is_no_row() {
    let (folder, clean) = (Folder::new(), table(30));
    let expected = weights(&folder, &clean, "");
    assert_eq!(weights(&folder, clean.replace("a,b,c", "400,450,500"), ""), expected);
    folder.write("data", "400,450,500,kind\n".to_owned() + &"1,5,2,cat\n2,1,3,dog\n".repeat(5));
    folder.refuses("train network.model --data data", "give --header 1, or --header 0");
}

#[test]
fn a_bad_first_row_is_not_taken_for_a_header() {
    let folder = Folder::new();
    for rating in ["", "4x"] {
        folder.write("data", format!("ann,heat,{rating}\nann,jaws,3\nbob,heat,5\nbob,jaws,1\n"));
        folder.refuses("train collaborative.model --data data", "row 1, column 3");
    }
}

#[test]
fn labels_that_are_codes_keep_their_digits() {
    let folder = Folder::new();
    let labels = ["1.1", "1.10", "007", "12345678901234567", "12345678901234568"];
    let rows: String = labels.iter().zip(1..).map(|(label, x)| format!("{x},{label}\n")).collect();
    folder.write("data.csv", format!("x,kind\n{rows}"));
    folder.run("train network.model --data data.csv --holdout 0 --decay 0");
    let (predicted, _) = folder.run("predict network.model --data data.csv");
    assert_eq!(predicted.lines().skip(1).collect::<Vec<_>>(), labels);
}

#[test]
fn a_file_of_one_column_keeps_its_decimal_commas_and_its_gaps() {
    let folder = Folder::new();
    folder.write("data.csv", "x,y\n1,2\n2,4\n3,6\n5,10\n");
    folder.run("train linear.model --data data.csv --holdout 0");
    let predict = "predict linear.model --data new.csv";
    folder.write("new.csv", "x\n1.5\n10.25\n");
    let (expected, _) = folder.run(predict);
    folder.write("new.csv", "x\n1,5\n10,25\n");
    folder.refuses(predict, "may be one number or two");
    assert_eq!(folder.run(&format!("{predict} --decimal comma")).0, expected);
    folder.write("new.csv", "x\n1\n\"\"\n3\n");
    folder.refuses(predict, "row 3, column 1 (\"x\"): \"\" is not a number");
}

#[test]
fn ratings_with_double_colons_train_and_predict_as_with_commas() {
    let folder = Folder::new();
    let rating = |at: usize| {
        format!("u{},Heat {},{},97830{at}\n", at / 5, "I".repeat(1 + at % 5), 1 + at * at % 5)
    };
    let commas: String = (0..30).map(rating).collect();
    let results = [",", "::"].map(|mark| {
        folder.write("data", commas.replace(',', mark));
        folder.write("new", format!("u1{mark}Heat II{mark}1{mark}5\n"));
        folder.run("train collaborative.model --data data --ignore 4 --epochs 2");
        let (predicted, _) = folder.run("predict collaborative.model --data new");
        folder.write("new", format!("u1{mark}Heat II\n"));
        assert_eq!(folder.run("predict collaborative.model --data new").0, predicted, "{mark}");
        (folder.read("collaborative.safetensors"), predicted)
    });
    assert!(results[0] == results[1]);
}

#[test]
fn labels_in_windows_1252_keep_their_letters() {
    let folder = Folder::new();
    folder.write("data", [&b"x,unit\n"[..], &b"1,\xb5g\n2,\x80\n".repeat(30)].concat());
    folder.run("train logistic.model --data data --epochs 20");
    folder.write("new", "x\n1\n2\n");
    assert_eq!(folder.run("predict logistic.model --data new").0, "prediction\nµg\n€\n");
}
