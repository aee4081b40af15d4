//! Random small models that use the whole language.

use std::collections::{BTreeSet, HashSet};
use std::mem::discriminant;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{Board, Case, compile};
use crate::mapper::{Action, Memory};

const MODELS: usize = 200;

/// Each letter is a size, and the stem of the indices that run over it. `u` is also the id's.
const SIZES: &str = "ijku";
const INPUTS: [(&str, &str); 4] = [("x", "i"), ("z", "j"), ("grid", "ij"), ("y", "")];
const PARAMS: [(&str, &str); 9] = [
    ("b", ""),
    ("w", "i"),
    ("v", "ji"),
    ("vt", "ij"),
    ("square", "ii"),
    ("cube", "kij"),
    ("table", "uj"),
    ("side", "ku"),
    ("bias", "u"),
];
/// Each `@` is an expression. Arguments are kept where their functions are defined.
const FORMS: [&str; 30] = [
    "(@ + @)",
    "(@ + @)",
    "(@ - @)",
    "(@ * @)",
    "(@ * @)",
    "(@ * @)",
    "(@ / (2 + sin(@)))",
    "(@ / 3)",
    "(-@)",
    "(@)^2",
    "tanh(@)^3",
    "(1 + abs(@))^tanh(@)",
    "(1 + (@)^2)^-0.7",
    "exp(min(@, 1))",
    "log(1.5 + cos(@))",
    "sqrt(0.5 + abs(@))",
    "sigmoid(@)",
    "softplus(@)",
    "relu(@)",
    "max(@, @)",
    "min(@, @)",
    "(sign(y) * @)",
    "if(@ > 0.1, @, @)",
    "((@ < 0.2) * @)",
    "((y <= @) * @)",
    "((y >= @) + @)",
    "((y != @) * @)",
    "((y == @) + @)",
    "sin(@)",
    "tanh(@)",
];
const REDUCTIONS: [&str; 7] = ["sum", "sum", "sum", "mean", "max", "min", "logsumexp"];

struct Writer {
    random: SmallRng,
    /// Names, and the size of each axis.
    tensors: Vec<(String, String)>,
    used: BTreeSet<String>,
    scope: Vec<String>,
}

impl Writer {
    /// An element of some tensor, which `index` subscripts if it is given.
    fn element(&mut self, index: Option<&str>) -> String {
        let suits = |(_, axes): &&(String, String)| index.is_none_or(|it| axes.contains(&it[..1]));
        let suitable: Vec<_> = self.tensors.iter().filter(suits).collect();
        let (name, axes) = (*suitable.choose(&mut self.random).unwrap()).clone();
        let mut subscripts = Vec::<String>::new();
        for size in axes.chars() {
            let free =
                |it: &&str| it.starts_with(size) && !subscripts.iter().any(|taken| taken == it);
            let in_scope: Vec<_> = self.scope.iter().map(String::as_str).filter(free).collect();
            let chosen = index.filter(free).or(in_scope.choose(&mut self.random).copied());
            let fixed = if size == 'u' && self.random.random_bool(0.9) { "user" } else { "0" };
            subscripts.push(chosen.unwrap_or(fixed).to_owned());
        }
        self.used.insert(name.clone());
        name + &brackets(subscripts)
    }

    /// New indices over these sizes, and an expression in which each subscripts something.
    fn bind(&mut self, sizes: &str, depth: usize) -> (String, String) {
        let first = self.scope.len();
        self.scope
            .extend(sizes.chars().enumerate().map(|(at, size)| format!("{size}{}", first + at)));
        let mut body = self.expression(depth);
        for index in Vec::from(&self.scope[first..]) {
            let operator = ["*", "*", "+"].choose(&mut self.random).unwrap();
            body = format!("({body} {operator} {})", self.element(Some(&index)));
        }
        (brackets(self.scope.split_off(first)), body)
    }

    fn sizes(&mut self, count: usize) -> String {
        (0..count)
            .map(|_| char::from(*SIZES.as_bytes().choose(&mut self.random).unwrap()))
            .collect()
    }

