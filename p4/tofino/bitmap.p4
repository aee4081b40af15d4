// Stage `bitmap`: counts each sender once.
//
// To wait for `round_tag` would cost a stage, which is four lanes. So the bitmap keeps the round
// a second time, in the other half of its register, and follows the same rule beside it.
//
// An ALU reads two fields of a packet, and one is the sender's bit. The other is `last_round`, from
// which it must also tell the packet's own round. Its adder wraps and its comparator does not, so
// the two rounds just after the wrap have instructions of their own.

struct tagged_bitmap_t {
    bit<32> round;
    bitmap_t seen;
}

#define SAME_ROUND (copy.round == meta.last_round + 2)
// A copy holds only even rounds or only odd ones, so just one of 0 and 1 can be in it.
#define SAME_ROUND_AT_WRAP (copy.round < 2)

#define MARK(same_round) { \
    void apply(inout tagged_bitmap_t copy, out bitmap_t before) { \
        before = 0; \
        if (same_round) { \
            before = copy.seen; \
            copy.seen = copy.seen | meta.own_bit; \
        } else if (copy.round == meta.last_round) { \
            copy.round = meta.last_round + 2; \
            copy.seen = meta.own_bit; \
        } \
    } \
}

#define LOOK(same_round) { \
    void apply(inout tagged_bitmap_t copy, out bitmap_t before) { \
        before = 0; \
        if (same_round) { \
            before = copy.seen; \
        } \
    } \
}

control Bitmap(inout headers_t hdr, inout metadata_t meta) {
    Register<tagged_bitmap_t, bit<16>>(COPIES) bitmaps;

    RegisterAction<tagged_bitmap_t, bit<16>, bitmap_t>(bitmaps) mark = MARK(SAME_ROUND);
    RegisterAction<tagged_bitmap_t, bit<16>, bitmap_t>(bitmaps) look = LOOK(SAME_ROUND);
    RegisterAction<tagged_bitmap_t, bit<16>, bitmap_t>(bitmaps) mark_at_wrap =
        MARK(SAME_ROUND_AT_WRAP);
    RegisterAction<tagged_bitmap_t, bit<16>, bitmap_t>(bitmaps) look_at_wrap =
        LOOK(SAME_ROUND_AT_WRAP);

    action report(bitmap_t before) {
        meta.counted = before;
        meta.repeat = before & meta.own_bit;
        meta.awaited = ~before & meta.other_bits;
    }

    // Passed straight to `report`, an `execute` would be compiled once for each use of its result.
    action contribute() {
        bitmap_t before = mark.execute(meta.copy);
        report(before);
    }
    action contribute_at_wrap() {
        bitmap_t before = mark_at_wrap.execute(meta.copy);
        report(before);
    }

    // The answer may be a result, so `lanes` needs a chunk to read to.
    action probe() {
        bitmap_t before = look.execute(meta.copy);
        report(before);
        hdr.chunk.setValid();
    }
    action probe_at_wrap() {
        bitmap_t before = look_at_wrap.execute(meta.copy);
        report(before);
        hdr.chunk.setValid();
    }

    table step {
        key = {
            meta.kind : ternary;
            hdr.switchsum.round : ternary;
        }
        actions = { contribute; contribute_at_wrap; probe; probe_at_wrap; @defaultonly NoAction; }
        // Not `0 &&& 0xfffffffe`, which the test harness of Intel's model loads as any round.
        const entries = {
            (KIND_PROBE, 0) : probe_at_wrap();
            (KIND_PROBE, 1) : probe_at_wrap();
            (KIND_PROBE, _) : probe();
            (_, 0) : contribute_at_wrap();
            (_, 1) : contribute_at_wrap();
            (_, _) : contribute();
        }
        const default_action = NoAction;
    }

    apply { step.apply(); }
}
