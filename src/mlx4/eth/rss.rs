//! Receive side scaling: a QP with no queue, which spreads flows over a range of others.

use crate::ib::Qpn;
use crate::layout::Layout;
use crate::mlx4::abi::RssContext;
use crate::packet::ip::{Ip, TCP, UDP};
use crate::packet::rss;

use RssContext as R;

/// The QP that gets a frame, and the frame's hash.
pub(super) fn spread(context: &RssContext, ip: Option<&Ip>) -> (Qpn, u32) {
    match ip.and_then(|ip| hash(context, ip)) {
        Some(hash) => {
            let ring = hash & ((1 << context.get(R::LOG_SIZE)) - 1);
            (Qpn(context.get(R::BASE_QPN) + ring), hash)
        }
        None => (Qpn(context.get(R::DEFAULT_QPN)), 0),
    }
}

fn hash(context: &RssContext, ip: &Ip) -> Option<u32> {
    let [addresses, tcp, udp] = match ip.is_v4 {
        true => [R::IPV4, R::TCP_IPV4, R::UDP_IPV4],
        false => [R::IPV6, R::TCP_IPV6, R::UDP_IPV6],
    }
    .map(|flag| context.get(flag));
    let ports = match ip.protocol {
        Some(TCP) if tcp => &ip.ports()[..],
        Some(UDP) if udp => &ip.ports(),
        _ if addresses => &[],
        _ => return None,
    };
    let input = [ip.addresses(), ports];
    Some(match context.get(R::TOEPLITZ) {
        true => rss::toeplitz(&context.part(R::KEY), input),
        false => rss::xor(input).into(),
    })
}
