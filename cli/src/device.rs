//! What `--device` names.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use tidewire_host::{Card, Monitor};
use tidewire_sim::{RemotePlatform, Role};

/// The way to a card, or to another RDMA device.
#[derive(Clone)]
pub enum Device {
    Sim(PathBuf),
    Verbs(String),
}

impl FromStr for Device {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) =
            text.split_once(':').filter(|(_, name)| !name.is_empty()).unwrap_or_default();
        match &*kind.to_lowercase() {
            "sim" => Ok(Device::Sim(name.into())),
            "verbs" => Ok(Device::Verbs(name.into())),
            _ => Err("expected sim:SOCKET or verbs:NAME"),
        }
    }
}

impl Device {
    fn platform(&self, role: Role) -> Result<RemotePlatform> {
        let Device::Sim(path) = self else {
            bail!("a verbs device can only send and recv; this command needs a card")
        };
        RemotePlatform::connect(path, role)
            .with_context(|| format!("cannot reach the card at {}", path.display()))
    }

    /// Takes the card over, and waits until it has an address.
    pub fn card(&self) -> Result<Card> {
        let card = Card::take_over(self.platform(Role::Owner)?)?;
        card.wait_for_address(std::time::Duration::from_secs(30))?;
        Ok(card)
    }

    pub fn monitor(&self) -> Result<Monitor> {
        Ok(Monitor::new(self.platform(Role::Watcher)?)?)
    }
}
