//! Images as field values. Their pixels are shared, never copied, as records pass from stage to stage.

use std::any::Any;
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
#[derive(Clone, PartialEq, Eq)]
pub struct Raster {
    shape: ImageShape,
    pixels: Bytes,
}

#[derive(Clone)]
pub enum Image {
    Raster(Raster),
    /// Whoever needs its pixels decodes it, and may find it damaged.
    Jpeg(ImageShape, Bytes),
    Resident(Arc<dyn Resident>),
}

/// An image on a GPU.
pub trait Resident: Any + Send + Sync {
    fn shape(&self) -> ImageShape;

    /// It waits for the GPU, and fails if that is lost.
    fn read(&self) -> Result<Raster, String>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Images {
    values: Arc<[Option<Image>]>,
    /// Null where they are, for code that takes any column as an Arrow array.
    pub(crate) presence: BooleanArray,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum PackedImage {
    Null,
    /// The same as the one before, as in the records of one frame's blobs.
    Again,
    Raster(ImageShape, Bytes),
    Jpeg(ImageShape, Bytes),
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

impl Raster {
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

impl Image {
    pub fn shape(&self) -> ImageShape {
        match self {
            Self::Raster(Raster { shape, .. }) | Self::Jpeg(shape, _) => *shape,
            Self::Resident(resident) => resident.shape(),
        }
    }

    /// Whether one is a clone of the other.
    pub fn is_same(&self, other: &Self) -> bool {
        let address = |image: &Self| match image {
            Self::Raster(Raster { pixels: bytes, .. }) | Self::Jpeg(_, bytes) => bytes.as_ptr(),
            Self::Resident(resident) => Arc::as_ptr(resident).cast(),
        };
        (address(self), self.shape()) == (address(other), other.shape())
    }

    fn size_bytes(&self) -> usize {
        if let Self::Jpeg(_, bytes) = self { bytes.len() } else { self.shape().bytes() }
    }
}

impl Images {
    pub fn values(&self) -> &[Option<Image>] {
        &self.values
    }

    /// Those of neighbouring records that have the same image.
    fn runs(&self) -> impl Iterator<Item = &[Option<Image>]> {
        self.values.chunk_by(|a, b| a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| a.is_same(b)))
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.runs().filter_map(|run| run[0].as_ref()).map(Image::size_bytes).sum()
    }

    /// The size of the image that all records have, if they do.
    pub(crate) fn shared_bytes(&self) -> usize {
        if self.runs().nth(1).is_none() { self.size_bytes() } else { 0 }
    }

    /// What was lost with its GPU becomes null.
    pub(crate) fn pack(&self) -> Vec<PackedImage> {
        let raster = |Raster { shape, pixels }| PackedImage::Raster(shape, pixels);
        let pack = |image: &Option<Image>| match image.clone() {
            None => PackedImage::Null,
            Some(Image::Raster(pixels)) => raster(pixels),
            Some(Image::Jpeg(shape, bytes)) => PackedImage::Jpeg(shape, bytes),
            Some(Image::Resident(resident)) => resident.read().map_or(PackedImage::Null, raster),
        };
        let again = |count| (1..count).map(|_| PackedImage::Again);
        self.runs().flat_map(|run| [pack(&run[0])].into_iter().chain(again(run.len()))).collect()
    }

    pub(crate) fn unpack(packed: Vec<PackedImage>) -> Result<Self, String> {
        let mut last = None;
        let unpack = |packed| {
            match packed {
                PackedImage::Null => last = None,
                PackedImage::Again => {}
                PackedImage::Raster(shape, pixels) => last = Some(Image::Raster(Raster::new(shape, pixels)?)),
                PackedImage::Jpeg(shape, bytes) => last = Some(Image::Jpeg(shape.checked()?, bytes)),
            }
            Ok(last.clone())
        };
        packed.into_iter().map(unpack).collect()
    }
}

impl FromIterator<Option<Image>> for Images {
    fn from_iter<Values: IntoIterator<Item = Option<Image>>>(values: Values) -> Self {
        let values = Arc::<[_]>::from_iter(values);
        Self { presence: values.iter().map(|image| image.as_ref().map(|_| true)).collect(), values }
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Raster(own), Self::Raster(others)) => own == others,
            (Self::Jpeg(_, own), Self::Jpeg(_, others)) => own == others,
            _ => self.is_same(other),
        }
    }
}

impl fmt::Display for ImageShape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.has_colour { "colour" } else { "grey" };
        write!(formatter, "{}x{} {kind} image", self.width, self.height)
    }
}

impl fmt::Debug for Raster {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.shape, formatter)
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.shape(), formatter)
    }
}
