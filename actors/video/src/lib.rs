//! The stages that read, analyse and write images. A frame is a record with an image field.
//!
//! `resize`, `background` and `morphology` work on every pixel, and have the same code twice: for the CPU, and as
//! shaders. The rest find things in images, and give ordinary records.

mod background;
mod blobs;
mod cores;
mod device;
mod fields;
mod gpu_image;
mod jpeg;
mod keypoints;
mod morphology;
mod resize;
mod sinks;
mod source;
mod tracks;
mod widening;

pub use cores::vector_instructions;
pub use sinks::preview::preview;
pub use source::ffmpeg_version;

pub const STAGE_TYPES: &[garua_stage::StageType] = &[
    source::TYPE,
    resize::TYPE,
    background::TYPE,
    morphology::TYPE,
    blobs::TYPE,
    tracks::TYPE,
    keypoints::TYPE,
    sinks::images::TYPE,
    sinks::snapshots::TYPE,
    sinks::clips::TYPE,
];

/// The pixels of an image in any form.
pub fn raster(image: &garua_record::Image) -> Result<garua_record::Raster, String> {
    use garua_record::Image;
    match image {
        Image::Raster(raster) => Ok(raster.clone()),
        Image::Jpeg(shape, bytes) => Some(jpeg::decode(bytes)?)
            .filter(|raster| raster.shape() == *shape)
            .ok_or_else(|| format!("the JPEG is not a {shape}")),
        Image::Resident(resident) => resident.read(),
    }
}
