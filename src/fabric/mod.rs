//! Cards, switches and the cables between them, on one clock.

use std::time::Duration;

use crate::hca::{Hca, Profile};

/// The most cards that one switch can hold.
const MAX_CARDS: usize = 254;

/// A fabric that cannot be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FabricError {
    #[error("{0} cards do not fit: one switch takes from 1 to {MAX_CARDS}")]
    CardCount(usize),
}

pub struct Fabric {
    cards: Vec<Hca>,
}

impl Fabric {
    /// `cards` cards, with port 1 of each on one switch.
    pub fn star(cards: usize) -> Result<Self, FabricError> {
        if !(1..=MAX_CARDS).contains(&cards) {
            return Err(FabricError::CardCount(cards));
        }
        let card = |node| {
            Hca::new(
                Profile::connectx3(),
                0x0002_c903_0010_0000 + 0x10 * node as u64,
            )
        };
        Ok(Self {
            cards: (0..cards).map(card).collect(),
        })
    }
    pub fn cards(&self) -> usize {
        self.cards.len()
    }
    pub fn card_mut(&mut self, node: usize) -> &mut Hca {
        &mut self.cards[node]
    }
    pub fn advance(&mut self, _now: Duration) -> bool {
        false
    }
    pub fn next_deadline(&self) -> Option<Duration> {
        None
    }
}
