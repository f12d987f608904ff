//! What `--device` names.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use tidewire_host::link::LinkControl;
use tidewire_host::remote::{OwnerSocket, RemotePlatform, Role};
use tidewire_host::{Card, Monitor};

/// The way to a card, or to another RDMA device.
#[derive(Clone)]
pub enum Device {
    Sim(PathBuf),
    Owner(PathBuf),
    Verbs(String),
}

impl FromStr for Device {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) =
            text.split_once(':').filter(|(_, name)| !name.is_empty()).unwrap_or_default();
        match &*kind.to_lowercase() {
            "sim" => Ok(Device::Sim(name.into())),
            "owner" => Ok(Device::Owner(name.into())),
            "verbs" => Ok(Device::Verbs(name.into())),
            _ => Err("expected sim:SOCKET, owner:SOCKET or verbs:NAME"),
        }
    }
}

impl Device {
    fn platform(&self, role: Role) -> Result<RemotePlatform> {
        let path = match self {
            Device::Verbs(_) => {
                bail!("a verbs device can only send and recv; this command needs a card")
            }
            Device::Owner(_) if role == Role::Owner => bail!(
                "an owner's socket can only watch and manage its card; this command must own one"
            ),
            Device::Sim(path) | Device::Owner(path) => path,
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

    pub fn link(&self) -> Result<LinkControl> {
        Ok(LinkControl::new(self.platform(Role::Watcher)?)?)
    }
}

/// Serves `card` as `owner:PATH`.
pub fn serve(card: &Card, path: &Path) -> Result<OwnerSocket> {
    card.serve(path).with_context(|| format!("cannot serve {}", path.display()))
}
