//! The lines and zones that tracks are counted at.

use garua_plan::{PlanError, Setting, Settings};

const MAX_MARKS: usize = 32;
const MAX_CORNERS: usize = 64;
const FARTHEST: f64 = 1e6;

/// Across and down, in pixels.
pub(super) type Point = [f64; 2];

#[derive(Clone)]
pub(super) struct Mark {
    pub(super) name: String,
    points: Vec<Point>,
}

pub(super) fn distance(a: Point, b: Point) -> f64 {
    ((a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2)).sqrt()
}

/// Positive if `point` is on the right, for one who looks from `from` to `to` in the picture.
fn side(from: Point, to: Point, point: Point) -> f64 {
    (to[0] - from[0]) * (point[1] - from[1]) - (to[1] - from[1]) * (point[0] - from[0])
}

impl Mark {
    pub(super) fn lines(settings: &Settings) -> Result<Vec<Self>, PlanError> {
        let is_line = |points: &[Point]| matches!(points, [from, to] if distance(*from, *to) >= 1.0);
        Self::read(
            settings,
            "lines",
            is_line,
            "a line has two different points, such as [[0, 120], [320, 120]]",
        )
    }

    pub(super) fn zones(settings: &Settings) -> Result<Vec<Self>, PlanError> {
        let rule = format!("a zone has from 3 to {MAX_CORNERS} corners, such as [[0, 0], [80, 0], [40, 60]]");
        Self::read(settings, "zones", |points| (3..=MAX_CORNERS).contains(&points.len()), &rule)
    }

    fn read(
        settings: &Settings,
        key: &str,
        fits: fn(&[Point]) -> bool,
        rule: &str,
    ) -> Result<Vec<Self>, PlanError> {
        let Some(table) = settings.get::<Settings>(key)? else { return Ok(Vec::new()) };
        if table.entries().count() > MAX_MARKS {
            return Err(table.error(format!("there are more than {MAX_MARKS}")));
        }
        let read = |(name, setting): (&str, Setting)| {
            let point = |pair: Vec<f64>| {
                Point::try_from(pair).ok().filter(|it| it.iter().all(|it| it.abs() <= FARTHEST))
            };
            let points: Option<Vec<Point>> =
                setting.read::<Vec<Vec<f64>>>()?.into_iter().map(point).collect();
            let points = points.filter(|points| fits(points)).ok_or_else(|| setting.error(rule))?;
            Ok(Self { name: name.to_owned(), points })
        };
        table.entries().map(read).collect()
    }

    /// For a line: how far `point` is to its right.
    pub(super) fn offset(&self, point: Point) -> f64 {
        side(self.points[0], self.points[1], point) / distance(self.points[0], self.points[1])
    }

    /// For a line: whether the way between the two passes between its ends.
    pub(super) fn is_crossed(&self, from: Point, to: Point) -> bool {
        self.offset(from) * self.offset(to) < 0.0
            && side(from, to, self.points[0]) * side(from, to, self.points[1]) <= 0.0
    }

    /// For a zone: whether a ray from `point` meets an odd number of its edges.
    pub(super) fn contains(&self, point: Point) -> bool {
        let edges = self.points.iter().zip(self.points.iter().cycle().skip(1));
        let met = edges.filter(|(a, b)| {
            (a[1] > point[1]) != (b[1] > point[1]) && (side(**a, **b, point) > 0.0) == (b[1] > a[1])
        });
        met.count() % 2 == 1
    }
}
