//! JPEG, for files and for frames that are compressed on their way.

use bytes::Bytes;
use garua_plan::form::{Key, Kind, optional};
use garua_plan::{PlanError, Settings};
use garua_record::{Image, ImageShape, Raster};
use jpeg_encoder::{ColorType, Encoder};
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

pub(crate) const COMPRESS: Key =
    optional("compress", Kind::Integer, "80", "Makes frames JPEG of this quality, from 1 to 100.");

pub(crate) const START: [u8; 2] = [0xff, 0xd8];
const MAX_SIDE: usize = 16_384;

type Decoder<'a> = JpegDecoder<ZCursor<&'a [u8]>>;

/// The `compress` key: the quality, if it is set.
#[derive(Clone, Copy)]
pub(crate) struct Compression(Option<u8>);

impl Compression {
    pub(crate) fn read(settings: &Settings) -> Result<Self, PlanError> {
        Ok(Self(settings.integer_within("compress", 1..=100)?.map(|quality| quality as u8)))
    }

    /// The image as it is to travel.
    pub(crate) fn apply(self, image: Image) -> Result<Image, String> {
        match (self.0, image) {
            (Some(quality), image) => Ok(Image::Jpeg(image.shape(), bytes_of(&image, quality)?)),
            (None, Image::Jpeg(_, bytes)) => decode(&bytes).map(Image::Raster),
            (None, image) => Ok(image),
        }
    }
}

/// Only its header is read.
pub(crate) fn wrap(bytes: Vec<u8>) -> Result<Image, String> {
    let shape = open(&bytes)?.1;
    Ok(Image::Jpeg(shape, bytes.into()))
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Raster, String> {
    let (mut decoder, shape) = open(bytes)?;
    Raster::new(shape, decoder.decode().map_err(damaged)?)
}

/// One that is JPEG already keeps its quality.
pub(crate) fn bytes_of(image: &Image, quality: u8) -> Result<Bytes, String> {
    if let Image::Jpeg(_, bytes) = image {
        return Ok(bytes.clone());
    }
    let (shape, mut bytes) = (image.shape(), Vec::new());
    if shape.width.max(shape.height) > MAX_SIDE {
        return Err(format!("a {shape} has a side past the limit of {MAX_SIDE} pixels for JPEG"));
    }
    let colours = if shape.has_colour { ColorType::Rgb } else { ColorType::Luma };
    Encoder::new(&mut bytes, quality)
        .encode(crate::raster(image)?.pixels(), shape.width as u16, shape.height as u16, colours)
        .map_err(|error| error.to_string())?;
    Ok(bytes.into())
}

fn open(bytes: &[u8]) -> Result<(Decoder<'_>, ImageShape), String> {
    // Otherwise the rest of a file that is cut short would be grey.
    let options = DecoderOptions::default().set_strict_mode(true);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers().map_err(damaged)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let has_colour = decoder.input_colorspace() != Some(ColorSpace::Luma);
    decoder.set_options(options.jpeg_set_out_colorspace(if has_colour {
        ColorSpace::RGB
    } else {
        ColorSpace::Luma
    }));
    Ok((decoder, ImageShape { width, height, has_colour }.checked()?))
}

fn damaged(error: DecodeErrors) -> String {
    format!("the JPEG is damaged: {}", error.to_string().trim())
}
