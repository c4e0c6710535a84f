//! The `images` sink: a PNG a record. A frame that is written again replaces its file, so a replay repeats nothing.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::task::{Context, Poll};

use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Image, Schema};
use garua_stage::{Define, Facts, Host, Sink, SinkDefinition, StageError, StageType};

use crate::image_field::ImageField;

pub(crate) const TYPE: StageType = StageType {
    name: "images",
    keys: &["path", "field"],
    define: Define::Sink(define),
    inspect: Some(inspect),
};

struct ImagesSink {
    folder: PathBuf,
    field: ImageField,
}

fn read_path(settings: &Settings) -> Result<String, PlanError> {
    settings.require("path", "\"masks\"")
}

fn inspect(settings: &Settings, host: &Host) -> Result<Facts, PlanError> {
    let folder = host.resolve(read_path(settings)?).map_err(|cause| settings.error_at("path", cause))?;
    if folder.exists() && !folder.is_dir() {
        return Err(settings
            .error_at("path", format!("{} is not a folder", folder.display()))
            .with_fix("name one"));
    }
    Ok(Facts::default())
}

fn define(settings: &Settings, input: &Schema) -> Result<SinkDefinition, PlanError> {
    let (path, field) = (read_path(settings)?, ImageField::read(settings, input, "frame")?);
    Ok(SinkDefinition {
        commits: false,
        single: None,
        tied: None,
        endpoint: None,
        header: Vec::new(),
        adapt: None,
        open: Box::new(move |opening| {
            let folder = opening.host.resolve(&path).map_err(StageError)?;
            let sink = ImagesSink { folder, field: field.clone() };
            fs::create_dir_all(&sink.folder).map_err(|error| sink.failure(&error))?;
            Ok(Box::new(sink))
        }),
    })
}

impl ImagesSink {
    /// No reader sees half a file.
    fn save(&self, name: &str, image: &Image) -> io::Result<()> {
        let mut file =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(&self.folder)?;
        file.write_all(&encode_png(image)?)?;
        file.persist(self.folder.join(name))?;
        Ok(())
    }

    fn failure(&self, error: &io::Error) -> StageError {
        StageError(format!("cannot write to the folder {}: {error}", self.folder.display()))
    }
}

impl Sink for ImagesSink {
    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>, StageError> {
        let mut unwritten = Vec::new();
        for row in 0..batch.len() {
            match self.field.get(batch, row).and_then(|image| Ok((file_name(batch, row)?, image))) {
                Ok((name, image)) => self.save(&name, image).map_err(|error| self.failure(&error))?,
                Err(reason) => unwritten.push((row, reason)),
            }
        }
        Ok(unwritten)
    }
}

fn file_name(batch: &Batch, row: usize) -> Result<String, String> {
    let origin = batch.origin.as_ref().ok_or("it is not the frame of a camera")?;
    Ok(format!("{}-{:09}.png", origin.partition.replace('/', "_"), origin.lines[row]))
}

fn encode_png(image: &Image) -> Result<Vec<u8>, png::EncodingError> {
    let (shape, mut bytes) = (image.shape(), Vec::new());
    let mut encoder = png::Encoder::new(&mut bytes, shape.width as u32, shape.height as u32);
    encoder.set_color(if shape.has_colour { png::ColorType::Rgb } else { png::ColorType::Grayscale });
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(image.pixels())?;
    writer.finish()?;
    Ok(bytes)
}
