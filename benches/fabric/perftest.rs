//! Two guests that have both the card and Soft-RoCE, and perftest's figures from either.

use crate::harness::Cluster;

#[derive(Clone, Copy)]
pub enum Device {
    Card,
    /// On the management network's virtio-net.
    SoftRoce,
}

impl Device {
    pub const BOTH: [Self; 2] = [Self::Card, Self::SoftRoce];

    /// A sample should take a few tenths of a second on either.
    fn choose<T>(self, card: T, soft_roce: T) -> T {
        match self {
            Self::Card => card,
            Self::SoftRoce => soft_roce,
        }
    }
}

pub struct Guests(pub Cluster);

impl Guests {
    pub fn boot() -> Self {
        let cluster = Cluster::boot(2, &[]);
        for node in 0..2 {
            cluster.run(
                node,
                "echo 8 >/proc/sys/vm/nr_hugepages
                ip link set eth0 mtu 9000
                modprobe rdma_rxe
                rdma link add rxe0 type rxe netdev eth0",
            );
        }
        Self(cluster)
    }

    /// With no Soft-RoCE.
    pub fn boot_with_neighbour() -> Self {
        Self(Cluster::boot(3, &[]))
    }

    pub fn stop(self) {
        self.0.stop().expect_status(0);
    }

    /// GB/s.
    pub fn bandwidth(&self, device: Device, program: &str, size: u32) -> f64 {
        let (bytes, most) = device.choose((8_u64 << 30, 400_000), (8 << 20, 1000));
        let count = (bytes / u64::from(size)).clamp(5, most);
        let options = format!("--size={size} --iters={count} --noPeak");
        self.figure(
            device,
            &format!("{program} {options} --report_gbits --output=bandwidth"),
        ) / 8.0
    }

    /// Microseconds.
    pub fn latency(&self, device: Device, program: &str) -> f64 {
        let count = device.choose(10_000, 500);
        self.figure(
            device,
            &format!("{program} --size=2 --iters={count} --output=latency"),
        )
    }

    /// Millions a second.
    pub fn message_rate(&self, device: Device, post_list: u32) -> f64 {
        let count = device.choose(1 << 20, 1 << 12);
        let options = format!("--size=8 --iters={count} --post_list={post_list} --noPeak");
        self.figure(
            device,
            &format!("ib_write_bw {options} --output=message_rate"),
        )
    }

    /// The one number that `--output` makes the client print.
    fn figure(&self, device: Device, command: &str) -> f64 {
        let device = device.choose("--ib-dev=mlx4_0", "--ib-dev=rxe0 --gid-index=1");
        let [_, client] = self.0.pair(&format!("{command} {device} --CPU-freq"));
        let figure = client
            .split_whitespace()
            .last()
            .and_then(|word| word.parse().ok());
        figure.unwrap_or_else(|| panic!("`{command}` printed no figure:\n{client}"))
    }
}
