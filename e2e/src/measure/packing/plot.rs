//! The allocation curves as SVG: a panel for each variant of the trace.

use std::ops::RangeInclusive;

use super::outcome::{CONTENDERS, Outcome};

const COLUMNS: usize = 3;
const PANEL: (usize, usize) = (300, 250);
/// Where a panel's axes lie within it: left, right, top and bottom.
const FRAME: [f64; 4] = [50.0, 285.0, 30.0, 205.0];
/// The loads to plot. The curves differ only near full load.
const LOADS: RangeInclusive<usize> = 80..=120;
const RATIOS: RangeInclusive<usize> = 75..=100;
/// Colours that the colour-blind can tell apart, and dashes for print.
const STROKES: [&str; 4] = [
    r##"stroke="#0072b2" stroke-width="2.5""##,
    r##"stroke="#d55e00" stroke-width="1.5""##,
    r##"stroke="#009e73" stroke-width="1.5" stroke-dasharray="6 3""##,
    r##"stroke="#777" stroke-width="1.5" stroke-dasharray="2 3""##,
];
const CREDIT: [&str; 4] = [
    "Trace: openb, by Alibaba Group and HKUST.",
    "“Beware of Fragmentation: Scheduling",
    "GPU-Sharing Workloads with Fragmentation",
    "Gradient Descent”, USENIX ATC 2023.",
];

pub(super) fn draw(outcomes: &[Outcome], seeds: u64) -> String {
    let panels: Vec<_> = outcomes.iter().map(panel).chain([legend(seeds)]).collect();
    let (width, height) = (COLUMNS * PANEL.0, panels.len().div_ceil(COLUMNS) * PANEL.1);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" \
         font-size=\"12\">\n<title>GPUs allocated by load</title>\n\
         <rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>\n"
    );
    for (at, panel) in panels.iter().enumerate() {
        let (x, y) = (at % COLUMNS * PANEL.0, at / COLUMNS * PANEL.1);
        svg += &format!("<g transform=\"translate({x} {y})\">\n{panel}</g>\n");
    }
    svg + "</svg>\n"
}

fn panel(outcome: &Outcome) -> String {
    let [left, right, top, bottom] = FRAME;
    let along = |value: f64, range: &RangeInclusive<usize>| {
        ((value - *range.start() as f64) / (range.end() - range.start()) as f64).clamp(0.0, 1.0)
    };
    let x = |load: usize| left + along(load as f64, &LOADS) * (right - left);
    let y = |ratio: f64| bottom - along(ratio, &RATIOS) * (bottom - top);
    let (middle, grid) = ((left + right) / 2.0, r##"stroke="#ddd""##);

    let mut svg = text((middle, top - 10.0), r#"text-anchor="middle" font-weight="bold""#, &outcome.name);
    for load in LOADS.step_by(10) {
        svg += &line([(x(load), top), (x(load), bottom)], grid);
        svg += &text((x(load), bottom + 15.0), r#"text-anchor="middle""#, &load.to_string());
    }
    for ratio in RATIOS.step_by(5) {
        let level = y(ratio as f64);
        svg += &line([(left, level), (right, level)], grid);
        svg += &text((left - 5.0, level + 4.0), r#"text-anchor="end""#, &ratio.to_string());
    }
    svg += &text((middle, bottom + 32.0), r#"text-anchor="middle""#, "GPUs asked for, %");
    let upright = r#"text-anchor="middle" transform="rotate(-90)""#;
    svg += &text((-(top + bottom) / 2.0, 18.0), upright, "GPUs allocated, %");
    for (contender, stroke) in STROKES.iter().enumerate().rev() {
        let ratios = LOADS.map(|load| (load, outcome.mean(contender, |curve| curve.by_load[load])));
        let shown = ratios.filter(|&(_, ratio)| ratio >= *RATIOS.start() as f64);
        svg += &line(shown.map(|(load, ratio)| (x(load), y(ratio))), stroke);
    }
    svg
}

fn legend(seeds: u64) -> String {
    let [left, _, top, _] = FRAME;
    let level = |row: usize| top + 10.0 + 18.0 * row as f64;
    let mut svg = String::new();
    for (row, (name, stroke)) in CONTENDERS.iter().zip(STROKES).enumerate() {
        svg += &line([(left, level(row)), (left + 30.0, level(row))], stroke);
        svg += &text((left + 38.0, level(row) + 4.0), "", name);
    }
    for (row, note) in [&*format!("The mean of {seeds} seeds.")].into_iter().chain(CREDIT).enumerate() {
        svg += &text((left, level(row + CONTENDERS.len() + 1)), r#"font-size="11""#, note);
    }
    svg
}

fn line(points: impl IntoIterator<Item = (f64, f64)>, stroke: &str) -> String {
    let points: Vec<_> = points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    format!("<polyline points=\"{}\" fill=\"none\" {stroke}/>\n", points.join(" "))
}

fn text((x, y): (f64, f64), attributes: &str, text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{text}</text>\n")
}
