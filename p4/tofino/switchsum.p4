// switchsum for Tofino 1 (TNA). It has run on Intel's model, and not on hardware.

#include <core.p4>
#include <tna.p4>

// A pipe has 12 stages of 4 stateful ALUs, and each ALU gives back one lane a pass. The tables
// take the first stage, and the round and the bitmap the second. Of the 40 ALUs after them, the
// check takes one.
#define LANES 39
#define EACH_LANE(F) TEN_LANES(F, ) TEN_LANES(F, 1) TEN_LANES(F, 2) \
    F(30) F(31) F(32) F(33) F(34) F(35) F(36) F(37) F(38)
// A stage has 48 map RAMs, and a register needs one for each 4096 lanes and a spare. Four registers
// of 10 + 1 leave room for a counter.
#define SLOTS 20480
// The bitmap is one half of a 64-bit register.
#define SENDERS 32

#include "../common/constants.p4"
#include "../common/headers.p4"
#include "../common/addresses.p4"

#include "parse.p4"
#include "../common/forward.p4"
#include "../common/job_table.p4"
#include "../common/index_check.p4"
#include "round_tag.p4"
#include "bitmap.p4"
#include "lanes.p4"
#include "reply.p4"

#include "pipeline.p4"
