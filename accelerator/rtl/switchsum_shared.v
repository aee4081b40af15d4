`default_nettype none

// The two memories that all threads share: the model, and the sums over rows.
//
// Threads run in step, so one read of the model serves them all, and their terms of a gradient are
// added before they get here. The chip therefore holds the model and the gradient once.
module switchsum_shared #(
    parameter LANES        = 2,
    parameter ADDRESS_BITS = 2,
    parameter MODEL_LINES  = 2,
    parameter SUM_LINES    = 2,
    parameter STYLE        = "block"
) (
    input wire clock,

    // An operand that is in neither memory is its `word` itself. Otherwise that is its address.
    input  wire                a_model_1,
    input  wire                a_sums_1,
    input  wire                a_vector_1,
    input  wire [        31:0] a_word_1,
    output reg  [32*LANES-1:0] a_words_3,
    input  wire                b_model_1,
    input  wire                b_sums_1,
    input  wire                b_vector_1,
    input  wire [        31:0] b_word_1,
    output reg  [32*LANES-1:0] b_words_3,

    // Writes the first `count` words, which takes three cycles. Accumulating uses the sums' read port.
    input wire                    to_model,
    input wire                    to_sums,
    input wire                    accumulate,
    input wire [ADDRESS_BITS-1:0] address,
    input wire [ $clog2(LANES):0] count,
    input wire [    32*LANES-1:0] words,

    input wire                    clear,
    input wire [ADDRESS_BITS-1:0] clear_address
);
  localparam LANE_BITS = $clog2(LANES);
  localparam [31:0] INVALID = 32'h8000_0000;

  wire [32*LANES-1:0] model_words, sum_words;

  // Reading.
  wire a_model_2, a_sums_2, a_vector_2, b_model_2, b_sums_2, b_vector_2;
  wire [31:0] a_word_2, b_word_2;
  switchsum_delay #(35, 1) a_to_2 (
      clock, {a_model_1, a_sums_1, a_vector_1, a_word_1}, {a_model_2, a_sums_2, a_vector_2, a_word_2});
  switchsum_delay #(35, 1) b_to_2 (
      clock, {b_model_1, b_sums_1, b_vector_1, b_word_1}, {b_model_2, b_sums_2, b_vector_2, b_word_2});

  wire [32*LANES-1:0] a_turned_2, b_turned_2;
  switchsum_rotator #(LANES) a_rotator (
      a_word_2[LANE_BITS-1:0], a_sums_2 ? sum_words : model_words, a_turned_2);
  switchsum_rotator #(LANES) b_rotator (
      b_word_2[LANE_BITS-1:0], b_sums_2 ? sum_words : model_words, b_turned_2);

  wire [31:0] a_scalar_2 = a_model_2 || a_sums_2 ? a_turned_2[31:0] : a_word_2;
  wire [31:0] b_scalar_2 = b_model_2 || b_sums_2 ? b_turned_2[31:0] : b_word_2;
  always @(posedge clock) begin
    a_words_3 <= a_vector_2 ? a_turned_2 : {LANES{a_scalar_2}};
    b_words_3 <= b_vector_2 ? b_turned_2 : {LANES{b_scalar_2}};
  end

  // Writing: rotate, then fetch the old sums, then add and store.
  wire [LANE_BITS-1:0] offset = address[LANE_BITS-1:0];
  wire [2*LANES-1:0] span = {{LANES{1'b0}}, ~({LANES{1'b1}} << count)} << offset;
  wire [LANES-1:0] lanes = span[LANES-1:0] | span[2*LANES-1:LANES];
  wire [32*LANES-1:0] turned, store_words;
  switchsum_rotator #(LANES) write_rotator (-offset, words, turned);

  wire fetch, store_adds;
  wire [ADDRESS_BITS-1:0] fetch_address, store_address;
  wire [LANES-1:0] store_model, store_sums;
  switchsum_delay #(1 + ADDRESS_BITS, 1) to_fetch (
      clock, {to_sums && accumulate, address}, {fetch, fetch_address});
  switchsum_delay #(1 + ADDRESS_BITS, 1) to_store (
      clock, {fetch, fetch_address}, {store_adds, store_address});
  switchsum_delay #(2 * LANES, 2) lanes_to_store (
      clock, {lanes & {LANES{to_model}}, lanes & {LANES{to_sums}}}, {store_model, store_sums});
  switchsum_delay #(32 * LANES, 2) words_to_store (clock, turned, store_words);

  wire [32*LANES-1:0] new_sums;
  genvar n;
  generate
    for (n = 0; n < LANES; n = n + 1) begin : lane
      wire [31:0] term = store_words[32*n+:32];
      wire [31:0] old = store_adds ? sum_words[32*n+:32] : 32'd0;
      wire [31:0] sum = term + old;
      wire invalid = term == INVALID || old == INVALID || (term[31] == old[31] && sum[31] != old[31]);
      assign new_sums[32*n+:32] = clear ? 32'd0 : invalid ? INVALID : sum;
    end
  endgenerate

  wire [ADDRESS_BITS-1:0] a_address_1 = a_word_1[ADDRESS_BITS-1:0];
  wire [ADDRESS_BITS-1:0] b_address_1 = b_word_1[ADDRESS_BITS-1:0];

  switchsum_bank #(LANES, ADDRESS_BITS, MODEL_LINES, STYLE, 0) model (
      .clock        (clock),
      .write_lanes  (store_model),
      .write_address(store_address),
      .write_words  (store_words),
      .read_address (a_model_1 ? a_address_1 : b_address_1),
      .read_words   (model_words)
  );
  switchsum_bank #(LANES, ADDRESS_BITS, SUM_LINES, STYLE, 1) sums (
      .clock        (clock),
      .write_lanes  (store_sums | {LANES{clear}}),
      .write_address(clear ? clear_address : store_address),
      .write_words  (new_sums),
      .read_address (fetch ? fetch_address : a_sums_1 ? a_address_1 : b_address_1),
      .read_words   (sum_words)
  );
endmodule

`default_nettype wire
