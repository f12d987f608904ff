//! The one check of key, domain, rights and bounds, which also turns an address into a bus address.
//!
//! It never stalls. A wide profile checks an access a cycle, with a latency of three.
//!
//! A failed write *halts* its connection, so that the packets behind it in the pipeline change
//! nothing. Only earlier READs and atomics may still be answered.

use tidewire_spec::rings::Status;
use tidewire_spec::rings::signals::Key;
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::{DomainRow, RegionRow};

use super::pages::Pages;
use super::{Access, Purpose};
use crate::context::Context;
use crate::rtl::*;
use crate::stream::Stream;
use crate::table::{Mirror, Row, Store};

bundle! {
    /// An access to check.
    pub struct Request {
        /// An earlier stage's verdict.
        status: Sig,
        /// It places a packet, and halts the connection if it fails.
        places: Sig,
        access: Access,
    }

    /// What may be moved.
    pub struct Checked {
        status: Sig,
        on_card: Sig,
        /// On the bus, or if `pages` are used, from the start of the first. Aligned after a failure.
        address: Sig,
        length: Sig,
        pages: Pages,
    }

    /// What is known once the rows have been read.
    struct Compared {
        open: Sig,
        permitted: Sig,
        /// From the region's start to the buffer's, with a borrow on top.
        distance: Sig,
        region_length: Sig,
        on_card: Sig,
        base: Sig,
        pages: Pages,
        end: Sig,
    }
}

/// Whether the key and the rights allow `access`.
fn permitted(access: Access, region: Row<RegionRow<Sig>, ()>, domain: DomainRow<Sig>) -> Sig {
    let (key, row): (Key<Sig>, _) = (decode(access.key), region.settings);
    let right = access.purpose.is(Purpose::LocalRead)
        | (access.purpose.is(Purpose::LocalWrite) & row.local_write)
        | (access.purpose.is(Purpose::RemoteRead) & row.remote_read)
        | (access.purpose.is(Purpose::RemoteWrite) & row.remote_write)
        | (access.purpose.is(Purpose::RemoteAtomic) & row.remote_atomic);
    let keyed = key.entropy.eq(row.entropy) & key.reserved.is_zero() & domain.domain.eq(row.domain);
    let ring = access.purpose.is(Purpose::Ring);
    region.in_use
        & row.valid
        & ring.mux(row.rings, keyed & row.rings.mux(access.purpose.is(Purpose::Attachment), right))
}

/// Checks each request. Returns a pulse for each, in order, with the verdict and the request's tag.
pub fn check<T: Bundle>(cx: &Context, requests: Stream<(Request, T)>) -> (Sig, (Checked, T)) {
    let profile = &cx.profile;
    module("check", || {
        let access = requests.data.0.access;
        let row = decode::<Key<Sig>>(access.key).region;
        let regions: Store<RegionRow<Sig>, ()> =
            module("regions", || Store::new(cx, Table::Region, profile.regions, row.width(), ()));
        let domains: Store<DomainRow<Sig>, ()> = module("domains", || {
            Store::new(cx, Table::Domain, profile.connections, profile.connection_bits(), ())
        });
        let start = requests.take(regions.available & domains.available);
        regions.read.drive((start, row));
        domains.read.drive((start, access.connection));
        let regions = regions.read_only();

        let (request, tag) = requests.data.sampled("request", start);
        let (access, region) = (request.access, regions.row.settings);
        let (bus_bits, length_bits) = (profile.address_bits, profile.address_bits.min(48));
        let compared = Compared {
            open: domains.row.in_use
                & domains.row.settings.open
                & !(cx.frozen.q & access.connection.any()),
            permitted: permitted(access, regions.row, domains.row.settings),
            distance: access.address.zext(65) - region.start.zext(65),
            region_length: region.length.low(length_bits),
            on_card: region.on_card,
            base: region
                .paged
                .mux(region.first_offset.zext(bus_bits), region.bus_address.low(bus_bits))
                + access.offset.zext(bus_bits),
            pages: Pages {
                used: region.paged,
                table: region.bus_address.bits(3..bus_bits),
                log2_size: region.log2_page,
            },
            end: access.offset.zext(33) + access.length.zext(33),
        };
        let halted = Mirror::new("halted", low(), profile.connections);
        let was_halted = halted.read((regions.loaded, access.connection));
        let deciding = flag("deciding", regions.loaded, high());
        let (seen, (request, tag)) = (compared, (request, tag)).delayed("compared");

        let Access { purpose, connection, total, length, at_end, .. } = request.access;
        let distance = seen.distance.low(length_bits);
        let reach = distance.zext(length_bits + 1) + total.zext(length_bits + 1);
        let inside = seen.distance.above(length_bits).is_zero()
            & reach.le(seen.region_length.zext(length_bits + 1));
        let refused = total.any() & !(seen.permitted & inside);
        let address = seen.base + distance.zext(bus_bits);
        let unaligned = purpose.is(Purpose::RemoteAtomic)
            & (address | request.access.address.low(bus_bits)).low(3).any();
        let misfit =
            unaligned | seen.end.gt(total.zext(33)) | (at_end & seen.end.ne(total.zext(33)));
        let remote =
            purpose.is_one_of(&[Purpose::RemoteRead, Purpose::RemoteWrite, Purpose::RemoteAtomic]);
        let answering = remote & !request.places;
        let moves = !purpose.is(Purpose::Nothing);
        // A stray packet that is only thrown away must not count against the connection it names.
        let connected = !purpose.is(Purpose::Ring) & (moves | request.status.any());
        let status = first_of(
            [
                (connected & (!seen.open | (was_halted & !answering)), code(Status::Flushed)),
                (request.status.any(), request.status),
                (
                    moves & refused,
                    remote.mux(code(Status::RemoteAccess), code(Status::LocalProtection)),
                ),
                (
                    moves & misfit,
                    remote.mux(code(Status::InvalidRequest), code(Status::LocalLength)),
                ),
            ],
            code(Status::Ok),
        );
        halted.show(
            deciding & connected & request.places & status.any(),
            connection,
            high(),
            domains.renewed,
        );
        domains.locked.drive(flag("under_way", start, regions.loaded) | deciding);
        domains.write.drive((low(), ()));

        let checked = Checked {
            status,
            on_card: seen.on_card,
            address,
            length: length.when(moves),
            pages: seen.pages,
        };
        let (checked, tag) = (checked, tag).delayed("checked");
        let (passed, lane_bits) = (checked.status.is_zero(), log2(profile.beat_bytes()));
        let address =
            cat([checked.address.low(lane_bits).when(passed), checked.address.above(lane_bits)]);
        (flag("checked", deciding, high()), (Checked { address, ..checked }, tag))
    })
}
