`default_nettype none

// Runs the program. An instruction is a nest of loops, and issues one step to all threads in each
// cycle. Nothing here checks for hazards: the mapper gives each instruction the delay that it needs.
module switchsum_sequencer #(
    parameter THREADS       = 1,
    parameter LANES         = 2,
    parameter LOOPS         = 1,
    parameter ADDRESS_BITS  = 2,
    parameter INSTRUCTIONS  = 2,
    parameter PROGRAM_STYLE = "block"
) (
    input wire clock,
    input wire reset,

    // An instruction is shifted in, most significant word first, and then stored at `program_word`.
    input wire        program_shift,
    input wire        program_store,
    input wire [31:0] program_word,

    input  wire                            start,
    input  wire [$clog2(INSTRUCTIONS)-1:0] entry,
    input  wire [             THREADS-1:0] with_rows,  // The threads that take part.
    input  wire [          64*THREADS-1:0] indices,    // Two for each thread.
    output reg                             running,
    output reg                             done,

    // The step. A source is one of {sums, model, scratch, data}, or none for an immediate.
    output reg [            3:0] a_source,
    output reg                   a_vector,
    output reg [           31:0] a_word,
    output reg [            3:0] b_source,
    output reg                   b_vector,
    output reg [           31:0] b_word,
    output reg [            2:0] test,
    output reg                   gate,
    output reg [$clog2(LANES):0] term_lanes,
    output reg [            5:0] shift,
    output reg                   subtract,
    output reg                   first,
    output reg                   reduce,
    output reg                   keep_larger,
    output reg [           17:0] nonlinear,    // {enable, kind, alignment, exponent}

    // Where its result goes: one of {sums, model, index, scratch}, or none before a sum's last term.
    output reg [             3:0] destination,
    output reg                    accumulate,
    output reg                    write_vector,
    output reg [ $clog2(LANES):0] write_count,
    output reg [ADDRESS_BITS-1:0] write_address,
    output reg [     THREADS-1:0] active
);
  localparam LANE_BITS = $clog2(LANES);
  localparam PC_BITS = $clog2(INSTRUCTIONS);
  localparam LOOP_BITS = 4 * ADDRESS_BITS;
  localparam BITS = 130 + LANE_BITS + ADDRESS_BITS + LOOPS * (2 + LOOP_BITS);
  localparam [31:0] ONE = 32'h4000_0000;  // 1, with 30 bits after the point.
  localparam [THREADS-1:0] THREAD_0 = 1;

  // The instruction. docs/circuit.md describes its fields.
  reg [BITS-1:0] current;
  wire [LOOPS*LOOP_BITS-1:0] loops;
  wire [LOOPS-1:0] lane_loop, summed_loops;
  wire [LANE_BITS:0] tail;
  wire [ADDRESS_BITS-1:0] result_base;
  wire [31:0] a_base, b_base;
  wire [17:0] nonlinear_field;
  wire [6:0] delay;
  wire [5:0] a_shift, b_shift;
  wire [3:0] a_from, b_from, result_to;
  wire [2:0] test_field;
  wire a_is_vector, b_is_vector, result_is_vector, accumulates;
  wire last, adds, subtracts, gates, reduces, maximum, gathers, scatters, which_index;
  assign {
    loops, lane_loop, summed_loops, tail,
    result_base, result_to, result_is_vector, accumulates,
    b_base, b_shift, b_from, b_is_vector,
    a_base, a_shift, a_from, a_is_vector,
    nonlinear_field, test_field, adds, subtracts, gates, reduces, maximum, gathers, scatters,
    which_index, delay, last
  } = current;

  // Fetching. The next instruction is always ready, so one can follow another with no gap.
  reg [BITS-1:0] incoming;
  reg [PC_BITS-1:0] pc;  // Of the instruction after that one.
  reg starting;
  wire finishing;
  wire advance = starting || (finishing && !last);
  // `advance` settles late in the cycle, so it enables the read and has no part in the address.
  wire fetch = start || advance;
  wire [PC_BITS-1:0] fetch_address = start ? entry : pc;
  wire [BITS-1:0] fetched;

  switchsum_ram #(BITS, INSTRUCTIONS, PC_BITS, PROGRAM_STYLE) instructions (
      .clock        (clock),
      .write        (program_store),
      .write_address(program_word[PC_BITS-1:0]),
      .write_word   (incoming),
      .read         (fetch),
      .read_address (fetch_address),
      .read_word    (fetched)
  );

  always @(posedge clock) begin
    if (program_shift) incoming <= {incoming[BITS-33:0], program_word};
    if (advance) current <= fetched;
    if (fetch) pc <= fetch_address + 1'b1;
    starting <= !reset && start;
    running  <= !reset && (advance || (running && !finishing));
    done     <= !reset && finishing && last;
  end

  // Looping, from the inside out: an addition's two terms, the instruction's loops, and for a gather
  // or a scatter the threads, which take turns since each has an address of its own.
  reg [6:0] waited;
  reg second;
  reg [THREADS-1:0] turn;
  reg [ADDRESS_BITS-1:0] a_offset, b_offset, result_offset;
  wire [LOOPS-1:0] at_start, at_end;
  wire in_turns = gathers || scatters;
  wire stepping = running && waited == delay;
  wire moves = stepping && (second || !adds);
  wire wraps = moves && &at_end;
  assign finishing = wraps && (turn[THREADS-1] || !in_turns);

  genvar n;
  generate
    for (n = 0; n < LOOPS; n = n + 1) begin : loop
      localparam [LOOPS-1:0] INNER = (1 << n) - 1;
      reg [ADDRESS_BITS-1:0] count;
      assign at_start[n] = count == 0;
      assign at_end[n]   = count == loops[n*LOOP_BITS+:ADDRESS_BITS];
      always @(posedge clock)
        if (starting) count <= 0;
        else if (moves && &(at_end | ~INNER)) count <= at_end[n] ? 0 : count + 1'b1;
    end
  endgenerate

  // Addresses move by the strides of the innermost loop that has not ended.
  reg [ADDRESS_BITS-1:0] a_stride, b_stride, result_stride;
  reg [31:0] index;
  integer i;
  always @* begin
    {result_stride, b_stride, a_stride} = 0;
    for (i = LOOPS - 1; i >= 0; i = i - 1)
      if (!at_end[i])
        {result_stride, b_stride, a_stride} = loops[i*LOOP_BITS+ADDRESS_BITS+:3*ADDRESS_BITS];
    index = 0;
    for (i = 0; i < THREADS; i = i + 1)
      if (turn[i]) index = index | (which_index ? indices[64*i+32+:32] : indices[64*i+:32]);
  end

  always @(posedge clock) begin
    if (advance) waited <= 0;
    else if (!stepping) waited <= waited + 1'b1;
    second <= stepping && !moves;
    if (advance) turn <= THREAD_0;
    else if (wraps) turn <= turn << 1;
    if (starting || wraps) begin
      {a_offset, b_offset, result_offset} <= 0;
    end else if (moves) begin
      a_offset      <= a_offset + a_stride;
      b_offset      <= b_offset + b_stride;
      result_offset <= result_offset + result_stride;
    end
  end

  // Issuing. A negative index is an id that the table lacks: it gathers zero and scatters nothing.
  wire missing = index[31];
  wire [ADDRESS_BITS-1:0] picked = index[ADDRESS_BITS-1:0];
  wire [ADDRESS_BITS-1:0] a_address = a_base[ADDRESS_BITS-1:0] + a_offset + (gathers ? picked : 0);
  wire [ADDRESS_BITS-1:0] b_address = b_base[ADDRESS_BITS-1:0] + b_offset;
  wire [36:0] a = {a_from, a_is_vector, a_base[31:ADDRESS_BITS], a_address};
  wire [36:0] b = {b_from, b_is_vector, b_base[31:ADDRESS_BITS], b_address};
  wire [LANE_BITS:0] lanes = &(at_end | ~lane_loop) ? tail : {1'b1, {LANE_BITS{1'b0}}};
  wire opens = &(at_start | ~summed_loops) && !second;
  wire closes = &(at_end | ~summed_loops) && moves;

  always @(posedge clock) begin
    {a_source, a_vector, a_word} <= second ? b : a;
    {b_source, b_vector, b_word} <= adds ? {5'd0, ONE} : b;
    test <= test_field;
    gate <= gates;
    term_lanes <= gathers && missing ? 0 : lanes;
    shift <= second ? b_shift : a_shift;
    subtract <= second && subtracts;
    first <= opens || maximum;
    reduce <= reduces;
    keep_larger <= maximum && !opens;
    nonlinear <= nonlinear_field;
    destination <= closes && !(scatters && missing) ? result_to : 4'd0;
    accumulate <= accumulates;
    write_vector <= result_is_vector;
    write_count <= result_is_vector ? lanes : 1;
    write_address <= result_base + result_offset + (scatters ? picked : 0);
    active <= in_turns ? with_rows & turn : with_rows;
    // What an idle thread holds in its index is no address.
    if (scatters && (with_rows & turn) == 0) destination <= 4'd0;
  end

  wire unused_index_bits = &index;
endmodule

`default_nettype wire
