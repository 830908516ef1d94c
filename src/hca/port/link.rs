//! Link training, which takes no time here.

use super::Port;
use crate::ib::Layout;
use crate::ib::attributes::{MlnxExtendedPortInfo, PhysicalState, PortInfo, PortState};

/// 1X and 4X.
pub(super) const WIDTHS: u8 = 0b11;
/// SDR, DDR and QDR.
pub(super) const SPEEDS: u8 = 0b111;
const QDR: u8 = 0b100;
pub(super) const FDR: u8 = 1;

/// What one end will accept, or what both ends agree on.
#[derive(Clone, Copy)]
pub(crate) struct LinkTerms {
    widths: u8,
    speeds: u8,
    fdr: bool,
    fdr10: bool,
    mtu: u8,
    vls: u8,
}

impl LinkTerms {
    pub fn shared_with(self, other: Self) -> Option<Self> {
        let terms = Self {
            widths: self.widths & other.widths,
            speeds: self.speeds & other.speeds,
            fdr: self.fdr && other.fdr,
            fdr10: self.fdr10 && other.fdr10,
            mtu: self.mtu.min(other.mtu),
            vls: self.vls.min(other.vls),
        };
        (terms.widths != 0 && terms.speeds != 0).then_some(terms)
    }
}

impl Port {
    /// `None` if the port does not want a link.
    pub fn link_terms(&self) -> Option<LinkTerms> {
        let terms = LinkTerms {
            widths: self.info.get(PortInfo::LINK_WIDTH_ENABLED),
            speeds: self.info.get(PortInfo::LINK_SPEED_ENABLED),
            fdr: self.info.get(PortInfo::LINK_SPEED_EXT_ENABLED) & FDR != 0,
            fdr10: self
                .extended_info
                .get(MlnxExtendedPortInfo::LINK_SPEED_ENABLED),
            mtu: self.info.get(PortInfo::MTU_CAP),
            vls: self.info.get(PortInfo::VL_CAP),
        };
        (self.powered && self.info.get(PortInfo::PHYSICAL_STATE) != PhysicalState::Disabled)
            .then_some(terms)
    }

    pub(super) fn link_up(&mut self, terms: LinkTerms) {
        let best = |choices: u8| 1 << choices.ilog2();
        let is_qdr = best(terms.speeds) == QDR;
        self.info
            .set(PortInfo::LINK_WIDTH_ACTIVE, best(terms.widths));
        self.info
            .set(PortInfo::LINK_SPEED_ACTIVE, best(terms.speeds));
        self.info.set(
            PortInfo::LINK_SPEED_EXT_ACTIVE,
            if terms.fdr { FDR } else { 0 },
        );
        self.extended_info.set(
            MlnxExtendedPortInfo::LINK_SPEED_ACTIVE,
            is_qdr && terms.fdr10 && !terms.fdr,
        );
        self.info.set(PortInfo::NEIGHBOR_MTU, terms.mtu);
        self.info.set(PortInfo::OPERATIONAL_VLS, terms.vls);
        self.info.set(PortInfo::PORT_STATE, PortState::Initialize);
        self.info
            .set(PortInfo::PHYSICAL_STATE, PhysicalState::LinkUp);
    }

    /// Returns whether the link was up.
    pub(super) fn link_down(&mut self) -> bool {
        let was_up = self.state() != PortState::Down;
        self.counters.link_downed += u64::from(was_up);
        self.info.set(PortInfo::PORT_STATE, PortState::Down);
        self.info.set(PortInfo::LINK_SPEED_EXT_ACTIVE, 0);
        if self.info.get(PortInfo::PHYSICAL_STATE) == PhysicalState::LinkUp {
            self.info.set(
                PortInfo::PHYSICAL_STATE,
                self.info.get(PortInfo::LINK_DOWN_DEFAULT_STATE),
            );
        }
        was_up
    }
}
