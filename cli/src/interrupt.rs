//! What happens when the program is interrupted. It can choose only once.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;

/// How often a program that runs until it is interrupted asks.
pub const TURN: Duration = Duration::from_millis(100);

/// Returns a way to ask whether the program has been interrupted.
pub fn stop_signal() -> Result<impl Fn() -> bool> {
    let stopped = Arc::new(AtomicBool::new(false));
    let stop = stopped.clone();
    ctrlc::set_handler(move || stop.store(true, Ordering::Relaxed))?;
    Ok(move || stopped.load(Ordering::Relaxed))
}

/// From now on, an interrupt removes some files and ends the program. Returns a way to name one.
pub fn tidy_exit() -> Result<impl Fn(PathBuf)> {
    let litter = Arc::new(Mutex::new(Vec::<PathBuf>::new()));
    let files = litter.clone();
    ctrlc::set_handler(move || {
        files
            .lock()
            .iter()
            .flat_map(|files| files.iter())
            .for_each(|path| _ = fs::remove_file(path));
        std::process::exit(130);
    })?;
    Ok(move |path| _ = litter.lock().map(|mut files| files.push(path)))
}
