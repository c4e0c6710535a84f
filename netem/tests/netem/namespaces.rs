//! What only the namespace back end does: processes, forwarded ports, and leaving nothing behind.

use std::{
    env, fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, ChildStdout, Command, Stdio},
};

use garua_netem::{Backend, Emulation};

use crate::{network, start, wait_until};

const NETWORK: &str = "sites = { a = {}, b = {} }";
/// Set when a test runs itself as a child process, to play the other part.
const AS_CHILD: &str = "GARUA_NETEM_TEST_CHILD";

/// Runs `test` in a child, and returns once it has printed a line with `ready`; the rest of that line too.
fn run_as_child(mut command: Command, test: &str) -> (Child, BufReader<ChildStdout>, String) {
    command
        .args(["--exact", test, "--nocapture"])
        .env(AS_CHILD, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    let mut lines = output.by_ref().lines().map(Result::unwrap);
    let rest = lines.find_map(|line| Some(line.split_once("ready")?.1.to_owned())).unwrap();
    (child, output, rest)
}

fn is_running(pid: &str) -> bool {
    fs::read_link(format!("/proc/{pid}/ns/net")).is_ok()
}

/// The ids of the processes that this one has started.
fn children() -> Vec<String> {
    let mut children = Vec::new();
    for entry in fs::read_dir("/proc").unwrap().flatten() {
        let status = fs::read_to_string(entry.path().join("status")).unwrap_or_default();
        if status.contains(&format!("\nPPid:\t{}\n", std::process::id())) {
            children.push(entry.file_name().into_string().unwrap());
        }
    }
    children
}

fn start_sleeper(emulation: &Emulation) -> Child {
    let mut command = emulation.host("a").unwrap().command("sh");
    let mut sleeper = command.args(["-c", "echo; exec sleep 600"]).stdout(Stdio::piped()).spawn().unwrap();
    sleeper.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    sleeper
}

#[test]
fn a_server_in_a_namespace_is_reached_through_its_exposed_port() {
    if env::var_os(AS_CHILD).is_some() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        println!("ready{}", listener.local_addr().unwrap().port());
        let (mut stream, mut request) = (listener.accept().unwrap().0, String::new());
        stream.read_to_string(&mut request).unwrap();
        return write!(stream, "{request} {:?}", fs::read_link("/proc/self/ns/net").unwrap()).unwrap();
    }
    let Some(mut emulation) = start(NETWORK, Backend::Namespaces) else { return };
    let command = emulation.host("b").unwrap().command(env::current_exe().unwrap());
    let (mut server, _output, port) =
        run_as_child(command, "namespaces::a_server_in_a_namespace_is_reached_through_its_exposed_port");
    let mut stream = TcpStream::connect(emulation.expose("b", port.parse().unwrap()).unwrap()).unwrap();
    stream.write_all(b"hello").unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("hello \"net:"), "{answer}");
    assert_ne!(answer, format!("hello {:?}", fs::read_link("/proc/self/ns/net").unwrap()));
    assert!(server.wait().unwrap().success());
}

#[test]
fn dropping_the_network_kills_what_runs_in_it() {
    let Some(emulation) = start(NETWORK, Backend::Namespaces) else { return };
    let mut sleeper = start_sleeper(&emulation);
    drop(emulation);
    wait_until(|| sleeper.try_wait().unwrap().is_some());
}

#[test]
fn nothing_outlives_an_owner_that_is_killed() {
    if env::var_os(AS_CHILD).is_some() {
        let emulation = start(NETWORK, Backend::Namespaces).unwrap();
        let mut sleeper = start_sleeper(&emulation);
        println!("ready {}", children().join(" "));
        _ = std::io::stdin().read(&mut [0]);
        drop(emulation);
        return drop(sleeper.wait());
    }
    if let Err(reason) = Backend::Namespaces.check(&network(NETWORK)) {
        return println!("skipped: {reason}");
    }
    let command = Command::new(env::current_exe().unwrap());
    let (mut owner, _output, pids) =
        run_as_child(command, "namespaces::nothing_outlives_an_owner_that_is_killed");
    // Two routers, three hosts and the sleeper. Nothing but these processes holds a namespace.
    assert!(pids.split_whitespace().filter(|pid| is_running(pid)).count() >= 6);
    owner.kill().unwrap();
    owner.wait().unwrap();
    wait_until(|| !pids.split_whitespace().any(is_running));
}
