//! A file's text as UTF-8, by offset, however the file stores it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;

use encoding_rs::Encoding;

use crate::unpacking::{Stream, TELLING_BYTES, foreign_encoding, is_gzip, unpack};

/// A packed file is known again by this many of its first bytes.
const STORED_HEAD_BYTES: usize = 1024;

pub(super) struct Content {
    pub(super) file: File,
    packed: Option<Packed>,
}

/// Text that can only be decoded forwards. Going back beyond the latest read starts anew.
struct Packed {
    encoding: Option<&'static Encoding>,
    grows: bool,
    stored_head: Vec<u8>,
    stream: Option<Stream>,
    /// The text from `held_from` to where the stream stands.
    held: Vec<u8>,
    held_from: u64,
}

impl Content {
    pub(super) fn open(path: &Path, encoding: Option<&'static Encoding>, grows: bool) -> io::Result<Self> {
        let file = garua_stage::real_path::read(path)?;
        let stored_head = stored_head(&file, STORED_HEAD_BYTES)?;
        let telling = &stored_head[..stored_head.len().min(TELLING_BYTES)];
        let is_packed = is_gzip(telling) || foreign_encoding(telling, encoding).is_some();
        let packed = Packed { encoding, grows, stored_head, stream: None, held: Vec::new(), held_from: 0 };
        Ok(Self { file, packed: is_packed.then_some(packed) })
    }

    pub(super) fn is_packed(&self) -> bool {
        self.packed.is_some()
    }

    pub(super) fn is_gzip(&self) -> bool {
        self.packed.as_ref().is_some_and(|packed| is_gzip(&packed.stored_head))
    }

    /// Reads less than fills `bytes` only at the end.
    pub(super) fn read_at(&mut self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        let Some(packed) = &mut self.packed else { return read_fully(&self.file, bytes, offset) };
        packed.read_at(&self.file, bytes, offset).inspect_err(|_| packed.stream = None)
    }

    pub(super) fn read(&mut self, offset: u64, max_bytes: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; max_bytes];
        let length = self.read_at(&mut bytes, offset)?;
        bytes.truncate(length);
        bytes.shrink_to_fit();
        Ok(bytes)
    }

    /// About how much of the file as it is stored lies before `offset`, which was read last.
    pub(super) fn stored_offset(&self, offset: u64) -> u64 {
        if self.is_packed() { (&self.file).stream_position().unwrap_or(0) } else { offset }
    }

    /// Whether a packed file was cut short or written anew since it was opened. Nothing is decoded to tell.
    pub(super) fn is_rewritten(&self) -> io::Result<bool> {
        let Some(Packed { stored_head: before, .. }) = &self.packed else { return Ok(false) };
        Ok(self.file.metadata()?.len() < self.stored_offset(0)
            || stored_head(&self.file, before.len())? != *before)
    }
}

impl Packed {
    fn read_at(&mut self, mut file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        let stream = match &mut self.stream {
            Some(stream) if offset >= self.held_from => stream,
            stream => {
                file.rewind()?;
                (self.held, self.held_from) = (Vec::new(), 0);
                stream.insert(unpack(Box::new(file.try_clone()?), self.encoding, self.grows)?)
            }
        };
        let passed = (offset - self.held_from).min(self.held.len() as u64);
        self.held.drain(..passed as usize);
        self.held_from += passed;
        self.held_from += io::copy(&mut stream.take(offset - self.held_from), &mut io::sink())?;
        if self.held_from < offset {
            return Ok(0);
        }
        stream.take(bytes.len().saturating_sub(self.held.len()) as u64).read_to_end(&mut self.held)?;
        let length = bytes.len().min(self.held.len());
        bytes[..length].copy_from_slice(&self.held[..length]);
        Ok(length)
    }
}

fn stored_head(file: &File, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut head = vec![0; max_bytes];
    let length = read_fully(file, &mut head, 0)?;
    head.truncate(length);
    Ok(head)
}

fn read_fully(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    let mut length = 0;
    while length < bytes.len() {
        match file.read_at(&mut bytes[length..], offset + length as u64) {
            Ok(0) => break,
            Ok(count) => length += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(length)
}
