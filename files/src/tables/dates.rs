//! Dates and times in their ordinary spellings.

use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;

/// The spellings of a date that mean one thing. Two-digit years come first, since `%Y` would take them too.
const CLEAR: [&str; 14] = [
    "%F",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d-%b-%y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%a, %d %b %Y",
    "%d.%m.%y",
    "%d.%m.%Y",
];
/// Those with the day first, and with the month first.
const UNCLEAR: [[&str; 4]; 2] =
    [["%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y"], ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y"]];
const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
const ZONES: [&str; 4] = ["", "%:z", "%z", " %z"];

/// Reads the dates of one column.
#[derive(Clone)]
pub(crate) struct Calendar {
    /// Every spelling, and whether it is only for the day first or the month first. The last that served is at the front.
    formats: Vec<(String, Option<usize>)>,
}

impl Default for Calendar {
    fn default() -> Self {
        let unclear = UNCLEAR.iter().enumerate().flat_map(|(order, all)| all.map(|date| (date, Some(order))));
        let mut formats = Vec::new();
        for (date, order) in CLEAR.map(|date| (date, None)).into_iter().chain(unclear) {
            formats.push((date.to_owned(), order));
            for (clock, zone) in CLOCKS.iter().flat_map(|clock| ZONES.map(|zone| (clock, zone))) {
                formats.push((format!("{date}{}{clock}{zone}", if date == "%F" { "T" } else { " " }), order));
            }
        }
        // A month, or a time of day.
        formats.extend(["%Y-%m", "%b %Y", "%B %Y"].iter().chain(&CLOCKS).map(|&format| (format.to_owned(), None)));
        Self { formats }
    }
}

fn seconds(format: &str, text: &str) -> Option<f64> {
    // `%Y` takes a year of any length, which would read `01/02/03` as the year 1.
    if format.starts_with("%F") || format.starts_with("%Y") {
        text.get(..4).filter(|year| year.bytes().all(|byte| byte.is_ascii_digit()))?;
    }
    let mut found = BrokenDownTime::parse(format, text).ok()?;
    found.set_year(found.year().or(Some(1970))).ok()?;
    found.set_month(found.month().or(Some(1))).ok()?;
    found.set_day(found.day().or(Some(1))).ok()?;
    let local = found.to_datetime().ok().filter(|time| time.year() >= 1000)?;
    let since = local.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_secs_f64();
    Some(since - found.offset().map_or(0.0, |offset| offset.seconds().into()))
}

impl Calendar {
    /// The seconds since 1970 if the day comes first, and if the month does. Each is NaN where `text` is no such date.
    pub(crate) fn read(&mut self, text: &str) -> [f64; 2] {
        let mut text = text.trim_end_matches('Z').trim_end_matches(" UTC").trim_end_matches(" GMT").to_owned();
        if text.as_bytes().get(4) == Some(&b'-') && text.as_bytes().get(10) == Some(&b' ') {
            text.replace_range(10..11, "T");
        }
        let found = self.formats.iter().enumerate().find_map(|(place, (format, _))| Some((place, seconds(format, &text)?)));
        let Some((place, value)) = found else { return [f64::NAN; 2] };
        self.formats[..=place].rotate_right(1);
        let (format, Some(order)) = &self.formats[0] else { return [value; 2] };
        let swapped = format.replacen("%d", "%_", 1).replacen("%m", "%d", 1).replacen("%_", "%m", 1);
        let mut both = [seconds(&swapped, &text).unwrap_or(f64::NAN); 2];
        both[*order] = value;
        both
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_give_the_same_moment() {
        // By `date -d 2024-03-15 +%s`.
        let (midnight, mut calendar) = (1_710_460_800.0, Calendar::default());
        for text in ["2024-03-15", "2024/3/15", "15.03.2024", "15.03.24", "15 Mar 2024", "March 15, 2024", "15-Mar-24"] {
            assert_eq!(calendar.read(text), [midnight; 2], "{text}");
        }
        for text in ["2024-03-15T14:30:00Z", "2024-03-15 14:30", "2024-03-15 16:30:00.000+02:00", "15 March 2024 2:30 PM"] {
            assert_eq!(calendar.read(text), [midnight + 14.5 * 3600.0; 2], "{text}");
        }
        assert!(calendar.read("3/15/24")[0].is_nan() && calendar.read("3/15/2024")[1] == midnight);
        assert_eq!(calendar.read("03/04/2024"), [midnight + 19.0 * 86_400.0, midnight - 11.0 * 86_400.0]);
        assert!(["north", "12", "2024-13-01", "1.5"].iter().all(|text| calendar.read(text)[0].is_nan()));
    }
}
