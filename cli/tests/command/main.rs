//! The command, as a user runs it.

mod failures;
mod manage;
mod network;
mod simulate;
mod support;
mod transfer;
