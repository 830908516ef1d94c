//! Training a cable's link, and telling its ends.

use super::Fabric;
use super::cables::{Device, End};

impl Fabric {
    pub(super) fn train_requested(&mut self, device: Device) {
        while let Some(port) = self.node(device).pop_retrain() {
            self.retrain(End { device, port });
        }
    }

    /// Takes a cable's link down, and up again if both ends want it. Returns the nodes where that changed something.
    pub(super) fn train(&mut self, end: End) -> [Option<Device>; 2] {
        let ends = [Some(end), self.cables.other_end(end)];
        let [near, far] =
            ends.map(|end| end.and_then(|end| self.node(end.device)[end.port].link_terms()));
        let terms = near
            .zip(far)
            .and_then(|(near, far)| near.shared_with(far))
            .filter(|_| !self.pulled.contains(&end));
        ends.map(|end| {
            end.filter(|end| self.node(end.device).train(end.port, terms))
                .map(|end| end.device)
        })
    }

    /// Trains a link, and tells both ends' drivers or subnet managers.
    pub(super) fn retrain(&mut self, end: End) {
        for device in self.train(end).into_iter().flatten() {
            match device {
                Device::Card(node) => self.cards[node].report_port_changes(),
                Device::Modelled(index) => {
                    self.modelled[index].note_link_change();
                    self.stir(index);
                }
            }
        }
    }
}
