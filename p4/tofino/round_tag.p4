// Stage `round_tag`: compares the packet's round with the copy's.

control RoundTag(in headers_t hdr, inout metadata_t meta) {
    Register<bit<32>, bit<16>>(COPIES) rounds;

    RegisterAction<bit<32>, bit<16>, bit<8>>(rounds) advance = {
        void apply(inout bit<32> round, out bit<8> standing) {
            standing = ROUND_STALE;
            if (round == hdr.switchsum.round) {
                standing = ROUND_SAME;
            } else if (round == meta.last_round) {
                standing = ROUND_NEXT;
                round = hdr.switchsum.round;
            }
        }
    };

    RegisterAction<bit<32>, bit<16>, bit<8>>(rounds) compare = {
        void apply(inout bit<32> round, out bit<8> standing) {
            standing = ROUND_STALE;
            if (round == hdr.switchsum.round) {
                standing = ROUND_SAME;
            } else if (round == meta.last_round) {
                standing = ROUND_NEXT;
            }
        }
    };

    action contribute() { meta.round = advance.execute(meta.copy); }
    action probe() { meta.round = compare.execute(meta.copy); }

    table step {
        key = { meta.kind : exact; }
        actions = { contribute; probe; @defaultonly NoAction; }
        const entries = {
            KIND_ADD : contribute();
            KIND_MAX : contribute();
            KIND_PROBE : probe();
        }
        const default_action = NoAction;
    }

    apply { step.apply(); }
}
