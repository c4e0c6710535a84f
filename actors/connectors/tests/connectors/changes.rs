//! Going on under a changed definition.

use std::future::poll_fn;
use std::io::Write;
use std::net::TcpStream;

use garua_stage::{Opening, Sink, SinkDefinition, Source, SourceDefinition, SourceEvent};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use crate::driver::{
    Folder, address_in, as_json, assert_refused, batch, close, in_time, read_all, read_now, records_of,
    request, send,
};

const FIELDS: &str = "n = 'int', note = 'text'";
const RENAMED: &str = "n = 'int', remark = 'text'";

/// What `later` reads from where `earlier` stands after `reads` requests for one record.
fn rest(folder: &Folder, kind: &str, earlier: &str, reads: usize, later: &str) -> Vec<String> {
    let [earlier, later] = [earlier, later].map(|keys| folder.source(kind, keys).unwrap().0);
    assert_eq!(earlier.origin, later.origin);
    let mut source = (earlier.open)(&folder.opening()).unwrap();
    (0..reads).for_each(|_| drop(read_now(&mut *source, &request(1)).unwrap()));
    let position = source.position();
    let mut source = (later.open)(&Opening { position: Some(&position), ..folder.opening() }).unwrap();
    assert_eq!(source.partitions(), [0]);
    read_all(&mut *source, &later.schema)
}

