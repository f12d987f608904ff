//! Starting and stopping the command.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Output, Stdio};

use rand::{RngCore, SeedableRng};
use serde_json::Value;
use tempfile::TempDir;

pub fn command(folder: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidewire"));
    command.current_dir(folder).args(arguments.split(' '));
    command
}

pub fn tidewire(folder: &TempDir, arguments: &str) -> Output {
    command(folder, arguments).output().unwrap()
}

pub fn json(folder: &TempDir, arguments: &str) -> Value {
    let output = tidewire(folder, &format!("{arguments} --json"));
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Runs a command that must fail with one line, which names `cause`.
pub fn fails(folder: &TempDir, arguments: &str, cause: &str) {
    let output = tidewire(folder, arguments);
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{arguments}");
    assert!(
        message.starts_with("error: ") && message.contains(cause) && message.lines().count() == 1,
        "{arguments}: {message}"
    );
}

/// A folder with the file `source`, and its contents.
pub fn folder() -> (TempDir, Vec<u8>) {
    let (folder, mut bytes) = (TempDir::new().unwrap(), vec![0; 300_001]);
    rand::rngs::SmallRng::seed_from_u64(1).fill_bytes(&mut bytes);
    fs::write(folder.path().join("source"), &bytes).unwrap();
    (folder, bytes)
}

pub fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// A command that runs until it is stopped, or at the latest until the test ends.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Starts `command`, and waits for its `first` line.
pub fn start(command: &mut Command, first: &str) -> Running {
    let (mut child, mut line) =
        (Running(command.stdout(Stdio::piped()).spawn().unwrap()), String::new());
    BufReader::new(child.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line.trim_end(), first);
    child
}

pub fn interrupt(mut child: Running) -> ExitStatus {
    Command::new("sh").args(["-c", &format!("kill {}", child.0.id())]).status().unwrap();
    child.0.wait().unwrap()
}

pub fn stop(child: Running) {
    assert!(interrupt(child).success());
}

/// Card 1 or 2 of a pair, whose cable ends at the sockets `1` and `2`.
pub fn card(folder: &TempDir, own: u8) -> Running {
    card_of("100g", folder, own)
}

/// The same with another profile.
pub fn card_of(profile: &str, folder: &TempDir, own: u8) -> Running {
    let cable = format!("--socket {own} --peer {} --control card{own}", 3 - own);
    start(
        &mut command(
            folder,
            &format!(
                "sim run --profile {profile} {cable} --mac 02:00:00:00:00:0{own} --ip 192.0.2.{own}/24"
            ),
        ),
        "link up",
    )
}

/// Starts `send` or `recv`, and waits until it listens.
pub fn listening(folder: &TempDir, arguments: &str) -> Running {
    let mut child = Running(
        command(folder, &format!("{arguments} --listen 9 --ack-timeout 2s"))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let mut line = [0; 20];
    child.0.stderr.as_mut().unwrap().read_exact(&mut line).unwrap();
    assert_eq!(&line, b"listening on port 9\n");
    child
}
