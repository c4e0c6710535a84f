//! Limits on records and batches.

/// The longest record that a source reads, and the longest text that an expression makes.
pub const MAX_RECORD_BYTES: usize = 1 << 20;

/// The deepest nesting of JSON arrays and objects in a record.
pub const MAX_JSON_DEPTH: usize = 64;

/// The most pixels in an image.
pub(crate) const MAX_IMAGE_PIXELS: usize = 4096 * 2160;

/// The most fields in a schema.
pub const MAX_FIELDS: usize = 1024;

/// A batch is full at this many records.
pub const BATCH_RECORDS: usize = 8192;

/// A source ends a batch once it has read this many bytes for it.
pub const BATCH_BYTES: usize = 512 << 10;

/// The most text in one column of a batch. It keeps Arrow's 32-bit offsets far from overflowing.
pub const MAX_COLUMN_BYTES: usize = 64 << 20;

/// A rejected record keeps this much of its raw bytes.
pub(crate) const MAX_REJECT_BYTES: usize = MAX_RECORD_BYTES;
