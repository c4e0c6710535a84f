//! A recording that ffmpeg decodes. Its cursor is the number of a frame.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use garua_record::Image;
use garua_stage::StageError;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::ffmpeg::{Decoder, Stop, TELL_TIMES};
use super::{Frames, Next, failure};

/// No playlists, since those could name files that the node does not allow.
const CONTAINERS: &str =
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,nut,ivf,gif,h264,hevc,m4v,dhav";
const PATIENCE: Duration = Duration::from_secs(60);
const WAITING_FRAMES: usize = 2;

pub(super) struct Compressed {
    path: PathBuf,
    /// From the first read on.
    news: Option<Receiver<News>>,
    stop: Stop,
    fps: Option<f64>,
    time: Option<i64>,
    /// An estimate, until the end.
    length: u64,
}

enum News {
    Opened {
        fps: Option<f64>,
        duration_s: Option<f64>,
    },
    /// With its time.
    Frame(Result<Image, String>, Option<i64>),
    Unreadable(io::Error),
}

impl Compressed {
    pub(super) fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            news: None,
            stop: Stop::default(),
            fps: None,
            time: None,
            length: u64::MAX,
        }
    }

    /// As [`Self::new`], provided that ffmpeg gives a first frame.
    pub(super) fn try_out(path: &Path) -> io::Result<Self> {
        start(path, &Stop::default()).map(|_| Self::new(path))
    }
}

fn start(path: &Path, stop: &Stop) -> io::Result<Decoder> {
    // ffmpeg goes by the name, whose ending helps it to tell the format.
    garua_stage::real_path::read(path)?;
    let mut file = OsString::from("file:");
    file.push(path);
    let options = ["-protocol_whitelist", "file", "-format_whitelist", CONTAINERS, "-i"].map(OsString::from);
    let arguments = [&options[..], &[file], &TELL_TIMES.map(OsString::from)].concat();
    Decoder::start(&arguments, PATIENCE, stop).map_err(|error| match error.to_string() {
        cause if cause.ends_with("Invalid argument") => {
            io::Error::other("it is no video in a format that is read; a playlist is not")
        }
        _ => error,
    })
}

/// Seeking is not exact, so the frames before `cursor` are decoded too. `None` if nobody listens any more.
fn decode(path: &Path, cursor: u64, stop: &Stop, news: &Sender<News>) -> Option<()> {
    let tell = |it| news.blocking_send(it).ok();
    let mut decoder = start(path, stop).map_err(|error| tell(News::Unreadable(error))).ok()?;
    tell(News::Opened { fps: decoder.header.fps, duration_s: decoder.log().duration_s })?;
    for number in 0.. {
        let trouble = match decoder.advance() {
            Ok(true) if number < cursor => continue,
            Ok(true) => {
                tell(News::Frame(decoder.frame(), decoder.time))?;
                continue;
            }
            Ok(false) if decoder.log().errors == 0 => break,
            Ok(false) => format!(
                "is damaged, so frames may be patched or missing; ffmpeg says: {}",
                decoder.log().last_error
            ),
            Err(error) => format!("cannot be read to its end: {error}"),
        };
        if number >= cursor {
            tell(News::Frame(Err(format!("{} {trouble}", path.display())), None))?;
        }
        break;
    }
    Some(())
}

impl Frames for Compressed {
    fn poll_read(&mut self, task: &mut Context<'_>, cursor: &mut u64) -> Next {
        let news = match &mut self.news {
            Some(news) => news,
            empty => {
                let ((sender, news), path, stop, cursor) =
                    (mpsc::channel(WAITING_FRAMES), self.path.clone(), self.stop.clone(), *cursor);
                (std::thread::Builder::new()
                    .name("video".into())
                    .spawn(move || decode(&path, cursor, &stop, &sender)))
                .map_err(|error| StageError(format!("cannot start a thread: {error}")))?;
                empty.insert(news)
            }
        };
        loop {
            match ready!(news.poll_recv(task)) {
                Some(News::Opened { fps, duration_s }) => {
                    self.length =
                        fps.zip(duration_s).map_or(u64::MAX, |(fps, seconds)| (fps * seconds) as u64);
                    self.fps = fps;
                }
                Some(News::Frame(frame, time)) => {
                    self.time = time;
                    (*cursor, self.length) = (*cursor + 1, self.length.max(*cursor + 2));
                    return Poll::Ready(Ok(Some(frame)));
                }
                Some(News::Unreadable(error)) => return Poll::Ready(Err(failure(&self.path, &error))),
                None => {
                    (self.length, self.news) = (*cursor, None);
                    return Poll::Ready(Ok(None));
                }
            }
        }
    }

    fn length(&self) -> Option<u64> {
        Some(self.length)
    }

    fn time(&self) -> Option<i64> {
        self.time
    }

    fn fps(&self) -> Option<f64> {
        self.fps
    }
}

impl Drop for Compressed {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
