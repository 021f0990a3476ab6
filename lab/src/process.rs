use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::wait::{DEADLINE, poll};
use crate::{Folder, janitor};

/// Linux reports CPU time in hundredths of a second on every architecture.
const CLOCK_TICK: Duration = Duration::from_millis(10);
const RUN_LIMIT: Duration = Duration::from_mins(3);

/// The path of an installed server or tool.
pub fn program(name: &str) -> PathBuf {
    let installed = || Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(".lab/bin");
    let path = env::var_os("LAB_BIN").map_or_else(installed, PathBuf::from).join(name);
    assert!(path.exists(), "{} is missing: run scripts/install-tools", path.display());
    path
}

/// A command line. The child inherits `PATH` alone and gets an empty home, so that it never
/// finds the developer's own cluster, tokens or proxy.
#[derive(Clone, Debug)]
pub struct Launch {
    program: PathBuf,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    input: String,
}

impl Launch {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), args: Vec::new(), env: BTreeMap::new(), input: String::new() }
    }

    pub fn arg(mut self, arg: impl Into<String>) -> Self {
        self.args.push(arg.into());
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// What the child reads on stdin.
    pub fn input(mut self, input: &str) -> Self {
        input.clone_into(&mut self.input);
        self
    }

    /// Starts it in the background, with stdout and stderr in one log.
    pub fn spawn(self) -> Process {
        Process::new(self, LOG)
    }

    /// Runs it to its end.
    pub fn run(self) -> Output {
        let mut process = Process::new(self, "stdout");
        let status = process.wait_within(RUN_LIMIT);
        Output { code: status.code(), stdout: process.read("stdout"), stderr: process.log() }
    }

    fn start(&self, home: &Folder, stdout: &str) -> Child {
        let append = |name| File::options().create(true).append(true).open(home.file(name));
        Command::new(&self.program)
            .args(&self.args)
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap_or_default())
            .env("HOME", home.path())
            .envs(&self.env)
            .process_group(janitor::process_group())
            .stdin(File::open(home.write("stdin", &self.input)).expect("a readable file"))
            .stdout(append(stdout).expect("a writable log"))
            .stderr(append(LOG).expect("a writable log"))
            .spawn()
            .unwrap_or_else(|error| panic!("can't start {}: {error}", self.program.display()))
    }
}

const LOG: &str = "log";

#[derive(Debug)]
pub struct Output {
    /// `None` when a signal ended the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let Ok(value) = serde_json::from_str(&self.stdout) else {
            panic!("stdout is not JSON: {self:#?}");
        };
        value
    }
}

/// A child process, killed and reaped on drop.
pub struct Process {
    launch: Launch,
    child: Child,
    home: Folder,
}

impl Process {
    fn new(launch: Launch, stdout: &str) -> Self {
        let home = Folder::new(&launch.program.file_name().unwrap_or_default().to_string_lossy());
        Self { child: launch.start(&home, stdout), launch, home }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("our own child").is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once a child is reaped, its ID may belong to somebody else.
        if self.is_running() {
            kill(Pid::from_raw(self.id().cast_signed()), signal).expect("our own child");
        }
    }

    pub fn freeze(&mut self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn thaw(&mut self) {
        self.signal(Signal::SIGCONT);
    }

    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.child.wait().expect("our own child");
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.wait_within(DEADLINE)
    }

    #[track_caller]
    fn wait_within(&mut self, limit: Duration) -> ExitStatus {
        let ended = poll(limit, || !self.is_running()).is_some();
        assert!(ended, "{} did not exit:\n{}", self.launch.program.display(), self.tail(20));
        self.child.wait().expect("our own child")
    }

    /// Kills it if it still runs, and starts the same command line. The log goes on.
    pub fn restart(&mut self) {
        self.kill();
        self.child = self.launch.start(&self.home, LOG);
    }

    /// Waits for a server to come up, and shows its log if it doesn't.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut() -> bool) {
        let settled = poll(DEADLINE * 3, || !self.is_running() || holds()).is_some();
        assert!(settled, "never true: {what}\n{}", self.tail(20));
        assert!(self.is_running(), "never true: {what}\n{}", self.tail(20));
    }

    pub fn log(&self) -> String {
        self.read(LOG)
    }

    pub fn tail(&self, count: usize) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }

    pub fn resident_kib(&self) -> u64 {
        self.status_kib("VmRSS:")
    }

    pub fn peak_resident_kib(&self) -> u64 {
        self.status_kib("VmHWM:")
    }

    /// User and system time so far.
    pub fn cpu_time(&self) -> Duration {
        let stat = self.proc_file("stat");
        let (_, after_name) = stat.rsplit_once(')').expect("a process name");
        let ticks = after_name.split_whitespace().skip(11).take(2);
        CLOCK_TICK * ticks.map(|count| count.parse::<u32>().expect("a number")).sum::<u32>()
    }

    pub fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.id())).expect("a running process").count()
    }

    /// The IDs of its own children, unreaped ones included.
    pub fn children(&self) -> Vec<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).expect("a running process");
        let lists = threads.flatten().flat_map(|task| fs::read_to_string(task.path().join("children")));
        lists.collect::<String>().split_whitespace().map(str::to_owned).collect()
    }

    fn status_kib(&self, key: &str) -> u64 {
        let status = self.proc_file("status");
        let value = status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
        value.and_then(|kib| kib.parse().ok()).expect("a running process")
    }

    fn proc_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.id())).expect("a running process")
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.home.file(name)).unwrap_or_default()).into_owned()
    }

    /// Shows the end of the log beside a failing test.
    pub(crate) fn report_if_panicking(&self) {
        if thread::panicking() {
            eprintln!("--- {}\n{}", self.launch.args.join(" "), self.tail(40));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
