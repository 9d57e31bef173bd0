//! Logs, progress and readable numbers.

use indicatif::{ProgressBar, ProgressStyle};
use std::cell::Cell;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use tracing_subscriber::{Layer, filter::dynamic_filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

static QUIET: AtomicBool = AtomicBool::new(false);
/// The bar on the screen, which log lines must get out of the way.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

struct AroundBar;

impl Write for AroundBar {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let write = || _ = std::io::stderr().write_all(line);
        BAR.lock().ok().and_then(|bar| bar.clone()).map_or_else(write, |bar| bar.suspend(write));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Sends fitgrad's own logs to standard error. Libraries' logs stay off: they could show a token.
pub(crate) fn start_logging(quiet: bool) {
    QUIET.store(quiet, Ordering::Relaxed);
    let level = dynamic_filter_fn(|event, _| *event.level() <= tracing::Level::WARN || !QUIET.load(Ordering::Relaxed));
    let own = tracing_subscriber::filter::Targets::new().with_target("fitgrad", tracing::Level::INFO);
    let lines = tracing_subscriber::fmt::layer().without_time().with_target(false).with_writer(|| AroundBar);
    _ = tracing_subscriber::registry().with(own).with(lines.with_filter(level)).try_init();
}

/// A progress bar on a terminal, and an occasional line elsewhere.
pub(crate) struct Progress {
    bar: ProgressBar,
    due: Cell<Instant>,
    /// The columns before the message.
    taken: usize,
}

impl Progress {
    const STEPS: f64 = 1000.0;

    /// `bounded` work has a bar, and other work a spinner. Off a terminal, the first line comes after `delay` seconds.
    pub(crate) fn new(bounded: bool, delay: f64) -> Self {
        let template = if bounded { "{bar:6} {eta:>3} left  {wide_msg}" } else { "{spinner} {wide_msg}" };
        let bar = if QUIET.load(Ordering::Relaxed) { ProgressBar::hidden() } else { ProgressBar::new(Self::STEPS as u64) };
        bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
        _ = BAR.lock().map(|mut shown| shown.replace(bar.clone()));
        Self { bar, due: Cell::new(Instant::now() + Duration::from_secs_f64(delay)), taken: if bounded { 17 } else { 2 } }
    }

    pub(crate) fn show(&self, share: f64, message: impl FnOnce() -> String) {
        if !self.bar.is_hidden() {
            let columns = usize::from(console::Term::stderr().size().1);
            self.bar.set_message(whole_parts(message(), columns.saturating_sub(self.taken)));
            self.bar.set_position((share.min(1.0) * Self::STEPS) as u64);
        } else if Instant::now() >= self.due.get() {
            self.due.set(Instant::now() + Duration::from_secs(2));
            tracing::info!("{}", message());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        _ = BAR.lock().map(|mut shown| shown.take());
    }
}

/// `message` without the last parts that would not fit in `columns`. Two spaces part them.
fn whole_parts(mut message: String, columns: usize) -> String {
    while let Some(end) = message.rfind("  ").filter(|_| console::measure_text_width(&message) > columns) {
        message.truncate(end);
    }
    message
}

/// Three significant digits, in few columns.
pub(crate) fn brief(value: f64) -> String {
    let (scaled, unit) = match value.abs() {
        1e6..1e9 => (value / 1e6, "M"),
        1e4..1e6 => (value / 1e3, "k"),
        size if size < 1e4 && size.fract() == 0.0 || !size.is_finite() => return format!("{}", value + 0.0),
        size if !(1e-2..1e4).contains(&size) => return format!("{value:.1e}"),
        _ => (value, ""),
    };
    format!("{scaled:.*}{unit}", (2.0 - scaled.abs().log10().floor()).clamp(0.0, 3.0) as usize)
}

/// Five significant digits.
pub(crate) fn number(value: f64) -> String {
    match value.abs() {
        size if size == 0.0 || !size.is_finite() => format!("{}", value + 0.0),
        size if !(1e-3..1e7).contains(&size) => format!("{value:.2e}"),
        size => format!("{value:.*}", (4.0 - size.log10().floor()).max(0.0) as usize),
    }
}

/// `text` without the control characters by which a label could command a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && !c.is_whitespace() { '\u{fffd}' } else { c }).collect()
}

/// Rows of cells, in aligned columns.
pub(crate) fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] = std::array::from_fn(|j| rows.iter().map(|row| row[j].chars().count()).max().unwrap_or(0).min(60));
    let line = |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| printable(line(row).trim_end()) + "\n").collect()
}
