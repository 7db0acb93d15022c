//! The page's charts, as inline SVG. The stylesheet gives them their colours.

use chrono::{DateTime, TimeDelta};
use maud::{Html, html};

use super::series::{ChartSeries, Point, axis_end};

const LEFT: f64 = 56.0;
const RIGHT: f64 = 16.0;
const TOP: f64 = 20.0;
const BOTTOM: f64 = 26.0;

/// A dashed level, such as a request.
pub type ReferenceLine = (&'static str, f64);

/// Maps values to a picture's coordinates.
struct Frame {
    size: Point,
    x: (f64, f64),
    y_end: f64,
}

impl Frame {
    fn at(&self, (x, y): Point) -> Point {
        let (width, height) = (self.size.0 - LEFT - RIGHT, self.size.1 - TOP - BOTTOM);
        let across = (x - self.x.0) / (self.x.1 - self.x.0).max(1.0);
        let round = |value: f64| (value * 10.0).round() / 10.0;
        (round(LEFT + across * width), round(TOP + (1.0 - y / self.y_end) * height))
    }

    fn draw(&self, title: &str, unit: &str, ticks: &[(f64, String)], marks: Html) -> Html {
        let (width, height) = self.size;
        html! {
            svg viewBox=(format!("0 0 {width} {height}")) role="img" aria-label=(title) {
                @for value in [0.0, self.y_end / 2.0, self.y_end] {
                    @let y = self.at((self.x.0, value)).1;
                    line.grid x1=(LEFT) x2=(width - RIGHT) y1=(y) y2=(y) {}
                    text x=(LEFT - 8.0) y=(y + 4.0) text-anchor="end" { (value) (unit) }
                }
                @for (value, label) in ticks {
                    @let x = self.at((*value, 0.0)).0;
                    line.grid x1=(x) x2=(x) y1=(TOP) y2=(height - BOTTOM) {}
                    @let anchor = if x > width - 2.0 * RIGHT { "end" } else { "middle" };
                    text x=(x) y=(height - 8.0) text-anchor=(anchor) { (label) }
                }
                (marks)
            }
        }
    }
}

/// Lines over time. `first_colour` picks the colour of the first, and the rest follow on.
pub fn timeline(
    title: &str,
    lines: &[ChartSeries],
    levels: &[ReferenceLine],
    unit: &str,
    first_colour: usize,
) -> Html {
    let times = || lines.iter().flat_map(|line| &line.points).map(|point| point.0);
    let x = (times().fold(f64::MAX, f64::min), times().fold(0.0, f64::max));
    let peak = lines.iter().map(|line| line.range().1).fold(0.0, f64::max);
    // A level far above the data would flatten it.
    let levels: Vec<_> = levels.iter().filter(|(_, level)| *level <= peak * 1.6).collect();
    let y_end = axis_end(levels.iter().map(|(_, level)| *level).fold(peak, f64::max));
    let frame = Frame { size: (880.0, 170.0), x, y_end };
    let marks = html! {
        @for (number, line) in lines.iter().enumerate() {
            path.line.(colour(first_colour + number)) d=(path(&frame, &line.points)) {}
        }
        @for (name, level) in levels {
            @let y = frame.at((x.0, *level)).1;
            line.level x1=(LEFT) x2=(frame.size.0 - RIGHT) y1=(y) y2=(y) {}
            text.halo x=(LEFT + 6.0) y=(y - 4.0) { (name) " " (level) (unit) }
        }
    };
    frame.draw(title, unit, &time_ticks(x), marks)
}

pub fn scatter(title: &str, series: &ChartSeries, colour_number: usize) -> Html {
    let x_end = axis_end(series.points.iter().map(|point| point.0).fold(0.0, f64::max));
    let frame = Frame { size: (430.0, 260.0), x: (0.0, x_end), y_end: axis_end(series.range().1) };
    let marks = html! {
        g.dots.(colour(colour_number)) {
            @for (x, y) in series.points.iter().map(|&point| frame.at(point)) {
                circle cx=(x) cy=(y) r="2" {}
            }
        }
    };
    frame.draw(title, "m", &[0.0, x_end / 2.0, x_end].map(|x| (x, format!("{x}m"))), marks)
}

pub fn colour(number: usize) -> String {
    format!("c{}", number % 5)
}

/// The line breaks where samples are missing.
fn path(frame: &Frame, points: &[Point]) -> String {
    let usual = points.array_windows().map(|[a, b]| b.0 - a.0).fold(f64::MAX, f64::min);
    let mut previous = None;
    let step = |&point: &Point| {
        let is_joined =
            previous.replace(point.0).is_some_and(|time| point.0 - time <= 10.0 * usual);
        let (x, y) = frame.at(point);
        format!("{}{x} {y}", if is_joined { 'L' } else { 'M' })
    };
    points.iter().map(step).collect()
}

/// At most eight, on round times in UTC.
fn time_ticks((start, end): (f64, f64)) -> Vec<(f64, String)> {
    let day = TimeDelta::days(1).as_seconds_f64();
    let steps = [1.0, 5.0, 15.0, 60.0, 180.0, 360.0, 720.0].map(|minutes| minutes * 60.0);
    let whole_days = ((end - start) / day / 8.0).ceil() * day;
    let step = steps.into_iter().find(|step| (end - start) / step <= 8.0).unwrap_or(whole_days);
    let tick = |number: i64| {
        let time = number as f64 * step;
        let format = if time % day == 0.0 { "%a %-d %b" } else { "%H:%M" };
        Some((time, DateTime::from_timestamp_secs(time as i64)?.format(format).to_string()))
    };
    ((start / step).ceil() as i64..=(end / step) as i64).filter_map(tick).collect()
}