#[test]
fn a_file_goes_on_with_another_schema() {
    let folder = Folder::new();
    folder.write("a.jsonl", "{\"a\":1,\"b\":2}\n{\"a\":3,\"b\":4}\n");
    folder.write("a.csv", "a;b\n1;2\n3;4\n");
    folder.write("bare.csv", "1;2\n3;4\n");
    for (keys, earlier, later, expected) in [
        ("path = 'a.jsonl'", "a = 'int'", "b = 'int', a = 'float'", r#"{"b":4,"a":3.0}"#),
        ("path = 'a.csv'", "a = 'int'", "b = 'int', a = 'float'", r#"{"b":4,"a":3.0}"#),
        (
            "path = 'bare.csv'\nheader = false",
            "a = 'int', b = 'int'",
            "b = 'int', c = 'int'",
            r#"{"b":3,"c":4}"#,
        ),
    ] {
        let [earlier, later] = [earlier, later].map(|fields| format!("{keys}\nschema = {{ {fields} }}"));
        assert_eq!(rest(&folder, "file", &earlier, 1, &later), [expected], "{keys}");
    }
}

#[test]
fn a_file_has_another_origin_if_it_is_framed_otherwise() {
    let folder = Folder::new();
    ["a.csv", "b.csv"].iter().for_each(|name| folder.write(name, "a\na\na\n"));
    let origin =
        |keys: &str| folder.source("file", &format!("schema = {{ a = 'text' }}\n{keys}")).unwrap().0.origin;
    let with = |key: &str| origin(&format!("path = 'a.csv'\n{key}"));
    assert_ne!(origin("path = 'b.csv'"), with(""));
    for key in ["format = 'text'", "delimiter = ';'", "header = false", "skip_lines = 1"] {
        assert_ne!(with(key), with(""), "{key}");
    }
    for key in ["format = 'csv'", "header = true", "missing = ['?']", "decimal = '.'", "rate = 5"] {
        assert_eq!(with(key), with(""), "{key}");
    }
}

#[test]
fn a_generator_goes_on_from_its_number() {
    let (folder, earlier) = (Folder::new(), "count = 2\nkeep = ['n']");
    let later = "count = 3\nset = { m = '2 * n' }\nkeep = ['m']";
    assert_eq!(rest(&folder, "generator", earlier, 1, later), [r#"{"m":2}"#, r#"{"m":4}"#]);
    assert_eq!(rest(&folder, "generator", earlier, 3, later), [r#"{"m":4}"#], "after its partition ended");
    assert_eq!(rest(&folder, "generator", earlier, 2, "count = 1"), [""; 0]);
}

async fn next_json(source: &mut dyn Source, definition: &SourceDefinition) -> (Vec<String>, Vec<i64>) {
    let event: Result<SourceEvent, _> = in_time(poll_fn(|task| source.poll_read(task, &request(10)))).await;
    let records = records_of(event);
    (as_json(&definition.schema, &records), records.lines)
}

#[tokio::test]
async fn a_tcp_source_keeps_its_connections_their_headers_and_half_a_line() {
    let folder = Folder::new();
    let define = |keys: &str| folder.source("tcp", &format!("listen = '127.0.0.1:0'\n{keys}")).unwrap().0;
    let earlier = define("format = 'csv'\nschema = { a = 'int' }");
    let mut source = (earlier.open)(&folder.opening()).unwrap();
    let address = address_in(source.status());
    let mut sender = TcpStream::connect(&address).unwrap();
    sender.write_all(b"a,b\n1,2\n3,4").unwrap();
    assert_eq!(next_json(&mut *source, &earlier).await.0, [r#"{"a":1}"#]);

    let later = define("format = 'csv'\nschema = { b = 'int', a = 'float' }");
    assert!(later.endpoint.is_some() && later.endpoint == earlier.endpoint);
    later.adapt.as_ref().unwrap()(&mut *source).unwrap();
    sender.write_all(b"5\n{\"c\":").unwrap();
    assert_eq!(next_json(&mut *source, &later).await, (vec![r#"{"b":45,"a":3.0}"#.into()], vec![3]));

    let json = define("schema = { c = 'int' }");
    json.adapt.as_ref().unwrap()(&mut *source).unwrap();
    sender.write_all(b"6}\n").unwrap();
    assert_eq!(next_json(&mut *source, &json).await, (vec![r#"{"c":6}"#.into()], vec![4]));
    TcpStream::connect(&address).unwrap().write_all(b"{\"c\":7}\n").unwrap();
    assert_eq!(next_json(&mut *source, &json).await.0, [r#"{"c":7}"#]);

    let (mut generator, _) = folder.open_source("generator", "");
    assert_refused(json.adapt.as_ref().unwrap()(&mut *generator), &["another type"]);
}

/// Writes a record under each of four definitions, which gives [`CHANGING_OUTPUT`].
async fn write_through_changes(folder: &Folder, kind: &str, keys: &str) -> Box<dyn Sink> {
    let define = |fields, format| -> SinkDefinition {
        folder.sink_of(fields, kind, &format!("{keys}\nformat = '{format}'")).unwrap().0
    };
    let first = define(FIELDS, "csv");
    let mut sink = (first.open)(&folder.opening()).unwrap();
    send(&mut *sink, &batch(0..1, "a")).await.unwrap();
    for (n, later) in (1..).zip([define(FIELDS, "csv"), define(RENAMED, "csv"), define(RENAMED, "json")]) {
        assert!(later.endpoint.is_some() && later.endpoint == first.endpoint);
        later.adapt.unwrap()(&mut *sink).unwrap();
        send(&mut *sink, &batch(n..n + 1, "a")).await.unwrap();
    }
    sink
}

const CHANGING_OUTPUT: &str = "n,note\n0,a\n1,a\nn,remark\n2,a\n{\"n\":3,\"remark\":\"a\"}\n";

#[tokio::test]
async fn a_tcp_sink_keeps_its_connection_and_repeats_only_a_changed_header() {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let keys = format!("connect = '{}'", server.local_addr().unwrap());
    let write =
        async { close(&mut *write_through_changes(&Folder::new(), "tcp", &keys).await).await.unwrap() };
    let mut text = String::new();
    let read = async { server.accept().await.unwrap().0.read_to_string(&mut text).await.unwrap() };
    tokio::join!(write, in_time(read));
    assert_eq!(text, CHANGING_OUTPUT);
}

#[tokio::test]
async fn a_pipe_stays_open_and_repeats_only_a_changed_header() {
    let folder = Folder::new();
    folder.make_pipe("pipe");
    let path = folder.path.join("pipe");
    let reader = std::thread::spawn(|| std::fs::read_to_string(path).unwrap());
    drop(write_through_changes(&folder, "file", "path = 'pipe'").await);
    assert_eq!(reader.join().unwrap(), CHANGING_OUTPUT);
}

#[tokio::test]
async fn a_csv_file_takes_another_header_only_while_it_is_empty() {
    let folder = Folder::new();
    let adapt = |fields| folder.sink_of(fields, "file", "path = 'out.csv'").unwrap().0.adapt.unwrap();
    let mut sink = folder.open_sink("file", "path = 'out.csv'");
    adapt(RENAMED)(&mut *sink).unwrap();
    send(&mut *sink, &batch(0..1, "a")).await.unwrap();
    adapt(RENAMED)(&mut *sink).unwrap();
    assert_refused(adapt(FIELDS)(&mut *sink), &["has the header", "n,remark"]);
    send(&mut *sink, &batch(1..2, "a")).await.unwrap();
    assert_eq!(folder.read("out.csv"), "n,remark\n0,a\n1,a\n");
}
