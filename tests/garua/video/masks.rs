//! Masks: how good they are, on either device, and through moves.

use std::fs;

use serde_json::json;

use super::{copying, crossing, ffmpeg, files, pixels, plan};
use crate::harness::{Cluster, LISTENING, Process, Scratch, field, public_data, wait_for, wait_until};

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
    cluster.restart_node("c", LISTENING);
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
        ("type = 'background', device = 'tpu'", "unknown value"),
        ("type = 'resize', width = 0", "0 is not from 1 to 4096"),
        ("type = 'tracks'", "put it after a `blobs` stage"),
        ("type = 'tracks', lines = { a = [[1, 2]] }", "two different points"),
        ("type = 'tracks', zones = { n = [[1, 2], [3, 4], [5, 7]] }", "there is one already"),
        ("type = 'morphology'", "has no image `mask`"),
        ("type = 'morphology', field = 'frame', open = 4", "not an odd number"),
    ] {
        check("in.y4m", keys, cause);
    }
    check("in.mp4", "type = 'background'", "in.mp4: ffmpeg says");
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

/// The share of all pixels that are the same in two runs' folders, which must have `frames` files each.
fn agreement(scratches: [&Scratch; 2], folder: &str, frames: usize) -> f64 {
    let [one, other] = scratches.map(|scratch| {
        let files = files(&scratch.path(folder));
        assert_eq!(files.len(), frames);
        Vec::from_iter(files.iter().flat_map(|file| pixels(file)))
    });
    assert!(one.len() == other.len() && one.contains(&255) && one.contains(&0));
    one.iter().zip(&other).filter(|(a, b)| a == b).count() as f64 / one.len() as f64
}

#[test]
fn the_devices_agree_on_the_highway() {
    let Some(data) = public_data().map(|data| data.join("video/cdnet_highway/input")) else { return };
    let [cpu, gpu] = ["cpu", "gpu"].map(|device| {
        let scratch = Scratch::new();
        let finished = scratch.run(&plan(&format!("path = {data:?}"), &format!("device = '{device}'")));
        assert!(!finished.expect(0, &[]).stderr.contains("works on the CPU"), "{}", finished.stderr);
        scratch
    });
    let shares = ["masks", "clean"].map(|folder| agreement([&cpu, &gpu], folder, 550));
    println!("agreement: {shares:?}");
    assert!(shares.iter().all(|share| *share >= 0.999));
}

#[test]
fn a_large_model_switches_device_moves_and_is_scaled_with_no_frame_lost() {
    let (alone, mut cluster) = (Scratch::new(), Cluster::start(&["a", "b"]));
    cluster.start_node("c", "--listen 127.0.0.1:0 --allow-path . --gpu none");
    ffmpeg(&alone, "-f lavfi -i testsrc2=size=320x240 -vf noise=alls=6:allf=t -frames:v 400 in.mjpeg");
    let source = format!("path = {:?}", cluster.scratch.path("in.mjpeg"));
    fs::copy(alone.path("in.mjpeg"), cluster.scratch.path("in.mjpeg")).unwrap();
    alone.run(&plan(&source, "device = 'cpu'")).expect(0, &[]);

    let on = |device: &str| {
        let background = format!("start_on = 'b', device = '{device}'");
        format!("adapt = false\n{}", plan(&format!("{source}, rate = 3"), &background))
    };
    let works_on = |stage: &str, device: &str| {
        wait_for(device, || {
            cluster.instance("p", stage, 0)["device"].as_str()?.starts_with(device).then_some(())
        });
        cluster.wait_for_progress("p", stage, 0);
    };
    cluster.apply("p", &on("cpu"));
    works_on("moving", "cpu");
    cluster.apply_file(&on("gpu"), "").expect(0, &[]);
    works_on("moving", "gpu (");
    for (node, device) in [("a", "gpu ("), ("c", "cpu (no GPU: `--gpu none`"), ("b", "gpu (")] {
        cluster.move_to("p", "moving", 0, node);
        works_on("moving", device);
    }
    wait_until("its size", || {
        cluster.instance("p", "moving", 0)["state_bytes"].as_u64() > Some(320 * 240 * 20)
    });
    cluster.garua("scale p moving 8").expect(0, &[]);
    cluster.run_out("p", "cam");
    let shares = ["masks", "clean"].map(|folder| agreement([&alone, &cluster.scratch], folder, 400));
    println!("agreement: {shares:?}");
    assert!(shares.iter().all(|share| *share >= 0.999));
    assert_eq!(cluster.events("region-restarted").len(), 0);
}

#[test]
fn without_a_vulkan_driver_the_cpu_does_the_work_and_the_doctor_says_why() {
    let scratch = Scratch::new();
    scratch.write("in.y4m", crossing(3)).write("p.toml", plan("path = 'in.y4m'", "device = 'gpu'"));
    let bare = |arguments| {
        let mut command = scratch.command(arguments);
        command.env("VK_ICD_FILENAMES", "none.json").env("VK_DRIVER_FILES", "none.json").env("PATH", "");
        Process::start(command).wait()
    };
    bare("run p.toml").expect(0, &["works on the CPU: Vulkan has no driver"]);
    assert_eq!(files(&scratch.path("clean")).len(), 3);
    let said = bare("doctor").stdout;
    assert!(said.contains("Vulkan has no driver") && said.contains("not on the PATH"), "{said}");
    let found = scratch.garua("doctor --json --gpu software").rows().remove(0);
    assert!(found["gpu"]["found"].is_string() && found["ffmpeg"]["found"].is_string(), "{found}");
    if found["vulkan"][0]["software"] == true {
        assert!(scratch.garua("doctor").stdout.contains("which is software"));
    }
}
