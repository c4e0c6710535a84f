//! A stream's bytes on disk.
//!
//! A segment is a run of frames, each a header and a payload with a checksum of their own. The first payload is
//! the schema of the segment's records, and each other is a batch. The state file is one such frame.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use garua_record::encoding::{MAX_ENCODED_BYTES, decode, encode_into};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Budget;
use crate::status::Cursor;

const HEADER_BYTES: usize = 32;
pub(super) const STATE_FILE: &str = "state";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) id: u64,
    /// The records before this are trimmed, whether or not their files are gone.
    pub(super) first: u64,
    /// On disk: at least the records before this were synced, so that a bad frame among them is no torn write.
    pub(super) end: u64,
    pub(super) watermark: i64,
    /// Stays the same through all the restarts of one run's sink.
    pub(super) publisher: Option<u64>,
    pub(super) budget: Budget,
    pub(super) cursors: BTreeMap<String, Cursor>,
}

pub(super) struct Frame {
    pub(super) first: u64,
    /// The same as `first` if the payload is no batch.
    pub(super) end: u64,
    /// The stream's, before these records.
    pub(super) watermark: i64,
    /// Where the frame after it begins.
    pub(super) next_at: u64,
    payload_bytes: u32,
    payload_checksum: u32,
}

pub(super) fn append_frame(
    bytes: &mut Vec<u8>,
    first: u64,
    count: u32,
    watermark: i64,
    payload: &impl Serialize,
) {
    let start = bytes.len();
    bytes.resize(start + HEADER_BYTES, 0);
    encode_into(payload, bytes);
    let (header, payload) = bytes[start..].split_at_mut(HEADER_BYTES);
    header[..8].copy_from_slice(&first.to_le_bytes());
    header[8..16].copy_from_slice(&watermark.to_le_bytes());
    header[16..20].copy_from_slice(&count.to_le_bytes());
    header[20..24].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    header[24..28].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
    let checksum = crc32fast::hash(&header[..28]);
    header[28..].copy_from_slice(&checksum.to_le_bytes());
}

impl Frame {
    /// `None` if the file ends there, or has no header there.
    pub(super) fn read(file: &File, at: u64) -> io::Result<Option<Self>> {
        let mut header = [0; HEADER_BYTES];
        if !read_whole(file, &mut header, at)? {
            return Ok(None);
        }
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| header[at + byte]));
        let long = |at: usize| u64::from(word(at)) | u64::from(word(at + 4)) << 32;
        let is_whole = crc32fast::hash(&header[..28]) == word(28) && word(20) as usize <= MAX_ENCODED_BYTES;
        Ok(long(0).checked_add(word(16).into()).filter(|_| is_whole).map(|end| Self {
            first: long(0),
            end,
            watermark: long(8).cast_signed(),
            next_at: at + HEADER_BYTES as u64 + u64::from(word(20)),
            payload_bytes: word(20),
            payload_checksum: word(24),
        }))
    }

    /// `None` if it is torn or damaged.
    pub(super) fn bytes(&self, file: &File) -> io::Result<Option<Vec<u8>>> {
        let mut payload = vec![0; self.payload_bytes as usize];
        let is_there = read_whole(file, &mut payload, self.next_at - u64::from(self.payload_bytes))?;
        Ok((is_there && crc32fast::hash(&payload) == self.payload_checksum).then_some(payload))
    }

    pub(super) fn payload<T: DeserializeOwned>(&self, file: &File) -> io::Result<Option<T>> {
        Ok(self.bytes(file)?.and_then(|bytes| decode(&bytes).ok()))
    }
}

fn read_whole(file: &File, bytes: &mut [u8], at: u64) -> io::Result<bool> {
    match file.read_exact_at(bytes, at) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        read => read.map(|()| true),
    }
}

impl State {
    /// `None` if the file is damaged.
    pub(super) fn load(folder: &Path) -> io::Result<Option<Self>> {
        let file = File::open(folder.join(STATE_FILE))?;
        Frame::read(&file, 0)?.map_or(Ok(None), |frame| frame.payload(&file))
    }

    pub(super) fn save(&self, folder: &Path) -> io::Result<()> {
        let mut bytes = Vec::new();
        append_frame(&mut bytes, 0, 0, 0, self);
        replace_file(&folder.join(STATE_FILE), &bytes)
    }
}

pub(super) fn segment_path(folder: &Path, first: u64) -> PathBuf {
    folder.join(format!("{first:020}.log"))
}

/// The first record of the segment with this file name.
pub(super) fn segment_first(file_name: &str) -> Option<u64> {
    file_name.strip_suffix(".log").filter(|digits| digits.len() == 20)?.parse().ok()
}

/// After a power cut the file is either the old one or the new.
pub(crate) fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("draft");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), sync_folder)
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
