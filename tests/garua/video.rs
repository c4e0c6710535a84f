//! Recordings in, masks out.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::harness::{Cluster, Scratch, field, public_data};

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

#[test]
fn y4m_is_converted_and_a_bad_frame_is_rejected_alone() {
    let red_beside_grey = [&[81, 81, 126][..], &[90, 128], &[240, 128]].concat();
    let lines: [&[u8]; 3] = [b"FRAME\n", b"FRXME\n", b"FRAME Ip\n"];
    let mut file = b"YUV4MPEG2 W3 H1 F5:2 Ip C420jpeg\n".to_vec();
    lines.iter().for_each(|line| file.extend([line, &red_beside_grey[..]].concat()));
    file.extend(b"FRAME\nab");
    let scratch = Scratch::new();
    let finished = scratch.write("in.y4m", file).run(&copying("in.y4m"));
    finished.expect(0, &["cam:2", "does not begin with `FRAME`", "cut short, at 2 of 7 bytes"]);
    assert_eq!(
        finished.rows()[1],
        json!({"camera": "cam", "n": 2, "ts": "1970-01-01T00:00:00.800Z", "frame": "3x1 colour image"})
    );
    assert_eq!(pixels(&scratch.path("copies/cam-000000003.png")), [254, 0, 0, 254, 0, 0, 128, 128, 128]);
}

#[test]
fn a_folder_may_have_notes_corrupt_frames_and_a_change_of_resolution() {
    let scratch = Scratch::new();
    let still = |y4m: &[u8]| {
        scratch.write("in.y4m", y4m).run(&copying("in.y4m")).expect(0, &[]);
        fs::read(scratch.path("copies/cam-000000001.png")).unwrap()
    };
    let (large, small) = (still(&crossing(1)), still(b"YUV4MPEG2 W1 H1 C444\nFRAME\nabc"));
    scratch.write("in/1.png", &large).write("in/2.png", &large[..80]).write("in/3.jpg", b"\xff\xd8\xff");
    scratch.write("in/10.PNG", &small).write("in/notes.txt", "the gate");
    scratch.run(&plan("path = 'in'", "device = 'cpu'")).expect(0, &["2.png", "3.jpg"]);
    assert_eq!(Vec::from_iter(files(&scratch.path("clean")).iter().map(|it| pixels(it).len())), [660, 1]);
}

#[test]
fn a_model_moves_and_is_restored_in_mid_stream() {
    let (alone, mut cluster) = (Scratch::new(), Cluster::start(&["a", "b", "c"]));
    alone.write("in.y4m", crossing(3000)).run(&plan("path = 'in.y4m'", "device = 'auto'")).expect(0, &[]);
    cluster.scratch.write("in.y4m", crossing(3000));
    let plan = plan("path = 'in.y4m', rate = 20, start_on = 'a'", "start_on = 'b'");
    cluster.apply("p", &format!("adapt = false\n{plan}"));
    for (stage, node) in [("moving", "c"), ("cam", "b")] {
        cluster.wait_for_progress("p", "moving", 0);
        cluster.move_to("p", stage, 0, node);
    }
    cluster.restart_node("c", "--listen 127.0.0.1:0 --allow-path .");
    cluster.wait_for_nodes();
    cluster.wait_for_progress("p", "moving", 0);
    cluster.run_out("p", "cam");
    // A killed node may leave a hidden file that it had not finished.
    let masks = |scratch: &Scratch| {
        let files = files(&scratch.path("masks")).into_iter().filter(|it| it.extension().is_some());
        Vec::from_iter(files.map(|file| fs::read(file).unwrap()))
    };
    assert_eq!(masks(&alone).len(), 3000);
    assert!(masks(&cluster.scratch) == masks(&alone));
}

#[test]
fn images_are_refused_where_they_have_no_meaning() {
    let scratch = Scratch::new();
    scratch
        .write("in.y4m", crossing(1))
        .write("in.mp4", "....ftyp")
        .write("huge.y4m", "YUV4MPEG2 W99999 H99999\n");
    let check = |path: &str, keys: &str, cause: &str| {
        let plan = format!("{}operators.x = {{ inputs = ['cam'], {keys} }}", copying(path));
        scratch.run(&plan).expect(2, &[cause]);
    };
    for (keys, cause) in [
        ("type = 'filter', where = 'frame = frame'", "no expression takes"),
        ("type = 'running', key = ['frame'], aggregate = { c = 'count(*)' }", "cannot be a key"),
        ("type = 'background', field = 'n'", "has no image `n`"),
        ("type = 'background', device = 'gpu'", "cannot use a GPU"),
        ("type = 'morphology'", "has no image `mask`"),
        ("type = 'morphology', field = 'frame', open = 4", "not an odd number"),
    ] {
        check("in.y4m", keys, cause);
    }
    check("in.mp4", "type = 'background'", "convert it with `ffmpeg");
    check("huge.y4m", "type = 'background'", "99999x99999 is not from 1");
}

#[test]
fn records_with_frames_pass_through_ordinary_stages() {
    let plan = r#"
        sources.cam = { type = "video", path = "in.y4m", time = { field = "ts" } }
        operators.some = { type = "filter", inputs = ["cam"], where = "n % 2 = 0", parallelism = 2 }
        operators.named = { type = "map", inputs = ["some"], set = { half = "n / 2" }, drop = ["n"] }
        operators.counts = { type = "window", inputs = ["named"], key = ["camera"], size = "2s", aggregate = { c = "count(*)" } }
        sinks.out = { type = "stdout", inputs = ["counts"] }
    "#;
    let finished = Scratch::new().write("in.y4m", crossing(30)).run(plan);
    assert_eq!(field(&finished.expect(0, &[]).rows(), "c"), json!([10, 5]));
}

#[test]
fn masks_on_the_highway_are_as_good_as_published() {
    let Some(data) = public_data().map(|data| data.join("video/cdnet_highway")) else { return };
    let truths = Vec::from_iter(files(&data.join("groundtruth")).iter().map(|file| pixels(file)));
    let f_measure = |follows: bool, folder: &str| {
        let scratch = Scratch::new();
        let source = format!("path = {:?}", data.join("input"));
        scratch.run(&plan(&source, &format!("follow_exposure = {follows}"))).expect(0, &[]);
        let (mut hits, mut errors) = (0, 0);
        for (file, truth) in files(&scratch.path(folder)).iter().rev().zip(truths.iter().rev()) {
            let mask = pixels(file);
            for (found, truth) in mask.iter().zip(truth.iter().step_by(truth.len() / mask.len())) {
                match (found, truth) {
                    (255, 255) => hits += 2,
                    (255, 0 | 50) | (_, 255) => errors += 1,
                    _ => {}
                }
            }
        }
        f64::from(hits) / f64::from(hits + errors)
    };
    let (plain, best) = (f_measure(false, "masks"), f_measure(true, "clean"));
    println!("F-measure: {plain:.3} plain, {best:.3} following the exposure and cleaned");
    assert!((plain - 0.583).abs() <= 0.01 && best >= 0.9);
}
