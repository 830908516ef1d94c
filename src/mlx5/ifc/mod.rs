//! What the mlx5 drivers and the card exchange through registers and memory.
//!
//! A record declared with `ifc!` is a `struct mlx5_ifc_…_bits` of `include/linux/mlx5/mlx5_ifc.h`, and
//! its fields have that header's names. Every other record names the C struct that it follows.

/// Declares records by the header's own measure: the offset and the width in bits, counted from the
/// top of the first big-endian word. `nested` gives the place of each record or list within.
/// A record may stand for several of the header's, and may leave out their ends.
macro_rules! ifc {
    ($($(#[$doc:meta])* $name:ident[$size:expr] = $($source:ident)|+ {
        $($(#[$field_doc:meta])* $field:ident: $ty:ty = $place:tt $(.$naming:ident $names:tt)*;)*
    } $(, nested { $($part:ident = $offset:expr;)* })?)*) => {
        $crate::layout::layout! {$(
            $(#[$doc])*
            $name[$size] { $($(#[$field_doc])* $field: $ty = bits $place $(.$naming $names)*;)* }
        )*}

        $($(impl $name {
            $(pub const $part: usize = $offset / 8;)*
        })?)*

        #[cfg(test)]
        pub(super) const DECLARED: &[super::tests::Declared] = &[$(super::tests::Declared {
            sources: &[$(stringify!($source)),+],
            size: $size,
            fields: <$name as $crate::layout::Layout>::FIELDS,
            nested: &[$($((stringify!($part), $name::$part)),*)?],
        }),*];
    };
}

mod caps;
mod command;
mod context;
mod devx;
mod entry;
mod flow;
mod mailbox;
mod nic;
#[cfg(test)]
mod tests;
mod vport;
mod wqe;

pub use caps::*;
pub use command::*;
pub use context::*;
pub use devx::*;
pub use entry::*;
pub use flow::*;
pub use mailbox::*;
pub use nic::*;
pub use vport::*;
pub use wqe::*;
