//! A recording that is a JPEG or PNG file for each frame.

use std::error::Error;
use std::fs::File;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use garua_record::{Image, ImageShape};
use garua_stage::StageError;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::Recording;

const MAX_FILE_BYTES: u64 = 64 << 20;

type Decoded = Result<Image, Box<dyn Error>>;

pub(super) struct Stills(pub(super) Vec<PathBuf>);

pub(super) fn is_still(path: &Path) -> bool {
    path.extension()
        .is_some_and(|found| ["jpg", "jpeg", "png"].iter().any(|it| found.eq_ignore_ascii_case(it)))
}

impl Recording for Stills {
    fn read(&mut self, cursor: &mut u64) -> Result<Option<Result<Image, String>>, StageError> {
        let Some(path) = self.0.get(*cursor as usize) else { return Ok(None) };
        *cursor += 1;
        Ok(Some(
            load(path)
                .map_err(|cause| format!("cannot read {}: {}", path.display(), cause.to_string().trim())),
        ))
    }

    fn length(&self) -> u64 {
        self.0.len() as u64
    }
}

/// By its content, since files are often renamed.
fn load(path: &Path) -> Decoded {
    let mut bytes = Vec::new();
    match File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        length if length > MAX_FILE_BYTES => {
            Err(format!("it is past the limit of {MAX_FILE_BYTES} bytes").into())
        }
        _ if bytes.starts_with(b"\xff\xd8") => decode_jpeg(&bytes),
        _ if bytes.starts_with(b"\x89PNG") => decode_png(&bytes),
        _ => Err("it is neither JPEG nor PNG".into()),
    }
}

fn decode_jpeg(bytes: &[u8]) -> Decoded {
    // Otherwise the rest of a file that is cut short would be grey.
    let options = DecoderOptions::default().set_strict_mode(true);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers()?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let has_colour = decoder.input_colorspace() != Some(ColorSpace::Luma);
    let shape = ImageShape { width, height, has_colour }.checked()?;
    decoder.set_options(options.jpeg_set_out_colorspace(if has_colour {
        ColorSpace::RGB
    } else {
        ColorSpace::Luma
    }));
    Ok(Image::new(shape, decoder.decode()?)?)
}

fn decode_png(bytes: &[u8]) -> Decoded {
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
    Ok(Image::new(shape, pixels)?)
}
