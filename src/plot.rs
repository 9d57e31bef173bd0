//! Line charts and heat maps, as SVG.

use fitgrad_numerics::vector::extent;

const COLOURS: [&str; 6] = ["#1f6fb2", "#d1610d", "#2a8a4a", "#8a4fb0", "#6b6b6b", "#b0304a"];
const SIZE: (f64, f64) = (520.0, 320.0);
/// The left, top, right and bottom edges of the plotting area.
const FRAME: [f64; 4] = [64.0, 52.0, 504.0, 276.0];
/// A longer line is thinned to about this many points.
const MOST_POINTS: usize = 600;

/// `text` as character data of HTML or SVG.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
}

fn open(width: f64, height: f64, title: &str) -> String {
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' width='{width}' role='img' font-family='sans-serif' \
         font-size='11'><title>{0}</title><rect width='100%' height='100%' fill='white'/>\
         <text x='12' y='20' font-size='14' font-weight='bold'>{0}</text>",
        escape(title)
    )
}

/// A chart of lines.
#[derive(Default)]
pub struct Chart<'a> {
    /// What it shows.
    pub title: &'a str,
    /// What the horizontal axis is.
    pub across: &'a str,
    /// Whether the horizontal and the vertical axis are logarithmic.
    pub logarithmic: (bool, bool),
    /// Each line's name and points.
    pub lines: Vec<(String, Vec<(f64, f64)>)>,
    /// A band behind each of the first lines: x, low and high.
    pub bands: Vec<Vec<(f64, f64, f64)>>,
}

struct Scale {
    logarithmic: bool,
    range: (f64, f64),
    pixels: (f64, f64),
}

impl Scale {
    fn new(values: impl Iterator<Item = f64>, logarithmic: bool, pixels: (f64, f64)) -> Self {
        let (low, high) = extent(values.map(|x| if logarithmic { x.log10() } else { x }).filter(|x| x.is_finite()));
        let range = match high - low {
            _ if low > high => (0.0, 1.0),
            span if span < 1e-9 * high.abs().max(1e-90) => (low - 1.0, high + 1.0),
            span if logarithmic => (low.max(high - 12.0) - 0.03 * span.min(12.0), high + 0.03 * span.min(12.0)),
            span => (low - 0.03 * span, high + 0.03 * span),
        };
        Self { logarithmic, range, pixels }
    }

    fn at(&self, value: f64) -> f64 {
        let share =
            ((if self.logarithmic { value.max(1e-300).log10() } else { value }) - self.range.0) / (self.range.1 - self.range.0);
        self.pixels.0 + share.clamp(0.0, 1.0) * (self.pixels.1 - self.pixels.0)
    }

    fn ticks(&self) -> Vec<(f64, String)> {
        let plain = self.logarithmic && self.range.1 - self.range.0 < 2.0;
        let (low, high) = if plain { (10f64.powf(self.range.0), 10f64.powf(self.range.1)) } else { self.range };
        let power = 10f64.powf(((high - low) / 6.0).log10().floor());
        let step = [1.0, 2.0, 5.0, 10.0].map(|x| x * power).into_iter().find(|step| (high - low) / step <= 6.0).unwrap_or(power);
        let step = if self.logarithmic && !plain { step.max(1.0) } else { step };
        let values = ((low / step).ceil() as i64..=(high / step).floor() as i64).map(|i| i as f64 * step);
        let label =
            |x: f64| if x == 0.0 || (1e-3..1e5).contains(&x.abs()) { (x as f32).to_string() } else { format!("{:e}", x as f32) };
        values.map(|x| if self.logarithmic && !plain { 10f64.powf(x) } else { x }).map(|x| (self.at(x), label(x))).collect()
    }
}

