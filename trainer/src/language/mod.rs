//! The model language: from text to a checked [`Graph`]. `docs/model-language.md` is its reference.

mod expression;
mod lexer;
mod lower;
mod parser;
pub(crate) mod syntax;

use std::collections::BTreeMap;
use std::path::Path;

use crate::error::{Error, quote, some_of};
use crate::graph::Graph;
use crate::limits::MAX_MODEL_BYTES;
use lexer::Token;
use syntax::{Declaration, Size, Statement};

/// The version of the language, which a model file's first statement gives.
pub const VERSION: u32 = 1;

/// The lengths of the sizes that a model leaves to its data, by name.
pub type Sizes = BTreeMap<String, usize>;

/// A mistake in a model, which prints with its line and a caret.
#[derive(Debug, thiserror::Error)]
#[error("{file}:{line}:{column}: {message}\n{excerpt}")]
#[non_exhaustive]
pub struct ModelError {
    /// The model's name.
    pub file: String,
    /// The line, from 1.
    pub line: usize,
    /// The character in that line, from 1.
    pub column: usize,
    /// What is wrong.
    pub message: String,
    excerpt: String,
}

/// A message, and the byte of the source that it is about.
pub(crate) struct Mistake(pub usize, pub String);

fn mistake<T>(at: usize, message: impl Into<String>) -> Result<T, Mistake> {
    Err(Mistake(at, message.into()))
}

/// A parsed model, whose sizes may still depend on the data.
#[derive(Debug)]
pub struct Model {
    name: String,
    source: String,
    statements: Vec<Statement>,
}

impl Model {
    /// Reads and parses a model file.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let source =
            crate::data::text::decode(path, crate::data::read_bytes(path, MAX_MODEL_BYTES)?)?;
        Ok(Self::parse(&path.display().to_string(), &source)?)
    }

    /// Parses `source`. Errors call it `name`.
    pub fn parse(name: &str, source: &str) -> Result<Self, ModelError> {
        let mut model =
            Self { name: name.to_owned(), source: source.to_owned(), statements: Vec::new() };
        model.statements = parser::parse(source).map_err(|mistake| model.locate(mistake))?;
        Ok(model)
    }

    /// Replaces the value of a `const`.
    pub fn set(&mut self, name: &str, value: f64) -> Result<(), Error> {
        for statement in &mut self.statements {
            if let Statement::Const(constant, slot) = statement
                && constant.text == name
            {
                *slot = value;
                return match value.is_finite() {
                    true => Ok(()),
                    false => Err(Error::Settings(format!(
                        "--set {name} needs a finite number, not {value}"
                    ))),
                };
            }
        }
        let known = self.constants();
        let known = if known.is_empty() { "none".to_owned() } else { some_of(known.into_keys()) };
        Err(Error::Settings(format!(
            "--set: {} has no const {}; it has {known}",
            self.name,
            quote(name)
        )))
    }

    /// Compiles the model, differentiating the loss for each parameter with no written gradient.
    pub fn compile(&self, sizes: &Sizes) -> Result<Graph, ModelError> {
        lower::lower(&self.statements, sizes, self.source.trim_end().len())
            .map_err(|mistake| self.locate(mistake))
    }

    /// Gives each `const` the value that a checkpoint has for it. Returns a note for each change.
    pub(crate) fn adopt(&mut self, constants: &BTreeMap<String, f64>) -> Vec<String> {
        let mut notes = Vec::new();
        for statement in &mut self.statements {
            if let Statement::Const(name, value) = statement
                && let Some(&saved) = constants.get(&name.text).filter(|saved| *saved != value)
            {
                notes.push(format!("{} is {saved}, as in the checkpoint", name.text));
                *value = saved;
            }
        }
        notes
    }

    pub(crate) fn constants(&self) -> BTreeMap<String, f64> {
        let constant = |statement: &Statement| match statement {
            Statement::Const(name, value) => Some((name.text.clone(), *value)),
            _ => None,
        };
        self.statements.iter().filter_map(constant).collect()
    }

    /// A line for each statement, with one space between tokens and numbers as their bits. The
    /// constants come last, with the values in force. Checkpoints hold a checksum of this text, so
    /// its form must never change.
    pub(crate) fn canonical(&self) -> String {
        let spell = |(_, token): &(usize, Token)| match *token {
            Token::Word(text) | Token::Symbol(text) => text.to_owned(),
            Token::Number(number) => format!("{:016x}", number.to_bits()),
            Token::End => String::new(),
        };
        let tokens = lexer::tokens(&self.source).unwrap_or_default();
        let statements = tokens
            .split(|(_, token)| *token == Token::End)
            .filter(|line| line.first().is_some_and(|(_, first)| *first != Token::Word("const")))
            .map(|line| line.iter().map(spell).collect::<Vec<_>>().join(" ") + "\n");
        let constant =
            |(name, value)| format!("const {name} = {}\n", spell(&(0, Token::Number(value))));
        statements.chain(self.constants().into_iter().map(constant)).collect()
    }

    /// The inputs in the order declared, then the output.
    pub(crate) fn fields(&self) -> Vec<&Declaration> {
        syntax::fields(&self.statements)
    }

    /// A size's length, unless it is left to the data.
    pub(crate) fn length(&self, size: &Size) -> Result<Option<usize>, ModelError> {
        let value = match size {
            Size::Number(_, value) => Some(*value),
            Size::Named(name) => self.constants().get(&name.text).copied(),
        };
        value
            .map(|value| lower::length(size, value))
            .transpose()
            .map_err(|mistake| self.locate(mistake))
    }

    pub(crate) fn locate(&self, Mistake(at, message): Mistake) -> ModelError {
        const CONTEXT: usize = 60;
        let start = self.source[..at].rfind('\n').map_or(0, |newline| newline + 1);
        let before = self.source[start..at].chars().count();
        let hidden = before.saturating_sub(CONTEXT);
        let line =
            self.source[start..].chars().take_while(|&c| c != '\n').skip(hidden).take(2 * CONTEXT);
        let line: String = line.map(|c| if c.is_control() { ' ' } else { c }).collect();
        ModelError {
            file: self.name.clone(),
            line: self.source[..at].matches('\n').count() + 1,
            column: before + 1,
            message,
            excerpt: format!("  {}\n  {}^", line.trim_end(), " ".repeat(before - hidden)),
        }
    }
}
