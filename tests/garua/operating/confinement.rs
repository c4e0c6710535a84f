//! No path leads out of `--allow-path`, whenever a symbolic link is put in its way.

use std::fs;
use std::os::unix::fs::symlink;

use crate::harness::{Cluster, wait_until};

const VIDEO: &[u8] = b"YUV4MPEG2 W2 H2 F10:1 Cmono\nFRAME\n1234";

fn cluster() -> Cluster {
    let mut cluster = Cluster::start(&[]);
    cluster.scratch.write("private/secret.jsonl", "{\"secret\": 1}\n").write("private/secret.y4m", VIDEO);
    cluster.scratch.write("allowed/in.jsonl", "{\"n\": 1}\n").write("allowed/in.y4m", VIDEO);
    cluster.start_node("a", "--allow-path allowed");
    cluster
}

fn link(cluster: &Cluster, name: &str, target: &str) {
    symlink(cluster.scratch.path(target), cluster.scratch.path(name)).unwrap();
}

fn plan(source: &str, sink: &str) -> String {
    format!("sources.in = {{ {source} }}\nsinks.out = {{ inputs = [\"in\"], {sink} }}")
}

#[test]
fn a_plan_that_names_a_way_out_is_refused() {
    let cluster = cluster();
    link(&cluster, "allowed/door", "private");
    link(&cluster, "allowed/file.jsonl", "private/secret.jsonl");
    link(&cluster, "allowed/dangling.jsonl", "private/new.jsonl");
    let (file, video, stdout) =
        (r#"type = "file", path = "in.jsonl""#, r#"type = "video", path = "in.y4m""#, r#"type = "stdout""#);
    let secret = r#"type = "mqtt", url = "mqtt://127.0.0.1:1", topic = "t", user = "u", password = { file = "file.jsonl" }"#;
    let sources =
        ["../private/secret.jsonl", "door/secret.jsonl", "file.jsonl", "f*.jsonl", "door/*.jsonl", "door"];
    let sources = sources.map(|path| plan(&file.replace("in.jsonl", path), stdout));
    let sinks = ["door/new.jsonl", "dangling.jsonl", "new/../../private/new.jsonl"];
    let sinks = sinks.map(|path| plan(file, &file.replace("in.jsonl", path)));
    let others = [
        plan(&video.replace("in.y4m", "door/secret.y4m"), stdout),
        plan(video, r#"type = "images", path = "door""#),
        plan(file, secret),
    ];
    for plan in sources.into_iter().chain(sinks).chain(others) {
        let (status, problem) = cluster.try_apply("p", &plan);
        assert!(status == 422 && problem["detail"].to_string().contains("--allow-path"), "{plan}: {problem}");
    }
    assert_eq!(fs::read_dir(cluster.scratch.path("private")).unwrap().count(), 2);
}

#[test]
fn a_folder_that_becomes_a_link_while_the_plan_runs_is_not_followed() {
    let cluster = cluster();
    let plans = [
        (
            "rolled",
            r#"type = "generator", rate = 50"#,
            r#"type = "file", path = "rolled/out.jsonl", roll = { every = "1s" }"#,
        ),
        (
            "pictures",
            r#"type = "video", path = "in.y4m", loop = true, rate = 10"#,
            r#"type = "images", path = "pictures""#,
        ),
    ];
    for (name, source, sink) in plans {
        cluster.apply(name, &plan(source, sink));
        let folder = cluster.scratch.path("allowed").join(name);
        wait_until("output", || fs::read_dir(&folder).is_ok_and(|mut files| files.next().is_some()));
        // In one step, or the sink might make the folder anew.
        link(&cluster, &format!("allowed/{name}.old"), "private");
        let (here, swap) = (rustix::fs::CWD, rustix::fs::RenameFlags::EXCHANGE);
        rustix::fs::renameat_with(here, &folder, here, folder.with_extension("old"), swap).unwrap();
    }
    for (name, ..) in plans {
        wait_until("the sink to be refused", || {
            cluster.garua(&format!("logs {name} out")).stdout.contains("--allow-path")
        });
    }
    assert_eq!(fs::read_dir(cluster.scratch.path("private")).unwrap().count(), 2);
}
