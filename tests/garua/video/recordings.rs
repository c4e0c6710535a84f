//! Recordings in each format, whole and damaged.

use std::fs;

use serde_json::json;

use super::{copying, crossing, ffmpeg, files, pixels, plan};
use crate::harness::{Cluster, Process, Scratch, field, wait_for, wait_until};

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
fn mjpeg_needs_no_ffmpeg_and_a_frame_that_is_cut_short_is_rejected_alone() {
    let scratch = Scratch::new();
    ffmpeg(&scratch, "-f lavfi -i testsrc=size=65x33 -frames:v 1 one.jpg");
    let frame = fs::read(scratch.path("one.jpg")).unwrap();
    // A comment that looks like a whole frame, as a thumbnail does.
    let commented = [&frame[..2], b"\xff\xfe\x00\x06\xff\xd8\xff\xd9", &frame[2..]].concat();
    let parts: [&[u8]; 5] =
        [b"--part\r\n\r\n", &commented, &frame[..frame.len() - 100], &frame, &frame[..300]];
    scratch.write("in.mjpeg", parts.concat()).write("in.mp4", "....ftyp");
    let bare = |path| {
        let mut command = scratch.write("p.toml", copying(path)).command("run p.toml");
        command.env("PATH", "");
        Process::start(command).wait()
    };
    assert_eq!(
        field(&bare("in.mjpeg").expect(0, &["cam:2", "cam:4", "cut short"]).rows(), "n"),
        json!([0, 2])
    );
    bare("in.mp4").expect(2, &["need `ffmpeg`, which is not on the PATH"]);
}

#[test]
fn a_compressed_file_gives_the_frames_that_ffmpeg_does_even_across_a_move() {
    let (alone, cluster) = (Scratch::new(), Cluster::start(&["a", "b"]));
    ffmpeg(&cluster.scratch, "-f lavfi -i testsrc=size=65x33:rate=10 -frames:v 300 -c:v mpeg4 -bf 2 in.mp4");
    ffmpeg(&alone, &format!("-i {} in.y4m", cluster.scratch.path("in.mp4").display()));
    assert_eq!(alone.run(&copying("in.y4m")).rows()[299]["ts"], "1970-01-01T00:00:29.900Z");
    cluster.apply("p", &copying("in.mp4").replace("\"video\",", "\"video\", rate = 2,"));
    cluster.wait_for_progress("p", "cam", 0);
    cluster.move_on("p", "cam", 0);
    cluster.run_out("p", "cam");
    let copies =
        |scratch: &Scratch| Vec::from_iter(files(&scratch.path("copies")).iter().map(|it| pixels(it)));
    assert!(copies(&alone) == copies(&cluster.scratch));
}

#[test]
fn a_damaged_file_is_read_as_far_as_it_goes_and_a_playlist_is_refused() {
    let scratch = Scratch::new();
    ffmpeg(&scratch, "-f lavfi -i testsrc=size=64x32 -frames:v 100 -c:v mpeg4 in.mkv");
    let whole = fs::read(scratch.path("in.mkv")).unwrap();
    let finished = scratch.write("half.mkv", &whole[..whole.len() / 2]).run(&copying("half.mkv"));
    assert!((20..80).contains(&finished.expect(0, &["half.mkv is damaged"]).rows().len()));
    scratch
        .write("list.txt", "ffconcat version 1.0\nfile in.mkv\n")
        .run(&copying("list.txt"))
        .expect(2, &["a playlist is not"]);
}

#[test]
fn compressed_frames_are_small_on_their_way_and_nearly_the_same() {
    let cluster = Cluster::start(&["a", "b"]);
    ffmpeg(&cluster.scratch, "-f lavfi -i gradients=size=320x240 -frames:v 100 -pix_fmt yuv420p in.y4m");
    let plan = r#"
        sources.cam = { type = "video", path = "in.y4m", rate = 4, place = { site = "a" } }
        operators.small = { type = "resize", inputs = ["cam"], width = 160, compress = 90 }
        sinks.near = { type = "images", inputs = ["plain"], path = "near", place = { site = "a" } }
        operators.plain = { type = "resize", inputs = ["cam"], height = 120, colour = true }
        sinks.far = { type = "images", inputs = ["small"], path = "far", place = { site = "b" } }
    "#;
    cluster.apply("p", plan);
    let frame_bytes = wait_for("a frame", || {
        let channel = &cluster.instance("p", "small", 0)["load"]["channels"][0];
        Some(channel["bytes_per_s"].as_f64()? / channel["records_per_s"].as_f64().filter(|it| *it > 0.0)?)
    });
    assert!(frame_bytes < 160.0 * 120.0 * 3.0 / 5.0, "{frame_bytes}");
    let status = cluster.run_out("p", "cam");
    assert_eq!(cluster.instance("p", "small", 0)["node"], "a");
    assert!(status["notes"].to_string().contains("images from `small` to `far` go through a journal"));
    let [near, far] =
        ["near", "far"].map(|it| pixels(&cluster.scratch.path(&format!("{it}/cam-000000100.png"))));
    assert!(near.len() == 160 * 120 * 3 && near.iter().zip(far).all(|(a, b)| a.abs_diff(b) < 16));
}

#[test]
fn a_recording_of_any_kind_can_loop() {
    let scratch = Scratch::new();
    for file in ["in.y4m", "in.mjpeg", "in.mkv"] {
        ffmpeg(
            &scratch,
            &format!("-f lavfi -i testsrc=size=32x32:rate=2 -frames:v 3 -pix_fmt yuvj420p -strict -1 {file}"),
        );
        let run = scratch.start(&copying(file).replace("\"video\",", "\"video\", loop = true, rate = 50,"));
        wait_until("a third round", || run.stdout().contains(r#""n":7"#));
        run.interrupt().expect(0, &[]);
        let [first, second, fourth] =
            [1, 2, 4].map(|n| pixels(&scratch.path(&format!("copies/cam-00000000{n}.png"))));
        assert!(first == fourth && first != second, "{file}");
    }
}

#[test]
fn frames_have_the_times_of_their_recording_across_its_gaps() {
    let scratch = Scratch::new();
    ffmpeg(
        &scratch,
        "-f lavfi -i testsrc=size=32x32:rate=10:duration=20 -vf select=lt(n\\,2)+gt(n\\,197) -vsync vfr -c:v mpeg4 in.mkv",
    );
    let seconds = ["00", "00.100", "19.800", "19.900"].map(|it| format!("1970-01-01T00:00:{it}Z"));
    assert_eq!(field(&scratch.run(&copying("in.mkv")).rows(), "ts"), json!(seconds));
}

#[test]
fn a_loop_ends_alone_once_its_recording_is_unreadable() {
    let scratch = Scratch::new();
    ffmpeg(&scratch, "-f lavfi -i testsrc=size=32x32 -frames:v 3 -c:v mpeg4 in.mkv");
    let run = scratch.write("bad.jpg", b"\xff\xd8\xff").start(
        r#"
        sources.cam = { type = "video", path = "in.mkv", loop = true }
        sources.bad = { type = "video", path = "bad.jpg", loop = true }
        sinks.out = { type = "stdout", inputs = ["cam", "bad"] }
        "#,
    );
    wait_until("a frame", || !run.stdout().is_empty());
    std::fs::remove_file(scratch.path("in.mkv")).unwrap();
    run.wait().expect(0, &["the recording ends here", "3 records rejected"]);
}
