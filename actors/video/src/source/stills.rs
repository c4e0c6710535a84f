//! A recording that is a JPEG or PNG file for each frame.

use std::error::Error;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::task::{Context, Poll};

use garua_record::{Image, ImageShape, Raster};

use super::{Frames, MAX_FILE_BYTES, Next};
use crate::jpeg;

type Loaded = Result<Image, Box<dyn Error>>;

pub(super) struct Stills(pub(super) Vec<PathBuf>);

pub(super) fn is_still(path: &Path) -> bool {
    path.extension()
        .is_some_and(|found| ["jpg", "jpeg", "png"].iter().any(|it| found.eq_ignore_ascii_case(it)))
}

impl Frames for Stills {
    fn poll_read(&mut self, _: &mut Context<'_>, cursor: &mut u64) -> Next {
        Poll::Ready(Ok(self.0.get(*cursor as usize).map(|path| {
            *cursor += 1;
            load(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))
        })))
    }

    fn length(&self) -> Option<u64> {
        Some(self.0.len() as u64)
    }
}

/// By its content, since files are often renamed.
fn load(path: &Path) -> Loaded {
    let mut bytes = Vec::new();
    match garua_stage::real_path::read(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        length if length > MAX_FILE_BYTES => {
            Err(format!("it is past the limit of {MAX_FILE_BYTES} bytes").into())
        }
        _ if bytes.starts_with(&jpeg::START) => Ok(jpeg::wrap(bytes)?),
        _ if bytes.starts_with(b"\x89PNG") => decode_png(&bytes),
        _ => Err("it is neither JPEG nor PNG".into()),
    }
}

fn decode_png(bytes: &[u8]) -> Loaded {
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let mut reader = decoder.read_info()?;
    let ((width, height), samples) = (reader.info().size(), reader.output_color_type().0.samples());
    let shape =
        ImageShape { width: width as usize, height: height as usize, has_colour: samples > 2 }.checked()?;
    let mut pixels = vec![0; shape.pixels() * samples];
    reader.next_frame(&mut pixels)?;
    if samples > shape.channels() {
        pixels =
            pixels.chunks(samples).flat_map(|with_alpha| &with_alpha[..shape.channels()]).copied().collect();
    }
    Ok(Image::Raster(Raster::new(shape, pixels)?))
}
