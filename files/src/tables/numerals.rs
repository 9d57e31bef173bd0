//! Numbers as people write them: with a decimal point or comma, and with or without thousands separators.

use fitgrad_common::labels::money;

/// What stands before the fraction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mark {
    Point,
    Comma,
}

/// What is known of a column's decimal mark.
#[derive(Clone, Copy)]
pub(super) enum Marks {
    /// Numbers have shown it.
    Shown(Mark),
    /// None has. This is the mark that a number such as `1,234` implies, unless that is anyone's guess.
    Open(Option<Mark>),
}

impl Mark {
    /// `text` as Rust reads a number, if it is one with this mark.
    fn plain(self, text: &str) -> Option<String> {
        let [decimal, grouping] = if self == Self::Point { ['.', ','] } else { [',', '.'] };
        let text = text.replace('−', "-");
        let (whole, fraction) = text.split_once(decimal).map_or((&text[..], None), |(whole, fraction)| (whole, Some(fraction)));
        let groups: Vec<&str> = whole.split([grouping, ' ', '\u{a0}', '\u{202f}', '\'', '’']).collect();
        if let [first, middle @ .., last] = &groups[..] {
            let first = first.trim_start_matches(['-', '+']);
            // India groups the higher digits in twos.
            let is_even =
                middle.iter().all(|group| group.len() == 3) || self == Self::Point && middle.iter().all(|group| group.len() == 2);
            if !(1..=3).contains(&first.len()) || first.starts_with('0') || last.len() != 3 || !is_even {
                return None;
            }
        }
        let plain = fraction.into_iter().fold(groups.concat(), |whole, fraction| whole + "." + fraction);
        plain.parse::<f64>().is_ok().then_some(plain)
    }

    /// The only mark under which `text` is a number.
    pub(super) fn shown_by(text: &str) -> Option<Self> {
        let amount = money(text);
        let text = amount.as_ref().map_or(text, |(_, digits)| digits);
        match [Self::Point, Self::Comma].map(|mark| text.contains(['.', ',']) && mark.plain(text).is_some()) {
            [true, false] => Some(Self::Point),
            [false, true] => Some(Self::Comma),
            _ => None,
        }
    }
}

/// Why text is not a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unread {
    Word,
    Unclear,
    OtherMark,
    OtherCurrency,
}

impl std::fmt::Display for Unread {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self {
            Self::Word => "is not a number; write digits alone, with no unit",
            Self::Unclear => {
                "could have a decimal comma or a thousands separator; leave out thousands separators, or use a point"
            }
            Self::OtherMark => "has another decimal mark than the numbers around it; use one mark, and no thousands separators",
            Self::OtherCurrency => "is in another currency than the amounts above it; convert them to one",
        })
    }
}

impl Marks {
    /// `text` as Rust reads a number.
    pub(super) fn plain(self, text: &str) -> Result<String, Unread> {
        let is_number = || Mark::Point.plain(text).or_else(|| Mark::Comma.plain(text)).is_some();
        let (mark, problem) = match self {
            Self::Shown(mark) => (Some(mark), Unread::OtherMark),
            Self::Open(_) if !text.contains(',') => (Mark::shown_by(text).or(Some(Mark::Point)), Unread::Word),
            Self::Open(usual) => (Mark::shown_by(text).or(usual), Unread::Unclear),
        };
        mark.and_then(|mark| mark.plain(text)).ok_or_else(|| if is_number() { problem } else { Unread::Word })
    }

    /// The value of `text`.
    #[inline]
    pub(super) fn value(self, text: &str) -> Result<f64, Unread> {
        match text.parse() {
            Ok(value) if !matches!(self, Self::Shown(Mark::Comma)) || !text.contains('.') => Ok(value),
            _ if !text.bytes().any(|byte| byte.is_ascii_digit()) => Err(Unread::Word),
            _ => self.plain(text)?.parse().or(Err(Unread::Word)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_by_its_own_marks_and_otherwise_by_its_column() {
        let open = Marks::Open(None);
        for text in ["1,234,567.5", "1.234.567,5", "1 234 567,5", "1'234'567.5", "12,34,567.5", "1234567,5", "1.2345675e6"] {
            assert_eq!(open.value(text), Ok(1_234_567.5), "{text}");
        }
        let columns = [Marks::Shown(Mark::Point), Marks::Shown(Mark::Comma), open];
        assert_eq!(columns.map(|marks| marks.value("−1,234")), [Ok(-1234.0), Ok(-1.234), Err(Unread::Unclear)]);
        assert_eq!(columns.map(|marks| marks.value("1.234")), [Ok(1.234), Ok(1234.0), Ok(1.234)]);
        assert_eq!(columns.map(|marks| marks.value("0,125")), [Err(Unread::OtherMark), Ok(0.125), Ok(0.125)]);
        assert!(["1,2,3", "12 kg", "01.02.2024", "1.10.100"].iter().all(|text| open.value(text) == Err(Unread::Word)));
    }
}
