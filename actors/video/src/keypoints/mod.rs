//! `keypoints`: a record for each corner in a box, with its ORB descriptor (Rublee et al. 2011).

mod corners;
mod descriptor;

use garua_plan::form::{Kind, optional};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Field, FieldType, Image, ImageShape, Raster, Schema, Value};
use garua_stage::{Context, Define, Operator, OperatorDefinition, StageType};

use self::descriptor::RADIUS;
use crate::fields::{self, Area, BoxFields, ImageField};
use crate::resize::Scaling;
use crate::widening::Widening;

pub(crate) const TYPE: StageType = StageType {
    name: "keypoints",
    summary: "Gives a record for each corner in a frame or box, by ORB.",
    keys: &[&[
        optional("max_points", Kind::Integer, "100", "The most records a box, up to 5,000.")
            .by_default("500"),
        fields::FRAME,
    ]],
    define: Define::Stateless(define),
    inspect: None,
};

const ADDED: [(&str, FieldType); 6] = [
    ("point_x", FieldType::Float),
    ("point_y", FieldType::Float),
    ("point_size", FieldType::Float),
    ("angle", FieldType::Float),
    ("strength", FieldType::Float),
    ("descriptor", FieldType::Text),
];
const BATCH_RECORDS: usize = 16;
/// Each level of the pyramid is this much smaller than the one before.
const LEVELS: i32 = 8;
const SHRINK: f64 = 1.2;
/// So much around a box is looked at too, for the patches of the points near its edge.
const SURROUNDINGS: i64 = 32;

#[derive(Clone)]
struct Keypoints {
    field: ImageField,
    /// Without these, the box is the whole image.
    boxes: Option<BoxFields>,
    widening: Widening,
    max_points: usize,
}

struct Keypoint {
    /// The values of the fields that are numbers.
    figures: [f64; 5],
    descriptor: String,
}

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let added = ADDED.map(|(name, kind)| Field::new(name, kind));
    let keypoints = Keypoints {
        field: ImageField::read(settings, input, "frame")?,
        boxes: BoxFields::read(settings, input).ok(),
        widening: Widening::new(input, |field| field.kind != FieldType::Image, &added),
        max_points: settings.integer_within("max_points", 1..=5000)?.unwrap_or(500) as usize,
    };
    Ok(keypoints.widening.clone().define(BATCH_RECORDS, move || keypoints.clone()))
}

impl Keypoints {
    /// `last` keeps a frame's pixels for its other boxes.
    fn of_record(
        &self,
        batch: &Batch,
        row: usize,
        last: &mut Option<(Image, Raster)>,
    ) -> Result<Vec<Keypoint>, String> {
        let image = self.field.get(batch, row)?;
        let whole =
            Area { x: 0, y: 0, width: image.shape().width as i64, height: image.shape().height as i64 };
        let Some(area) = self.boxes.map_or(Some(whole), |boxes| boxes.get(batch, row)) else {
            return Ok(Vec::new());
        };
        let (_, raster) = match last {
            Some(known) if known.0.is_same(image) => known,
            _ => last.insert((image.clone(), crate::raster(image)?)),
        };
        find(raster, area, self.max_points)
    }
}

impl Operator for Keypoints {
    type State = ();

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, ()>) {
        let mut last = None;
        for row in 0..batch.len() {
            match self.of_record(batch, row, &mut last) {
                Ok(points) => {
                    let values = points.iter().flat_map(|point| {
                        point.figures.map(Value::Float).into_iter().chain([Value::Text(&point.descriptor)])
                    });
                    context.output.emit(self.widening.apply(
                        batch,
                        vec![row as u32; points.len()],
                        &Vec::from_iter(values),
                    ));
                }
                Err(reason) => context.output.reject(batch, row, reason),
            }
        }
    }
}

fn find(image: &Raster, area: Area, max_points: usize) -> Result<Vec<Keypoint>, String> {
    let (shape, channels) = (image.shape(), image.shape().channels());
    let [across, down] =
        [(area.x, area.width, shape.width), (area.y, area.height, shape.height)].map(|(start, side, all)| {
            let [start, end] = [start - SURROUNDINGS, start + side + SURROUNDINGS]
                .map(|it| it.clamp(0, all as i64) as usize);
            start..end
        });
    let cut = ImageShape { width: across.len(), height: down.len(), ..shape };
    if cut.pixels() == 0 {
        return Ok(Vec::new());
    }
    let rows = image.pixels().chunks(shape.width * channels).skip(down.start).take(down.len());
    let rows = Vec::from_iter(rows.map(|row| &row[across.start * channels..across.end * channels]));
    let grey = ImageShape { has_colour: false, ..cut };
    let base = Scaling::new(cut, grey).apply(&Raster::new(cut, rows.concat())?)?;

    let mut points = Vec::new();
    // From the smallest level on, since what that cannot fill of its share passes to the next.
    for level in (0..LEVELS).rev() {
        let scale = SHRINK.powi(level);
        let [width, height] = [cut.width, cut.height].map(|side| (side as f64 / scale).round() as usize);
        if width.min(height) <= 2 * RADIUS {
            continue;
        }
        let layer = Scaling::new(grey, ImageShape { width, height, ..grey }).apply(&base)?;
        let in_image = |x: usize, y: usize| {
            [(x, width, &across), (y, height, &down)].map(|(at, side, range)| {
                range.start as f64 + (at as f64 + 0.5) * range.len() as f64 / side as f64 - 0.5
            })
        };
        let is_in_box = |x, y| {
            let [x, y] = in_image(x, y).map(|it| it.round() as i64);
            (area.x..area.x + area.width).contains(&x) && (area.y..area.y + area.height).contains(&y)
        };
        let share = 1.0 / (0..=level).map(|above| SHRINK.powi(above)).sum::<f64>();
        let corners = corners::strongest(
            &layer,
            ((max_points - points.len()) as f64 * share).round() as usize,
            is_in_box,
        );
        let smooth = if corners.is_empty() { Vec::new() } else { descriptor::smooth(&layer) };
        points.extend(corners.into_iter().map(|corner| {
            let (angle, bits) = descriptor::describe(&layer, &smooth, corner.y * width + corner.x);
            let ([x, y], size) = (in_image(corner.x, corner.y), (2 * RADIUS + 1) as f64 * scale);
            let figures = [x, y, size, angle, corner.strength].map(|figure| (figure * 100.0).round() / 100.0);
            Keypoint { figures, descriptor: bits.map(|word| format!("{word:016x}")).concat() }
        }));
    }
    Ok(points)
}
