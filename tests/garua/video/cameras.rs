//! Live cameras: a real RTSP server, and a web camera that misbehaves on request.

use std::io::Write;
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{ffmpeg, ffmpeg_command, files};
use crate::harness::{Cluster, LISTENING, Process, Scratch, rows, server, wait_for, wait_until};

const PASSWORD: &str = "s3c@r#t";

/// It sends 50 frames a second to whoever connects, and nothing while the flag is set.
fn web_camera() -> (String, Arc<AtomicBool>) {
    let (scratch, listener) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    ffmpeg(&scratch, "-f lavfi -i testsrc=size=320x240 -frames:v 1 one.jpg");
    let (frame, is_frozen) = (std::fs::read(scratch.path("one.jpg")).unwrap(), Arc::<AtomicBool>::default());
    let header = format!("--part\r\nContent-Type: image/jpeg\r\nContent-Length: {}\r\n\r\n", frame.len());
    let (part, flag) = ([header.as_bytes(), &frame, b"\r\n"].concat(), is_frozen.clone());
    let url = format!("http://me:{PASSWORD}@{}/live?pwd=s3cond", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut peer in listener.incoming().flatten() {
            let (part, flag) = (part.clone(), flag.clone());
            std::thread::spawn(move || {
                let mut sent = peer.write_all(
                    b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=part\r\n\r\n",
                );
                while sent.is_ok() {
                    sent = if flag.load(Ordering::Relaxed) { Ok(()) } else { peer.write_all(&part) };
                    std::thread::sleep(Duration::from_millis(20));
                }
            });
        }
    });
    (url, is_frozen)
}

fn serve_rtsp(program: &std::path::Path, scratch: &Scratch, port: u16) -> Option<[Process; 2]> {
    let settings = format!(
        "rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\nrtmp: false\nhls: false\nwebrtc: false\nsrt: false\n\
         authInternalUsers:\n- user: any\n  permissions: [{{action: publish}}]\n\
         - user: me\n  pass: '{PASSWORD}'\n  permissions: [{{action: read}}]\npaths:\n  gate:\n"
    );
    let mut command = Command::new(program);
    command.arg(scratch.write("mediamtx.yml", settings).path("mediamtx.yml")).current_dir(scratch.path(""));
    let mut server = Process::start(command);
    wait_until("mediamtx", || server.has_ended() || server.stdout().contains("[RTSP]"));
    if server.has_ended() {
        assert!(server.stdout().contains("already in use"), "{}", server.stdout());
        return None;
    }
    let publishing = format!(
        "-re -f lavfi -i testsrc=size=320x240:rate=10 -pix_fmt yuv420p -c:v libx264 -preset ultrafast -g 5 \
         -f rtsp -rtsp_transport tcp rtsp://127.0.0.1:{port}/gate"
    );
    let camera = Process::start(ffmpeg_command(scratch, &publishing));
    wait_until("the stream", || server.stdout().contains("publishing"));
    Some([camera, server])
}

