// The order of the stages.

// `bitmap` masks its ALU's output, which works only on fields that are not split over containers.
@pa_container_size("ingress", "meta.own_bit", 32)
@pa_container_size("ingress", "meta.other_bits", 32)
@pa_container_size("ingress", "meta.repeat", 32)
@pa_container_size("ingress", "meta.awaited", 32)
@pa_container_size("ingress", "meta.counted", 32)
@pa_container_size("ingress", "meta.last_round", 32)
control SumIngress(inout headers_t hdr, inout metadata_t meta,
                   in ingress_intrinsic_metadata_t intrinsic,
                   in ingress_intrinsic_metadata_from_parser_t parsed,
                   inout ingress_intrinsic_metadata_for_deparser_t deparser,
                   inout ingress_intrinsic_metadata_for_tm_t traffic) {
    Forward() forward;
    JobTable() job_table;
    IndexCheck() index_check;
    RoundTag() round_tag;
    Bitmap() bitmap;
    Lanes() lanes;
    Reply() reply;
    Counter<bit<64>, bit<8>>(OUTCOMES, CounterType_t.PACKETS) outcomes;

    action drop(bit<8> reason) {
        deparser.drop_ctl = 1;
        meta.outcome = reason;
    }
    action flood() {
        traffic.mcast_grp_a = FLOOD_GROUPS[15:9] ++ intrinsic.ingress_port;
        traffic.bypass_egress = 1;
        meta.outcome = FORWARDED;
    }
    action send_on() {
        traffic.ucast_egress_port = meta.host_port;
        traffic.bypass_egress = 1;
        meta.outcome = FORWARDED;
    }

    apply {
        // These only look things up, so they run side by side, and are judged afterwards.
        forward.apply(hdr, meta);
        job_table.apply(hdr, meta, intrinsic.ingress_port);
        index_check.apply(hdr, meta);
        // A stateful ALU compares in 35 bits, where a sum does not wrap. Here it does.
        meta.last_round = hdr.switchsum.round - 2;

        if (parsed.parser_err != PARSER_ERROR_OK) {
            drop(DROP_BAD_FRAME);
        } else if (!meta.for_switch) {
            if (!meta.host_known) {
                flood();
            } else if (meta.host_port == intrinsic.ingress_port) {
                drop(DROP_FILTERED);
            } else {
                send_on();
            }
        } else if (meta.kind == DROP_MALFORMED) {
            drop(DROP_MALFORMED);
        } else if (!meta.job_known) {
            drop(DROP_UNKNOWN_JOB);
        } else if (!meta.source_right) {
            drop(DROP_WRONG_SOURCE);
        } else if (meta.kind > KIND_PROBE) {
            deparser.drop_ctl = 1;
            meta.outcome = meta.kind;
        } else if (meta.room == 0) {
            drop(DROP_BAD_SLOT);
        } else {
            round_tag.apply(hdr, meta);
            bitmap.apply(hdr, meta);
            lanes.apply(hdr, meta);
            reply.apply(hdr, meta, intrinsic.ingress_port, deparser, traffic);
        }
        outcomes.count(meta.outcome);
    }
}

control SumEgress(inout headers_t hdr, inout nothing_t meta,
                  in egress_intrinsic_metadata_t intrinsic,
                  in egress_intrinsic_metadata_from_parser_t parsed,
                  inout egress_intrinsic_metadata_for_deparser_t deparser,
                  inout egress_intrinsic_metadata_for_output_port_t output) {
    Receivers() reply;
    Counter<bit<64>, bit<8>>(OUTCOMES, CounterType_t.PACKETS) sent;

    apply {
        reply.apply(hdr, intrinsic.egress_rid);
        sent.count(hdr.switchsum.kind);
    }
}

Pipeline(ParseFrame(), SumIngress(), EmitFrame(),
         ParseReply(), SumEgress(), EmitReply()) pipe;
Switch(pipe) main;
