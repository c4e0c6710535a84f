//! From masks to blobs, tracks, keypoints, snapshots and clips.

use serde_json::{Value, json};

use super::{ffmpeg, files, pixels};
use crate::harness::{Cluster, Scratch, field, public_data, wait_until};

const TRACKING: &str = r#"
    sources.cam = { type = "video", path = "in.y4m" }
    operators.moving = { type = "background", inputs = ["cam"] }
    operators.things = { type = "blobs", inputs = ["moving"], keep = ["frame"], keep_empty = true }
    sinks.out = { type = "file", inputs = ["paths"], path = "out.jsonl" }
    [operators.paths]
    type = "tracks"
    inputs = ["things"]
    lines = { gate = [[80, 100], [80, 0]], short = [[100, 40], [100, 0]] }
    zones = { bay = [[110, 50], [160, 50], [160, 100], [110, 100]] }
"#;

/// In each hundred frames, from the 50th, a square goes right along the top, and from the 55th one left along the bottom.
fn traffic(frames: i32) -> Vec<u8> {
    let mut file = b"YUV4MPEG2 W160 H100 F10:1 Cmono\n".to_vec();
    for frame in 0..frames {
        let corners = [((frame % 100 - 50) * 5 - 12, 10), (160 - (frame % 100 - 55) * 5, 70)];
        let covers = |at: i32, (x, y): (i32, i32)| {
            (x..x + 12).contains(&(at % 160)) && (y..y + 12).contains(&(at / 160))
        };
        file.extend(b"FRAME\n");
        file.extend(
            (0..160 * 100)
                .map(|at| if corners.iter().any(|it| covers(at, *it)) { 230 } else { 60 + (at % 7) as u8 }),
        );
    }
    file
}

#[test]
fn what_moves_is_boxed_followed_and_counted() {
    let scratch = Scratch::new();
    scratch.write("in.y4m", traffic(200)).run(TRACKING).expect(0, &[]);
    let rows = scratch.rows("out.jsonl");
    let of_frame = Vec::from_iter(rows.iter().filter(|row| row["n"] == 160).cloned());
    for (name, values) in
        [("x", [38, 135]), ("y", [10, 70]), ("area", [144; 2]), ("track", [3, 4]), ("blobs", [2; 2])]
    {
        assert_eq!(field(&of_frame, name), json!(values), "{name}");
    }
    assert_eq!((field(&of_frame, "bay"), &of_frame[1]["bay_now"]), (json!([false, true]), &json!(1)));
    let crossings = Vec::from_iter(rows.iter().filter(|row| row["gate"] != 0).cloned());
    assert_eq!(
        (field(&crossings, "gate"), field(&crossings, "track")),
        (json!([1, -1, 1, -1]), json!([1, 2, 3, 4]))
    );
    let last = rows.last().unwrap();
    let counts = [
        "gate_forward",
        "gate_backward",
        "short_forward",
        "short_backward",
        "bay_visits",
        "bay_now",
        "blobs",
    ];
    assert_eq!(counts.map(|name| last[name].as_i64().unwrap()), [2, 2, 2, 0, 2, 0, 0]);
}

#[test]
fn tracks_move_with_their_counts() {
    let (alone, cluster) = (Scratch::new(), Cluster::start(&["a", "b"]));
    alone.write("in.y4m", traffic(1500)).run(TRACKING).expect(0, &[]);
    cluster.scratch.write("in.y4m", traffic(1500));
    cluster
        .apply("p", &format!("adapt = false\n{}", TRACKING.replace("\"in.y4m\"", "\"in.y4m\", rate = 25")));
    wait_until("a crossing", || cluster.scratch.read("out.jsonl").contains("\"gate\":1"));
    cluster.move_on("p", "paths", 0);
    cluster.run_out("p", "cam");
    assert!(cluster.scratch.read("out.jsonl") == alone.read("out.jsonl"));
}

#[test]
fn an_event_gives_a_snapshot_with_its_boxes_and_a_clip_around_it() {
    let sinks = r#"
        [sinks.shots]
        type = "snapshots"
        inputs = ["paths"]
        path = "shots"
        every = "6s"
        [sinks.clips]
        type = "clips"
        inputs = ["paths"]
        path = "clips"
        when = "gate = 1"
        before = "1s"
        after = "2s"
    "#;
    let scratch = Scratch::new();
    scratch.write("in.y4m", traffic(200)).run(&format!("{TRACKING}{sinks}")).expect(0, &[]);
    let names = |folder| {
        Vec::from_iter(files(&scratch.path(folder)).iter().map(|it| it.file_name().unwrap().to_owned()))
    };
    let crossed =
        scratch.rows("out.jsonl").iter().find(|row| row["gate"] == 1).unwrap()["n"].as_i64().unwrap();
    assert_eq!(
        names("clips"),
        [-9, 91].map(|shift| std::ffi::OsString::from(format!("cam-{:09}.avi", crossed + shift)))
    );
    ffmpeg(&scratch, &format!("-i {} clip.y4m", files(&scratch.path("clips"))[0].display()));
    let clip = std::fs::read(scratch.path("clip.y4m")).unwrap();
    assert!(clip.starts_with(b"YUV4MPEG2 W160 H100 F10:1 "));
    assert_eq!(clip.windows(6).filter(|it| it == b"FRAME\n").count(), 31);

    ffmpeg(&scratch, &format!("-i {} shot.png", files(&scratch.path("shots")).last().unwrap().display()));
    let shot = pixels(&scratch.path("shot.png"));
    let green =
        Vec::from_iter((0..160 * 100).filter(|at| shot[3 * at + 1] > shot[3 * at].saturating_add(60)));
    assert!(
        green.len() > 40 && green.iter().all(|at| at % 160 < 16 && at / 160 < 24),
        "{:?}",
        names("shots")
    );
}

