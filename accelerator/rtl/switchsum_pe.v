`default_nettype none

// A processing element: one lane of one thread, with its memories and its ALU.
//
// The data memory holds this lane's words of two rows: one in use, and one arriving. The scratch
// memory holds intermediate values, twice over so that both operands can come from it.
module switchsum_pe #(
    parameter LINE_BITS     = 1,
    parameter DATA_LINES    = 1,
    parameter SCRATCH_LINES = 2,
    parameter DATA_STYLE    = "block",
    parameter SCRATCH_STYLE = "block"
) (
    input wire clock,
    input wire working,

    input wire               load,
    input wire [LINE_BITS:0] load_line,
    input wire [       31:0] load_word,

    input wire [  LINE_BITS:0] data_line_2,
    input wire [LINE_BITS-1:0] a_line_2,
    input wire [LINE_BITS-1:0] b_line_2,

    // The words that the memories hold for each operand go out to the thread's buses.
    input  wire        a_data_3,
    input  wire        b_data_3,
    output wire [31:0] a_own_3,
    output wire [31:0] b_own_3,
    input  wire [31:0] a_3,
    input  wire [31:0] b_3,

    input  wire [ 2:0] test_4,
    input  wire        gate_4,
    input  wire        enable_5,
    input  wire [ 5:0] shift_5,
    input  wire [31:0] high_bits_5,
    input  wire        subtract_5,
    input  wire        first_6,
    output wire [31:0] total_7,

    input wire                 write,
    input wire [LINE_BITS-1:0] write_line,
    input wire [         31:0] write_word
);
  wire [31:0] data_3, a_scratch_3, b_scratch_3;

  switchsum_ram #(32, 2 * DATA_LINES, LINE_BITS + 1, DATA_STYLE) data (
      .clock        (clock),
      .write        (load),
      .write_address(load_line),
      .write_word   (load_word),
      .read         (1'b1),
      .read_address (data_line_2),
      .read_word    (data_3)
  );
  switchsum_ram #(32, SCRATCH_LINES, LINE_BITS, SCRATCH_STYLE) a_scratch (
      .clock        (clock),
      .write        (write),
      .write_address(write_line),
      .write_word   (write_word),
      .read         (1'b1),
      .read_address (a_line_2),
      .read_word    (a_scratch_3)
  );
  switchsum_ram #(32, SCRATCH_LINES, LINE_BITS, SCRATCH_STYLE) b_scratch (
      .clock        (clock),
      .write        (write),
      .write_address(write_line),
      .write_word   (write_word),
      .read         (1'b1),
      .read_address (b_line_2),
      .read_word    (b_scratch_3)
  );

  assign a_own_3 = a_data_3 ? data_3 : a_scratch_3;
  assign b_own_3 = b_data_3 ? data_3 : b_scratch_3;

  switchsum_alu alu (
      .clock      (clock),
      .working    (working),
      .a_3        (a_3),
      .b_3        (b_3),
      .test_4     (test_4),
      .gate_4     (gate_4),
      .enable_5   (enable_5),
      .shift_5    (shift_5),
      .high_bits_5(high_bits_5),
      .subtract_5 (subtract_5),
      .first_6    (first_6),
      .total_7    (total_7)
  );
endmodule

`default_nettype wire
