//! An AVI file of JPEG frames, which is whole after each one that is added.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use garua_record::ImageShape;

const HEADER_BYTES: u32 = 224;
const FRAME: &[u8; 4] = b"00dc";
/// The flags that say that the file has an index, and that a frame stands by itself.
const HAS_INDEX: u32 = 0x10;
const KEY_FRAME: u32 = 0x10;
const USUAL_SPACING: u32 = 40_000;

pub(super) struct Avi {
    file: File,
    pub(super) shape: ImageShape,
    /// Of its first frame and its last, in microseconds.
    pub(super) times: [i64; 2],
    /// Those of the frames, with their headers.
    pub(super) bytes: u32,
    pub(super) frames: u32,
    index: Vec<u8>,
}

fn words<const COUNT: usize>(words: [u32; COUNT]) -> Vec<u8> {
    words.map(u32::to_le_bytes).concat()
}

fn chunk(name: &[u8; 4], parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [name, &words([content.len() as u32])[..], &content, &[0][..content.len() % 2]].concat()
}

impl Avi {
    pub(super) fn new(file: File, shape: ImageShape, time: i64) -> Self {
        Self { file, shape, times: [time; 2], bytes: 0, frames: 0, index: Vec::new() }
    }

    /// The frame takes the index's place, and the index follows it.
    pub(super) fn add(&mut self, jpeg: &[u8], time: i64) -> io::Result<()> {
        let (frame, start) = (chunk(FRAME, &[jpeg]), HEADER_BYTES + self.bytes);
        self.index.extend([FRAME, &words([KEY_FRAME, 4 + self.bytes, jpeg.len() as u32])[..]].concat());
        (self.bytes, self.frames, self.times[1]) = (self.bytes + frame.len() as u32, self.frames + 1, time);
        self.file.write_all_at(&[frame, chunk(b"idx1", &[&self.index])].concat(), start.into())?;
        self.file.write_all_at(&self.header(), 0)
    }

    fn header(&self) -> Vec<u8> {
        let (width, height, frames) = (self.shape.width as u32, self.shape.height as u32, self.frames);
        let spacing = self.times[1].abs_diff(self.times[0]).checked_div((frames - 1).into());
        let spacing =
            spacing.and_then(|it| u32::try_from(it).ok()).filter(|it| *it > 0).unwrap_or(USUAL_SPACING);
        let main = words([spacing, 0, 0, HAS_INDEX, frames, 0, 1, 0, width, height, 0, 0, 0, 0]);
        let stream = words([0, 0, 0, spacing, 1_000_000, 0, frames, 0, u32::MAX, 0, 0, height << 16 | width]);
        let format = [
            &words([40, width, height, 24 << 16 | 1])[..],
            b"MJPG",
            &words([3 * width * height, 0, 0, 0, 0]),
        ];
        let stream =
            chunk(b"LIST", &[b"strl", &chunk(b"strh", &[b"vidsMJPG", &stream]), &chunk(b"strf", &format)]);
        let headers = chunk(b"LIST", &[b"hdrl", &chunk(b"avih", &[&main]), &stream]);
        let length = words([HEADER_BYTES + self.bytes + self.index.len() as u32]);
        [&b"RIFF"[..], &length, b"AVI ", &headers, b"LIST", &words([4 + self.bytes]), b"movi"].concat()
    }
}
