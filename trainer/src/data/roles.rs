//! Decides which columns feed which field.

use super::{Columns, Format};
use crate::error::{quote, some_of};
use crate::language::syntax::{Declaration, Kind, Size};
use crate::language::{Model, Sizes};

/// The user's choice of columns, each by name or by number from 1.
#[derive(Clone, Copy)]
pub struct Choice<'a> {
    pub target: &'a [String],
    pub ignore: &'a [String],
}

/// What a field asks of the table: `fixed` columns, times a size left to the data if it has one.
pub struct Need<'m> {
    fixed: usize,
    free: Option<&'m str>,
}

impl<'m> Need<'m> {
    pub fn of(model: &Model, field: &'m Declaration) -> crate::Result<Self> {
        let mut need = Self { fixed: 1, free: None };
        for size in field.shape.iter().filter(|_| matches!(field.kind, Kind::Real)) {
            match (model.length(size)?, size) {
                (None, Size::Named(name)) if need.free.is_none() => need.free = Some(&name.text),
                (None, _) => {
                    let message =
                        "the data can settle only one size of a field; make this one a const"
                            .to_owned();
                    return Err(model.locate(crate::language::Mistake(size.at(), message)).into());
                }
                (Some(length), _) => need.fixed = need.fixed.saturating_mul(length),
            }
        }
        Ok(need)
    }
}

impl Columns {
    /// The columns with this name: those that match exactly, or else those that do but for case.
    fn named(&self, name: &str) -> Vec<usize> {
        let names = self.names.as_deref().unwrap_or_default();
        let matching = |same: &dyn Fn(&str) -> bool| {
            (0..names.len()).filter(|&at| same(&names[at])).collect::<Vec<_>>()
        };
        Some(matching(&|it| it == name))
            .filter(|exact| !exact.is_empty())
            .unwrap_or_else(|| matching(&|it| it.eq_ignore_ascii_case(name)))
    }

    fn find(&self, flag: &str, wanted: &str) -> Result<usize, String> {
        match (&self.named(wanted.trim())[..], wanted.parse::<usize>()) {
            _ if self.format != Format::Csv => {
                Err(format!("{flag} chooses among the columns of CSV data, which this is not"))
            }
            ([column], _) => Ok(*column),
            ([], Ok(number)) if (1..=self.count).contains(&number) => Ok(number - 1),
            ([], _) => {
                let names =
                    self.names.as_ref().map(|names| some_of(names.iter().map(|name| quote(name))));
                let names = names.map_or(String::new(), |names| format!("one of {names}, or "));
                Err(format!(
                    "{flag}: there is no column {}; give {names}a number from 1 to {}",
                    quote(wanted),
                    self.count
                ))
            }
            _ => {
                Err(format!("{flag}: several columns are named {}; give its number", quote(wanted)))
            }
        }
    }

    pub fn used(&self) -> Vec<usize> {
        (0..self.count).filter(|column| self.unused.binary_search(column).is_err()).collect()
    }
}

/// The columns of each field, the output last, and the sizes that this settles.
pub fn assign(
    needs: &[Need],
    columns: &Columns,
    choice: Choice,
) -> Result<(Vec<Vec<usize>>, Sizes), String> {
    let find = |flag, names: &[String]| {
        names.iter().map(|name| columns.find(flag, name)).collect::<Result<Vec<_>, _>>()
    };
    let (ignored, mut target) =
        (find("--ignore", choice.ignore)?, find("--target", choice.target)?);
    let mut rest = columns.used();
    rest.retain(|column| !ignored.contains(column));
    let (output, inputs) = needs.split_last().expect("a parsed model has an output");
    if target.is_empty() {
        let conventional = ["target", "label"]
            .iter()
            .flat_map(|name| columns.named(name))
            .find(|it| rest.contains(it));
        target = match columns.target.or(conventional.filter(|_| output.fixed == 1)) {
            Some(column) => vec![column],
            None if columns.format == Format::Idx => {
                return Err("the images have no labels; give --labels FILE".into());
            }
            None if columns.format == Format::Libsvm => {
                return Err("its rows have no labels; start each with the value to predict".into());
            }
            None => rest[rest.len().saturating_sub(output.fixed)..].to_vec(),
        };
    }
    rest.retain(|column| !target.contains(column));
    if rest.is_empty() && columns.count == 1 {
        return Err("its rows have a target but no features to predict it from".into());
    }
    let mut sizes = Sizes::new();
    let mut fields = share(inputs, &rest, &mut sizes).map_err(|taken| {
        let count = rest.len();
        let listed = some_of(rest.iter().map(|&column| columns.describe(column)));
        format!(
            "shape error: the model's inputs take {taken}, but beside the target the data has {count}: {listed}\n  \
             change the model's sizes, or choose columns with --target and --ignore"
        )
    })?;
    let wrong = |taken| {
        format!(
            "shape error: the model's output takes {taken}, but the target is {}; give --target",
            target.len()
        )
    };
    fields.extend(share(std::slice::from_ref(output), &target, &mut sizes).map_err(wrong)?);
    Ok((fields, sizes))
}

/// Deals `columns` out in order, or says how many are wanted.
fn share(needs: &[Need], columns: &[usize], sizes: &mut Sizes) -> Result<Vec<Vec<usize>>, String> {
    let mut open: Vec<_> = needs
        .iter()
        .filter_map(|need| need.free)
        .filter(|name| !sizes.contains_key(*name))
        .collect();
    open.dedup();
    if let [first, second, ..] = open[..] {
        return Err(format!(
            "columns for both {first} and {second}, of which only one can be left to the data"
        ));
    }
    let width = |need: &Need, sizes: &Sizes| {
        need.fixed.saturating_mul(need.free.map_or(1, |name| sizes.get(name).copied().unwrap_or(0)))
    };
    let fixed = needs.iter().fold(0usize, |total, need| total.saturating_add(width(need, sizes)));
    if let [name] = open[..] {
        let each = needs
            .iter()
            .filter(|need| need.free == Some(name))
            .fold(0usize, |sum, it| sum.saturating_add(it.fixed));
        match columns.len().checked_sub(fixed).filter(|left| *left > 0 && left % each == 0) {
            Some(left) => sizes.insert(name.to_owned(), left / each),
            None => return Err(format!("{fixed} + {each} x {name} columns")),
        };
    } else if fixed != columns.len() {
        return Err(format!("{fixed} columns"));
    }
    let mut rest = columns.iter().copied();
    Ok(needs.iter().map(|need| rest.by_ref().take(width(need, sizes)).collect()).collect())
}
