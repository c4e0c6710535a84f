//! Images as field values. Their pixels are shared, never copied, as records pass from stage to stage.

use std::fmt;
use std::sync::Arc;

use arrow_array::BooleanArray;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::limits::MAX_IMAGE_PIXELS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageShape {
    pub width: usize,
    pub height: usize,
    /// Red, green and blue; otherwise grey.
    pub has_colour: bool,
}

/// Rows from the top, with no padding, and a byte for each channel of a pixel.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "(ImageShape, Bytes)", into = "(ImageShape, Bytes)")]
pub struct Image {
    shape: ImageShape,
    pixels: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Images {
    values: Arc<[Option<Image>]>,
    /// Null where they are, for code that takes any column as an Arrow array.
    pub(crate) presence: BooleanArray,
}

impl ImageShape {
    /// Call it before allocating for a shape that came from outside.
    pub fn checked(self) -> Result<Self, String> {
        match self.width.checked_mul(self.height) {
            Some(1..=MAX_IMAGE_PIXELS) => Ok(self),
            _ => Err(format!("{}x{} is not from 1 to {MAX_IMAGE_PIXELS} pixels", self.width, self.height)),
        }
    }

    pub fn channels(self) -> usize {
        if self.has_colour { 3 } else { 1 }
    }

    pub fn pixels(self) -> usize {
        self.width * self.height
    }

    pub fn bytes(self) -> usize {
        self.pixels() * self.channels()
    }
}

impl Image {
    pub fn new(shape: ImageShape, pixels: impl Into<Bytes>) -> Result<Self, String> {
        let (shape, pixels) = (shape.checked()?, pixels.into());
        match pixels.len() {
            length if length == shape.bytes() => Ok(Self { shape, pixels }),
            length => Err(format!("a {shape} has {} bytes, not {length}", shape.bytes())),
        }
    }

    pub fn shape(&self) -> ImageShape {
        self.shape
    }

    pub fn pixels(&self) -> &[u8] {
        &self.pixels
    }
}

impl Images {
    pub fn values(&self) -> &[Option<Image>] {
        &self.values
    }
}

impl FromIterator<Option<Image>> for Images {
    fn from_iter<Values: IntoIterator<Item = Option<Image>>>(values: Values) -> Self {
        let values = Arc::<[_]>::from_iter(values);
        Self { presence: values.iter().map(|image| image.as_ref().map(|_| true)).collect(), values }
    }
}

impl TryFrom<(ImageShape, Bytes)> for Image {
    type Error = String;

    fn try_from((shape, pixels): (ImageShape, Bytes)) -> Result<Self, String> {
        Self::new(shape, pixels)
    }
}

impl From<Image> for (ImageShape, Bytes) {
    fn from(image: Image) -> Self {
        (image.shape, image.pixels)
    }
}

impl fmt::Display for ImageShape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.has_colour { "colour" } else { "grey" };
        write!(formatter, "{}x{} {kind} image", self.width, self.height)
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.shape, formatter)
    }
}
