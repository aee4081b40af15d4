`default_nettype none

// A thread: the processing elements that work on one row of data.
//
// A bus for each operand carries one element's word to all the others. A tree adds the elements'
// totals, and feeds the running maximum and the nonlinear unit, which take one word in each cycle.
module switchsum_thread #(
    parameter LANES         = 2,
    parameter COLUMNS       = 2,
    parameter NONLINEAR     = 1,
    parameter LINE_BITS     = 1,
    parameter DATA_LINES    = 1,
    parameter SCRATCH_LINES = 2,
    parameter DATA_STYLE    = "block",
    parameter SCRATCH_STYLE = "block"
) (
    input wire clock,
    input wire working,  // If low, the arithmetic holds still.

    input wire                  load,
    input wire [     LANES-1:0] load_lanes,
    input wire [   LINE_BITS:0] load_line,
    input wire [32*COLUMNS-1:0] load_words,

    input wire [  LINE_BITS:0] data_line_2,
    input wire [LINE_BITS-1:0] a_line_2,
    input wire [LINE_BITS-1:0] b_line_2,

    // An operand is the shared word, or else each element's own word, or else that of one lane.
    input wire                     a_shared_3,
    input wire                     a_vector_3,
    input wire                     a_data_3,
    input wire [$clog2(LANES)-1:0] a_lane_3,
    input wire [     32*LANES-1:0] a_words_3,
    input wire                     b_shared_3,
    input wire                     b_vector_3,
    input wire                     b_data_3,
    input wire [$clog2(LANES)-1:0] b_lane_3,
    input wire [     32*LANES-1:0] b_words_3,

    input wire [      2:0] test_4,
    input wire             gate_4,
    input wire [LANES-1:0] enable_5,
    input wire [      5:0] shift_5,
    input wire [     31:0] high_bits_5,
    input wire             subtract_5,
    input wire             first_6,

    // Read as the tree's sum arrives, and the nonlinear unit's one cycle later.
    input wire       keep_larger,
    input wire       nonlinear,
    input wire [1:0] kind,
    input wire [4:0] alignment,
    input wire [9:0] exponent,

    // Read as a result arrives. A thread that is not active writes nothing and gives zeros.
    input  wire                 active,
    input  wire                 reduced,
    input  wire [    LANES-1:0] write_lanes,
    input  wire [LINE_BITS-1:0] write_line,
    input  wire [          1:0] write_index,
    output wire [ 32*LANES-1:0] results,
    output reg  [         63:0] indices  // Two, so that one can be computed while the other is in use.
);
  localparam [31:0] INVALID = 32'h8000_0000;

  wire [31:0] a_own_3[0:LANES-1];
  wire [31:0] b_own_3[0:LANES-1];
  wire [31:0] a_bus_3 = a_own_3[a_lane_3];
  wire [31:0] b_bus_3 = b_own_3[b_lane_3];
  wire [32*LANES-1:0] totals_7;
  wire [31:0] scalar;

  genvar n;
  generate
    for (n = 0; n < LANES; n = n + 1) begin : lane
      wire [31:0] total_7;
      wire [31:0] result = !active ? 32'd0 : reduced ? scalar : total_7;
      assign totals_7[32*n+:32] = total_7;
      assign results[32*n+:32]  = result;

      switchsum_pe #(LINE_BITS, DATA_LINES, SCRATCH_LINES, DATA_STYLE, SCRATCH_STYLE) pe (
          .clock      (clock),
          .working    (working),
          .load       (load && load_lanes[n]),
          .load_line  (load_line),
          .load_word  (load_words[32*(n%COLUMNS)+:32]),
          .data_line_2(data_line_2),
          .a_line_2   (a_line_2),
          .b_line_2   (b_line_2),
          .a_data_3   (a_data_3),
          .b_data_3   (b_data_3),
          .a_own_3    (a_own_3[n]),
          .b_own_3    (b_own_3[n]),
          .a_3        (a_shared_3 ? a_words_3[32*n+:32] : a_vector_3 ? a_own_3[n] : a_bus_3),
          .b_3        (b_shared_3 ? b_words_3[32*n+:32] : b_vector_3 ? b_own_3[n] : b_bus_3),
          .test_4     (test_4),
          .gate_4     (gate_4),
          .enable_5   (enable_5[n]),
          .shift_5    (shift_5),
          .high_bits_5(high_bits_5),
          .subtract_5 (subtract_5),
          .first_6    (first_6),
          .total_7    (total_7),
          .write      (active && write_lanes[n]),
          .write_line (write_line),
          .write_word (result)
      );
    end
  endgenerate

  wire [31:0] sum;
  switchsum_tree #(LANES) tree (clock, working, totals_7, sum);

  reg [31:0] held;
  wire larger = held == INVALID || (sum != INVALID && $signed(held) > $signed(sum));
  always @(posedge clock) if (!(keep_larger && larger)) held <= sum;

  generate
    if (NONLINEAR != 0) begin : with_unit
      switchsum_nonlinear unit (clock, held, nonlinear, kind, alignment, exponent, scalar);
    end else begin : without_unit
      assign scalar = held;
      wire unused_controls = &{nonlinear, kind, alignment, exponent};
    end
  endgenerate

  always @(posedge clock) begin
    if (write_index[0]) indices[31:0] <= results[31:0];
    if (write_index[1]) indices[63:32] <= results[31:0];
  end
endmodule

`default_nettype wire
