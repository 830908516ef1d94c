//! Which function of which card each node has.

use hcasim::daemon::Seat;
use hcasim::hca::Function;

/// An x86 CPU has about 200 interrupt vectors, and with one CPU each function asks for three.
/// mlx4_ib divides by zero on a function that gets no completion vector.
const MOST_VFS_WITH_ALL_VECTORS: u8 = 48;

/// The cards' own nodes come first, and then those that have a VF.
#[derive(Clone)]
pub struct Seats {
    seats: Vec<Seat>,
    /// Of each card.
    vfs: u8,
}

impl Seats {
    pub fn new(cards: usize, vfs: u8) -> Self {
        let seats = (0..cards).map(|card| Seat::new(card, Function::PF));
        Self {
            seats: seats.collect(),
            vfs,
        }
    }

    /// Adds a node on the card's last free VF, since the driver can only probe the first ones.
    pub fn lend(&mut self, card: usize) -> Option<Seat> {
        let vf = Some(self.kept(card)).filter(|&vf| vf > 0)?;
        self.seats.push(Seat::new(card, Function(vf)));
        self.seats.last().copied()
    }

    /// By node.
    pub fn all(&self) -> &[Seat] {
        &self.seats
    }

    /// How many VFs there can be on the node's own PCI bus.
    pub fn vfs_below(&self, node: usize) -> u8 {
        match self.seats[node].function {
            Function::PF => self.vfs,
            _ => 0,
        }
    }

    /// `append` is the user's part of the kernel's command line, which comes after these.
    pub fn module_parameters(&self, node: usize, cpus: u8, append: &str) -> Option<String> {
        let (vfs, mut left) = (self.vfs_below(node), self.kept(node));
        let is_crowded = cpus == 1 && vfs > MOST_VFS_WITH_ALL_VECTORS;
        let vectors = if is_crowded { " mlx4_core.msi_x=2" } else { "" };
        // The user's `num_vfs` may be a list, by port. `probe_vf` must then be one too.
        let append = append.replace('-', "_");
        let words = append.split_whitespace();
        let counts = words
            .rev()
            .find_map(|word| word.strip_prefix("mlx4_core.num_vfs="));
        let probed = counts
            .unwrap_or_default()
            .trim_matches('"')
            .split(',')
            .map(|count| {
                let count = count.parse().unwrap_or(vfs).min(left);
                left -= count;
                count.to_string()
            });
        let probed = Vec::from_iter(probed).join(",");
        (vfs > 0).then(|| format!("mlx4_core.num_vfs={vfs} mlx4_core.probe_vf={probed}{vectors}"))
    }

    /// How many of the card's VFs stay with the PF's guest.
    pub fn kept(&self, card: usize) -> u8 {
        let is_lent = |seat: &&Seat| seat.node == card && seat.function != Function::PF;
        let last_lent = self.seats.iter().rfind(is_lent);
        last_lent.map_or(self.vfs, |seat| seat.function.0 - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guests_take_vfs_from_the_end_and_the_pf_probes_the_rest() {
        let mut seats = Seats::new(2, 2);
        let lent = [0, 1, 0, 0].map(|card| seats.lend(card).map(|seat| seat.to_string()));
        let want = [
            Some("node0-vf2"),
            Some("node1-vf2"),
            Some("node0-vf1"),
            None,
        ];
        assert_eq!(lent.each_ref().map(Option::as_deref), want);

        let parameters = [0, 1, 2].map(|node| seats.module_parameters(node, 1, ""));
        let want = [
            Some("mlx4_core.num_vfs=2 mlx4_core.probe_vf=0"),
            Some("mlx4_core.num_vfs=2 mlx4_core.probe_vf=1"),
            None,
        ];
        assert_eq!(parameters.each_ref().map(Option::as_deref), want);
    }

    #[test]
    fn probe_vf_takes_the_form_of_the_users_num_vfs() {
        let mut seats = Seats::new(1, 6);
        seats.lend(0);
        for (num_vfs, probe_vf) in [("3", "3"), ("2,4", "2,3"), ("1,2,3", "1,2,2")] {
            let append = format!("quiet mlx4_core.num_vfs={num_vfs}");
            let parameters = seats.module_parameters(0, 1, &append).unwrap();
            assert!(
                parameters.ends_with(&format!("probe_vf={probe_vf}")),
                "{parameters}"
            );
        }
    }

    #[test]
    fn many_functions_on_one_cpu_get_two_vectors_each() {
        let is_limited = |(vfs, cpus)| {
            let parameters = Seats::new(1, vfs).module_parameters(0, cpus, "");
            parameters.unwrap().ends_with(" mlx4_core.msi_x=2")
        };
        let cases = [(48, 1), (49, 1), (63, 1), (63, 2)];
        assert_eq!(cases.map(is_limited), [false, true, true, false]);
    }
}