    fn expression(&mut self, depth: usize) -> String {
        if depth == 0 {
            self.element(None)
        } else if self.scope.len() < 3 && self.random.random_bool(0.35) {
            let count = self.random.random_range(1..=2.min(3 - self.scope.len()));
            let (reduction, sizes) =
                (REDUCTIONS.choose(&mut self.random).unwrap(), self.sizes(count));
            let (indices, body) = self.bind(&sizes, depth - 1);
            format!("{reduction}{indices}({body})")
        } else {
            let mut parts = FORMS.choose(&mut self.random).unwrap().split('@');
            let start = parts.next().unwrap().to_owned();
            parts.fold(start, |text, part| text + &self.expression(depth - 1) + part)
        }
    }
}

fn brackets(items: Vec<String>) -> String {
    if items.is_empty() { String::new() } else { format!("[{}]", items.join(", ")) }
}

fn source(seed: u64) -> String {
    let tensors = INPUTS.iter().chain(&PARAMS).map(|&(name, axes)| (name.into(), axes.into()));
    let random = SmallRng::seed_from_u64(seed);
    let mut writer =
        Writer { random, tensors: tensors.collect(), used: BTreeSet::new(), scope: Vec::new() };
    let mut equations = String::new();
    for name in ["first", "second"] {
        let count = writer.random.random_range(0..=2);
        let sizes = writer.sizes(count);
        let (indices, body) = writer.bind(&sizes, 1);
        equations += &format!("{name}{indices} = {body}\n");
        writer.tensors.push((name.into(), sizes));
    }
    let [first, second] = [0, 1].map(|at| {
        let (name, sizes) = &writer.tensors[writer.tensors.len() - 2 + at];
        let indices =
            brackets(sizes.chars().enumerate().map(|(at, size)| format!("{size}{at}")).collect());
        if sizes.is_empty() {
            name.clone()
        } else {
            format!("mean{indices}(tanh({name}{indices}))")
        }
    });
    equations += &format!("loss = {first} * {second} + {}\n", writer.expression(3));
    if writer.used.contains("w") && writer.random.random_bool(0.3) {
        let (indices, body) = writer.bind("i", 1);
        equations += &format!("gradient w{indices} = {body}\n");
    }

    let mut text = "version 1\ninput user: id(size_u)\n".to_owned();
    for size in SIZES.chars() {
        text += &format!(
            "const size_{size} = {}\n",
            [1, 2, 3, 4, 5, 8, 9].choose(&mut writer.random).unwrap()
        );
    }
    let inputs =
        INPUTS.map(|(name, axes)| (if name == "y" { "output" } else { "input" }, name, axes));
    let params = PARAMS
        .iter()
        .filter(|it| writer.used.contains(it.0))
        .map(|&(name, axes)| ("param", name, axes));
    for (kind, name, axes) in inputs.into_iter().chain(params) {
        text += &format!(
            "{kind} {name}{}\n",
            brackets(axes.chars().map(|it| format!("size_{it}")).collect())
        );
    }
    text + &equations
}

#[test]
fn two_hundred_random_models_match_the_reference_and_the_cpu() {
    // The language refuses some, in which a parameter is only compared.
    let cases = (0..).filter_map(|seed| {
        let source = source(seed);
        Some(Case::new(&source, compile(&source, &[])?, 1 + seed as usize % 8, seed))
    });
    let cases: Vec<_> = cases.take(MODELS).collect();
    for mut board in Board::all() {
        let mut errors: Vec<_> = cases.iter().map(|case| board.check(case)).collect();
        errors.sort_by(f64::total_cmp);
        println!("errors: median {:.1e}, largest {:.1e}", errors[MODELS / 2], errors[MODELS - 1]);

        // The models are worth running only if they reach all that the mapper can do.
        let (mut operations, mut copies, mut transposes) = (HashSet::new(), Vec::new(), 0);
        for placement in cases.iter().map(|case| board.map(case).placement) {
            for task in &placement.tasks {
                match task.action {
                    Action::Compute(op) => drop(operations.insert(discriminant(&op))),
                    _ => copies.push(placement.tensors[task.result].memory),
                }
                transposes += usize::from(
                    task.action == Action::Copy && task.rank > 1 && task.lane_loop.is_none(),
                );
            }
        }
        assert_eq!(operations.len(), 9);
        assert!(transposes > 0);
        assert!(
            [Memory::Scratch, Memory::Index(1), Memory::Model, Memory::Sums]
                .iter()
                .all(|it| copies.contains(it))
        );
    }
}
