//! Cleans up what no destructor reaches: servers in a `static`, and everything after a signal.
//!
//! Every child joins one process group. A shell outside that group waits for this process to
//! close a pipe, which it does however it ends, then kills the group and removes the folders.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

const SWEEP: &str = r#"read -r _; kill -KILL "-$1"; [ -n "$LAB_KEEP" ] || rm -rf "$2" || rm -rf "$2""#;

struct Janitor {
    root: PathBuf,
    group_leader: Child,
    _sweeper: Child,
}

static JANITOR: LazyLock<Janitor> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("lab-").tempdir();
    let root = root.expect("a temporary folder").keep();
    let group_leader = wait_on_pipe(&mut Command::new("cat"));
    let sweeper =
        wait_on_pipe(Command::new("sh").args(["-c", SWEEP, "lab-janitor", &group_leader.id().to_string()]).arg(&root));
    Janitor { root, group_leader, _sweeper: sweeper }
});

fn wait_on_pipe(command: &mut Command) -> Child {
    command
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .expect("sh and cat are on PATH")
}

pub fn root_folder() -> &'static Path {
    &JANITOR.root
}

pub fn process_group() -> i32 {
    JANITOR.group_leader.id().cast_signed()
}
