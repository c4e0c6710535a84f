//! The tutorial, as a reader follows it.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process_group};

use super::{Page, read};
use crate::harness::{PATIENCE, Scratch, lasting_port, wait_for, wait_until};

/// One Bash, so that variables and jobs last from one command to the next.
struct Shell<'a> {
    bash: Child,
    scratch: &'a Scratch,
}

impl<'a> Shell<'a> {
    fn start(scratch: &'a Scratch) -> Self {
        let path =
            format!("{}:{}", scratch.program.parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("bash");
        command.env_clear().env("PATH", path).current_dir(scratch.path("")).process_group(0);
        Self { bash: command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(), scratch }
    }

    /// What it prints, and whether it succeeds.
    fn run(&mut self, command: &str) -> (String, bool) {
        self.scratch.write("status", "");
        let line = format!("{{ {command}\n}} < /dev/null > printed 2>&1; echo $? > status");
        writeln!(self.bash.stdin.as_ref().unwrap(), "{line}").unwrap();
        let status = wait_for(command, || Some(self.scratch.read("status")).filter(|it| it.ends_with('\n')));
        (self.scratch.read("printed"), status == "0\n")
    }
}

impl Drop for Shell<'_> {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.bash), Signal::KILL);
        let _ = self.bash.wait();
    }
}

/// Whether each line that the page shows is printed, in that order. `…` stands for any text, and spacing does not count.
fn shows(printed: &str, shown: &str) -> bool {
    let squeezed = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let mut lines = printed.lines().map(squeezed);
    shown.lines().map(squeezed).filter(|line| line != "…").all(|wanted| {
        lines.any(|line| match wanted.contains('…') {
            true => wanted.split('…').try_fold(&*line, |rest, part| Some(rest.split_once(part)?.1)).is_some(),
            false => line == wanted,
        })
    })
}

#[test]
fn every_command_prints_what_the_page_shows() {
    let (mut page, scratch) = (Page::at("docs/tutorial.md"), Scratch::new());
    for port in [":7400", ":7401"] {
        page.text = page.text.replace(port, &format!(":{}", lasting_port()));
    }
    let mut shell = Shell::start(scratch.write("readings.jsonl", read("examples/data/readings.jsonl")));
    for plan in page.blocks().filter(|block| block.language == "toml") {
        scratch.write(&format!("{}.toml", plan.text.split('"').nth(1).unwrap()), plan.text);
    }
    let sessions = page.blocks().filter(|block| block.language == "console");
    let steps = Vec::from_iter(sessions.flat_map(|block| block.text["$ ".len()..].split("\n$ ")));
    assert!(steps.len() > 15);
    for step in steps {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        // A reader is slower than the cluster, and looks again if not.
        let only_looks =
            ["head", "garua nodes", "garua status", "garua events"].iter().any(|it| command.starts_with(it));
        let started = Instant::now();
        wait_until(command, || {
            let (printed, succeeds) = shell.run(command);
            let is_right = succeeds && shows(&printed, shown);
            assert!(is_right || only_looks && started.elapsed() < PATIENCE / 2, "$ {command}\n{printed}");
            is_right
        });
        if command.starts_with("garua coordinator") {
            wait_until("the tokens", || scratch.path("hub/api.url").exists());
        }
    }
}
