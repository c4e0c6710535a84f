//! YUV4MPEG2: a header line, and then for each frame a line and its planes, uncompressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use garua_record::suggest::quote;
use garua_record::{Image, ImageShape};
use garua_stage::StageError;

use super::Recording;

const MAX_LINE_BYTES: u64 = 1024;
const FRAME_LINE: &[u8] = b"FRAME\n";

pub(super) struct Y4m {
    path: PathBuf,
    file: BufReader<File>,
    header: Header,
    /// Where the frames begin, and how many bytes they have.
    start: u64,
    length: u64,
}

struct Header {
    shape: ImageShape,
    /// How many pixels across and down share a sample of colour.
    subsampling: (usize, usize),
    is_full_range: bool,
    fps: Option<f64>,
}

impl Y4m {
    pub(super) fn open(path: &Path) -> Result<Self, StageError> {
        let open = || {
            let mut file = BufReader::new(File::open(path)?);
            let line = read_line(&mut file)?;
            let header = Header::parse(&String::from_utf8_lossy(&line)).map_err(io::Error::other)?;
            let start = line.len() as u64;
            let length = file.get_ref().metadata()?.len().saturating_sub(start);
            Ok(Self { path: path.to_owned(), file, header, start, length })
        };
        open().map_err(|error| failure(path, &error))
    }

    fn read_frame(&mut self, cursor: &mut u64) -> io::Result<Option<Result<Image, String>>> {
        self.file.seek(SeekFrom::Start(self.start.saturating_add(*cursor)))?;
        let (line, size) = (read_line(&mut self.file)?, self.header.frame_bytes());
        if line.is_empty() {
            return Ok(None);
        }
        if !line.starts_with(b"FRAME") {
            // Frames are of one size, so the next may well be where it should.
            *cursor += (FRAME_LINE.len() + size) as u64;
            return Ok(Some(Err("the frame does not begin with `FRAME`".to_owned())));
        }
        let mut planes = Vec::with_capacity(size);
        let found = self.file.by_ref().take(size as u64).read_to_end(&mut planes)?;
        *cursor += (line.len() + found) as u64;
        Ok(Some(match found == size {
            true => self.header.convert(&planes),
            false => Err(format!("the frame is cut short, at {found} of {size} bytes")),
        }))
    }
}

impl Recording for Y4m {
    fn read(&mut self, cursor: &mut u64) -> Result<Option<Result<Image, String>>, StageError> {
        self.read_frame(cursor).map_err(|error| failure(&self.path, &error))
    }

    fn length(&self) -> u64 {
        self.length
    }

    fn fps(&self) -> Option<f64> {
        self.header.fps
    }
}

fn failure(path: &Path, error: &io::Error) -> StageError {
    StageError(format!("cannot read {}: {error}", path.display()))
}

fn read_line(file: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    file.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    Ok(line)
}

impl Header {
    fn parse(line: &str) -> Result<Self, String> {
        const CONVERT: &str = "convert it with `ffmpeg -i FILE -pix_fmt yuv420p OUT.y4m`";
        let words = line.strip_prefix("YUV4MPEG2 ").and_then(|rest| rest.strip_suffix('\n'));
        let words = words.ok_or_else(|| format!("it is not Y4M, JPEG or PNG; {CONVERT}"))?;
        let value = |tag: &str| words.split(' ').find_map(|word| word.strip_prefix(tag));
        let size = |tag| {
            value(tag).and_then(|text| text.parse().ok()).ok_or(format!("its header has no number `{tag}`"))
        };
        let colours = value("C").unwrap_or("420");
        let subsampling = match colours {
            "420" | "420jpeg" | "420mpeg2" | "420paldv" => (2, 2),
            "422" => (2, 1),
            "444" | "mono" => (1, 1),
            other => return Err(format!("its colours are {}; {CONVERT}", quote(other))),
        };
        let ratio = |(frames, seconds): (&str, &str)| {
            Some(frames.parse::<f64>().ok()? / seconds.parse::<f64>().ok()?)
        };
        Ok(Self {
            shape: ImageShape { width: size("W")?, height: size("H")?, has_colour: colours != "mono" }
                .checked()?,
            subsampling,
            is_full_range: value("XCOLORRANGE=").map_or(colours == "mono", |range| range == "FULL"),
            fps: value("F").and_then(|text| text.split_once(':')).and_then(ratio),
        })
    }

    fn colour_width(&self) -> usize {
        self.shape.width.div_ceil(self.subsampling.0)
    }

    fn frame_bytes(&self) -> usize {
        let colour_plane = self.colour_width() * self.shape.height.div_ceil(self.subsampling.1);
        self.shape.pixels() + (self.shape.channels() - 1) * colour_plane
    }

    /// By BT.601, since the format names no matrix.
    fn convert(&self, planes: &[u8]) -> Result<Image, String> {
        let (black, luma_scale, colour_scale) =
            if self.is_full_range { (0.0, 1.0, 1.0) } else { (16.0, 255.0 / 219.0, 255.0 / 224.0) };
        let brightness = |luma: &u8| (f32::from(*luma) - black) * luma_scale + 0.5;
        let (lumas, colours) = planes.split_at(self.shape.pixels());
        if !self.shape.has_colour {
            return Image::new(self.shape, Vec::from_iter(lumas.iter().map(|luma| brightness(luma) as u8)));
        }
        let (blues, reds) = colours.split_at(colours.len() / 2);
        let mut pixels = Vec::with_capacity(self.shape.bytes());
        for (y, row) in lumas.chunks(self.shape.width).enumerate() {
            let first = y / self.subsampling.1 * self.colour_width();
            for (at, sharing) in (first..).zip(row.chunks(self.subsampling.0)) {
                let [blue, red] = [blues, reds].map(|plane| (f32::from(plane[at]) - 128.0) * colour_scale);
                let offsets = [1.402 * red, -0.344_136 * blue - 0.714_136 * red, 1.772 * blue];
                pixels.extend(
                    sharing.iter().flat_map(|luma| offsets.map(|offset| (brightness(luma) + offset) as u8)),
                );
            }
        }
        Image::new(self.shape, pixels)
    }
}
