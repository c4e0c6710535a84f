//! How the console's files are served. What they do is tested in a browser, by `coordinator/console/tests`.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::Cluster;

/// The whole answer, in lower case. The path is sent as it is, with no token.
fn fetch(cluster: &Cluster, path: &str, headers: &str) -> String {
    let address = cluster.file("coordinator", "api.url").replace("http://", "");
    let mut stream = TcpStream::connect(&address).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n{headers}\r\n").unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    String::from_utf8_lossy(&answer).to_lowercase()
}

#[test]
fn the_console_is_served_without_a_token_and_cached_until_it_changes() {
    let cluster = Cluster::start(&[]);
    for (path, media_type) in [
        ("/", "text/html"),
        ("/console/src/main.js", "text/javascript"),
        ("/console/src/widgets/table.js", "text/javascript"),
        ("/console/styles/tokens.css", "text/css"),
        ("/console/styles/logo.svg", "image/svg+xml"),
        ("/console/vendor/inter.woff2", "font/woff2"),
        ("/console/vendor/LICENSES.txt", "text/plain"),
    ] {
        let answer = fetch(&cluster, path, "");
        assert!(answer.starts_with("http/1.1 200"), "{path}: {answer}");
        assert!(answer.contains(&format!("content-type: {media_type}")), "{path}");
        assert!(answer.contains("cache-control: no-cache"), "{path}");
        let tag = answer.lines().find_map(|line| line.strip_prefix("etag: ")).unwrap();
        assert!(fetch(&cluster, path, &format!("If-None-Match: {tag}\r\n")).starts_with("http/1.1 304"));
        assert!(fetch(&cluster, path, "If-None-Match: \"older\"\r\n").starts_with("http/1.1 200"));
    }
}

#[test]
fn no_path_leaves_the_folders_of_the_console() {
    let cluster = Cluster::start(&[]);
    let beside = concat!(env!("CARGO_MANIFEST_DIR"), "/coordinator/console/eslint.config.js");
    assert!(std::path::Path::new(beside).exists());
    for path in [
        "eslint.config.js",
        "tools/vendor.js",
        "node_modules/htm/dist/htm.js",
        "src/../eslint.config.js",
        "src/widgets/../../eslint.config.js",
        "src/%2e%2e/eslint.config.js",
        "src/..%2feslint.config.js",
        "src/..%5ceslint.config.js",
        "./eslint.config.js",
        &format!("src/{beside}"),
        "src/main.js%00.js",
        "src/widgets",
        "src/absent.js",
    ] {
        let answer = fetch(&cluster, &format!("/console/{path}"), "");
        assert!(answer.starts_with("http/1.1 404"), "{path}: {answer}");
    }
}
