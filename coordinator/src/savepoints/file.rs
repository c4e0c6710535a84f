//! A savepoint as a file.
//!
//! It is a line that names it, a version byte, and frames: a [`Label`], a [`Head`], and the segments of the head's
//! manifests in their order. A frame is its length in four bytes, little-endian, and a value with its CRC-32.

use std::io::{self, Read};

use garua_instance::{Segment, SegmentId};
use garua_plan::{PlanText, validate_name};
use garua_record::time;
use garua_region::{Manifest, seal, unseal};
use garua_stage::Facts;
use garua_stage::check::Seating;
use garua_transport::MAX_MESSAGE_BYTES;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::shape::Shape;

/// What every savepoint's file begins with.
pub const SAVEPOINT_MAGIC: &[u8] = b"garua-savepoint\n";

/// It covers what is inside the manifests and segments too.
const VERSION: u8 = 1;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SavepointError {
    #[error("it is not a Garua savepoint; `garua savepoint export` makes one")]
    Foreign,
    #[error("it is a savepoint of version {0}, and this Garua reads version {VERSION}; upgrade Garua")]
    Version(u8),
    #[error("it is damaged or cut short; use another copy")]
    Damaged,
    #[error("{0}")]
    Io(#[from] io::Error),
}

/// What a listing shows.
#[derive(Serialize, Deserialize)]
pub(super) struct Label {
    pub(super) plan: String,
    pub(super) taken_at_micros: i64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    pub(super) text: PlanText,
    /// In the order of the plan's stages.
    pub(super) stages: Vec<(Shape, Facts)>,
    pub(super) seating: Seating,
    /// That of its run's editions, which its parts name.
    pub(super) serial: u32,
    /// No epoch in the saved state has a later term.
    pub(super) last_term: u32,
    /// A region may have handled records that its sender is yet to make again, and will pass over them by count.
    pub(super) has_overlap: bool,
    /// One for each region that has stages.
    pub(super) manifests: Vec<Manifest>,
}

/// Reads all of a savepoint's file, in little memory, and says whether it is whole.
pub fn verify_savepoint(mut file: impl Read) -> Result<(), SavepointError> {
    read_label(&mut file)?;
    let head: Head = read_frame(&mut file)?;
    for id in head.manifests.iter().flat_map(Manifest::segment_ids) {
        read_segment(&mut file, id)?;
    }
    if read_up_to(&mut file, 1)?.is_empty() { Ok(()) } else { Err(SavepointError::Damaged) }
}

/// All that precedes the segments.
pub(super) fn beginning(label: &Label, head: &Head) -> Vec<u8> {
    [SAVEPOINT_MAGIC, &[VERSION], &frame(label), &frame(head)].concat()
}

pub(super) fn frame(value: &impl Serialize) -> Vec<u8> {
    let sealed = seal(value);
    [&u32::try_from(sealed.len()).unwrap_or(u32::MAX).to_le_bytes()[..], &sealed].concat()
}

pub(super) fn read_label(file: &mut impl Read) -> Result<Label, SavepointError> {
    match read_up_to(file, SAVEPOINT_MAGIC.len() + 1)?
        .strip_prefix(SAVEPOINT_MAGIC)
        .ok_or(SavepointError::Foreign)?
    {
        [VERSION] => {}
        [version] if *version > VERSION => return Err(SavepointError::Version(*version)),
        _ => return Err(SavepointError::Damaged),
    }
    let label: Label = read_frame(file)?;
    let is_sound = validate_name(&label.plan).is_ok() && time::RANGE.contains(&label.taken_at_micros);
    is_sound.then_some(label).ok_or(SavepointError::Damaged)
}

pub(super) fn read_segment(file: &mut impl Read, id: SegmentId) -> Result<Segment, SavepointError> {
    Some(read_frame(file)?).filter(|segment: &Segment| segment.id == id).ok_or(SavepointError::Damaged)
}

pub(super) fn read_frame<T: DeserializeOwned>(file: &mut impl Read) -> Result<T, SavepointError> {
    let length = read_up_to(file, 4)?.try_into().map(|bytes| u32::from_le_bytes(bytes) as usize);
    let length = length.ok().filter(|length| *length <= MAX_MESSAGE_BYTES).ok_or(SavepointError::Damaged)?;
    let sealed = read_up_to(file, length)?;
    unseal(&sealed).filter(|_| sealed.len() == length).ok_or(SavepointError::Damaged)
}

fn read_up_to(file: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(length as u64).read_to_end(&mut bytes).map(|_| bytes)
}
