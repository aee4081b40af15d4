//! Typed values from a set of environment variables.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::error::{Error, Result};

/// Looks variables up by name. An empty one counts as unset.
#[derive(Clone, Copy)]
pub struct Vars<'a>(pub &'a dyn Fn(&str) -> Option<String>);

impl Vars<'_> {
    /// Without the spaces around it.
    pub fn text(&self, name: &str) -> Option<String> {
        Some((self.0)(name)?.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Whether it is set.
    pub fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    /// `what` completes "and must be", for a value that `parse` refuses.
    pub fn parse<T>(
        &self,
        name: &str,
        what: &str,
        parse: fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(text) = self.text(name) else { return Ok(None) };
        let invalid = || Error::settings(format!("{name} is {text:?}, and must be {what}"));
        parse(&text).map(Some).ok_or_else(invalid)
    }

    /// A whole number.
    pub fn number(&self, name: &str) -> Result<Option<usize>> {
        self.parse(name, "a whole number", |text| text.parse().ok())
    }

    /// On or off.
    pub fn switch(&self, name: &str) -> Result<Option<bool>> {
        self.parse(name, "1 or 0", |text| match text.to_ascii_lowercase().as_str() {
            "1" | "true" => Some(true),
            "0" | "false" => Some(false),
            _ => None,
        })
    }

    pub(crate) fn seconds(&self, name: &str) -> Result<Option<Duration>> {
        self.parse(name, "a number of seconds", |text| {
            let seconds = text.parse().ok().filter(|seconds| *seconds >= 0.0)?;
            Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        })
    }

    pub(crate) fn ports(&self, name: &str) -> Result<Option<RangeInclusive<u16>>> {
        self.parse(name, "LOW-HIGH, two ports such as 40000-40099", |text| {
            let (low, high) = text.split_once('-').unwrap_or((text, text));
            Some(low.trim().parse().ok()?..=high.trim().parse().ok()?)
        })
    }
}
