//! Draws values over the exam's time as SVG. Its style comes from `report.css`.

use quick_xml::escape::escape;

const WIDTH: f64 = 880.0;
const HEIGHT: f64 = 230.0;
/// The edges of the area inside the axes.
const LEFT: f64 = 64.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 16.0;
const BOTTOM: f64 = HEIGHT - 28.0;

pub struct Series {
    pub name: &'static str,
    /// Pairs of a moment and a value.
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Seconds,
    Count,
}

pub struct Plot {
    pub title: String,
    pub unit: Unit,
    /// The seconds along the horizontal axis.
    pub length: f64,
    /// At most four.
    pub series: Vec<Series>,
    /// Drawn as a line if the values come near it.
    pub goal: Option<f64>,
    /// The moments at which something failed.
    pub failures: Vec<f64>,
}

impl Plot {
    /// Returns a `<figure>` with the title, a legend and the drawing.
    pub fn figure(&self) -> String {
        let highest = self.series.iter().flat_map(|series| &series.points).map(|point| point.1).fold(0.0, f64::max);
        let goal = self.goal.filter(|goal| highest == 0.0 || *goal < highest * 4.0);
        let least = if self.unit == Unit::Count { 4.0 } else { 0.004 };
        let values = ticks(highest.max(goal.unwrap_or_default()).max(least), 4.0);
        let top = values[values.len() - 1];
        let x = |at: f64| LEFT + (RIGHT - LEFT) * (at / self.length).min(1.0);
        let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / top;
        let rule = |class: &str, y: f64| format!(r#"<path class="{class}" d="M{LEFT} {y:.1}H{RIGHT}"/>"#);

        let (mut svg, mut legend) = (String::new(), String::new());
        for value in &values {
            let label = match self.unit {
                Unit::Count => format!("{value:.0}"),
                Unit::Seconds if top < 1.0 => format!("{:.0} ms", value * 1e3),
                Unit::Seconds => format!("{} s", rounded(*value)),
            };
            svg += &rule("grid", y(*value));
            svg += &format!(r#"<text x="{}" y="{:.1}" text-anchor="end">{label}</text>"#, LEFT - 8.0, y(*value) + 4.0);
        }
        for at in ticks(self.length.max(0.1), 8.0).into_iter().filter(|at| *at <= self.length) {
            let label = rounded(at);
            svg += &format!(r#"<text x="{:.1}" y="{}" text-anchor="middle">{label} s</text>"#, x(at), HEIGHT - 8.0);
        }
        for (index, Series { name, points }) in self.series.iter().enumerate() {
            let path: Vec<_> = points.iter().map(|(at, value)| format!("{:.1},{:.1}", x(*at), y(*value))).collect();
            svg += &format!(r#"<polyline class="series s{index}" points="{}"/>"#, path.join(" "));
            if self.unit == Unit::Seconds {
                // Dots, so that a series of one point shows too.
                let dots: String = path.iter().map(|point| format!("M{point}h0")).collect();
                svg += &format!(r#"<path class="dots s{index}" d="{dots}"/>"#);
            }
            legend += &format!(r#"<span class="key s{index}">{name}</span>"#);
        }
        if let Some(goal) = goal {
            svg += &rule("goal", y(goal));
            legend += r#"<span class="key goal">goal</span>"#;
        }
        if !self.failures.is_empty() {
            let crosses: String =
                self.failures.iter().map(|at| format!("M{:.1} 3l8 8m0-8l-8 8", x(*at) - 4.0)).collect();
            svg += &format!(r#"<path class="failure" d="{crosses}"/>"#);
            legend += r#"<span class="key failure">errors</span>"#;
        }
        let title = escape(&self.title);
        format!(
            "<figure><figcaption><b>{title}</b>{legend}</figcaption>\
             <svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"{title}\">{svg}</svg></figure>\n"
        )
    }
}

/// Returns round numbers from 0 to at least `highest`, in at most about `steps` steps.
fn ticks(highest: f64, steps: f64) -> Vec<f64> {
    let power = 10f64.powf((highest / steps).log10().floor());
    let step = [1.0, 2.0, 5.0].map(|digit| digit * power).into_iter().find(|step| step * steps >= highest);
    let step = step.unwrap_or(10.0 * power);
    (0..=(highest / step).ceil() as u32).map(|index| f64::from(index) * step).collect()
}

fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}
