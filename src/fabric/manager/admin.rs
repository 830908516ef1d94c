//! The subnet administrator's front door (15.4): from a request to its response.

use zerocopy::{FromBytes, IntoBytes};

use super::{SubnetManager, TIMEOUT};
use crate::ib::attributes::ClassPortInfo;
use crate::ib::mad::{Mad, Method, Status};
use crate::ib::sa::{self, McMemberRecord, SaHeader, join, selector};
use crate::ib::{Headers, Layout};

/// The most that one answer holds.
pub(super) const MAX_RECORDS: usize = 1 << 16;

pub(super) struct Query {
    pub attribute: u16,
    pub modifier: u32,
    pub mask: u64,
    /// It carries an SM_Key. Any will do: the built-in SA keeps no secrets.
    pub is_trusted: bool,
    pub data: [u8; 200],
}

impl Query {
    pub fn has_all(&self, components: u64) -> bool {
        self.mask & components == components
    }

    /// The selector for component number `value`, if that is asked for. It is the component before.
    pub fn selector(&self, value: u32, given: u8) -> Option<u8> {
        self.has_all(1 << value)
            .then_some(if self.has_all(1 << (value - 1)) {
                given
            } else {
                selector::EXACTLY
            })
    }

    pub fn record<T: FromBytes + IntoBytes>(&self) -> T {
        self.record_at(0)
    }

    pub fn record_at<T: FromBytes + IntoBytes>(&self, offset: usize) -> T {
        let mut record = T::new_zeroed();
        record
            .as_mut_bytes()
            .copy_from_slice(&self.data[offset..][..size_of::<T>()]);
        record
    }
}

pub(super) fn selects<T: Ord>(selector: Option<u8>, offered: T, asked: T) -> bool {
    match selector {
        Some(selector::GREATER) => offered > asked,
        Some(selector::LESS) => offered < asked,
        Some(selector::EXACTLY) => offered == asked,
        _ => true,
    }
}

impl SubnetManager {
    pub(super) fn administer(&mut self, headers: &Headers, request: &Mad) {
        let (method, header) = (
            request.get(Mad::METHOD),
            request.part::<SaHeader>(SaHeader::OFFSET),
        );
        if header.get(SaHeader::RMPP_ACTIVE)
            && header.get(SaHeader::RMPP_TYPE) != SaHeader::RMPP_DATA
        {
            let segments = self.transfers.on_control(headers.lrh.slid, request);
            return segments
                .iter()
                .for_each(|segment| self.reply(headers, segment));
        }
        if request.is_response() {
            return;
        }
        let query = Query {
            attribute: request.get(Mad::ATTRIBUTE),
            modifier: request.get(Mad::MODIFIER),
            mask: header.get(SaHeader::COMPONENT_MASK),
            is_trusted: header.get(SaHeader::SM_KEY) != 0,
            data: request.part(SaHeader::DATA),
        };
        let result = match (
            request.get(Mad::BASE_VERSION),
            request.get(Mad::CLASS_VERSION),
        ) {
            (1, sa::CLASS_VERSION) => self.serve(headers, method, &query),
            _ => Err(Status::BadVersion),
        };
        let result = result.and_then(|records| match (method, records.len()) {
            (Method::GetTable, 0..=MAX_RECORDS) | (_, 1) => Ok(records),
            (Method::GetTable, _) => Err(sa::NO_RESOURCES),
            (_, 0) => Err(sa::NO_RECORDS),
            _ => Err(sa::TOO_MANY_RECORDS),
        });
        let mut response = request.with(
            Mad::STATUS,
            result.as_ref().err().copied().unwrap_or(Status::Success),
        );
        response.set(
            Mad::METHOD,
            if method == Method::Set {
                Method::GetResp
            } else {
                Method(method.0 | 0x80)
            },
        );

        let mut records = result.unwrap_or_default();
        let words = records.first().map_or(0, |record| record.len().div_ceil(8));
        records
            .iter_mut()
            .for_each(|record| record.resize(8 * words, 0));
        let header = SaHeader::default().with(SaHeader::COMPONENT_MASK, query.mask);
        response.put(
            SaHeader::OFFSET,
            &header.with(
                SaHeader::ATTRIBUTE_OFFSET,
                u16::try_from(words).unwrap_or(0),
            ),
        );
        response.put(SaHeader::DATA, &[0u8; 200]);
        match method {
            Method::GetTable => {
                response = self
                    .transfers
                    .start(headers.lrh.slid, response, records.concat())
            }
            _ => response.put(SaHeader::DATA, &records.concat()[..]),
        }
        self.reply(headers, &response);
    }

    fn serve(
        &mut self,
        headers: &Headers,
        method: Method,
        query: &Query,
    ) -> Result<Vec<Vec<u8>>, Status> {
        match (method, query.attribute) {
            (Method::Get, sa::CLASS_PORT_INFO) => Ok(vec![self.class_port_info().0.to_vec()]),
            (Method::Get | Method::GetTable, sa::PATH_RECORD) => Ok(self
                .paths(query)?
                .iter()
                .map(|path| path.0.to_vec())
                .collect()),
            (Method::Get | Method::GetTable, _) => self.records(query),
            (Method::Set | Method::Delete, sa::MC_MEMBER_RECORD) => {
                let asked: McMemberRecord = query.record();
                // A port speaks only for itself.
                let port = self.port_of(asked.get(McMemberRecord::PORT_GUID));
                let port = port
                    .filter(|&id| self.subnet[id].lid == headers.lrh.slid)
                    .ok_or(sa::REQUEST_INVALID)?;
                let is_send_only =
                    asked.get(McMemberRecord::JOIN_STATE) & join::SEND_ONLY_FULL != 0;
                let record = match method {
                    Method::Delete => self.groups.leave(query),
                    _ if is_send_only && !self.policy.send_only_full_member => {
                        Err(sa::REQUEST_INVALID)
                    }
                    _ => self.groups.join(query, &self.pkeys(port)),
                };
                Ok(vec![record?.0.to_vec()])
            }
            (Method::Set | Method::Delete, sa::GUID_INFO_RECORD) => Ok(vec![
                self.change_aliases(headers, method, query)?.0.to_vec(),
            ]),
            (Method::Set | Method::Delete, _) => Err(Status::UnsupportedAttribute),
            _ => Err(Status::UnsupportedMethod),
        }
    }

    fn class_port_info(&self) -> ClassPortInfo {
        ClassPortInfo::default()
            .with(ClassPortInfo::BASE_VERSION, 1)
            .with(ClassPortInfo::CLASS_VERSION, sa::CLASS_VERSION)
            .with(
                ClassPortInfo::CAPABILITY_MASK,
                sa::CAP_UD_MULTICAST | sa::CAP_PORT_INFO_MASK_MATCH,
            )
            .with(
                ClassPortInfo::CAPABILITY_MASK_2,
                u32::from(self.policy.send_only_full_member) * sa::CAP2_SEND_ONLY_FULL_MEMBER,
            )
            .with(ClassPortInfo::RESP_TIME_VALUE, TIMEOUT)
    }
}
