//! The stages that read, analyse and write images. A frame is a record with an image field.

mod background;
mod image_field;
mod images_sink;
mod morphology;
mod source;

pub const STAGE_TYPES: &[garua_stage::StageType] =
    &[source::TYPE, background::TYPE, morphology::TYPE, images_sink::TYPE];
