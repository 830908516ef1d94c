//! Whoever holds a cable or the uplink forges packets, frames and MADs. Every driver is honest.

mod packets;
mod subnet;
mod traffic;

use super::Reached;
use super::input::Input;

pub fn wire(data: &[u8]) -> Reached {
    let (mut setup, steps) = Input::steps(data);
    match setup.below(3) {
        0 => subnet::play(&mut setup, steps),
        link => traffic::play(&mut setup, link == 2, steps),
    }
}
