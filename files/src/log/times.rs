//! The columns that say when a row happened, and the order that they give.

use crate::tables::dates::Calendar;
use crate::tables::rows::Sheet;
use fitgrad_common::{Result, refuse};

/// A column of such a name says when its row happened.
const CLEAR: [&str; 7] = ["timestamp", "ts", "date", "datetime", "date_time", "event_time", "created_at"];
/// Numbers in these may start again, as the months of each year do.
const CYCLIC: [&str; 4] = ["day", "week", "month", "period"];
const DAY: f64 = 86_400.0;
/// The most columns that are tried as times.
const MOST_CLOCKS: usize = 8;

/// One column's time for each row.
pub(super) struct Clock {
    column: usize,
    pub name: String,
    /// None, if it holds numbers.
    calendar: Option<Calendar>,
    /// If a date's day comes first, and if its month does.
    readings: [Vec<f64>; 2],
    standing: Standing,
}

/// How sure it is that a column orders the rows.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    /// The user chose it, or it has the name of a step.
    Step,
    Clear,
    /// It could be a duration, or the date of something else.
    Possible,
    Cyclic,
}

impl Clock {
    /// The `step` column, or else whichever of the `others` look like times on the current row.
    pub(super) fn all(sheet: &Sheet, step: Option<usize>, others: Vec<usize>) -> Result<Vec<Self>> {
        let (mut clocks, mut calendar) = (Vec::new(), Calendar::default());
        for column in step.map_or(others, |step| vec![step]) {
            let (name, is_text) = (sheet.key(column), matches!(sheet.amount(column), Ok(None)));
            let text = sheet.label(column).ok().filter(|_| is_text);
            let date = text.and_then(|text| calendar.read(&text).into_iter().find(|seconds| !seconds.is_nan()));
            let standing = match (name.as_str(), date) {
                _ if step.is_some() => Standing::Step,
                // This is a time of day.
                (_, Some(0.0..DAY)) => Standing::Cyclic,
                (name, _) if CLEAR.contains(&name) && !sheet.is_empty(column) => Standing::Clear,
                ("time", Some(_)) => Standing::Clear,
                (_, Some(_)) => Standing::Possible,
                ("time", _) if !is_text => Standing::Possible,
                (name, _) if CYCLIC.contains(&name) && !is_text => Standing::Cyclic,
                _ => continue,
            };
            clocks.push(Self {
                column,
                name,
                calendar: is_text.then(|| calendar.clone()),
                readings: Default::default(),
                standing,
            });
        }
        clocks.truncate(MOST_CLOCKS);
        Ok(clocks)
    }

    /// Takes the current row. Where it has no time, that is NaN.
    pub(super) fn take(&mut self, sheet: &Sheet) -> Result<()> {
        let found = match &mut self.calendar {
            Some(calendar) => sheet.label(self.column).map_or([f64::NAN; 2], |text| calendar.read(&text)),
            None => [sheet.amount(self.column).ok().flatten().unwrap_or(f64::NAN); 2],
        };
        let is_needed = self.standing == Standing::Step || self.standing == Standing::Clear && !sheet.is_empty(self.column);
        if is_needed && !found.iter().any(|time| time.is_finite()) {
            let remedy = "write a number, or a date such as 2024-03-15 14:30, or give the order by --column step=NAME";
            return Err(sheet.fault(self.column, format_args!("the cell does not say when the row happened; {remedy}")));
        }
        let kept = if self.calendar.is_some() { 2 } else { 1 };
        self.readings.iter_mut().zip(found).take(kept).for_each(|(all, time)| all.push(time));
        Ok(())
    }

    /// The number of each row's step, if it counts steps.
    pub(super) fn counts(&self) -> Option<&[f64]> {
        (self.standing == Standing::Step && self.calendar.is_none()).then_some(&self.readings[0])
    }

    /// The readings under which most rows have a time.
    fn sound_readings(&self) -> Vec<&[f64]> {
        let known = |times: &[f64]| times.iter().filter(|time| !time.is_nan()).count();
        let most = self.readings.iter().map(|times| known(times)).max().unwrap_or(0);
        self.readings.iter().map(Vec::as_slice).filter(|times| !times.is_empty() && known(times) == most).collect()
    }

    /// Whether the time falls from some row of `order` to the next of the same episode, however dates are read.
    fn contradicts(&self, order: &[u32], episodes: &[u32]) -> bool {
        let falls = |times: &&[f64]| within(order, episodes).any(|[a, b]| times[a] > times[b]);
        self.sound_readings().iter().all(falls)
    }

