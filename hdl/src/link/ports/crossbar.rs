//! Moves whole frames from three sources to the card and the two ports, each to all of its places at once.
//!
//! It is combinational, and loses no cycle between frames. A frame starts when all its places are free.
//! The source that started a frame longest ago has first claim, so none starves and none holds one
//! place while it waits for another. A frame with no place is dropped.

use std::array::from_fn;

use super::routes::Route;
use crate::rtl::*;
use crate::stream::{Beat, Stream};

/// Returns the streams to the card and to each port, and a pulse for each source as its frame starts.
///
/// No frame starts towards a place that is not `open`. A beat is offered to one place only while the
/// frame's other places are ready, so at most one of them may be a MAC, whose `ready` comes and goes.
pub fn crossbar(
    sources: [Stream<(Beat, Route)>; 3],
    open: [Sig; 3],
) -> ([Stream<Beat>; 3], [Sig; 3]) {
    module("crossbar", || {
        let wanted = sources.map(|source| source.data.1.fields());
        let running = [(); 3].map(|()| reg("running", 1));
        let held: [Vec<Sig>; 3] = from_fn(|source| {
            let place =
                |wanted: &Sig| wanted.sampled("held", !running[source].q) & running[source].q;
            wanted[source].iter().map(place).collect()
        });
        let asks: [Sig; 3] = from_fn(|source| sources[source].valid & !running[source].q);
        // For each pair, by the sum of their numbers less one: whether the lower yields to the higher.
        let yields = [(); 3].map(|()| reg("yields", 1));
        let starts: [Sig; 3] = from_fn(|source| {
            let is_blocked = |place: usize| {
                let rivals = (0..3).filter(|&other| other != source).map(|other| {
                    let is_older = yields[source + other - 1].q.eq(source < other);
                    held[other][place] | (asks[other] & wanted[other][place] & is_older)
                });
                wanted[source][place] & (any(rivals) | !open[place])
            };
            asks[source] & !any((0..3).map(is_blocked))
        });
        for (lower, higher) in [(0, 1), (0, 2), (1, 2)] {
            yields[lower + higher - 1].load(starts[lower] | starts[higher], starts[lower]);
        }

        let owns = |source: usize, place: usize| {
            held[source][place] | (starts[source] & wanted[source][place])
        };
        let ready = [(); 3].map(|()| wire("ready", 1));
        let is_clear = |source: usize, but: Option<usize>| {
            all((0..3)
                .filter(|&place| Some(place) != but)
                .map(|place| !owns(source, place) | ready[place].q))
        };
        for (number, source) in sources.into_iter().enumerate() {
            let moving = running[number].q | starts[number];
            let ends = source.take(moving & is_clear(number, None)) & source.data.0.last;
            running[number].next(moving & !ends);
        }
        let places = from_fn(|place| {
            let feeders = || (0..3).filter(move |&source| owns(source, place).constant().is_none());
            let offers = feeders().map(|source| {
                owns(source, place) & sources[source].valid & is_clear(source, Some(place))
            });
            let mut beats: Vec<_> =
                feeders().map(|source| (owns(source, place), sources[source].data.0)).collect();
            let (_, otherwise) = beats.pop().expect("a source for each place");
            Stream { valid: any(offers), ready: ready[place], data: first_of(beats, otherwise) }
        });
        (places, starts)
    })
}
