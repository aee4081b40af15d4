// Stage `reply`: sends the result to all, or an answer to one.

control Reply(inout headers_t hdr, inout metadata_t meta, in port_t ingress_port,
              inout ingress_intrinsic_metadata_for_deparser_t deparser,
              inout ingress_intrinsic_metadata_for_tm_t traffic) {
    action result() {
        TURN_AROUND(KIND_RESULT, LONG_UDP_BYTES)
        hdr.switchsum.sender = 0;
        hdr.switchsum.check = meta.check;
        meta.outcome = meta.kind;
    }
    action result_to_all() {
        result();
        traffic.mcast_grp_a = JOB_GROUPS + hdr.switchsum.job;
    }
    action result_to_sender() {
        result();
        traffic.ucast_egress_port = ingress_port;
    }
    action answer(bit<8> reply_kind) {
        TURN_AROUND(reply_kind, SHORT_UDP_BYTES)
        hdr.chunk.setInvalid();
        traffic.ucast_egress_port = ingress_port;
        meta.outcome = meta.kind;
    }
    action wait() {
        deparser.drop_ctl = 1;
        meta.outcome = meta.kind;
    }
    action drop(bit<8> reason) {
        deparser.drop_ctl = 1;
        meta.outcome = reason;
    }

    table verdict {
        key = {
            meta.round : ternary;
            meta.kind : ternary;
            meta.repeat : ternary;
            meta.awaited : ternary;
        }
        actions = { result_to_all; result_to_sender; answer; wait; drop; }
        const entries = {
            (ROUND_STALE, _, _, _) : drop(DROP_STALE_ROUND);
            (_, KIND_PROBE, 0, _) : answer(KIND_MISSING);
            (_, _, 0, 0) : result_to_all();
            (_, _, 0, _) : wait();
            (_, _, _, 0) : result_to_sender();
            (_, KIND_PROBE, _, _) : answer(KIND_COUNTED);
        }
        const default_action = drop(DROP_DUPLICATE);
    }

    apply { verdict.apply(); }
}
