//! What `ethtool` learns of an Ethernet port's cable: a metre of passive copper, at 40 Gb/s.

use crate::ib::mad::{self, SmpData};
use crate::layout::Layout;
use crate::mlx4::abi::{CableInfo, Ptys, Status};
use crate::rdma::Plug;

/// `en_port.h`: `MLX4_EN_40G_SPEED`, and the bit of `MLX4_40GBASE_CR4`.
pub const SPEED: u8 = 0x40;
const LINK_MODE: u32 = 1 << 6;
/// `port.c`, `mlx4_get_module_info`.
pub const MODULE_INFO: u16 = 0xff60;

/// With one link mode, a write can only ask for what the port has already.
pub fn link_modes(asked: Ptys, has_carrier: bool) -> Result<Ptys, Status> {
    if asked.get(Ptys::REGISTER) != Ptys::ID
        || asked.get(Ptys::WRITE) && asked.get(Ptys::ADMIN) & LINK_MODE == 0
    {
        return Err(Status::BadParam);
    }
    Ok(asked
        .with(Ptys::CAPABILITY, LINK_MODE)
        .with(Ptys::ADMIN, LINK_MODE)
        .with(Ptys::OPERATIONAL, if has_carrier { LINK_MODE } else { 0 }))
}

pub fn read_module(data: &mut SmpData) -> Result<(), mad::Status> {
    let (asked, eeprom) = (CableInfo(*data), Plug::QsfpPlus.eeprom());
    let [start, len] =
        [CableInfo::ADDRESS, CableInfo::SIZE].map(|field| usize::from(asked.get(field)));
    let is_there = (
        asked.get(CableInfo::I2C_ADDRESS),
        asked.get(CableInfo::PAGE),
    ) == (Plug::I2C_ADDRESS, 0);
    let ends = data[CableInfo::DATA..]
        .get_mut(..len)
        .zip(eeprom.get(start..start + len));
    let (to, from) = ends.filter(|_| is_there).ok_or(mad::Status::InvalidValue)?;
    to.copy_from_slice(from);
    Ok(())
}
