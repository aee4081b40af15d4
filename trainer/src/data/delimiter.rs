//! Finds what separates the cells of a CSV file.

use super::layout::{SAMPLE, commonest};
use super::number::{Decimal, is_number, parse};

/// In the order of trust. Commas and spaces come last, as cells hold them too.
const CANDIDATES: [u8; 5] = *b"\t;|, ";
/// Stands for `::`, as the CSV reader takes a delimiter of one byte. It is ASCII's unit separator.
const DOUBLE_COLON: u8 = 0x1f;

/// The delimiter of the table that starts at byte `from`. If that is `::`, `text` is rewritten.
pub fn settle(text: &mut String, from: usize, decimal: Option<Decimal>) -> Result<u8, String> {
    let found = find(&text[from..], decimal);
    let lines = sample(&text[from..]);
    let one_byte = |text: &str| text.replace("::", char::from(DOUBLE_COLON).encode_utf8(&mut [0]));
    let rewritten: Vec<_> = lines.iter().map(|line| one_byte(line)).collect();
    let rewritten: Vec<_> = rewritten.iter().map(String::as_str).collect();
    let (half, other) = (lines.len() / 2, *found.as_ref().unwrap_or(&b','));
    // Names such as `std::vec` and IPv6 addresses hold `::` too, so it must cut the table better.
    let (ours, theirs) = (even_lines(&rewritten, DOUBLE_COLON), even_lines(&lines, other));
    let numbers = digits(&rewritten[half..], DOUBLE_COLON).cmp(&digits(&lines[half..], other));
    let is_better = match other {
        _ if !is_common(&lines[half..], other) => numbers.is_gt() || ours == lines.len(),
        b' ' => numbers.is_ge() && ours >= theirs,
        _ => numbers.is_gt() && ours >= theirs && cells(rewritten[half], DOUBLE_COLON).len() > 2,
    };
    if is_common(&rewritten[half..], DOUBLE_COLON) && is_better {
        *text = one_byte(text);
        return Ok(DOUBLE_COLON);
    }
    found
}

/// The first lines that are neither blank nor comments.
fn sample(text: &str) -> Vec<&str> {
    let lines = text.lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).take(SAMPLE).collect()
}

/// Whether it cuts most of the lines.
fn is_common(lines: &[&str], delimiter: u8) -> bool {
    2 * lines.iter().filter(|line| cells(line, delimiter).len() > 1).count() > lines.len()
}

/// The delimiter of a file whose decimal mark, if the user gave it, is `decimal`.
fn find(text: &str, decimal: Option<Decimal>) -> Result<u8, String> {
    if let Some(&[delimiter]) = text.lines().next().and_then(declared).map(str::as_bytes) {
        return Ok(delimiter);
    }
    let lines = sample(text);
    let body = &lines[lines.len() / 2..];
    let common = |&delimiter: &u8| is_common(body, delimiter);
    // Text such as `red;blue` may be in every row, but it cuts the header and the numbers badly.
    let better = |best: u8, next: u8| {
        let fits = even_lines(&lines, next) >= even_lines(&lines, best);
        if fits && digits(body, next) > digits(body, best) { next } else { best }
    };
    let found = CANDIDATES.into_iter().filter(common).reduce(better).unwrap_or(b',');
    let may_be_one_column =
        found == b',' && body.iter().all(|line| parse(line, Decimal::Comma).is_some());
    let has_one_name = || {
        let words = lines.iter().rfind(|line| !is_number(line));
        words.is_some_and(|line| cells(line, b',').len() == 1)
    };
    match decimal {
        Some(Decimal::Comma) if may_be_one_column => Ok(b';'),
        None if may_be_one_column && has_one_name() => {
            match body.iter().find(|it| it.contains(',')) {
                Some(line) => Err(format!(
                    "{line} may be one number or two; give --decimal comma for one, or --decimal point for two"
                )),
                None => Ok(b';'),
            }
        }
        _ => Ok(found),
    }
}

/// The delimiter in Excel's `sep=;` line.
fn declared(line: &str) -> Option<&str> {
    line.trim_matches('"').strip_prefix("sep=")
}

/// A line cut at each delimiter that is outside quotes.
fn cells(line: &str, delimiter: u8) -> Vec<&str> {
    let mut quoted = false;
    let cuts = |c: char| {
        quoted ^= c == '"';
        !quoted && c == char::from(delimiter)
    };
    line.split(cuts).filter(|cell| delimiter != b' ' || !cell.is_empty()).collect()
}

/// How many lines have the commonest number of cells, of those that have several.
fn even_lines(lines: &[&str], delimiter: u8) -> usize {
    let widths = lines.iter().map(|line| cells(line, delimiter).len());
    commonest(widths.filter(|width| *width > 1)).map_or(0, |(_, lines)| lines)
}

/// How many digits are in cells that are numbers.
fn digits(lines: &[&str], delimiter: u8) -> usize {
    let cells = lines.iter().flat_map(|line| cells(line, delimiter));
    let numbers = cells.filter(|cell| is_number(cell.trim_matches([' ', '"'])));
    numbers.flat_map(str::bytes).filter(u8::is_ascii_digit).count()
}
