// Stage `lanes`: overwrites, merges or reads a copy's lanes and its check.
//
// A register is reached once a pass, so each lane has its own. Each also picks its step for itself,
// from what the second stage found: one table that picked for all would cost a stage.
//
// A chunk that finds nobody counted overwrites, even in the round that the controller seeded. So no
// job can read what the last one left, and the controller need not clear 40 registers cell by cell.

control Lane(inout bit<32> lane, in metadata_t meta) {
    Register<int<32>, bit<16>>(COPIES) values;

    RegisterAction<int<32>, bit<16>, int<32>>(values) overwrite_value = {
        void apply(inout int<32> value, out int<32> after) {
            value = (int<32>)lane;
            after = value;
        }
    };
    RegisterAction<int<32>, bit<16>, int<32>>(values) add_value = {
        void apply(inout int<32> value, out int<32> after) {
            value = value + (int<32>)lane;
            after = value;
        }
    };
    RegisterAction<int<32>, bit<16>, int<32>>(values) max_value = {
        void apply(inout int<32> value, out int<32> after) {
            value = max(value, (int<32>)lane);
            after = value;
        }
    };
    RegisterAction<int<32>, bit<16>, int<32>>(values) read_value = {
        void apply(inout int<32> value, out int<32> after) { after = value; }
    };

    action overwrite() { lane = (bit<32>)overwrite_value.execute(meta.copy); }
    action add() { lane = (bit<32>)add_value.execute(meta.copy); }
    action maximum() { lane = (bit<32>)max_value.execute(meta.copy); }
    action read() { lane = (bit<32>)read_value.execute(meta.copy); }

    table step {
        key = {
            meta.round[1:0] : ternary @name("round");
            meta.kind[1:0] : ternary @name("kind");
            meta.counted : ternary;
            meta.repeat : ternary;
        }
        actions = { overwrite; add; maximum; read; @defaultonly NoAction; }
        const entries = {
            (_, KIND_PROBE[1:0], _, _) : read();
            (ROUND_NEXT[1:0], _, _, _) : overwrite();
            (ROUND_SAME[1:0], _, 0, _) : overwrite();
            (ROUND_SAME[1:0], KIND_ADD[1:0], _, 0) : add();
            (ROUND_SAME[1:0], KIND_MAX[1:0], _, 0) : maximum();
            (ROUND_SAME[1:0], _, _, _) : read();
        }
        const default_action = NoAction;
    }

    apply { step.apply(); }
}

control Lanes(inout headers_t hdr, inout metadata_t meta) {
    Register<bit<32>, bit<16>>(COPIES) checks;

    RegisterAction<bit<32>, bit<16>, bit<32>>(checks) overwrite_check = {
        void apply(inout bit<32> check, out bit<32> after) {
            check = hdr.switchsum.check;
            after = check;
        }
    };
    RegisterAction<bit<32>, bit<16>, bit<32>>(checks) merge_check = {
        void apply(inout bit<32> check, out bit<32> after) {
            // Both branches write, because what is given back is the ALU's output.
            if (check == hdr.switchsum.check) {
                check = hdr.switchsum.check;
            } else {
                check = CHECKS_DIFFER;
            }
            after = check;
        }
    };
    RegisterAction<bit<32>, bit<16>, bit<32>>(checks) read_check = {
        void apply(inout bit<32> check, out bit<32> after) { after = check; }
    };

    action overwrite() { meta.check = overwrite_check.execute(meta.copy); }
    action merge() { meta.check = merge_check.execute(meta.copy); }
    action read() { meta.check = read_check.execute(meta.copy); }

    // `reply` waits for the check, so the check must not wait for the lanes.
    @stage(2)
    table step {
        key = {
            meta.round[1:0] : ternary @name("round");
            meta.kind[1:0] : ternary @name("kind");
            meta.counted : ternary;
            meta.repeat : ternary;
        }
        actions = { overwrite; merge; read; @defaultonly NoAction; }
        const entries = {
            (_, KIND_PROBE[1:0], _, _) : read();
            (ROUND_NEXT[1:0], _, _, _) : overwrite();
            (ROUND_SAME[1:0], _, 0, _) : overwrite();
            (ROUND_SAME[1:0], _, _, 0) : merge();
            (ROUND_SAME[1:0], _, _, _) : read();
        }
        const default_action = NoAction;
    }

#define DECLARE_LANE(i) Lane() lane##i;
#define APPLY_LANE(i) lane##i.apply(hdr.chunk.lane##i, meta);
    EACH_LANE(DECLARE_LANE)

    apply {
        step.apply();
        EACH_LANE(APPLY_LANE)
    }
}
