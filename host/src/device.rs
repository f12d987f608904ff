//! Registers and commands: the part of a card that all its objects share.

use std::cell::{Cell, RefCell};

use std::time::Duration;

use tidewire_spec::LAYOUT_HASH;
use tidewire_spec::commands::{ARGUMENTS_AT, Command, REPLY_AT, Refusal, Reply};
use tidewire_spec::record::Record;
use tidewire_spec::registers::{HOST_MAILBOX, Health, HostRegister, ID, Interrupts, Sizes};

use crate::events::Mail;
use crate::{Address, Error, Platform, Result};

/// Longer than the firmware tries ARP.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(5);
/// The driver puts all its objects in this protection domain.
pub const DOMAIN: u16 = 1;

pub(crate) struct Device {
    pub platform: Box<dyn Platform>,
    pub sizes: Sizes,
    pub address: Cell<Address>,
    pub(crate) mail: RefCell<Mail>,
    /// The interrupts that are enabled.
    enabled: Cell<Option<Interrupts>>,
    /// After one command has been lost, no reply can be trusted.
    lost: Cell<bool>,
}

impl Device {
    pub fn new(platform: Box<dyn Platform>) -> Result<Self> {
        let [id, layout, sizes] = [HostRegister::Id, HostRegister::Layout, HostRegister::Sizes]
            .map(|register| platform.read(register.offset()));
        match (id, layout) {
            (ID, LAYOUT_HASH) => Ok(Device {
                platform,
                sizes: Sizes::from_words(&[sizes]),
                address: Cell::new(Address::dhcp([0; 6])),
                mail: RefCell::default(),
                enabled: Cell::new(None),
                lost: Cell::new(false),
            }),
            (ID, _) => Err(Error::OtherLayout(layout)),
            _ => Err(Error::NotTidewire(id)),
        }
    }

    pub fn write(&self, register: HostRegister, value: impl Record<Words = [u32; 1]>) {
        self.platform.write(register.offset(), value.to_words()[0]);
    }

    /// Reads the record at `offset` on the card's port, from its first word to its last.
    pub fn read<R: Record>(&self, offset: usize) -> R {
        R::from_fn(|word| self.platform.read(offset + 4 * word))
    }

    /// Writes one, in the same order.
    pub fn write_record(&self, offset: usize, record: impl Record) {
        for (index, &word) in record.to_words().as_ref().iter().enumerate() {
            self.platform.write(offset + 4 * index, word);
        }
    }

    /// The row of the connection with this queue pair number.
    pub fn row_of(&self, qpn: u32) -> u16 {
        (qpn & ((1 << self.sizes.connections) - 1)) as u16
    }

    fn enable(&self, interrupts: Interrupts) {
        if self.enabled.replace(Some(interrupts)) != Some(interrupts) {
            self.write(HostRegister::InterruptEnable, interrupts);
        }
    }

    /// Enables `interrupts`, and returns and clears those that are pending.
    #[cfg(feature = "net")]
    pub fn take_interrupts(&self, interrupts: Interrupts) -> Interrupts {
        self.enable(interrupts);
        let pending = Interrupts::from_words(&[self
            .platform
            .read(HostRegister::Interrupts.offset())
            & interrupts.to_words()[0]]);
        self.write(HostRegister::Interrupts, pending);
        pending
    }

    pub fn health(&self) -> Health {
        self.read(HostRegister::Health.offset())
    }

    /// Fails if the card has gone, or its firmware has stopped.
    pub fn check_running(&self) -> Result<()> {
        match self.platform.read(HostRegister::Health.offset()) {
            u32::MAX => Err(Error::Gone),
            health if Health::from_words(&[health]).crashed => Err(Error::Crashed),
            _ => Ok(()),
        }
    }

    /// Sleeps for at most `time`. An owner masks its interrupts, which would cut that short. A watcher
    /// has never enabled any, and leaves the owner's alone.
    pub fn pause(&self, time: Duration) {
        if self.enabled.get().is_some() {
            self.enable(Interrupts::default());
        }
        self.platform.wait(time);
    }

    /// Calls `check` until it returns something or `timeout` is over, sleeping on `interrupts` between.
    pub fn wait_for<T>(
        &self,
        interrupts: Interrupts,
        timeout: Duration,
        mut check: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let deadline = self.platform.now().saturating_add(timeout);
        loop {
            self.write(HostRegister::Interrupts, interrupts);
            if let Some(found) = check() {
                return Some(found);
            }
            let left = deadline.checked_sub(self.platform.now()).filter(|left| !left.is_zero())?;
            self.enable(interrupts);
            self.platform.wait(left);
        }
    }

    /// Waits until the firmware has no command.
    pub fn settle(&self) -> Result<()> {
        let done = Interrupts { command: true, ..Default::default() };
        let outcome = self.wait_for(done, COMMAND_TIMEOUT, || {
            match self.platform.read(HostRegister::Command.offset()) {
                0 => Some(Ok(())),
                _ => self.check_running().err().map(Err),
            }
        });
        outcome.unwrap_or(Err(Error::NoAnswer)).inspect_err(|_| self.lost.set(true))
    }

    /// Runs a command. `refused` explains a refusal.
    pub fn command(
        &self,
        command: Command,
        arguments: impl Record,
        refused: impl FnOnce(Refusal) -> Error,
    ) -> Result<Reply> {
        if self.lost.get() {
            return Err(Error::NoAnswer);
        }
        self.write_record(HOST_MAILBOX + ARGUMENTS_AT, arguments);
        self.platform.write(HostRegister::Command.offset(), command as u32);
        self.settle()?;
        let reply: Reply = self.read(HOST_MAILBOX + REPLY_AT);
        match reply.refusal {
            Refusal::None => Ok(reply),
            Refusal::Frozen => Err(Error::Frozen),
            refusal => Err(refused(refusal)),
        }
    }

    /// Runs a command that makes one of the card's `things`.
    pub fn create(
        &self,
        command: Command,
        arguments: impl Record,
        things: &'static str,
    ) -> Result<Reply> {
        self.command(command, arguments, |refusal| match refusal {
            Refusal::Exhausted => Error::Exhausted(things),
            _ => Error::Invalid("the card cannot reach the platform's DMA memory"),
        })
    }

    /// Returns whether the object is certainly gone. If not, the card may still use its memory.
    pub fn destroy(&self, command: Command, number: u32) -> bool {
        self.command(command, tidewire_spec::commands::Object { number }, |_| Error::NoAnswer)
            .is_ok()
    }
}
