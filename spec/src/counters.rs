//! What the card counts.

use crate::codes;

codes! {
    /// A 32-bit counter, which wraps.
    Counter: 6 bits {
        /// Frames sent.
        TxFrames = 0,
        /// Frames that arrived, good or bad.
        RxFrames = 1,
        /// Frames dropped for a bad FCS.
        RxBadFcs = 2,
        /// RoCE frames dropped for a bad ICRC.
        RxBadIcrc = 3,
        /// Frames dropped as too short, too long or inconsistent.
        RxMalformed = 4,
        /// Frames dropped as addressed to another card.
        RxMisaddressed = 5,
        /// Frames dropped because the receive buffer was full.
        RxOverflow = 6,
        /// Packets dropped because their connection is not open, or not open to their sender.
        RxNoConnection = 7,
        /// Datagrams, and frames for the firmware, that were dropped for want of a buffer that fits.
        RxNoBuffer = 8,
        /// Requests that had arrived before.
        RxDuplicates = 9,
        /// Requests dropped because an earlier one is missing.
        RxOutOfSequence = 10,
        /// Acks and responses dropped as late, repeated or never asked for.
        RxStaleResponses = 11,
        /// READs dropped because too many were waiting. The peer asks again.
        RxReadPoolFull = 12,
        /// Request packets sent again.
        Retransmitted = 13,
        /// READ responses sent again.
        RepeatedResponses = 14,
        /// Times that an ack was not in time.
        Timeouts = 15,
        /// Sequence NAKs received.
        SequenceNaks = 16,
        /// RNR NAKs received.
        RnrNaks = 17,
        /// Connections ended by an error.
        ConnectionFailures = 18,
        /// Completions lost because their ring was full, missing or unreachable.
        CompletionsLost = 19,
        /// Doorbells ignored because their ring does not exist or their index is impossible.
        BadDoorbells = 20,
        /// Pause frames received.
        RxPauses = 21,
        /// Pause frames sent.
        TxPauses = 22,
        /// RoCE packets that arrived with an ECN mark.
        RxMarked = 23,
        /// Congestion notifications received.
        RxCongestion = 24,
        /// Congestion notifications sent.
        TxCongestion = 25,
        /// Atomics carried out for peers.
        Atomics = 26,
        /// Frames dropped because their context was full.
        RxContextFull = 27,
        /// Packets of our own opcodes dropped for another job's key.
        RxWrongJob = 28,
        /// Expected packets dropped because their grant is over, or has not been made.
        RxUngranted = 29,
        /// Times that a flow's probe was not answered in time.
        FlowTimeouts = 30,
        /// Frames passed from one port to the other.
        Forwarded = 31,
        /// Frames dropped because their port's buffer was full.
        PortOverflow = 32,
        /// Frames that arrived but went nowhere: on standby, at the end of a chain, in a loop or in a reset.
        RxDiscarded = 33,
        /// Frames of the card's own that went nowhere, as in a reset of the send side.
        TxDiscarded = 34,
    }
}
