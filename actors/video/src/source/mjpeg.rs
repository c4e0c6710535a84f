//! A recording that is JPEG frames one after another, with anything between them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::task::{Context, Poll};

use garua_record::Image;

use super::{Frames, MAX_FILE_BYTES, Next, failure};
use crate::jpeg;

const MARKER: u8 = 0xff;
const BEGINNING: u8 = 0xd8;
const END: u8 = 0xd9;

pub(super) struct Mjpeg {
    path: PathBuf,
    file: BufReader<File>,
    length: u64,
}

impl Mjpeg {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = garua_stage::real_path::read(path)?;
        Ok(Self { path: path.to_owned(), length: file.metadata()?.len(), file: BufReader::new(file) })
    }

    fn read_frame(&mut self, cursor: &mut u64) -> io::Result<Option<Result<Image, String>>> {
        self.file.seek(SeekFrom::Start(*cursor))?;
        let (mut file, mut bytes, mut start) = ((&mut self.file).take(MAX_FILE_BYTES), Vec::new(), None);
        while file.read_until(MARKER, &mut bytes)? > 0 {
            let Some(&code) = file.fill_buf()?.first() else { break };
            match (code, start) {
                (BEGINNING, None) => start = Some(bytes.len() - 1),
                (BEGINNING, Some(_)) => {
                    *cursor += bytes.len() as u64 - 1;
                    return Ok(Some(Err("the frame is cut short".to_owned())));
                }
                (END, Some(start)) => {
                    bytes.push(END);
                    *cursor += bytes.len() as u64;
                    return Ok(Some(jpeg::wrap(bytes.split_off(start))));
                }
                // These have a length, and may hold anything: a thumbnail, say.
                (0xc0..=0xcf | 0xda..=0xfe, Some(_)) => {
                    if (&mut file).take(3).read_to_end(&mut bytes)? == 3
                        && let Some(length) = bytes.last_chunk().map(|length| u16::from_be_bytes(*length))
                    {
                        (&mut file).take(length.saturating_sub(2).into()).read_to_end(&mut bytes)?;
                    }
                }
                _ => {}
            }
        }
        *cursor += bytes.len() as u64;
        Ok(match file.limit() {
            0 => Some(Err(format!("no frame ends within the limit of {MAX_FILE_BYTES} bytes"))),
            _ => start.map(|_| Err("the frame is cut short".to_owned())),
        })
    }
}

impl Frames for Mjpeg {
    fn poll_read(&mut self, _: &mut Context<'_>, cursor: &mut u64) -> Next {
        Poll::Ready(self.read_frame(cursor).map_err(|error| failure(&self.path, &error)))
    }

    fn length(&self) -> Option<u64> {
        Some(self.length)
    }
}
