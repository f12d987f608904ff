//! Brings the link up, and shows its state.

use embedded_hal::delay::DelayNs;
use embedded_hal::digital::{InputPin, OutputPin};

/// The longest that common gigabit PHYs need their reset held.
const RESET_MS: u32 = 10;

/// A PHY that negotiates by itself once it is out of reset.
pub struct Phy<Link, Led> {
    link: Link,
    led: Led,
    up: bool,
}

impl<Link: InputPin, Led: OutputPin<Error = Link::Error>> Phy<Link, Led> {
    /// Resets the PHY, whose `reset` is active high.
    pub fn start(
        mut reset: impl OutputPin<Error = Link::Error>,
        link: Link,
        led: Led,
        delay: &mut impl DelayNs,
    ) -> Result<Self, Link::Error> {
        reset.set_high()?;
        delay.delay_ms(RESET_MS);
        reset.set_low()?;
        Ok(Phy { link, led, up: false })
    }

    /// Makes the LED follow the link. Returns the link's state if it has changed.
    pub fn poll(&mut self) -> Result<Option<bool>, Link::Error> {
        let up = self.link.is_high()?;
        self.led.set_state(up.into())?;
        Ok((core::mem::replace(&mut self.up, up) != up).then_some(up))
    }
}
