use super::{Board, Case, DIVIDED, bundled, compile};
use crate::formats::INVALID;
use crate::reference;

fn bundled_case(name: &str, rows: usize) -> Case {
    let source = bundled(name).replace("hidden = 128", "hidden = 21");
    let sizes = [("features", 30), ("classes", 10), ("users", 5), ("items", 11)];
    Case::new(&source, compile(&source, &sizes).unwrap(), rows, 1)
}

#[test]
fn the_bundled_models_match_the_reference_and_the_cpu_for_any_number_of_rows() {
    for mut board in Board::all() {
        for name in ["linear", "logistic", "svm", "network", "collaborative"] {
            let errors = [0, 1, 3, 7, 64].map(|rows| board.check(&bundled_case(name, rows)));
            println!("{name}: largest error {:.1e}", errors.into_iter().fold(0.0, f64::max));
        }
    }
}

#[test]
fn arrays_that_share_the_rows_give_the_bits_of_one() {
    for mut board in Board::start(&[DIVIDED]) {
        for name in ["network", "collaborative"] {
            // With these, an array has no row, a part of its share, or all of it.
            for rows in [0, 1, 3, 6, 64] {
                board.check(&bundled_case(name, rows));
            }
        }
        // Each array needs its own result of the prologue.
        let case = Case::of("input x\noutput y\nparam w\ngradient w = sin(x * exp(w))", 6);
        assert!(board.map(&case).schedule.phases[0].len() > 1);
        board.check(&case);
        // Each of the three arrays has two rows, whose sum fits.
        let mut case = Case::of("input x\noutput y\nparam w\nloss = w * x", 6);
        case.fields[0].fill(1.0);
        let (mapping, formats) = (board.map(&case), case.formats());
        case.fields[0].fill(30.0);
        let (results, outcome) = board.run(&case, &mapping, &formats);
        assert!(outcome.overflow && results[0] == [INVALID], "{results:?}");
    }
}

#[test]
fn each_function_holds_over_its_range_and_at_its_edges() {
    let wide: Vec<f32> = (-40..=40).map(|n| n as f32 / 4.0).collect();
    let cases = [
        ("sigmoid(300 * z) + tanh(300 * z) + softplus(-30 * z)", &wide[..]),
        ("exp(z) / 1000 + exp(-1000 * abs(z))", &wide),
        ("sin(20 * z) + cos(z)", &wide),
        ("sqrt(abs(x)) * z + if(x > 0, log(x), 1) * w + if(x, 1 / x, 0) * w", &wide),
        ("z^3 + x^y * w + 2^(z / 4)", &[-3.0, -2.0, 0.0, 1.0, 2.5]),
        ("z^-2 + log(z) + z^1.5", &[0.1, 0.5, 1.0, 2.0, 3.0, 10.0]),
        ("max(z, 0) + min(z, 1) + relu(z) + abs(z) + (x == 0.3) * w", &[-1.0, 0.0, 0.3, 1.0]),
    ];
    for mut board in Board::all() {
        for (loss, values) in cases {
            let lines = format!("input x\noutput y\nparam w\nz = w * x\nloss = {loss}");
            let mut case = Case::of(&lines, values.len());
            let powers = [3.0, 2.0, 0.0].into_iter().cycle().take(values.len());
            (case.fields, case.weights) =
                (vec![values.to_vec(), powers.collect()], vec![vec![1.0]]);
            board.check(&case);
        }
    }
}

#[test]
fn tiny_and_huge_numbers_get_formats_of_their_own() {
    for mut board in Board::all() {
        for scale in [1e-12, 1e12] {
            let mut case = bundled_case("linear", 9);
            case.fields.iter_mut().flatten().for_each(|value| *value *= scale);
            case.weights[1][0] *= scale;
            board.check(&case);
        }
    }
}

#[test]
fn a_fault_planted_in_the_schedule_changes_the_bits() {
    for mut board in Board::all() {
        let case = bundled_case("linear", 7);
        let (mapping, formats) = (board.map(&case), case.formats());
        let expected = reference::results(&case.dataflow, &formats, case.inputs());
        let pass = &mapping.schedule.phases[1];
        // In the chain from the dot product to the error: a cycle early, no wait, and the wrong order.
        let mut faulty = vec![mapping.clone(); 3];
        assert!(pass[1].delay > 0 && pass[2].delay > 0);
        faulty[0].schedule.phases[1][1].delay -= 1;
        faulty[1].schedule.phases[1][2].delay = 0;
        faulty[2].schedule.phases[1].swap(1, 2);
        for (fault, faulty) in faulty.iter().enumerate() {
            assert_eq!(board.run(&case, &mapping, &formats).0, expected);
            assert_ne!(board.run(&case, faulty, &formats).0, expected, "fault {fault}");
        }
    }
}

#[test]
fn an_overflow_anywhere_is_reported() {
    // The formats are chosen for x = 1 in every row, and then the last rows change.
    let cases = [
        ("an input", "w * x", 1e9, 1),
        ("a product", "w * x * x * x", 30.0, 1),
        ("a sum over rows", "w * x", 60.0, 8),
        ("an exponential", "w * exp(x)", 30.0, 1),
        ("a logarithm", "w * log(x)", -1.0, 1),
        ("a division", "w / x", 0.0, 1),
        ("a comparison's operand", "w * (log(x) > -1)", 0.0, 1),
    ];
    for mut board in Board::all() {
        for (what, loss, value, changed) in cases {
            let mut case = Case::of(&format!("input x\noutput y\nparam w\nloss = {loss}"), 8);
            case.fields[0].fill(1.0);
            let (mapping, formats) = (board.map(&case), case.formats());
            assert!(!board.run(&case, &mapping, &formats).1.overflow, "{what}");
            case.fields[0][8 - changed..].fill(value);
            let (results, outcome) = board.run(&case, &mapping, &formats);
            assert!(outcome.overflow && results[0] == [INVALID], "{what}: {results:?}");
            assert_eq!(reference::results(&case.dataflow, &formats, case.inputs())[0], [INVALID]);
        }
    }
}
