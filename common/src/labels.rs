//! The labels of states and actions, and the ways that one may be spelled.

use crate::spaces::is_usable;
use foldhash::HashMap;
use std::borrow::Cow;
use unicode_normalization::UnicodeNormalization;

/// The label of a missing value.
pub const MISSING: &str = "(missing)";
/// What people write for a missing number.
const BLANKS: [&str; 9] = [MISSING, "na", "n/a", "#n/a", "<na>", "null", "none", "-", "?"];

/// A number as a label. One that was stored in single precision has the digits that it was written with.
pub fn number_label(value: f64) -> String {
    let is_single = value.fract() != 0.0 && f64::from(value as f32) == value;
    if is_single { (value as f32).to_string() } else { (value + 0.0).to_string() }
}

/// The currency's sign and the signed digits of an amount such as `-$5`, `5,20 €` or an accountant's `($5.00)`.
pub fn money(text: &str) -> Option<(char, String)> {
    let sign = text.chars().find(|letter| "$€£¥₹₩".contains(*letter))?;
    let owed = text.strip_prefix('(').and_then(|inner| inner.strip_suffix(')'));
    let (before, after) = owed.unwrap_or(text).split_once(sign)?;
    let is_at_an_end = matches!(before, "" | "-" | "+" | "−") || after.is_empty();
    is_at_an_end.then(|| (sign, [if owed.is_some() { "-" } else { "" }, before.trim(), after.trim()].concat()))
}

/// The number that a label stands for, which is NaN if it says that one is missing.
pub fn number_of(label: &str) -> Option<f64> {
    match label {
        "true" => Some(1.0),
        "false" => Some(0.0),
        _ if BLANKS.iter().any(|blank| label.eq_ignore_ascii_case(blank)) => Some(f64::NAN),
        _ => label.parse().ok().or_else(|| money(label)?.1.parse().ok()).filter(|&number| is_usable(number)),
    }
}

/// The numbers of a label such as `[0.5 1]`, `(2, 3)` or `14|10|0`.
pub fn numbers_in(label: &str) -> Option<Vec<f64>> {
    let inner = label.trim_start_matches("array").split(", dtype=").next()?;
    let is_list = inner.starts_with(['[', '(']);
    let parts = inner.split(|letter: char| letter == '|' || is_list && (letter.is_whitespace() || "[](),".contains(letter)));
    let number = |part: &str| if part.eq_ignore_ascii_case("nan") { Some(f64::NAN) } else { number_of(&part.to_lowercase()) };
    parts.filter(|part| !part.is_empty()).map(number).collect::<Option<Vec<_>>>().filter(|numbers| !numbers.is_empty())
}

/// What the spellings of one label have in common, so that `true` meets `1`, and `[2, 3]` meets `2|3`.
pub fn canonical(label: &str) -> Cow<'_, str> {
    let is_respelled = label.starts_with(['[', '(']) && label != MISSING;
    match is_respelled.then(|| numbers_in(label)).flatten() {
        Some(numbers) => numbers.into_iter().map(number_label).collect::<Vec<_>>().join("|").into(),
        None if label.bytes().all(|byte| byte.is_ascii_digit()) && !label.starts_with('0') => label.into(),
        None => {
            let plain =
                |part: &str| number_of(part).filter(|number| !number.is_nan()).map_or_else(|| part.to_owned(), number_label);
            label.split('|').map(plain).collect::<Vec<_>>().join("|").into()
        }
    }
}

/// Finds a label among those that are `known`, also in another spelling.
pub fn finder(known: &[String]) -> impl Fn(&str) -> Option<u32> + '_ {
    let respelled = known.iter().map(|label| canonical(label)).zip(0..);
    let all: HashMap<_, u32> = respelled.chain(known.iter().map(|label| label.as_str().into()).zip(0..)).collect();
    move |label| all.get(label).or_else(|| all.get(&*canonical(label))).copied()
}

/// Numbers labels in order of first appearance.
#[derive(Default)]
pub struct Labels(HashMap<Box<str>, u32>);

impl Labels {
    /// The number of `label`.
    pub fn add(&mut self, label: &str) -> u32 {
        let fresh = self.0.len() as u32;
        self.0.get(label).copied().unwrap_or_else(|| *self.0.entry(label.into()).or_insert(fresh))
    }

    /// The labels, numbers first and by value, and the place there of each number that [`Labels::add`] gave.
    pub fn sorted(self) -> (Vec<String>, Vec<u32>) {
        let keyed = |(label, code): (Box<str>, u32)| (label.parse().unwrap_or(f64::INFINITY), String::from(label), code);
        let mut labels: Vec<(f64, String, u32)> = self.0.into_iter().map(keyed).collect();
        labels.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1)));
        let mut rank = vec![0; labels.len()];
        labels.iter().zip(0..).for_each(|(label, place)| rank[label.2 as usize] = place);
        (labels.into_iter().map(|label| label.1).collect(), rank)
    }
}

/// Warns of two labels that differ only in letter case or in how an accent is encoded, which is more often a slip than a design.
pub fn warn_of_twins(source: &str, labels: &[String]) {
    let mut seen = HashMap::default();
    for label in labels.iter().filter(|label| label.chars().any(char::is_alphabetic)) {
        if let Some(twin) = seen.insert(label.to_lowercase().nfc().collect::<String>(), label) {
            return tracing::warn!(
                "{source}: `{twin}` and `{label}` differ only in letter case or encoding, and count as two labels"
            );
        }
    }
}
