// A packet's headers, and what the stages tell each other.

typedef bit<9> port_t;
typedef bit<48> mac_t;
typedef bit<SENDERS> bitmap_t;

header ethernet_h {
    mac_t destination;
    mac_t source;
    bit<16> ethertype;
}

header ipv4_h {
    bit<8> version_and_words;
    bit<8> service;
    bit<16> length;
    bit<16> identification;
    bit<16> fragment;
    bit<8> ttl;
    bit<8> protocol;
    bit<16> checksum;
    bit<32> source;
    bit<32> destination;
}

header udp_h {
    bit<16> source;
    bit<16> destination;
    bit<16> length;
    bit<16> checksum;
}

header switchsum_h {
    bit<8> version;
    bit<8> kind;
    bit<16> job;
    bit<32> epoch;
    bit<16> sender;
    bit<16> slot;
    bit<32> round;
    bit<32> check;
}

// P4 has no loops, so EACH_LANE(F) writes F(0) F(1) and so on. TEN_LANES(F, 2) is F(20) to F(29).
#define TEN_LANES(F, n) \
    F(n##0) F(n##1) F(n##2) F(n##3) F(n##4) F(n##5) F(n##6) F(n##7) F(n##8) F(n##9)
#define LANE_FIELD(i) bit<32> lane##i;

header chunk_h {
    EACH_LANE(LANE_FIELD)
}

struct headers_t {
    ethernet_h ethernet;
    ipv4_h ipv4;
    udp_h udp;
    switchsum_h switchsum;
    chunk_h chunk;
}

// What the IPv4 checksum covers.
#define IPV4_FIELDS(ip) { ip.version_and_words, ip.service, ip.length, ip.identification, \
    ip.fragment, ip.ttl, ip.protocol, ip.source, ip.destination }

struct metadata_t {
    // From `forward`.
    bool for_switch;      // It is addressed to the switch's UDP port.
    bool host_known;      // If it is not: whether `host_port` leads to its destination.
    port_t host_port;

    // From `job_table`.
    bit<8> kind;          // KIND_ADD, KIND_MAX or KIND_PROBE, or why the packet is none of them.
    bool job_known;
    bool source_right;
    bitmap_t own_bit;     // The sender's bit.
    bitmap_t other_bits;  // Those of the job's other senders.

    // From `index_check`.
    bit<16> copy;         // The index of the packet's copy in the registers.
    bit<16> room;         // Slots from the packet's to the pool's end: 0 if it is outside.

    // From `round_tag`.
    bit<8> round;         // ROUND_STALE, ROUND_SAME or ROUND_NEXT.

    // From `bitmap`, both as they were before this packet.
    bitmap_t repeat;      // The sender's bit if it is counted in this round, else 0.
    bitmap_t awaited;     // The other senders that are not.

    // From `lanes`.
    bit<32> check;        // The copy's check.

    // On Tofino only.
    bit<32> last_round;   // The round that the packet's follows in its copy.
    bitmap_t counted;     // The senders that were counted in this round before this packet.

    bit<8> outcome;       // The index to count in `outcomes`.
}
