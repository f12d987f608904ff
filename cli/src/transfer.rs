//! `tidewire send` and `recv`: a file over a channel.
//!
//! Between two channels, an empty message ends the file, and another comes back once it is stored. So a
//! file that is cut short is an error at both ends. A plain verbs program ends a file by disconnecting.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tidewire_host::Options;
use tidewire_host::channel::{self, Channel, ChannelError, ChannelOptions};
use tidewire_host::verbs::Verbs;

use crate::arguments::Transfer;
use crate::destination::Destination;
use crate::device::{Device, serve};
use crate::interrupt::tidy_exit;
use crate::{open_source, print, progress};

/// What a transfer does once it has its channel.
enum Job {
    Send(Box<dyn Read>, Option<u64>),
    Receive(Destination),
}

fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn send(transfer: &Transfer) -> Result<()> {
    let job = match is_standard(&transfer.file) {
        true => Job::Send(Box::new(io::stdin()), None),
        false => open_source(&transfer.file).map(|(file, metadata)| {
            Job::Send(Box::new(file), metadata.is_file().then_some(metadata.len()))
        })?,
    };
    run(transfer, job)
}

pub fn receive(transfer: &Transfer) -> Result<()> {
    let destination = match is_standard(&transfer.file) {
        true => Destination::direct(File::from(
            std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?,
        )),
        false => Destination::create(&transfer.file, Permissions::from_mode(0o666))
            .with_context(|| format!("cannot write {}", transfer.file.display()))?,
    };
    run(transfer, Job::Receive(destination))
}

fn run(transfer: &Transfer, job: Job) -> Result<()> {
    let is_quiet = matches!(job, Job::Receive(_)) && is_standard(&transfer.file);
    let remove_if_interrupted = tidy_exit()?;
    if let Job::Receive(destination) = &job {
        destination.litter().into_iter().for_each(&remove_if_interrupted);
    }
    let (bytes, time) = match &transfer.device {
        Device::Verbs(_) if transfer.serve.is_some() => bail!("--serve needs a card"),
        Device::Verbs(name) => run_on(&Verbs::open(name)?, transfer, job),
        device => {
            let card = device.card()?;
            let _socket = transfer.serve.as_ref().map(|path| serve(&card, path)).transpose()?;
            transfer.serve.iter().cloned().for_each(remove_if_interrupted);
            run_on(&card, transfer, job)
        }
    }?;
    let seconds = (time.as_secs_f64() * 1e6).round() / 1e6;
    Ok(if is_quiet {
        Ok(())
    } else {
        print::facts(&json!({ "bytes": bytes, "seconds": seconds }), transfer.json)
    }?)
}

/// Returns the file's length, and the time from when the channel was open.
fn run_on<D: channel::Device>(
    device: &D,
    transfer: &Transfer,
    job: Job,
) -> Result<(u64, Duration)> {
    let &Transfer { buffers, buffer_size: buffer_bytes, mtu, ack_timeout, .. } = transfer;
    let keepalive = ChannelOptions::default().keepalive.max(ack_timeout.saturating_mul(10));
    let options = ChannelOptions {
        flows: true,
        buffers,
        buffer_bytes,
        keepalive,
        connection: Options { mtu, ack_timeout, ..Options::default() },
    };
    let channel = match (transfer.connect, transfer.listen.unwrap_or(0)) {
        (Some(peer), _) => Channel::connect(device, peer, &options)
            .with_context(|| format!("cannot connect to {peer}"))?,
        (None, port) => {
            let listener = Channel::listen(device, port, &options)?;
            eprintln!("listening on port {port}");
            listener.accept()?
        }
    };
    let start = Instant::now();
    let bytes = match job {
        Job::Send(source, length) => send_all(channel, source, length)
            .with_context(|| format!("cannot send {}", transfer.file.display())),
        Job::Receive(destination) => receive_all(channel, destination)
            .with_context(|| format!("cannot receive {}", transfer.file.display())),
    };
    Ok((bytes?, start.elapsed()))
}

fn send_all<D: channel::Device>(
    channel: Channel<D>,
    mut source: impl Read,
    length: Option<u64>,
) -> Result<u64> {
    let bar = progress(length, "{bytes}");
    loop {
        let mut buffer = channel.take()?;
        let length = source.read(&mut buffer)?;
        if length > 0 || channel.has_credits() {
            buffer.send(length)?;
        }
        bar.inc(length as u64);
        match length {
            0 if channel.has_credits() => return Ok(channel.receive().map(|_| bar.position())?),
            0 => return Ok(channel.close(Duration::MAX).map(|()| bar.position())?),
            _ => {}
        }
    }
}

fn receive_all<D: channel::Device>(
    channel: Channel<D>,
    mut destination: Destination,
) -> Result<u64> {
    let bar = progress(None, "{bytes}");
    loop {
        match channel.receive() {
            Err(ChannelError::Closed) if !channel.has_credits() => break,
            Ok(message) if message.is_empty() && channel.has_credits() => break,
            message => {
                let message = message?;
                destination.file.write_all(&message)?;
                bar.inc(message.len() as u64);
            }
        }
    }
    destination.commit()?;
    // The file is whole, whether or not the sender hears that.
    _ = channel.send(&[]);
    Ok(bar.position())
}
