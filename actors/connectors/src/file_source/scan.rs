//! Reading a source's files through before it starts, to learn what a sample cannot tell.

use std::ops::ControlFlow;
use std::path::Path;

use garua_formats::{Decoded, DecoderPosition};
use garua_record::Schema;
use garua_record::limits::{BATCH_BYTES, BATCH_RECORDS, MAX_RECORD_BYTES};

use super::buffer::Buffer;
use super::content::Content;
use crate::dialect::{Dialect, HEAD_BYTES};

/// Of all files together, as text.
pub(super) const MAX_SCANNED_BYTES: u64 = 256 << 20;

/// Many scans end within the first records, so those come by themselves.
pub(super) const FIRST_RECORDS: usize = 64;

/// Decodes the files in order until `visit` has seen enough. Says whether it came to their end. An error names
/// its file.
pub(super) fn scan(
    files: &[String],
    dialect: &Dialect,
    schema: &Schema,
    mut visit: impl FnMut(Decoded) -> ControlFlow<()>,
) -> Result<bool, String> {
    let (mut buffer, mut scanned) = (Buffer::default(), 0);
    let (mut max_records, mut wanted) = (FIRST_RECORDS, HEAD_BYTES);
    for (number, path) in files.iter().enumerate() {
        let unreadable = |error| format!("cannot read {path}: {error}");
        // Opening a named pipe would wait for its writer.
        if !Path::new(path).is_file() {
            return Err(format!("{path} is missing, or not a regular file"));
        }
        let mut content = Content::open(Path::new(path), dialect.encoding, false).map_err(unreadable)?;
        let head = content.read(0, HEAD_BYTES).map_err(unreadable)?;
        let (mut decoder, mut offset) = (dialect.decoder(schema, &head, &DecoderPosition::default()), 0);
        loop {
            let start = buffer.fill(number, &mut content, offset, wanted).map_err(unreadable)?;
            let bytes = &buffer.bytes()[start..];
            let decoded = decoder.decode(bytes, buffer.at_end(), max_records);
            let decoded = decoded.map_err(|error| format!("{path}: {error}"))?;
            match decoded.consumed as u64 {
                0 if buffer.at_end() || bytes.len() > MAX_RECORD_BYTES => break,
                0 => wanted = MAX_RECORD_BYTES + 1,
                consumed => {
                    (offset, scanned) = (offset + consumed, scanned + consumed);
                    (max_records, wanted) = (BATCH_RECORDS, BATCH_BYTES);
                    if visit(decoded).is_break() || scanned > MAX_SCANNED_BYTES {
                        return Ok(false);
                    }
                }
            }
        }
    }
    Ok(true)
}