    /// Whether it differs between two rows of an episode.
    fn runs(&self, order: &[u32], episodes: &[u32]) -> bool {
        self.sound_readings().iter().any(|times| within(order, episodes).any(|[a, b]| (times[a] - times[b]).abs() > 0.0))
    }

    /// Whether it falls only now and then, as a count that starts again does.
    fn mostly_rises(&self, order: &[u32], episodes: &[u32]) -> bool {
        let times = &self.readings[0];
        within(order, episodes).map(|[a, b]| i64::from(times[b] > times[a]) - 3 * i64::from(times[b] < times[a])).sum::<i64>()
            >= 0
    }

    /// `order`, with each episode's rows by this clock.
    fn sorted(&self, source: &str, order: &[u32], episodes: &[u32]) -> Result<Vec<u32>> {
        let sort = |times: &&[f64]| {
            let mut sorted = order.to_vec();
            let key = |row: u32| (episodes[row as usize], times[row as usize]);
            sorted.sort_by(|&a, &b| key(a).0.cmp(&key(b).0).then(key(a).1.total_cmp(&key(b).1)));
            sorted
        };
        let (readings, name) = (self.sound_readings(), &self.name);
        let mut orders: Vec<Vec<u32>> = readings.iter().map(sort).collect();
        // A file that is newest first throughout shows how its dates are meant.
        let is_reversed = |times: &[f64]| within(order, episodes).all(|[a, b]| times[a] > times[b]);
        let chosen = readings.iter().position(|times| is_reversed(times));
        if chosen.is_none() && matches!(self.standing, Standing::Possible | Standing::Cyclic) {
            refuse!(
                "{source}: the rows are not in the order of column `{name}`; if it says when they happened, pass --column \
                 step={name}, and otherwise add a `step` column"
            );
        }
        if chosen.is_none() && orders.windows(2).any(|pair| pair[0] != pair[1]) {
            refuse!("{source}: the dates in column `{name}` could have the day or the month first; write them as 2024-03-15");
        }
        let (times, sorted) = (readings[chosen.unwrap_or(0)], orders.swap_remove(chosen.unwrap_or(0)));
        let is_tied = |[a, b]: [usize; 2]| times[a].partial_cmp(&times[b]).is_none_or(std::cmp::Ordering::is_eq);
        if self.counts().is_none() && within(&sorted, episodes).any(is_tied) {
            refuse!(
                "{source}: the rows are not in the order of column `{name}`, which gives some rows of an episode the same \
                 time or none; add a `step` column"
            );
        }
        Ok(sorted)
    }
}

/// The rows that follow one another in `order`, within an episode.
fn within<'a>(order: &'a [u32], episodes: &'a [u32]) -> impl Iterator<Item = [usize; 2]> + 'a {
    order.windows(2).map(|pair| [pair[0] as usize, pair[1] as usize]).filter(|&[a, b]| episodes[a] == episodes[b])
}

/// The rows, episode by episode, given the `episodes` of each. They keep the file's order unless a clock contradicts that.
pub(super) fn order(source: &str, clocks: &[Clock], episodes: &[u32]) -> Result<Vec<u32>> {
    let mut order: Vec<u32> = (0..episodes.len() as u32).collect();
    order.sort_by_key(|&row| episodes[row as usize]);
    let (cyclic, mut running): (Vec<&Clock>, Vec<_>) =
        clocks.iter().filter(|clock| clock.runs(&order, episodes)).partition(|clock| clock.standing == Standing::Cyclic);
    if running.is_empty() && !cyclic.iter().any(|clock| clock.mostly_rises(&order, episodes)) {
        running = cyclic;
    }
    // A column that is clearly the time outranks the dates of other things.
    if running.iter().any(|clock| clock.standing == Standing::Clear) {
        running.retain(|clock| clock.standing == Standing::Clear);
    }
    let Some(clock) = running.iter().find(|clock| clock.contradicts(&order, episodes)) else { return Ok(order) };
    let (name, sorted) = (&clock.name, clock.sorted(source, &order, episodes)?);
    if let Some(other) = running.iter().find(|other| other.contradicts(&sorted, episodes)) {
        refuse!("{source}: columns `{name}` and `{}` put the rows in different orders; choose by --column step=NAME", other.name);
    }
    if clock.standing != Standing::Step {
        tracing::info!("{source}: the rows are put in the order of `{name}`");
    }
    Ok(sorted)
}
