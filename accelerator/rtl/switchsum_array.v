`default_nettype none

// The matrix of processing elements, as THREADS threads of LANES lanes, with the program that drives
// it, the memories that it shares, and the trees that add the threads' results.
//
// A signal's suffix is its pipeline stage:
//   1  address the shared memories      4  multiply
//   2  address the threads' memories    5  shift and round
//   3  choose the operands              6  accumulate
// A result is written in stage 7, or REDUCE_CYCLES later if it passes through its thread's tree.
module switchsum_array #(
    parameter THREADS       = 1,
    parameter LANES         = 2,
    parameter COLUMNS       = 2,
    parameter NONLINEAR     = 1,
    parameter LOOPS         = 1,
    parameter ADDRESS_BITS  = 2,
    parameter INSTRUCTIONS  = 2,
    parameter DATA_LINES    = 1,
    parameter SCRATCH_LINES = 2,
    parameter MODEL_LINES   = 2,
    parameter SUM_LINES     = 2,
    parameter PROGRAM_STYLE = "block",
    parameter DATA_STYLE    = "block",
    parameter SCRATCH_STYLE = "block",
    parameter SHARED_STYLE  = "block"
) (
    input wire clock,
    input wire reset,

    input wire        program_shift,
    input wire        program_store,
    input wire [31:0] program_word,

    input  wire                            start,
    input  wire [$clog2(INSTRUCTIONS)-1:0] entry,
    input  wire [             THREADS-1:0] with_rows,
    input  wire                            buffer,     // Which of the two rows in the data memories.
    output wire                            done,

    // A beat from memory, for the model or for one thread.
    input wire                    load_model,
    input wire [     THREADS-1:0] load_threads,
    input wire                    load_buffer,
    input wire [ADDRESS_BITS-1:0] load_address,
    input wire [  32*COLUMNS-1:0] load_words,

    input wire                    clear,
    input wire [ADDRESS_BITS-1:0] clear_address,

    // A beat of the sums, two cycles after its address.
    input  wire                    unload,
    input  wire [ADDRESS_BITS-1:0] unload_address,
    output wire [  32*COLUMNS-1:0] unload_words
);
  localparam LANE_BITS = $clog2(LANES);
  localparam LINE_BITS = ADDRESS_BITS - LANE_BITS;
  localparam REDUCE_CYCLES = LANE_BITS + 1 + (NONLINEAR != 0 ? 6 : 0);
  localparam WRITE_BITS = 7 + LANE_BITS + ADDRESS_BITS + THREADS;
  localparam DATA = 0, SCRATCH = 1, MODEL = 2, SUMS = 3;  // The bits of a source.
  localparam [LANES-1:0] ALL_LANES = {LANES{1'b1}}, LANE_0 = 1;

  wire [3:0] a_source_1, b_source_1, destination_1;
  wire [31:0] a_word_1, b_word_1;
  wire a_vector_1, b_vector_1, gate_1, subtract_1, first_1, reduce_1, keep_larger_1;
  wire accumulate_1, write_vector_1;
  wire [2:0] test_1;
  wire [5:0] shift_1;
  wire [17:0] nonlinear_1;
  wire [LANE_BITS:0] term_lanes_1, write_count_1;
  wire [ADDRESS_BITS-1:0] write_address_1;
  wire [THREADS-1:0] active_1;
  wire [64*THREADS-1:0] indices;
  wire running;

  switchsum_sequencer #(THREADS, LANES, LOOPS, ADDRESS_BITS, INSTRUCTIONS, PROGRAM_STYLE) sequencer (
      .clock        (clock),
      .reset        (reset),
      .program_shift(program_shift),
      .program_store(program_store),
      .program_word (program_word),
      .start        (start),
      .entry        (entry),
      .with_rows    (with_rows),
      .indices      (indices),
      .running      (running),
      .done         (done),
      .a_source     (a_source_1),
      .a_vector     (a_vector_1),
      .a_word       (a_word_1),
      .b_source     (b_source_1),
      .b_vector     (b_vector_1),
      .b_word       (b_word_1),
      .test         (test_1),
      .gate         (gate_1),
      .term_lanes   (term_lanes_1),
      .shift        (shift_1),
      .subtract     (subtract_1),
      .first        (first_1),
      .reduce       (reduce_1),
      .keep_larger  (keep_larger_1),
      .nonlinear    (nonlinear_1),
      .destination  (destination_1),
      .accumulate   (accumulate_1),
      .write_vector (write_vector_1),
      .write_count  (write_count_1),
      .write_address(write_address_1),
      .active       (active_1)
  );

  // A phase runs until its last result is written, so between phases the arithmetic can hold still.
  // That saves power on a chip, and time in a simulator.
  reg working;
  always @(posedge clock) working <= running;

  // The threads run in step, so one copy of the controls serves them all.
  wire [LINE_BITS-1:0] a_line_1 = a_word_1[ADDRESS_BITS-1:LANE_BITS];
  wire [LINE_BITS-1:0] b_line_1 = b_word_1[ADDRESS_BITS-1:LANE_BITS];
  wire [LINE_BITS:0] data_line_1 = {a_source_1[DATA] ? a_line_1 : b_line_1, buffer};
  wire [LINE_BITS-1:0] a_line_2, b_line_2;
  wire [LINE_BITS:0] data_line_2;
  switchsum_delay #(3 * LINE_BITS + 1, 1) to_2 (
      clock, {a_line_1, b_line_1, data_line_1}, {a_line_2, b_line_2, data_line_2});

  wire a_shared_1 = !a_source_1[DATA] && !a_source_1[SCRATCH];
  wire b_shared_1 = !b_source_1[DATA] && !b_source_1[SCRATCH];
  wire a_shared_3, a_vector_3, a_data_3, b_shared_3, b_vector_3, b_data_3;
  wire [LANE_BITS-1:0] a_lane_3, b_lane_3;
  switchsum_delay #(3 + LANE_BITS, 2) a_to_3 (
      .clock(clock),
      .in   ({a_shared_1, a_vector_1, a_source_1[DATA], a_word_1[LANE_BITS-1:0]}),
      .out  ({a_shared_3, a_vector_3, a_data_3, a_lane_3})
  );
  switchsum_delay #(3 + LANE_BITS, 2) b_to_3 (
      .clock(clock),
      .in   ({b_shared_1, b_vector_1, b_source_1[DATA], b_word_1[LANE_BITS-1:0]}),
      .out  ({b_shared_3, b_vector_3, b_data_3, b_lane_3})
  );

  wire [2:0] test_4;
  wire [5:0] shift_4;
  wire [LANE_BITS:0] term_lanes_4;
  wire gate_4, subtract_5, first_6;
  switchsum_delay #(11 + LANE_BITS, 3) to_4 (
      clock, {test_1, gate_1, shift_1, term_lanes_1}, {test_4, gate_4, shift_4, term_lanes_4});
  switchsum_delay #(1, 4) to_5 (clock, subtract_1, subtract_5);
  switchsum_delay #(1, 5) to_6 (clock, first_1, first_6);

  reg [5:0] shift_5;
  reg [31:0] high_bits_5;
  reg [LANES-1:0] enable_5;
  always @(posedge clock) begin
    shift_5     <= shift_4;
    high_bits_5 <= 32'hffff_ffff << shift_4;
    enable_5    <= ~(ALL_LANES << term_lanes_4);
  end

  wire keep_larger, nonlinear;
  wire [1:0] kind;
  wire [4:0] alignment;
  wire [9:0] exponent;
  switchsum_delay #(1, 6 + LANE_BITS) to_maximum (clock, keep_larger_1, keep_larger);
  switchsum_delay #(18, 7 + LANE_BITS) to_nonlinear (
      clock, nonlinear_1, {nonlinear, kind, alignment, exponent});

  // A result's controls take the short way or the long way, as the result does. The mapper keeps
  // results in order, so the two never arrive together.
  wire [WRITE_BITS-1:0] write_6, write_late;
  wire reduce_6, reduce_late;
  switchsum_delay #(WRITE_BITS + 1, 5) short_way (
      .clock(clock),
      .in   ({reduce_1 && destination_1 != 0, destination_1, accumulate_1, write_vector_1,
              write_count_1, write_address_1, active_1}),
      .out  ({reduce_6, write_6})
  );
  switchsum_delay #(WRITE_BITS + 1, REDUCE_CYCLES) long_way (
      clock, {reduce_6, write_6}, {reduce_late, write_late});

  reg reduced, to_sums, to_model, to_index, to_scratch, accumulate, write_vector;
  reg [LANE_BITS:0] write_count;
  reg [ADDRESS_BITS-1:0] write_address;
  reg [THREADS-1:0] active;
  always @(posedge clock) begin
    reduced <= reduce_late;
    {to_sums, to_model, to_index, to_scratch, accumulate, write_vector, write_count, write_address,
     active} <= reduce_late ? write_late : write_6;
    if (reduce_6 && !reduce_late) {to_sums, to_model, to_index, to_scratch} <= 4'd0;
  end

  wire [LANES-1:0] write_lanes =
      !to_scratch ? 0 : write_vector ? ALL_LANES : LANE_0 << write_address[LANE_BITS-1:0];
  wire [1:0] write_index = {1'b0, to_index} << write_address[0];
  wire [LANES-1:0] load_lanes = ~(ALL_LANES << COLUMNS) << load_address[LANE_BITS-1:0];
  wire [LINE_BITS-1:0] write_line = write_address[ADDRESS_BITS-1:LANE_BITS];
  wire [LINE_BITS:0] load_line = {load_address[ADDRESS_BITS-1:LANE_BITS], load_buffer};
  wire [32*LANES-1:0] a_words_3, b_words_3, added, loaded;

  genvar t, n;
  generate
    for (t = 0; t < THREADS; t = t + 1) begin : threads
      wire [32*LANES-1:0] results;
      switchsum_thread #(
          .LANES        (LANES),
          .COLUMNS      (COLUMNS),
          .NONLINEAR    (NONLINEAR),
          .LINE_BITS    (LINE_BITS),
          .DATA_LINES   (DATA_LINES),
          .SCRATCH_LINES(SCRATCH_LINES),
          .DATA_STYLE   (DATA_STYLE),
          .SCRATCH_STYLE(SCRATCH_STYLE)
      ) thread (
          .clock      (clock),
          .working    (working),
          .load       (load_threads[t]),
          .load_lanes (load_lanes),
          .load_line  (load_line),
          .load_words (load_words),
          .data_line_2(data_line_2),
          .a_line_2   (a_line_2),
          .b_line_2   (b_line_2),
          .a_shared_3 (a_shared_3),
          .a_vector_3 (a_vector_3),
          .a_data_3   (a_data_3),
          .a_lane_3   (a_lane_3),
          .a_words_3  (a_words_3),
          .b_shared_3 (b_shared_3),
          .b_vector_3 (b_vector_3),
          .b_data_3   (b_data_3),
          .b_lane_3   (b_lane_3),
          .b_words_3  (b_words_3),
          .test_4     (test_4),
          .gate_4     (gate_4),
          .enable_5   (enable_5),
          .shift_5    (shift_5),
          .high_bits_5(high_bits_5),
          .subtract_5 (subtract_5),
          .first_6    (first_6),
          .keep_larger(keep_larger),
          .nonlinear  (nonlinear),
          .kind       (kind),
          .alignment  (alignment),
          .exponent   (exponent),
          .active     (active[t]),
          .reduced    (reduced),
          .write_lanes(write_lanes),
          .write_line (write_line),
          .write_index(write_index),
          .results    (results),
          .indices    (indices[64*t+:64])
      );
    end

    for (n = 0; n < LANES; n = n + 1) begin : lane
      wire [32*THREADS-1:0] results;
      for (t = 0; t < THREADS; t = t + 1) begin : gathered
        assign results[32*t+:32] = threads[t].results[32*n+:32];
      end
      switchsum_tree #(THREADS) tree (clock, working, results, added[32*n+:32]);
      assign loaded[32*n+:32] = n < COLUMNS && load_model ? load_words[32*(n%COLUMNS)+:32]
                                                          : added[32*n+:32];
    end
  endgenerate

  wire added_to_model, added_to_sums, added_accumulates;
  wire [LANE_BITS:0] added_count;
  wire [ADDRESS_BITS-1:0] added_address;
  switchsum_delay #(4 + LANE_BITS + ADDRESS_BITS, $clog2(THREADS)) past_trees (
      .clock(clock),
      .in   ({to_model, to_sums, accumulate, write_count, write_address}),
      .out  ({added_to_model, added_to_sums, added_accumulates, added_count, added_address})
  );

  switchsum_shared #(LANES, ADDRESS_BITS, MODEL_LINES, SUM_LINES, SHARED_STYLE) shared (
      .clock        (clock),
      .a_model_1    (a_source_1[MODEL]),
      .a_sums_1     (a_source_1[SUMS] || unload),
      .a_vector_1   (a_vector_1 || unload),
      .a_word_1     ({a_word_1[31:ADDRESS_BITS], unload ? unload_address : a_word_1[ADDRESS_BITS-1:0]}),
      .a_words_3    (a_words_3),
      .b_model_1    (b_source_1[MODEL]),
      .b_sums_1     (b_source_1[SUMS]),
      .b_vector_1   (b_vector_1),
      .b_word_1     (b_word_1),
      .b_words_3    (b_words_3),
      .to_model     (added_to_model || load_model),
      .to_sums      (added_to_sums),
      .accumulate   (added_accumulates),
      .address      (load_model ? load_address : added_address),
      .count        (load_model ? COLUMNS[LANE_BITS:0] : added_count),
      .words        (loaded),
      .clear        (clear),
      .clear_address(clear_address)
  );

  assign unload_words = a_words_3[32*COLUMNS-1:0];
endmodule

`default_nettype wire
