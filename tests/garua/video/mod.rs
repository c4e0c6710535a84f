//! Video plans, and what their tests share.

mod analysis;
mod cameras;
mod masks;
mod recordings;
mod switching;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::harness::{Process, Scratch};

/// `masks` has the background's masks, and `clean` those after morphology.
fn plan(source: &str, background: &str) -> String {
    format!(
        r#"
        sources.cam = {{ type = "video", {source} }}
        operators.moving = {{ type = "background", inputs = ["cam"], {background} }}
        operators.tidy = {{ type = "morphology", inputs = ["moving"], median = 5, close = 7 }}
        sinks.masks = {{ type = "images", inputs = ["moving"], field = "mask", path = "masks" }}
        sinks.clean = {{ type = "images", inputs = ["tidy"], field = "mask", path = "clean" }}
        "#
    )
}

fn copying(path: &str) -> String {
    format!(
        r#"
        sources.cam = {{ type = "video", path = "{path}" }}
        sinks.copies = {{ type = "images", inputs = ["cam"], path = "copies" }}
        sinks.out = {{ type = "stdout", inputs = ["cam"] }}
        "#
    )
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    files.sort();
    files
}

fn pixels(file: &Path) -> Vec<u8> {
    let mut decoder = png::Decoder::new(std::io::Cursor::new(fs::read(file).unwrap()));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let mut reader = decoder.read_info().unwrap();
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    reader.next_frame(&mut pixels).unwrap();
    pixels
}

/// A light square that crosses a noisy scene.
fn crossing(frames: usize) -> Vec<u8> {
    let mut file = b"YUV4MPEG2 W33 H20 F10:1 Cmono\n".to_vec();
    for frame in 0..frames {
        file.extend(b"FRAME\n");
        file.extend((0..33 * 20).map(|at| match (at % 33 + frame) % 200 < 8 {
            true => 240,
            false => (60 + at % 50 + (at * 7 + frame * frame) % 11) as u8,
        }));
    }
    file
}

fn ffmpeg_command(scratch: &Scratch, arguments: &str) -> Command {
    let mut command = Command::new("ffmpeg");
    command.args(["-y", "-loglevel", "error"]).args(arguments.split_whitespace());
    command.current_dir(scratch.path("")).stdin(Stdio::null());
    command
}

#[track_caller]
fn ffmpeg(scratch: &Scratch, arguments: &str) {
    assert_eq!(Process::start(ffmpeg_command(scratch, arguments)).wait().expect(0, &[]).stderr, "");
}
