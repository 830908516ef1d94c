//! As mlx4_en has it: a B0 entry for the MAC, which leads to an RSS QP.

use hcasim::testing::mlx4::*;

use super::{BURST, Burst, RECEIVER, greeting, time};

pub fn link(frame: &[u8]) -> Burst {
    use RssContext as R;
    let (rig, [left, right]) = Rig::ethernet(unchanged);
    let mut sender = Qp::raw(&left, &unchanged);
    let mut ring = Qp::numbered(&right, 0x4000, ServiceType::Mlx, &|context| {
        context.set(QpContext::MTU, QpContext::RAW_MTU)
    });
    ring.start();
    ring.send_frame(&greeting());
    let mut rss = R::default()
        .with(R::BASE_QPN, ring.qpn)
        .with(R::DEFAULT_QPN, ring.qpn);
    [R::TOEPLITZ, R::IPV4, R::UDP_IPV4]
        .into_iter()
        .for_each(|flag| rss.set(flag, true));
    rss.put(R::KEY, &pattern(1, 40)[..]);
    let mut context = ring.context.with(QpContext::RSS, true);
    context.put(R::OFFSET, &rss);
    for opcode in [Opcode::Rst2InitQp, Opcode::Init2RtrQp] {
        ring.modify_with(opcode, 0x100, &context, 0).unwrap();
    }
    right.listen(RECEIVER, &[0x4100]);

    let wr = (Wr::send(sender.stage(frame)).with(ControlSegment::IP_CHECKSUM, true))
        .with(ControlSegment::L4_CHECKSUM, true);
    Box::new(move || {
        ring.expect(BURST, 2048);
        (0..BURST).for_each(|_| sender.queue(wr.clone()));
        let spent = time(&rig, || sender.ring());
        assert_eq!(sender.sent(), [OK; BURST]);
        let is_good = |cqe: &&Cqe| cqe.get(Cqe::CHECKSUM) == 0xffff && cqe.get(Cqe::IMMEDIATE) != 0;
        assert_eq!(ring.receive_cq.poll().iter().filter(is_good).count(), BURST);
        spent
    })
}
