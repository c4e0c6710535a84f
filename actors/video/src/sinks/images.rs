//! The `images` sink: a PNG a record.

use std::path::Path;

use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Raster, Schema};
use garua_stage::{Define, SinkDefinition, StageType};

use super::{FrameName, Trouble, Writer};
use crate::fields::ImageField;

pub(crate) const TYPE: StageType = StageType {
    name: "images",
    summary: "Writes a PNG for each record.",
    keys: &[super::KEYS],
    define: Define::Sink(define),
    inspect: Some(super::inspect),
};

#[derive(Clone)]
struct Images(ImageField);

fn define(settings: &Settings, input: &Schema) -> Result<SinkDefinition, PlanError> {
    super::define(settings, input, None, Images(ImageField::read(settings, input, "frame")?))
}

impl Writer for Images {
    fn write(&mut self, folder: &Path, name: FrameName, batch: &Batch, row: usize) -> Result<(), Trouble> {
        let bytes = encode_png(&self.0.raster(batch, row)?).map_err(|error| error.to_string())?;
        Ok(name.save(folder, "png", &bytes)?)
    }
}

fn encode_png(image: &Raster) -> Result<Vec<u8>, png::EncodingError> {
    let (shape, mut bytes) = (image.shape(), Vec::new());
    let mut encoder = png::Encoder::new(&mut bytes, shape.width as u32, shape.height as u32);
    encoder.set_color(if shape.has_colour { png::ColorType::Rgb } else { png::ColorType::Grayscale });
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(image.pixels())?;
    writer.finish()?;
    Ok(bytes)
}
