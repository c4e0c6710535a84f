//! Plots over time, as SVG. All of a page's plots share one time axis and its marks.

use super::page::escape;
use crate::recording::{Span, Stay};

const WIDTH: f64 = 1000.0;
const LEFT: f64 = 110.0;
const RIGHT: f64 = WIDTH - 16.0;
const TOP: f64 = 26.0;
const PLOT_HEIGHT: f64 = 170.0;
const AXIS_HEIGHT: f64 = 30.0;
const LANE_HEIGHT: f64 = 22.0;
const BADGE_WIDTH: f64 = 18.0;
const CHARACTER_WIDTH: f64 = 6.5;
/// The style sheet has classes `c0` and so on.
pub(super) const COLOURS: usize = 8;

pub(super) struct TimeAxis {
    pub(super) end_s: f64,
    /// The timeline's steps: number, time and words.
    pub(super) steps: Vec<(usize, f64, String)>,
    pub(super) events: Vec<(f64, String)>,
}

pub(super) struct Line {
    pub(super) name: String,
    /// No value leaves a gap.
    pub(super) values: Vec<(Span, Option<f64>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scale {
    Linear,
    Logarithmic,
}

impl TimeAxis {
    /// The `shaded` spans get a background.
    pub(super) fn plot(
        &self,
        lines: &[Line],
        shaded: &[Span],
        scale: Scale,
        show: fn(f64) -> String,
    ) -> String {
        let values = lines.iter().flat_map(|line| &line.values).filter_map(|(_, value)| *value);
        let ticks = scale.ticks(values.clone().fold(f64::MAX, f64::min), values.fold(0.0, f64::max));
        let (low, high) = (ticks[0], ticks[ticks.len() - 1]);
        let y = |value: f64| {
            let share = match scale {
                Scale::Linear => value / high,
                Scale::Logarithmic => (value.max(low) / low).ln() / (high / low).ln(),
            };
            TOP + PLOT_HEIGHT * (1.0 - share)
        };
        let mut body = String::new();
        for span in shaded {
            let (x, width) = self.extent(*span);
            body += &format!(
                r#"<rect class="silent" x="{x:.1}" y="{TOP}" width="{width:.1}" height="{PLOT_HEIGHT}"/>"#
            );
        }
        for tick in ticks.iter().copied() {
            let (y, x, label) = (y(tick), LEFT - 8.0, show(tick));
            body += &format!(
                r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/><text class="left" x="{x}" y="{y:.1}">{label}</text>"#
            );
        }
        // The first line is drawn last, on top.
        for (colour, line) in lines.iter().enumerate().rev() {
            let (mut path, mut is_joined) = (String::new(), false);
            for (span, value) in &line.values {
                if let Some(value) = value {
                    let (since, until) = (self.x(span.since_s), self.x(span.until_s));
                    path += &format!(
                        "{}{since:.1} {:.1}H{until:.1}",
                        if is_joined { 'L' } else { 'M' },
                        y(*value)
                    );
                }
                is_joined = value.is_some();
            }
            body += &format!(
                r#"<path class="line c{}" d="{path}"><title>{}</title></path>"#,
                colour % COLOURS,
                escape(&line.name)
            );
        }
        let keys =
            lines.iter().enumerate().map(|(colour, line)| key(&format!("c{}", colour % COLOURS), &line.name));
        let legend: String =
            keys.chain((!shaded.is_empty()).then(|| key("silent", "no record seen"))).collect();
        format!(r#"<p class="legend">{legend}</p>{}"#, self.frame(PLOT_HEIGHT, &body))
    }

    /// A lane for each instance, coloured by node.
    pub(super) fn lanes(&self, lanes: &[(String, &[Stay])]) -> String {
        let (mut body, mut nodes) = (String::new(), Vec::new());
        for (row, (name, stays)) in lanes.iter().enumerate() {
            let (top, height) = (TOP + row as f64 * LANE_HEIGHT + 2.0, LANE_HEIGHT - 4.0);
            let (middle, label) = (top + height / 2.0, fitted(name, LEFT - 8.0));
            body += &format!(
                r#"<text class="left" x="{}" y="{middle}">{label}<title>{}</title></text>"#,
                LEFT - 8.0,
                escape(name)
            );
            for stay in *stays {
                let colour = nodes.iter().position(|node| *node == &stay.node).unwrap_or_else(|| {
                    nodes.push(&stay.node);
                    nodes.len() - 1
                });
                let ((x, width), colour, node) =
                    (self.extent(stay.span), colour % COLOURS, escape(&stay.node));
                body += &format!(
                    r#"<rect class="stay c{colour}" x="{x:.1}" y="{top}" width="{width:.1}" height="{height}" rx="3"><title>{node}</title></rect><text class="host" x="{:.1}" y="{middle}">{}</text>"#,
                    x + 6.0,
                    fitted(&stay.node, width - 8.0)
                );
            }
        }
        self.frame(lanes.len() as f64 * LANE_HEIGHT, &body)
    }

    fn frame(&self, height: f64, body: &str) -> String {
        let bottom = TOP + height;
        let mut svg = format!(r#"<svg viewBox="0 0 {WIDTH} {}" role="img">"#, bottom + AXIS_HEIGHT);
        let mut free_from = 0.0_f64;
        for (number, at_s, words) in &self.steps {
            // Badges of steps that come close together stand side by side.
            let x = self.x(*at_s);
            let badge = x.max(free_from).min(WIDTH - BADGE_WIDTH / 2.0);
            free_from = badge + BADGE_WIDTH;
            svg += &format!(
                r#"<g class="step"><title>{}</title><path d="M{badge:.1} 17L{x:.1} {TOP}V{bottom}"/><circle cx="{badge:.1}" cy="9" r="8"/><text x="{badge:.1}" y="9">{number}</text></g>"#,
                escape(words)
            );
        }
        svg += body;
        svg += &format!(r#"<path class="axis" d="M{LEFT} {bottom}H{RIGHT}"/>"#);
        let step = round_step(self.end_s / 10.0);
        for at_s in (0..).map(|tick| f64::from(tick) * step).take_while(|at_s| *at_s <= self.end_s) {
            let (x, label) = (self.x(at_s), (at_s * 1e3).round() / 1e3);
            svg += &format!(
                r#"<path class="axis" d="M{x:.1} {bottom}v4"/><text class="time" x="{x:.1}" y="{}">{label} s</text>"#,
                bottom + 20.0
            );
        }
        for (at_s, words) in &self.events {
            svg += &format!(
                r#"<path class="event" d="M{:.1} {bottom}l4 8h-8z"><title>{}</title></path>"#,
                self.x(*at_s),
                escape(words)
            );
        }
        svg + "</svg>"
    }

    fn x(&self, at_s: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * (at_s / self.end_s).clamp(0.0, 1.0)
    }

    fn extent(&self, span: Span) -> (f64, f64) {
        (self.x(span.since_s), self.x(span.until_s) - self.x(span.since_s))
    }
}

impl Scale {
    /// At least two round values, rising, that enclose the range.
    fn ticks(self, least: f64, most: f64) -> Vec<f64> {
        if self == Self::Linear {
            let step = round_step(most.max(1.0) / 4.0);
            return (0..=(most / step).ceil().max(1.0) as u32).map(|tick| f64::from(tick) * step).collect();
        }
        let most = most.clamp(0.01, 1e9);
        let least = least.clamp(0.01, most);
        let digits: &[f64] = if most / least > 100.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let round: Vec<f64> =
            (-3..=10).flat_map(|power| digits.iter().map(move |digit| digit * 10_f64.powi(power))).collect();
        round[round.partition_point(|tick| *tick < least) - 1..=round.partition_point(|tick| *tick <= most)]
            .to_vec()
    }
}

/// The least of 1, 2, 5, 10 and their like that is at least `rough`.
fn round_step(rough: f64) -> f64 {
    let power = 10_f64.powf(rough.log10().floor());
    [1.0, 2.0, 5.0].map(|digit| digit * power).into_iter().find(|step| *step >= rough).unwrap_or(10.0 * power)
}

fn key(class: &str, name: &str) -> String {
    format!(r#"<span><i class="{class}"></i>{}</span>"#, escape(name))
}

/// Escaped, and cut to about that width.
fn fitted(text: &str, width: f64) -> String {
    match (width / CHARACTER_WIDTH) as usize {
        room if room >= text.chars().count() => escape(text),
        0..3 => String::new(),
        room => escape(&text.chars().take(room - 1).collect::<String>()) + "…",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_enclose_any_range_even_an_empty_one() {
        assert_eq!(Scale::Logarithmic.ticks(52.0, 480.0), [50.0, 100.0, 200.0, 500.0]);
        assert_eq!(Scale::Linear.ticks(3.0, 1700.0), [0.0, 500.0, 1000.0, 1500.0, 2000.0]);
        for (least, most) in [(f64::MAX, 0.0), (0.0, 0.0), (1.0, 1.0), (0.0, 1e15)] {
            assert!(
                [Scale::Linear, Scale::Logarithmic].iter().all(|scale| scale.ticks(least, most).len() >= 2)
            );
        }
    }
}
