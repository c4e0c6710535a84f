//! Telling from its first bytes that an input is not UTF-8 text.

use crate::FormatError;

const HEAD_BYTES: usize = 8;
const UNPACK: &str = "unpack it first";
const RECODE: &str = "save it as UTF-8, or convert it with `iconv -t UTF-8`";
const EXPORT: &str = "export it as CSV or as JSON lines";
const CHECK_PATH: &str = "check that the source names the right files";

const SIGNATURES: [(&[u8], &str, &str); 18] = [
    (b"\xFF\xFE\0\0", "UTF-32", RECODE),
    (b"\0\0\xFE\xFF", "UTF-32", RECODE),
    (b"\xFF\xFE", "UTF-16", RECODE),
    (b"\xFE\xFF", "UTF-16", RECODE),
    (b"\x1F\x8B", "compressed with gzip", UNPACK),
    (b"\x28\xB5\x2F\xFD", "compressed with zstd", UNPACK),
    (b"\xFD7zXZ\0", "compressed with xz", UNPACK),
    (b"\x04\x22\x4D\x18", "compressed with lz4", UNPACK),
    (b"BZh91AY&", "compressed with bzip2", UNPACK),
    (b"PK\x03\x04", "a zip archive or a spreadsheet", "unpack it, or export it as CSV"),
    (b"\xD0\xCF\x11\xE0", "an Excel workbook", EXPORT),
    (b"PAR1\x15", "a Parquet file", EXPORT),
    (b"ARROW1\0", "an Arrow file", EXPORT),
    (b"Obj\x01", "an Avro file", EXPORT),
    (b"%PDF-", "a PDF document", CHECK_PATH),
    (b"\x89PNG", "a PNG image", CHECK_PATH),
    (b"\xFF\xD8\xFF", "a JPEG image", CHECK_PATH),
    (b"\x7FELF", "a program", CHECK_PATH),
];

/// Whether enough of the input has come to know that it is text. One short line is enough.
pub(crate) fn is_text(bytes: &[u8], at_end: bool) -> Result<bool, FormatError> {
    let head = &bytes[..bytes.len().min(HEAD_BYTES)];
    let head = match memchr::memchr2(b'\n', b'\r', head) {
        Some(line_end) => &head[..line_end],
        None if head.len() == HEAD_BYTES || at_end => head,
        None => return Ok(false),
    };
    if let Some(&(_, kind, fix)) = SIGNATURES.iter().find(|(start, ..)| head.starts_with(start)) {
        return Err(FormatError::NotText { kind, fix });
    }
    match head {
        [1..=255, 0, 1..=255, 0, ..]
        | [0, 1..=255, 0, 1..=255, ..]
        | [b'[' | b'{', 0]
        | [0, b'[' | b'{', 0] => Err(FormatError::NotText { kind: "UTF-16", fix: RECODE }),
        _ => Ok(true),
    }
}
