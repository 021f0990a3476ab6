//! How cost grows with size: two panels of SVG, with logarithmic axes.

use std::ops::Range;

use crate::report::{FIRST_SYNC, PEAK_MEMORY, Report, distinct, is_floor, real};

/// Told apart by colour-blind readers too.
const COLOURS: [&str; 7] = ["#777777", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
const PANEL_WIDTH: f64 = 400.0;
const TOP: f64 = 36.0;
const BOTTOM: f64 = 270.0;

struct Point<'a> {
    line: String,
    figure: &'a str,
    instances: f64,
    value: f64,
}

/// Maps whole powers of ten onto pixels.
struct Axis {
    powers: Range<f64>,
    pixels: Range<f64>,
}

impl Axis {
    fn new(values: impl Iterator<Item = f64> + Clone, pixels: Range<f64>) -> Self {
        let low = values.clone().reduce(f64::min).unwrap_or(1.0).log10().floor();
        let high = values.reduce(f64::max).unwrap_or(1.0).log10().ceil();
        Self { powers: low..high.max(low + 1.0), pixels }
    }

    fn place(&self, value: f64) -> f64 {
        let share = (value.log10() - self.powers.start) / (self.powers.end - self.powers.start);
        (self.pixels.start + share * (self.pixels.end - self.pixels.start)).round()
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, f64)> {
        let shown = (-3..9).filter(|&power| (self.powers.start..=self.powers.end).contains(&power.into()));
        shown.map(|power| 10_f64.powi(power)).map(|value| (value, self.place(value)))
    }
}

pub fn growth(reports: &[Report]) -> String {
    let mut points: Vec<_> = reports.iter().flat_map(points).collect();
    points.sort_by(|a, b| a.instances.total_cmp(&b.instances));
    let lines = distinct(points.iter().map(|point| &*point.line));
    let legend = lines.iter().enumerate().map(|(index, line)| {
        let (x, y) = (60 + index % 4 * 180, 330 + index / 4 * 20);
        let name = line.replace('&', "&amp;").replace('<', "&lt;");
        format!(r#"<path d="M{x},{} h24" {}/><text x="{}" y="{y}">{name}</text>"#, y - 4, stroke(index, line), x + 30)
    });
    let (width, height) = (2.0 * PANEL_WIDTH, 325 + lines.len().div_ceil(4) * 20);
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
    ];
    svg.extend(panel(FIRST_SYNC, 0.0, &points, &lines));
    svg.extend(panel(PEAK_MEMORY, PANEL_WIDTH, &points, &lines));
    svg.extend(legend);
    svg.join("\n") + "\n</svg>\n"
}

/// Runs on different numbers of nodes share a line, since that number grows with the size.
fn points(report: &Report) -> impl Iterator<Item = Point<'_>> {
    report.figures.iter().filter_map(|figure| {
        let line = match figure.contender.split_once(',') {
            Some((name, rest)) if rest.ends_with(" nodes") => format!("{name}, sharded"),
            _ => figure.contender.clone(),
        };
        Some(Point {
            line,
            figure: &figure.name,
            instances: real(report.instances),
            value: figure.value.filter(|&value| value > 0.0)?,
        })
    })
}

fn panel(figure: &str, offset: f64, points: &[Point], lines: &[&str]) -> Vec<String> {
    let points = points.iter().filter(|point| point.figure == figure);
    let (left, right) = (offset + 60.0, offset + PANEL_WIDTH - 30.0);
    let across = Axis::new(points.clone().map(|point| point.instances), left..right);
    let up = Axis::new(points.clone().map(|point| point.value), BOTTOM..TOP);
    let middle = left.midpoint(right);
    let mut svg =
        vec![label(middle, TOP - 16.0, "middle", figure), label(middle, BOTTOM + 36.0, "middle", "Instances")];
    for (value, x) in across.ticks() {
        svg.push(format!(r##"<path d="M{x},{TOP} V{BOTTOM}" stroke="#ddd"/>"##));
        svg.push(label(x, BOTTOM + 18.0, "middle", &value.to_string()));
    }
    for (value, y) in up.ticks() {
        svg.push(format!(r##"<path d="M{left},{y} H{right}" stroke="#ddd"/>"##));
        svg.push(label(left - 8.0, y + 4.0, "end", &value.to_string()));
    }
    for (index, line) in lines.iter().enumerate() {
        let mut corners = Vec::new();
        for point in points.clone().filter(|point| point.line == *line) {
            let (x, y) = (across.place(point.instances), up.place(point.value));
            svg.push(format!(r#"<circle cx="{x}" cy="{y}" r="3.5" fill="{}"/>"#, colour(index)));
            corners.push(format!("{x},{y}"));
        }
        let (corners, stroke) = (corners.join(" "), stroke(index, line));
        svg.push(format!(r#"<polyline points="{corners}" fill="none" {stroke}/>"#));
    }
    svg
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>"#)
}

fn colour(index: usize) -> &'static str {
    COLOURS[index % COLOURS.len()]
}

fn stroke(index: usize, line: &str) -> String {
    let dashes = if is_floor(line) { "5 4" } else { "none" };
    format!(r#"stroke="{}" stroke-width="2" stroke-dasharray="{dashes}""#, colour(index))
}