/// Those of `picture`, after ffmpeg's `filter`.
fn keypoints(picture: &str, filter: &str) -> Vec<([f64; 2], [u128; 2])> {
    let scratch = Scratch::new();
    ffmpeg(&scratch, &format!("{picture} -vf {filter} -frames:v 1 in.png"));
    let plan = r#"
        sources.cam = { type = "video", path = "in.png" }
        operators.points = { type = "keypoints", inputs = ["cam"] }
        sinks.out = { type = "stdout", inputs = ["points"] }
    "#;
    let read = |row: &Value| {
        let bits = |start: usize| {
            u128::from_str_radix(&row["descriptor"].as_str().unwrap()[start..][..32], 16).unwrap()
        };
        (["point_x", "point_y"].map(|name| row[name].as_f64().unwrap()), [0, 32].map(bits))
    };
    scratch.run(plan).rows().iter().map(read).collect()
}

#[test]
fn descriptors_match_those_of_a_rotated_copy() {
    let highway = public_data().map(|data| files(&data.join("video/cdnet_highway/input"))[300].clone());
    let pictures = [
        Some("-f lavfi -i mandelbrot=size=320x240:start_scale=0.05".to_owned()),
        highway.map(|it| format!("-i {}", it.display())),
    ];
    for picture in pictures.iter().flatten() {
        let upright = keypoints(picture, "null");
        for degrees in [30_f64, 90.0, 135.0] {
            let turned = keypoints(picture, &format!("rotate={}", degrees.to_radians()));
            let nearest = |bits: [u128; 2], among: &[([f64; 2], [u128; 2])]| {
                let distance = |at: &usize| {
                    (among[*at].1[0] ^ bits[0]).count_ones() + (among[*at].1[1] ^ bits[1]).count_ones()
                };
                (0..among.len()).min_by_key(distance).unwrap()
            };
            let pairs = (0..upright.len()).map(|at| (at, nearest(upright[at].1, &turned)));
            let mutual =
                Vec::from_iter(pairs.filter(|(at, other)| nearest(turned[*other].1, &upright) == *at));
            let (sine, cosine) = degrees.to_radians().sin_cos();
            let is_right = |(at, other): &&(usize, usize)| {
                let ([x, y], found) =
                    ([upright[*at].0[0] - 159.5, upright[*at].0[1] - 119.5], turned[*other].0);
                (x * cosine - y * sine + 159.5 - found[0]).hypot(x * sine + y * cosine + 119.5 - found[1])
                    < 3.0
            };
            let right = mutual.iter().filter(is_right).count();
            assert!(
                right > 100 && right * 10 > mutual.len() * 7,
                "{picture}, {degrees}: {right} of {}",
                mutual.len()
            );
        }
    }
}

#[test]
fn keypoints_lie_in_their_boxes_and_any_box_will_do() {
    let plan = r#"
        sources.cam = { type = "video", path = "in.y4m" }
        operators.boxed = { type = "map", inputs = ["cam"], set = { x = "n * 60 - 100", y = "40", width = "70", height = "90 - n * n" } }
        operators.points = { type = "keypoints", inputs = ["boxed"], max_points = 20 }
        sinks.out = { type = "stdout", inputs = ["points"] }
    "#;
    let scratch = Scratch::new();
    ffmpeg(
        &scratch,
        "-f lavfi -i testsrc2=size=320x240 -vf noise=alls=60 -frames:v 12 -pix_fmt yuv420p in.y4m",
    );
    let rows = scratch.run(plan).rows();
    assert!((60..=7 * 20).contains(&rows.len()), "{}", rows.len());
    for row in rows {
        let [x, point_x, point_y] = ["x", "point_x", "point_y"].map(|name| row[name].as_f64().unwrap());
        assert!(
            (x - 0.5..x + 70.0).contains(&point_x)
                && (39.5..130.0).contains(&point_y)
                && row["frame"].is_null(),
            "{row}"
        );
    }
}

#[test]
fn the_cars_of_a_real_recording_are_counted() {
    let Some(data) = public_data() else { return };
    let plan = format!(
        r#"
        sources.cars = {{ type = "video", path = {:?} }}
        operators.small = {{ type = "resize", inputs = ["cars"], width = 640 }}
        operators.moving = {{ type = "background", inputs = ["small"] }}
        operators.tidy = {{ type = "morphology", inputs = ["moving"], median = 5, close = 7 }}
        operators.things = {{ type = "blobs", inputs = ["tidy"], min_area = 2000 }}
        operators.paths = {{ type = "tracks", inputs = ["things"], lines = {{ gate = [[0, 200], [640, 200]] }} }}
        sinks.out = {{ type = "stdout", inputs = ["paths"] }}
        "#,
        data.join("video/car-detection.mp4")
    );
    let last = Scratch::new().run(&plan).rows().pop().unwrap();
    assert_eq!([&last["gate_forward"], &last["gate_backward"]], [2, 2]);
}