#[test]
fn an_rtsp_camera_is_read_goes_away_and_returns_and_its_password_shows_nowhere() {
    let Some(program) = server("mediamtx") else { return };
    let cluster = Cluster::start(&["a"]);
    let (port, served) = wait_for("a port", || {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Some((port, serve_rtsp(&program, &cluster.scratch, port)?))
    });
    cluster.scratch.write("secret", format!("{PASSWORD}\r\n"));
    let plan = |wrong: &str| {
        format!(
            r#"
            sources.gate = {{ type = "video", url = "rtsp://me:{PASSWORD}@127.0.0.1:{port}/gate" }}
            sources.filed = {{ type = "video", url = "rtsp://me@127.0.0.1:{port}/gate", password = {{ file = "secret" }} }}
            sources.wrong = {{ type = "video", url = "rtsp://me:{wrong}@127.0.0.1:{port}/gate" }}
            operators.moving = {{ type = "background", inputs = ["gate", "filed", "wrong"] }}
            sinks.out = {{ type = "file", inputs = ["moving"], path = "out.jsonl" }}
            sinks.gaps = {{ type = "file", inputs = ["gate.rejected", "wrong.rejected"], path = "gaps.jsonl" }}
            "#
        )
    };
    cluster.apply("p", &plan("s3cwrong"));
    let has = |file: &str, words: &str| wait_until(words, || cluster.scratch.read(file).contains(words));
    has("out.jsonl", r#""camera":"gate""#);
    has("out.jsonl", r#""camera":"filed""#);
    has("out.jsonl", r#""mask":"320x240 grey image""#);
    wait_until("the refusal", || cluster.instance("p", "wrong", 0)["connection"].to_string().contains("401"));

    drop(served);
    has("gaps.jsonl", &format!("no frames from rtsp://127.0.0.1:{port}"));
    wait_until("the status", || {
        cluster.instance("p", "gate", 0)["connection"].to_string().contains("refused")
    });
    let mut shown = cluster.garua("status p").stdout;
    let _served = wait_for("the port", || serve_rtsp(&program, &cluster.scratch, port));
    has("gaps.jsonl", "the camera is back, after a gap from");
    cluster.wait_for_progress("p", "moving", 0);

    let changed = cluster.scratch.write("p.toml", plan("s3cother"));
    let applied = changed.garua("apply p.toml --dir coordinator");
    shown += &(applied.expect(0, &[]).stdout.clone() + &applied.stderr + &cluster.scratch.read("gaps.jsonl"));
    shown.extend(["/v1/plans/p", "/v1/events", "/v1/operations"].map(|path| cluster.get(path).to_string()));
    shown.extend(cluster.nodes.values().chain(&cluster.coordinator).map(Process::stderr));
    assert!(!shown.contains("s3c"), "{shown}");
    assert_eq!(cluster.events("region-restarted").len(), 0);
}

#[test]
fn a_camera_that_freezes_is_reported_and_holds_no_other_up() {
    let ((frozen, is_frozen), (steady, _)) = (web_camera(), web_camera());
    let scratch = Scratch::new();
    let run = scratch.start(&format!(
        r#"
        sources.frozen = {{ type = "video", url = "{frozen}", timeout = "3s", fps = 10 }}
        sources.steady = {{ type = "video", url = "{steady}", fps = 10 }}
        sinks.out = {{ type = "stdout", inputs = ["frozen", "steady"] }}
        sinks.shots = {{ type = "snapshots", inputs = ["steady"], path = "shots" }}
        "#
    ));
    let goes_on = |camera: &str| {
        let count = || rows(&run.stdout()).iter().filter(|row| row["camera"] == camera).count();
        let before = count();
        wait_until(camera, || count() > before + 5);
    };
    goes_on("frozen");
    is_frozen.store(true, Ordering::Relaxed);
    wait_until("the timeout", || run.stderr().contains("no frame has come for 3s"));
    goes_on("steady");
    is_frozen.store(false, Ordering::Relaxed);
    goes_on("frozen");
    assert!(!run.interrupt().expect(0, &["the camera is back"]).stderr.contains("s3c"));
    let name = files(&scratch.path("shots"))[0].file_name().unwrap().to_str().unwrap().to_owned();
    assert_eq!(name.replace(char::is_numeric, "0"), "steady-00000000T000000.000000Z.jpg");
}

#[test]
fn ffmpeg_does_not_outlive_a_run_that_is_killed() {
    let (scratch, listener) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let run = scratch.start(&format!(
        "sources.cam = {{ type = 'video', url = 'http://{}/', timeout = '1h' }}\nsinks.out = {{ type = 'stdout', inputs = ['cam'] }}",
        listener.local_addr().unwrap()
    ));
    let (mut silent, _) = listener.accept().unwrap();
    drop(run);
    silent.set_read_timeout(Some(crate::harness::PATIENCE)).unwrap();
    std::io::copy(&mut silent, &mut std::io::sink()).unwrap();
}

#[test]
fn a_camera_that_is_too_fast_is_thinned_and_nothing_of_it_is_journalled() {
    let cluster = Cluster::start(&["a1", "a2", "b"]);
    let plan = format!(
        r#"
        adapt = false
        sources.cam = {{ type = "video", url = "{}", rate = 5, place = {{ site = "a" }} }}
        operators.moving = {{ type = "background", inputs = ["cam"] }}
        operators.things = {{ type = "blobs", inputs = ["moving"], keep_empty = true, max_blobs = 1 }}
        sinks.out = {{ type = "file", inputs = ["things"], path = "out.jsonl", place = {{ site = "b" }} }}
        "#,
        web_camera().0
    );
    cluster.apply("p", &plan);
    let numbers =
        || Vec::from_iter(cluster.scratch.rows("out.jsonl").iter().map(|row| row["n"].as_u64().unwrap()));
    wait_until("frames", || numbers().len() > 10);
    let status = cluster.get("/v1/plans/p");
    assert_eq!(status["regions"][0]["stages"], serde_json::json!(["cam", "moving", "things"]));
    let left_out = numbers()[10] - 10;
    assert!(left_out > 0);
    wait_until("the count", || cluster.instance("p", "cam", 0)["dropped"].as_u64() >= Some(left_out));

    for stage in ["moving", "cam"] {
        let to = if cluster.instance("p", stage, 0)["node"] == "a1" { "a2" } else { "a1" };
        cluster.move_to("p", stage, 0, to);
        cluster.wait_for_output("out.jsonl");
    }
    assert!(numbers().is_sorted_by(|a, b| a < b));
}

#[test]
fn a_wrong_address_is_refused_without_repeating_its_password() {
    let scratch = Scratch::new();
    for (keys, cause) in [
        ("path = 'rtsp://me:s3c@127.0.0.1/a'", "call the key `url`"),
        ("url = 'ftp://me:s3c@127.0.0.1/a'", "its scheme is not"),
        ("url = 'rtsp://me:s3c r@127.0.0.1/a'", "has a space"),
        ("url = 'http://127.0.0.1:9/cgi?pwd=s3c@127.0.0.1:9/a'", "no valid host"),
        ("url = 'rtsp://me:s3c/127.0.0.1'", "no valid host"),
        ("url = 'rtsp://me@127.0.0.1/a', password = 's3c'", "must name a file"),
        ("url = 'rtsp://me@127.0.0.1/a', password = { file = 'none' }", "cannot read the password"),
        ("url = 'rtsp://127.0.0.1/a', fps = 'rtsp://me:s3c@127.0.0.1/a'", "expected a finite number"),
        ("url = rtsp://me:s3c@127.0.0.1/a", "line 1"),
    ] {
        let plan = format!(
            "sources.cam = {{ type = 'video', {keys} }}\nsinks.out = {{ type = 'stdout', inputs = ['cam'] }}"
        );
        assert!(!scratch.run(&plan).expect(2, &[cause]).stderr.contains("s3c"), "{keys}");
    }
}

#[test]
fn behind_a_camera_most_checkpoints_keep_an_older_model_and_a_crash_goes_on_from_that() {
    let (mut cluster, began) = (Cluster::start(&["a"]), std::time::Instant::now());
    let (url, is_frozen) = web_camera();
    let plan = format!(
        r#"
        checkpoint_every = "50ms"
        sources.cam = {{ type = "video", url = "{url}" }}
        operators.moving = {{ type = "background", inputs = ["cam"] }}
        operators.things = {{ type = "blobs", inputs = ["moving"], keep_empty = true }}
        sinks.out = {{ type = "file", inputs = ["things"], path = "out.jsonl" }}
        "#
    );
    cluster.apply("p", &plan);
    (0..30).for_each(|_| cluster.wait_for_output("out.jsonl"));
    // The model has 1.5 MB, which is one numbered file, and is due every five seconds.
    let saves = wait_for("a model", || {
        let saved = files(&files(&cluster.scratch.path("nodes/a/store/runs"))[0]);
        let number = |file: &std::path::PathBuf| {
            file.to_str()?.strip_suffix(".state")?.rsplit('-').next()?.parse::<u64>().ok()
        };
        saved.iter().filter_map(number).max()
    });
    assert!(saves <= began.elapsed().as_secs() / 5, "{saves}");

    is_frozen.store(true, Ordering::Relaxed);
    cluster.restart_node("a", LISTENING);
    cluster.wait_for_event("region-restarted");
    wait_until("the model, with no frame to make another", || {
        let status = |stage| cluster.instance("p", stage, 0);
        !status("cam")["connection"].to_string().contains("connected to") && status("moving")["keys"] == 1
    });
    is_frozen.store(false, Ordering::Relaxed);
    cluster.wait_for_progress("p", "moving", 0);
}
