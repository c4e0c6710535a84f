//! A stage's latest frame with its boxes drawn in, for the console.

use garua_record::{Batch, Image, ImageShape, Raster, Schema, Value};

use super::drawing::Drawing;
use crate::fields::BoxFields;
use crate::jpeg;

/// It may cross a metered link every second.
const MAX_WIDTH: usize = 960;
const JPEG_QUALITY: u8 = 70;

/// A JPEG of the last image in the field, with the boxes of all the records that share it.
pub fn preview(schema: &Schema, batch: &Batch, field: &str) -> Result<Option<Vec<u8>>, String> {
    let value = |name: &str, row| Some(batch.columns[schema.index_of(name)?].value(row));
    let image_at = |row| if let Some(Value::Image(image)) = value(field, row) { Some(image) } else { None };
    let Some(image) = (0..batch.len()).rev().find_map(image_at) else { return Ok(None) };
    let (mut drawing, boxes) = (Drawing::on(&crate::raster(image)?), BoxFields::find(schema));
    for row in (0..batch.len()).filter(|row| image_at(*row).is_some_and(|other| other.is_same(image))) {
        if let Some(area) = boxes.and_then(|boxes| boxes.get(batch, row)) {
            drawing.outline(
                area,
                if let Some(Value::Int(track)) = value("track", row) { Some(track) } else { None },
            );
        }
    }
    Ok(Some(jpeg::bytes_of(&Image::Raster(thinned(&drawing.raster()?)?), JPEG_QUALITY)?.into()))
}

/// Of a colour image. Outlines grow with the frame, so none falls between the pixels that are kept.
fn thinned(raster: &Raster) -> Result<Raster, String> {
    let ImageShape { width, height, .. } = raster.shape();
    let step = width.div_ceil(MAX_WIDTH);
    let rows = raster.pixels().chunks(3 * width).step_by(step);
    let pixels: Vec<u8> = rows.flat_map(|row| row.chunks(3).step_by(step).flatten()).copied().collect();
    Raster::new(
        ImageShape { width: width.div_ceil(step), height: height.div_ceil(step), has_colour: true },
        pixels,
    )
}
