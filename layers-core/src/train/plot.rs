//! A history as an SVG picture, with one chart for each score.

use super::history::{History, Record, names};
use super::scores::{LR, VALIDATION};
use crate::printable::printable;
use crate::sorting::Order;

const CHART_WIDTH: f64 = 440.0;
const CHART_HEIGHT: f64 = 280.0;
const LEGEND_HEIGHT: f64 = 30.0;
const LEFT: f64 = 66.0;
const RIGHT: f64 = CHART_WIDTH - 24.0;
const TOP: f64 = 34.0;
const BOTTOM: f64 = CHART_HEIGHT - 44.0;
/// More points than this on a line get no dots, which would run together.
const MOST_DOTS: usize = 40;

const STEPS: (&str, &str) = ("training, by step", "#9ecae1");
const TRAINING: (&str, &str) = ("training, by epoch", "#0b62a4");
const VALIDATING: (&str, &str) = ("validation", "#d95f02");

struct Line {
    style: (&'static str, &'static str),
    points: Vec<(f64, f64)>,
}

pub(super) fn svg(history: &History) -> String {
    let mut titles = names(history.steps.iter().chain(&history.epochs));
    titles.retain(|name| !name.starts_with(VALIDATION));
    let charts: Vec<_> = titles.iter().map(|title| (title, lines(history, title))).collect();

    let mut body = String::new();
    let is_drawn = |style: &_| charts.iter().flat_map(|it| &it.1).any(|line| line.style == *style);
    for (index, (label, colour)) in [STEPS, TRAINING, VALIDATING].into_iter().filter(is_drawn).enumerate() {
        let x = LEFT + 160.0 * index as f64;
        body += &format!("<path d='M{x} 18h20' stroke='{colour}' stroke-width='3'/>");
        body += &text(x + 26.0, 22.0, "start", label);
    }
    for (index, (title, lines)) in charts.iter().enumerate() {
        let (x, y) = ((index % 2) as f64 * CHART_WIDTH, LEGEND_HEIGHT + (index / 2) as f64 * CHART_HEIGHT);
        body += &format!("<g transform='translate({x} {y})'>\n{}</g>\n", chart(title, lines));
    }
    let (width, height) = (2.0 * CHART_WIDTH, LEGEND_HEIGHT + charts.len().div_ceil(2) as f64 * CHART_HEIGHT);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='12' fill='#333'>\n\
         <rect width='{width}' height='{height}' fill='white'/>\n{body}</svg>\n"
    )
}

fn lines(history: &History, title: &str) -> Vec<Line> {
    let line = |style, records: &[Record], name: &str| {
        let points = records.iter().filter_map(|record| Some((record.step() as f64, record.get(name)?)));
        // A diverging score is left out before the span of its axis can overflow.
        Line { style, points: points.filter(|(_, score)| score.abs() < 1e300).collect() }
    };
    let mut lines = vec![
        line(STEPS, &history.steps, title),
        line(TRAINING, &history.epochs, title),
        line(VALIDATING, &history.epochs, &format!("{VALIDATION}{title}")),
    ];
    lines.retain(|line| !line.points.is_empty());
    if title == LR {
        // Both sample one curve, and the sparser would cut its corners.
        lines.order_by_key(|line| std::cmp::Reverse(line.points.len()));
        lines.truncate(1);
    }
    lines
}

fn chart(title: &str, lines: &[Line]) -> String {
    let points = || lines.iter().flat_map(|line| &line.points);
    let across = Axis::new(points().map(|point| point.0).chain([0.0, 5.0]), LEFT, RIGHT);
    let up = Axis::new(points().map(|point| point.1), BOTTOM, TOP);

    let mut svg =
        format!("<g font-size='14' font-weight='bold'>{}</g>", text(LEFT, TOP - 12.0, "start", title));
    svg += &text((LEFT + RIGHT) / 2.0, BOTTOM + 34.0, "middle", "step");
    for (x, label) in across.ticks() {
        svg += &format!("<path d='M{x:.1} {TOP}V{BOTTOM}' stroke='#e6e6e6'/>");
        svg += &text(x, BOTTOM + 17.0, "middle", &label);
    }
    for (y, label) in up.ticks() {
        svg += &format!("<path d='M{LEFT} {y:.1}H{RIGHT}' stroke='#e6e6e6'/>");
        svg += &text(LEFT - 7.0, y + 4.0, "end", &label);
    }
    for Line { style: (_, colour), points } in lines {
        let places = || points.iter().map(|&(step, score)| (across.place(step), up.place(score)));
        let path: String = places().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
        svg += &format!("<polyline points='{path}' fill='none' stroke='{colour}' stroke-width='1.8'/>\n");
        if points.len() <= MOST_DOTS {
            svg.extend(
                places().map(|(x, y)| format!("<circle cx='{x:.1}' cy='{y:.1}' r='2.5' fill='{colour}'/>")),
            );
        }
    }
    svg
}

fn text(x: f64, y: f64, anchor: &str, content: &str) -> String {
    let content = printable(content).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{content}</text>\n")
}

/// A range of round numbers, laid between two pixel positions.
struct Axis {
    /// The ends, in multiples of `spacing`.
    first: i64,
    last: i64,
    spacing: f64,
    pixels: (f64, f64),
}

impl Axis {
    fn new(values: impl Iterator<Item = f64>, start: f64, end: f64) -> Self {
        let range = values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (mut low, mut high) = range.unwrap_or((0.0, 1.0));
        if high - low <= 1e-4 * high.abs() + 1e-300 {
            let margin = if high.abs() < 1e-290 { 1.0 } else { high.abs() / 10.0 };
            (low, high) = (low - margin, high + margin);
        }
        let least = (high - low) / 6.0;
        let power = 10_f64.powf(least.log10().floor());
        let spacing = power * [1.0, 2.0, 5.0].into_iter().find(|it| it * power >= least).unwrap_or(10.0);
        let (first, last) = ((low / spacing + 1e-9).floor() as i64, (high / spacing - 1e-9).ceil() as i64);
        Self { first, last, spacing, pixels: (start, end) }
    }

    fn place(&self, value: f64) -> f64 {
        let share = (value / self.spacing - self.first as f64) / (self.last - self.first) as f64;
        self.pixels.0 + share * (self.pixels.1 - self.pixels.0)
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let power = (self.spacing.log10() + 1e-9).floor();
        (self.first..=self.last).map(move |index| {
            let value = index as f64 * self.spacing;
            let digits = |power_of_value: f64| (power_of_value - power).max(0.0) as usize;
            let label = match index {
                0 => "0".into(),
                _ if (-5.0..6.0).contains(&power) => format!("{value:.*}", digits(0.0)),
                _ => format!("{value:.*e}", digits((value.abs().log10() + 1e-9).floor())),
            };
            (self.place(value), label)
        })
    }
}
