//! Turns a VMM's messages into calls on a card.

pub(crate) mod vhost_user;
