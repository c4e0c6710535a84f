//! Plain UTF-8 from bytes that may be compressed with gzip, and in another encoding.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use flate2::bufread::GzDecoder;
use garua_plan::{PlanError, Settings};
use garua_record::suggest::quote;

const GZIP: &[u8] = b"\x1F\x8B";
/// Enough to tell gzip, UTF-16 and UTF-32 apart.
pub(crate) const TELLING_BYTES: usize = 4;
const CHUNK_BYTES: usize = 32 << 10;
/// It stands for what is not text in its encoding. No UTF-8 has it, so that record alone is rejected.
const MALFORMED: u8 = 0xFF;

pub(crate) type Stream = Box<dyn Read + Send>;

pub(crate) fn read_encoding(settings: &Settings) -> Result<Option<&'static Encoding>, PlanError> {
    let Some(label) = settings.get::<String>("encoding")? else { return Ok(None) };
    Encoding::for_label_no_replacement(label.as_bytes()).map(Some).ok_or_else(|| {
        let error = settings.error_at("encoding", format!("unknown encoding {}", quote(&label)));
        error.with_fix("write it like \"utf-8\", \"windows-1250\", \"iso-8859-15\" or \"shift_jis\"")
    })
}

pub(crate) fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(GZIP)
}

/// The encoding of text that starts with `head`, unless it is UTF-8. A byte order mark beats what is declared.
pub(crate) fn foreign_encoding(
    head: &[u8],
    declared: Option<&'static Encoding>,
) -> Option<&'static Encoding> {
    let found = match head {
        // UTF-32, which the decoder refuses by name.
        [0xFF, 0xFE, 0, 0, ..] => None,
        [1..=255, 0, 1..=255, 0, ..] => Some(UTF_16LE),
        [0, 1..=255, 0, 1..=255, ..] => Some(UTF_16BE),
        _ => Encoding::for_bom(head).map(|(marked, _)| marked).or(declared),
    };
    found.filter(|encoding| *encoding != UTF_8)
}

/// If the input `grows`, half a character at its end waits for the rest.
pub(crate) fn unpack(input: Stream, declared: Option<&'static Encoding>, grows: bool) -> io::Result<Stream> {
    let (mut head, mut input) = look_ahead(input)?;
    if is_gzip(&head) {
        (head, input) = look_ahead(Box::new(Inflater(Some(GzDecoder::new(BufReader::with_capacity(
            CHUNK_BYTES,
            input,
        ))))))?;
    }
    Ok(match foreign_encoding(&head, declared) {
        None => input,
        Some(encoding) => Box::new(Transcoder {
            input,
            decoder: Some(encoding.new_decoder_without_bom_handling()),
            grows,
            text: Cursor::default(),
        }),
    })
}

/// The first bytes, and the whole input again. One short line on a pipe is not kept waiting for more.
fn look_ahead(mut input: Stream) -> io::Result<(Vec<u8>, Stream)> {
    let (mut first, mut length) = (vec![0; CHUNK_BYTES], 0);
    while length < TELLING_BYTES && !first[..length].contains(&b'\n') {
        match input.read(&mut first[length..]) {
            Ok(0) => break,
            Ok(count) => length += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    first.truncate(length);
    Ok((first[..length.min(TELLING_BYTES)].to_vec(), Box::new(Cursor::new(first).chain(input))))
}

/// It reads one gzip member after another, and is empty after the last.
struct Inflater(Option<GzDecoder<BufReader<Stream>>>);

impl Inflater {
    fn inflate(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(out)?;
            if count > 0 || out.is_empty() {
                return Ok(count);
            }
            let has_more = skip_padding(member.get_mut())?;
            self.0 = self.0.take().filter(|_| has_more).map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}

/// Tapes and block devices fill a file up with zeros. Says whether anything follows them.
fn skip_padding(input: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = input.fill_buf()?;
        match bytes.iter().take_while(|byte| **byte == 0).count() {
            0 => return Ok(!bytes.is_empty()),
            zeros => input.consume(zeros),
        }
    }
}

impl Read for Inflater {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.inflate(out).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => io::Error::new(ErrorKind::InvalidData, "its gzip data is cut short"),
            ErrorKind::InvalidInput | ErrorKind::InvalidData => {
                io::Error::new(ErrorKind::InvalidData, format!("its gzip data is damaged ({error})"))
            }
            _ => error,
        })
    }
}

struct Transcoder {
    input: Stream,
    /// Gone once the input has ended.
    decoder: Option<Decoder>,
    grows: bool,
    text: Cursor<Vec<u8>>,
}

impl Read for Transcoder {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.text.read(out)?;
            let Some(decoder) = self.decoder.as_mut().filter(|_| count == 0 && !out.is_empty()) else {
                return Ok(count);
            };
            let mut chunk = vec![0; CHUNK_BYTES];
            let length = self.input.read(&mut chunk)?;
            if length == 0 && self.grows {
                return Ok(0);
            }
            self.text = Cursor::new(transcode(decoder, &chunk[..length]));
            self.decoder.take_if(|_| length == 0);
        }
    }
}

/// No bytes stand for the end.
fn transcode(decoder: &mut Decoder, mut bytes: &[u8]) -> Vec<u8> {
    let (mut text, mut piece, is_last) = (Vec::new(), vec![0; CHUNK_BYTES], bytes.is_empty());
    loop {
        let (result, read, written) = decoder.decode_to_utf8_without_replacement(bytes, &mut piece, is_last);
        text.extend_from_slice(&piece[..written]);
        bytes = &bytes[read..];
        match result {
            DecoderResult::InputEmpty => return text,
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(..) => text.push(MALFORMED),
        }
    }
}
