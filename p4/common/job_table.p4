// Stage `job_table`: finds the packet's job, and checks that the packet is the sender's own.
//
// No table here reads what another writes, so on Tofino they all share the first stage.

control JobTable(in headers_t hdr, inout metadata_t meta, in port_t ingress_port) {
    // The test harness of Intel's model would take a parameter called `kind` for the key's field.
    action classify(bit<8> code) { meta.kind = code; }

    table kinds {
        key = {
            hdr.switchsum.isValid() : ternary;
            hdr.switchsum.version : ternary;
            hdr.switchsum.kind : ternary;
            hdr.udp.length : ternary;
        }
        actions = { classify; }
        const entries = {
            (true, VERSION, KIND_ADD, LONG_UDP_BYTES) : classify(KIND_ADD);
            (true, VERSION, KIND_MAX, LONG_UDP_BYTES) : classify(KIND_MAX);
            (true, VERSION, KIND_PROBE, SHORT_UDP_BYTES) : classify(KIND_PROBE);
            (true, VERSION, KIND_ADD, _) : classify(DROP_BAD_LENGTH);
            (true, VERSION, KIND_MAX, _) : classify(DROP_BAD_LENGTH);
            (true, VERSION, KIND_PROBE, _) : classify(DROP_BAD_LENGTH);
            (true, VERSION, KIND_RESULT, _) : classify(DROP_UNEXPECTED_KIND);
            (true, VERSION, KIND_COUNTED, _) : classify(DROP_UNEXPECTED_KIND);
            (true, VERSION, KIND_MISSING, _) : classify(DROP_UNEXPECTED_KIND);
        }
        const default_action = classify(DROP_MALFORMED);
    }

    action member(bitmap_t own_bit, bitmap_t other_bits) {
        meta.job_known = true;
        meta.own_bit = own_bit;
        meta.other_bits = other_bits;
    }
    action stranger() { meta.job_known = false; }

    table senders {
        key = {
            hdr.switchsum.job : exact @name("job");
            hdr.switchsum.epoch : exact @name("epoch");
            hdr.switchsum.sender : exact @name("sender");
        }
        actions = { member; @defaultonly stranger; }
        const default_action = stranger;
        size = MAX_JOBS * SENDERS;
    }

    action right_source() { meta.source_right = true; }
    action wrong_source() { meta.source_right = false; }

    table sources {
        key = {
            hdr.switchsum.job : exact @name("job");
            hdr.switchsum.sender : exact @name("sender");
            ingress_port : exact @name("port");
            hdr.ipv4.source : exact @name("address");
            hdr.udp.source : exact @name("udp_port");
        }
        actions = { right_source; @defaultonly wrong_source; }
        const default_action = wrong_source;
        size = MAX_JOBS * SENDERS;
    }

    apply {
        kinds.apply();
        senders.apply();
        sources.apply();
    }
}
