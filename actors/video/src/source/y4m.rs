//! YUV4MPEG2: a header line, and then for each frame a line and its planes, uncompressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::task::{Context, Poll};

use fearless_simd::{Level, dispatch};
use garua_record::suggest::quote;
use garua_record::{Image, ImageShape, Raster};

use super::{Frames, Next, failure};

pub(super) const MAGIC: &str = "YUV4MPEG2 ";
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

pub(super) struct Header {
    pub(super) shape: ImageShape,
    /// How many pixels across and down share a sample of colour.
    subsampling: (usize, usize),
    is_full_range: bool,
    pub(super) fps: Option<f64>,
}

impl Y4m {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let mut file = BufReader::new(garua_stage::real_path::read(path)?);
        let (header, start) = (Header::read(&mut file)?, file.stream_position()?);
        let length = file.get_ref().metadata()?.len().saturating_sub(start);
        Ok(Self { path: path.to_owned(), file, header, start, length })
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

impl Frames for Y4m {
    fn poll_read(&mut self, _: &mut Context<'_>, cursor: &mut u64) -> Next {
        Poll::Ready(self.read_frame(cursor).map_err(|error| failure(&self.path, &error)))
    }

    fn length(&self) -> Option<u64> {
        Some(self.length)
    }

    fn fps(&self) -> Option<f64> {
        self.header.fps
    }
}

fn read_line(file: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    file.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    Ok(line)
}

impl Header {
    pub(super) fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        Self::parse(&String::from_utf8_lossy(&read_line(stream)?)).map_err(io::Error::other)
    }

    /// Of the next frame of a stream that has no damage.
    pub(super) fn read_planes(&self, stream: &mut impl BufRead, planes: &mut Vec<u8>) -> io::Result<()> {
        planes.resize(self.frame_bytes(), 0);
        read_line(stream).and_then(|_| stream.read_exact(planes))
    }

    fn parse(line: &str) -> Result<Self, String> {
        const CONVERT: &str = "convert it with `ffmpeg -i FILE -pix_fmt yuv420p OUT.y4m`";
        let words = line.strip_prefix(MAGIC).and_then(|rest| rest.strip_suffix('\n'));
        let words = words.ok_or("it has no whole Y4M header")?;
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
                .checked()
                .map_err(|cause| format!("{cause}; use a smaller copy, or the camera's second stream"))?,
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

    pub(super) fn convert(&self, planes: &[u8]) -> Result<Image, String> {
        let mut pixels = vec![0; self.shape.bytes()];
        dispatch!(Level::new(), _simd => self.convert_into(planes, &mut pixels));
        Raster::new(self.shape, pixels).map(Image::Raster)
    }

    /// By BT.601, since the format names no matrix. It is inlined, to be vectorised for each level.
    #[inline(always)]
    fn convert_into(&self, planes: &[u8], pixels: &mut [u8]) {
        let (black, luma_scale, colour_scale) =
            if self.is_full_range { (0, 1.0, 1.0) } else { (16, 255.0 / 219.0, 255.0 / 224.0) };
        // In 65,536ths.
        let [luma_scale, red_by_red, green_by_blue, green_by_red, blue_by_blue] =
            [luma_scale / colour_scale, 1.402, -0.344_136, -0.714_136, 1.772]
                .map(|it| (it * colour_scale * 65_536.0) as i32);
        let level = |luma: u8, tint: i32| {
            (((i32::from(luma) - black) * luma_scale + tint + 32_768) >> 16).clamp(0, 255) as u8
        };
        let (width, (lumas, colours)) = (self.shape.width, planes.split_at(self.shape.pixels()));
        if !self.shape.has_colour {
            return pixels.iter_mut().zip(lumas).for_each(|(pixel, luma)| *pixel = level(*luma, 0));
        }
        let (blues, reds) = colours.split_at(colours.len() / 2);
        let mut tints = [(); 3].map(|()| vec![0; width + 1]);
        for (y, (row, lumas)) in pixels.chunks_exact_mut(3 * width).zip(lumas.chunks_exact(width)).enumerate()
        {
            if y % self.subsampling.1 == 0 {
                let first = y / self.subsampling.1 * self.colour_width();
                let factors = [(0, red_by_red), (green_by_blue, green_by_red), (blue_by_blue, 0)];
                for (tints, (by_blue, by_red)) in tints.iter_mut().zip(factors) {
                    let samples = blues[first..].iter().zip(&reds[first..]);
                    let row = samples.map(|(blue, red)| {
                        by_blue * (i32::from(*blue) - 128) + by_red * (i32::from(*red) - 128)
                    });
                    match self.subsampling.0 {
                        1 => tints.iter_mut().zip(row).for_each(|(own, tint)| *own = tint),
                        _ => tints
                            .as_chunks_mut()
                            .0
                            .iter_mut()
                            .zip(row)
                            .for_each(|(two, tint)| *two = [tint; 2]),
                    }
                }
            }
            let tints = tints[0].iter().zip(&tints[1]).zip(&tints[2]);
            for ((pixel, luma), ((red, green), blue)) in
                row.as_chunks_mut().0.iter_mut().zip(lumas).zip(tints)
            {
                *pixel = [level(*luma, *red), level(*luma, *green), level(*luma, *blue)];
            }
        }
    }
}
