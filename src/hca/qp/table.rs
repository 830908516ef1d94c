//! The QPs that are out of reset, by number.

use super::Qp;
use crate::hca::abi::Status;
use crate::hca::table::Table;

#[derive(Default)]
pub(in crate::hca) struct QpTable {
    qps: Table<Box<Qp>>,
    /// From CONF_SPECIAL_QP. Two QP0s start there, and two QP1s follow.
    pub special_base: Option<u32>,
}

impl QpTable {
    pub fn new(log_size: u8) -> Self {
        Self {
            qps: Table::new(log_size),
            special_base: None,
        }
    }

    #[inline]
    pub fn get_mut(&mut self, qpn: u32) -> Option<&mut Qp> {
        self.qps
            .get_mut(self.qps.index(qpn))
            .map(|qp| &mut **qp)
            .filter(|qp| qp.qpn == qpn)
    }

    pub fn sorted(&self) -> impl Iterator<Item = &Qp> {
        self.qps.sorted().into_iter().map(|(_, qp)| &**qp)
    }

    /// QP0 or QP1 of a port.
    pub fn special(&mut self, number: u32, port: u8) -> Option<&mut Qp> {
        self.get_mut(self.special_base? + 2 * number + u32::from(port - 1))
    }

    pub fn insert(&mut self, qp: Qp) -> Result<(), Status> {
        let index = self.qps.index(qp.qpn);
        self.qps.check_vacant(index).or(Err(Status::BadQpState))?;
        self.qps.insert(index, Box::new(qp));
        Ok(())
    }

    pub fn remove(&mut self, qpn: u32) -> Option<Box<Qp>> {
        self.get_mut(qpn)?;
        self.qps.remove(self.qps.index(qpn)).ok()
    }
}