impl Chart<'_> {
    /// The picture.
    pub fn svg(&self) -> String {
        let ([left, top, right, bottom], points) = (FRAME, || self.lines.iter().flat_map(|line| &line.1));
        let x = Scale::new(points().map(|point| point.0), self.logarithmic.0, (left, right));
        let y = Scale::new(points().map(|point| point.1), self.logarithmic.1, (bottom, top));
        let path = |points: Vec<(f64, f64)>| {
            let (every, last) = (points.len().div_ceil(MOST_POINTS), points.len().saturating_sub(1));
            let kept = points.iter().enumerate().filter(|(i, point)| (i % every == 0 || *i == last) && point.1.is_finite());
            kept.map(|(_, point)| format!("{:.1},{:.1} ", x.at(point.0), y.at(point.1))).collect::<String>()
        };
        let mut svg = open(SIZE.0, SIZE.1, self.title);
        for (at, label) in x.ticks() {
            svg += &format!(
                "<path d='M{at:.1} {top}V{bottom}' stroke='#e6e6e6'/><text x='{at:.1}' y='{}' text-anchor='middle'>{label}</text>",
                bottom + 15.0
            );
        }
        for (at, label) in y.ticks() {
            svg += &format!(
                "<path d='M{left} {at:.1}H{right}' stroke='#e6e6e6'/><text x='{}' y='{:.1}' text-anchor='end'>{label}</text>",
                left - 6.0,
                at + 4.0
            );
        }
        svg += &format!(
            "<text x='{}' y='{}' text-anchor='middle'>{}</text>",
            0.5 * (left + right),
            bottom + 34.0,
            escape(self.across)
        );
        let drawn = self.bands.iter().zip(&self.lines).filter(|(_, line)| !line.1.is_empty());
        for ((band, _), colour) in drawn.zip(COLOURS.iter().cycle()) {
            let (lower, upper) = (band.iter().map(|b| (b.0, b.1)).collect(), band.iter().rev().map(|b| (b.0, b.2)).collect());
            svg += &format!("<polygon points='{}{}' fill='{colour}' opacity='0.18'/>", path(lower), path(upper));
        }
        let mut legend = 12.0;
        for ((name, points), colour) in self.lines.iter().filter(|line| !line.1.is_empty()).zip(COLOURS.iter().cycle()) {
            // A lone point is drawn twice, and the round caps make it a dot.
            let (width, points) = if points.len() == 1 { (7, points.repeat(2)) } else { (2, points.clone()) };
            svg += &format!(
                "<polyline points='{}' fill='none' stroke='{colour}' stroke-width='{width}' stroke-linecap='round'/>",
                path(points)
            );
            svg += &format!(
                "<rect x='{legend}' y='34' width='12' height='3' fill='{colour}'/><text x='{}' y='39'>{}</text>",
                legend + 16.0,
                escape(name)
            );
            legend += 28.0 + 5.8 * name.chars().count() as f64;
        }
        svg + "</svg>\n"
    }
}

/// A grid of `columns` columns, row by row. A cell has a value from 0 and a label, or is not a state.
pub fn heat_map(title: &str, note: &str, columns: usize, cells: &[Option<(f64, String)>]) -> String {
    let side = (336.0 / columns as f64).floor().min(48.0);
    let (most, height) =
        (extent(cells.iter().flatten().map(|cell| cell.0)).1.max(1e-300), side * cells.len().div_ceil(columns) as f64);
    let mut svg = open(360.0, height + 60.0, title);
    for (i, cell) in cells.iter().enumerate() {
        let (x, y) = (12.0 + side * (i % columns) as f64, 32.0 + side * (i / columns) as f64);
        // The square root keeps rare cells visible beside common ones.
        let depth = cell.as_ref().map(|cell| (cell.0 / most).sqrt());
        let fill = depth.map_or("#444".into(), |depth| format!("hsl(209,70%,{:.0}%)", 97.0 - 62.0 * depth));
        svg += &format!("<rect x='{x}' y='{y}' width='{side}' height='{side}' fill='{fill}' stroke='white' stroke-width='0.5'/>");
        if let Some((_, label)) = cell.as_ref().filter(|cell| !cell.1.is_empty()) {
            let ink = if depth > Some(0.65) { "white" } else { "black" };
            svg += &format!(
                "<text x='{}' y='{}' text-anchor='middle' fill='{ink}'>{}</text>",
                x + side / 2.0,
                y + side / 2.0 + 4.0,
                escape(label)
            );
        }
    }
    svg + &format!("<text x='12' y='{}' fill='#555'>{}</text></svg>\n", height + 50.0, escape(note))
}

/// The cells of a grid world for [`heat_map`], from the states' labels, which number them.
pub fn on_grid(columns: usize, states: &[String], cell: impl Fn(usize) -> (f64, String)) -> Vec<Option<(f64, String)>> {
    let places: Vec<(usize, usize)> = states
        .iter()
        .enumerate()
        .filter_map(|(state, label)| Some((label.parse().ok().filter(|&place| place < 1 << 16)?, state)))
        .collect();
    let mut cells = vec![None; places.iter().map(|place| place.0 + 1).max().unwrap_or(0).next_multiple_of(columns)];
    places.into_iter().for_each(|(place, state)| cells[place] = Some(cell(state)));
    cells
}
