//! What inspecting a file source finds.

use std::os::unix::fs::symlink;

use garua_record::FieldType;
use garua_stage::Host;

use crate::driver::{Folder, assert_refused, read_all, source_on};

fn listed(folder: &Folder, path: &str) -> Vec<String> {
    let (_, facts) = folder.source("file", &format!("path = '{path}'\nformat = 'text'")).unwrap();
    let base = format!("{}/", folder.path.display());
    facts.files.iter().map(|file| file.strip_prefix(&base).unwrap().to_owned()).collect()
}

#[test]
fn a_path_is_a_file_a_folder_or_a_pattern() {
    let folder = Folder::new();
    for name in [
        "in/p-10.csv",
        "in/p-2.csv",
        "in/p-03.txt",
        "in/.hidden.csv",
        "in/sub/p-1.csv",
        "[a].csv",
        "a.csv",
        "[b]/c.csv",
    ] {
        folder.write(name, "");
    }
    folder.make_pipe("in/pipe.csv");
    symlink("p-2.csv", folder.path.join("in/same.csv")).unwrap();
    symlink("..", folder.path.join("in/sub/loop")).unwrap();

    assert_eq!(listed(&folder, "in"), ["in/p-2.csv", "in/p-03.txt", "in/p-10.csv"]);
    assert_eq!(listed(&folder, "in/*.csv"), ["in/p-2.csv", "in/p-10.csv"]);
    assert_eq!(listed(&folder, "in/**/*.csv"), ["in/p-2.csv", "in/p-10.csv", "in/sub/p-1.csv"]);
    assert_eq!(listed(&folder, "*/sub/p-?.csv"), ["in/sub/p-1.csv"]);
    assert_eq!(listed(&folder, "[a].csv"), ["[a].csv"]);
    assert_eq!(listed(&folder, "[ab].csv"), ["a.csv"]);
    assert_eq!(listed(&folder, "[b]/*.csv"), ["[b]/c.csv"]);
    assert_eq!(listed(&folder, &format!("{}/a*", folder.path.display())), ["a.csv"]);
}

#[test]
fn what_cannot_be_read_is_refused_with_the_cause() {
    let folder = Folder::new();
    folder.write("mixed/a.csv", "a\n1\n");
    folder.write("mixed/b.json", "{}");
    folder.write("empty/.keep", "");
    folder.write("data.bin", "1\n");
    folder.write("packed.csv", b"\x1F\x8B\x08\0\0\0\0\0\0\0");
    folder.make_pipe("pipe.csv");
    let base = folder.path.to_str().unwrap();
    for (keys, words) in [
        ("path = 'no.csv'", &[base, "no.csv does not exist", "key `path`"][..]),
        ("path = 'no/*.csv'", &[base, "no/*.csv matches no file"]),
        ("path = 'empty'", &["has no file in it"]),
        ("path = 'a[.csv'", &["valid pattern"]),
        ("path = ''", &["empty"]),
        ("path = 'pipe.csv'", &["not a regular file", "`tcp`"]),
        ("path = 'mixed'", &["a.csv", "b.json", "set `format`"]),
        ("path = 'data.bin'", &["data.bin", "set `format`"]),
        ("path = 'packed.csv'", &["packed.csv", "gzip"]),
        ("path = 'mixed/b.json'\nheader = true", &["key `header`", "format is json"]),
        ("path = 'mixed/a.csv'\ndelimiter = '\\t'", &["key `delimiter`", "double quotes"]),
        ("path = 'mixed/a.csv'\ndecimal = ';'", &["key `decimal`"]),
        (
            "path = 'data.bin'\nformat = 'text'\nschema = { a = 'int', b = 'int' }",
            &["key `schema`", "one field"],
        ),
    ] {
        assert_refused(folder.source("file", keys), words);
    }
}

#[test]
fn there_is_a_limit_to_the_files() {
    let folder = Folder::new();
    folder.write("0.txt", "");
    let link =
        |file: u32| std::fs::hard_link(folder.path.join("0.txt"), folder.path.join(format!("{file}.txt")));
    (1..=10_000).try_for_each(link).unwrap();
    assert_refused(folder.source("file", "path = '.'"), &["limit of 10000 files"]);
}

#[test]
fn a_node_reads_only_what_it_allows() {
    let folder = Folder::new();
    folder.write("allowed/a.txt", "a\n");
    folder.write("private/b.txt", "b\n");
    symlink("../private/b.txt", folder.path.join("allowed/link.txt")).unwrap();
    let node = Host::restricted(&[folder.path.join("allowed")]).unwrap();
    assert!(source_on(Some(&node), "file", "path = 'a*.txt'").is_ok());
    for path in ["*.txt", "../private/*.txt", "../private/missing.txt"] {
        assert_refused(source_on(Some(&node), "file", &format!("path = '{path}'")), &["--allow-path"]);
    }
    let (inspected_elsewhere, _) = folder.source("file", "path = 'private'").unwrap();
    let opening = garua_stage::Opening { host: &node, ..folder.opening() };
    assert_refused((inspected_elsewhere.open)(&opening), &["--allow-path"]);
}

#[test]
fn a_source_that_was_not_inspected_lists_its_files_when_opened() {
    let folder = Folder::new();
    folder.write("in/a.jsonl", "{\"n\":1}\n");
    let (definition, _) = source_on(None, "file", "path = 'in'\nschema = { n = 'int' }").unwrap();
    let mut source = (definition.open)(&folder.opening()).unwrap();
    assert_eq!(read_all(&mut *source, &definition.schema), [r#"{"n":1}"#]);
}

#[test]
fn a_column_that_turns_decimal_late_is_float() {
    let folder = Folder::new();
    let pad = "p".repeat(1000);
    folder.write("a.csv", format!("v,pad\n{}2.5,p\n", format!("1,{pad}\n").repeat(1200)));
    folder.write("a.jsonl", format!("{{\"v\":1,\"pad\":\"{pad}\"}}\n").repeat(1200) + "{\"v\":2.5}\n");
    folder.write("parts/1.csv", "v\n1\n");
    folder.write("parts/2.csv", "v\n2.5\n");
    for path in ["a.csv", "a.jsonl", "parts"] {
        let (definition, _) = folder.source("file", &format!("path = '{path}'")).unwrap();
        assert_eq!(definition.schema.fields()[0].kind, FieldType::Float, "{path}");
    }
}

#[test]
fn lines_within_a_document_are_not_sampled_as_records() {
    let folder = Folder::new();
    let document = format!("{{\n\"pad\": \"{}\",\n\"inner\":\n{{\"x\":1}}\n}}\n", "p".repeat(1000));
    folder.write("a.json", document.repeat(1200));
    let (definition, _) = folder.source("file", "path = 'a.json'").unwrap();
    assert_eq!(definition.schema.names().collect::<Vec<_>>(), ["pad", "inner"]);
}

#[test]
fn nothing_is_sampled_if_a_schema_is_declared_or_there_is_no_record() {
    let folder = Folder::new();
    folder.write("a.csv", "n\n1\n");
    folder.write("empty.jsonl", "");
    for keys in ["path = 'a.csv'\nschema = { n = 'int' }", "path = 'empty.jsonl'"] {
        assert_eq!(folder.source("file", keys).unwrap().1.sampled, None);
    }
}
